"""Real training with both trackers beside it, read back from their stores."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from tiny import tiny
from trackers.stores import both

import evosweep
from evosweep.cli.main import main
from evosweep.config.compose import compose
from evosweep.core.errors import Interrupted
from evosweep.run.training import train_run

TRACKED = ("scheduler=pbt", "population=8", "eval.every=2", "trackers=[mlflow,wandb]")
GOAL = ("fitness=push", "space.reward.push={low:-1,high:1}")  # against the task's own reward


@pytest.mark.slow
@pytest.mark.parametrize("learner", ["ppo", "erl_ga"])
def test_a_run_that_is_interrupted_and_resumed_is_in_both_trackers_once(store, learner):
    overrides = tiny(learner, *TRACKED, *GOAL, env="ledger")
    signals = iter([0, 0, signal.SIGTERM])  # asked before the start, and after each generation
    with pytest.raises(Interrupted):
        train_run(compose(overrides), stop=lambda: next(signals))
    assert [(stored.status, stored.generations) for stored in both()] == [
        ("interrupted", [1, 2])
    ] * 2

    run = evosweep.train(overrides)

    champion = run.summary["champion"]
    assert champion["fitness_mean"] == -champion["return_mean"] != 0
    columns = ["fitness", "return", "metric.push", "hp.lr", "hp.reward.push", "train.push"]
    columns = list({*columns, *run.members.filter(like="train.")})
    maxima = run.members.groupby("generation")[columns].max()
    [policy, checkpoint] = (run.path / "policy", run.path / "checkpoints" / "4")
    files = {f"policy/{file.name}": file for file in policy.iterdir()} | {
        f"checkpoint/4/{file.relative_to(checkpoint)}": file
        for file in checkpoint.rglob("*")
        if file.is_file()
    }
    in_mlflow, in_wandb = both()
    for stored in (in_mlflow, in_wandb):
        assert (stored.status, stored.generations) == ("finished", [1, 2, 3, 4])
        for column, values in maxima.items():
            logged = stored.series.get(f"{column.replace('.', '/', 1)}/max", [])
            assert logged == list(values.dropna().items())
        assert stored.series["by_env_steps/eval_return_mean"] == list(
            zip(run.evaluations.env_steps, run.evaluations.return_mean, strict=True)
        )
        for name in ("fitness_mean", "fitness_stderr", "return_mean"):
            assert stored.latest[f"champion/{name}"] == champion[name]
        assert stored.latest["champion/metrics/push"] == champion["metrics"]["push"]
        for column in ("fitness_mean", "fitness_stderr", "metric.push"):
            logged = stored.series[f"eval/{column.replace('.', '/')}"]
            assert logged == list(zip((2, 4), run.evaluations[column], strict=True))
        rates = list(pd.DataFrame(**stored.tables["schedule"])["hp/lr"])
        assert rates == pytest.approx(list(run.schedule()["hp.lr"]), rel=1e-11, abs=0)
    for name, file in files.items():
        in_folder = name.replace("checkpoint/", "checkpoints/", 1)
        assert in_wandb.files[name] == in_mlflow.files[in_folder] == file.read_bytes()

    for name in ("fitness", "episode_length") if learner == "erl_ga" else ():
        counts = in_wandb.series[f"histograms/candidates/{name}.values"]
        assert [sum(n) for _, n in counts] == run.candidates.groupby("generation").size().tolist()
        assert f"figures/candidates.{name}.png" in in_mlflow.files


@pytest.mark.slow
def test_training_outlasts_a_silent_server_and_a_missing_key(store, port, tmp_path):
    port.listen()
    address = f"127.0.0.1:{port.getsockname()[1]}"
    environment = {k: v for k, v in os.environ.items() if k != "WANDB_API_KEY"} | {
        "MLFLOW_TRACKING_URI": f"http://me:hunter2@{address}",
        "MLFLOW_TRACKING_TOKEN": "swordfish",
        "WANDB_MODE": "online",
        "WANDB_BASE_URL": f"http://{address}",
        "WANDB_CONFIG_DIR": str(tmp_path),
        "NETRC": str(tmp_path / "netrc"),
        "PYTHONPATH": str(Path(__file__).parents[1]),
    }
    command = [sys.executable, "-m", "evosweep", "train", *tiny("ppo", *TRACKED, "run_dir=run")]
    said = subprocess.check_output(command, env=environment, stderr=subprocess.STDOUT)
    assert b"evosweep sync run --to mlflow" in said and b"W&B has no API key" in said

    assert main(["sync", "run", "--to", "mlflow"]) == 0
    for stored in both():
        assert (stored.status, stored.generations) == ("finished", [1, 2, 3, 4])
    for content in (said, *(file.read_bytes() for file in Path().rglob("*") if file.is_file())):
        assert b"hunter2" not in content and b"swordfish" not in content
