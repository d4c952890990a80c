"""Starting from weights and from demonstrations that come from elsewhere."""

import io
from pathlib import Path

import gymnasium
import jax
import numpy as np
import pytest
import toy_envs
from hypothesis import given
from hypothesis import strategies as st
from tiny import job_of, results, stopped, tiny, with_defaults

import evosweep
from evosweep import InputError
from evosweep.learners.off_policy import OffPolicy
from evosweep.record.arrays import read_episodes
from evosweep.rl import demonstrations, optimizer
from evosweep.rl.actor import Actor
from evosweep.rl.networks import Architecture
from evosweep.run.prepare import task_for

FROZEN = "learner.lr=0", "population=1", "scheduler=fixed", "generations=1", "eval.episodes=200"
SMALL = Architecture(hidden_sizes=(4,), activation="tanh", layer_norm=False, conv_channels=())


@pytest.fixture(autouse=True)
def _own_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def walks(count=600, discrete=False):
    """Single steps of `reach`, straight toward 0."""
    x = np.random.default_rng(0).uniform(-1, 1, (count, 1))
    push = -np.sign(x) if discrete else np.clip(-5 * x, -1, 1)
    after = x + 0.2 * push
    steps = {"observations": x, "actions": (push[:, 0] > 0).astype(int) if discrete else push}
    ends = {"rewards": -abs(after[:, 0]), "terminations": abs(after[:, 0]) < 0.1}
    return steps | ends | {"next_observations": after}


def actor_on(env, **settings):
    return Actor("gaussian", SMALL, env.observation_space, env.action_space, False, **settings)


@given(st.lists(st.integers(1, 4), min_size=1, max_size=3), st.sampled_from([0, 1, 2]))
def test_an_episode_ends_at_a_flag_or_at_a_jump_in_the_observations(lengths, sign):
    times = np.concatenate([np.arange(n) for n in lengths])
    last, rows = np.append(times[1:] == 0, True), np.arange(len(times))
    name, marks = [("terminations", last), ("truncations", last), ("rewards", rows)][sign]
    arrays = {"observations": rows, "actions": rows, name: marks}
    arrays["next_observations"] = rows + 1 + last * (sign == 2)
    assert demonstrations.times_in(arrays).tolist() == times.tolist()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"actions": None}, "there are no actions"),
        ({"observations": np.zeros((6, 2))}, r"observations: expected shape \(6, 1\)"),
        ({"observations": np.array([0, 0, 0, np.nan, 0, 0])}, "observations: row 3 is not finite"),
        ({"actions": np.arange(6)}, "actions: some lie outside"),
        ({"actions": np.full(6, 0.5)}, "actions: some lie outside"),
        ({"rewards": None}, "no array 'rewards'.*fill_buffer=false"),
        ({}, "no array 'infos.parts.peak'"),
    ],
)
def test_arrays_that_do_not_suit_the_task_are_named(change, message):
    arrays = {k: x for k, x in (walks(6, discrete=True) | change).items() if x is not None}
    with pytest.raises(InputError, match=message):
        demonstrations.transitions(arrays, actor_on(toy_envs.reach(True)), ["parts/peak"])


def test_a_file_is_never_unpickled_and_damage_is_named():
    np.savez("objects.npz", actions=np.array([print]))
    np.savez(whole := io.BytesIO(), **walks(6))
    Path("cut.npz").write_bytes(whole.getvalue()[:-30])
    Path("steps.pkl").touch()
    for name in ("objects.npz", "cut.npz", "absent.npz", "steps.pkl"):
        with pytest.raises(InputError, match=rf"{name}( cannot be read|: expected a .npz)"):
            read_episodes(name)


@pytest.mark.slow
def test_weights_by_name_replace_those_of_every_member():
    bias = {"weights/output/bias": [0.25], "weights/output/kernel": np.zeros((8, 1))}
    run = evosweep.train(tiny("ppo", *FROZEN), init_policy=bias)
    assert evosweep.load_policy(run).act(np.array([0.7]))[0].tolist() == [0.25]
    np.savez("weights.npz", **bias)
    assert evosweep.train(tiny("ppo", *FROZEN, "init_policy=weights.npz")).path == run.path
    for wrong, message in [
        ({"weights/output/bais": [0]}, "no array 'weights/output/bais'"),
        ({"weights/output/bias": [0, 0]}, r"needs shape \(1,\)"),
        ({"weights/output/bias": [np.nan]}, "is not finite"),
    ]:
        with pytest.raises(InputError, match=f"init_policy: .*{message}"):
            evosweep.train(tiny("ppo", *FROZEN, "run_dir=wrong"), init_policy=wrong)
    assert not Path("wrong").exists()


@pytest.mark.slow
@pytest.mark.parametrize("learner", ["ppo", "sac", "dqn"])
def test_a_clone_acts_as_recorded_before_it_has_trained(learner):
    shown = walks(discrete=learner == "dqn")
    config = tiny(learner, *FROZEN, "learner.buffer_size=1024" if learner != "ppo" else "seed=0")
    run = evosweep.train(config, demonstrations={"data": shown})
    actions, _ = evosweep.load_policy(run).act(shown["observations"])
    assert np.abs(actions - shown["actions"]).mean() < 0.1
    if learner != "ppo":
        assert run.members["train.buffer_size"].tolist() == [32 + 600 + 16]
        assert run.summary["training_steps"] == 32 + 16


