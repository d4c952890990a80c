import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from policy.actors import KINDS, actor, observations, onnx_inputs, random_parameters, saved
from tiny import slow_if

from evosweep import Box, Discrete, RunError, load_policy
from evosweep.policy import onnx as graphs
from evosweep.policy import translation
from evosweep.policy.exporting import export
from evosweep.policy.loaded import load_actor
from evosweep.policy.onnx import check_agreement

WITHOUT_JAX = """
import importlib.util, pathlib, sys
sys.path.append("packages")
import numpy, onnxruntime
assert not any(map(importlib.util.find_spec, ["jax", "evosweep", "onnx"]))
for folder in pathlib.Path("models").iterdir():
    session = onnxruntime.InferenceSession(folder / "policy.onnx")
    names = [output.name for output in session.get_outputs()]
    outputs = session.run(names, dict(numpy.load(folder / "inputs.npz")))
    numpy.savez(folder / "outputs.npz", **dict(zip(names, outputs)))
"""


@pytest.mark.parametrize(
    "kinds", [["grid", "recurrent"], pytest.param(list(KINDS), marks=pytest.mark.slow)]
)
def test_onnxruntime_without_jax_gives_the_actions_of_each_kind_of_policy(kinds):
    Path("packages").mkdir()
    for package in (np, onnxruntime):
        Path("packages", package.__name__).symlink_to(Path(package.__file__).parent)
    Path("models").mkdir()
    expected = {}
    for kind in kinds:
        one = KINDS[kind]
        folder = saved(Path("models", kind), one)
        obs, memory = observations(one, 50), {}
        if one.memory_size:
            memory["state_in"] = np.linspace(-1, 1, 250, dtype="f4").reshape(50, 5)
        action, state = load_policy(folder).act(obs, memory.get("state_in"))
        expected[kind] = one.actions.flatten("action", action)
        expected[kind] |= {"state_out": state} if memory else {}
        np.savez(folder / "inputs.npz", **onnx_inputs(one, obs), **memory)
        model = graphs.to_onnx(*load_actor(folder))
        (folder / "policy.onnx").write_bytes(model.SerializeToString())

    subprocess.run([sys.executable, "-I", "-S", "-c", WITHOUT_JAX], check=True)
    for kind, outputs in expected.items():
        found = np.load(Path("models", kind, "outputs.npz"))
        assert found.keys() == outputs.keys()
        assert len(np.unique(found[min(found)])) > 1, kind
        for name, values in outputs.items():
            assert found[name].shape == values.shape
            assert_allclose(found[name], values, rtol=0, atol=1e-5, err_msg=kind)


def test_the_inputs_are_named_after_the_parts_and_the_batch_is_free():
    one = KINDS["dictionary"]
    model = graphs.to_onnx(one, random_parameters(one))
    session = onnxruntime.InferenceSession(model.SerializeToString())
    assert {value.name: value.shape for value in session.get_inputs()} == {
        "obs.map.room": ["batch"],
        "obs.map.walls": ["batch", 2, 2],
        "obs.speed": ["batch"],
    }
    for size in (1, 7):
        assert session.run(None, onnx_inputs(one, observations(one, size)))[0].shape == (size,)


SHAPES = st.lists(st.integers(1, 5), max_size=4).map(tuple)
SPACES = st.builds(Discrete, st.integers(1, 4)) | st.builds(Box, st.just(-9), st.just(3), SHAPES)


@pytest.mark.slow
@settings(max_examples=8)
@given(
    seen=SPACES | st.fixed_dictionaries({"b": SPACES, "a": SPACES}),
    actions=SPACES,
    head=st.sampled_from(["gaussian", "tanh_gaussian", "deterministic"]),
    normalize=st.booleans(),
    memory=st.sampled_from([0, 3]),
    hidden_sizes=st.lists(st.integers(4, 9), max_size=2),
    activation=st.sampled_from(["tanh", "relu", "elu", "silu"]),
    layer_norm=st.booleans(),
)
def test_any_actor_agrees_with_its_graph(seen, actions, head, **network):
    one = actor("categorical" if isinstance(actions, Discrete) else head, seen, actions, **network)
    parameters = random_parameters(one)
    model = graphs.to_onnx(one, parameters).SerializeToString()
    assert check_agreement(model, one, parameters) < 1e-4


@pytest.mark.parametrize("kind", slow_if(["categorical", "gaussian"], "gaussian"))
def test_a_graph_that_differs_from_its_policy_is_not_written(kind, monkeypatch):
    monkeypatch.setitem(translation._SAME, "add", "Sub")
    with pytest.raises(RunError, match="action differs from the policy's"):
        export(saved(Path("policy"), KINDS[kind]), Path("out"))
    assert not Path("out").exists()
