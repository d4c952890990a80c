"""What a cluster's node can be like: a memory limit, no locks, and a cache that a kill has cut."""

import errno
import os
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
from evosweep.engine import compiler, devices
from evosweep.engine.devices import Layout, configure_jax
from evosweep.record.files import is_locked, locked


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
    files = {f"sys/fs/cgroup/{name}": value for name, value in files.items()}
    for name, content in (files | {"proc/self/cgroup": listing}).items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(f"{content}\n")
    assert list(devices.cgroup_limits(tmp_path)) == [8]
    assert list(devices.cgroup_limits(tmp_path / "not Linux")) == []


def test_a_population_must_fit_the_jobs_limit_and_not_only_the_node(monkeypatch):
    state = SimpleNamespace(members=jax.ShapeDtypeStruct((10**8,), "int8"), pool=None)
    devices.check_fits(state, Layout(1, 1))
    monkeypatch.setattr(devices, "cgroup_limits", lambda: [10**12, 10**8])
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
        compiler.clean_cache_once.cache_clear()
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
    compiler.clean_cache(tmp_path)
    assert sorted(path.name[:8] for path in tmp_path.glob("*-cache")) == ["jit_None", "my-cache"]
