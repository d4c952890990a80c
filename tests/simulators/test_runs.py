"""Whole runs on simulators. Their compiled code is never cached, so they are slow."""

import os
import signal
import time
from pathlib import Path

import gymnasium
import jax
import numpy as np
import psutil
import pytest
from PIL import Image
from simulators.playing import simulated
from sweeps.commands import started, wait_until
from tiny import LEARNERS, first_with_most_members, interrupted, results
from toy_simulators import doors, walk

import evosweep
from evosweep.cli.main import main

slow = pytest.mark.slow


def breaking(fault):
    """A callback that breaks the simulator after the second generation."""
    return lambda report: report.generation == 2 and not Path("fault").write_text(fault)


def exactness(run):
    return [(attempt["resumed_from"], attempt["exact"]) for attempt in run.manifest["attempts"]]


@slow
def test_a_run_survives_an_exception_and_its_policy_plays_in_a_plain_loop(messages):
    overrides = simulated("ppo", "+env.params.discrete=true", "env.workers=2", "checkpoint.every=1")
    overrides += ["fitness=arrived", "champion.finalists=1", "eval.episodes=8"]
    children = set(psutil.Process().children())
    told = r"(?s)failed in worker \d \(process \d+\).*in stumble.*ZeroDivisionError: it fell"
    with pytest.raises(evosweep.RunError, match=told):
        evosweep.train(overrides, callback=breaking("raise"))
    assert set(psutil.Process().children()) <= children
    Path("fault").unlink()

    run = evosweep.train([*overrides, "env.workers=0"])
    assert exactness(run) == [(0, True), (2, True)]
    assert run.members["fitness"].equals(run.members["metric.arrived"])
    assert "instance(s) of the simulator run in 2 worker(s), with" in messages.text

    policy, env = evosweep.load_policy(run), walk(discrete=True)
    action, _ = policy.act(env.reset(seed=0)[0])
    assert isinstance(action, np.integer) and env.step(action)[0][1] == 1


@slow
@pytest.mark.parametrize("learner", LEARNERS)
def test_every_learner_resumes_to_the_bytes_of_an_unbroken_run(learner):
    overrides = simulated(learner, "devices=2", "scheduler=pbt", "population=4")
    whole = evosweep.train([*overrides, "run_dir=whole", "env.workers=2"])
    evosweep.train([*overrides, "generations=2", "env.workers=0"])
    resumed = evosweep.train([*overrides, "env.workers=3"])
    assert (whole.members["parent"] != whole.members["member"]).any()
    assert results(resumed.path) == results(whole.path)
    assert exactness(resumed) == [(0, True), (2, True)]


@slow
def test_a_lone_member_under_a_budget_is_continued_to_the_same_bytes():
    lone = "population=1", "generations=null", "scoring_share=0.1", "env.workers=0"
    overrides = simulated("ppo", *lone, "devices=1", "stop.env_steps=900")
    whole = evosweep.train([*overrides, "run_dir=whole"])
    evosweep.train([*overrides, "stop.env_steps=500"])
    longer = evosweep.train(overrides)
    assert whole.members["blocks"].max() > 1 and exactness(longer)[-1][1]
    assert results(longer.path) == results(whole.path)


@slow
@pytest.mark.parametrize("learner", ["ppo", "sac"])
def test_a_simulator_that_does_not_repeat_itself_resumes_and_says_so(learner, messages):
    overrides = simulated(learner, "+env.params.seeded=false", "devices=2", "env.instances=18")
    evosweep.train([*overrides, "generations=2", "env.workers=2"])
    run = evosweep.train([*overrides, "env.workers=2"])
    assert exactness(run)[1] == (2, False) and "begin anew" in messages.text
    assert not run.members["train.diverged_episodes"].any()
    assert np.isfinite(run.members["fitness"]).all()


@slow
@pytest.mark.parametrize("learner", ["ppo", "sac", "erl_ga"])
def test_there_are_never_more_instances_than_allowed(learner):
    overrides = simulated(learner, "+env.params.counted=true", "devices=2", "generations=2")
    limited = evosweep.train([*overrides, "env.instances=4", "env.workers=2"])
    assert max(map(int, Path("counts").read_text().split())) == 4
    assert not list(Path().glob("instance-*"))
    free = evosweep.train([*overrides, "run_dir=free"])
    np.testing.assert_allclose(limited.members["fitness"], free.members["fitness"], rtol=1e-3)


