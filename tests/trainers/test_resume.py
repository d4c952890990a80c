import signal
from pathlib import Path

import pytest
from trainers.climbing import results, train

import evosweep
from evosweep.core.errors import Interrupted
from evosweep.record.files import files_in

slow = pytest.mark.slow


def after(generations):
    """It is asked before the start, and after each generation."""
    return iter([0] * generations + [signal.SIGTERM]).__next__


def test_a_run_resumes_to_the_same_bytes_with_any_number_of_workers(messages):
    train(run_dir="straight", trainer={"workers": 1})

    with pytest.raises(Interrupted):
        train(stop=after(3), trainer={"workers": 3}, checkpoint={"every": 1, "keep": 2})
    Path("run/checkpoints/3/members/4/deep/state.json").write_text("{}")
    run = train(trainer={"check": True})

    assert "members/4/deep/state.json is not as it was saved" in messages.text
    assert [(a["resumed_from"], a["exact"]) for a in run.manifest["attempts"]] == [
        (0, False),
        (2, True),
    ]
    assert "policy/trainer/deep/state.json" in results("run")
    assert results("run") == results("straight")


@slow
def test_a_finished_run_goes_on_is_scored_again_and_starts_another():
    train("Witness", generations=2)
    longer = train("Witness", generations=3)
    seed = longer.members["train.seed"][2 * 6 + longer.summary["champion"]["member"]]
    assert list(files_in(longer.path / "policy/trainer")) == ["deep/state.json", f"seed-{seed:.0f}"]

    scored = train("Witness", generations=3, eval={"episodes": 50})
    assert scored.summary["champion"]["episodes"] == 50 and len(scored.members) == 3 * 6

    walked = evosweep.load_trainer("run").state["distance"]
    rows = train(init_policy="run", run_dir="next", generations=1).members
    assert rows["train.distance"].tolist() == (walked + rows["hp.stride"]).tolist()


ROLLER = """\
class Roller:
    hyperparameters = {"lr": 0.6}
    def __init__(self, seed, hp):
        self.x = 0.0
    def train(self, seed, hp, steps):
        self.x += hp["lr"]
    def score(self, seed, episodes):
        return [self.x] * episodes
    def save(self, folder):
        (folder / "x").write_text(repr(self.x))
    def load(self, folder):
        self.x = float((folder / "x").read_text())
"""


@slow
def test_it_cools_down_and_a_longer_run_goes_on_from_before_that():
    Path("roller.py").write_text(ROLLER)
    lone = {"population": 1, "cooldown": 0.5, "trackers": [], "trainer": {"workers": 1}}
    given = ["learner=custom", "learner.factory=roller.Roller", "scheduler=fixed", "run_dir=run"]
    evosweep.train(given, generations=6, **lone)
    run = evosweep.train(given, generations=10, **lone)
    assert run.manifest["attempts"][-1]["resumed_from"] == 4
    assert evosweep.load_trainer("run").x == pytest.approx(0.6 * (6 + 0.8 + 0.6 + 0.4 + 0.2))
    assert evosweep.load_trainer("run/endings/6").x == pytest.approx(0.6 * (4 + 2 / 3 + 1 / 3))
