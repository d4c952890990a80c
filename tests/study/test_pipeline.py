"""The stages of dvc.yaml, under real DVC. The folder, the study and an arm have odd names."""

import csv
import io
import json
import shutil

import pandas as pd
import pytest
from study.projects import (
    COMMON,
    ODD,
    READER,
    REPOSITORY,
    Project,
    starts,
    toy_checkout,
    toy_project,
)
from tiny import results
from trackers.stores import mlflow_runs, wandb_runs

from evosweep.record.identity import RESULTS

LONG = {"generations": 400, "checkpoint": {"every": 10}}
PBT, READS = "pbt/seed-0", f"{ODD}/seed-0"
COMMENTED = "def plain(env):", 'def plain(\n    env,\n):  # why\n    """What."""'
INCIDENTAL = {"checkpoint": {"every": 1, "keep": 3}, "eval": {"every": 1, "episodes": 4}}
BOTH_TRAINED = {PBT: "trained", READS: "trained"}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    project = toy_project(tmp_path_factory.mktemp("trained") / ODD)
    assert project.work("train") == BOTH_TRAINED
    project.commit()
    return project


@pytest.fixture
def project(trained, tmp_path):
    return trained.copy(tmp_path / ODD)


@pytest.fixture(scope="module")
def reported(trained, tmp_path_factory):
    project = trained.copy(tmp_path_factory.mktemp("reported") / ODD)
    assert project.repro() == {"report", "publish"}
    project.commit()
    return project


@pytest.fixture(scope="module")
def killed(trained, tmp_path_factory):
    """A project whose `dvc repro` was killed just after the first checkpoint of a longer run."""
    project = trained.copy(tmp_path_factory.mktemp("killed") / ODD)
    with project.params() as params:
        params["arms"] = {"pbt": LONG}
    project.kill_repro_when(lambda: any(project.root.glob("study/staging/*/checkpoints/[1-9]0")))
    assert not project.folder("pbt").exists()
    return project


def run_id(run):
    return run.manifest["run_id"]


def table(project, name="comparison.csv"):
    return pd.read_csv(project.root / "study/report" / name)


def upgrade(folder, results_version):
    """Installs a later evosweep there, and returns the variables that put it first."""
    package = shutil.copytree(REPOSITORY / "src/evosweep", folder / "evosweep")
    shutil.copytree(REPOSITORY / "conf", package / "conf")
    Project(package).edit(
        "record/identity.py", f"RESULTS = {RESULTS}", f"RESULTS = {results_version}"
    )
    (metadata := folder / "evosweep-99.0.dist-info/METADATA").parent.mkdir()
    metadata.write_text("Name: evosweep\nVersion: 99.0\n")
    return {"PYTHONPATH": str(folder)}


@pytest.mark.slow
def test_a_renamed_arm_with_edited_comments_and_more_generations_is_only_continued(tmp_path):
    project = toy_project(tmp_path / ODD, arms={ODD: READER})
    assert project.work("train") == {READS: "trained"}
    before = project.record(ODD)
    assert (before.config["study"], before.config["run_dir"]) == (ODD, f"study/runs/{READS}")
    assert before.manifest["dvc"]["stage"] == f"train@{ODD}-0"
    assert not list(tmp_path.rglob("oops"))

    project.edit("tasks/toy.py", *COMMENTED)
    with project.params() as params:
        params["arms"] = {"renamed": READER | INCIDENTAL | {"generations": 6}}
    assert project.work("train") == {"renamed/seed-0": "continued"}
    after = project.record("renamed")
    assert starts(after) == [0, 4] and run_id(after) == run_id(before)
    pd.testing.assert_frame_equal(after.members[:16], before.members)
    pd.testing.assert_frame_equal(after.timings[:4], before.timings)


@pytest.mark.slow
def test_a_second_repro_runs_nothing(reported):
    assert reported.repro() == set()
    assert reported.run("git", "status", "--porcelain") == ""
    assert {action for action, _ in reported.plan().values()} == {"up to date"}


