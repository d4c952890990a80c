"""What the trackers hold after `sync`, read back from their real stores."""

import contextlib
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from trackers.records import STEPS_PER_GENERATION, Training
from trackers.stores import both, mlflow_runs, wandb_logs, wandb_runs

from evosweep import InputError, RunError, load_run
from evosweep.cli.main import main
from evosweep.process import variables
from evosweep.record.files import locked, read_tree
from evosweep.trackers.backends.mlflow.store import connect, find_run
from evosweep.trackers.backends.wandb import choose
from evosweep.trackers.mirror import sync, tracker_names

pytestmark = pytest.mark.usefixtures("store", "without_figures")

QUANTILES = {"min": 0, "q25": 0.25, "median": 0.5, "q75": 0.75, "max": 1}


def scalars(stored):
    return {
        k: v for k, v in stored.series.items() if not k.startswith(("histograms/", "champion/"))
    }


@pytest.fixture(scope="module")
def synced(empty_database, tmp_path_factory):
    """A finished run in a project of its own, and what each tracker has of it."""
    root = tmp_path_factory.mktemp("synced")
    shutil.copy(empty_database, root)
    with contextlib.chdir(root), variables(DVC_STAGE="train@pbt-0", DVC_EXP_NAME="brave-name"):
        run = load_run(Training(root / "run", candidates=6).finish())
        sync(run.path)
        return run, *both()


@pytest.fixture(scope="module")
def sent_to_wandb(tmp_path_factory):
    with contextlib.chdir(root := tmp_path_factory.mktemp("sent")):
        sync(Training("run", generations=30).finish(), ["wandb"])
    return root


def test_both_trackers_get_the_statistics_of_the_finite_values(synced):
    run, in_mlflow, in_wandb = synced

    assert scalars(in_mlflow) == scalars(in_wandb)
    quantities = {
        "fitness": (run.members, "fitness"),
        "episode_length": (run.members, "episode_length"),
        "train/loss": (run.members, "train.loss"),
        "train/return": (run.members, "train.return"),
        "hp/lr": (run.members, "hp.lr"),
        "candidates/fitness": (run.candidates, "fitness"),
    }
    for quantity, (table, column) in quantities.items():
        rows = {g: table[column][table.generation == g].to_numpy(float) for g in (1, 2, 3, 4)}
        finite = {g: v[np.isfinite(v)] for g, v in rows.items() if np.isfinite(v).any()}
        expected = {
            name: {g: np.quantile(v, q) for g, v in finite.items()} for name, q in QUANTILES.items()
        }
        expected["mean"] = {g: v.mean() for g, v in finite.items()}
        for name, values in expected.items():
            assert dict(in_mlflow.series[f"{quantity}/{name}"]) == pytest.approx(
                values, rel=1e-12, abs=0
            )

    series = in_mlflow.series
    assert series["fitness/diverged"] == [(1, 0), (2, 2), (3, 5), (4, 0)]
    assert series["env_steps"] == [(g, g * STEPS_PER_GENERATION) for g in (1, 2, 3, 4)]
    assert series["scoring_steps"] == [(g, 7 * g) for g in (1, 2, 3, 4)]
    assert series["training_steps"] == [(g, steps - 7 * g) for g, steps in series["env_steps"]]
    assert series["by_env_steps/fitness_max"] == [
        (g * STEPS_PER_GENERATION, v) for g, v in series["fitness/max"]
    ]
    assert series["eval/return_mean"] == list(zip((2, 4), run.evaluations.return_mean, strict=True))
    injected = run.candidates[run.candidates.origin == "injected"].fitness
    assert [value for _, value in series["candidates/injected/mean"]] == list(injected)
    assert "hp/clip/mean" not in series


