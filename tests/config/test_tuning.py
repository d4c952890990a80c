"""Defaults follow what an environment is, however it was named."""

from pathlib import Path

import gymnasium
import pytest

from evosweep.config.defaults import tuned
from evosweep.config.overrides import compose_with
from evosweep.config.resolve import resolve

SIMULATOR = {"population": 4, "fitness_episodes": 8, "rollout_length": 128}
FACTORY = ["env=custom", "env.factory=toy_simulators.walk"]


def defaults(*overrides, **keywords):
    config = tuned(compose_with(overrides, keywords))
    return {key: (config | config["learner"])[key] for key in SIMULATOR}


@pytest.mark.parametrize(
    "overrides",
    [
        FACTORY,
        ["env=gymnasium", "env.name=CartPole-v1"],
        ["env=envpool", "env.name=CartPole-v1"],
        ["env.suite=gymnasium"],
        ["env=mine"],
    ],
)
def test_every_simulator_gets_the_same(overrides):
    Path("conf/env").mkdir(parents=True)
    Path("conf/env/mine.yaml").write_text("suite: gymnasium\nname: CartPole-v1")
    assert defaults(*overrides) == SIMULATOR


def test_a_function_gets_all_that_its_id_gets():
    by_id = resolve(compose_with(["env=gymnasium", "env.name=CartPole-v1"], {})).as_dict()
    made = resolve(compose_with([], {"env": lambda: gymnasium.make("CartPole-v1")})).as_dict()
    assert made | {"env": None} == by_id | {"env": None}


def test_a_jax_environment_keeps_the_learner_s_own():
    assert defaults("env=custom", "env.factory=toy_envs.reach") == defaults() != SIMULATOR


def test_what_the_user_sets_wins_also_if_it_is_the_learner_s_default():
    Path("conf/experiment").mkdir(parents=True)
    Path("conf/experiment/short.yaml").write_text("learner: {rollout_length: 32}")
    for env in (FACTORY, ["env.suite=gymnasium"]):
        given = defaults(*env, "experiment=short", population=16)
        assert given == SIMULATOR | {"population": 16, "rollout_length": 32}
        assert defaults(*env, "~tuning") == defaults()


def test_other_keys_refer_to_the_values_that_are_used():
    assert tuned(compose_with([*FACTORY, "study=p${population}"], {}))["study"] == "p4"


@pytest.mark.slow
@pytest.mark.parametrize("learner", ["ppo", "sac"])
def test_physics_from_a_factory_gets_what_its_preset_gets(learner):
    import brax.envs
    from mujoco_playground import registry

    made = {
        "inverted_pendulum": ("brax", brax.envs.get_environment("inverted_pendulum")),
        "cartpole_balance": ("playground", registry.load("CartpoleBalance", None, {"impl": "jax"})),
    }
    for preset, (suite, env) in made.items():
        expected = defaults(env=preset, learner=learner)
        assert expected["fitness_episodes"] == 4
        assert defaults(env=env, learner=learner) == expected
        assert defaults(f"env.suite={suite}", learner=learner) == expected
