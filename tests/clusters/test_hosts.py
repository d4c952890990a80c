import contextlib
import re
import signal
from pathlib import Path
from unittest import mock

import pytest
from clusters.machines import inside
from sweeps.commands import (
    ENDLESS,
    ERL,
    ES,
    PPO,
    SAC,
    attempts,
    results,
    runs,
    train,
    training,
    wait_until,
)

from evosweep import process
from evosweep.core.errors import InputError
from evosweep.engine import hosts
from evosweep.engine.slurm import own_gpus

slow = pytest.mark.slow

HALVING = """\
import evosweep

def update(rng, state, points, fitness, generation):
    better = (-fitness).argsort()[: max(len(points) // 2, 1)]
    return state, evosweep.Decision.unchanged(points).select(better)

def make():
    return evosweep.Scheduler(update=update)
"""


@contextlib.contextmanager
def two_processes(machine, *config, second=()):
    """Of two devices each. The second can be given more overrides."""
    variables = {
        "JAX_COORDINATOR_ADDRESS": "127.0.0.1:4321",
        "JAX_NUM_PROCESSES": 2,
        "JAX_NUM_CPU_DEVICES": 2,
    }
    with (
        machine.train(*config, log="log0", JAX_PROCESS_ID=0, **variables) as one,
        machine.train(*config, *second, log="log1", JAX_PROCESS_ID=1, **variables) as other,
    ):
        yield one, other


def exit_statuses(processes):
    return [one.wait(240) for one in processes]


@slow
@pytest.mark.parametrize(
    "config",
    [PPO, SAC, ERL, [*PPO, "devices_per_member=4"]],
    ids=["pbt-ppo", "pbt-sac", "erl", "a member across both"],
)
def test_two_processes_of_two_devices_give_what_one_of_four_gives(machine, config):
    config = *config, "devices=4", "generations=4", "eval.every=2"
    with two_processes(machine, *config) as processes:
        assert exit_statuses(processes) == [0, 0]
    [run] = runs()
    assert (run.manifest["devices"]["count"], run.manifest["devices"]["processes"]) == (4, 2)
    assert attempts(run) == [(0, "finished")]
    if run.config["scheduler"]["name"] == "pbt":
        assert (run.members["parent"] != run.members["member"]).any()

    assert train(*config, "run_dir=one") == 0
    assert results(run.path) == results("one")


@slow
@pytest.mark.parametrize("scheduler", ["branching", "custom"])
def test_a_population_changes_its_size_on_two_processes_as_on_one(machine, scheduler):
    config = [*PPO, f"scheduler={scheduler}", "devices=4", "population=4", "generations=40"]
    config += ["space.lr={low:1e-9,high:1e-8}", "warmup_generations=0"]
    if scheduler == "custom":
        Path("halving.py").write_text(HALVING)
        config += ["scheduler.factory=halving.make"]
    with two_processes(machine, *config) as processes:
        assert exit_statuses(processes) == [0, 0]
    [run] = runs()
    assert set(run.members.groupby("generation").size()) == {1, 2, 4}
    assert train(*config, "run_dir=one") == 0
    assert results(run.path) == results("one")


@slow
def test_a_signal_to_one_stops_both_and_only_the_first_tracks(machine):
    from trackers.stores import both

    with two_processes(machine, *ES, *ENDLESS, "devices=4", "trackers=[mlflow,wandb]") as processes:
        wait_until(training(), processes[0])
        inside(processes[1]).send_signal(signal.SIGTERM)
        assert exit_statuses(processes) == [143, 143]
    [run] = runs()
    assert run.summary["reason"] == "stopped by SIGTERM"
    assert run.summary["generations"] == run.members["generation"].max()
    for stored in both():
        assert stored.status == "interrupted"
        assert stored.generations == list(range(1, run.summary["generations"] + 1))


