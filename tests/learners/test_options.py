"""The learners' optional parts, and the settings in which members differ if they are searched."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from tiny import drive, job_of, tiny, values

import evosweep
from evosweep.config.compose import compose
from evosweep.config.resolve import resolve
from evosweep.core.learner import Mean
from evosweep.learners._on_policy import shuffled
from evosweep.learners.ppo import adapted


@pytest.mark.parametrize("count", [1, 2, 6, 512, 513])
def test_an_epoch_uses_each_sample_once(count):
    assert sorted(shuffled(jax.random.key(0), count).tolist()) == list(range(count))


def test_every_order_is_as_likely():
    keys = jax.random.split(jax.random.key(0), 60_000)
    _, counts = np.unique(jax.vmap(lambda key: shuffled(key, 3))(keys), axis=0, return_counts=True)
    assert_allclose(counts, np.full(6, 10_000), rtol=0.04)


MINIBATCHES = 2 * 2  # of an epoch, in the two steps of a generation
OPTIONS = ("weight_decay", "max_kl", "target_kl")


@pytest.fixture(scope="module")
def ppo():
    searched = [f"space.{name}={{low:0,high:1}}" for name in OPTIONS]
    sizes = ["learner.critic_sizes=[5,3]", "learner.initial_std=2"]
    return job_of(tiny("ppo", "space.epochs={low:1,high:8}", *searched, *sizes))


def trained(job, **changed):
    idle = dict(epochs=2, weight_decay=0, max_kl=1e9, target_kl=0.01)
    state, (outcome,) = jax.device_get(drive(job, values(job, **idle | changed), 1))
    return state.members, {name: metric.result() for name, metric in outcome.metrics.items()}


@pytest.mark.slow
def test_the_critic_has_its_own_sizes_and_actions_their_first_spread(ppo):
    model = trained(ppo, lr=0)[0].model
    assert model.actor["output"]["kernel"].shape[1:] == (8, 1)
    assert model.critic["hidden_1"]["kernel"].shape[1:] == (5, 3)
    assert_allclose(np.exp(model.actor["log_std"]), 2, rtol=1e-6)


def test_each_member_makes_its_own_number_of_epochs(ppo):
    members, _ = trained(ppo, epochs=[1, 3, 2, 8])
    assert (members.optimizer.count / MINIBATCHES).tolist() == [1, 3, 2, 8]


def test_updates_end_once_the_policy_has_moved_too_far(ppo):
    members, metrics = trained(ppo, lr=0.05, max_kl=[1e9, 1e-6, 1e9, 1e-6])
    assert members.optimizer.count.tolist() == [8, 2, 8, 2]  # the first of each step, at a KL of 0
    assert metrics["updates_over_kl"].tolist() == [0, 6, 0, 6]


def test_weight_decay_shrinks_the_matrices_alone(ppo):
    # Gradients that are clipped to nothing leave only the decay.
    before = trained(ppo, lr=0)[0].model.actor
    after = trained(ppo, lr=0.1, max_grad_norm=0, weight_decay=0.5, target_kl=0)[0].model.actor
    assert_allclose(after["log_std"], before["log_std"])
    shrunk = (1 - 0.05) ** 4 * (1 - 0.05 / 1.5) ** 4  # the rate adapts between the two steps
    assert_allclose(after["output"]["kernel"], before["output"]["kernel"] * shrunk, rtol=1e-5)


@pytest.mark.parametrize(
    ("factor", "kl", "expected"),
    [(3, 0.021, 2), (3, 0.019, 3), (3, 0.006, 3), (3, 0.004, 4.5), (9, 0, 10), (0.012, 1, 0.01)],
)
def test_the_rate_adapts_outside_a_band_around_the_target(factor, kl, expected):
    assert adapted(np.float32(factor), Mean(np.float32(4 * kl), 4), 0.01) == pytest.approx(expected)


def test_a_rate_that_adapts_brings_the_divergence_near_its_target(ppo):
    target = np.array([1e-3, 1e-3, 1e-5, 1e-5])
    hp = values(ppo, lr=[1e-2, 1e-1] * 2, epochs=2, weight_decay=0, max_kl=1e9, target_kl=target)
    _, outcomes = jax.device_get(drive(ppo, hp, 30))
    kl = np.median([each.metrics["kl"].result() for each in outcomes[10:]], axis=0)
    assert (np.abs(np.log(kl / target)) < np.log(3)).all()


@pytest.mark.slow
@pytest.mark.parametrize("learner", ["dqn", "erl_ga", "cem_rl"])
def test_searched_updates_are_made_recorded_and_replayed(learner):
    search = ["space.updates={low:1,high:9}", "scheduler=pbt", "population=4", "run_dir=run"]
    run = evosweep.train(tiny(learner, *search))
    last = run.members.query("generation > 1")
    assert last["hp.updates"].nunique() > 2
    assert (last["train.updates"] == 2 * last["hp.updates"]).all()
    replay = evosweep.train(tiny(learner, "scheduler=replay", "scheduler.run=run", "population=1"))
    schedule = run.schedule()["hp.updates"].tolist()
    assert replay.members["hp.updates"].tolist()[: len(schedule)] == schedule


def test_a_setting_is_a_hyperparameter_only_where_it_is_searched():
    def resolved(*overrides):
        return resolve(compose(tiny("ppo", *overrides)))

    asked = "space.max_kl={low:0.01,high:0.1}"
    assert "max_kl" in resolved(asked).hyperparameters
    for unsearched in (resolved(), resolved(asked, "scheduler=fixed")):
        assert "max_kl" not in unsearched.hyperparameters
        assert unsearched.as_dict()["learner"]["max_kl"] is None


@pytest.mark.parametrize(
    ("learner", "overrides", "message"),
    [
        ("ppo", ["space.epochs={low:0,high:4}"], "space.epochs: .*greater than or equal to 1"),
        ("ppo", ["space.epochs={low:1,high:2.5}"], "space.epochs.high: .*integer"),
        ("ppo", ["learner.initial_std=0"], "learner.initial_std: .*greater than 0"),
        ("ppo", ["learner.critic_sizes=[60000,60000]"], "learner.critic_sizes: .*limit"),
        ("dqn", ["learner.critic_sizes=[8]"], "dqn has one network"),
        ("sac", ["learner.updates=per_step", "space.updates={low:1,high:2}"], "space.updates"),
    ],
)
def test_an_impossible_value_is_refused(learner, overrides, message):
    with pytest.raises(evosweep.InputError, match=message):
        evosweep.train(tiny(learner, *overrides))
