import json
import re
import shlex
import sys
from pathlib import Path

import pytest
from clusters.machines import require
from sweeps.commands import ES, attempts, column, results, runs, train, training, wait_until

pytestmark = pytest.mark.slow

# Minutes in a job's first life, and seconds in its second or outside Slurm.
DAWDLING = [*ES, "+env.params.fault=dawdle", "generations=150"]
SLURM = ["cluster=slurm", "hydra.launcher.cpus_per_task=1", "hydra.launcher.mem_gb=1"]


def assert_resumed_exactly(run, reason, *config):
    (_, first), (resumed_from, last) = attempts(run)
    assert (first, last) == ("interrupted", "finished")
    assert 0 < resumed_from < 150
    logs = "".join(path.read_text() for path in Path().glob("**/*.out"))
    assert reason in logs
    assert "Traceback" not in logs

    straight = f"straight-{run.config['seed']}"
    assert train(*config, f"seed={run.config['seed']}", f"run_dir={straight}") == 0
    assert results(run.path) == results(straight)


def test_jobs_that_time_out_are_requeued_and_finish_as_if_they_had_not(slurm):
    limit = "hydra.launcher.timeout_min=2", "hydra.launcher.signal_delay_s=45"
    with slurm.train(*DAWDLING, *SLURM, *limit, "seed=0,1") as sweep:
        assert sweep.wait(400) == 0
    assert column(Path("log").read_text(), "status") == ["finished"] * 2
    for run in runs():
        assert_resumed_exactly(run, "this job is timed-out", *DAWDLING)


def test_a_job_of_two_tasks_is_one_run_and_outlives_preemption(slurm):
    config = *DAWDLING, "devices=2"
    with slurm.train(*config, *SLURM, "hydra.launcher.tasks_per_node=2") as sweep:
        wait_until(training(), sweep)
        # What Slurm does to a job that has to make room: SIGTERM, and back into the queue.
        slurm.run("scontrol", "requeue", slurm.run("squeue", "--noheader", "--format=%i").strip())
        assert sweep.wait(300) == 0
    [run] = runs()
    assert run.manifest["devices"]["processes"] == 2
    assert_resumed_exactly(run, "JOB REQUEUE", *config)


def test_a_failed_job_ends_no_other_and_gives_its_reason(slurm):
    with slurm.train(*ES, *SLURM, "+env.params.fault=raise,none") as sweep:
        assert sweep.wait(240) == 1
    assert column(Path("log").read_text(), "reason") == ["ZeroDivisionError: the toy is broken", ""]
    assert sorted(run.status for run in runs()) == ["failed", "finished"]


def test_the_manuals_own_script_requeues_itself_at_the_warning(slurm):
    manual = (Path(__file__).parents[2] / "docs/clusters.md").read_text()
    [script] = re.findall(r"```sh\n(#!/bin/bash\n.*?)```", manual, re.DOTALL)
    config = *DAWDLING, "devices=2"
    command = shlex.join([sys.executable, "-m", "evosweep", "train", *config])
    script = re.sub(r"#SBATCH --gpus.*\n", "", re.sub("evosweep train.*", command, script))
    Path("job.sh").write_text(script)

    smaller = "--nodes=1", "--ntasks-per-node=2", "--cpus-per-task=1", "--mem=1G"
    job = slurm.run("sbatch", "--parsable", *smaller, "job.sh").strip()
    slurm.wait_until(training())
    slurm.run("scancel", "--signal=USR1", job)
    slurm.wait_until(lambda: not slurm.run("squeue", "--noheader"))
    [run] = runs()
    assert_resumed_exactly(run, "Requeueing Slurm job", *config)


WARNED = """
import time
from pathlib import Path
from evosweep.run import signals

with signals.deferred():
    Path("began-$SLURM_ARRAY_TASK_ID-${SLURM_RESTART_COUNT:-0}").touch()
    while not signals.received():
        time.sleep(0.1)
"""


