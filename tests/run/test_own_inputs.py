"""Which edits of the user's code and data make another run."""

import json
import types
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from toy_learners import ADDING

import evosweep
from evosweep.config.compose import compose
from evosweep.config.resolve import resolve
from evosweep.plugins import digests, sources
from evosweep.record.identity import file_hashes

PLAIN = "def f(x, k=2):\n    if x:\n        return g(x, 'a', y=1.5)\n    return [k, None]\n"
SAME = [
    ("def f", '"""A module."""\n# A note\n\n\ndef f'),
    ("    if x", '    """A function."""\n    if x'),
    ("if x:", "if (\n        x\n    ):  # why"),
    ("g(x, 'a', y=1.5)", 'g(\n  x,\n  "a",\n  y=15e-1,\n)'),
    ("    return [", "    pass\n    return ["),
]
OTHER = [("k=2", "k=2.0"), ("'a'", "'a '"), ("y=", "z="), ("None", "0"), ("if x", "if not x")]
TASK = """\
import json, pathlib, numpy, toy_learners
HERE = pathlib.Path(__file__).parent
PEAK = json.loads((HERE / "peak.json").read_text())
def make():
    with open("log.txt", "a+") as log:
        log.write("made")
    open("log.txt").close()
    return toy_learners.adding(peak=PEAK * float(numpy.loadtxt("scale.txt")))
"""
OWN = [*ADDING, "learner.factory=reading.make", "generations=1"]


def hashes(source):
    Path("module.py").write_text(source)
    exec(compile(source, "<cell>", "exec"), vars(module := types.ModuleType("__main__")))
    return sources.code_digest({"module": Path("module.py")}), digests.of_value(module.f)


@given(st.sets(st.sampled_from(SAME)), st.sampled_from(OTHER))
def test_comments_docstrings_and_layout_change_no_hash_and_code_changes_both(same, other):
    source = PLAIN
    for edit in sorted(same, key=SAME.index):
        assert edit[0] in source
        source = source.replace(*edit)
    assert hashes(source) == hashes(PLAIN)
    assert not set(hashes(PLAIN.replace(*other))) & set(hashes(PLAIN))


def test_a_run_follows_its_data_files_and_not_its_comments():
    for name, text in {"reading.py": TASK, "peak.json": "0.25", "scale.txt": "1"}.items():
        Path(name).write_text(text)

    def folder():
        return resolve(compose([*OWN, "run_dir=null"])).path

    first = evosweep.train([*OWN, "run_dir=null"])
    assert list(file_hashes(first.manifest["computations"])) == ["peak.json", "scale.txt"]
    assert folder() == first.path

    Path("peak.json").write_text("0.125")
    second = evosweep.train([*OWN, "run_dir=null"])
    assert [run.summary["champion"]["return_mean"] for run in (first, second)] == [0.25, 0.125]

    # Under other libraries, what the code computes can no longer be compared. Its files can.
    manifest = first.manifest | {"computations": first.manifest["computations"] | {"toolchain": ""}}
    (first.path / "manifest.json").write_text(json.dumps(manifest))
    assert folder() == second.path
    with pytest.raises(evosweep.InputError, match=r"read other content from peak\.json"):
        evosweep.train(OWN, run_dir=first.path)

    Path("reading.py").write_text(f"# A note\n{TASK}")
    assert evosweep.train(OWN, run_dir=second.path).manifest == second.manifest
    Path("reading.py").write_text(f"{TASK}\nMORE = 1")
    with pytest.raises(evosweep.InputError, match=r"differs in learner\.source"):
        evosweep.train(OWN, run_dir=second.path)
