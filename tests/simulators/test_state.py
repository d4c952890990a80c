"""State that outlasts an episode, or that instances share."""

import importlib
import itertools
import os
import sys
import time
from pathlib import Path

import gymnasium
import jax
import numpy as np
import psutil
import pytest
import toy_envs
from gymnasium import wrappers
from simulators.playing import config_of, simulated, task_of
from tiny import slow_if
from toy_simulators import Corridor, Curriculum, OneWorld, Walk, corridor, doors, in_the_world, walk

import evosweep
from evosweep.cli.main import main
from evosweep.config.overrides import compose_with
from evosweep.config.resolve import resolve
from evosweep.core.axes import Split
from evosweep.envs import build_env, custom
from evosweep.rl import rollout
from evosweep.simulators.simulator import using


def described(factory):
    return task_of(factory).simulator.description


class GlobalNoise(Corridor):
    def reset(self, *, seed=None, options=None):
        np.random.seed(seed)
        return super().reset(seed=seed)

    def pay(self):
        return np.random.rand()


class UnseededWorld(Walk):
    place = in_the_world("place")

    def __init__(self):
        super().__init__(seeded=False, stride=0.01)


class OneClient(Corridor):
    clients = 0

    def __init__(self):
        assert not OneClient.clients, "connected already"
        OneClient.clients += 1

    def close(self):
        OneClient.clients -= 1


@pytest.mark.parametrize(
    ("factory", "shares"),
    [
        (OneWorld, True),
        (corridor(age=in_the_world("age"), length=700, observe=lambda _: np.ones(1)), True),
        (corridor(age=in_the_world("age"), pay=lambda _: np.random.rand()), True),
        (GlobalNoise, True),
        (UnseededWorld, True),
        (OneClient, True),
        (walk, False),
        (doors, False),
        (lambda: walk(seeded=False), False),
        (lambda: Curriculum(after=3), False),
    ],
)
def test_instances_that_disturb_each_other_are_found_out(factory, shares):
    assert described(factory).shares_state == shares


@pytest.mark.parametrize("workers", slow_if([0, "auto"], "auto"))
def test_they_are_kept_apart(workers):
    task, before = task_of(OneWorld, workers=workers), set(psutil.Process().children())
    play = jax.vmap(lambda key: rollout.play(key, task, rollout.random_policy(task)))
    with using(task):
        assert jax.jit(play)(jax.random.split(jax.random.key(0), 2)).returns.tolist() == [5, 5]
    assert set(psutil.Process().children()) <= before


def with_info(info):
    return corridor(step=lambda self, action: (*Corridor.step(self, action)[:4], info()))


def counted_outside():
    count = itertools.count()
    return wrappers.TransformReward(Corridor(), lambda reward: reward + (next(count) > 10**6))


@pytest.mark.parametrize(
    ("factory", "forgets"),
    [
        (Curriculum, False),
        (lambda: Curriculum(after=3), False),
        (counted_outside, False),
        (with_info(lambda: {"clock": time.process_time_ns()}), False),
        (with_info(lambda: {"cost": np.nan}), True),
        (walk, True),
        (doors, True),
        (lambda: wrappers.RecordEpisodeStatistics(gymnasium.make("CartPole-v1")), True),
    ],
)
def test_a_curriculum_is_noticed_however_late_it_begins(factory, forgets):
    assert described(factory).forgets == forgets


def test_an_episode_that_pays_differently_in_a_replay_is_not_rejoined():
    pay = [1.0]
    task = task_of(corridor(pay=lambda self: pay[0]))
    with using(task):
        at = jax.jit(lambda key: task.step(key, task.reset(key)[0], 0)[0])(jax.random.key(0))
        batch = jax.tree.map(lambda x: np.asarray(x)[None], at)
        task.simulator.release(only_idle=False)
        assert task.simulator.can_rejoin(batch)
        pay[0] = 2.0
        assert not task.simulator.can_rejoin(batch)


def test_the_time_of_a_rollout_s_steps_shows_that_their_episode_was_lost():
    pay = [1.0]
    task = task_of(corridor(pay=lambda self: pay[0]))
    key, act = jax.random.key(0), rollout.random_policy(task)
    collect = jax.jit(lambda episodes: rollout.collect(key, task, act, episodes, 1, Split())[:2])
    with using(task):
        episodes, first = collect(rollout.start_many(key, task, 1))
        episodes, second = jax.block_until_ready(collect(episodes))
        task.simulator.release(only_idle=False)
        pay[0] = 2.0
        assert [x.time.item() for x in (first, second, collect(episodes)[1])] == [0, 1, 0]


def test_a_count_that_only_skilled_play_raises_is_noticed_at_a_resume():
    class Ladder(Corridor):
        length, wins, streak = 40, 0, 0

        def step(self, action):
            self.streak = (self.streak + 1) * action if self.age else 0
            if self.streak == 35:
                self.wins += 1
            return super().step(action)

    def looks_new_after(action):
        worn, new = task_of(Ladder), task_of(Ladder).simulator
        play = lambda key: rollout.play(key, worn, lambda *_: (action, None))  # noqa: E731
        with using(worn):
            jax.block_until_ready(jax.lax.map(play, jax.random.split(jax.random.key(0))))
            [beginning] = worn.simulator.beginnings()
        return new.description.forgets and new.begins_as(beginning)

    assert looks_new_after(0) and not looks_new_after(1)


