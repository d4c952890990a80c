import json
import subprocess
import sys
from pathlib import Path

from sweeps.commands import table

from evosweep.cli.main import main
from evosweep.record.files import write_json
from evosweep.record.lock import locked
from evosweep.record.writer import Recorder


def begin(name, **config):
    record = Recorder(Path("runs", name))
    record.path.mkdir(parents=True)
    record.begin({"generations": 9, **config}, name=name, fingerprint="0", devices={})
    record.commit(4, 12_000)
    return record


def test_every_state_is_shown_with_its_reason(capsys):
    champion = {"return_mean": -151.25, "return_stderr": 8.3}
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
        ("runs/a", "finished", "9/9", "27,000", "-151.25 ± 8.3", ""),
        ("runs/b [red]", "failed", "4/9", "12,000", "", "ValueError: two lines  [2J"),
        ("runs/c", "interrupted", "4/9", "12,000", "", "stopped by SIGTERM"),
        ("runs/d", "interrupted", "4/9", "12,000", "", "killed"),
        ("runs/f", "running", "4/9", "12,000", "", ""),
    ]
    [listed] = json.loads(capsys.readouterr().out)
    assert listed == {
        **{"path": "runs/a", "status": "finished", "reason": None, **champion},
        **{"fitness": "return", "fitness_mean": -151.25, "fitness_stderr": 8.3},
        **{"generations": 9, "generations_wanted": 9, "env_steps": 27_000},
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


def test_no_runs_is_no_error_but_no_folder_is(capsys):
    assert main(["status", "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == []
    assert main(["status", "rusn"]) == 2
    assert "rusn" in capsys.readouterr().err


def test_status_loads_nothing_heavy():
    begin("a")
    code = "import sys; from evosweep.cli.main import main; main(['status']); print(*sys.modules)"
    words = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "runs/a" in words
    assert not {"jax", "pandas", "pyarrow", "hydra", "mlflow", "wandb"} & set(words)
