"""Every sample opens whole, acts as it did, and resumes."""

import json
import re
import runpy
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import orbax.checkpoint as ocp
import pandas as pd
import pyarrow.parquet as pq
import pytest
import safetensors.numpy
import yaml
from stored.samples import HERE, SAMPLES, command_of, objects_of, opened
from tiny import slow_if
from trackers.stores import both

import evosweep
from evosweep.analysis import wording
from evosweep.cli.main import main
from evosweep.config.compose import compose
from evosweep.config.resolve import resolve
from evosweep.core.nested import flatten
from evosweep.record.files import read_tree
from evosweep.record.identity import Code, decisive
from evosweep.record.layout import FORMAT_VERSION, GROWING_TABLES
from evosweep.run.folder import Consent, choose

ACTING = [sample for sample in SAMPLES if (HERE / sample / "actions.json").exists()]
FAMILIES = [sample for sample in SAMPLES if Path(sample).name in ("erl_ga", "ppo", "sac")]
TRAINERS = [sample for sample in SAMPLES if sample.endswith("/trainer")]
QUICK = "release_0.2/teams", "release_0.2/learner", "format_2/grown"


def test_each_format_has_a_run_of_each_family():
    versions, families = range(1, FORMAT_VERSION + 1), ("erl_ga", "ppo", "sac")
    assert {f"format_{n}/{family}" for n in versions for family in families} <= set(SAMPLES)


@pytest.mark.parametrize("sample", SAMPLES)
def test_it_opens_with_all_that_it_stores_and_stays_as_it_is(sample):
    run = opened(sample)
    files = read_tree(run.path)
    sizes = [1, 2] if sample.endswith("/grown") else [run.config["population"]] * 2
    assert run.status == "finished" and run.members.groupby("generation").size().tolist() == sizes
    lost = flatten(yaml.safe_load(files["config.yaml"]))
    lost = {key for key, value in lost.items() if flatten(run.config).get(key, ...) != value}
    assert lost <= {"scheduler.team_size", "scheduler.solo_generations"}
    assert flatten(json.loads(files["summary.json"])).items() <= flatten(run.summary).items()
    for name in files.keys() & GROWING_TABLES:
        stored = pd.read_parquet(run.path / name)
        pd.testing.assert_frame_equal(getattr(run, Path(name).stem)[stored.columns], stored)
    pd.testing.assert_frame_equal(run.schedule(), pd.read_parquet("run/schedule.parquet"))
    assert main(["status", "run"]) == 0
    assert read_tree(run.path) == files


@pytest.mark.parametrize("sample", ACTING)
def test_its_policy_acts_as_it_did(sample):
    policy = evosweep.load_policy(opened(sample), trust=True)
    acted = json.loads(Path("run/actions.json").read_text())
    action, _ = policy.act(np.array(acted["obs"], "f4"))
    np.testing.assert_allclose(action, acted["action"], atol=1e-5)


@pytest.mark.parametrize("sample", slow_if(FAMILIES, *set(FAMILIES) - set(QUICK)))
def test_its_exported_policy_acts_as_it_did(sample):
    opened(sample)
    acted = json.loads(Path("run/actions.json").read_text())
    assert main(["export", "run", "--out", "out"]) == 0
    given = {"obs": np.array(acted["obs"], "f4")}
    [exported] = onnxruntime.InferenceSession("out/policy.onnx").run(["action"], given)
    np.testing.assert_allclose(exported, acted["action"], atol=1e-5)


