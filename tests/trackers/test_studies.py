"""A study's runs in the trackers: their names, those that are replaced, and their checkpoints."""

import shutil
from pathlib import Path

import pytest
from trackers.records import Training, publish, train_in_study
from trackers.stores import mlflow_runs, wandb_runs

from evosweep.cli.main import main
from evosweep.trackers.backends.mlflow.store import connect
from evosweep.trackers.environment import ID_FILE
from evosweep.trackers.mirror import sync

pytestmark = pytest.mark.usefixtures("store", "without_figures")


def listed():
    """Each run's name, after that of the run under which it is folded."""
    runs = {stored.raw.info.run_id: stored.raw for stored in mlflow_runs()}
    names = {run_id: run.info.run_name for run_id, run in runs.items()}
    parents = {k: names.get(run.data.tags.get("mlflow.parentRunId")) for k, run in runs.items()}
    return sorted(" > ".join(filter(None, [parents[k], names[k]])) for k in runs)


def test_a_run_has_its_name_in_the_report_wherever_it_trains():
    sync(Training("staging", run_dir="study/runs/pbt/seed-3/population=4").finish())
    [in_mlflow], [in_wandb] = mlflow_runs(), wandb_runs()
    assert in_mlflow.raw.info.run_name == in_wandb.raw["display_name"] == "pbt/seed-3/population=4"
    assert in_mlflow.raw.data.tags["arm"] == "pbt"


def test_replaced_runs_are_folded_away_until_the_study_goes_back_to_them():
    first = train_in_study("pbt")
    sync(Training("loose").finish(), ["mlflow"])
    publish("pbt")
    first.rename("first")

    train_in_study("pbt")
    publish("pbt")
    others = ["ppo-pbt-cartpole-s0-abc", "replaced runs", "replaced runs > pbt/seed-0 (replaced)"]
    assert listed() == ["pbt/seed-0", *others, "summary"]

    Path("study/runs/renamed").mkdir()
    Path("first").rename("study/runs/renamed/seed-0")
    publish("renamed")
    assert listed() == [others[0], "renamed/seed-0", *others[1:], "summary"]


@pytest.mark.slow
def test_a_run_that_was_never_published_is_replaced_unless_it_is_a_dvc_experiment(monkeypatch):
    sync(Training("staging", run_dir="study/runs/pbt/seed-0").advance(2).path, ["mlflow"])
    with monkeypatch.context() as patch:
        patch.setenv("DVC_EXP_NAME", "brave-name")
        sync(Training("queued", run_dir="study/runs/tried/seed-0").finish(), ["mlflow"])
    train_in_study("pbt")
    publish("pbt")
    folded = ["replaced runs", "replaced runs > pbt/seed-0 (replaced)"]
    assert listed() == ["pbt/seed-0", *folded, "summary", "tried/seed-0"]


@pytest.mark.slow
@pytest.mark.parametrize("other", ["project", "queued experiment"])
def test_what_shares_the_store_replaces_nothing(tmp_path, monkeypatch, other):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    train_in_study("ours")
    publish("ours")
    Path("other").mkdir()
    monkeypatch.chdir("other")
    if other == "queued experiment":
        monkeypatch.setenv("DVC_ROOT", str(tmp_path))
        shutil.copy(tmp_path / ID_FILE, ".")
    train_in_study("theirs")
    publish("theirs")
    assert set(listed()) == {"ours/seed-0", "summary", "theirs/seed-0"}


def test_the_checkpoint_that_a_study_keeps_apart_is_sent_with_its_run():
    train_in_study("pbt")
    assert main(["sync", "study/runs"]) == 0
    assert mlflow_runs()[0].files["checkpoints/4/state/arrays"] == b"state 4"
    assert wandb_runs()[0].files["checkpoint/4/state/arrays"] == b"state 4"


@pytest.mark.parametrize("also_gone", ["study/.kept", "mlartifacts"])
def test_a_deleted_run_comes_back_as_it_was(also_gone):
    train_in_study("pbt")
    assert main(["sync", "study/runs", "--to", "mlflow"]) == 0
    [before] = mlflow_runs()
    with connect() as client:
        client.delete_run(before.raw.info.run_id)
    shutil.rmtree(also_gone)

    assert main(["sync", "study/runs", "--to", "mlflow"]) == 0
    [after] = mlflow_runs()
    assert (after.raw.info.run_id, after.generations) == (before.raw.info.run_id, [1, 2, 3, 4])
    assert after.files == before.files and "checkpoints/4/state/arrays" in after.files
