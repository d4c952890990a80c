import json
import os
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from jaxlib.xla_client import generate_pjrt_gpu_plugin_options
from sweeps.commands import ES, column, runs, started

from evosweep import process
from evosweep.cli.main import main
from evosweep.engine import gpus
from evosweep.sweep.launchers import gpu_memory
from evosweep.workers.shares import share

slow = pytest.mark.slow

TWO_AT_ONCE = ["cluster=local", "hydra.launcher.n_jobs=2"]


@given(st.integers(1, 40), st.integers(1, 40))
def test_shares_are_even_and_overlap_only_if_they_must(count, slots):
    shares = [share(range(count), slot, slots) for slot in range(slots)]
    users = [sum(thing in share for share in shares) for thing in range(count)]
    assert {len(share) for share in shares} <= {max(count // slots, 1), -(-count // slots)}
    assert set(users) <= {max(slots // count, 1), -(-slots // count)}


@given(st.integers(1, 40), st.integers(1, 8))
def test_the_jobs_on_the_fullest_gpu_take_what_one_alone_would(jobs, count):
    shares = [share(range(count), slot, jobs) for slot in range(jobs)]
    most = max(sum(gpu in share for share in shares) for gpu in range(count))
    assert most * gpu_memory(jobs, count) == pytest.approx(0.75)


@slow
def test_jobs_get_their_gpu_its_memory_and_hydras_variables(monkeypatch):
    monkeypatch.setattr(gpus, "usable", lambda: ["3"])
    config = *ES, "+env.params.fault=variables", "seed=0,1", "+hydra.job.env_set.MINE=yes"
    assert main(["train", *config, *TWO_AT_ONCE]) == 0
    seen = json.loads(Path("variables.json").read_text())
    names = "CUDA_VISIBLE_DEVICES", "XLA_CLIENT_MEM_FRACTION", "MINE"
    assert [seen[name] for name in names] == ["3", "0.375", "yes"]


@pytest.mark.parametrize("name", ["XLA_CLIENT_MEM_FRACTION", "XLA_PYTHON_CLIENT_MEM_FRACTION", ""])
def test_jaxlib_takes_the_share_of_memory_or_else_the_users_own(name, monkeypatch):
    monkeypatch.setattr(os, "environ", {name: "0.2"})
    process.limit_gpu_memory(0.375)
    assert generate_pjrt_gpu_plugin_options()["memory_fraction"] == (0.2 if name else 0.375)


@pytest.mark.parametrize(
    ("plugin", "platforms", "visible", "usable"),
    [
        ("xla_cuda13", "", "2, 3", ["2", "3"]),
        ("xla_cuda13", "cuda,cpu", "GPU-8932f937,-1,0", ["GPU-8932f937"]),
        ("xla_cuda13", "", "NoDevFiles", []),
        ("xla_cuda13", "cpu", "0", []),
        ("libtpu", "", "0", []),
    ],
)
def test_only_gpus_that_jax_can_use_count(plugin, platforms, visible, usable, monkeypatch):
    Path("plugin-1.dist-info").mkdir()
    Path("plugin-1.dist-info/entry_points.txt").write_text(f"[jax_plugins]\n{plugin} = plugin")
    monkeypatch.setattr(sys, "path", [str(Path.cwd())])
    monkeypatch.setenv("JAX_PLATFORMS", platforms)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert gpus.usable() == usable


@slow
def test_processes_share_out_the_cores():
    config = *ES, "+env.params.fault=tell", "seed=range(4)", *TWO_AT_ONCE
    with started(*config, JAX_NUM_CPU_DEVICES=None) as sweep:
        assert sweep.wait(240) == 0
    cores = sorted(os.sched_getaffinity(0))
    halves = cores[: max(len(cores) // 2, 1)], cores[len(cores) // 2 :]
    seen = sorted(path.read_text() for path in Path().glob("cores-*"))
    assert seen == sorted(f"{half} {len(half)}" for half in halves)


@slow
def test_a_process_that_is_killed_costs_no_other_job():
    with started(*ES, "+env.params.fault=die,none,tell,dawdle", *TWO_AT_ONCE) as sweep:
        assert sweep.wait(240) == 1
    log = Path("log").read_text()
    assert column(log, "status") == ["failed", "finished", "finished", "finished"]
    assert "killed" in column(log, "reason")[0]


@slow
def test_optuna_runs_trials_side_by_side():
    search = "sweeper=optuna", "hydra.sweeper.n_trials=4", "hydra.sweeper.n_jobs=2"
    with started(*ES, *search, "learner.es_lr=interval(0.01,0.1)", *TWO_AT_ONCE) as sweep:
        assert sweep.wait(240) == 0
    assert len({run.config["learner"]["es_lr"] for run in runs()}) == 4
    best = max(runs(), key=lambda run: run.summary["champion"]["return_mean"])
    assert f"es_lr={best.config['learner']['es_lr']}, in {best.path}" in Path("log").read_text()


@slow
def test_eight_jobs_at_once_on_an_empty_store_give_one_experiment():
    from trackers.stores import mlflow_runs

    at_once = "cluster=local", "hydra.launcher.n_jobs=8"
    with started(*ES, "seed=range(8)", "trackers=[mlflow]", "study=eight", *at_once) as sweep:
        assert sweep.wait(400) == 0
    stored = mlflow_runs()
    assert [(run.study, run.status, run.generations) for run in stored] == [
        ("eight", "finished", [1, 2])
    ] * 8
    assert len({run.raw.info.experiment_id for run in stored}) == 1
    assert sorted(run.raw.data.params["seed"] for run in stored) == list("01234567")


@slow
def test_runs_without_trackers_are_synced_from_elsewhere(monkeypatch):
    from trackers.stores import mlflow_runs, wandb_runs

    assert main(["train", "-m", *ES, "seed=0,1"]) == 0
    assert sorted(path.name for path in Path().iterdir()) == ["runs", "toy.py", "toys.py"]
    Path("laptop").mkdir()
    Path("runs").rename("laptop/copied")
    monkeypatch.chdir("laptop")
    assert main(["sync", "copied"]) == 0
    for stored in (mlflow_runs(), wandb_runs()):
        assert [(run.status, run.generations) for run in stored] == [("finished", [1, 2])] * 2
