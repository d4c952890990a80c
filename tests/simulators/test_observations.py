"""Observations and rewards as Gymnasium's wrappers leave them."""

import json
from functools import partial

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium import spaces, wrappers
from simulators.playing import simulated, task_of
from toy_simulators import Corridor, Walk, corridor

import evosweep
from evosweep import Box, InputError
from evosweep.cli.main import main
from evosweep.rl.actor import Actor, ActorConfig
from evosweep.rl.images import find_images
from evosweep.simulators.wrappers import without_normalizers


def pixels(*shape):
    return Box(0, 255, shape, np.uint8)


@pytest.mark.parametrize(
    ("space", "images"),
    [
        (pixels(20, 24, 3), {}),
        (Box(0, 1, (4, 4, 16)), {}),
        (pixels(4, 20, 24), {"obs": 1}),
        (pixels(8, 20, 24), {"obs": 1}),
        (Box(-np.inf, np.inf, (12, 8, 8)), {"obs": 1}),
        (pixels(20, 24), {"obs": 0}),
        (Box(0, 1, (84, 84)), {"obs": 0}),
        (pixels(4, 20, 24, 3), {"obs": 1}),
        (pixels(4, 3, 20, 24), {"obs": 2}),
        (pixels(4, 128), {}),
        (Box(-np.inf, np.inf, (16, 17)), {}),
        ({"pixels": pixels(7, 7, 3), "state": Box(0, 1, (2,))}, {"obs.pixels": 0}),
        ({"observation": pixels(8, 8), "action_mask": pixels(8, 8)}, {"obs.observation": 0}),
    ],
)
def test_images_are_found_in_every_layout(space, images):
    assert find_images(space) == images


def showing(space, obs):
    return corridor(observation_space=space, observe=lambda self: obs)


@pytest.mark.parametrize(("value", "dtype"), [(200, "uint8"), (0.5, "float32"), (-1, "float32")])
def test_declared_bytes_are_kept_as_bytes_if_they_are(value, dtype):
    parts = {"a": spaces.Discrete(3), "b": spaces.Box(0, 255, (2,), np.uint8)}
    obs = {"a": 1, "b": np.full(2, value), "c": np.ones(1)}
    space = spaces.Dict(parts | {"c": spaces.Box(0, 1, (1,), float)})
    assert task_of(showing(space, obs)).dtypes == (bool, dtype, "float32")


def actor_on(factory, privileged=(), **settings):
    sizes = dict(hidden_sizes=[4], activation="tanh", layer_norm=False, conv_channels=[2])
    config = ActorConfig(**sizes, normalize_observations=False, privileged=privileged)
    return config.actor("gaussian", task_of(factory, **settings))


def test_stacked_frames_give_what_the_same_frames_give_as_channels():
    frames = np.random.default_rng(0).integers(0, 3, (2, 8, 9, 3), np.uint8)
    behind = np.concatenate(list(frames), -1)
    actors = [actor_on(showing(spaces.Box(0, 255, x.shape, x.dtype), x)) for x in (frames, behind)]
    stored = Actor.from_description(json.loads(json.dumps(actors[0].describe())))
    weights = actors[1].init(jax.random.key(0)).weights
    expected, _ = actors[1].network.apply(weights, actors[1].features(behind))
    found, _ = stored.network.apply(weights, stored.features(frames))
    np.testing.assert_allclose(found, expected, rtol=1e-5)


MISSION = spaces.Dict(
    image=spaces.Box(0, 255, (7, 7, 3), np.uint8),
    map=spaces.Box(0, 255, (9, 9), np.uint8),
    direction=spaces.Discrete(4),
    mission=spaces.Text(9),
)
SEEN = {"image": np.ones((7, 7, 3)), "map": np.ones((9, 9)), "direction": 1, "mission": "go"}


