import re
import shlex
import sys
from pathlib import Path

import pytest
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
