"""Small run folders for the report's tests, written by the real recorder."""

import numpy as np
import pandas as pd

from evosweep.analysis.comparison import compare
from evosweep.analysis.results import Result
from evosweep.core.ranking import best
from evosweep.record import layout
from evosweep.record.writer import Recorder

HOSTILE = r"<img src=x onerror=document.title='run'></script><b> _é &amp; $\frac$ %{x}"
LR = {"low": 1e-4, "high": 1e-1, "scale": "log"}
CURVES = {
    "fitness": pd.DataFrame({"generation": [1], "env_steps": [1], "seconds": [1], "value": [1.0]})
}


def config(seed=0, learner="ppo", scheduler="pbt", env="CartPole-v1", **changes):
    """A resolved config. `learner`, `scheduler` and `env` are names, or whole sections."""

    def section(value):
        return value if isinstance(value, dict) else {"name": value}

    return {
        "study": "default",
        "run_dir": None,
        "seed": seed,
        "population": 4,
        "generations": 8,
        "steps_per_generation": 10,
        "warmup_generations": 0,
        "fitness_episodes": 4,
        "learner": section(learner),
        "scheduler": section(scheduler),
        "env": {"suite": "gymnax", **section(env)},
        "space": {"lr": LR},
        "eval": {"every": 2, "episodes": 16},
        "devices": "auto",
        "trackers": [],
    } | changes


def warm(path, digest):
    return {"init_policy": path, "init_policy_digest": digest}


def in_memory(*environments):
    """A comparison without folders, from the scores of each environment by arm."""
    return compare(
        [
            Result(arm, "finished", "", arm, f"env{i or ''}", {"seed": seed}, 1, 1, score, CURVES)
            for i, scores in enumerate(environments)
            for arm in scores
            for seed, score in enumerate(scores[arm])
        ]
    )


def write_run(
    folder,
    score=100.0,
    *,
    status="finished",
    fitness=None,
    parents=None,
    columns=None,
    steps=1000,
    scoring=0,
    seconds=2.0,
    stderr=0.01,
    evaluations=None,
    candidates=None,
    champion=None,
    goal=None,
    manifest=None,
    **settings,
):
    """Writes a run. Arrays are `[generations, members]`, and `steps` is per generation.

    So is `seconds`, which may also be an array, or None for a record without timings.
    `scoring` is how many of those steps are taken in fitness episodes. `goal` is the config's
    `fitness`, and `champion` and `manifest` add to those parts of the record.

    By default a member's fitness rises with its number, and the first takes the last one's state.
    """
    if fitness is None:
        fitness = np.linspace(0, score, 8)[:, None] + np.arange(4)
    generations, size = np.shape(fitness)
    generation, member = np.indices((generations, size))
    if parents is None:
        parents = np.where((member == 0) & (generation > 0), size - 1, member)
    columns = {"hp.lr": np.geomspace(5e-4, 2e-2, size)[member], "hp.clip": 0.2} | (columns or {})

    folder.mkdir(parents=True)
    recorder = Recorder(folder)
    resolved = config(**{"population": size, "generations": generations} | settings)
    resolved |= {"fitness": goal} if goal else {}
    recorder.begin(resolved, name=folder.name, fingerprint="0", devices={}, **manifest or {})
    if generations:
        table = {
            "generation": generation + 1,
            "member": member,
            "parent": parents,
            "hp_parent": parents,
            "fitness": np.asarray(fitness, dtype=float),
            "return": np.asarray(fitness, dtype=float),
            "episodes": resolved["fitness_episodes"],
            "episode_length": scoring / size / resolved["fitness_episodes"],
            "env_steps": (generation + 1) * steps,
            "training_steps": (generation + 1) * (steps - scoring),
            "scoring_steps": (generation + 1) * scoring,
            **columns,
        }
        flat = {name: np.broadcast_to(value, member.shape).ravel() for name, value in table.items()}
        recorder.append(layout.MEMBERS, flat)
    if generations and seconds is not None:
        each = np.broadcast_to(seconds, generations)
        times = {"seconds": each, "ended": each.cumsum(), "elapsed": each.cumsum()}
        recorder.append(layout.TIMINGS, {"generation": generation[:, 0] + 1, **times})
    for when, value in (evaluations or {}).items():
        row = {"generation": when, "member": 0, "env_steps": when * steps, "episodes": 16}
        row |= {"return_stderr": stderr}
        row |= value if isinstance(value, dict) else {"return_mean": float(value)}
        row = {"fitness_mean": row["return_mean"], "fitness_stderr": row["return_stderr"]} | row
        recorder.append(layout.EVALUATIONS, {name: [cell] for name, cell in row.items()})
    if candidates:
        recorder.append(layout.CANDIDATES, {"return": candidates["fitness"]} | candidates)
    recorder.flush()
    recorder.commit(generations, generations * steps)
    if status == "finished":
        chosen = {
            "generation": generations,
            "metrics": {},
            "member": int(best(np.asarray(fitness, float)[-1])),
            "fitness": score,
            "hyperparameters": {},
            "episodes": 16,
        }
        chosen |= {"return_mean": score, "return_stderr": stderr} | (champion or {})
        usual = {"fitness_mean": chosen["return_mean"], "fitness_stderr": chosen["return_stderr"]}
        recorder.finish(usual | chosen)
    elif status != "running":
        recorder.stop(status, "every member diverged" if status == "failed" else "SIGTERM")
    return folder


def write_arm(top, name, scores, **settings):
    """One run per score, with seeds from 0."""
    return [
        write_run(top / f"{name}-s{seed}", score, seed=seed, **settings)
        for seed, score in enumerate(scores)
    ]


def write_hybrid(folder, origin="injected"):
    """A lone ERL member, or with the origin `updated` a CEM-RL one."""
    generation, candidate = np.indices((6, 4))
    candidates = {
        "generation": generation.ravel() + 1,
        "member": np.zeros(24, dtype=int),
        "candidate": candidate.ravel(),
        "fitness": (10.0 * generation + candidate).ravel(),
        "origin": ["elite", "sampled", "sampled", origin] * 6,
    }
    columns = {"train.sigma": 0.1, "train.agent_return": 12.0 * generation[:, :1]}
    if origin == "injected":
        outcomes = np.array([2, 2, 1, 0, 0, 0])[:, None]
        for index, outcome in enumerate(["elite", "selected", "discarded"]):
            columns[f"train.injections_{outcome}"] = (outcomes == index).astype(int)
    fitness = 10.0 * generation[:, :1]
    settings = {"learner": "erl_ga", "scheduler": "fixed", "space": {}}
    return write_run(folder, fitness=fitness, columns=columns, candidates=candidates, **settings)
