"""Games that are simulators."""

import json
from pathlib import Path

import jax
import pettingzoo
import pytest
import toy_tables
from safetensors.numpy import save_file
from tiny import interrupted, results

import evosweep
from evosweep import InputError
from evosweep.cli.main import main
from evosweep.core.axes import Split
from evosweep.envs import build_env, env_config
from evosweep.envs._games import player_named
from evosweep.rl import games, rollout
from evosweep.rl.task import in_network_units
from evosweep.simulators import REWARDS, SEATS, TO_MOVE
from evosweep.simulators.simulator import using
from evosweep.simulators.table import Table


def tiny(game, *overrides):
    return [
        *("env=custom", f"env.factory=toy_tables.{game}", "learner.hidden_sizes=[16]"),
        *("learner.num_envs=16", "learner.rollout_length=4", "learner.minibatch_size=32"),
        *("population=2", "scheduler=pbt", "generations=6", "steps_per_generation=2"),
        *("eval.episodes=100", "trackers=[]", *overrides),
    ]


def test_a_seat_that_leaves_is_paid_and_the_others_play_on():
    table = Table(toy_tables.Knockout(sticks=3, seats=3), None, False)
    table.reset(seed=0)
    steps = [table.step((0,)) for _ in range(3)]
    assert [obs[TO_MOVE] for obs, *_ in steps[:2]] == [1, 2]
    assert [obs[REWARDS] for obs, *_ in steps] == [[-5, 0, 0], [0, 0, 0], [0, -1, 1]]
    assert [step[2:4] for step in steps] == [(False, False), (False, False), (True, False)]


def test_where_all_move_at_once_a_seat_that_has_left_observes_zeros():
    table = Table(toy_tables.Mirrors(), None, global_state=True)
    obs, _ = table.reset(seed=0)
    for rewards in ([1, 1, 1], [0, 1, 1], [0, 0, 1]):
        bits = [seat["observation"][0] for seat in obs[SEATS]]
        obs, _, terminated, _, info = table.step(bits)
        assert obs[REWARDS] == rewards and info["c"] == {"right": 1}
    assert terminated and not obs[SEATS][0]["state"].any()
    assert obs[SEATS][2]["state"][2] == obs[SEATS][2]["observation"][0]


def test_the_simulator_makes_each_move_once_whichever_seat_waits_in_a_batch():
    section = {"suite": "custom", "factory": "toy_tables.Nim", "workers": 0}
    game = build_env(env_config({"env": section}).resolved()).game
    rivals = games.fixed_rivals([player_named("toy_games.perfect", game)])
    task = in_network_units(games.from_seat(game, rivals))

    def perfectly(key, obs, memory):
        return (obs[2:].argmax() % 3 == 2).astype(int), memory

    def collect(key):
        begun = jax.vmap(lambda key: rollout.start(key, task))(jax.random.split(key, 8))
        return rollout.collect(key, task, perfectly, begun, 6, Split())

    with using(task):
        toy_tables.MOVES.clear()
        episodes, steps, _ = jax.device_get(jax.jit(collect)(jax.random.key(0)))
    # Whoever begins wins in five moves, of which it makes three.
    assert set(zip(steps.time[steps.done], steps.reward[steps.done], strict=True)) == {
        (2, 1),
        (1, -1),
    }
    assert not steps.reward[~steps.done].any()
    assert len(toy_tables.MOVES) == 5 * steps.done.sum() + episodes.state.moves.sum()


@pytest.mark.slow
def test_a_league_learns_nim_resumes_exactly_and_is_played_against(capsys):
    config = tiny("Nim", "generations=30", "learner.lr=1e-2", "env.workers=2")
    run = evosweep.train([*config, "run_dir=run"])
    assert (run.config["fitness"], run.config["league"]["archive"]) == ("rating", 6)
    policy = evosweep.load_policy(run)
    for left in (2, 4, 5, 7):
        assert policy.act({"left": left}, action_mask=[1, 1])[0] == (left % 3 == 2)
    assert results(interrupted([*config, "run_dir=other"], 4).path) == results(run.path)
    against = ["--against", "toy_games.perfect", "--actions=greedy", "--json"]
    assert main(["evaluate", "run", *against]) == 0
    assert json.loads(capsys.readouterr().out)["metrics"]["won"] == pytest.approx(0.5, abs=0.15)
    assert main(["render", "run", "--out", "game.gif"]) == 0
    assert evosweep.fork(run, ["generations=32", "population=4"]).members["generation"].max() == 32


@pytest.mark.slow
def test_a_run_is_not_reused_once_its_fixed_opponent_has_changed():
    rival = evosweep.train(tiny("Nim", "generations=1", "run_dir=rival"))
    config = tiny("Nim", "generations=1", "league.opponents=[rival]", "run_dir=run")
    evosweep.train(config)
    weights = evosweep.load_policy(rival).get_weights()
    save_file({name: x + 1 for name, x in weights.items()}, "rival/policy/weights.safetensors")
    with pytest.raises(InputError, match="the opponent rival has changed"):
        evosweep.train(config)


@pytest.mark.slow
def test_a_team_learns_with_a_critic_that_sees_the_state():
    settings = "env.cooperative=true env.global_state=true learner.privileged=[state]"
    run = evosweep.train(tiny("Mirrors", *settings.split(), "learner.lr=1e-2", "generations=12"))
    assert run.summary["champion"]["return_mean"] == pytest.approx((1 + 2 + 3) / 3)
    assert run.summary["champion"]["metrics"]["c/right"] == 3


@pytest.mark.slow
def test_a_registered_game_trains_and_its_policy_plays_in_pettingzoos_own_loop():
    small = "generations=2", "learner.num_envs=32", "league.games=2", "eval.episodes=8"
    run = evosweep.train(["env=pettingzoo", "env.name=classic/tictactoe-v3", *small], trackers=[])
    assert run.config["env"]["name"] == "tictactoe_v3"
    policy, game, moves = (
        evosweep.load_policy(run),
        pettingzoo.make("aec", "classic/tictactoe-v3"),
        0,
    )
    game.reset()
    for _ in game.agent_iter():
        obs, _, terminated, _, _ = game.last()
        game.step(None if terminated else policy.act(obs)[0])
        moves += not terminated
    assert moves >= 5  # An illegal one would have ended the game.


@pytest.mark.slow
@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (tiny("Mirrors"), "env.cooperative: the rewards of mirrors do not show"),
        (tiny("Mirrors", "env.params.options_of_c=3"), "action_space of a is .* that of c"),
        (tiny("Nim", "env.global_state=true"), "env.global_state: nim has no state"),
        (["env=pettingzoo", "env.name=connect_for_v3"], "connect_four_v3"),
        (["env=custom", "env.factory=toy_envs.reach", "env.cooperative=true"], "it is for a game"),
    ],
)
def test_what_is_unclear_or_not_supported_is_refused_by_name(overrides, message):
    with pytest.raises(InputError, match=message):
        evosweep.train(overrides)
    assert not Path("runs").exists()


@pytest.mark.slow
def test_check_env_finds_that_rivals_who_move_in_turn_unseen_move_at_once(capsys):
    assert main(["check-env", "env=pettingzoo", "env.name=rps_v2"]) == 0
    assert "2 seats, at once, each for itself" in capsys.readouterr().out