@slow
@pytest.mark.parametrize(
    ("fault", "told"),
    [("crash", r"Crash: .* signal 11"), ("hang", r"Timeout: .* 3 s\nenv.timeout")],
)
def test_a_worker_that_crashes_or_hangs_is_named_and_the_run_resumes(fault, told):
    overrides = simulated(
        "ppo", "devices=2", "env.workers=2", "env.timeout=3", "checkpoint.every=1"
    )
    with pytest.raises(evosweep.RunError, match=rf"(?s)in worker \d .*in stumble\n{told}"):
        evosweep.train(overrides, callback=breaking(fault))
    assert evosweep.load_run("run").status == "failed"
    Path("fault").unlink()
    assert exactness(evosweep.train(overrides)) == [(0, True), (2, True)]


@slow
def test_no_worker_outlives_a_killed_run_even_while_it_hangs():
    overrides = simulated("ppo", "env.workers=2", "generations=1000000")
    with started(*overrides, PYTHONPATH=Path(__file__).parents[1]) as process:
        wait_until(Path("run/members.parquet").exists, process)
        Path("fault").write_text("hang")
        time.sleep(1)
        family = psutil.Process(process.pid).children(recursive=True)
        assert sum("evosweep.workers.serving" in str(child.cmdline()) for child in family) == 2
        os.kill(process.pid, signal.SIGKILL)
        _, alive = psutil.wait_procs(family, timeout=20)
        assert [child for child in alive if child.status() != psutil.STATUS_ZOMBIE] == []


@slow
@pytest.mark.parametrize("by_method", [False, True])
def test_nested_spaces_and_masks_hold_in_training_and_in_a_plain_loop(by_method):
    run = evosweep.train(simulated("ppo"), env=lambda: doors(by_method))
    assert not run.members[["metric.wrong", "train.wrong"]].to_numpy().any()
    policy, env = evosweep.load_policy(run), doors(by_method)
    for seed in range(10):
        obs, info = env.reset(seed=seed)
        mask = env.unwrapped.action_masks() if by_method else info["action_mask"]
        assert not env.step(policy.act(obs, action_mask=mask)[0])[4]["wrong"]
    with pytest.raises(evosweep.InputError, match="action_mask="):
        policy.act(obs)


@slow
def test_reward_weights_and_another_task_for_scoring_work_together():
    weights = "space.reward.arrived={low:0.1,high:10}", "scoring.params={stride:0}"
    run = evosweep.train(simulated("sac", *weights, "env.instances=8"))
    assert run.members["hp.reward.arrived"].nunique() > 1
    # Without a stride, nothing that a member does can change its score.
    assert (run.members.groupby("generation")["return"].nunique() == 1).all()


@slow
@pytest.mark.parametrize("learner", ["ppo", "sac"])
def test_a_population_that_grows_resumes_to_the_bytes_of_an_unbroken_run(learner):
    stalling = "scheduler=branching", "generations=48", "space.lr={low:1e-9,high:1e-8}"
    whole = evosweep.train(simulated(learner, *stalling, "run_dir=whole"))
    resumed = interrupted(simulated(learner, *stalling), after=first_with_most_members(whole))
    assert results(resumed.path) == results(whole.path)


@slow
def test_a_learner_of_ones_own_steps_it_as_any_environment():
    def searcher(env):
        def score(key, policy, episodes):
            def one_step(key):
                state, obs = env.reset(key)
                return env.step(key, state, jax.numpy.tanh(policy["gain"] * obs[:1]))[1].reward

            return jax.vmap(one_step)(jax.random.split(key, episodes))

        step = lambda key, gain, hp: (hp["gain"], {})  # noqa: E731
        return evosweep.Learner(
            {"gain": 0.0}, lambda key, hp: 0.0, step, lambda g: {"gain": g}, score
        )

    settings = dict(learner=searcher, space={"gain": {"low": -5, "high": 5}}, trackers=[])
    settings |= dict(scheduler="random", generations=3, population=4, devices=2)
    run = evosweep.train(env=walk, **settings)
    assert run.summary["champion"]["hyperparameters"]["gain"] < -1
    with pytest.raises(evosweep.InputError, match="cannot go back"):
        evosweep.train(env=lambda: walk(seeded=False), **settings)


