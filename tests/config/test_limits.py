"""Short inputs that would exhaust the stack or the memory get exit status 2."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evosweep.config.compose import compose
from evosweep.core.errors import InputError
from evosweep.core.nested import MAX_REPEATED, check_yaml


def nine_levels(first, item, line):
    """Each line holds the one before it nine times."""
    lines = [line.format(i, ",".join([item.format(i - 1)] * 9)) for i in range(1, 10)]
    return "\n".join([first, *lines])


REPEATS, DEEP = "repeat more than 100,000 values", "nested more than 32 levels"
YAML = {
    nine_levels("a0: &a0 x", "*a{}", "a{0}: &a{0} [{1}]"): REPEATS,
    nine_levels("a0: &a0 {x: 1}", "*a{}", "a{0}: &a{0} {{<<: [{1}]}}"): REPEATS,
    "a: " + "[" * 2000 + "]" * 2000: DEEP,
    "".join(f"{' ' * i}a:\n" for i in range(2000)): DEEP,
    "a0: &a0 x\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}]\n" for i in range(2000)): DEEP,
    "a: &a [*a]": "the alias *a is part of what it stands for",
}
PRESETS = YAML | {
    nine_levels("a0: x", "${{a{}}}", "a{0}: '{1}'"): REPEATS,
    nine_levels("a0: x", "'${{..a{}}}'", "a{0}: [{1}]"): REPEATS,
    nine_levels("a0: x", "${{oc.select:a{}}}", "a{0}: '{1}'"): REPEATS,
    "a: " + "${" * 2000 + "b" + "}" * 2000: DEEP,
    "defaults: [mine]": "include each other",
}
OVERRIDES = {
    "seed=" + "[" * 2000 + "]" * 2000: DEEP,
    "-m seed=" + "sort(" * 2000 + "1,2" + ")" * 2000: DEEP,
    "--info defaults seed=" + "{a:" * 2000 + "1" + "}" * 2000: DEEP,
    "+a" + ".a" * 2000 + "=1": DEEP,
    nine_levels("+a0=x", "${{a{}}}", "+a{0}='{1}'"): REPEATS,
}

# All cases share one process, whose memory and CPU time are capped.
CAPPED = """
import json, pathlib, resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31))
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
from evosweep.cli.main import exit_status, main
from evosweep.study.params import read_study
for file, text, arguments in json.load(sys.stdin):
    pathlib.Path(file).write_text(text)
    print(main(["train", *arguments]) if arguments else exit_status(read_study))
"""


def test_each_is_refused_by_a_stated_limit():
    preset = "conf/experiment/mine.yaml"
    Path(preset).parent.mkdir(parents=True)
    cases = [(preset, text, ["experiment=mine"]) for text in PRESETS]
    cases += [("params.yaml", text, []) for text in YAML]
    cases += [(preset, "", text.split()) for text in OVERRIDES]
    done = subprocess.run(
        [sys.executable, "-c", CAPPED], input=json.dumps(cases), capture_output=True, text=True
    )
    assert done.stdout.split() == ["2"] * len(cases), done.stderr[-2000:]
    expected = [*PRESETS.values(), *YAML.values(), *OVERRIDES.values()]
    for line, cause in zip(done.stderr.splitlines(), expected, strict=True):
        assert cause in line and len(line) < 200


def test_ordinary_aliases_and_interpolations_and_the_deepest_nesting_are_read():
    Path("conf/experiment").mkdir(parents=True)
    deepest = "[" * 31 + "]" * 31
    text = f"a: &a [1, 2]\nb: *a\nc: ${{b}}\nd: ${{.c[1]}}-${{seed}}\ne: {deepest}"
    Path("conf/experiment/mine.yaml").write_text(text)
    config = compose(["experiment=mine", f"+f={deepest}"])
    assert (config["c"], config["d"]) == ([1, 2], "2-0")
    assert config["e"] == config["f"] == json.loads(deepest)


@given(st.integers(300, 400))
def test_the_limit_counts_the_values_that_aliases_repeat(length):
    def document(copies):
        return f"a: &a [{'0,' * length}]\nb: [{'*a,' * copies}]"

    most = MAX_REPEATED // (length + 1)  # a copy is the list and its items
    check_yaml(document(most))
    with pytest.raises(InputError, match=REPEATS):
        check_yaml(document(most + 1))
