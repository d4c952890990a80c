"""Large images, and policies that stack frames and repeat actions by themselves."""

import dataclasses
import json
from pathlib import Path

import jax
import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_allclose
from policy.actors import KINDS, actor, observations, onnx_inputs, random_parameters, saved
from scipy import signal, stats
from tiny import results, slow_if, tiny
from toy_clocks import ClockInGymnasium

import evosweep
from evosweep import Box, Discrete, Env, InputError, Step, rl
from evosweep.cli.main import main
from evosweep.envs import build_env, custom
from evosweep.policy.loaded import load_actor
from evosweep.policy.onnx import check_agreement, to_onnx
from evosweep.rl.actor import Actor, ActorConfig
from evosweep.rl.normalizer import Moments


def pixels(*shape):
    return Box(0, 255, shape, np.uint8)


def showing(space, **settings):
    def make():
        obs = jax.tree.map(lambda part: np.zeros(part.shape, "f4"), space)
        return Env(lambda _: (0, obs), lambda *_: (0, Step(obs, 0, True)), space, Discrete(2), 1)

    return build_env(custom.Config(suite="custom", factory=make, **settings).resolved())


def actor_on(env, **changes):
    layers = dict(hidden_sizes=[], activation="tanh", layer_norm=False, conv_channels="auto")
    made = ActorConfig(**layers | changes, normalize_observations=True).actor("q_values", env)
    return Actor.from_description(json.loads(json.dumps(made.describe())))


def kernels(init):
    weights = jax.eval_shape(init, jax.random.key(0))
    return {name: x["kernel"].shape for name, x in weights.items() if "kernel" in x}


def test_four_frames_of_84_by_84_get_the_convolutions_of_the_nature_paper():
    env = showing(pixels(84, 84), frame_stack=4)
    nature = {"conv_0": (8 * 8 * 4, 32), "conv_1": (4 * 4 * 32, 64), "conv_2": (3 * 3 * 64, 64)}
    nature["image"] = (7 * 7 * 64, 128)
    assert kernels(actor_on(env).network.init) == nature | {"output": (128, 2)}
    assert kernels(rl.value_network(env, [], pixels=True).init) == nature | {"output": (128, 1)}


def test_each_image_of_a_dictionary_gets_layers_for_its_size():
    space = {"a": pixels(210, 160, 3), "b": pixels(10, 10, 4), "c": Box(0, 1, (5,))}
    found = kernels(actor_on(showing(space)).network.init)
    # The screen shrinks to 52×39, 25×19, 12×9 and 10×7.
    assert (found["image_of_0"], found["conv_0_of_1"]) == ((10 * 7 * 64, 128), (3 * 3 * 4, 16))
    assert found["output"] == (128 + 8 * 8 * 16 + 5, 2)
    as_stored = actor_on(showing(space, find_jax_images=False), conv_channels=[16])
    assert kernels(as_stored.network.init) == {"output": (210 * 160 * 3 + 400 + 5, 2)}


def test_a_small_grid_and_a_list_of_channels_get_plain_convolutions():
    small = showing(Box(0, 1, (10, 10, 4)))
    assert actor_on(small).describe() == actor_on(small, conv_channels=[16]).describe()
    own = actor_on(showing(pixels(64, 64, 3)), conv_channels=[2, 5]).network.init
    assert kernels(own) == {"conv_0": (27, 2), "conv_1": (18, 5), "output": (60 * 60 * 5, 2)}


def test_a_stack_of_tables_is_no_image():
    one = actor_on(showing(Box(0, 1, (3, 5)), frame_stack=4))
    assert kernels(one.network.init) == {"output": (4 * 3 * 5, 2)}