@slow
@pytest.mark.parametrize(
    ("lost", "how"),
    [(1, signal.SIGKILL), (0, signal.SIGKILL), (1, signal.SIGSTOP)],
    ids=["the second dies", "the first dies", "the second falls silent"],
)
def test_losing_a_process_ends_the_other_and_the_run_resumes(machine, lost, how):
    config = *ES, "devices=4", "checkpoint.every=50"
    with two_processes(machine, *config, "generations=1000000") as processes:
        wait_until(lambda: list(Path().glob("runs/*/*/checkpoints/100")), processes[0])
        inside(processes[lost]).send_signal(how)
        assert processes[1 - lost].wait(120) != 0
    log = Path(f"log{1 - lost}").read_text()
    # Ours if an exchange breaks off, and JAX's if its heartbeat notices first.
    assert re.search("lost contact with another process|another task died", log)
    assert "Traceback" not in log
    [run] = runs()
    assert run.status in ("failed", "interrupted")
    assert (kept := run.summary["generations"]) >= 50

    config = *config, f"generations={run.members['generation'].max() + 2}"
    with two_processes(machine, *config) as processes:
        assert exit_statuses(processes) == [0, 0]
    assert attempts(runs()[0])[-1][0] >= kept
    assert train(*config, "run_dir=straight") == 0
    assert results(run.path) == results("straight")


@slow
def test_processes_with_different_configs_are_refused(machine):
    with two_processes(machine, *ES, "devices=4", second=["seed=1"]) as processes:
        assert exit_statuses(processes) == [2, 2]
    assert "error: process 1 has another config" in Path("log0").read_text()
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"JAX_NUM_PROCESSES": "two"}, "JAX_NUM_PROCESSES: expected a whole number"),
        ({"JAX_PROCESS_ID": ""}, "JAX_PROCESS_ID: expected a whole number"),
        ({"JAX_PROCESS_ID": "2"}, "JAX_PROCESS_ID: expected less than JAX_NUM_PROCESSES=2"),
        ({"JAX_COORDINATOR_ADDRESS": "127.0.0.1"}, "JAX_COORDINATOR_ADDRESS: expected host:port"),
    ],
)
def test_a_mistake_in_the_variables_is_named_before_any_wait(
    variables, message, monkeypatch, capsys
):
    # No port, so that nothing can connect if a check is lost.
    usual = {
        "JAX_COORDINATOR_ADDRESS": "127.0.0.1:",
        "JAX_NUM_PROCESSES": "2",
        "JAX_PROCESS_ID": "0",
    }
    for name, value in (usual | variables).items():
        monkeypatch.setenv(name, value)
    assert train(*ES) == 2
    assert f"error: {message}" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("variables", "own"),
    [
        ({"CUDA_VISIBLE_DEVICES": "0", "SLURM_GPUS_PER_TASK": "1"}, [0]),
        ({"CUDA_VISIBLE_DEVICES": "0,1,2,3,4,5,6,7"}, [2, 3]),
        ({"CUDA_VISIBLE_DEVICES": "0,1", "JAX_LOCAL_DEVICE_IDS": "0"}, None),  # JAX reads that
        ({"CUDA_VISIBLE_DEVICES": ""}, None),
    ],
)
def test_jax_is_told_which_gpus_are_the_tasks(variables, own, monkeypatch, messages):
    step = {"SLURM_STEP_NUM_TASKS": "11", "SLURM_STEP_TASKS_PER_NODE": "4(x2),3"}
    monkeypatch.setattr("jax.distributed.initialize", initialize := mock.Mock())
    with process.restored(), process.variables(**step, **variables, SLURM_LOCALID="1"):
        hosts.join()
    assert initialize.call_args.kwargs["local_device_ids"] == own
    assert "all 11 tasks" in messages.text


def test_more_tasks_than_gpus_on_a_node_are_refused():
    step = {"SLURM_STEP_TASKS_PER_NODE": "4(x2),3", "CUDA_VISIBLE_DEVICES": "0,1,2"}
    with process.variables(**step, SLURM_NODEID="2", SLURM_LOCALID="2"):
        assert own_gpus() == [2]
    with process.variables(**step, SLURM_NODEID="1"), pytest.raises(InputError, match="4 tasks"):
        own_gpus()


def test_a_sweep_in_each_of_several_tasks_is_refused(monkeypatch, capsys):
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "2")
    assert train("-m", *ES, "seed=0,1") == 2
    assert "start a sweep once" in capsys.readouterr().err
