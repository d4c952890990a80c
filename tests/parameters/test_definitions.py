"""The values that episodes draw, and the levels that members earn."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from evosweep.core.learner import EPISODE_RETURN, TASK, Mean
from evosweep.core.plan import Plan, Standing
from evosweep.core.scheduler import NEW, Decision
from evosweep.core.variation import Curriculum, Range
from evosweep.engine import curriculum
from evosweep.engine.population import Progress
from evosweep.rl.variation import Variation

UNITS = (np.arange(12, dtype="f4") + 0.5) / 12  # evenly spread quantiles
LEVEL = "curriculum.gap"


def values(own, hp=None, ranges=None, **entry):
    curricula = {"gap": Curriculum(**entry)} if entry else {}
    variation = Variation({"gap": own}, {"gap": Range(**ranges)} if ranges else {}, curricula, hp)
    return np.asarray(variation.at("gap", UNITS))


@given(st.floats(0.01, 100), st.floats(1.01, 100))
def test_a_range_is_uniform_on_its_scale(low, ratio):
    bounds = {"low": low, "high": low * ratio}
    np.testing.assert_allclose(
        values(1.0, {}, bounds), np.quantile([*bounds.values()], UNITS), 1e-5
    )
    on_log = np.exp(np.quantile(np.log([*bounds.values()]), UNITS))
    np.testing.assert_allclose(values(1.0, {}, bounds | {"scale": "log"}), on_log, 1e-5)


def test_every_whole_number_is_as_likely_as_those_at_the_ends():
    drawn = values(1, {}, {"low": -1, "high": 2})
    assert drawn.dtype.kind == "i" and drawn.tolist() == [-1] * 3 + [0] * 3 + [1] * 3 + [2] * 3


@given(st.floats(0, 1))
def test_a_level_moves_a_value_or_both_ends_of_a_range_to_the_tasks_own(level):
    hp = {LEVEL: level}
    np.testing.assert_allclose(values(5.0, hp, easy=1), 1 + 4 * level, 1e-5)
    np.testing.assert_allclose(values(5.0, hp, easy=1, hard=9), 1 + 8 * level, 1e-5)
    widened = np.quantile([5 - 3 * level, 5 + level], UNITS)
    np.testing.assert_allclose(values(5.0, hp, {"low": 2, "high": 6}, easy=5), widened, 1e-5)


def test_without_a_member_the_task_is_its_own():
    assert values(5.0, {}, easy=1, hard=9) == 5 and values(5.0, {"env.gap": 2.0}) == 2


def test_parameters_are_drawn_independently():
    variation = Variation({"a": 0.0, "b": 0.0}, dict.fromkeys("ab", Range(low=0, high=1)))
    drawn = jax.jit(jax.vmap(variation.draw))(jax.random.split(jax.random.key(0), 2000))
    assert abs(np.corrcoef(drawn["a"], drawn["b"])[0, 1]) < 0.1


def plan_with(**entry):
    return Plan.model_construct(
        curriculum={"gap": Curriculum(easy=0, **entry)}, anneal_env_steps=80
    )


def progress_with(earned, parent):
    size, parent = len(earned), np.array(parent)
    decision = Decision(parent, parent, np.zeros((len(parent), 0)))
    members = np.arange(size), np.zeros((size, 0)), np.zeros(size), np.zeros(size, int)
    return Progress(1, 0, *members, decision, {}, levels={LEVEL: np.array(earned)})


@pytest.mark.parametrize(("steps", "level"), [(0, 0), (10, 0.5), (20, 1), (70, 1)])
def test_a_schedule_is_hard_from_its_share_of_the_run_on(steps, level):
    before = progress_with([0.0], [0, NEW])
    found = curriculum.levels(plan_with(until=0.25), before, Standing(env_steps=steps))
    assert found[LEVEL].tolist() == [level, level]


def test_an_earned_level_goes_with_the_weights_and_through_a_checkpoint():
    before = Progress.from_json(progress_with([0.1, 0.7, 0.3], [1, 1, NEW, 0]).to_json())
    found = curriculum.levels(plan_with(threshold=1), before, Standing())
    assert found[LEVEL].tolist() == [0.7, 0.7, 0, 0.1]


def test_only_a_member_that_reaches_the_threshold_goes_up():
    totals, episodes = np.array([4.0, 3.9, 9.0, 0.0]), np.array([2, 2, 2, 0])
    metrics = {EPISODE_RETURN: Mean(totals, episodes), TASK + "falls": Mean(totals, episodes)}
    trained_at = {LEVEL: np.array([0.0, 0.0, 0.9, 0.5])}

    def earned(**entry):
        plan = plan_with(step=0.25, **entry)
        return curriculum.promoted(plan, trained_at, metrics, "return")[LEVEL].tolist()

    assert earned(threshold=2) == [0.25, 0, 1, 0.5]
    assert earned(threshold=-2, metric="-falls") == [0.25, 0.25, 0.9, 0.5]