def test_a_task_of_an_array_requeues_only_itself(slurm):
    Path("job.sh").write_text(f"#!/bin/bash\nsrun {sys.executable} - <<END\n{WARNED}\nEND")
    array = slurm.run("sbatch", "--parsable", "--array=0-1", "--mem=1G", "job.sh").strip()
    slurm.wait_until(lambda: len(list(Path().glob("began-*"))) == 2)
    assert slurm.run("squeue", "--noheader", "--format=%A", f"--job={array}_1").strip() == array

    slurm.run("scancel", "--signal=USR1", f"{array}_1")
    slurm.wait_until(Path("began-1-1").exists)
    assert "Restarts=0" in slurm.run("scontrol", "show", "job", f"{array}_0")


GPUS = """
from evosweep.engine import gpus, slurm
print("".join(gpus.visible()[index] for index in slurm.own_gpus()))
"""


def test_the_tasks_of_a_node_each_get_their_own_gpus(slurm):
    for options, shares in {
        "--ntasks=4 --gpus-per-task=1": "0 1 2 3",
        "--ntasks=2 --gpus-per-task=2": "01 23",
        "--ntasks=4 --gpus-per-node=4": "0 1 2 3",
        "--ntasks=2 --gpus-per-node=4": "01 23",
        "--ntasks=2 --gpus-per-node=4 --gpu-bind=per_task:2": "01 23",
        "--ntasks=2 --gres=gpu:3": "0 1",
    }.items():
        printed = slurm.run("srun", *options.split(), "--mem=1G", sys.executable, "-c", GPUS)
        assert sorted(printed.split()) == shares.split(), options


def test_a_sweep_from_inside_an_allocation_gives_its_jobs_none_of_that(slurm):
    slurm.variables["SBATCH_COMMENT"] = slurm.variables["SBATCH_JOB_NAME"] = "the-users-own"
    sweep = [sys.executable, "-m", "evosweep", "train", *ES, "+env.params.fault=variables", *SLURM]
    slurm.run("srun", "--cpus-per-task=2", "--mem-per-cpu=1G", "--gpus=1", "--time=4", *sweep)
    seen = json.loads(Path("variables.json").read_text())
    assert not {"SLURM_MEM_PER_CPU", "SLURM_GPUS", "CUDA_VISIBLE_DEVICES"} & seen.keys()
    assert seen["SLURM_JOB_NAME"] == "the-users-own"


def test_a_command_in_a_shell_from_srun_is_one_process_unless_srun_starts_it_again(slurm):
    require("script")
    count = shlex.join(
        [sys.executable, "-c", "import evosweep.engine.hosts as h; print(h.wanted())"]
    )
    command = shlex.join([sys.executable, "-m", "evosweep", "train", *ES])
    Path("typed").write_text(f"{command} 2> log\nsrun --overlap -n 2 {count} > counts\nexit\n")
    shell = "srun --ntasks=4 --mem=2G --time=3 --pty bash --norc"
    slurm.run(
        "bash", "-c", f"(echo . ./typed; sleep 200) | script -qc '{shell}' /dev/null > screen &"
    )
    slurm.wait_until(
        lambda: Path("counts").exists() and Path("counts").read_text().count("\n") == 2
    )
    assert [run.status for run in runs()] == ["finished"]
    assert Path("counts").read_text().split() == ["2", "2"]


def test_a_task_says_whom_it_waits_for(slurm):
    command = shlex.join([sys.executable, "-m", "evosweep", "train", *ES])
    only_first = f"test $SLURM_PROCID = 1 || {command} 2> log"
    slurm.serve("srun", "--ntasks=2", "--mem=1G", "bash", "-c", only_first)
    slurm.wait_until(lambda: Path("log").exists() and "\n" in Path("log").read_text())
    assert re.match("Waiting .* all 2 tasks .* JAX_NUM_PROCESSES=1", Path("log").read_text())
