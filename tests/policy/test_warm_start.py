"""`init_policy`: a run that starts from another run's champion."""

import shutil
from pathlib import Path

import gymnasium
import jax
import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_allclose
from policy.actors import actor, saved
from tiny import LEARNERS, first_state, job_of, tiny, values

import evosweep
from evosweep import Box, InputError
from evosweep.cli.main import main
from evosweep.config.compose import compose
from evosweep.config.resolve import resolve
from evosweep.core.learner import policies
from evosweep.core.trees import by_path, take

LINE = Box(-3, 3, (1,)), Box(-1, 1, (1,))


def source(head="gaussian", spaces=LINE, **changes):
    layers = {"hidden_sizes": (8,), "conv_channels": (16,)} | changes
    return saved(Path("source"), actor(head, *spaces, **layers))


def assert_all_members_start_from(job, folder):
    members = jax.device_get(first_state(job, values(job)).members)
    weights = evosweep.load_policy(folder).get_weights()
    for member in range(job.plan.population):
        for parameters in policies(job.learner, take(members, member)):
            assert by_path(parameters).keys() == weights.keys()
            for name, array in by_path(parameters).items():
                assert_allclose(array, weights[name], atol=1e-6)


def test_every_member_starts_with_the_weights_and_the_normalizer():
    assert_all_members_start_from(job_of(tiny("ppo", f"init_policy={source()}")), "source")


def test_a_run_is_known_by_the_weights_that_it_starts_from_and_not_by_their_folder():
    def fingerprint(folder):
        return resolve(compose(tiny("ppo", f"init_policy={folder}"))).fingerprint

    shutil.copytree(source(), "é copy")
    first = fingerprint("source")
    assert first == fingerprint("é copy") != fingerprint("null")
    assert first != fingerprint(source(layer_norm=True))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"head": "deterministic"}, "deterministic policy, but this learner trains a gaussian"),
        ({"spaces": (Box(0, 1, (2,)), LINE[1])}, r"observes Box\(-inf, inf, \(2,\)\)"),
        (
            {"activation": "relu", "hidden_sizes": (4, 4), "normalize": False},
            r"learner.hidden_sizes=\[4,4\] learner.activation=relu learner.normalize_\w+=false",
        ),
    ],
)
def test_a_policy_that_does_not_fit_is_refused_before_anything_is_written(changes, message):
    with pytest.raises(InputError, match=f"init_policy: .*{message}"):
        evosweep.train(tiny("ppo", f"init_policy={source(**changes)}"))
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("shape", "theirs"),
    [((3, 8, 8), r"obs as a grid of \(height, width, channels\)"), ((8, 8), "no part of the obs")],
)
def test_a_policy_that_reads_its_images_otherwise_is_refused(shape, theirs):
    class Screen(gymnasium.Env):
        observation_space = gymnasium.spaces.Box(0, 255, shape, np.uint8)
        action_space = gymnasium.spaces.Box(-1, 1, (1,))

        def reset(self, *, seed=None, options=None):
            return np.zeros(shape, np.uint8), {}

        def step(self, action):
            return self.reset()[0], 0.0, True, False, {}

    folder = source(spaces=(Box(0, 255, shape), LINE[1]))
    with pytest.raises(InputError, match=f"init_policy: source takes {theirs}.* height on axis"):
        evosweep.train(tiny("ppo", f"init_policy={folder}", "+env.workers=0"), env=Screen)
    assert not Path("runs").exists()


def test_a_missing_source_is_refused():
    with pytest.raises(InputError, match="init_policy: nowhere is not a run folder"):
        evosweep.train(tiny("ppo", "init_policy=nowhere"))


@pytest.mark.slow
@pytest.mark.parametrize(
    "choice", [*([name] for name in LEARNERS), ["ppo", "learner.memory_size=4"]], ids=" ".join
)
def test_each_learner_s_champion_acts_exports_and_starts_another_run(choice):
    evosweep.train(tiny(*choice, "run_dir=source"))
    assert main(["export", "source", "--out", "out"]) == 0
    obs, policy = np.linspace(-3, 3, 99, dtype="f4")[:, None], evosweep.load_policy("source")
    state = policy.initial_state(99)
    inputs = {"obs": obs} | ({} if state is None else {"state_in": np.asarray(state)})
    (action,) = onnxruntime.InferenceSession("out/policy.onnx").run(["action"], inputs)
    assert_allclose(action, policy.act(obs)[0], rtol=0, atol=1e-5)
    assert_all_members_start_from(job_of(tiny(*choice, "init_policy=source")), "source")
