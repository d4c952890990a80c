"""Runs that are sent to W&B under the variables that its sweep agent sets for a trial."""

import shutil
from pathlib import Path

import pytest
from trackers.records import Training
from trackers.stores import wandb_logs, wandb_runs

from evosweep import InputError, load_run
from evosweep.process import variables
from evosweep.trackers.mirror import sync


def agent(trial="trial1"):
    Path("values.yaml").write_text("wandb_version: 1\nswept: {value: 3}\n")
    return variables(
        WANDB_SWEEP_ID="sweep1",
        WANDB_RUN_ID=trial,
        WANDB_PROJECT="theirs",
        WANDB_ENTITY="team",
        WANDB_SWEEP_PARAM_PATH=str(Path("values.yaml").absolute()),
    )


def send(folder):
    return sync(Path(folder), ["wandb"])["wandb"]


def own_id(folder):
    return load_run(folder).manifest["run_id"]


@pytest.mark.slow
def test_the_first_run_takes_the_agent_s_id_for_good_and_a_second_has_its_own():
    Training("first").advance(2).recorder.stop("interrupted", "SIGTERM")
    with agent():
        assert send("first").endswith("-trial1")
        send(Training("second").finish())
    with agent("trial2"):
        send(Training("first", resume_from=2).finish())

    runs = {stored.raw["run_id"]: stored for stored in wandb_runs()}
    assert set(runs) == {"trial1", own_id("second")}
    for name, stored in runs.items():
        assert (stored.status, stored.generations) == ("finished", [1, 2, 3, 4])
        assert (stored.raw["entity"], stored.raw["project"]) == ("team", "theirs")
        assert (stored.raw.get("sweep_id") == "sweep1") == (name == "trial1")
    assert "swept" not in runs[own_id("second")].raw["config"]["update"]

    logs = wandb_logs()
    shutil.copytree("first", "delivered", ignore=shutil.ignore_patterns(".*"))
    for folder in ("delivered", "second"):
        send(folder)
    assert wandb_logs() == logs


def test_a_run_that_wandb_has_already_keeps_its_id():
    send(Training("run").finish())
    with variables(WANDB_SWEEP_ID="sweep1", WANDB_RUN_ID="trial1"):
        send("run")
    assert [log.name for log in wandb_logs()] == [f"run-{own_id('run')}.wandb"]


@pytest.mark.parametrize(
    "text", ["cut sho", '{"ID": {"id": "../x", "project": "p", "entity": null}}']
)
def test_a_damaged_address_is_named(text):
    run = Training("run").finish()
    (run / "wandb.json").write_text(text.replace("ID", own_id(run)))
    with pytest.raises(InputError, match=r"run/wandb\.json"):
        send(run)