@pytest.mark.slow
def test_edits_that_change_no_result_train_nothing(project):
    project.edit("tasks/toy.py", *COMMENTED)
    with project.params() as params:
        params["common"].update(INCIDENTAL)
    assert project.repro("train") == set()
    with project.params() as params:
        params["arms"]["renamed"] = params["arms"].pop(ODD)
    assert project.work("train") == {}
    assert results(project.folder("renamed")) == results(project.folder(ODD))


@pytest.mark.slow
def test_a_continued_or_rescored_run_has_the_bytes_of_an_unbroken_one(tmp_path):
    """TD3 brings a replay buffer and `auto` defaults. It also anneals, and names its fitness."""
    common = COMMON | {
        "use": COMMON["use"] | {"learner": "td3"},
        "env": {"factory": "tasks.toy_envs.ledger"},
        "learner": dict(
            num_envs=4, batch_size=8, buffer_size=64, prefill_steps=16, hidden_sizes=[4]
        ),
        **dict(space={}, fitness="push", anneal={"lr": 0.1}, anneal_generations=5),
    }
    project = toy_project(tmp_path / "project", common=common, arms={"pbt": {}})
    shutil.copy(REPOSITORY / "tests/toy_envs.py", project.root / "tasks")
    assert project.work("train") == {PBT: "trained"}
    with project.params() as params:
        params["common"]["generations"] = 7
    assert project.work("train") == {PBT: "continued"}
    continued = results(project.folder("pbt"))
    assert project.work("--force", "--single-item", "train") == {PBT: "trained"}
    assert results(project.folder("pbt")) == continued

    project.run("evosweep", "study", "clean")  # scoring needs no checkpoint
    with project.params() as params:
        params["common"]["eval"]["episodes"] = 9
    assert project.work("train") == {PBT: "scored"}
    scored = project.record("pbt").summary
    assert scored["champion"]["episodes"] == 9
    assert scored["champion"]["fitness_mean"] == pytest.approx(-scored["champion"]["return_mean"])
    assert project.work("--force", "--single-item", "train") == {PBT: "trained"}
    assert project.record("pbt").summary == scored


@pytest.mark.slow
@pytest.mark.parametrize("folder", ["tasks", "data"], ids=["a dependency", "elsewhere"])
def test_an_edited_data_file_retrains_the_arms_that_read_it(project, folder):
    if folder != "tasks":
        (project.root / folder).mkdir()
        (project.root / "tasks/peak.json").rename(project.root / folder / "peak.json")
        project.edit("tasks/toy.py", "tasks/peak.json", f"{folder}/peak.json")
        project.repro("train")
    project.edit(f"{folder}/peak.json", "50", "0.5")
    assert project.work("train") == {READS: "trained"}
    assert project.record(ODD).summary["champion"]["return_mean"] == 0.5


@pytest.mark.slow
def test_an_upgrade_is_noticed_and_retrains_only_if_the_release_says_so(reported, tmp_path):
    project = reported.copy(tmp_path / ODD)
    alike = upgrade(tmp_path / "alike", RESULTS)
    assert project.work(**alike) == {}
    with project.params() as params:
        params["arms"]["new"] = {"population": 2}
    assert project.work(**alike) == {"new/seed-0": "trained"}
    assert table(project)["flags"].str.contains("mixed versions").all()
    assert "and 99.0 (new)" in (project.root / "study/report/index.html").read_text()

    other = upgrade(tmp_path / "other", RESULTS + 1)
    assert project.work(**other) == BOTH_TRAINED | {"new/seed-0": "trained"}
    assert not table(project)["flags"].str.contains("mixed versions").any()


@pytest.mark.slow
def test_in_this_repository_an_edit_of_the_traced_code_retrains(tmp_path):
    project = toy_checkout(tmp_path / "checkout", arms={"pbt": {}})
    project.commit()
    assert project.work("train") == {PBT: "trained"}
    project.edit("src/evosweep/analysis/pages.py", "\nimport ", "\nimport os\nimport ")
    project.edit("src/evosweep/engine/loop.py", "\nimport time\n", "\nimport time  # a clock\n")
    assert project.repro("train") == set()
    project.edit("src/evosweep/core/learner.py", "x, jnp.nan), scores", "x, jnp.inf), scores")
    assert project.work("train") == {PBT: "trained"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("key", "value", "named"),
    [
        ("arms", {}, "arms: a study needs at least one"),
        ("replays", None, "'replays'"),
    ],
)
def test_a_section_that_dvc_reads_first_is_named(project, key, value, named):
    with project.params() as params:
        params[key] = value
    assert named in project.run("dvc", "repro", status=255)