def test_the_trial_tells_simulators_apart_by_what_they_give():
    def trial(factory, **settings):
        return build_env(config_of(factory, **settings)).simulator.description.trial

    others = [
        corridor(pay=lambda self: 2.0),
        corridor(pay=lambda self: 1.0 + (self.np_random_seed == 3)),
        corridor(length=6),
        corridor(max_steps=5),
        corridor(observe=lambda self: np.ones(1)),
        corridor(observation_space=gymnasium.spaces.Box(0, 9, (1,))),
        with_info(lambda: {"cost": 1}),
        with_info(lambda: {"cost": 2}),
    ]
    assert len({trial(factory) for factory in (Corridor, *others)}) == 1 + len(others)
    assert trial(Corridor) == trial(Corridor, workers=1) is not None
    assert trial(with_info(lambda: {"clock": time.process_time_ns()})) == trial(Corridor)
    assert trial(lambda: walk(seeded=False)) is None


def test_a_simulator_is_tried_once_for_each_config():
    pay = [1.0]
    factory = corridor(pay=lambda self: pay[0])
    config = config_of(factory)
    first = build_env(config).simulator.description.trial
    pay[0] = 2.0
    again, anew = (build_env(x).simulator.description.trial for x in (config, config_of(factory)))
    assert again == first != anew


def test_a_learner_of_ones_own_has_its_simulator_tried_once(messages):
    def learner(env):
        step = lambda key, state, hp: (state, {})  # noqa: E731
        score = lambda key, policy, episodes: jax.numpy.zeros(episodes)  # noqa: E731
        return evosweep.Learner({}, lambda key, hp: 0.0, step, lambda x: {"x": x}, score)

    keywords = {"learner": learner, "env": Corridor, "trackers": []}
    config = resolve(compose_with(["+env.workers=0"], keywords)).config
    build_env(config.env)
    assert len({x for x in messages.records if "declares no time limit" in x.getMessage()}) == 1


ENGINE = """
import os
from toy_simulators import Corridor

class Engine:
    started_in = None

def make():
    Engine.started_in = Engine.started_in or os.getpid()
    assert Engine.started_in == os.getpid(), "the engine is another process's"
    return Corridor()
"""


@pytest.mark.parametrize("by_name", slow_if([True, False], True))
def test_workers_do_not_get_what_a_call_of_the_factory_left_behind(by_name, monkeypatch):
    name = f"engine_{by_name}".lower()
    Path(f"{name}.py").write_text(ENGINE)
    monkeypatch.syspath_prepend(Path.cwd())
    factory = f"{name}.make" if by_name else importlib.import_module(name).make
    given = ["env=custom", f"env.factory={factory}"] if by_name else []
    composed = compose_with([*given, "trackers=[]"], {} if by_name else {"env": factory})
    simulator = build_env(resolve(composed).config.env).simulator
    assert sys.modules[name].Engine.started_in == os.getpid()
    assert simulator.description.replays  # the trial was played, in a worker


def test_a_factorys_suite_is_known_by_the_base_class_of_what_it_makes():
    assert custom.kinds_of(config_of(walk)) == ["gymnasium"]
    assert custom.kinds_of(config_of(toy_envs.reach)) == []


@pytest.mark.slow
@pytest.mark.parametrize("after", [3, 10**6])
def test_a_resumed_curriculum_is_not_exact(after):
    overrides = simulated("ppo", f"+env.params.after={after}", env="Curriculum")
    evosweep.train([*overrides, "generations=2"])
    assert [x["exact"] for x in evosweep.train(overrides).manifest["attempts"]] == [False, False]


@pytest.mark.slow
@pytest.mark.parametrize("settings", [[], ["env.instances=4"], ["env.workers=0"]])
def test_a_run_on_one_world_earns_what_every_episode_does(settings):
    sizes = "population=2", "learner.num_envs=2", "generations=2", "devices=2"
    run = evosweep.train(simulated("ppo", *sizes, *settings, env="OneWorld"))
    assert (run.members[["return", "train.episode_return"]] == 5).all(axis=None)


@pytest.mark.slow
def test_check_env_says_that_they_are_kept_apart(capsys):
    assert main(["check-env", "env=custom", "env.factory=toy_simulators.OneWorld"]) == 0
    said = capsys.readouterr().out
    assert "shared state" in said and "return 5 ± 0" in said and "time limit     none" in said


@pytest.mark.slow
def test_check_env_takes_few_steps_of_a_slow_simulator_and_shows_progress(capsys):
    Path("slow.py").write_text(
        "import time, toy_simulators\n"
        "class Slow(toy_simulators.Corridor):\n"
        "    length = 2000\n"
        "    def pay(self):\n"
        "        with open('steps', 'a') as steps:\n"
        "            steps.write('.')\n"
        "        return time.sleep(0.05) or 1.0\n"
    )
    assert main(["check-env", "env=custom", "env.factory=slow.Slow", "env.workers=0"]) == 0
    assert len(Path("steps").read_text()) < 500 and "steps each" in capsys.readouterr().err
