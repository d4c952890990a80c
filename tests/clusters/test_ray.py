import json
import signal
import sys
from pathlib import Path

import pytest
from clusters.machines import inside
from sweeps.commands import ENDLESS, ES, column, results, runs, train, training, wait_until
from trainers import climbing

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


NODES = f"""
import pathlib, sys, time
from ray.cluster_utils import Cluster

cluster, each = Cluster(), dict(node_ip_address="127.0.0.1", object_store_memory={OBJECT_STORE})
cluster.add_node(num_cpus=0, gcs_server_port=6379, include_dashboard=False, **each)
for _ in range(2):
    cluster.add_node(num_cpus=1, num_gpus=1, **each)
pathlib.Path(sys.argv[1]).touch()
time.sleep(3600)
"""


@pytest.fixture
def far_nodes(machine):
    """A head and two nodes, which see an empty folder in place of the project and its scratch."""
    machine.run(Path(sys.executable).with_name("ray"), "get-auth-token", "--generate")
    hidden, ready = 'mount -t tmpfs none "$PWD" && cd / && exec "$@"', machine.folder / "ready"
    machine.serve(
        "unshare", "--mount", "sh", "-c", hidden, "sh", sys.executable, "-c", NODES, ready
    )
    machine.wait_until(ready.exists)
    Path("scratch").mkdir()
    machine.variables.update(RAY_ADDRESS="127.0.0.1:6379", TMPDIR=Path("scratch").absolute())
    return machine


def test_a_trainer_needs_no_shared_disk_and_outlasts_kills_with_the_same_bytes(far_nodes):
    def workers():
        return far_nodes.run("sh", "-c", "grep -ls 'workers[.]serving' /proc/*/cmdline; :").split()

    faults = "+learner.params.fault=kill", "+learner.params.pause=0.02", "trainer.check=false"
    config = climbing.overrides("Faulty", *faults, "generations=30", "checkpoint.every=2")
    with far_nodes.train(*config, "cluster=ray", "run_dir=runs/ray") as command:
        wait_until(lambda: Path("runs/ray/checkpoints/2").exists() and workers(), command)
        inside(command).kill()
    far_nodes.wait_until(lambda: not workers() and not list(Path("scratch").glob("evosweep*")))
    with far_nodes.train(*config, "cluster=ray", "run_dir=runs/ray") as command:
        assert command.wait(240) == 0
    log = Path("log").read_text()
    assert "Using 2 worker(s) on Ray" in log and "Resuming after" in log
    far_nodes.wait_until(lambda: not workers())

    assert train(*config, "run_dir=here", "trainer.workers=1") == 0
    assert climbing.results("runs/ray") == climbing.results("here")
    assert runs()[0].members["failure"].str.contains("was killed").any()


def test_a_trainers_actors_get_gpus_and_one_that_is_lost_costs_one_member(far_nodes):
    config = "cluster=ray", "hydra.launcher.ray.remote.num_gpus=1", "trainer.check=false"
    with far_nodes.train(*climbing.overrides("Witness", *config, "study=gpus")) as command:
        assert command.wait(240) == 0
    [run] = runs("runs/gpus")
    assert set(run.members["train.gpu"]) == {0} and run.members["train.process"].nunique() == 2

    losing = climbing.overrides("Faulty", *config, "+learner.params.fault=kill_host")
    with far_nodes.train(*losing, "generations=2") as command:
        assert command.wait(240) == 0
    members = runs("runs/default")[0].members
    lost = members["failure"].str.contains("Ray lost the worker's actor")
    assert lost.any() and lost.equals(members["hp.gait"] == "run")