def test_parts_are_picked_and_each_image_gets_convolutions():
    factory = showing(MISSION, SEEN)
    with pytest.raises(InputError, match=r"\['mission'\] is Text.*env.observed"):
        task_of(factory)
    with pytest.raises(InputError, match="Did you mean 'image'"):
        task_of(factory, observed=["imag"])
    actor = actor_on(factory, ["map"], observed=["image", "map", "direction"])
    shapes = [jax.eval_shape(x.init, jax.random.key(0)) for x in (actor.network, actor.critic())]
    inputs = [x["hidden_0"]["kernel"].shape[0] for x in shapes]
    assert inputs == [4 + 5 * 5 * 2, 4 + 5 * 5 * 2 + 7 * 7 * 2]


@pytest.mark.parametrize(
    ("declared", "obs", "read"),
    [
        (spaces.Box(0, 1, (3,)), np.ones(2), "Box(-inf, inf, (2,))"),
        (spaces.Discrete(3), np.eye(3)[0], "Box(-inf, inf, (3,))"),
        (MISSION, np.ones((7, 7, 3), np.uint8), "Box(0, 255, (7, 7, 3), uint8)"),
        (MISSION, {"direction": 1}, "{'direction': Discrete(n=4)}"),
        (spaces.Box(0, 1, (1,)), 0.5, "Box(0, 1, (1,))"),
    ],
)
def test_a_space_is_read_as_it_is_in_play(declared, obs, read):
    assert str(task_of(showing(declared, obs)).observation_space) == read


def usual_stack(env):
    env = wrappers.NormalizeObservation(wrappers.ClipAction(env))
    env = wrappers.TransformObservation(env, lambda obs: np.clip(obs, -1, 1), None)
    env = wrappers.TransformReward(wrappers.NormalizeReward(env), lambda r: np.clip(r, -0.1, 0.1))
    return wrappers.TimeLimit(env, 8)


class Centered(gymnasium.ObservationWrapper):
    mean, count = 0.0, 0

    def __init__(self, env, forgets=False):
        super().__init__(env)
        self.mean, self.forgets = 0.0, forgets

    def reset(self, **given):
        self.mean, self.count = (0.0, 0) if self.forgets else (self.mean, self.count)
        return super().reset(**given)

    def observation(self, obs):
        self.count += 1
        self.mean = self.mean + (obs - self.mean) / self.count
        return obs - self.mean


def frozen(env):
    env = wrappers.NormalizeReward(env)
    env.return_rms.var, env.update_running_mean = np.float64(4), False
    return env


def stacked(env):
    return wrappers.FrameStackObservation(env, 2)


def doubled(env):
    return wrappers.TransformReward(env, lambda reward: 2 * reward)


@pytest.mark.parametrize(
    ("wrap", "kept"),
    [
        (usual_stack, wrappers.ClipAction),
        (lambda env: stacked(wrappers.NormalizeObservation(env)), stacked),
        (lambda env: wrappers.NormalizeReward(doubled(env)), doubled),
        (lambda env: doubled(wrappers.NormalizeObservation(env)), doubled),
        (Centered, lambda env: env),
        (partial(Centered, forgets=True), partial(Centered, forgets=True)),
        (frozen, frozen),
    ],
)
def test_only_running_statistics_and_what_is_in_their_units_are_taken_out(wrap, kept):
    def played(env):
        first, _ = env.reset(seed=0)
        steps = [env.step(np.float32([0.01]))[:2] for _ in range(4)]
        return jax.tree.map(np.float32, [first, *steps])

    np.testing.assert_equal(played(without_normalizers(wrap(Walk()))[0]), played(kept(Walk())))


@pytest.mark.slow
def test_a_run_under_normalizing_wrappers_is_the_run_on_the_task():
    plain = evosweep.train(simulated("ppo", "run_dir=plain"))
    wrapped = evosweep.train(simulated("ppo"), env=lambda: usual_stack(Walk()))
    assert wrapped.members.equals(plain.members)
    np.testing.assert_equal(*(evosweep.load_policy(x).get_weights() for x in (plain, wrapped)))


@pytest.mark.slow
def test_a_policy_on_picked_images_acts_on_whole_observations_and_is_exported():
    overrides = simulated("ppo", "+env.observed=[image,map]", "generations=1")
    run = evosweep.train(overrides, env=showing(MISSION, SEEN))
    assert Corridor.action_space.contains(evosweep.load_policy(run).act(SEEN)[0])
    assert main(["export", "run", "--out", "exported"]) == 0
