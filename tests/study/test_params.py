"""params.yaml as people write it, through the compose stage's own code."""

import dataclasses
import shutil
from pathlib import Path

import pytest
from analysis.records import write_run
from hydra.core.override_parser.overrides_parser import OverridesParser
from hypothesis import given
from hypothesis import strategies as st
from ruamel.yaml import YAML
from study.projects import ODD, PARAMS, REPOSITORY

from evosweep import InputError, RunError
from evosweep.config.compose import compose
from evosweep.config.resolve import resolve
from evosweep.study import code, configs, files, training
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
    files.PARAMS.write_bytes(text.encode(encoding))
    configs.write_arms()
    written = {path.stem: files.read_yaml(path) for path in files.STUDY.rglob("*.yaml")}
    return written | {"seeds": list(read_study().seeds.values())}


def changed(old, new):
    assert old in CLEAN
    return CLEAN.replace(old, new)


def test_other_spellings_give_the_same_configs():
    clean = composed(CLEAN)
    assert (clean["one"]["generations"], clean["one"]["learner"]["sigma"]) == (1000, 0.001)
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
        ("[0, 10]", "0, 10", "seeds: expected a list"),
        ("[0, 10]", "[0, 0]", "seeds: 0 is listed twice"),
        ("[0, 10]", "[0, -1]", "seeds: expected greater than or equal to 0"),
        ("  one:", "  1:", "the arm 1 needs quotes"),
        ("  one:", "  ../one:", "cannot name an arm"),
        ("  one:", "  ONE:\n  one:", "two arms are called 'one'"),
        ("  one:", "  one:\n  one:", "duplicate key"),
        ("  one:", "\tone:", "params.yaml cannot be read.*line 8"),
        ("sigma", "sigmaa", "arm 'one': learner.sigmaa: unknown key. Did you mean 'sigma'"),
        ("learner: {sigma: 0.001}", "seed: 3", "arms.one.seed: .* List it in seeds"),
        ("learner: {sigma: 0.001}", "use: pbt", "arms.one.use: expected a section"),
        ("learner: {sigma: 0.001}", "use: {scheduler: pbtt}", "arm 'one': .*Did you mean 'pbt'"),
        ("replays: {}", "replays: {again: {of: on}}", "replays.again.of: .*Did you mean 'one'"),
        ("replays: {}", "replays: {one: {of: one}}", "two arms are called 'one'"),
        ("replays: {}", "replays: {b: {of: one, population: 0}}", "arm 'b': population"),
        ("replays: {}", "replays: {}\ntrackers: [mlfow]", "trackers: .*Did you mean 'mlflow'"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(old, new, message):
    with pytest.raises(InputError, match=message):
        composed(changed(old, new))
    assert not files.STUDY.exists()


def test_a_file_in_another_encoding_is_named():
    with pytest.raises(InputError, match=r"params\.yaml cannot be read"):
        composed(CLEAN, "cp1252")


def test_a_source_that_dvc_does_not_watch_is_refused():
    shutil.copy("examples/toy_envs.py", "unwatched.py")
    with pytest.raises(InputError, match=r"not notice an edit of unwatched\.py.*compose stage"):
        composed(changed("examples.toy_envs", "unwatched"))


@given(st.text("\\'\",:=[]{} " + ODD + "中") | st.sampled_from(["007", "1e3", "null", "true"]))
def test_any_text_in_an_arm_stays_that_text_in_its_override(text):
    arms = {"one": {"label": text, "labels": [text]}}
    YAML().dump(PARAMS | {"arms": arms}, files.PARAMS)
    overrides = OverridesParser.create().parse_overrides(read_study().arms["one"][-2:])
    assert [override.value() for override in overrides] == [text, [text]]


def test_the_staging_folder_follows_config_and_code_but_not_trackers(monkeypatch):
    composed(CLEAN)
    resolved = resolve(compose(read_study().arms["one"]))

    def folder(**changes):
        config = resolved.config.model_copy(update=changes)
        return training.staging_folder(dataclasses.replace(resolved, config=config))

    first = folder()
    assert folder(study="other", trackers=()) == first
    assert len({first, folder(seed=1), folder(generations=5), folder(devices=2)}) == 4
    monkeypatch.setattr(code, "training_code", lambda: "edited")
    assert folder() != first


def test_training_refuses_another_evosweep_than_the_one_that_composed():
    composed(CLEAN)
    files.CODE.write_text("0123456789abcdef\n")
    with pytest.raises(RunError, match="evosweep has changed since the compose stage ran"):
        training.train("one", "0")


def test_a_stage_that_is_started_by_hand_deletes_nothing_of_the_user_s():
    staging, output = (write_run(Path(name)) for name in ("staging", "output"))
    (output / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match=r"output/notes\.txt is no part of a run"):
        training._deliver(staging, output)
    (output / "notes.txt").unlink()
    training._deliver(staging, output)


def test_the_default_study_composes():
    assert set(composed((REPOSITORY / "params.yaml").read_text())) >= {"pbt", "random", "erl"}
