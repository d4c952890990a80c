"""The README and the guides work when a reader follows them.

A page's blocks are run in order, in a folder that holds only `examples/`. A block with a `title` is
a file to write. One that follows a comment such as `<!-- needs a cluster -->` cannot run just
anywhere, so its commands are only checked here. `tests/clusters` runs the batch script, and
`tests/study` the tutorial.
"""

import re
import shlex
import shutil
import sys
from pathlib import Path
from typing import NamedTuple

import pytest
import yaml
from study.projects import REPOSITORY, Project, code_blocks

import evosweep
from evosweep.cli import main as cli
from evosweep.config.compose import compose
from evosweep.record.reader import find_runs

_NAVIGATION = yaml.safe_load((REPOSITORY / "mkdocs.yml").read_text())["nav"]
GUIDES = [
    page for part in _NAVIGATION if "Reference" not in part for page in next(iter(part.values()))
] + ["record.md"]
_TESTED_APART = "tutorial.md", "robot.md", "paper.md", "studies.md", "clusters.md"
_BLOCK = re.compile(
    r'^(?:<!-- needs (?P<needs>[^\n]*) -->\n)?```(?P<language>\w*)(?: title="(?P<file>[^"]*)")?\n'
    r"(?P<code>.*?)^```$",
    re.MULTILINE | re.DOTALL,
)

OUTCOMES = {
    "index.md": "push[0] < 0 < push[1]",
    "python.md": "run.summary['stopped_by'] == 'callback' and Path('fitness.png').is_file()",
    "migrating.md": "run.summary['stopped_by'] == 'stop.env_steps' and action in (0, 1)",
    "simulators.md": "done",
    "resuming.md": "'\"resumed_from\": 2' in Path('runs/first/manifest.json').read_text()",
    "forks.md": "run.summary['champion']['return_mean'] > 300 and Path('runs/wider').is_dir()",
    "trainers.md": "abs(champion.x - 3) < 0.5",
    "from-tune.md": "(model(images).argmax(-1) == labels)[1400:].float().mean() > 0.85",
    "robot.md": "thrust[0, 0] < 0 and Path('report/index.html').is_file()",
    "troubleshooting.md": "Path('report/index.html').is_file()",
    "tracking.md": "Path('mlflow.db').is_file() and any(Path('wandb').glob('offline-run-*'))",
    "report.md": "Path('report/comparison.csv').is_file() and Path('report-one').is_dir()",
    "policies.md": "(from_onnx == action).all() and (from_mlflow == action).all()",
}
"""What is true at the end of a page, in terms of its own variables and files."""


class Block(NamedTuple):
    needs: str | None
    language: str
    file: str | None
    code: str


def text_of(page):
    return (REPOSITORY / ("README.md" if page == "index.md" else f"docs/{page}")).read_text()


def blocks(page):
    return [Block(**found.groupdict()) for found in _BLOCK.finditer(text_of(page))]


def commands(code):
    """The arguments of each call of `evosweep`."""
    lines = re.findall(r"^(?:srun |\w+=\S+ )*evosweep (.*)", code.replace("\\\n", ""), re.MULTILINE)
    return [shlex.split(line, comments=True) for line in lines]


def write_files(page):
    for block in blocks(page):
        if block.file:
            Path(block.file).parent.mkdir(parents=True, exist_ok=True)
            Path(block.file).write_text(block.code)


def follow(page):
    """As one script, so that a block of Python can use the variables of an earlier one."""
    Path("examples").symlink_to(REPOSITORY / "examples")
    write_files(page)
    lines = ["import subprocess", "from pathlib import Path"]
    for block in blocks(page):
        if block.needs or block.file or block.code.startswith("make "):
            continue
        shell = f"subprocess.run(['bash', '-euc', {block.code!r}], check=True)"
        lines.append({"python": block.code, "sh": shell}[block.language])
    if page in OUTCOMES:
        lines.append(f"assert {OUTCOMES[page]}")
    Path("page.py").write_text("\n".join(lines))
    return Project(Path.cwd()).run(sys.executable, "page.py")