@pytest.mark.slow
def test_metrics_and_plots_show_the_champions(reported):
    shown = json.loads(reported.run("dvc", "metrics", "show", "--json"))
    metrics = shown[""]["data"]["study/report/scores.json"]["data"]
    for arm in ("pbt", ODD):
        [numbers] = metrics[arm].values()
        expected = reported.record(arm).summary["champion"]["return_mean"]
        assert numbers["return_mean"] == pytest.approx(expected, rel=1e-5)

    [plot] = json.loads(reported.run("dvc", "plots", "show", "--json"))["data"].popitem()[1]
    points = pd.DataFrame(plot["content"]["data"]["values"]).query("arm == 'pbt'")
    evaluated = reported.record("pbt").evaluations["return_mean"]
    assert points["mean"].astype(float).tolist() == pytest.approx(evaluated.tolist(), rel=1e-5)


@pytest.mark.slow
def test_a_new_seed_and_an_edit_of_conf_train_only_the_runs_that_they_touch(project):
    with project.params() as params:
        params["seeds"].append(7)
    shutil.copytree(REPOSITORY / "conf/scheduler", project.root / "conf/scheduler")
    project.edit("conf/scheduler/pbt.yaml", "perturb_factor: 0.2", "perturb_factor: 0.3")
    assert project.plan()[PBT] == ("train", "scheduler.perturb_factor 0.2 → 0.3")
    assert project.work() == dict.fromkeys([PBT, "pbt/seed-7", f"{ODD}/seed-7"], "trained")
    assert project.record("pbt", 7).config["seed"] == 7
    assert table(project)["seeds"].tolist() == [2, 2]


@pytest.mark.slow
def test_a_clone_publishes_renames_and_scores_but_cannot_continue(reported, tmp_path, monkeypatch):
    project = reported.copy(tmp_path / ODD)
    project.run("dvc", "remote", "add", "--default", "shelf", tmp_path / "shelf")
    project.commit()
    project.run("dvc", "push")
    project.run("git", "clone", "--quiet", ".", tmp_path / "clone")
    clone = Project(tmp_path / "clone")
    clone.run("dvc", "pull")
    assert results(clone.folder("pbt")) == results(project.folder("pbt"))

    with clone.params() as params:
        params.update(study=f"new {ODD}", trackers=["mlflow", "wandb"], wandb={"project": "other"})
    assert clone.repro() == {"publish"}
    monkeypatch.chdir(clone.root)
    page = (clone.root / "study/report/index.html").read_bytes()
    champions = [clone.record(arm).summary["champion"]["return_mean"] for arm in ("pbt", ODD)]
    for stored in (mlflow_runs(), wandb_runs()):
        assert [run.study for run in stored] == [f"new {ODD}"] * 3
        [summary] = [run for run in stored if not run.generations]
        assert summary.page == page
        runs = [run for run in stored if run is not summary]
        assert [run.generations for run in runs] == [[1, 2, 3, 4]] * 2
        assert sorted(run.latest["champion/return_mean"] for run in runs) == sorted(champions)

    with clone.params() as params:
        params["trackers"] = []
        params["arms"] = {"pbt": {"generations": 6}, "renamed": READER | {"eval.episodes": 5}}
    why = "there is no checkpoint of generation 4 here, so it starts again"
    assert clone.plan()[PBT] == ("train", why)
    assert clone.work("train") == {PBT: "trained", "renamed/seed-0": "scored"}


