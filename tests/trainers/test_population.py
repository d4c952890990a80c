"""One run of a trainer that tells what happens to it, looked at from all sides."""

import contextlib
import os
import shutil
import tempfile
from pathlib import Path

import psutil
import pytest
from trainers.climbing import copy_toys, overrides

import evosweep
from evosweep.analysis.diagnostics import diagnose
from evosweep.engine import gpus
from evosweep.record.files import files_in
from evosweep.trackers.generations import generations_after


@pytest.fixture(scope="module")
def witnessed(tmp_path_factory):
    """The run, and how many files it kept outside its folder after each generation."""
    scratch, kept = tmp_path_factory.mktemp("scratch"), []
    with (
        contextlib.chdir(tmp_path_factory.mktemp("project")),
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setattr(tempfile, "tempdir", str(scratch))
        patch.setenv("CUDA_VISIBLE_DEVICES", "3,5")
        patch.setattr(gpus, "_DRIVER", os.devnull)  # which every worker has open
        copy_toys()
        run = evosweep.train(
            overrides("Witness", "checkpoint.every=1", "trainer.check=false"),
            run_dir=Path("run").absolute(),
            callback=lambda report: kept.append(len(files_in(scratch))),
        )
    return run, kept, scratch


@pytest.fixture
def run(witnessed):
    return witnessed[0]


@pytest.fixture
def family(run):
    """Each row from generation 2 on, beside its parent's."""
    parents = run.members.assign(generation=run.members["generation"] + 1).add_prefix("parent's ")
    theirs = ["parent's generation", "parent's member"]
    return run.members.merge(parents, left_on=["generation", "parent"], right_on=theirs)


def test_a_member_goes_on_from_its_parents_state_with_its_own_values(family):
    clones = family[family["parent"] != family["member"]]
    assert len(clones) >= 5 and (clones["hp.stride"] != clones["parent's hp.stride"]).any()
    walked = family["parent's train.distance"] + family["hp.stride"]
    assert family["train.distance"].tolist() == walked.tolist()


def test_only_a_clone_is_a_new_instance(family):
    survived = family["parent"] == family["member"]
    assert (family["train.age"] == 1 + survived * family["parent's train.age"]).all()


def test_every_turn_has_a_seed_of_its_own_and_its_steps_count(run):
    assert run.members["train.seed"].is_unique
    assert run.summary["env_steps"] == run.members["hp.hops"].sum()


def test_whole_numbers_texts_and_switches_are_recorded_as_such(run):
    assert set(run.members["hp.hops"]) <= {1, 2, 3, 4} and run.members["hp.hops"].dtype == int
    assert set(run.members["hp.gait"]) == {"crawl", "walk", "run"}
    assert run.members["hp.brakes"].dtype == bool
    values = run.summary["champion"]["hyperparameters"]
    assert [type(values[name]) for name in sorted(values)] == [bool, str, int, float]
    assert values == {name: run.schedule()[f"hp.{name}"].iloc[-1] for name in values}


def test_each_gpu_has_one_worker_with_its_own_cores_for_the_whole_run(run):
    workers = run.members.groupby(["train.gpu", "train.cores", "train.process"]).size()
    (names, cores, pids), everywhere = zip(*workers.index, strict=True), os.sched_getaffinity(0)
    assert names == (3, 5) and workers.tolist() == [18, 18]
    first, second = map(int, cores)
    assert first | second == sum(2**core for core in everywhere)
    assert not first & second or len(everywhere) == 1
    assert not any(psutil.pid_exists(int(pid)) for pid in pids)


@pytest.mark.slow
def test_a_trainer_that_leaves_the_gpu_alone_gets_a_worker_for_each_core(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3")
    copy_toys()
    run = evosweep.train(overrides("Witness", "trainer.workers=auto", "generations=1"))
    assert run.members["train.process"].nunique() == min(len(os.sched_getaffinity(0)), 6)
    assert run.manifest["attempts"][0]["devices"]["platform"] == "cpu"


def test_disk_use_stays_level_and_nothing_is_left_behind(witnessed):
    run, kept, scratch = witnessed
    assert kept == [6 * 2] * 6
    assert not list(scratch.iterdir())
    assert sorted(path.name for path in (run.path / "checkpoints").iterdir()) == ["6"]


def test_all_that_evosweep_itself_wrote_is_plain_data(run):
    ours = [name for name in files_in(run.path) if "deep/" not in name and "seed-" not in name]
    assert {Path(name).suffix for name in ours} == {".json", ".yaml", ".parquet", ""}
    assert [name for name in ours if not Path(name).suffix] == [".lock"]


def test_the_champion_loads_with_one_call_and_can_be_evaluated(run):
    champion = evosweep.load_trainer(run.path)
    chosen = run.members.iloc[-6:].sort_values("fitness").iloc[-1]
    assert champion.state["distance"] == chosen["train.distance"]
    # Each episode adds noise with a deviation of 0.01.
    scored = evosweep.evaluate(run.path, 400)
    assert scored["return_mean"] == pytest.approx(-abs(3 - champion.state["x"]), abs=0.002)
    assert scored["return_stderr"] == pytest.approx(0.01 / 20, rel=0.2)
    with pytest.raises(evosweep.InputError, match="load_trainer"):
        evosweep.load_policy(run.path)


def test_a_stored_run_cannot_have_an_installed_class_called(run):
    config = Path(shutil.copytree(run.path, "theirs"), "config.yaml")
    config.write_text(config.read_text().replace("toys.Witness", "json.JSONDecoder"))
    with pytest.raises(evosweep.InputError, match="installed and not your own"):
        evosweep.load_trainer("theirs")


def test_trackers_get_the_share_of_each_text(run):
    first = generations_after(run, 0)[0].metrics
    members = run.members.iloc[:6]
    for gait, count in members["hp.gait"].value_counts().items():
        assert first[f"hp/gait/{gait}"] == count / 6
    assert first["hp/hops/max"] == members["hp.hops"].max()


def test_the_figure_of_hyperparameters_names_the_texts(run):
    labels = {
        axes.get_title("left"): [tick.get_text() for tick in axes.get_yticklabels()]
        for axes in run.plot("hyperparameters").axes
    }
    assert labels["gait"] == ["crawl", "walk", "run"] and labels["brakes"] == ["False", "True"]
    assert not any("gait" in flag.text for flag in diagnose(run))
