"""Games as tasks, and whole runs of leagues and teams."""

import dataclasses
import gc
import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import toy_games
from tiny import interrupted, results

import evosweep
from evosweep import InputError
from evosweep.cli.main import main
from evosweep.core.axes import Split
from evosweep.engine.league import League
from evosweep.envs._games import as_env, player_named
from evosweep.record.ratings import archived
from evosweep.rl import games, rollout
from evosweep.rl.task import in_network_units

KEY = jax.random.key(0)


def tiny(game, *overrides):
    return [
        *("env=custom", f"env.factory=toy_games.{game}", "learner.hidden_sizes=[16]"),
        *("learner.num_envs=32", "learner.rollout_length=4", "learner.minibatch_size=64"),
        *("population=2", "scheduler=pbt", "generations=6", "steps_per_generation=2"),
        *("eval.episodes=200", "devices=1", "trackers=[]", *overrides),
    ]


def perfectly(key, obs, memory):
    return (obs[2:].argmax() % 3 == 2).astype(int), memory


@pytest.mark.parametrize(
    ("sticks", "seat", "reward", "length"), [(7, 0, 1, 3), (7, 1, -1, 2), (2, 1, -1, 1)]
)
def test_a_seat_gets_its_reward_also_where_a_rival_makes_the_last_move(
    sticks, seat, reward, length
):
    game = toy_games.nim(sticks)
    rivals = games.fixed_rivals([player_named("toy_games.perfect", game)])
    task = in_network_units(games.from_seat(game, rivals, seat))
    played = jax.jit(lambda key: rollout.play(key, task, perfectly))(KEY)
    assert (played.returns, played.lengths) == (reward, length)
    outcome = {"lead": 2 * reward, "won": reward > 0, "lost": reward < 0, "taken": sticks}
    assert played.metrics == outcome


def test_each_seat_of_a_team_has_its_own_row_of_observations_rewards_and_memory():
    task = in_network_units(games.as_team(toy_games.mirrors()))

    def act(key, obs, memory):
        return obs.argmax(), memory + obs[1]

    @jax.jit
    def collect(key):
        episodes = rollout.start_many(key, task, 6, jnp.zeros(1))
        return rollout.collect(key, task, act, episodes, 3, Split())

    episodes, steps, metrics = collect(KEY)
    assert steps.reward.tolist() == [[1] * 3, [2] * 3, [3] * 3] * 2
    assert steps.done.tolist() == [[False, True, False]] * 6
    assert episodes.memory[:, 0].tolist() == steps.obs[:, 2, 1].tolist()
    assert (metrics["env_steps"].terms, metrics["episode_return"].result()) == (6, 4)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"seats": 1}, "at least 2 seats"),
        ({"seats": 3}, r"reward needs shape \(3,\)"),
        ({"reset": lambda key: ((), jnp.ones(1))}, "a first axis of 2 seats"),
    ],
)
def test_a_fault_in_a_game_is_named(changes, message):
    def step(key, state, actions):
        return state, evosweep.Step(jnp.ones((2, 1)), jnp.zeros(2), True)

    with pytest.raises(InputError, match=message):
        as_env(dataclasses.replace(toy_games.rock_paper_scissors(), step=step, **changes))


@pytest.mark.slow
def test_a_league_learns_nim_keeps_its_archive_and_is_shown(capsys):
    config = tiny("nim", "league.archive=4", "generations=40", "learner.lr=1e-2", "run_dir=run")
    run = evosweep.train([*config, "trackers=[mlflow,wandb]"])
    policy = evosweep.load_policy(run)
    for left in (2, 4, 5, 7):
        assert policy.act({"left": left, "action_mask": [1, 1]})[0] == (left % 3 == 2)
    assert run.members["fitness"].iloc[-2:].max() > run.members["fitness"].iloc[:2].max() + 100
    assert {x["generation"] for x in run.summary["champion"]["finalists"]} >= {*archived(40, 4)}
    met = run.games.groupby("generation")["opponent_generation"].agg(set)
    assert (met[1], met[40] - {0}) == ({0, 1}, {*archived(39, 4), 40})
    assert len(list(Path("run/policies").iterdir())) <= 2 * (4 + 8)
    own = (run.members["episode_length"] * run.members["episodes"]).sum()
    assert run.summary["scoring_steps"] == run.games["steps"].sum() + own

    assert (
        main(["evaluate", "run", "--against", "toy_games.perfect", "--actions=greedy", "--json"])
        == 0
    )
    assert json.loads(capsys.readouterr().out)["metrics"]["won"] == pytest.approx(0.5, abs=0.1)
    assert abs(evosweep.evaluate(run, 2000, against=run)["return_mean"]) < 0.1
    for command in (
        "report run --out report",
        "render run --out game.gif",
        "export run --out model",
    ):
        assert main(command.split()) == 0
    assert "Who beats whom" in Path("report/index.html").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("settings", ["learner.memory_size=4 devices=2", "scheduler=branching"])
def test_a_league_resumes_and_forks_exactly(settings):
    config = tiny("nim", "league.archive=3", "checkpoint.keep_every=4", *settings.split())
    whole = evosweep.train([*config, "run_dir=whole"])
    assert results(interrupted([*config, "run_dir=run"], 4).path) == results(whole.path)
    assert results(evosweep.fork(whole, generation=4).path) == results(whole.path)
    fork = evosweep.fork(whole, ["league.opponents=[toy_games.perfect,random]", "fitness=return"])
    gc.collect()  # Compiled code that outlived its runs would use up the process's mappings.
    assert not [x for x in gc.get_objects() if type(x) is League]
    last = fork.members.query("generation == 12")
    assert last["fitness"].equals(last["return"])
    assert "toy_games.perfect" in set(fork.games.query("generation == 12")["opponent"])