def test_cloning_is_compiled_with_the_runs_numerics(monkeypatch):
    precisions, descend = [], optimizer.descend

    def noting(*arguments):
        precisions.append(jax.config.jax_default_matmul_precision)
        return descend(*arguments)

    monkeypatch.setattr(optimizer, "descend", noting)
    np.savez("walks.npz", **walks(8))
    shown = "demonstrations.data=walks.npz", "demonstrations.cloning_updates=1"
    job_of(tiny("ppo", *shown, "numerics.matmul_precision=float32"))
    assert set(precisions) == {"float32"}


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{"memory_size": 8}, {"frame_stack": 3}])
def test_a_clone_recalls_what_its_episode_began_with(settings):
    cue = np.random.default_rng(0).choice([-0.5, 0.5], (100, 1))
    shown = {"observations": (cue * [1, 0, 0]).ravel(), "actions": cue.repeat(3)}
    shown["terminations"] = np.arange(300) % 3 == 2
    actor, key = actor_on(toy_envs.reach(), **settings), jax.random.key(0)
    steps = demonstrations.steps_in(shown, actor)
    act = actor.greedy(demonstrations.cloned(key, actor, actor.init(key), steps, 1000))
    for first in (-0.5, 0.5):
        memory, frames = actor.network.initial_memory(), [first] * 2
        for frame in (first, 0, 0):
            frames.append(frame)
            action, memory = act(key, np.float32(frames[-actor.frame_stack :]), memory)
        assert action == pytest.approx(first, abs=0.05)


@pytest.mark.slow
def test_the_buffer_holds_the_recorded_stacks_rewards_and_terms():
    count = 520  # more than one chunk
    rows = np.arange(count, dtype=float)
    shown = {"observations": rows, "next_observations": rows + 1, "actions": rows / count}
    shown |= {"rewards": -rows, "terminations": rows % 4 == 3, "infos.push": 2 * rows}
    np.savez("shown.npz", **shown)
    settings = "learner.prefill_steps=0", "learner.buffer_size=1024", "env.frame_stack=2"
    data = "demonstrations.data=shown.npz", "demonstrations.cloning_updates=0", "reward.push=1"
    job = job_of(tiny("sac", *settings, *data, env="ledger"))
    buffer, _ = job.population.programs.new_pool(0, 0)
    packing = OffPolicy(job.plan.learner, task_for(job.plan))._packing
    batch = packing.batch(buffer, np.arange(count), 1, 0.5, lambda x: x @ np.array([1, 10]))
    assert buffer.size == count
    np.testing.assert_equal(np.asarray(batch.obs).T, [rows - (rows % 4 > 0), rows])
    np.testing.assert_equal(np.asarray(batch.next_obs).T, [rows, rows + 1])
    np.testing.assert_allclose(batch.action[:, 0], rows / count, atol=1e-6)
    assert batch.reward.tolist() == (19 * rows).tolist()
    assert batch.discount.tolist() == [0.5, 0.5, 0.5, 0] * (count // 4)


@pytest.mark.slow
def test_a_run_resumes_exactly_and_goes_on_without_its_demonstrations():
    np.savez("shown.npz", **walks(100))
    config = with_defaults("sac", "demonstrations.data=shown.npz", "population=2")
    whole = evosweep.train([*config, "run_dir=whole"])
    stopped([*config, "run_dir=run"], after=2)
    assert results(evosweep.resume("run").path) == results(whole.path)
    np.savez("shown.npz", **walks(50))
    with pytest.raises(InputError, match=r"differs in demonstrations\.digest"):
        evosweep.train([*config, "run_dir=run"])
    assert evosweep.resume("run", generations=5).summary["generations"] == 5


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_minari_data_set_is_read_by_id_by_folder_and_as_an_object(monkeypatch, tmp_path):
    import minari

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    env, lengths = minari.DataCollector(gymnasium.make("CartPole-v1")), []
    for seed in range(4):
        (obs, _), is_over = env.reset(seed=seed), False
        lengths.append(0)
        while not is_over:
            obs, _, *ends, _ = env.step(int(obs @ [0.1, 0.3, 2, 1] > 0))
            lengths[-1], is_over = lengths[-1] + 1, any(ends)
    dataset = env.create_dataset("cartpole/linear-v0")
    arrays = read_episodes("cartpole/linear-v0")
    np.testing.assert_equal(read_episodes("minari/cartpole/linear-v0"), arrays)
    assert demonstrations.times_in(arrays).tolist() == [t for n in lengths for t in range(n)]
    with pytest.raises(InputError, match="neither a file nor a Minari data set"):
        read_episodes("cartpole/absent-v0")

    run = evosweep.train(["env=cartpole", *FROZEN, "trackers=[]"], demonstrations={"data": dataset})
    assert run.summary["champion"]["return_mean"] > 400
