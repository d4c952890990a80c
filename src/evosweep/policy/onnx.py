"""An actor's greedy action as an ONNX model, and the check that onnxruntime gives the same.

Observations and actions are in the environment's own units.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import onnx
import onnxruntime
from onnx import helper

from evosweep.core.errors import InputError, RunError
from evosweep.policy.memory import distribution_at, respond, state_size
from evosweep.policy.translation import OPSET, translate
from evosweep.rl.actor import Actor, ActorParameters
from evosweep.rl.spaces import BoxKind

OBS, ACTION, STATE_IN, STATE_OUT = "obs", "action", "state_in", "state_out"
PROBABILITIES = "probabilities"

SAMPLES = 512
_FEWEST_SAMPLES, _MOST_FEATURES = 8, 2**21  # of all samples together, for large images
_EARLIER_CALLS = 3
TOLERANCE = 1e-4  # relative to values above 1. Rounding stays below it, and no mistake does.
_NUDGE, _NUDGES = 1e-5, 16


def to_onnx(actor: Actor, parameters: ActorParameters) -> onnx.ModelProto:
    if actor.mixed and (actor.actions.dimensions or len(actor.actions.choices) > 1):
        raise InputError("A policy whose play is random is exported only if it makes one choice.")
    inputs = {
        name: jax.ShapeDtypeStruct(kind.shape, np.int32 if kind.choices else np.float32)
        for name, kind in actor.visible.arrays(OBS).items()
    }
    if size := state_size(actor):
        inputs[STATE_IN] = jax.ShapeDtypeStruct((size,), np.float32)
    graph = translate(lambda inputs: answer(actor, parameters, inputs), inputs)
    opsets = [helper.make_opsetid("", OPSET)]
    # The oldest file format that will do, so that older runtimes load it.
    model = helper.make_model_gen_version(graph, opset_imports=opsets, producer_name="evosweep")
    onnx.checker.check_model(model, full_check=True)
    return model


def answer(actor: Actor, parameters: ActorParameters, inputs: dict[str, Any]) -> dict[str, Any]:
    """What the model computes for one example, with inputs and outputs by name."""
    obs = actor.visible.unflatten(inputs[name] for name in actor.visible.arrays(OBS))
    action, state = respond(actor, parameters, obs, inputs.get(STATE_IN), lambda x: x.mode())
    outputs = actor.actions.flatten(ACTION, action)
    if actor.mixed:  # whose likeliest action could be exploited
        logits = distribution_at(actor, parameters, obs, inputs.get(STATE_IN), {}).logits
        odds = jnp.exp(logits - logits.max())
        outputs = {PROBABILITIES: odds / odds.sum()}
    return outputs | ({} if state is None else {STATE_OUT: state})


def check_agreement(model: bytes, actor: Actor, parameters: ActorParameters) -> float:
    """The largest difference between the two in an action or a memory. Raises if too large."""
    rng = np.random.default_rng(0)
    inputs = _observations(rng, actor, parameters)
    answers = jax.jit(jax.vmap(lambda parameters, x: answer(actor, parameters, x), (None, 0)))
    if size := state_size(actor):  # that of an episode's start, or of a few calls later
        calls = np.arange(_samples(actor))[:, None] % (_EARLIER_CALLS + 1)
        state = np.zeros((len(calls), size), np.float32)
        for call in range(_EARLIER_CALLS):
            earlier = _observations(rng, actor, parameters) | {STATE_IN: state}
            state = np.where(call < calls, answers(parameters, earlier)[STATE_OUT], state)
        inputs[STATE_IN] = state

    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    found = dict(zip(names, session.run(names, inputs), strict=True))
    with jax.default_matmul_precision("highest"):  # a GPU's default keeps three digits
        expected = jax.device_get(answers(parameters, inputs))
        nudged = [jax.device_get(answers(_nudged(rng, parameters), inputs)) for _ in range(_NUDGES)]

    largest = 0.0
    for name in names:
        difference = np.abs(found[name].astype(float) - expected[name])
        if found[name].dtype.kind != "f" or name == STATE_OUT:  # which may hold the action
            # Rounding may tip a choice between two actions that the policy likes as much.
            tied = np.any([found[name] == other[name] for other in nudged], axis=0)
            difference = np.where(tied, 0, difference)
        if not (difference <= TOLERANCE * _magnitude(actor, name, expected[name])).all():
            raise RunError(
                f"the ONNX model's {name} differs from the policy's by up to "
                f"{difference.max():.2g}, so nothing was exported."
            )
        largest = max(largest, float(difference.max()))
    return largest


def _observations(
    rng: np.random.Generator, actor: Actor, parameters: ActorParameters
) -> dict[str, np.ndarray]:
    """By input name. They lie around those seen in training, and some far enough to be clipped."""
    frame, count = actor.stack.frame, _samples(actor)
    rows = rng.normal(size=(count, frame.feature_size)) * rng.choice([0.1, 1, 1, 5], (count, 1))
    if moments := parameters.normalizer:
        mean, variance = (np.asarray(actor.stack.newest(x)) for x in moments[:2])
        rows = mean + np.sqrt(variance) * rows
    columns = frame.split_features(rows)
    columns |= {name: rng.uniform(*x, columns[name].shape) for name, x in actor.pixels.items()}
    return {name: kind.nearest(columns[name]) for name, kind in actor.visible.arrays(OBS).items()}


def _samples(actor: Actor) -> int:
    return min(max(_MOST_FEATURES // actor.observations.feature_size, _FEWEST_SAMPLES), SAMPLES)


def _nudged(rng: np.random.Generator, parameters: ActorParameters) -> ActorParameters:
    """With the last layer changed by about as much as rounding changes its outputs."""

    def nudge(x: Any) -> np.ndarray:
        size = _NUDGE * (np.abs(x) + 0.1)
        return np.asarray(x + size * rng.uniform(-1, 1, x.shape), np.float32)

    output = jax.tree.map(nudge, jax.device_get(parameters.weights["output"]))
    return parameters._replace(weights=parameters.weights | {"output": output})


def _magnitude(actor: Actor, name: str, values: np.ndarray) -> Any:
    kind = actor.actions.arrays(ACTION).get(name)
    if not isinstance(kind, BoxKind):
        return 1
    return np.maximum(np.maximum(np.abs(values), 1), kind.scale[1])
