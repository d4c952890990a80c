"""Run folders with made-up numbers, written by the real recorder."""

import json
import shutil
import uuid
from pathlib import Path

import numpy as np
from PIL import Image

from evosweep.record import layout
from evosweep.record.reader import load_run
from evosweep.record.writer import Recorder
from evosweep.study import project, results, store

TASK = ("reward/arrived", "fuel left (%)", "../x.y")  # the names of its metrics
STEPS_PER_GENERATION = 3_000_000_000  # more than 32 bits hold, after two generations


def report(metrics):
    folder = Path("report")
    (folder / "figures").mkdir(parents=True, exist_ok=True)
    (folder / "index.html").write_text("<h1>Report</h1>")
    (folder / "comparison.csv").write_text("arm,mean\nNA,0.30000000000000004\npbt,\n")
    (folder / "metrics.json").write_text(json.dumps(metrics))
    Image.new("L", (8, 8)).save(folder / "figures" / "curves.png")
    return folder


def train_in_study(arm, **config):
    """As a study leaves a run: kept with its checkpoint, and as DVC's output without."""
    output = project.RUNS / arm / "seed-0"
    run = Training(project.STAGING / uuid.uuid4().hex, run_dir=str(output), **config).finish()
    store.keep_checkpoint(load_run(run), project.KEPT)
    shutil.rmtree(output, ignore_errors=True)
    shutil.rmtree(run / layout.CHECKPOINTS)
    output.parent.mkdir(parents=True, exist_ok=True)
    return run.rename(output)


def publish(*arms):
    """Runs the last stage of a study of these arms, with a made-up report."""
    project.write_yaml(project.PARAMS, {"seeds": [0], "arms": {arm: {} for arm in arms}})
    project.write_yaml(project.TRACKING, {"study": "a study", "trackers": ["mlflow"]})
    project.REPORT.mkdir(exist_ok=True)
    (project.REPORT / "index.html").write_text("<h1>Report</h1>")
    results.publish()


class Training:
    """Stands in for the training loop. A generation's rows depend only on its number."""

    def __init__(self, path, *, resume_from=0, candidates=0, metrics=("loss",), **config):
        self.path = Path(path)
        self.path.mkdir(parents=True, exist_ok=True)
        self.generation, self._candidates, self._metrics = resume_from, candidates, metrics
        self.config = {
            "study": "a study",
            "seed": 0,
            "population": 5,
            "generations": 4,
            "fitness_episodes": 4,
            "learner": {"name": "ppo", "clip": 0.2},
            "scheduler": {"name": "pbt"},
            "env": {"name": "CartPole-v1"},
            "space": {"lr": {"low": 1e-12, "high": 1e-2, "scale": "log"}},
            "eval": {"every": 2, "episodes": 8},
            "trackers": [],
            "wandb": {"mode": None, "project": "evosweep", "entity": None},
            **config,
        }
        self.recorder = Recorder(self.path)
        self.recorder.begin(
            self.config,
            name="ppo-pbt-cartpole-s0-abc",
            fingerprint="abc",
            devices={"platform": "cpu", "count": 1},
            generation=resume_from,
            env_steps=resume_from * STEPS_PER_GENERATION,
        )

    def advance(self, to, checkpoint=True):
        for self.generation in range(self.generation + 1, to + 1):  # noqa: B020
            self._append(self.generation)
        self.recorder.flush()
        if checkpoint:
            self.write(f"{layout.CHECKPOINTS}/{to}/state/arrays", f"state {to}")
            self.recorder.commit(to, to * STEPS_PER_GENERATION)
        return self

    def finish(self, return_mean=100.5):
        self.advance(self.config["generations"])
        self.write(f"{layout.POLICY}/weights.safetensors", f"weights {self.generation}")
        own = {"fitness_mean": 0.75, "fitness_stderr": 0.25, "metrics": dict.fromkeys(TASK, 0.5)}
        usual = {"fitness_mean": return_mean, "fitness_stderr": None, "metrics": {}}
        self.recorder.finish(
            {
                **(own if "fitness" in self.config else usual),
                "generation": self.generation,
                "member": 1,
                "fitness": 90.0,
                "hyperparameters": {"lr": 1e-3},
                "return_mean": return_mean,
                "return_stderr": None,
                "episodes": self.config["eval"]["episodes"],
            }
        )
        return self.path

    def _append(self, generation):
        rng, size = np.random.default_rng(generation), self.config["population"]
        env_steps = generation * STEPS_PER_GENERATION
        fitness = rng.normal(10 * generation, 5, size).astype(np.float32)
        if generation == 2:
            fitness[:2] = np.nan, np.inf
        if generation == 3:
            fitness[:] = np.nan
        members = {
            "generation": np.full(size, generation),
            "member": np.arange(size),
            "parent": rng.integers(size, size=size),
            "hp_parent": rng.integers(size, size=size),
            "fitness": fitness,
            "return": fitness,
            "episode_length": rng.uniform(1, 500, size),
            "episodes": np.full(size, self.config["fitness_episodes"]),
            "env_steps": np.full(size, env_steps),
            "training_steps": np.full(size, env_steps - 7 * generation),
            "scoring_steps": np.full(size, 7 * generation),
            "hp.clip": np.full(size, 0.2),
            **{
                f"hp.{name}": np.sign(entry["low"]) * 10 ** rng.uniform(-12, -2, size)
                for name, entry in self.config["space"].items()
            },
            **{f"train.{name}": rng.normal(size=size) for name in self._metrics},
            "train.return": np.ma.masked_array(rng.normal(size=size), generation == 1),
        }
        task = [f"metric.{name}" for name in TASK]
        if "fitness" in self.config:
            members |= {name: rng.normal(size=size) for name in ("return", *task)}
        self.recorder.append(layout.MEMBERS, members)
        timing = {"generation": [generation], "seconds": [0.5], "ended": [1.7e9 + generation]}
        self.recorder.append(layout.TIMINGS, timing | {"elapsed": [0.5 * generation]})
        if generation % self.config["eval"]["every"] == 0:
            row = {"generation": generation, "member": 1, "env_steps": env_steps}
            row |= {"return_mean": rng.normal(), "return_stderr": 0.1, "episodes": 8}
            row |= {"fitness_mean": row["return_mean"], "fitness_stderr": 0.1}
            if "fitness" in self.config:
                row |= {name: rng.normal() for name in ("fitness_mean", "fitness_stderr", *task)}
            self.recorder.append(layout.EVALUATIONS, {k: [v] for k, v in row.items()})
        if count := self._candidates:
            candidates = {
                "generation": np.full(count, generation),
                "member": np.zeros(count, int),
                "step": np.zeros(count, int),
                "candidate": np.arange(count),
                "fitness": rng.normal(size=count),
                "episode_length": np.full(count, 200.0),
                "origin": ["injected", *["sampled"] * (count - 1)],
            }
            self.recorder.append(layout.CANDIDATES, candidates | {"return": candidates["fitness"]})

    def write(self, name, text):
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        (self.path / name).write_text(text)
