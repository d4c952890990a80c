"""Teams in a whole run, with a learner whose state is the sum of its learning rates so far."""

import numpy as np
import pandas as pd
import pytest
from engine.test_loop import STEPS, grid, train
from tiny import job_of, results, tiny

from evosweep.config.compose import compose
from evosweep.config.resolve import resolve
from evosweep.core.errors import InputError

TEAMS = "scheduler=noise_aware", "scheduler.team_size=4", "population=12"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Each device has three members, so every team reaches over to another."""
    return train(tmp_path_factory.mktemp("run"), *TEAMS)


def test_a_member_goes_on_from_its_parent_or_from_the_turn_before_its_own(run):
    before, after, turn = (grid(run, name) for name in ("train.before", "train.after", "turn"))
    assert not turn[:2].any() and (turn[2:] == np.arange(12) % 4).all()
    inherited = np.take_along_axis(after[:-1], grid(run, "parent")[1:], 1)
    expected = np.where(turn[1:] == 0, inherited, np.roll(after[1:], 1, axis=1))
    np.testing.assert_array_equal(before[1:], expected)
    assert len(np.unique(grid(run, "train.draw"))) == 6 * 12
    assert grid(run, "training_steps")[:, 0].tolist() == [12 * STEPS * n for n in range(1, 7)]


def test_the_layout_does_not_matter_and_a_resume_is_exact(run, tmp_path):
    train(tmp_path, *TEAMS, "devices=1", "generations=2")
    pd.testing.assert_frame_equal(train(tmp_path, *TEAMS, "devices=1").members, run.members)
    assert results(tmp_path)["schedule.parquet"] == results(run.path)["schedule.parquet"]


def test_a_replay_trains_for_as_long_as_the_champion_did_with_all_its_turns(run):
    champion = run.summary["champion"]
    reached = grid(run, "train.after")[champion["generation"] - 1, champion["member"]]
    replay = resolve(compose(["scheduler=replay", f"scheduler.run={run.path}"])).config
    rates = replay.scheduler.schedule["lr"]
    turns = replay.generations - (6 - champion["generation"])
    assert turns > 6 and np.isclose(
        sum(rates[min(i, len(rates) - 1)] for i in range(turns)), reached
    )


@pytest.mark.parametrize(
    ("overrides", "size", "solo"),
    [
        ("", 4, 2),
        ("population=10 warmup_generations=0", 2, 1),
        ("population=6 warmup_generations=5", 1, 5),
        ("learner=dqn population=16 warmup_generations=2", 1, 2),
    ],
)
def test_the_usual_teams_are_the_largest_of_which_there_are_four(overrides, size, solo):
    scheduler = resolve(compose(overrides.split())).config.scheduler
    assert (scheduler.team_size, scheduler.solo_generations) == (size, solo)


@pytest.mark.parametrize(
    ("learner", "size", "cause"), [("ppo", 3, "does not divide"), ("sac", 2, "replay buffer")]
)
def test_teams_that_cannot_be_formed_are_refused(learner, size, cause):
    with pytest.raises(InputError, match=f"scheduler.team_size: .*{cause}"):
        job_of(tiny(learner, "scheduler=noise_aware", f"scheduler.team_size={size}"))
