"""The bound on disk use that the manual states, counted in saved members."""

import tempfile
from pathlib import Path

import pytest
from trainers.climbing import results, train
from trainers.test_resume import after
from trainers.toys import Climber

from evosweep.core.errors import Interrupted

POPULATION, FINALISTS = 12, 4
SETTINGS = {
    "population": POPULATION,
    "generations": 20,
    "scheduler": {"name": "pbt"},
    "champion": {"finalists": FINALISTS},
    "eval": {"every": 0},
}


def counting(root):
    class Counting(Climber):
        """It improves in every generation, and reports how many saved members there are."""

        def train(self, seed, hp, steps):
            self.state["x"] -= hp["stride"]
            return {"saved": len(list(Path(root).rglob("state.json")))}

        def score(self, seed, episodes):
            return [-self.state["x"]] * episodes

    return Counting


def test_only_what_a_resume_and_the_finalists_need_is_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr("evosweep.engine.loop.SECONDS_PER_TABLE_WRITE", 0)
    monkeypatch.setattr("evosweep.engine.loop._WAIT_PER_COST", 0)  # as if generations were long
    rarely = {"checkpoint": {"every": 9}, "trainer": {"workers": 1}}
    run = train(counting(str(tmp_path)), **SETTINGS, **rarely)

    assert run.members["train.saved"].max() <= 2 * POPULATION + 1 + 2 * FINALISTS
    assert len(list(run.path.glob("checkpoints/*/members/*"))) < POPULATION
    assert len(list(run.path.glob("policies/*"))) == FINALISTS


@pytest.mark.slow
def test_what_is_kept_is_enough_to_resume_to_the_same_bytes():
    train(run_dir="straight", **SETTINGS)
    with pytest.raises(Interrupted):
        train(stop=after(7), **SETTINGS)
    train(**SETTINGS | {"generations": 12})
    train(**SETTINGS)
    assert results("run") == results("straight")
