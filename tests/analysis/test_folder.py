"""A report replaces its own files, and no others."""

from pathlib import Path

import numpy as np
import pytest
from analysis.records import write_run

from evosweep.analysis import report
from evosweep.analysis.pages import SIGNATURE
from evosweep.cli.main import main
from evosweep.core.errors import InputError

OUT = Path("out")
OLD = {"a.csv": b"old", "figures/b.png": b"old", "figures/stale.png": b"old"}
NEW = {"a.csv": b"new", "figures/b.png": b"new", "c.csv": b"new"}


def write(files):
    report.check_folder(OUT)
    report.write_folder(OUT, SIGNATURE, files)


def held():
    files = (path for path in OUT.rglob("*") if path.is_file() and path.name != "index.html")
    return {path.relative_to(OUT).as_posix(): path.read_bytes() for path in files}


@pytest.mark.parametrize("name", ["comparison.csv", "figures"])
def test_the_command_refuses_a_file_of_the_user_s_by_name(name, capsys, tmp_path):
    run = write_run(tmp_path / "run", status="running", fitness=np.ones((0, 4)), generations=8)
    OUT.mkdir()
    (OUT / name).write_bytes(b"mine")
    assert main(["report", str(run), "--out", "out"]) == 2
    assert f"error: out/{name} " in capsys.readouterr().err
    assert list(OUT.iterdir()) == [OUT / name] and held() == {name: b"mine"}


@pytest.mark.parametrize("name", ["c.csv", "figures/b.png"], ids=["new", "edited"])
def test_a_file_of_the_user_s_beside_an_earlier_report_is_refused(name):
    write(OLD)
    (OUT / name).write_bytes(b"mine")
    with pytest.raises(InputError, match=f"out/{name} was not written by evosweep"):
        write(NEW)
    assert held() == OLD | {name: b"mine"}


def test_a_link_of_the_user_s_is_refused_even_if_it_leads_nowhere():
    OUT.mkdir()
    (OUT / "a.csv").symlink_to("nowhere")
    with pytest.raises(InputError, match=r"out/a\.csv"):
        write(NEW)


def test_a_stale_file_is_deleted_only_if_it_is_still_ours():
    write(OLD)
    (OUT / "figures/stale.png").write_bytes(b"mine")
    write(NEW)
    assert held() == NEW | {"figures/stale.png": b"mine"}


@pytest.mark.parametrize("before", ["nothing", "a report"])
@pytest.mark.parametrize("writes", range(5))
def test_a_report_that_was_cut_short_is_replaced(before, writes, monkeypatch):
    if before != "nothing":
        write(OLD)
    left, write_bytes = iter(range(writes)), report.write_bytes

    def write_or_die(path, content):
        if next(left, None) is None:
            raise KeyboardInterrupt
        write_bytes(path, content)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(report, "write_bytes", write_or_die)
        write(NEW)
    write({"a.csv": b"third"})
    assert held() == {"a.csv": b"third"}
