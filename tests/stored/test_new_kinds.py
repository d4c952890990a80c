"""Stored runs of the kinds that evosweep 0.2 added. They never change."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from tiny import slow_if

import evosweep
from evosweep.analysis import wording
from evosweep.cli.main import main
from evosweep.config.compose import compose
from evosweep.config.resolve import resolve
from evosweep.record.identity import Code
from evosweep.run.folder import Word, choose

KINDS = "teams", "simulator", "network", "trainer"


def stored(kind):
    """A copy in `run`, with the user's code beside it."""
    run = evosweep.load_run(shutil.copytree(Path(__file__).parent / "release_0.2" / kind, "run"))
    for file in run.path.glob("own.py"):
        shutil.move(file, ".")
    return run


@pytest.mark.parametrize("kind", KINDS)
def test_it_opens(kind):
    run = stored(kind)
    assert run.status == "finished" and len(run.members) == 2 * run.config["population"]
    pd.testing.assert_frame_equal(run.schedule(), pd.read_parquet("run/schedule.parquet"))


@pytest.mark.parametrize("kind", KINDS[:-1])
def test_its_policy_acts_as_it_did(kind):
    policy = evosweep.load_policy(stored(kind), trust=True)
    acted = json.loads(Path("run/actions.json").read_text())
    action, _ = policy.act(np.array(acted["obs"], "f4"))
    np.testing.assert_allclose(action, acted["action"], atol=1e-5)


@pytest.mark.parametrize("kind", slow_if(KINDS, *KINDS[:-1]))
@pytest.mark.parametrize("how", slow_if(["resume", "the same command"], "the same command"))
def test_it_resumes(kind, how):
    before, command = stored(kind).members, Path("run/overrides.txt").read_text().split()
    if how == "resume":
        run = evosweep.resume("run", generations=3)
    else:
        run = evosweep.train(command, generations=3)
    assert run.manifest["attempts"][-1]["resumed_from"] == 2
    pd.testing.assert_frame_equal(run.members.query("generation <= 2")[before.columns], before)
    assert np.isfinite(run.members.query("generation == 3")["fitness"]).all()


def test_its_command_finds_it_under_its_usual_name_but_reuses_it_only_if_that_is_named():
    run = stored("teams")
    command = [x for x in Path("run/overrides.txt").read_text().split() if x != "run_dir=run"]
    usual = Path(shutil.copytree("run", f"runs/default/{run.manifest['name']}"))

    def chosen(word):
        return choose(resolve(compose(command)), lambda: Code(results={"any": "thing"}), word)

    assert chosen(Word.NAMED).folder == usual != chosen(Word.NONE).folder
    assert f"evosweep resume {usual}" in chosen(Word.NONE).near_match


def test_an_edit_of_its_code_is_noticed():
    stored("trainer")
    Path("own.py").write_text(Path("own.py").read_text() + "\nMORE = 1")
    with pytest.raises(evosweep.InputError, match="the learner's code has changed"):
        evosweep.resume("run", generations=3)


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_it_is_reported(kind):
    run = stored(kind)
    assert main(["report", "run", "--out", "report"]) == 0
    score = wording.number(run.summary["champion"]["return_mean"])
    assert score in Path("report/index.html").read_text()
