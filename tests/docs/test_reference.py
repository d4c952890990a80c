"""What the references and the help are made from is complete, and true."""

import doctest
import functools
import inspect
import re
import shlex
from pathlib import Path

import jax
import numpy as np
import pytest
import yaml

import evosweep
from evosweep import rl
from evosweep.cli import main as cli
from evosweep.config.keys import CONFIG_DIR, keys_in
from evosweep.core.nested import flatten

REPOSITORY = Path(__file__).parents[2]
COMMANDS = [
    "train",
    "resume",
    "fork",
    "check-env",
    "status",
    "report",
    "sync",
    "ui",
    "evaluate",
    "export",
    "render",
    "init",
    "study",
]


def public():
    yield from ((f"rl.{name}", getattr(rl, name)) for name in rl.__all__)
    for name in evosweep.__all__:
        yield name, (found := getattr(evosweep, name))
        if inspect.isclass(found) and name != "Trainer":  # whose example shows all its methods
            for method, function in inspect.getmembers(found, inspect.isroutine):
                is_field = method in getattr(found, "__dataclass_fields__", ())
                if (
                    not (is_field or isinstance(function, functools.cached_property))
                    and method[0] != "_"
                    and (getattr(function, "__module__", "") or "").startswith("evo")
                ):
                    yield f"{name}.{method}", function


@pytest.mark.parametrize(("name", "found"), dict(public()).items())
def test_a_public_name_explains_its_arguments_and_result_and_has_an_example(name, found):
    text = inspect.getdoc(found)
    assert doctest.DocTestParser().get_examples(text)
    if name not in ("InputError", "RunError", "Policy", "Trainer"):  # which users do not call
        signature = inspect.signature(found)
        for argument in signature.parameters.keys() - {"self"}:
            assert re.search(rf"^    \**{argument}: ", text, re.MULTILINE), argument
        gives = inspect.isroutine(found) and signature.return_annotation is not None
        assert ("Returns:" in text) == gives


@pytest.mark.parametrize(
    "name",
    ["Box", "Decision", "Discrete", "Env", "InputError", "MultiBinary", "MultiDiscrete", "Step"],
)
def test_the_examples_that_need_no_run_print_what_they_show(name):
    names = {"evosweep": evosweep, "np": np, "jax": jax}
    tests = doctest.DocTestFinder().find(getattr(evosweep, name), globs=names)
    results = [doctest.DocTestRunner().run(test) for test in tests]
    assert sum(x.attempted for x in results) and not sum(x.failed for x in results)


@pytest.mark.parametrize(
    "preset", ["evosweep", "learner/ppo", "learner/parts/network", "env/gymnasium"]
)
def test_each_key_in_the_help_has_its_meaning_and_its_true_default(preset):
    content = yaml.safe_load((CONFIG_DIR / f"{preset}.yaml").read_text())
    section = {"learner/parts/network": "learner.", "env/gymnasium": "env."}.get(preset, "")
    unlisted = r"defaults|hydra\..*|learner\.(name|kind|default_space\..*)|env\.suite"
    given = {section + k: x for k, x in flatten(content).items()}
    given = {k: x for k, x in given.items() if not re.fullmatch(unlisted, k)}
    listed = {
        k.name: yaml.safe_load(k.default.replace("required", "'???'")) for k in keys_in(preset)
    }
    assert {k: x for k, x in listed.items() if x != {}} == {
        k: x for k, x in given.items() if x != {}
    }


@pytest.mark.parametrize("command", ["", *COMMANDS])
def test_each_help_has_examples_that_parse(command, capsys):
    with pytest.raises(SystemExit):
        cli.main([*command.split(), "--help"])
    shown = capsys.readouterr().out
    assert command or re.findall(r"^    (\S+)", shown, re.MULTILINE) == COMMANDS
    examples = re.findall(r"^evosweep (.*)", shown, re.MULTILINE)
    assert examples
    for example in examples:
        assert example.startswith(command) and cli._parse(shlex.split(example)).run


def test_the_version_is_the_changelogs_latest(capsys):
    with pytest.raises(SystemExit):
        cli.main(["--version"])
    latest = re.search(r"^## (\S+)", (REPOSITORY / "CHANGELOG.md").read_text(), re.MULTILINE)[1]
    assert capsys.readouterr().out.startswith(latest)


def test_the_common_errors_are_those_that_the_source_gives():
    source = "".join(file.read_text() for file in (REPOSITORY / "src").rglob("*.py"))
    source = re.sub(r'"\s+f?"', "", source).replace("failed{place}", "failed in worker")
    page = (REPOSITORY / "docs/troubleshooting.md").read_text().partition("## Common errors")[2]
    messages = re.findall(r"^\| `([^`]+)`", page, re.MULTILINE)
    assert len(messages) > 5 and [text for text in messages if text not in source] == []
