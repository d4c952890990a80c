import json
import signal
import sys
from pathlib import Path

import pytest
from clusters.machines import inside
from sweeps.commands import ENDLESS, ES, column, results, runs, train, training, wait_until

pytestmark = pytest.mark.slow

OBJECT_STORE = 80_000_000  # Ray's least; left alone it takes a third of the memory
OWN_RAY = [
    "cluster=ray",
    f"hydra.launcher.ray.init.object_store_memory={OBJECT_STORE}",
    "+hydra.launcher.ray.init.num_cpus=2",
]


@pytest.fixture
def machine(machine):
    # Without this file Ray asks the clouds' metadata servers, even with usage statistics off.
    (machine.folder / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    machine.variables.update(
        HOME=machine.folder,
        RAY_TMPDIR=machine.folder,
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0,  # on any system, this keeps Ray to loopback
    )
    return machine


@pytest.fixture
def cluster(machine):
    """A running one, which counts a GPU that it does not have."""
    ray = Path(sys.executable).with_name("ray")
    machine.run(ray, "get-auth-token", "--generate")  # for this cluster alone, in its own home
    machine.serve(
        *(ray, "start", "--head", "--block", "--port=6379"),
        *("--node-ip-address=127.0.0.1", "--include-dashboard=false", "--disable-usage-stats"),
        *("--num-cpus=2", "--num-gpus=1", f"--object-store-memory={OBJECT_STORE}"),
    )
    machine.wait_until(lambda: list(machine.folder.glob("ray/ray_current_cluster")))
    machine.variables["RAY_ADDRESS"] = "127.0.0.1:6379"
    return machine


def test_jobs_get_the_commands_variables_and_only_their_own_part_of_a_gpu(cluster, monkeypatch):
    from trackers.stores import mlflow_runs

    def seen(*overrides, **variables):
        config = *ES, "cluster=ray", "+env.params.fault=variables", *overrides
        with cluster.train(*config, **variables) as sweep:
            assert sweep.wait(240) == 0
        return json.loads(Path("variables.json").read_text())

    secrets = {"MLFLOW_TRACKING_PASSWORD": "hunter2", "WANDB_API_KEY": "swordfish"}
    settings = {
        "MLFLOW_TRACKING_URI": "sqlite:///chosen.db",
        "XLA_FLAGS": "--xla_dump_hlo_as_text=0",
    }
    job = seen("trackers=[mlflow]", **secrets, **settings, JAX_ENABLE_X64=1, JAX_PLATFORMS=None)
    assert (secrets | settings).items() <= job.items() and job["x64"]
    assert (job["CUDA_VISIBLE_DEVICES"], job["JAX_PLATFORMS"]) == ("", "cpu")
    Path("variables.json").unlink()
    for file in (*Path().rglob("*"), *cluster.folder.rglob("*")):
        content = file.read_bytes() if file.is_file() else b""
        assert b"hunter2" not in content and b"swordfish" not in content, file
    monkeypatch.setenv("MLFLOW_TRACKING_URI", settings["MLFLOW_TRACKING_URI"])
    assert [run.status for run in mlflow_runs()] == ["finished"]

    job = seen("seed=1", "hydra.launcher.ray.remote.num_gpus=0.5")
    assert (job["CUDA_VISIBLE_DEVICES"], job["XLA_CLIENT_MEM_FRACTION"]) == ("0", "0.375")


def test_a_sweep_on_a_running_cluster_gives_the_results_of_a_plain_one(cluster):
    with cluster.train(*ES, "cluster=ray", "seed=range(3)") as sweep:
        assert sweep.wait(240) == 0
    assert "Connected to Ray cluster" in Path("log").read_text()

    assert train("-m", *ES, "seed=range(3)", "study=plain") == 0
    on_ray, plain = (
        [results(run.path) for run in runs(f"runs/{study}")] for study in ("default", "plain")
    )
    assert len(on_ray) == 3
    assert on_ray == plain


def test_a_sweep_carries_on_past_jobs_that_fail_or_die(machine):
    faults = "+env.params.fault=die,raise,diverge,none", "+hydra.launcher.ray.remote.max_retries=0"
    with machine.train(*ES, *OWN_RAY, *faults) as sweep:
        assert sweep.wait(240) == 1
    log = Path("log").read_text()
    assert "os.fork" not in log
    assert column(log, "status") == ["failed", "failed", "failed", "finished"]
    died, raised, _, _ = column(log, "reason")
    assert "killed" in died
    assert raised == "ZeroDivisionError: the toy is broken"


def test_a_signal_to_the_sweep_checkpoints_its_jobs(machine):
    with machine.train(*ES, *ENDLESS, *OWN_RAY, "seed=range(3)") as sweep:
        wait_until(training(2), sweep)
        inside(sweep).send_signal(signal.SIGTERM)
        assert sweep.wait(120) == 143
    assert [run.summary["reason"] for run in runs()] == ["stopped by SIGTERM"] * 2
    assert all(run.summary["generations"] == run.members["generation"].max() for run in runs())