@pytest.mark.parametrize("sample", [*TRAINERS, "release_0.2/learner"])
def test_its_own_code_scores_its_champion_as_it_did(sample):
    run = opened(sample)
    scored, champion = evosweep.evaluate(run, trust=True), run.summary["champion"]
    assert scored["return_mean"] == pytest.approx(champion["return_mean"], rel=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("sample", FAMILIES)
def test_it_evaluates_reports_and_syncs_and_stays_as_it_is(sample, capsys):
    run = opened(sample)
    files = read_tree(run.path)
    assert main(["evaluate", "run", "--episodes", "2000", "--json"]) == 0
    champion, scored = run.summary["champion"], json.loads(capsys.readouterr().out)
    assert abs(scored["return_mean"] - champion["return_mean"]) < 4 * champion["return_stderr"]

    assert main(["report", "run", "--out", "report"]) == 0
    shown = re.search(r"unseen episodes</dt>\s*<dd>(\S+)", Path("report/index.html").read_text())
    assert float(shown[1]) == pytest.approx(champion["return_mean"], rel=1e-3)
    assert read_tree(run.path) == files

    assert main(["sync", "run", "--to", "mlflow", "--to", "wandb"]) == 0
    assert [tracker.generations for tracker in both()] == [[1, 2]] * 2
    assert files.items() <= read_tree(run.path).items()


@pytest.mark.slow
@pytest.mark.parametrize("sample", sorted(set(SAMPLES) - set(FAMILIES)))
def test_it_is_reported(sample):
    run = opened(sample)
    assert main(["report", "run", "--out", "report"]) == 0
    score = wording.number(run.summary["champion"]["return_mean"])
    assert score in Path("report/index.html").read_text()


# Resuming


def resumed_with_another_seed(sample):
    """With its own seed, a run that began again would arrive at the same rows and weights."""
    file = Path("run/config.yaml")
    file.write_text(yaml.safe_dump(yaml.safe_load(file.read_text()) | {"seed": 1}, sort_keys=False))
    return evosweep.resume("run", generations=3, trust=True, **objects_of(sample))


def assert_old_rows_are_unchanged(sample):
    for file in (HERE / sample / name for name in GROWING_TABLES):
        if file.exists():
            before, after = pq.read_table(file), pq.read_table(Path("run", file.name))
            assert after["generation"][len(before)].as_py() == 3
            old = after.select(before.column_names).slice(0, len(before))
            np.testing.assert_equal(old.to_pydict(), before.to_pydict())


def distance_from_stored_weights(sample, run):
    """From the heaviest layer of the newest leader to the closest numbers that its parent had.

    It is relative to the layer's size. Orbax itself reads the checkpoint.
    """
    newest = run.members.query("generation == 3")
    leader = newest.loc[newest["fitness"].idxmax()]
    folder = next(run.path.glob(f"policies/3-{leader['member']:.0f}"), run.path / "policy")
    weights = safetensors.numpy.load_file(folder / "weights.safetensors")
    kernels = [x.ravel() for name, x in weights.items() if name.endswith("kernel")]
    layer = max(kernels, key=np.linalg.norm)  # an output layer begins near 0

    stored = []
    with ocp.PyTreeCheckpointer() as checkpointer:
        for group in sorted((HERE / sample / "checkpoints/2").glob("members*")):
            names = checkpointer.metadata(group).item_metadata.tree
            as_numpy = {name: ocp.RestoreArgs(restore_type=np.ndarray) for name in names}
            stored += zip(*checkpointer.restore(group, restore_args=as_numpy).values(), strict=True)
    # An evolver keeps all the layers of a candidate in one row.
    numbers = np.concatenate([x.ravel() for x in stored[int(leader["parent"])]])
    pieces = np.lib.stride_tricks.sliding_window_view(numbers.astype(float), layer.size)
    return np.nanmin(np.linalg.norm(pieces - layer, axis=1)) / np.linalg.norm(layer)


NEAR = 0.2
WITH_WEIGHTS = [sample for sample in SAMPLES if sample not in TRAINERS]


@pytest.mark.parametrize("sample", slow_if(WITH_WEIGHTS, *set(WITH_WEIGHTS) - set(QUICK)))
def test_it_keeps_its_rows_and_trains_on_from_its_weights(sample):
    before = opened(sample)
    run = resumed_with_another_seed(sample)
    assert_old_rows_are_unchanged(sample)
    assert np.isfinite(run.members.query("generation == 3")["fitness"]).all()
    assert run.summary["training_steps"] > before.summary["training_steps"]
    distance = distance_from_stored_weights(sample, run)
    assert distance < NEAR
    assert distance > 0 or "evolver" in run.config["learner"]  # whose elite may stay as it is
    assert run.manifest["format_version"] == FORMAT_VERSION
    assert run.manifest["run_id"] == before.manifest["run_id"]


@pytest.mark.parametrize("sample", slow_if(["release_0.2/learner", *QUICK[:2]], *QUICK[:2]))
def test_a_run_that_has_to_begin_again_is_far_from_those_weights(sample):
    shutil.rmtree(opened(sample).path / "checkpoints")
    assert distance_from_stored_weights(sample, resumed_with_another_seed(sample)) > NEAR


def test_the_sample_of_teams_has_members_that_took_over_from_others():
    assert pd.read_parquet(HERE / "release_0.2/teams/members.parquet")["turn"].any()


@pytest.mark.parametrize("sample", TRAINERS)
def test_a_trainer_keeps_its_rows_and_trains_on_from_what_it_saved(sample):
    opened(sample)
    run = resumed_with_another_seed(sample)
    assert_old_rows_are_unchanged(sample)
    climber = runpy.run_path("own.py")["Climber"]
    saved = {int(folder.name): folder for folder in Path("run/checkpoints/3/members").iterdir()}
    assert saved  # those that are replaced next are not
    for row in run.members.query("generation == 3 and member in @saved").to_dict("records"):
        hp = {name: row[f"hp.{name}"] for name in climber.hyperparameters}
        member = climber(0, hp)
        member.load(HERE / sample / f"checkpoints/2/members/{row['parent']}")
        member.train(int(row["train.seed"]), hp, steps=2)
        assert json.loads((saved[row["member"]] / "deep/state.json").read_text()) == member.state


@pytest.mark.slow
def test_an_object_whose_code_was_not_recorded_goes_on_only_by_resume():
    opened(sample := "release_0.2/object")
    with pytest.raises(evosweep.InputError, match=r"did not record .* evosweep resume run"):
        evosweep.train(upgraded(sample), generations=3, **objects_of(sample))


OF_0_2 = [x for x in SAMPLES if x.startswith("release_0.2") and not x.endswith("/object")]


def upgraded(sample):
    """Its command, with the settings that the changelog gives for the defaults of its release."""
    config = evosweep.load_run(HERE / sample).config
    command = [
        x for x in command_of(sample) if not x.startswith(("scheduler.team", "scheduler.solo"))
    ]
    then = ["cooldown=0", "scoring_share=null"]
    if config["scheduler"]["name"] == "noise_aware":
        then.append("scheduler=noise_aware")
    if config["env"]["suite"] != "none":
        then.append("env.find_jax_images=false")
    changed = "scale_pixels conv_channels initial_std critic_layer_norm critic_sizes n_step"
    learner = {name: x for name, x in config["learner"].items() if name in changed.split()}
    return [*command, *then, *(f"learner.{name}={json.dumps(x)}" for name, x in learner.items())]


@pytest.mark.parametrize("sample", slow_if(OF_0_2, *set(OF_0_2) - {"release_0.2/learner"}))
def test_its_command_continues_it(sample):
    before = opened(sample)
    run = evosweep.train(upgraded(sample), generations=3)
    assert_old_rows_are_unchanged(sample)
    assert decisive(run.config) == decisive(before.config)


@pytest.mark.slow
def test_a_simulator_without_a_limit_is_still_cut_where_it_was():
    run = opened(sample := "release_0.2/unlimited")
    assert run.summary["champion"]["return_mean"] == 1000
    assert evosweep.evaluate(run, trust=True)["return_mean"] == 1000
    evosweep.train(upgraded(sample), generations=3)
    run = evosweep.train(upgraded(sample), generations=4)
    assert [attempt["resumed_from"] for attempt in run.manifest["attempts"]] == [0, 2, 3]
    assert (run.members["return"] == 1000).all()


@pytest.mark.parametrize("sample", ["release_0.2/teams", "release_0.2/simulator"])
def test_its_command_finds_it_under_its_usual_name_but_reuses_it_only_if_that_is_named(sample):
    run = opened(sample)
    resolved = resolve(compose([x for x in upgraded(sample) if x != "run_dir=run"]))
    usual = Path(shutil.copytree("run", f"runs/default/{run.manifest['name']}"))

    def chosen(consent):
        return choose(resolved, lambda: Code(results={"any": "thing"}), consent)

    assert chosen(Consent.NAMED).folder == usual != chosen(Consent.NONE).folder
    assert f"evosweep resume {usual}" in chosen(Consent.NONE).near_match


def test_an_edit_of_its_code_is_noticed():
    opened("release_0.2/trainer")
    Path("own.py").write_text(Path("own.py").read_text() + "\nMORE = 1")
    with pytest.raises(evosweep.InputError, match="the learner's code has changed"):
        evosweep.resume("run", generations=3)
