"""params.yaml as people write it, through the compose stage's own code."""

import shutil
from pathlib import Path

import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser
from hypothesis import given
from hypothesis import strategies as st
from ruamel.yaml import YAML
from study.projects import ODD, PARAMS, REPOSITORY

from evosweep import InputError
from evosweep.study import configs, project
from evosweep.study.params import read_study

CLEAN = """\
study: étude
seeds: [0, 10]
common:
  use: {env: custom, learner: es}
  env: {factory: examples.toy_envs.reach}
  generations: 1000
arms:
  one:
    learner: {sigma: 0.001}
replays: {}
"""


@pytest.fixture(autouse=True)
def _project(_own_working_folder):
    shutil.copy(REPOSITORY / "dvc.yaml", ".")
    Path("examples").mkdir()
    shutil.copy(REPOSITORY / "tests/toy_envs.py", "examples")


def composed(text, encoding="utf-8"):
    shutil.rmtree("study", ignore_errors=True)
    project.PARAMS.write_bytes(text.encode(encoding))
    configs.write_arms()
    written = {path.stem: project.read_yaml(path) for path in project.STUDY.rglob("*.yaml")}
    first, *_ = read_study().arms.values()
    return written | {"seeds": list(first.seeds.values()), "arms": None}


def changed(old, new):
    assert old in CLEAN
    return CLEAN.replace(old, new)


@pytest.mark.slow
def test_other_spellings_give_the_same_configs():
    clean = composed(CLEAN)
    assert (clean["one"]["generations"], clean["one"]["learner.sigma"]) == (1000, 0.001)
    assert (clean["seeds"], clean["tracking"]["study"]) == ([0, 10], "étude")
    for text in (
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        changed("1000", "1e3").replace("0.001", "1e-3").replace("10]", "1e1]"),
        changed("1000", "1_000").replace("learner: {sigma: 0.001}", "learner.sigma: 0.001"),
        changed("1000", "'1000'").replace("0.001", '"0.001"').replace("10]", "'10']"),
    ):
        assert composed(text) == clean, text


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("seeds:", "seed:", "seed: unknown key.*Did you mean 'seeds'"),
        ("[0, 10]", "0, 10", "seeds: .* list, got '0, 10'"),
        ("[0, 10]", "[]", "seeds: .* at least 1 item"),
        ("[0, 10]", "[0, 0]", "seeds: 0 is listed twice"),
        ("[0, 10]", "[0, -1]", "seeds: .* greater than or equal to 0"),
        ("  one:", "  1:", "the arm 1 needs quotes"),
        ("  one:", "  ../one:", "cannot name an arm"),
        ("  one:", "  ONE:\n  one:", "two arms are called 'one'"),
        ("  one:", "  one:\n  one:", "duplicate key"),
        ("  one:", "\tone:", "params.yaml cannot be read.*line 8"),
        ("sigma", "sigmaa", "arm 'one': learner.sigmaa: unknown key. Did you mean 'sigma'"),
        ("learner: {sigma: 0.001}", "seed: 3", "arms.one.seed: .* List it in seeds"),
        ("learner: {sigma: 0.001}", "use: pbt", "arms.one.use: .* dictionary, got 'pbt'"),
        ("learner: {sigma: 0.001}", "use: {scheduler: pbtt}", "arm 'one': .*Did you mean 'pbt'"),
        ("replays: {}", "replays: {again: {of: on}}", "replays.again.of: .*Did you mean 'one'"),
        ("replays: {}", "replays: {one: {of: one}}", "two arms are called 'one'"),
        ("replays: {}", "replays: {b: {of: one, population: 0}}", "arm 'b': population"),
        ("replays: {}", "replays: {}\ntrackers: [mlfow]", "trackers: .*Did you mean 'mlflow'"),
        ("replays: {}", "push_checkpoints: some", "push_checkpoints: "),
        ("replays: {}", "replays:", "replays: DVC cannot read it empty"),
        ("  one:\n    learner: {sigma: 0.001}", "", "arms: a study needs at least one"),
        ("replays: {}", "grid: {population: 4}", "grid.population: .* list, got 4"),
        ("replays: {}", "grid: {population: [4, '4']}", "grid.population: .* share a folder"),
        ("replays: {}", "grid: {seed: [1, 2]}", "grid.seed: .* List it in seeds"),
        ("replays: {}", "grid: {population: [0]}", "arm 'one' at population=0: population"),
        ("0.001}", "0.001}\n    grid: {learner.sigma: [1]}", "arms.one.learner.sigma: .*grid sets"),
        ("generations: 1000", "env_steps: 0", "common.env_steps: .* greater"),
        ("replays: {}", "confirm: {b: {of: one}}", "confirm.b.take: .* 'schedule' or 'values'"),
        ("replays: {}", "confirm: {b: {of: one, take: values, seeds: [10]}}", "has used 10"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(old, new, message):
    with pytest.raises(InputError, match=message):
        composed(changed(old, new))
    assert not project.STUDY.exists()


def test_a_file_in_another_encoding_is_named():
    with pytest.raises(InputError, match=r"params\.yaml cannot be read"):
        composed(CLEAN, "cp1252")


@given(st.text("\\'\",:=[]{} " + ODD + "中") | st.sampled_from(["007", "1e3", "null", "true"]))
def test_any_text_in_an_arm_stays_that_text_in_its_override(text):
    arms = {"one": {"label": text, "labels": [text]}}
    YAML().dump(PARAMS | {"arms": arms}, project.PARAMS)
    overrides = OverridesParser.create().parse_overrides(
        read_study().arms["one"].cells[""].overrides[-2:]
    )
    assert [override.value() for override in overrides] == [text, [text]]


@pytest.mark.parametrize("own", ["stop: {env_steps: 7, patience: 3}", "stop.env_steps: 7"])
def test_an_arms_own_budget_wins_in_the_spelling_of_the_command_too(own):
    text = changed("generations: 1000", "env_steps: 5").replace("learner: {sigma: 0.001}", own)
    project.PARAMS.write_text(text)
    [cell] = read_study().arms["one"].cells.values()
    assert cell.budget == ("stop.env_steps=7", "generations=null")
    assert ("stop.patience=3" in cell.overrides) == ("patience" in own)


@pytest.mark.slow
def test_the_default_study_composes():
    assert set(composed((REPOSITORY / "params.yaml").read_text())) >= {"default", "single", "pbt"}