def test_both_trackers_get_the_config_tables_artifacts_and_provenance(synced, monkeypatch):
    run, in_mlflow, in_wandb = synced
    monkeypatch.chdir(run.path.parent)

    lineage = ["generation", "member", "parent", "hp_parent"]
    for stored in (in_mlflow, in_wandb):
        assert (stored.study, stored.status) == ("a study", "finished")
        assert stored.latest["champion/return_mean"] == 100.5
        population = pd.DataFrame(**stored.tables["population"])
        assert population[lineage].equals(run.members[lineage])
        assert np.allclose(population["hp/lr"], run.members["hp.lr"], rtol=1e-11, atol=0)
        assert population["fitness"].isna().sum() == 7
        schedule = pd.DataFrame(**stored.tables["schedule"])
        assert np.allclose(schedule["hp/lr"], run.schedule()["hp.lr"], rtol=1e-11, atol=0)
        assert stored.files["policy/weights.safetensors"] == b"weights 4"
    assert in_wandb.files["checkpoint/4/state/arrays"] == b"state 4"
    assert in_wandb.files["record/members.parquet"] == (run.path / "members.parquet").read_bytes()
    assert in_mlflow.files.items() >= read_tree(run.path).items()

    config = in_wandb.raw["config"]["update"]
    assert {key: config[key] for key in run.config} == run.config
    assert (
        in_mlflow.raw.data.params.items()
        >= {"learner.name": "ppo", "space.lr.low": "1e-12"}.items()
    )
    provenance = {
        "fingerprint": "abc",
        "dvc.stage": "train@pbt-0",
        "dvc.experiment": "brave-name",
        "versions.jax": run.manifest["versions"]["jax"],
    }
    assert in_mlflow.raw.data.tags.items() >= provenance.items()
    assert config["provenance"].items() >= provenance.items()
    with connect() as client:
        assert find_run(client, run.manifest["run_id"]).info.run_id == in_mlflow.raw.info.run_id
        assert find_run(client, "unknown") is None
        [kind] = client.get_experiment_by_name("a study").tags.values()
        assert kind == "custom_model_development"


def test_a_record_that_names_no_fitness_shows_its_return_as_both(synced):
    for stored in synced[1:]:
        assert stored.series["return/max"] == stored.series["fitness/max"]
        assert stored.series["eval/fitness_mean"] == stored.series["eval/return_mean"]
        assert stored.latest["champion/fitness_mean"] == 100.5


def test_histograms_are_native_in_wandb_and_one_picture_each_in_mlflow(synced):
    run, in_mlflow, in_wandb = synced

    counts, edges = (dict(in_wandb.series[f"histograms/hp/lr.{k}"]) for k in ("values", "bins"))
    assert list(counts) == [1, 2, 3, 4]
    for generation, values in run.members.groupby("generation")["hp.lr"]:
        assert edges[generation] == pytest.approx(np.logspace(-12, -2, 21), rel=1e-9, abs=0)
        assert counts[generation] == np.histogram(values, edges[generation])[0].tolist()
    assert in_wandb.series["histograms/fitness._type"][0] == (1, "histogram")
    assert [sum(n) for _, n in in_wandb.series["histograms/fitness.values"][:3]] == [5, 3, 5]
    assert len({tuple(bins) for _, bins in in_wandb.series["histograms/fitness.bins"]}) == 1

    names = ["overview", "hp.lr", "fitness", "candidates.fitness", "candidates.episode_length"]
    pictures = [f"figures/{name}.png" for name in names]
    assert {name for name in in_mlflow.files if name.endswith(".png")} == set(pictures)
    assert re.findall(r"path=(\S+)\)", in_mlflow.raw.data.tags["mlflow.note.content"]) == pictures


def test_no_heading_of_a_table_has_a_dot_and_no_two_are_alike():
    space = {name: {"low": 1e-12, "high": 1e-2} for name in ("a.b", "a/b", "reward.c")}
    sync(Training("run", space=space, fitness="return").finish(), ["mlflow"])
    headings = mlflow_runs()[0].tables["population"]["columns"]
    assert "hp/reward/c" in headings and "." not in "".join(headings)
    assert len({heading for heading in headings if heading.startswith("hp/a/b")}) == 2


