"""The stages of dvc.yaml, under real DVC. The folder, the study and an arm have odd names."""

import json

import pandas as pd
import pytest
from study.projects import ODD, Project, shell_blocks, toy_checkout
from tiny import results
from trackers.stores import mlflow_runs, wandb_runs

from evosweep import InputError
from evosweep.study.configs import write_arms

LONG = {"generations": 80, "checkpoint": {"every": 10}}


@pytest.fixture(scope="module")
def reproduced(tmp_path_factory):
    project = toy_checkout(tmp_path_factory.mktemp("reproduced") / ODD)
    project.commit()
    assert project.repro() == {"compose", "train@pbt-0", f"train@{ODD}-0", "report", "publish"}
    project.commit()
    return project


@pytest.fixture
def project(reproduced, tmp_path):
    return reproduced.copy(tmp_path / ODD)


@pytest.fixture(scope="module")
def killed(reproduced, tmp_path_factory):
    """A project whose `dvc repro` was killed just after a run's first checkpoint."""
    project = reproduced.copy(tmp_path_factory.mktemp("killed") / ODD)
    with project.params() as params:
        params["arms"]["pbt"].update(LONG)
    project.kill_repro_when(lambda: any(project.root.glob("study/staging/*/checkpoints/[1-7]0")))
    assert not project.folder("pbt").exists()
    return project


def starts(run):
    return [attempt["resumed_from"] for attempt in run.manifest["attempts"]]


def run_id(run):
    return run.manifest["run_id"]


def test_a_second_repro_runs_nothing(reproduced):
    assert reproduced.repro() == set()
    assert reproduced.run("git", "status", "--porcelain") == ""


@pytest.mark.parametrize("seeds", [3, "0, 1, 2"])
def test_seeds_that_are_no_list_are_named(project, seeds):
    with project.params() as params:
        params["seeds"] = seeds
    assert "params-need-a-list-of-seeds" in project.run("dvc", "repro", status=255)


def test_names_stay_text(reproduced):
    run = reproduced.record(ODD)
    assert (run.config["study"], run.config["scheduler"]["name"]) == (ODD, "random")
    assert run.config["run_dir"] == f"study/runs/{ODD}/seed-0"
    assert run.manifest["dvc"]["stage"] == f"train@{ODD}-0"
    assert not list(reproduced.root.parent.rglob("oops"))


def test_metrics_and_plots_show_the_champions(project):
    shown = json.loads(project.run("dvc", "metrics", "show", "--json"))
    metrics = shown[""]["data"]["study/report/metrics.json"]["data"]
    for arm in ("pbt", ODD):
        [numbers] = metrics[arm].values()
        expected = project.record(arm).summary["champion"]["return_mean"]
        assert numbers["return_mean"] == pytest.approx(expected, rel=1e-5)

    [plot] = json.loads(project.run("dvc", "plots", "show", "--json"))["data"].popitem()[1]
    points = pd.DataFrame(plot["content"]["data"]["values"]).query("arm == 'pbt'")
    best = project.record("pbt").members.groupby("generation")["fitness"].max()
    assert points["mean"].astype(float).tolist() == pytest.approx(best.tolist())


@pytest.mark.parametrize(
    ("key", "arm"),
    [
        ("init_policy", {"init_policy": "earlier"}),
        ("scheduler.run", {"use": {"scheduler": "replay"}, "scheduler": {"run": "earlier"}}),
    ],
)
def test_a_run_that_an_arm_reads_must_be_a_dependency(project, monkeypatch, key, arm):
    monkeypatch.chdir(project.root)
    project.folder("pbt").rename("earlier")
    with project.params() as params:
        params["arms"] = {"one": arm}
    with pytest.raises(InputError, match=f"{key}: DVC would not notice an edit of earlier"):
        write_arms()
    project.edit("dvc.yaml", "compose.py,", "compose.py, earlier,")
    write_arms()
    assert (project.root / "study/configs/one.yaml").is_file()


@pytest.mark.slow
def test_editing_an_arm_retrains_only_that_arm(project):
    with project.params() as params:
        params["arms"]["pbt"]["scheduler"] = {"perturb_factor": 0.5}
    assert project.trains("train") == {"pbt-0"}
    assert project.record("pbt").config["scheduler"]["perturb_factor"] == 0.5


