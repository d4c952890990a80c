"""A finished result stays whole and usable until a new one is complete."""

import errno
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from tiny import results
from toy_learners import ADDING

import evosweep
from evosweep.cli.main import main
from evosweep.config.compose import compose
from evosweep.core.errors import Interrupted
from evosweep.engine import orbax_files
from evosweep.run.training import train_run

RUN = Path("run")
DIVERGING = [*ADDING, "learner.params.diverges_at=8"]


def train(*overrides):
    return evosweep.train([*DIVERGING, *overrides])


def interrupt(after, *overrides):
    """Trains that many generations, as a run that is then sent SIGTERM does."""
    signals = iter([0] * after + [signal.SIGTERM])
    with pytest.raises(Interrupted):
        train_run(compose([*DIVERGING, *overrides]), lambda: next(signals))


def everything(folder=RUN):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def halve(folder):
    for file in filter(Path.is_file, folder.rglob("*")):
        os.truncate(file, file.stat().st_size // 2)


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """Runs of 4 and of 7 generations that were never stopped."""
    top = tmp_path_factory.mktemp("made")
    return {n: train(f"generations={n}", f"run_dir={top / str(n)}") for n in (4, 7)}


@pytest.fixture
def finished(made):
    shutil.copytree(made[4].path, RUN)
    return made[4]


CHECKPOINTS = {
    "healthy": lambda: None,
    "missing": lambda: shutil.rmtree(RUN / "checkpoints"),
    "damaged": lambda: halve(RUN / "checkpoints"),
    "last damaged": lambda: halve(RUN / "checkpoints/4"),
}


def assert_still_has(finished, capsys):
    run, then, now = evosweep.load_run(RUN), results(finished.path), results(RUN)
    for name in ("weights.safetensors", "policy.json", "schedule.parquet"):
        assert now[name] == then[name]
    assert run.summary["champion"] == finished.summary["champion"]
    for table in ("members", "evaluations", "timings"):
        kept = getattr(run, table).query("generation <= 4")
        pd.testing.assert_frame_equal(kept, getattr(finished, table))
    assert main(["evaluate", "run", "--json"]) == 0
    [total] = evosweep.load_policy(finished.path).get_weights().values()
    assert 0 < json.loads(capsys.readouterr().out)["return_mean"] - total < 1


@pytest.mark.parametrize("checkpoints", CHECKPOINTS)
def test_it_outlasts_an_interrupted_continuation(checkpoints, finished, made, capsys):
    CHECKPOINTS[checkpoints]()
    interrupt(2, "generations=7")
    assert_still_has(finished, capsys)

    run = train("generations=7")
    assert results(RUN) == results(made[7].path)
    first = {"healthy": 4, "last damaged": 3}.get(checkpoints, 0)
    assert [a["resumed_from"] for a in run.manifest["attempts"]] == [0, first, first + 2]
    assert run.manifest["run_id"] == finished.manifest["run_id"]
    assert {path.name for path in RUN.iterdir()} == {path.name for path in made[7].path.iterdir()}
    assert (RUN / "checkpoints/7").is_dir()


@pytest.mark.parametrize("checkpoints", ["healthy", "missing"])
def test_it_outlasts_a_continuation_that_diverges(checkpoints, finished, capsys):
    CHECKPOINTS[checkpoints]()
    with pytest.raises(evosweep.RunError, match="diverged in generation 8"):
        train("generations=9")
    assert_still_has(finished, capsys)


@pytest.mark.slow
def test_it_outlasts_the_loss_of_the_continuation_s_checkpoints(finished, made, capsys):
    interrupt(2, "generations=7")
    shutil.rmtree(RUN / "checkpoints")
    interrupt(1, "generations=7")
    assert_still_has(finished, capsys)
    assert results(train("generations=7").path) == results(made[7].path)


@pytest.mark.parametrize("renames", [3, 9])
@pytest.mark.slow
def test_a_kill_while_the_new_result_moves_in_is_mended(renames, finished, made, monkeypatch):
    shutil.rmtree(RUN / "checkpoints")
    left = iter(range(renames))

    def dying(rename):
        def at_some_point(source, target):
            moving_in = ".retraining" not in str(target) and (RUN / ".retraining/policy").exists()
            if moving_in and next(left, None) is None:
                raise KeyboardInterrupt
            return rename(source, target)

        return at_some_point

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", dying(Path.replace))
        patch.setattr(Path, "rename", dying(Path.rename))
        train("generations=6")
    evosweep.load_policy(RUN)
    assert results(train("generations=7").path) == results(made[7].path)
    assert evosweep.load_run(RUN).manifest["attempts"][-1]["resumed_from"] == 6


def test_scoring_again_takes_the_policy_and_trains_nothing(finished):
    shutil.rmtree(RUN / "checkpoints")
    before = everything()
    run = train("eval.episodes=9")
    changed = {path.name for path, content in everything().items() if before.get(path) != content}
    assert changed == {"config.yaml", "manifest.json", "summary.json"}
    assert run.summary == train("eval.episodes=9", "run_dir=fresh").summary

    after = everything()
    train("eval.episodes=9")
    assert everything() == after


@pytest.mark.parametrize(
    "error",
    [
        OSError(errno.ESTALE, "Stale file handle"),
        MemoryError(),
        RuntimeError("RESOURCE_EXHAUSTED: Out of memory"),
        ValueError("UNKNOWN: Error reading file [os_error_code='5']"),
    ],
    ids=lambda error: type(error).__name__,
)
def test_a_read_error_stops_the_run_and_changes_nothing(error, finished, monkeypatch):
    def fail(*args, **kwargs):
        raise error

    before = everything()
    monkeypatch.setattr(orbax_files.ocp.Checkpointer, "restore", fail)
    with pytest.raises(evosweep.RunError, match=r"checkpoints/4 could not be read.*Nothing was"):
        train("generations=7")
    assert everything() == before


@pytest.mark.slow
@pytest.mark.parametrize("part", ["4", "4/members", "4/members/d", "4/progress/metadata"])
def test_a_checkpoint_that_may_not_be_opened_is_not_taken_for_damaged(part, finished):
    before = everything()
    (RUN / "checkpoints" / part).chmod(0)
    # In a namespace of its own, root is bound by permissions too.
    command = ["unshare", "--user", sys.executable, "-m", "evosweep", "train", *DIVERGING]
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
    done = subprocess.run([*command, "generations=7"], env=environment, capture_output=True)
    (RUN / "checkpoints" / part).chmod(0o700)
    assert done.returncode == 1 and b"could not be read" in done.stderr
    assert everything() == before


@pytest.mark.parametrize("kept", [None, 0, 0.5])
def test_damage_to_any_file_of_a_checkpoint_is_recognized_or_harmless(kept, finished):
    from tiny import job_of

    from evosweep.engine.checkpoint import checkpoints_of

    checkpoints = checkpoints_of(job_of(DIVERGING))
    whole, _ = checkpoints.restore(at_most=4)
    reached = set()
    for file, content in everything(RUN / "checkpoints/4").items():
        file.unlink()
        if kept is not None:
            file.write_bytes(content[: int(kept * len(content))])
        state, progress = checkpoints.restore(at_most=4)
        file.write_bytes(content)
        reached.add(progress.generation)
        if progress.generation == 4:
            assert (state.members[0]["total"] == whole.members[0]["total"]).all()
    assert 3 in reached


@pytest.mark.parametrize(
    ("files", "named"),
    [
        ({".lock": "", "config.yaml": "port: 80"}, "config.yaml"),
        ({".lock": "", "summary.json": "{}"}, "summary.json"),
        ({".lock": "4711"}, ".lock"),
        ({"checkpoints": "a list"}, "checkpoints"),
        ({"policy/privacy.md": ""}, "policy"),
    ],
)
def test_a_file_of_the_user_s_is_never_overwritten(files, named):
    for name, text in files.items():
        (RUN / name).parent.mkdir(parents=True, exist_ok=True)
        (RUN / name).write_text(text)
    before = everything()
    with pytest.raises(evosweep.InputError, match=f"its {named} would be overwritten"):
        train()
    assert everything() == before


def test_what_a_run_wrote_before_its_manifest_is_overwritten(made):
    RUN.mkdir()
    first = {"status": "running", "generations": 0, "env_steps": 0, "champion": None}
    (RUN / "summary.json").write_text(json.dumps(first))
    shutil.copy(made[4].path / "config.yaml", RUN)
    assert results(train().path) == results(made[4].path)


def test_training_and_scoring_steps_are_recorded_apart(finished):
    last = finished.members.iloc[-1]
    expected = {"training_steps": 4 * 4 * 3, "scoring_steps": 4 * 4 * 2 * 5}
    assert expected.items() <= finished.summary.items() and expected.items() <= dict(last).items()
    assert last["env_steps"] == sum(expected.values())


@pytest.mark.parametrize(
    ("section", "name", "value", "exact"),
    [
        ("versions", "jax", "0.9.0", False),
        ("versions", "evosweep", "0.0.1", False),
        ("numerics", "enable_x64", True, False),
        ("numerics", "default_matmul_precision", "bfloat16", False),
        ("versions", "mlflow", "3.0.0", True),
    ],
)
def test_a_resume_is_exact_only_if_it_computes_alike(section, name, value, exact, finished):
    manifest = json.loads((RUN / "manifest.json").read_text())
    assert name in manifest["attempts"][0][section]
    manifest["attempts"][0][section][name] = value
    (RUN / "manifest.json").write_text(json.dumps(manifest))
    assert train("generations=5").manifest["attempts"][-1]["exact"] is exact