def test_a_continued_run_replaces_its_files_in_mlflow_but_not_a_description_of_the_users():
    training = Training("run")
    training.write("policy/trainer/old", "of the first champion")
    training.write("notes.txt", "private")
    sync(training.advance(2).path, ["mlflow"])
    [stored] = mlflow_runs()
    assert {"policy/trainer/old", "checkpoints/2/state/arrays"} <= stored.files.keys()
    with connect() as client:
        client.set_tag(stored.raw.info.run_id, "mlflow.note.content", "Mine")

    sync(Training("run", resume_from=2).finish(), ["mlflow"])
    [stored] = mlflow_runs()
    saved = {name for name in stored.files if name.startswith(("policy", "check", "notes"))}
    assert saved == {"policy/weights.safetensors", "checkpoints/4/state/arrays"}
    assert stored.raw.data.tags["mlflow.note.content"] == "Mine"


@pytest.mark.slow
def test_a_second_sync_adds_nothing_even_from_a_copy_elsewhere(synced, monkeypatch):
    monkeypatch.chdir(synced[0].path.parent)
    shutil.copytree("run", "pulled", ignore=shutil.ignore_patterns("checkpoints"))

    def everything():
        files = set(Path().rglob("*")) - set(Path().glob("wandb/debug-cli.*.log"))  # its reader's
        return {p: p.read_bytes() for p in files if p.is_file() and not p.is_symlink()}

    before = everything()
    sync(Path("run"))
    sync(Path("pulled"))
    assert everything() == before


def test_a_resumed_run_is_the_same_run_with_each_generation_once():
    Training("run", generations=8).advance(3).advance(5, checkpoint=False)
    sync(Path("run"))
    for stored in both():
        assert (stored.status, stored.generations) == ("interrupted", [1, 2, 3])

    sync(Training("run", generations=8, resume_from=3).finish())
    for stored in both():
        assert (stored.status, stored.generations) == ("finished", list(range(1, 9)))


@pytest.mark.slow
def test_a_failed_run_shows_all_its_rows_and_its_reason_until_it_is_mended():
    Training("run").advance(1).advance(3, checkpoint=False).recorder.stop("failed", "All diverged.")
    sync(Path("run"))
    in_mlflow, in_wandb = both()
    assert in_mlflow.status == in_wandb.status == "failed"
    assert in_mlflow.generations == in_wandb.generations == [1, 2, 3]
    assert in_mlflow.raw.data.tags["reason"] == in_wandb.latest["reason"] == "All diverged."

    sync(Training("run", resume_from=1).finish())
    in_mlflow, in_wandb = both()
    assert in_mlflow.generations == in_wandb.generations == [1, 2, 3, 4]
    assert in_mlflow.raw.data.tags["reason"] == in_wandb.latest["reason"] == ""


def test_a_run_that_failed_before_its_first_generation():
    Training("run").recorder.stop("failed", "Out of memory.")
    sync(Path("run"))
    assert [(stored.status, stored.generations) for stored in both()] == [("failed", [])] * 2


@pytest.mark.slow
def test_the_latest_champion_stands_after_continuing_rescoring_and_an_old_copy():
    sync(Training("run").finish(return_mean=9.0))
    shutil.copytree("run", "old copy")
    sync(Training("run", generations=6, resume_from=4).finish(return_mean=7.0))
    rescoring = {"generations": 6, "eval": {"every": 2, "episodes": 99}}
    sync(Training("run", resume_from=6, **rescoring).finish(return_mean=5.0))
    sync(Path("old copy"))

    in_mlflow, in_wandb = both()
    for stored in (in_mlflow, in_wandb):
        assert stored.generations == [1, 2, 3, 4, 5, 6]
        assert (stored.latest["champion/return_mean"], stored.latest["champion/episodes"]) == (
            5,
            99,
        )
        assert stored.files["policy/weights.safetensors"] == b"weights 6"
        assert len(stored.tables["schedule"]["data"]) == 6
    assert in_mlflow.raw.data.tags["changed.generations"] == "6"
    assert in_wandb.raw["config"]["update"]["generations"] == 6


