import re
from pathlib import Path

import jax
import numpy as np
import pytest
from tiny import drive, first_state, job_of, tiny, values

import evosweep

PREFILL, PER_GENERATION = 32, 4 * 2 * 4 * 2  # members × steps × environments × rollout


@pytest.fixture(scope="module")
def job():
    return job_of(tiny("td3", "devices=2", "learner.normalize_observations=true", env="counter"))


def test_the_prefill_starts_every_normalizer(job):
    state = jax.device_get(first_state(job, values(job)))
    _, steps = job.population.programs.init_pool(0, 0)
    obs = state.pool.frames[0][state.pool.seen[:PREFILL, 0], 0]
    assert steps == state.pool.size == PREFILL
    np.testing.assert_allclose(state.members.observations.mean, obs.mean(), rtol=1e-5)
    np.testing.assert_allclose(state.members.observations.variance, obs.var(), rtol=1e-4)


@pytest.mark.slow
def test_every_device_holds_every_members_transitions(job):
    state = first_state(job, values(job))
    first_obs = np.array(state.members.episodes.obs).ravel()
    state, _ = drive(job, values(job), 1, state)
    for leaf in jax.tree.leaves(state.pool):
        first, second = (np.asarray(shard.data) for shard in leaf.addressable_shards)
        np.testing.assert_array_equal(first, second)
    assert state.pool.size == PREFILL + PER_GENERATION
    assert len(first_obs) == 16 and np.isin(first_obs, state.pool.frames[0]).all()


@pytest.mark.slow
@pytest.mark.parametrize("learner", ["td3", "erl_ga", "cem_rl"])
def test_each_step_but_an_episode_s_last_is_linked_to_its_successor(learner):
    """The counter's episodes have three steps. At the end, td3's are all over."""
    sizes = "learner.prefill_steps=48", "learner.buffer_size=1000", "steps_per_generation=3"
    job = job_of(tiny(learner, *sizes, "learner.n_step=3", "devices=2", env="counter"))
    buffer = jax.device_get(drive(job, values(job), 2)[0].pool)
    obs, next_obs = buffer.frames[0][buffer.seen, 0].T
    goes_on = buffer.valid & (obs < 2)
    assert buffer.size == buffer.frame_cursor * 3 / 4 > 48
    np.testing.assert_array_equal(goes_on, buffer.successor < 1000)
    np.testing.assert_array_equal(obs[buffer.successor[goes_on]], next_obs[goes_on])


@pytest.mark.slow
def test_the_buffer_is_updated_in_place(job):
    def addresses(state):
        arrays = state.pool.rows, *state.pool.frames
        return [
            shard.data.unsafe_buffer_pointer() for x in arrays for shard in x.addressable_shards
        ]

    state, _ = drive(job, values(job), 1)
    before, rows = addresses(state), state.pool.rows
    state, _ = drive(job, values(job), 1, state, first=2, parent=[0, 0, 0, 0])
    assert rows.is_deleted() and addresses(state) == before


@pytest.mark.slow
def test_without_the_buffer_a_resume_refills_it_and_says_so(messages):
    overrides = tiny("td3", "checkpoint.replay_buffer=false", "run_dir=run", env="constant")
    evosweep.train([*overrides, "generations=2"])
    run = evosweep.train(overrides)

    assert "not exact: the checkpoint holds no replay buffer" in messages.text
    assert [attempt["exact"] for attempt in run.manifest["attempts"]] == [True, False]
    rows = run.members.query("member == 0")
    assert rows["train.buffer_size"].tolist() == [
        PREFILL + PER_GENERATION * n for n in (1, 2, 1, 2)
    ]
    scoring = 4 * 4 * 3  # members × episodes × their length
    assert rows["env_steps"].tolist() == [
        PREFILL * fills + (PER_GENERATION + scoring) * n
        for n, fills in enumerate([1, 1, 2, 2], start=1)
    ]


def test_a_buffer_that_cannot_fit_is_refused_with_its_size():
    rows, row, frame = 10**9, 4 * (3 + 2 + 3) + 1, 4 * (10 * 10 * 4 + 1)  # bytes, with the links
    size = re.escape(f"{rows * (row + frame) / 1e9:,.1f} GB")
    with pytest.raises(evosweep.InputError, match=rf"^learner.buffer_size: .*{size}"):
        evosweep.train(["learner=dqn", "env=breakout", f"learner.buffer_size={rows}"])
    assert not Path("runs").exists()
