"""`learner.network`: a flax module of the user's own."""

import dataclasses
import inspect
import json
from pathlib import Path

import jax
import numpy as np
import onnxruntime
import pytest
import toy_networks
from numpy.testing import assert_allclose
from policy.actors import actor, observations, random_parameters, saved
from tiny import LEARNERS, job_of, results, tiny

import evosweep
from evosweep import Box, Discrete, InputError, load_policy
from evosweep.cli.main import main
from evosweep.config.compose import compose
from evosweep.config.resolve import resolve
from evosweep.policy.loaded import load_actor
from evosweep.policy.onnx import check_agreement, to_onnx
from evosweep.record.identity import PROGRAM
from evosweep.rl.networks import Trunk
from evosweep.run.identity import identify

SOURCE = inspect.getsource(toy_networks)
RESIDUAL = "learner.network=nets.Residual", "learner.network_params.width=3"


@pytest.fixture(autouse=True)
def _nets(_own_working_folder):
    Path("nets.py").write_text(SOURCE)


def with_trunk(one, name, **params):
    return dataclasses.replace(one, trunk=Trunk(factory=f"nets.{name}", params=params))


def test_the_policy_is_the_module_and_then_the_output_layer():
    one = actor("gaussian", actions=Box(-np.inf, np.inf, (2,)), normalize=False, hidden_sizes=())
    one = with_trunk(one, "Residual", width=5)
    weights, obs = random_parameters(one).weights, observations(one, 6)
    features = jax.jit(toy_networks.Residual(5).apply)({"params": weights["trunk"]}, obs)
    expected = np.array(features) @ weights["output"]["kernel"] + weights["output"]["bias"]
    policy = load_policy(saved(Path("policy"), one), trust=True)
    assert_allclose(policy.act(obs)[0], expected, rtol=1e-4, atol=1e-5)


def test_without_trust_nothing_is_imported():
    line = actor("gaussian", Box(-3, 3, (1,)), Box(-1, 1, (1,)))
    folder = saved(Path("run"), with_trunk(line, "Residual"))
    described = json.loads((folder / "policy.json").read_text())
    described["actor"]["trunk"]["factory"] = "run.theirs.Net"
    (folder / "policy.json").write_text(json.dumps(described))
    (folder / "theirs.py").write_text("open('marker', 'w').close()")
    with pytest.raises(InputError, match=r"import 'run.theirs.Net' .* pass trust=True"):
        load_policy(folder)
    with pytest.raises(InputError, match=r"^learner.network: .* code is in the run folder"):
        load_actor(folder)
    with pytest.raises(InputError, match=r"Train with .*learner.network=run.theirs.Net"):
        job_of(tiny("ppo", "init_policy=run"))
    assert not Path("marker").exists()


def test_convolutions_pooling_and_attention_are_exported():
    seen = {"grid": Box(0, 1, (5, 6, 2)), "turn": Discrete(2)}
    one = with_trunk(actor("gaussian", seen), "Board")
    parameters = random_parameters(one)
    assert check_agreement(to_onnx(one, parameters).SerializeToString(), one, parameters) < 1e-4


def test_an_operation_that_cannot_be_exported_is_named():
    one = with_trunk(actor("gaussian"), "Sorting")
    with pytest.raises(InputError, match="JAX's `sort`"):
        to_onnx(one, random_parameters(one))


@pytest.mark.slow
def test_the_traced_program_covers_the_network_and_its_arguments():
    def program(*overrides):
        return identify(resolve(compose(tiny("es", *overrides)))).results[PROGRAM]

    found = [program(RESIDUAL[0]), program(*RESIDUAL)]
    Path("nets.py").write_text(SOURCE.replace("gelu", "relu"))
    assert len({*found, program(*RESIDUAL)}) == 3


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("network=net.Residual", "^learner.network: there is no net.py"),
        ("network=nets.Residul", "^learner.network: .* Did you mean 'Residual'"),
        ("network=nets.function", "must be a subclass of flax.linen.Module"),
        ("network=nets.Residual network_params.with=1", "^learner.network_params.with: .*'width'"),
        ("network_params.width=1", "there is no learner.network"),
        ("network=nets.Batched", "this one has batch_stats"),
        ("network=nets.Dropping", "cannot use dropout"),
        ("network=nets.Residual network_params.width=100000", "limit is 100,000,000"),
        ("network=nets.Residual hidden_sizes=[]", "sac needs a layer after learner.network"),
    ],
)
def test_a_mistake_is_named(overrides, message):
    with pytest.raises(InputError, match=message):
        evosweep.train(tiny("sac", *(f"learner.{x}" for x in overrides.split())))
    assert not Path("runs").exists()


def test_a_module_that_fails_on_the_observation_is_told_its_shape():
    parts = {"a": Box(-1, 1, (2,)), "b": Box(-1, 1, (3,))}
    with pytest.raises(
        (IndexError, TypeError), match=r"observation of shape \{'a': \(2,\), 'b': \(3,\)\}"
    ):
        random_parameters(with_trunk(actor("gaussian", parts), "Residual"))


@pytest.mark.slow
@pytest.mark.parametrize(
    "learner", [name for name in LEARNERS if not name.endswith(("_es", "eda"))]
)
def test_it_trains_resumes_acts_and_exports(learner):
    whole = evosweep.train(tiny(learner, *RESIDUAL, "run_dir=whole"))
    early = evosweep.train(tiny(learner, *RESIDUAL, "run_dir=parts", "generations=1"))
    before = load_policy(early.path, trust=True).get_weights()
    resumed = evosweep.train(tiny(learner, *RESIDUAL, "run_dir=parts"))
    assert results(resumed.path) == results(whole.path)
    policy, obs = load_policy("whole", trust=True), np.linspace(-3, 3, 99, dtype="f4")[:, None]
    after = {name: x for name, x in policy.get_weights().items() if "/trunk/" in name}
    assert after["weights/trunk/Dense_0/kernel"].shape == (1, 3)
    assert any((x != before[name]).any() for name, x in after.items())  # a GA mutates only a few

    assert main(["evaluate", "whole"]) == main(["export", "whole", "--out", "out"]) == 0
    (action,) = onnxruntime.InferenceSession("out/policy.onnx").run(["action"], {"obs": obs})
    assert_allclose(action, policy.act(obs)[0], rtol=0, atol=1e-5)