@pytest.mark.slow
@pytest.mark.parametrize("kept", [0, 0.001, 0.3, 0.59, 0.6, 0.61, 0.97])
def test_sync_makes_up_for_what_a_killed_wandb_client_lost(sent_to_wandb, kept):
    shutil.copytree(sent_to_wandb, ".", symlinks=True, dirs_exist_ok=True)
    [log] = wandb_logs()
    log.write_bytes(log.read_bytes()[: int(kept * log.stat().st_size)])

    sync(Path("run"), ["wandb"])
    [stored] = wandb_runs()
    assert (stored.status, stored.generations) == ("finished", list(range(1, 31)))
    assert "policy/weights.safetensors" in stored.files


def test_an_artifact_store_that_refuses_costs_only_the_artifacts_until_it_is_mended():
    Path("mlartifacts").write_text("in the way")
    with pytest.raises(RunError, match="has the metrics, but could not store artifacts"):
        sync(Training("run").finish(), ["mlflow"])
    with connect() as client:
        run = find_run(client, load_run("run").manifest["run_id"])
    assert (run.info.status, run.data.params["learner.name"]) == ("FINISHED", "ppo")
    assert (run.data.metrics["generation"], run.data.metrics["champion/return_mean"]) == (4, 100.5)

    Path("mlartifacts").unlink()
    sync(Path("run"), ["mlflow"])
    [stored] = mlflow_runs()
    assert stored.generations == [1, 2, 3, 4]
    assert stored.files["policy/weights.safetensors"] == b"weights 4"


@pytest.mark.slow
@pytest.mark.parametrize("deleted", ["run", "experiment", "database"])
def test_sync_restores_what_was_deleted_from_mlflow(deleted):
    sync(Training("other").finish(), ["mlflow"])
    run = load_run(Training("run").finish())
    sync(run.path, ["mlflow"])
    with connect() as client:
        info = find_run(client, run.manifest["run_id"]).info
        if deleted == "run":
            client.delete_run(info.run_id)
        elif deleted == "experiment":
            client.delete_experiment(info.experiment_id)
        else:
            Path("mlflow.db").unlink()

    sync(run.path, ["mlflow"])
    found = [(stored.study, stored.status, stored.generations) for stored in mlflow_runs()]
    assert found == [("a study", "finished", [1, 2, 3, 4])] * (2 if deleted == "run" else 1)


@pytest.mark.slow
def test_names_stay_text(tmp_path, monkeypatch):
    root = tmp_path / "é a%20b?#'$(x) [1]"
    root.mkdir()
    monkeypatch.chdir(root)
    study = "étude 'a' \"b\" <i>%_/../$(x)`"
    space = {"taux d'é": {"low": 1e-12, "high": 1e-2}}
    metrics = ("pérte", "a%", "a&", "../b", "c" * 300)
    Training("my run", study=study, space=space, metrics=metrics).finish()
    sync(Path("my run"))
    sync(Path("my run"))

    in_mlflow, in_wandb = both()
    assert in_mlflow.study == in_wandb.study == study
    assert scalars(in_mlflow) == scalars(in_wandb)
    means = [key for key in in_mlflow.series if key.startswith("train/") and key.endswith("/mean")]
    assert len(means) == len(metrics) + 1
    assert "train/pérte/mean" in means
    assert sorted(path.name for path in tmp_path.iterdir()) == ["mlflow.db", root.name]


@pytest.mark.slow
def test_a_replayed_schedule_is_tracked_and_its_long_lists_fit():
    scheduler = {"name": "replay", "schedule": {"clip": [0.123456789] * 5000}}
    sync(Training("run", scheduler=scheduler, space={}).finish())
    for stored in both():
        assert stored.series["hp/clip/max"] == [(g, 0.2) for g in (1, 2, 3, 4)]
        assert stored.tables["schedule"]["columns"][3] == "hp/clip"