@pytest.mark.slow
def test_a_clone_continues_the_runs_whose_checkpoints_were_pushed(project, tmp_path):
    with project.params() as params:
        params.update(push_checkpoints=True, arms={"pbt": {}})
    assert project.work("train") == {}
    project.run("dvc", "remote", "add", "--default", "shelf", tmp_path / "shelf")
    project.commit()
    project.run("dvc", "push", "train")
    project.run("git", "clone", "--quiet", ".", tmp_path / "clone")
    clone = Project(tmp_path / "clone")
    clone.run("dvc", "pull", "train")
    for each in (project, clone):
        with each.params() as params:
            params["arms"]["pbt"]["generations"] = 6
        assert each.work("train") == {PBT: "continued"}
    assert starts(clone.record("pbt")) == [0, 4]
    assert results(clone.folder("pbt")) == results(project.folder("pbt"))


@pytest.mark.slow
def test_a_setting_that_comes_back_brings_its_run_and_checkpoint_back(project):
    before = project.record("pbt")
    for population in (2, 4):
        with project.params() as params:
            params["arms"] = {"pbt": {"population": population}}
        project.repro("train")
    assert project.record("pbt").manifest == before.manifest
    with project.params() as params:
        params["arms"]["pbt"]["generations"] = 5
    assert project.work("train") == {PBT: "continued"}


@pytest.mark.slow
def test_trackers_follow_a_run_that_is_renamed_and_continued(project, monkeypatch):
    with project.params() as params:
        params.update(trackers=["mlflow", "wandb"], arms={"pbt": {}})
    project.repro()
    with project.params() as params:
        params["arms"] = {"renamed": {"generations": 6}}
    assert project.work() == {"renamed/seed-0": "continued"}
    monkeypatch.chdir(project.root)
    champion = project.record("renamed").summary["champion"]["return_mean"]
    for stored in (mlflow_runs(), wandb_runs()):
        [run] = [run for run in stored if run.generations]
        assert run.generations == [1, 2, 3, 4, 5, 6]
        assert run.latest["champion/return_mean"] == champion


@pytest.mark.slow
def test_a_killed_repro_resumes_and_force_retrains_to_the_same_bytes(killed, tmp_path):
    project = killed.copy(tmp_path / ODD)
    assert project.plan()[PBT][0] == "resume"
    project.repro("train")
    resumed, before = project.record("pbt"), results(project.folder("pbt"))
    assert starts(resumed) in ([0, 4, generation] for generation in range(10, 401, 10))

    assert project.work("--force", "train") == {PBT: "trained"}
    assert starts(project.record("pbt")) == [0]
    assert results(project.folder("pbt")) == before
    assert not list(project.root.glob("study/staging/**/manifest.json"))


@pytest.mark.slow
def test_a_checkpoint_of_other_code_is_never_picked_up(killed, tmp_path):
    project = killed.copy(tmp_path / ODD)
    project.edit("tasks/toy.py", "peak=100.0", "peak=101.0")
    project.repro("train")
    assert starts(project.record("pbt")) == [0]


@pytest.mark.slow
def test_force_gives_the_same_report(reported, tmp_path):
    project = reported.copy(tmp_path / ODD)
    assert project.work("--force") == BOTH_TRAINED
    for name in ("curves.csv", "scores.json"):
        old, new = (each.root / "study/report" / name for each in (reported, project))
        assert old.read_bytes() == new.read_bytes()
    old, new = (
        table(each, "comparison.csv").drop(columns="seconds") for each in (reported, project)
    )
    assert old.equals(new)


@pytest.mark.slow
def test_an_experiment_retrains_what_it_sets_and_shows_only_what_the_user_wrote(reported, tmp_path):
    project, setting = reported.copy(tmp_path / ODD), "arms.pbt.space.rate.low"
    work = project.work_of(lambda: project.run("dvc", "exp", "run", "-S", f"+{setting}=5e-2"))
    assert work == {PBT: "trained"}
    assert project.record("pbt").config["space"]["rate"]["low"] == 0.05
    changes = json.loads(project.run("dvc", "params", "diff", "--json"))
    assert changes == {"params.yaml": {setting: {"old": None, "new": 0.05}}}

    columns = next(csv.reader(io.StringIO(project.run("dvc", "exp", "show", "--csv"))))
    assert setting in columns and sum(name.endswith("return_mean") for name in columns) == 2
    assert not [name for name in columns if "perturb_factor" in name or "_low" in name]


