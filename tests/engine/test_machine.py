"""What a cluster's node can be like: limits, no locks, and a cache that is shared or was cut."""

import errno
import os
import subprocess
import sys
import tempfile
import warnings
import zlib
from pathlib import Path
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import pyarrow as pa
import pytest
from jax.experimental.compilation_cache.compilation_cache import reset_cache

from evosweep import InputError, RunError, process
from evosweep.engine import cache, devices
from evosweep.engine.devices import Layout, configure_jax
from evosweep.record.files import is_locked, locked
from evosweep.workers import cgroups, shares


def write_groups(listing, files):
    files = {f"sys/fs/cgroup/{name}": value for name, value in files.items()}
    for name, content in (files | {"proc/self/cgroup": listing}).items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(f"{content}\n")


@pytest.mark.parametrize(
    ("listing", "files", "quotas"),
    [
        ("0::/a/b", {"a/cpu.max": "150000 100000", "a/b/cpu.max": "max 100000"}, [1.5]),
        ("2:cpu,cpuacct:/a", {"cpu/cpu.cfs_quota_us": 500, "cpu/cpu.cfs_period_us": 1000}, [0.5]),
        ("2:cpu:/", {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 1000}, []),
    ],
)
def test_the_quota_of_a_control_group_is_found(listing, files, quotas, tmp_path):
    write_groups(listing, files)
    assert list(cgroups.cpu_quotas(tmp_path)) == quotas


@pytest.mark.parametrize(("quotas", "count"), [([], 64), ([8, 1.5], 2), ([0.1], 1), ([100], 64)])
def test_a_container_uses_as_many_cores_as_its_quota_pays_for(quotas, count, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(100, 164)), raising=False)
    monkeypatch.setattr(cgroups, "cpu_quotas", lambda: quotas)
    chosen = shares.cores()
    assert len({*chosen} & {*range(100, 164)}) == len(chosen) == count
    assert shares.cores() == chosen


SLOW_MEMBER = """
import os, time, jax, evosweep

def step(key, state, hp):
    def pause(speed):
        time.sleep(65 * bool(speed > 1.00001 and os.path.exists("run")))  # not in the trial
        return speed
    return jax.pure_callback(pause, state, hp["speed"], vmap_method="sequential"), {}

learner = evosweep.Learner(
    hyperparameters={"speed": 1.0},
    init=lambda key, hp: jax.numpy.zeros(()),
    step=step,
    policy=lambda state: {"x": state},
    score=lambda key, policy, episodes: policy["x"] * jax.numpy.ones(episodes),
)
sizes = dict(population=2, devices=2, generations=1, steps_per_generation=1, scheduler="random")
space = {"speed": {"low": 0.999, "high": 2}}
run = evosweep.train(learner=learner, space=space, run_dir="run", trackers=[], **sizes)
assert run.members["fitness"].min() < 1.00001 < run.members["fitness"].max()
assert run.timings["seconds"].item() > 65
"""


@pytest.mark.slow
def test_a_device_waits_over_a_minute_for_a_slow_member_on_another():
    Path("slow.py").write_text(SLOW_MEMBER)
    subprocess.run([sys.executable, "slow.py"], check=True)


@pytest.mark.parametrize(
    ("listing", "files"),
    [
        (
            "0::/slurm/job_7/task_0",
            {"slurm/job_7/memory.max": 8, "slurm/job_7/task_0/memory.max": "max"},
        ),
        ("5:cpu:/a\n4:memory:/slurm/job_7\n0::/", {"memory/slurm/job_7/memory.limit_in_bytes": 8}),
        ("4:hugetlb,memory:/docker/abc", {"memory/memory.limit_in_bytes": 8}),
    ],
    ids=["v2", "v1", "a container"],
)
def test_the_limit_of_a_control_group_is_found(listing, files, tmp_path):
    write_groups(listing, files)
    assert list(cgroups.memory_limits(tmp_path)) == [8]
    assert list(cgroups.memory_limits(tmp_path / "not Linux")) == []