@pytest.mark.slow
@pytest.mark.parametrize("uri", ["", "sqlite:///mlflow.db"])
def test_a_queued_experiment_lands_in_the_projects_stores(tmp_path, monkeypatch, uri):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    monkeypatch.setenv("DVC_ROOT", str(tmp_path))
    (tmp_path / "copy").mkdir()
    monkeypatch.chdir("copy")
    sync(Training("run").finish())
    monkeypatch.chdir(tmp_path)
    shutil.rmtree("copy")
    assert [stored.files["policy/weights.safetensors"] for stored in both()] == [b"weights 4"] * 2


@pytest.mark.slow
def test_the_callers_settings_replace_the_runs():
    sync(Training("run").finish())
    sync(
        Path("run"), settings={"study": "renamed", "wandb": {"project": "other", "entity": "team"}}
    )
    assert sorted(stored.study for stored in mlflow_runs()) == ["a study", "renamed"]
    [stored] = wandb_runs()
    assert (stored.study, stored.raw["project"], stored.raw["entity"]) == (
        "renamed",
        "other",
        "team",
    )
    assert stored.generations == [1, 2, 3, 4] * 2  # once in each project


def test_sync_leaves_a_run_to_the_process_that_is_tracking_it():
    with locked(Path("run")):
        Training("run", trackers=["mlflow"]).advance(2)
        sync(Path("run"), ["mlflow", "wandb"])
    assert mlflow_runs() == []
    assert wandb_runs()[0].generations == [1, 2]


def test_wandb_follows_its_own_settings_where_the_config_leaves_them_open(tmp_path, monkeypatch):
    Path("wandb").mkdir()
    Path("wandb/settings").write_text("[default]\nentity = team\nproject = filed\n")
    run = Training(tmp_path / "run", wandb={"project": None}).finish()
    sync(run, ["wandb"])
    with contextlib.chdir("run"), variables(DVC_ROOT=str(tmp_path)):  # as in DVC's queue
        sync(run, ["wandb"])
    [stored] = wandb_runs()
    assert (stored.raw["entity"], stored.raw["project"]) == ("team", "filed")
    assert stored.generations == [1, 2, 3, 4]

    monkeypatch.setenv("WANDB_PROJECT", "exported")
    assert choose({"project": None}).project == "exported"
    assert choose({"project": "configured"}).project == "configured"


@pytest.mark.parametrize(("variable", "mode"), [("disabled", None), ("offline", "disabled")])
def test_wandb_can_be_disabled(monkeypatch, variable, mode):
    monkeypatch.setenv("WANDB_MODE", variable)
    assert "disabled" in sync(Training("run", wandb={"mode": mode}).finish(), ["wandb"])["wandb"]
    assert not Path("wandb").exists()


def test_the_command_syncs_a_tree_and_carries_on_past_a_broken_run(capsys):
    Training("runs/a").finish()
    (Training("runs/b").finish() / "members.parquet").write_text("cut short")
    Training("runs/c", trackers=["wandb"]).finish()
    assert main(["sync", "runs"]) == 1
    assert "1 of 3" in capsys.readouterr().err
    assert [stored.status for stored in wandb_runs()] == ["finished"] * 2
    assert [stored.status for stored in mlflow_runs()] == ["finished"]


def test_bad_input_is_refused(capsys):
    Path("empty").mkdir()
    assert main(["sync", "empty"]) == 2
    assert "no runs in empty" in capsys.readouterr().err

    manifest = Training("run").finish() / "manifest.json"
    assert tracker_names() == ["mlflow", "wandb"]
    with pytest.raises(InputError, match="Did you mean 'mlflow'"):
        sync(Path("run"), ["mlflo"])
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"run_id": "' or '1"}))
    with pytest.raises(InputError, match="run_id"):
        sync(Path("run"))