def test_the_layers_of_a_large_image_are_strided_convolutions_that_reach_its_edges():
    one = actor_on(showing(pixels(33, 35, 2)))
    parameters = random_parameters(one)
    w, image = parameters.weights, np.random.default_rng(0).integers(0, 256, (33, 35, 2))
    x = image / 255
    for name, size, stride in [("conv_0", 4, 2), ("conv_1", 4, 2), ("conv_2", 3, 1)]:
        x = np.pad(x, [(0, -side % stride) for side in x.shape[:2]] + [(0, 0)])
        blocks = w[name]["kernel"].reshape(*2 * [size // stride], stride, stride, x.shape[2], -1)
        filters = blocks.transpose(5, 0, 2, 1, 3, 4).reshape(-1, size, size, x.shape[2])
        maps = [signal.correlate(x, each, "valid")[::stride, ::stride] for each in filters]
        x = np.maximum(np.concatenate(maps, -1) + w[name]["bias"], 0)
    x = stats.zscore(x.ravel() @ w["image"]["kernel"] + w["image"]["bias"])
    x = np.tanh(x * w["image_norm"]["scale"] + w["image_norm"]["bias"])
    values = jax.jit(lambda: one.observe(parameters, one.features(image), None)[0].values)()
    assert_allclose(values, x @ w["output"]["kernel"] + w["output"]["bias"], atol=1e-3)
    assert parameters.normalizer is None


@pytest.mark.parametrize(("scale_pixels", "pixel"), [(True, 0.2), (False, 10)])
def test_a_pixel_that_never_changed_is_scaled_by_its_bounds(scale_pixels, pixel):
    one = actor_on(showing({"a": pixels(32, 32), "b": Box(0, 9, ())}), scale_pixels=scale_pixels)
    moments = Moments(np.zeros(1025), np.append(np.zeros(1024), 4), 9)
    found = jax.jit(one.normalize)(moments, np.append(np.full(1024, 51.0), 6))
    assert_allclose(found, np.append(np.full(1024, pixel), 3), rtol=1e-6)


PLAYERS = {
    "recurrent": dataclasses.replace(KINDS["recurrent"], frame_stack=3, action_repeat=2),
    "masked": dataclasses.replace(KINDS["masked"], frame_stack=2),
    "controls": dataclasses.replace(KINDS["controls"], action_repeat=3),
    "pixels": dataclasses.replace(
        actor("gaussian", pixels(33, 32, 1), conv_channels="auto"),
        frame_stack=2,
        pixels={"obs": (0, 255)},
    ),
}


@pytest.mark.parametrize("kind", slow_if(PLAYERS, "masked", "controls", "pixels"))
def test_a_stored_and_an_exported_policy_stack_and_repeat_by_themselves(kind):
    one = PLAYERS[kind]
    size, repeat, parameters = one.frame_stack, one.action_repeat, random_parameters(one)
    frames = [observations(one, seed=time) for time in range(7)]
    policy, model = evosweep.load_policy(saved(Path("p"), one)), to_onnx(*load_actor(Path("p")))
    session = onnxruntime.InferenceSession(model.SerializeToString())
    names = [output.name for output in session.get_outputs()]

    @jax.jit
    def as_trained(latest, memory):
        features = one.stack.join(jax.numpy.stack([one.features(x).ravel() for x in latest]))
        action, memory = one.greedy(parameters)(None, features, memory)
        return one.actions.flatten("action", one.actions.to_env(action)), memory

    memory, state, state_in = one.network.initial_memory(), None, policy.initial_state(1)
    for time, frame in enumerate(frames):
        if time % repeat == 0:
            latest = [frames[max(time - repeat * age, 0)] for age in reversed(range(size))]
            expected, memory = as_trained(latest, memory)
        action, state = policy.act(frame, state)
        inputs = {name: np.asarray(x)[None] for name, x in onnx_inputs(one, frame).items()}
        outputs = session.run(names, inputs | {"state_in": np.asarray(state_in)})
        exported = dict(zip(names, outputs, strict=True))
        state_in = exported["state_out"]
        for name, found in one.actions.flatten("action", action).items():
            assert_allclose([found, exported[name][0]], 2 * [expected[name]], atol=1e-4)
    assert check_agreement(model.SerializeToString(), one, parameters) < 1e-3


@pytest.mark.slow
@pytest.mark.parametrize(
    ("learner", "factory"), [("sac", "toy_envs.reach"), ("ppo", "toy_simulators.walk")]
)
def test_a_run_with_both_resumes_exactly_and_its_policy_is_used_again(learner, factory, capsys):
    framing = [f"env.factory={factory}", "env.frame_stack=2", "env.action_repeat=3"]
    overrides = tiny(learner, *framing, "population=2", "generations=2", "env.max_steps=7")
    whole = evosweep.train([*overrides, "run_dir=whole"])
    evosweep.train([*overrides, "run_dir=parts", "generations=1"])
    evosweep.train([*overrides, "run_dir=parts"])
    assert results(Path("parts")) == results(Path("whole"))
    assert whole.members["episode_length"].max() <= 3
    assert main(["evaluate", "whole"]) == main(["check-env", "env=custom", *framing]) == 0
    assert "the latest 2 frames" in capsys.readouterr().out
    evosweep.train([*overrides, "init_policy=whole", "generations=1"])
    with pytest.raises(InputError, match=r"Train with env\.frame_stack=2"):
        evosweep.train([*overrides, "init_policy=whole", "env.frame_stack=1"])


@pytest.mark.slow
def test_scoring_with_other_params_stacks_and_repeats_too():
    framing = ["env.frame_stack=2", "env.action_repeat=3", "+scoring.params.end=5"]
    run = evosweep.train(tiny("ppo", *framing, "generations=1"), env=ClockInGymnasium)
    champion = run.summary["champion"]
    assert (champion["return_mean"], champion["episode_length"]) == (1 + 2 + 3 + 4 + 5, 2)