@pytest.mark.slow
def test_queued_experiments_continue_apart_and_land_in_the_projects_trackers(
    reported, tmp_path, monkeypatch
):
    # DVC's queue hangs if the project's path holds a `#` or is not ASCII.
    project = reported.copy(tmp_path / "my study")
    with project.params() as params:
        params["trackers"] = ["mlflow", "wandb"]
    project.run("dvc", "exp", "run", "--queue", "-S", "+arms.pbt.generations=5,6")
    project.run("dvc", "exp", "run", "--run-all", seconds=400)

    monkeypatch.chdir(project.root)
    for stored in (mlflow_runs(), wandb_runs()):
        runs = [run for run in stored if run.generations]
        assert sorted(len(run.generations) for run in runs) == [4, 5, 6]
    assert project.record("pbt").summary["generations"] == 4
    names = project.run("dvc", "exp", "list", "--name-only").split()
    assert len(names) == 2
    for name in names:
        project.run("dvc", "exp", "apply", name)
        run = project.record("pbt")
        assert run.manifest["dvc"]["experiment"] == name and starts(run) == [0, 4]


@pytest.mark.slow
def test_an_arm_forks_another_and_follows_its_changes(project):
    with project.params() as params:
        params["forks"] = {f"on {ODD}": {"of": "pbt", "population": 2, "generations": 6}}
    assert project.work() == {f"on {ODD}/seed-0": "trained"}
    assert set(table(project)["arm"]) == {"pbt", ODD, f"on {ODD}"}
    with project.params() as params:
        params["arms"]["pbt"]["space"] = {"rate": {"low": 2, "high": 3}}
    trained = project.work_of(lambda: project.run("evosweep", "study", "run"))
    assert trained == dict.fromkeys([PBT, f"on {ODD}/seed-0"], "trained")
    assert project.record(f"on {ODD}").members["hp.rate"].min() >= 2


@pytest.mark.slow
def test_arms_replay_and_confirm_another_and_follow_its_changes(project):
    def schedule(*run):
        return project.record(*run).schedule()["hp.rate"].tolist()

    replay, fresh = f"again {ODD}", f"fresh {ODD}"
    taking = dict.fromkeys([f"{replay}/seed-0", f"{fresh}/seed-1000"], "trained")
    with project.params() as params:
        params["replays"] = {replay: {"of": "pbt", "population": 1}}
        params["confirm"] = {fresh: {"of": "pbt", "take": "schedule"}}
    assert project.work() == taking
    first = schedule("pbt")
    assert schedule(replay) == schedule(fresh, 1000) == first
    assert set(table(project)["arm"]) == {"pbt", ODD, replay, fresh}

    with project.params() as params:
        params["arms"]["pbt"]["space"] = {"rate": {"low": 2, "high": 3}}
    assert project.work("replay", "confirm") == taking | {PBT: "trained"}
    assert schedule(replay) == schedule(fresh, 1000) == schedule("pbt") != first

    with project.params() as params:
        del params["replays"], params["confirm"]
    assert project.work() == {}
    assert set(table(project)["arm"]) == {"pbt", ODD}


@pytest.mark.slow
def test_a_grid_is_reported_over_its_environments_and_grows_by_only_its_new_runs(tmp_path):
    arms = {"slow": {}, "fast": {"space": {"rate": {"low": 2, "high": 3}}}}
    project = toy_project(tmp_path / ODD, arms=arms, grid={"env.params.steps": [1]})
    assert len(project.work("train")) == 2
    with project.params() as params:
        params["grid"]["env.params.steps"].append(2)
    assert project.work() == {f"{arm}/seed-0/env.params.steps=2": "trained" for arm in arms}
    assert len(table(project)) == 4
    normalized = table(project, "normalized.csv").set_index("arm").filter(like="iqm").iloc[:, 0]
    assert normalized.to_dict() == {"fast": 1, "slow": 0}
    assert set(table(project, "profiles.csv")["arm"]) == set(arms)