@slow
@pytest.mark.parametrize(
    ("suite", "name"),
    [("gymnasium", "CartPole-v1"), ("gymnasium", "Taxi-v4"), ("envpool", "CartPole-v1")],
)
def test_the_commands_work_on_a_named_environment(suite, name, capsys):
    env = f"env={suite}", f"env.name={name}"
    assert main(["check-env", *env]) == 0
    said = capsys.readouterr().out
    assert ("deterministic  yes" in said) == (suite == "gymnasium")
    assert ("action mask" in said) == (name == "Taxi-v4")
    sizes = "population=2", "generations=2", "steps_per_generation=2", "devices=2", "trackers=[]"
    run = evosweep.train([*env, *sizes, "run_dir=run"])
    champion, again = run.summary["champion"], evosweep.evaluate(run)
    error = 4 * np.hypot(champion["return_stderr"], again["return_stderr"])
    assert again["return_mean"] == pytest.approx(champion["return_mean"], abs=error)
    assert main(["render", "run", "--out", "film.gif", "--steps", "5"]) == 0
    assert min(Image.open("film.gif").size) >= 200
    assert main(["export", "run", "--out", "policy.onnx"]) == 0

    policy, plain = evosweep.load_policy(run), gymnasium.make(name)
    returns = []
    for seed in range(20):
        (obs, info), total, done = plain.reset(seed=seed), 0, False
        while not done:
            action, _ = policy.act(obs, action_mask=info.get("action_mask"))
            obs, reward, terminated, truncated, info = plain.step(action)
            total, done = total + reward, terminated or truncated
        returns.append(total)
    assert np.mean(returns) == pytest.approx(champion["return_mean"], abs=2 * error)


@slow
def test_envpool_answers_for_the_instances_that_were_asked_in_their_order():
    from evosweep.simulators.instances import EnvPoolInstances

    instances = EnvPoolInstances("CartPole-v1", {})
    for count in (3, 5):
        instances.add(count, seed=count)
    first = instances.reset(range(8), [0] * 8)
    order = [6, 0, 7, 2, 3]
    step = instances.step(order, np.float32([[1], [0], [0], [1], [1]]))
    np.testing.assert_allclose(step.obs[:, 0], first[order, 0] + 0.02 * first[order, 1], atol=1e-6)
    assert (step.obs[:, 1] > first[order, 1]).tolist() == [True, False, False, True, True]


@slow
def test_a_stored_run_imports_the_module_in_its_name_unasked_only_if_it_is_ones_own():
    Path("mine.py").write_text(
        "from gymnasium import register\n"
        "register('Mine-v0', 'toy_simulators:Walk', max_episode_steps=5)"
    )
    sizes = "population=2", "generations=1", "steps_per_generation=1", "trackers=[]"
    run = evosweep.train(["env=gymnasium", "env.name=mine:Mine-v0", *sizes])
    assert evosweep.evaluate(run)["episode_length"] <= 5

    config = run.path / "config.yaml"
    recorded = config.read_text()
    (run.path / "theirs.py").write_text("open('imported', 'w').close()")
    Path("theirs.py").symlink_to(run.path / "theirs.py")
    doubts = {"this": "is installed", "theirs": "in the run folder", "_random": "none of your"}
    for module, reason in doubts.items():
        config.write_text(recorded.replace("mine:", f"{module}:"))
        with pytest.raises(evosweep.InputError, match=f"asks to import '{module}', .*{reason}"):
            evosweep.evaluate(run.path)
    assert not Path("imported").exists()
    config.write_text(recorded.replace("mine:", "theirs:"))
    assert evosweep.evaluate(run.path, trust=True)["episode_length"] <= 5
    assert Path("imported").exists()