@pytest.mark.parametrize("page", GUIDES)
def test_a_guide_begins_with_an_example_and_its_commands_are_well_formed(page):
    first = blocks(page)[0]
    assert first.language in ("sh", "python") and not first.needs and not first.file

    in_prose = re.findall(r"`(?:\w+=\S+ )*(evosweep \S+ [^`]*[-=/][^`]*)`", text_of(page))
    for code in [*in_prose, *(block.code for block in blocks(page) if block.language == "sh")]:
        for arguments in commands(code):
            assert "--help" in arguments or cli._parse(arguments).run


def test_the_readme_names_targets_of_the_makefile():
    named = set(re.findall(r"(?:^|`|; )make ([\w-]+)", text_of("index.md"), re.MULTILINE))
    targets = re.findall(r"^([\w-]+):", (REPOSITORY / "Makefile").read_text(), re.MULTILINE)
    assert {"repro", "test"} <= named <= set(targets)


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in GUIDES if page not in _TESTED_APART])
def test_following_a_guide_finishes_its_runs(page):
    follow(page)
    assert {evosweep.load_run(folder).status for folder in find_runs(["."])} == {"finished"}


@pytest.mark.slow
def test_the_robot_keeps_after_its_fork_the_limit_that_it_broke_before():
    follow("robot.md")
    before = evosweep.load_run("runs/fast").summary["champion"]["metrics"]
    after = evosweep.evaluate("runs/frugal", episodes=1000)["metrics"]
    assert before["energy"] > 20 and after["energy"] <= 15
    assert min(before["delivered"], after["delivered"]) > 0.95


@pytest.mark.slow
def test_a_colleague_gets_the_papers_table_without_training():
    Project(Path.cwd()).run("bash", "-euc", "\n".join(code_blocks("paper.md")))
    table = Path("paper/study/report/comparison.tex").read_text()
    assert "single" in table and "search" in table
    assert Path("copy/study/report/comparison.tex").read_text() == table
    ours, theirs = (Project(Path(name).absolute()).records() for name in ("paper", "copy"))
    assert len(ours) == 10 and Path("copy/mlflow.db").is_file()
    for name, run in ours.items():
        assert theirs[name].manifest["attempts"] == run.manifest["attempts"]


@pytest.mark.slow
def test_the_sample_study_reproduces_and_the_guides_own_can_take_its_place():
    follow("studies.md")
    assert Path("my-study/study/report/index.html").is_file()

    shutil.copy("params.yaml", "my-study")
    plan = Project(Path("my-study").absolute()).plan()
    assert len(plan) == (1 + 2 + 1) * 2 * 3  # arms with their own grids, environments, seeds


@pytest.mark.slow
def test_the_commands_for_a_cluster_pass_a_dry_run():
    assert follow("clusters.md").count("runs/default/") == 3

    elsewhere = [x for block in blocks("clusters.md") if block.needs for x in commands(block.code)]
    assert elsewhere
    for arguments in elsewhere:
        cluster = [] if "cluster=ray" in arguments else ["cluster=ours"]
        assert " new " in Project(Path.cwd()).run("evosweep", *arguments, *cluster, "--dry-run")


@pytest.mark.slow
def test_the_presets_take_effect(capsys):
    write_files("config.md")
    wide = compose(["experiment=wide"])
    assert (wide["env"]["name"], wide["learner"]["hidden_sizes"]) == ("Acrobot-v1", [256, 256])

    write_files("sweeps.md")
    assert cli.main(["train", "experiment=search", "--cfg", "hydra", "-p", "hydra.sweeper"]) == 0
    sweeper = yaml.safe_load(capsys.readouterr().out)
    assert (sweeper["n_trials"], sweeper["params"]) == (12, {"learner.epochs": "range(2,9)"})