def test_a_new_seed_and_an_edit_of_conf_train_only_the_runs_that_they_touch(project):
    """One arm uses the edited scheduler, and none the edited learner or the report's code."""
    with project.params() as params:
        params["seeds"].append(7)
    project.edit("conf/scheduler/pbt.yaml", "perturb_factor: 0.2", "perturb_factor: 0.3")
    project.edit("conf/learner/ppo.yaml", "epochs: ", "epochs: 1")
    project.edit("src/evosweep/analysis/pages.py", "import ", "import  ")
    assert project.trains("report") == {"pbt-0", "pbt-7", f"{ODD}-7"}
    assert project.record("pbt", 7).config["seed"] == 7
    assert pd.read_csv(project.root / "study/report/comparison.csv")["seeds"].tolist() == [2, 2]
    changes = json.loads(project.run("dvc", "params", "diff", "--json"))
    assert list(changes.pop("params.yaml")) == ["seeds"]
    assert changes == {
        "study/configs/pbt.yaml": {
            "scheduler.perturb_factor": {"old": 0.2, "new": 0.3, "diff": pytest.approx(0.1)}
        }
    }


def test_a_clone_pulls_evaluates_and_publishes_to_new_trackers_without_training(
    project, tmp_path, monkeypatch
):
    project.run("dvc", "remote", "add", "--default", "shelf", tmp_path / "shelf")
    project.commit()
    project.run("dvc", "push")
    project.run("git", "clone", "--quiet", ".", tmp_path / "clone")
    clone = Project(tmp_path / "clone")
    clone.run("dvc", "pull")
    assert results(clone.folder("pbt")) == results(project.folder("pbt"))
    score = json.loads(
        clone.run("evosweep", "evaluate", clone.folder("pbt"), "--episodes", "5", "--json")
    )
    assert score["episodes"] == 5 and score["return_mean"] < 0

    with clone.params() as params:
        params.update(study=f"new {ODD}", trackers=["mlflow", "wandb"], wandb={"project": "other"})
    assert clone.repro() == {"compose", "publish"}

    monkeypatch.chdir(clone.root)
    page = (clone.root / "study/report/index.html").read_bytes()
    champions = [clone.record(arm).summary["champion"]["return_mean"] for arm in ("pbt", ODD)]
    for stored in (mlflow_runs(), wandb_runs()):
        assert [run.study for run in stored] == [f"new {ODD}"] * 3
        [summary] = [run for run in stored if not run.generations]
        assert summary.files["report/index.html"] == page
        runs = [run for run in stored if run is not summary]
        assert [run.generations for run in runs] == [[1, 2, 3, 4]] * 2
        assert sorted(run.latest["champion/return_mean"] for run in runs) == sorted(champions)


def test_a_killed_repro_resumes_and_force_retrains_to_the_same_bytes(killed, tmp_path):
    project = killed.copy(tmp_path / ODD)
    assert project.trains("train") == {"pbt-0"}
    resumed, before = project.record("pbt"), results(project.folder("pbt"))
    assert starts(resumed) in ([0, generation] for generation in range(10, 81, 10))

    assert project.trains("--force", "train@pbt-0") == {"pbt-0"}
    again = project.record("pbt")
    assert starts(again) == [0] and run_id(again) != run_id(resumed)
    assert results(project.folder("pbt")) == before
    assert not [path for path in project.root.glob("study/staging/*") if path.is_dir()]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        ("params.yaml", "episodes: 4", "episodes: 5"),
        ("examples/toy_envs.py", "position + 0.2", "position + 0.3"),
        ("src/evosweep/learners/es.py", "import jax\n", "import jax  # edited\n"),
    ],
    ids=["config", "environment", "package"],
)
def test_a_checkpoint_of_other_config_or_code_is_never_picked_up(killed, tmp_path, file, old, new):
    project = killed.copy(tmp_path / ODD)
    project.edit(file, old, new)
    assert project.trains("train") == {"pbt-0", f"{ODD}-0"}
    assert starts(project.record("pbt")) == [0]


@pytest.mark.slow
def test_force_gives_the_same_report(reproduced, project):
    assert project.trains("--force") == {"pbt-0", f"{ODD}-0"}
    for arm in ("pbt", ODD):
        assert run_id(project.record(arm)) != run_id(reproduced.record(arm))
        assert results(project.folder(arm)) == results(reproduced.folder(arm))
    for name in ("comparison.csv", "curves.csv", "metrics.json"):
        old, new = (each.root / "study/report" / name for each in (reproduced, project))
        assert old.read_bytes() == new.read_bytes()


