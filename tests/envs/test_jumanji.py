"""Jumanji's environments, against the same ones stepped directly."""

import jax
import jumanji
import numpy as np
import pytest
from jumanji.environments import Maze
from jumanji.environments.routing.maze.generator import RandomGenerator
from PIL import Image

import evosweep
from evosweep.cli.main import main
from evosweep.config.compose import compose
from evosweep.envs import build_env, env_config
from evosweep.envs._contract import check_contract
from evosweep.envs.jumanji import _never_empty

KEY = jax.random.key(3)
# Sokoban downloads its levels.
OFFLINE = sorted(name for name in jumanji.registered_environments() if "Sokoban" not in name)


def built(*overrides):
    return build_env(env_config(compose(["env=jumanji", *overrides])).resolved())


def test_a_mask_of_combinations_makes_them_the_options():
    env, theirs = built("env.name=minesweeper-v0"), jumanji.make("Minesweeper-v0")
    assert env.action_space == evosweep.Discrete(100)

    @jax.jit
    def both():
        state, _ = env.reset(KEY)
        return env.step(KEY, state, 37)[1], theirs.step(state, np.array([3, 7]))[1]

    step, expected = both()
    np.testing.assert_array_equal(step.obs["board"], expected.observation.board)
    assert step.reward == expected.reward and not step.obs["action_mask"].ravel()[37]


def test_an_agent_without_a_legal_option_is_offered_all_and_the_others_keep_theirs():
    mask = np.array([[False, False, False], [False, True, False]])
    offered = _never_empty(mask, evosweep.MultiDiscrete([3, 3]))
    assert offered.tolist() == [[True, True, True], [False, True, False]]


def test_params_are_checked_and_extras_are_metrics():
    env = built("env.name=Game2048-v1", "env.params.board_size=3")
    state, obs = jax.eval_shape(env.reset, KEY)
    assert obs["board"].shape == (3, 3)
    assert list(jax.eval_shape(env.step, KEY, state, 0)[1].info) == ["highest_tile"]
    with pytest.raises(evosweep.InputError, match="Did you mean 'board_size'"):
        built("env.name=Game2048-v1", "env.params.board=3")


@pytest.mark.slow
@pytest.mark.parametrize("name", OFFLINE)
def test_it_keeps_to_the_protocol(name):
    assert check_contract(built(f"env.name={name}")).step.reward.shape == ()


@pytest.mark.slow
def test_ppo_learns_to_pack_a_knapsack(capsys):
    """An illegal action would end the episode, which needs 20 or more items for this return."""
    asked = ["env=jumanji", "env.name=Knapsack-v1"]
    assert main(["check-env", *asked]) == 0
    by_chance = float(capsys.readouterr().out.partition("random policy  return ")[2].split()[0])
    run = evosweep.train([*asked, "population=4", "generations=40", "trackers=[]", "devices=2"])
    print(f"\nKnapsack: {run.summary['champion']['return_mean']}, by chance {by_chance}")
    assert run.summary["champion"]["return_mean"] > 1.15 * by_chance


@pytest.mark.slow
def test_an_environment_of_ones_own_trains_and_renders():
    maze = Maze(RandomGenerator(3, 3), time_limit=8)
    run = evosweep.train(env=maze, population=2, generations=10, trackers=[], devices=2)
    print(f"\nMaze: {run.summary['champion']['return_mean']}")
    assert run.summary["champion"]["return_mean"] > 0.9
    assert np.ptp(Image.open(evosweep.render(run, "maze.gif")).convert("RGB")) > 100
