"""`evosweep report` as a user runs it."""

import html
import posixpath
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from analysis.records import HOSTILE, write_arm, write_run
from hypothesis import given
from hypothesis import strategies as st

from evosweep.analysis.notebook import card_of
from evosweep.analysis.report import _stems, write_report
from evosweep.cli.main import main
from evosweep.record.reader import load_run


def contents(folder):
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def page(folder):
    return Path(folder, "index.html").read_text(encoding="utf-8")


def words(source):
    return html.unescape(re.sub("<[^>]*>", "", source))


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Two arms of two seeds and a failed run, and their report."""
    top = tmp_path_factory.mktemp("study")
    write_arm(top / "runs", "pbt", [480.0, 500], study=HOSTILE)
    write_arm(top / "runs", "other", [300.0, 410], scheduler=HOSTILE, study=HOSTILE)
    write_run(top / "runs" / "bad é & co", seed=2, status="failed", study=HOSTILE)
    assert main(["report", str(top / "runs"), "--out", str(top / "report")]) == 0
    return top


def test_a_comparison_has_its_files_and_links_to_them(study):
    files = contents(study / "report")
    figures = ("curves", "curves-seconds", "returns", "probabilities", "schedules")
    runs = ("pbt-s0", "pbt-s1", "other-s0", "other-s1", "bad-co")
    assert set(files) == {
        *("index.html", "comparison.csv", "comparison.md", "comparison.tex"),
        *("probabilities.csv", "curves.csv", "curves-seconds.csv", "metrics.json", "scores.json"),
        *(f"figures/{name}.{kind}" for name in figures for kind in ("png", "pdf")),
        *(f"pages/{name}.{kind}" for name in runs for kind in ("html", "csv")),
        "pages/charts.js",
    }
    links = {
        posixpath.normpath(posixpath.join(posixpath.dirname(name), link))
        for name, content in files.items()
        if name.endswith(".html")
        for link in re.findall(r'(?:href|src)="(?!data:|#)([^"]*)"', content.decode())
    }
    assert links == set(files)
    assert files["figures/curves.png"].startswith(b"\x89PNG")
    assert files["figures/curves.pdf"].startswith(b"%PDF")
    assert b"/Type3" not in files["figures/curves.pdf"]


def test_the_page_gives_the_result_and_its_caveats_with_names_as_text(study):
    source = page(study / "report")
    assert "<img src=x" not in source
    text = words(source)
    # An error of 10, times 12.71 for one degree of freedom and 38.17 for a long tail.
    assert "pbt has the highest mean, 490 [-19, 999]" in text
    assert "With 2 seeds, up to 78% of all runs" in text  # 0.22² = 0.05
    assert f"better than {HOSTILE}." in text
    assert "bad é & co (every member diverged)" in text


@pytest.mark.slow
def test_another_process_elsewhere_writes_the_same_bytes_without_jax(study, tmp_path):
    shutil.copytree(study / "runs", "moved")
    Path("matplotlibrc").write_text("font.size: 30\nsavefig.facecolor: red\n")
    script = (
        "import sys; from evosweep.cli.main import main;"
        "main(['report', 'moved', '--out', 'again']); assert 'jax' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
    assert contents(tmp_path / "again") == contents(study / "report")


def test_a_report_on_one_run_replaces_an_earlier_one_and_nothing_else(study, tmp_path):
    out = shutil.copytree(study / "report", tmp_path / "out")
    (out / "figures" / "mine.png").write_text("mine")
    fitness = np.indices((8, 4)).sum(axis=0) * 1.0
    fitness[2, 1] = np.nan
    run = write_run(tmp_path / "run", 123.0, fitness=fitness, evaluations={4: 5, 8: 9})
    before = contents(run)
    assert main(["report", "run", "--out", "out"]) == 0
    figures = {path.stem for path in (out / "figures").iterdir()}
    assert figures == {"fitness", "lineage", "hyperparameters", "mine"}
    assert not list((out / "pages").iterdir())
    assert "<dd>123" in page(out) and "Diverged members." in page(out)
    assert "ppo-pbt,CartPole-v1,1,8000,123," in (out / "comparison.csv").read_text()
    assert contents(run) == before


@pytest.mark.parametrize(
    ("fitness", "status"),
    [(np.ones((0, 4)), "running"), (np.full((1, 4), np.nan), "failed")],
    ids=["not started", "all diverged"],
)
def test_a_run_without_results_still_gets_a_page(tmp_path, fitness, status):
    run = write_run(tmp_path / "run", fitness=fitness, status=status, generations=8)
    write_report([run], tmp_path / "out")
    assert f"has done {len(fitness)} of 8 generations" in page("out")


def test_a_run_that_wants_no_number_of_generations_gets_a_page_and_a_card():
    run = write_run(Path("run"), fitness=np.ones((0, 4)), status="running", generations=None)
    assert "has done 0 generations" in write_report([run], Path("out")).read_text()
    assert ">0</td>" in card_of(load_run(run))


@given(st.lists(st.text("aA-_/ é.", min_size=1, max_size=3), unique=True))
def test_each_run_s_page_has_a_plain_name_of_its_own(names):
    stems = list(_stems(names).values())
    assert len(set(stems)) == len(names) and all(re.fullmatch("[a-z0-9_-]+", x) for x in stems)


@pytest.mark.parametrize("arms", [None, {Path("absent"): "ours"}])
def test_a_study_of_which_nothing_exists_still_gets_a_page(arms):
    write_report([Path("absent")], Path("out"), arms=arms)
    assert "No run has finished" in page("out") and "absent (there is no run" in words(page("out"))
    assert "there is no run in this folder" in Path("out/pages/absent.html").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("nowhere --out out", "nowhere is not a folder"),
        ("run site --out out", "no run at or below site"),
        ("damaged --out out", "members.parquet cannot be read"),
        ("run --out site/index.html", "index.html is not a folder"),
        ("run --out site/index.html/below", "index.html is not a folder"),
        ("run --out site", "is not an evosweep report"),
    ],
)
def test_bad_input_is_refused_and_nothing_is_lost(tmp_path, capsys, arguments, message):
    write_run(tmp_path / "run")
    (write_run(tmp_path / "damaged") / "members.parquet").write_text("cut short")
    Path("site").mkdir()
    Path("site/index.html").write_text("my home page")
    before = contents(tmp_path)
    assert main(["report", *arguments.split()]) == 2
    assert message in capsys.readouterr().err
    assert contents(tmp_path) == before
