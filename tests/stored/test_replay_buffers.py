"""A buffer whose rows held both observations is read with all its transitions."""

import json
from pathlib import Path

import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest
from stored.samples import HERE

from evosweep import Box
from evosweep.engine import migrations, orbax_files
from evosweep.rl import replay
from evosweep.rl.frames import FrameStack
from evosweep.rl.normalizer import init_reward_scale
from evosweep.rl.rollout import Transition
from evosweep.rl.spaces import kind_of

ACTIONS = kind_of(Box(-1, 1, (1,)))


def as_rows(packing, buffer):
    """The valid transitions, as they were once stored."""
    places = np.flatnonzero(buffer.valid)
    both = [packing.observations(buffer, places, following) for following in (False, True)]
    return np.hstack([*both, buffer.rows[places]])


@pytest.mark.parametrize("sample", ["format_1/sac", "format_2/sac", "format_2/erl_ga"])
def test_a_sample_keeps_every_transition(sample):
    folder = HERE / sample / "checkpoints/2"
    with ocp.PyTreeCheckpointer() as checkpointer:
        names = checkpointer.metadata(folder / "pool").item_metadata.tree
        as_numpy = {name: ocp.RestoreArgs(restore_type=np.ndarray) for name in names}
        old = checkpointer.restore(folder / "pool", restore_args=as_numpy)
    capacity, width = old["rows"].shape
    packing = replay.Packing(FrameStack(Box(0, 1, ((width - 3) // 2,))), (np.float32,), ACTIONS)
    scale = init_reward_scale(1) if "reward_scale.total" in old else None
    like = packing.empty(capacity)._replace(reward_scale=scale)

    buffer = migrations.read_pool(
        folder, like, json.loads((folder / "progress/metadata").read_text())
    )
    assert buffer.size == old["size"] > 0
    np.testing.assert_array_equal(as_rows(packing, buffer), old["rows"][: old["size"]])
    assert scale is None or buffer.reward_scale.total == old["reward_scale.total"]


def test_a_full_buffer_of_images_stays_whole_and_then_loses_its_oldest():
    space = {"image": Box(0, 255, (256,), np.uint8), "place": Box(0, 1, (1,))}
    packing = replay.Packing(FrameStack(space), (np.uint8, np.float32), ACTIONS)
    rows = np.random.default_rng(0).integers(256, size=(5, 2 * 257 + 3)).astype("f4")
    old = {"rows": rows, "cursor": np.int32(3), "size": np.int32(5)}
    orbax_files.save(Path("old"), {}, pool=jax.device_put(old))
    converted = migrations.read_pool(Path("old"), packing.empty(5), {})
    orbax_files.save(Path("new"), {}, pool=converted)
    buffer = migrations.read_pool(Path("new"), packing.empty(5), {migrations.HAS_FRAMES: True})
    np.testing.assert_array_equal(as_rows(packing, buffer), rows)

    obs, zero = np.zeros((1, 1, 257), "f4"), np.zeros((1, 1), "i4")
    steps = Transition(obs, zero, zero, obs, zero, zero, time=zero)
    buffer = jax.jit(lambda x: replay.add(x, packing.pack(steps, zero == 0, True)))(buffer)
    rows[3] = 0
    np.testing.assert_array_equal(as_rows(packing, buffer), rows)