def test_a_population_must_fit_the_jobs_limit_and_not_only_the_node(monkeypatch):
    state = SimpleNamespace(members=jax.ShapeDtypeStruct((10**8,), "int8"), pool=None)
    devices.check_fits(state, Layout(1, 1))
    monkeypatch.setattr(devices, "memory_limits", lambda: [10**12, 10**8])
    with pytest.raises(InputError, match=r"would take 0\.2 GB .* have 0\.1 GB"):
        devices.check_fits(state, Layout(1, 1))


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_file_system_without_locks_is_named_and_keeps_no_run_locked(code, monkeypatch):
    def refuse(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr("fcntl.flock", refuse)
    with (
        pytest.raises(RunError, match=r"^run is on a file system that cannot lock"),
        locked(Path("run")),
    ):
        pass
    Path("run/.lock").touch()  # as in a run that was copied there
    assert not is_locked(Path("run"))


@pytest.fixture
def cache_folder(tmp_path):
    with process.restored():
        process.set_jax_option("jax_compilation_cache_dir", str(tmp_path))
        reset_cache()
        yield tmp_path
    reset_cache()


def test_an_entry_that_was_cut_short_is_written_anew(cache_folder):
    def compile_in_a_new_run():
        cache.checked_once.cache_clear()
        configure_jax("auto")
        process.set_jax_option("jax_persistent_cache_min_compile_time_secs", 0)
        jax.jit(lambda x: jnp.tan(x) + 1)(1.0)

    compile_in_a_new_run()
    [entry] = cache_folder.glob("*-cache")
    compile_in_a_new_run()
    entry.write_bytes(half := entry.read_bytes()[:100])
    with warnings.catch_warnings(action="error"):
        compile_in_a_new_run()
    assert len(entry.read_bytes()) > len(half)


@pytest.mark.parametrize("compress", [zlib.compress, lambda x: pa.compress(x, "zstd", True)])
def test_only_damaged_entries_are_removed(compress, tmp_path):
    whole = compress(bytes(range(256)) * 100)
    names = {f"jit_{size}-{'0' * 64}-cache": whole[:size] for size in (0, 3, 50, -1, None)}
    for name, content in (names | {"my-cache": b"mine"}).items():
        Path(name).write_bytes(content)
    cache.clean(tmp_path)
    assert sorted(path.name[:8] for path in tmp_path.glob("*-cache")) == ["jit_None", "my-cache"]


@pytest.mark.parametrize(
    ("modes", "exposed"),
    [
        ((0o755, 0o755, 0o644), None),
        ((0o1777, 0o755, 0o644), None),
        ((0o700, 0o777, 0o666), None),
        ((0o777, 0o700, 0o600), 0),
        ((0o755, 0o1777, 0o644), 1),
        ((0o755, 0o755, 0o666), 2),
    ],
)
def test_a_cache_that_another_user_can_write_to_is_not_used(modes, exposed):
    # Not in pytest's folder, which nobody else may enter.
    with tempfile.TemporaryDirectory(dir="/tmp") as top, process.restored():
        places = [Path(top, name).resolve() for name in ("", "jax", "jax/entry-cache")]
        places[1].mkdir(), places[2].touch()
        for place, mode in zip(places, modes, strict=True):
            place.chmod(mode)
        assert cache.open_to_others(places[1]) == (None if exposed is None else places[exposed])
        process.set_jax_option("jax_compilation_cache_dir", str(places[1]))
        cache.use_cache()
        assert jax.config.values["jax_enable_compilation_cache"] == (exposed is None)
    assert jax.config.values["jax_enable_compilation_cache"]


@pytest.mark.parametrize(("count", "usable"), [(1, ["0"]), (2, []), (2, ["0"])])
def test_several_hosts_with_gpus_all_compile(count, usable, monkeypatch):
    monkeypatch.setattr(cache.hosts, "count", lambda: count)
    monkeypatch.setattr(cache.gpus, "usable", lambda: usable)
    with process.restored():
        cache.use_cache()
        assert jax.config.values["jax_enable_compilation_cache"] == (count == 1 or not usable)