@pytest.mark.slow
def test_an_experiment_in_the_workspace_retrains_what_it_sets(project):
    project.run("dvc", "exp", "run", "--name", "wide", "-S", "+arms.pbt.learner.sigma=5e-2")
    changed, other = project.record("pbt"), project.record(ODD)
    assert set(changed.members["hp.sigma"]) == {0.05}
    assert [run.manifest["dvc"]["experiment"] for run in (changed, other)] == ["wide", None]
    changes = json.loads(project.run("dvc", "params", "diff", "--json"))
    assert changes["params.yaml"]["arms.pbt.learner.sigma"]["new"] == 0.05
    assert "wide" in project.run("dvc", "exp", "list")


@pytest.mark.slow
def test_queued_experiments_land_in_the_projects_own_trackers(reproduced, tmp_path, monkeypatch):
    # DVC's queue hangs if the project's path holds a `#` or is not ASCII.
    project = reproduced.copy(tmp_path / "my study")
    with project.params() as params:
        params["trackers"] = ["mlflow", "wandb"]
    project.run("dvc", "exp", "run", "--queue", "-S", "+arms.pbt.generations=2,3")
    project.run("dvc", "exp", "run", "--run-all", seconds=240)

    monkeypatch.chdir(project.root)
    for stored in (mlflow_runs(), wandb_runs()):
        trained = [run for run in stored if run.generations]
        assert sorted(len(run.generations) for run in trained) == [2, 3, 4]
        assert all("policy/policy.json" in run.files for run in trained)
    names = project.run("dvc", "exp", "list", "--name-only").split()
    tags = {run.raw.data.tags.get("dvc.experiment") for run in mlflow_runs()}
    assert len(names) == 2 and tags == {*names, None}

    assert project.record("pbt").summary["generations"] == 4
    project.run("dvc", "exp", "apply", names[0])
    assert project.record("pbt").manifest["dvc"]["experiment"] == names[0]


@pytest.mark.slow
def test_an_arm_replays_another_and_follows_its_changes(project):
    def schedule(arm):
        return project.record(arm).schedule().filter(like="hp.").to_dict("list")

    replay = f"again {ODD}"
    with project.params() as params:
        params["replays"][replay] = {"of": "pbt", "population": 1}
    assert project.trains() == {f"{replay}-0"}
    first = schedule(replay)
    assert first == schedule("pbt") and project.record(replay).config["population"] == 1
    arms = pd.read_csv(project.root / "study/report/comparison.csv")["arm"]
    assert set(arms) == {"pbt", ODD, replay}

    with project.params() as params:
        params["arms"]["pbt"]["space"] = {"sigma": {"low": 0.2, "high": 0.3}}
    assert project.trains("replay") == {"pbt-0", f"{replay}-0"}
    assert schedule(replay) == schedule("pbt") != first

    with project.params() as params:
        params["replays"].clear()
    assert project.trains() == set()
    assert set(pd.read_csv(project.root / "study/report/comparison.csv")["arm"]) == {"pbt", ODD}


@pytest.mark.slow
def test_a_stage_refuses_code_that_was_edited_after_composing(project):
    project.edit("examples/toy_envs.py", "position + 0.2", "position + 0.3")
    output = project.run("dvc", "repro", "--force", "--single-item", "train@pbt-0", status=255)
    assert "examples.toy_envs.reach has changed since the compose stage ran" in output


@pytest.mark.slow
def test_runs_train_side_by_side_through_a_launcher(project, tmp_path):
    """The commands of docs/studies.md, with a launcher that waits until both runs have started."""
    launcher = tmp_path / "launch"
    launcher.write_text(
        'echo "$DVC_STAGE" >> launched\n'
        'while [ "$(wc -l < launched)" -lt 2 ]; do sleep 0.1; done\n'
        'exec "$@"\n'
    )
    with project.params() as params:
        params["seeds"] = [1]
    commands = shell_blocks("studies.md", "## On a cluster")[1]
    project.run("bash", "-euc", commands, EVOSWEEP_LAUNCHER=f"timeout 200 sh {launcher}")
    launched = (project.root / "launched").read_text().splitlines()
    assert sorted(launched) == sorted(["train@pbt-1", f"train@{ODD}-1"])
    assert project.repro() == set()
