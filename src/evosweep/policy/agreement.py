"""Comparing an ONNX model, as onnxruntime runs it, with the actor that it was made from."""

from typing import Any

import jax
import numpy as np
import onnxruntime

from evosweep.core.env import Box, Discrete
from evosweep.core.errors import RunError
from evosweep.policy.onnx import ACTION, STATE_IN, STATE_OUT
from evosweep.rl import units
from evosweep.rl.actor import Actor, ActorParameters

SAMPLES = 512
TOLERANCE = 1e-4  # relative to values above 1. Rounding stays below it, and no mistake does.


def check_agreement(model: bytes, actor: Actor, parameters: ActorParameters) -> float:
    """The largest difference between the two in an action or a memory. Raises if too large."""
    rng = np.random.default_rng(0)
    inputs = _observations(rng, actor, parameters)
    obs = jax.tree.unflatten(jax.tree.structure(actor.observation_space), inputs.values())
    if actor.memory_size:
        inputs[STATE_IN] = rng.uniform(-1, 1, (SAMPLES, actor.memory_size)).astype(np.float32)

    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    found = dict(zip(names, session.run(names, inputs), strict=True))
    expected, preferences = _answers(actor, parameters, obs, inputs.get(STATE_IN))
    if preferences is not None:
        # Rounding may tip a choice between two actions that the policy likes as much.
        chosen = np.take_along_axis(preferences, found[ACTION][:, None], 1)[:, 0]
        tied = np.isclose(chosen, preferences.max(1), rtol=1e-5, atol=1e-6)
        expected[ACTION] = np.where(tied, found[ACTION], expected[ACTION])

    differences = {name: np.abs(found[name] - expected[name]) for name in names}
    for name, difference in differences.items():
        if not (difference <= TOLERANCE * _magnitude(actor, name, expected[name])).all():
            raise RunError(
                f"the ONNX model's {name} differs from the policy's by up to "
                f"{difference.max():.2g}, so nothing was exported."
            )
    return float(max(difference.max() for difference in differences.values()))


def _observations(
    rng: np.random.Generator, actor: Actor, parameters: ActorParameters
) -> dict[str, np.ndarray]:
    """By input name. They lie around those seen in training, and some far enough to be clipped."""
    size = int(np.prod(actor.network.input_shape))
    rows = rng.normal(size=(SAMPLES, size)) * rng.choice([0.1, 1, 1, 5], (SAMPLES, 1))
    if moments := parameters.normalizer:
        rows = np.ravel(moments.mean) + np.sqrt(np.ravel(moments.variance)) * rows
    spaces = units.parts(actor.observation_space)
    return {
        name: columns.argmax(1)
        if isinstance(space := spaces[name], Discrete)
        else columns.reshape(SAMPLES, *space.shape).astype(np.float32)
        for name, columns in units.split_features(actor.observation_space, rows).items()
    }


def _answers(
    actor: Actor, parameters: ActorParameters, obs: Any, memory: Any
) -> tuple[dict[str, Any], np.ndarray | None]:
    """The outputs by name, and the logits or values of discrete actions."""

    def answer(obs: Any, memory: Any) -> tuple[dict[str, Any], Any]:
        features = units.features(actor.observation_space, obs)
        distribution, memory = actor.observe(parameters, features, memory)
        action = units.to_env_action(actor.action_space, distribution.mode())
        discrete = isinstance(actor.action_space, Discrete)
        return {ACTION: action, STATE_OUT: memory}, distribution[0] if discrete else None

    with jax.default_matmul_precision("highest"):  # a GPU's default keeps three digits
        return jax.device_get(jax.jit(jax.vmap(answer))(obs, memory))


def _magnitude(actor: Actor, name: str, values: np.ndarray) -> Any:
    if name != ACTION or not isinstance(actor.action_space, Box):
        return 1
    return np.maximum(np.maximum(np.abs(values), 1), units.action_scale(actor.action_space)[1])