@pytest.mark.slow
def test_where_good_play_is_random_the_stored_and_the_exported_policy_are_too():
    import onnxruntime

    run = evosweep.train(tiny("rock_paper_scissors", "run_dir=run"))
    policy = evosweep.load_policy(run)
    chances = np.exp(policy.log_prob(np.ones((3, 1)), np.arange(3)))
    shares = np.bincount(policy.act(np.ones((10_000, 1)))[0]) / 10_000
    assert chances.min() > 0.2 and shares == pytest.approx(chances, abs=0.03)
    assert run.config["scoring"]["actions"] == "sampled"
    evosweep.export(run, "model")
    session = onnxruntime.InferenceSession(next(Path("model").glob("*.onnx")))
    [[exported]] = session.run(["probabilities"], {"obs": np.ones((1, 1), "f4")})
    assert exported == pytest.approx(chances, abs=1e-5)


@pytest.mark.slow
def test_a_magnet_settles_play_that_would_go_in_circles():
    def farthest_from_equilibrium(magnet):
        settings = "population=1 scheduler=fixed generations=120 cooldown=0 champion.history=true"
        learner = f"learner={{num_envs:256,minibatch_size:256,lr:1e-2,magnet:{magnet}}}"
        run = evosweep.train(tiny("rock_paper_scissors", *settings.split(), learner))
        policies = (evosweep.load_policy(run, generation=x) for x in range(80, 121, 5))
        chances = np.exp([x.log_prob(np.ones((3, 1)), np.arange(3)) for x in policies])
        return np.abs(chances - 1 / 3).max()

    assert farthest_from_equilibrium(1) < 0.15 < 0.3 < farthest_from_equilibrium("null")


@pytest.mark.slow
@pytest.mark.parametrize("settings", ["devices=1", "learner.memory_size=4"])
def test_one_policy_learns_every_seat_of_a_team(settings):
    run = evosweep.train(tiny("mirrors", settings, "learner.lr=1e-2", "generations=8"))
    assert run.summary["champion"]["return_mean"] == 4
    assert set(run.members["train.env_steps"]) == {2 * 32 * 4} and run.games.empty


@pytest.mark.slow
def test_a_team_learns_from_a_replay_buffer_that_holds_each_seats_steps():
    settings = "learner=dqn env=custom env.factory=toy_games.mirrors population=1 generations=4"
    sizes = "learner.prefill_steps=64 learner.num_envs=4 learner.rollout_length=2 learner.lr=1e-2"
    run = evosweep.train(f"{settings} {sizes} steps_per_generation=50".split(), trackers=[])
    assert run.summary["champion"]["return_mean"] == 4
    assert run.members["train.buffer_size"].iloc[-1] == 3 * (64 + 4 * 50 * 4 * 2)


@pytest.mark.slow
def test_runs_are_compared_by_what_their_champions_earn_against_each_other():
    def train(name, *overrides):
        return evosweep.train(tiny("nim", "generations=25", f"run_dir=runs/{name}", *overrides))

    train("good", "learner.lr=1e-2"), train("idle", "learner.lr=0")
    train("recurrent", "learner.lr=0", "learner.memory_size=4")
    table = evosweep.compare("runs", out="report").set_index("runs")
    matches = pd.read_csv("report/matches.csv").set_index(["run", "other_run"])["return"]
    assert len(matches) == 6
    assert table["return_mean"].to_dict() == pytest.approx(matches.groupby("run").mean().to_dict())
    direct = evosweep.evaluate("runs/good", 4000, against="runs/idle")["return_mean"]
    assert direct > 0.5 and matches["good", "idle"] == pytest.approx(direct, abs=0.1)
    assert matches["idle", "good"] == pytest.approx(-direct, abs=0.1)
    assert "Who beats whom" in Path("report/index.html").read_text()

    Path("runs/idle/policy/weights.safetensors").unlink()
    assert set(evosweep.compare("runs")["flags"].str.contains("no matches")) == {True}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("env=jaxmarl env.name=MPE_simple_speaker_listener_v4", "spaces of speaker_0 are"),
        ("env=jaxmarl env.name=MPE_simple_spread_v3 learner=erl_ga", "ERL and CEM-RL cannot"),
        ("env=pgx env.name=tic_tac_to", "tic_tac_toe"),
        ("env=pgx env.name=tic_tac_toe env.frame_stack=2", "env.frame_stack"),
        ("env=pgx env.name=tic_tac_toe league.opponents=[absent]", "league.opponents: absent"),
        ("env=pgx env.name=tic_tac_toe scoring.params.x=1", "take no parameters"),
        ("env=pgx env.name=kuhn_poker learner=pqn", "policy is deterministic"),
        ("env=cartpole league.archive=3", "league: it is for a game between rivals"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(overrides, message):
    with pytest.raises(InputError, match=message):
        evosweep.train(overrides.split())
    assert not Path("runs").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("overrides", "fact"),
    [
        ("env=pgx env.name=connect_four", "2 seats, in turn"),
        (
            "env=jaxmarl env.name=MPE_simple_spread_v3 env.global_state=true "
            "learner.privileged=[state]",
            "3 seats, at once, one team",
        ),
    ],
)
def test_check_env_understands_the_suites(overrides, fact, capsys):
    assert main(["check-env", *overrides.split()]) == 0
    assert fact in capsys.readouterr().out
