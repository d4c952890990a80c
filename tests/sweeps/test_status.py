import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from analysis.records import write_run
from sweeps.commands import table

from evosweep.cli.main import main
from evosweep.record.files import locked, write_json
from evosweep.record.writer import Recorder


def begin(name, **config):
    record = Recorder(Path("runs", name))
    record.path.mkdir(parents=True)
    record.begin({"generations": 9, **config}, name=name, fingerprint="0", devices={})
    record.commit(4, 12_000)
    return record


def test_every_state_is_shown_with_its_reason(capsys):
    champion = {"return_mean": -151.25, "return_stderr": 8.3}
    champion |= {"fitness_mean": -151.25, "fitness_stderr": 8.3}
    summary = {"status": "finished", "generations": 9, "env_steps": 27_000, "champion": champion}
    write_json(begin("a").path / "summary.json", summary)
    begin("b [red]").stop("failed", "ValueError: two\nlines \x1b[2J")
    begin("c").stop("interrupted", "stopped by SIGTERM")
    begin("d")
    (begin("e").path / "summary.json").write_text("{")
    with locked(begin("f").path):
        assert main(["status"]) == 0
        rows = [tuple(row.values()) for row in table(capsys.readouterr().out)]
        assert main(["status", "runs/a", "--json"]) == 0

    assert rows.pop(4)[:2] == ("runs/e", "unreadable")
    assert rows == [
        ("runs/a", "finished", "9/9", "27,000", "100% of 9 generations", "-151.25 ± 8.3", ""),
        (
            "runs/b [red]",
            "failed",
            "4/9",
            "12,000",
            "44% of 9 generations",
            "",
            "ValueError: two lines  [2J",
        ),
        (
            "runs/c",
            "interrupted",
            "4/9",
            "12,000",
            "44% of 9 generations",
            "",
            "stopped by SIGTERM",
        ),
        ("runs/d", "interrupted", "4/9", "12,000", "44% of 9 generations", "", "killed"),
        ("runs/f", "running", "4/9", "12,000", "44% of 9 generations", "", ""),
    ]
    [listed] = json.loads(capsys.readouterr().out)
    assert listed == {
        **{"path": "runs/a", "status": "finished", "reason": None, **champion},
        **{"fitness": "return", "fitness_mean": -151.25, "fitness_stderr": 8.3},
        **{"generations": 9, "generations_wanted": 9, "env_steps": 27_000},
        **{"best_fitness": None, "leader": None, "seconds_left": None},
        "budget": {"name": "generations", "limit": 9, "spent": 9},
    }


def test_a_fitness_of_the_runs_own_is_shown_beside_its_return(capsys):
    champion = dict(fitness_mean=-0.5, fitness_stderr=0.1, return_mean=7.0, return_stderr=2.0)
    begin("a", fitness="-fuel used").stop("finished", "")
    summary = json.loads(Path("runs/a/summary.json").read_text())
    write_json(Path("runs/a/summary.json"), summary | {"champion": champion})
    assert main(["status"]) == 0
    [row] = table(capsys.readouterr().out)
    assert (row["fitness"], row["return"]) == ("-0.5 ± 0.1 (-fuel used)", "7 ± 2")


def test_a_run_that_is_being_continued_shows_no_score(capsys):
    begin("a").stop("interrupted", "")
    summary = json.loads(Path("runs/a/summary.json").read_text())
    earlier = {"champion": {"return_mean": 7.0}, "champion_generation": 2}
    write_json(Path("runs/a/summary.json"), summary | earlier)
    assert main(["status", "--json"]) == 0
    [row] = json.loads(capsys.readouterr().out)
    assert (row["generations"], row["return_mean"], row["fitness_mean"]) == (4, None, None)


def training(generations=50, **stop):
    """Five generations of 1,000 steps. The first took 62 s with compiling, and the others 2 s."""
    fitness = np.array([[1, 2], [7, np.inf], [3, 7.5], [np.nan, np.nan], [4, 5]])
    settings = dict(status="running", seconds=[62, 2, 2, 2, 2], generations=generations, stop=stop)
    return write_run(Path("runs/a"), fitness=fitness, **settings)


@pytest.mark.parametrize(
    ("limits", "spent", "left"),
    [
        ({}, "10% of 50 generations", "0:01:30"),
        ({"env_steps": 20_000}, "25% of 20,000 steps", "0:00:30"),
        ({"env_steps": 19_500, "generations": None}, "25% of 19,500 steps", "0:00:30"),
        ({"seconds": 100, "generations": None}, "70% of 0:01:40", "0:00:30"),
        ({"seconds": 200}, "10% of 50 generations", "0:01:30"),  # though 35% of these are spent
        ({"env_steps": 1e6, "seconds": 1e300}, "10% of 50 generations", "0:01:30"),
        ({"fitness": 100, "generations": None}, None, None),
    ],
)
def test_a_run_in_training_shows_its_leader_and_the_limit_that_will_end_it(
    limits, spent, left, capsys
):
    with locked(training(**limits)):
        assert main(["status"]) == 0
    [row] = table(capsys.readouterr().out)
    assert (row["best fitness"], row["leader"]) == ("7.5", "member 1 of generation 3")
    assert (row.get("budget spent"), row.get("time left")) == (spent, left)


def test_only_a_run_that_is_training_counts_what_no_checkpoint_holds(capsys):
    def seen():
        assert main(["status", "--json"]) == 0
        [row] = json.loads(capsys.readouterr().out)
        return row["generations"], row["env_steps"], row["budget"]["spent"], row["seconds_left"]

    Recorder(run := training()).commit(3, 3000)
    assert seen() == (3, 3000, 3, 47 * 2)
    with locked(run):
        assert seen() == (5, 5000, 5, 45 * 2)


def test_a_finished_run_is_led_by_its_champion_and_has_no_time_left(capsys):
    write_run(Path("runs/a"), 70.0, champion={"member": 2, "generation": 6})
    (write_run(Path("runs/b")) / "members.parquet").write_text("cut short")
    assert main(["status", "--json"]) == 0
    whole, damaged = json.loads(capsys.readouterr().out)
    assert (whole["best_fitness"], whole["seconds_left"]) == (73, None)
    assert whole["leader"] == {"member": 2, "generation": 6}
    assert damaged["status"] == "unreadable" and damaged.keys() == whole.keys()


def test_no_runs_is_no_error_but_no_folder_is(capsys):
    assert main(["status", "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == []
    assert main(["status", "rusn"]) == 2
    assert "rusn" in capsys.readouterr().err


def test_status_loads_nothing_heavy_but_what_reads_a_run_s_tables():
    def loaded():
        code = "from evosweep.cli.main import main; main(['status']); print(*sys.modules)"
        command = [sys.executable, "-c", f"import sys; {code}"]
        words = set(subprocess.check_output(command, text=True).split())
        assert "runs/b" in words
        return words & {"jax", "pandas", "pyarrow", "hydra", "mlflow", "wandb"}

    begin("b")
    assert not loaded()
    training()
    assert loaded() == {"pandas", "pyarrow"}
