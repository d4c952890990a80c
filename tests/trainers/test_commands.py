"""The command line with a trainer: kills, signals, sweeps, trackers and reports."""

import os
import signal
from pathlib import Path

import psutil
import pytest
from sweeps.commands import attempts, column, runs, started, training, wait_until
from trainers.climbing import overrides, results
from workers.test_workers import eventually, has_ended

import evosweep
from evosweep.cli.main import main
from evosweep.record.files import read_tree

pytestmark = pytest.mark.slow

LONG = overrides("Climber", "+learner.params.pause=0.01", "generations=100", "checkpoint.every=3")


def generations():
    return evosweep.load_run(runs()[0].path).summary["generations"] if training()() else 0


def family_of(process):
    return [child.pid for child in psutil.Process(process.pid).children(recursive=True)]


def test_kills_and_signals_change_no_byte_and_leave_nothing_behind():
    scratch = Path("scratch").absolute()
    scratch.mkdir()
    for workers, number in ((2, signal.SIGKILL), (3, signal.SIGTERM), (1, signal.SIGKILL)):
        before = generations()
        with started(*LONG, f"trainer.workers={workers}", TMPDIR=scratch) as process:
            wait_until(lambda: generations() > before, process)  # noqa: B023
            family = family_of(process)
            # A cluster sends its warning to every process of a job.
            for pid in [process.pid, *(family if number == signal.SIGTERM else ())]:
                os.kill(pid, number)
            assert process.wait(60) == (143 if number == signal.SIGTERM else -9)
        assert len(family) > workers
        eventually(lambda: all(map(has_ended, family)) and not list(scratch.iterdir()))  # noqa: B023

    assert main(["train", *LONG]) == 0
    [run] = runs()
    assert [status for _, status in attempts(run)][1::2] == ["interrupted", "finished"]
    assert main(["train", *LONG, "run_dir=straight"]) == 0
    assert results(run.path) == results("straight")


def test_a_second_ctrl_c_ends_a_run_whose_members_hang():
    hanging = overrides("Faulty", "+learner.params.fault=hang", "trainer.check=false")
    with started(*hanging) as process:
        wait_until(lambda: list(Path().glob("hanging-*")), process)
        family = family_of(process)
        process.send_signal(signal.SIGINT)
        wait_until(lambda: "again" in Path("log").read_text(), process)
        eventually(lambda: process.send_signal(signal.SIGINT) or process.poll() is not None)
        assert process.returncode == 130
    eventually(lambda: all(map(has_ended, family)))


def test_every_scheduler_trains_it_and_the_report_compares_them(capsys):
    schedulers = "scheduler=pbt,pb2,mf_pbt,cso,random,fixed"
    sweep = overrides("Climber", "population=16", "trainer.check=false", schedulers)
    assert main(["train", "-m", *sweep]) == 0
    [searched] = [run for run in runs() if run.config["scheduler"]["name"] == "pbt"]
    replay = "scheduler=replay", f"scheduler.run={searched.path}", "run_dir=runs/replay"
    assert main(["train", *overrides("Climber", *replay)]) == 0
    replayed = evosweep.load_run("runs/replay").schedule()
    assert replayed.filter(like="hp.").equals(searched.schedule().filter(like="hp."))

    capsys.readouterr()
    assert main(["status"]) == 0
    assert column(capsys.readouterr().out, "status") == ["finished"] * 7
    assert main(["report", "runs", "--out", "report"]) == 0
    assert list(Path("report").rglob("schedules.png"))
    assert main(["evaluate", "runs/replay"]) == 0


def test_both_trackers_get_the_champions_folder_and_the_tracebacks():
    from trackers.stores import both

    run = evosweep.train(overrides("Faulty", "trackers=[mlflow,wandb]"))
    saved = read_tree(run.path / "policy")
    assert "trainer/deep/state.json" in saved
    best = run.members.groupby("generation")["fitness"].max()
    for stored in both():
        assert stored.status == "finished" and stored.series["fitness/max"] == list(best.items())
        assert all(stored.files[f"policy/{name}"] == content for name, content in saved.items())
        assert "ZeroDivisionError: it fell" in str(stored.tables["population"])
        assert stored.series["hp/gait/run"][0] == (1, (run.members["hp.gait"][:6] == "run").mean())
