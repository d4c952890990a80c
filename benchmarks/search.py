"""Does a search beat random search at an equal total of environment steps?

    python benchmarks/search.py FILE [--tasks NAME...] [--contenders NAME...] [--seeds FIRST END]

It adds a line to the file for each run that is not yet in it, and prints the file's tables. Several
processes may add to one file. `docs/schedulers.md` has the method.
"""

import argparse
import itertools
import json
import logging
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from evosweep import process
from evosweep.analysis import statistics, wording
from evosweep.config.compose import compose
from evosweep.core.keys import Purpose
from evosweep.core.learner import Episodes
from evosweep.core.ranking import comparable, fitness_of
from evosweep.engine import race, rows
from evosweep.engine.checkpoint import find_start
from evosweep.engine.job import Job
from evosweep.engine.loop import Attempt
from evosweep.engine.population import Weights
from evosweep.record.policy import Entry, read_champion
from evosweep.run.prepare import job_of, prepare, resolve_here


class Task(NamedTuple):
    overrides: str
    env_steps: int  # the shorter budget, at which random search has not solved it


_CARTPOLE = "env=cartpole steps_per_generation=1 learner.epochs=1"
_ACROBOT = "env=acrobot steps_per_generation=1 learner.epochs=1"
_PENDULUM = "env=pendulum steps_per_generation=4"
_MINATAR = "population=8 steps_per_generation=8 learner.conv_channels=[] learner.epochs=2"
_SWINGUP = "env=cartpole_swingup population=8 steps_per_generation=2"
_WIDE = (
    "space.lr={low:1e-5,high:3e-2,scale:log} space.clip={low:0.02,high:0.8} "
    "space.discount={low:0.7,high:0.9999,scale:one_minus_log} "
    "space.gae_lambda={low:0.3,high:0.999,scale:one_minus_log} "
    "space.entropy_weight={low:1e-5,high:0.3,scale:log}"
)
TASKS = {
    "cartpole": Task(_CARTPOLE, 110_000),
    "pendulum": Task(_PENDULUM, 900_000),
    "pendulum-wide": Task(f"{_PENDULUM} {_WIDE}", 900_000),
    "breakout": Task(f"env=breakout {_MINATAR}", 430_000),
    "sac": Task("learner=sac env=pendulum steps_per_generation=5", 200_000),
    # Nothing was designed on these.
    "acrobot": Task(_ACROBOT, 400_000),
    "acrobot-wide": Task(f"{_ACROBOT} {_WIDE}", 400_000),
    "asterix": Task(f"env=asterix {_MINATAR}", 680_000),  # in which it has barely begun to learn
    "swingup": Task(_SWINGUP, 1_300_000),
    "dqn": Task("learner=dqn env=cartpole steps_per_generation=3", 20_000),
}
CONTENDERS = "random", "fixed", "pbt", "pb2", "tpe", "noise_aware"
"""Any other is a scheduler's name, followed by overrides."""

_SHARED = (
    "generations=100000 checkpoint.every=100000 champion.history=false eval.every=0 "
    "eval.episodes=16 devices=1 trackers=[]"
)
_TEST_EPISODES = 128
_first_jobs: dict[Any, Job] = {}


@cache
def composed(overrides: str) -> dict[str, Any]:
    return compose([*_SHARED.split(), *overrides.split()])


def job_for(overrides: str, seed: int, env_steps: int, folder: Path) -> Job:
    """Runs that need the same compiled code share it."""
    own = {"seed": seed, "run_dir": str(folder), "stop": {"env_steps": env_steps}}
    resolved = resolve_here(composed(overrides) | own)
    plan = resolved.config
    sizes = plan.population, plan.steps_per_generation, plan.fitness_episodes, plan.fitness_rounds
    sizes += (resolved.scheduler.team_size,)
    key = plan.learner.model_dump_json(), plan.env.model_dump_json(), sizes
    if key not in _first_jobs:
        _first_jobs[key] = prepare(resolved)
    first = _first_jobs[key]
    return job_of(resolved, first.learner, first.population.for_plan(plan), first.layout)


def final_score(job: Job, weights: Weights) -> float:
    """On unseen episodes that are the same for all seeds, so that their luck is no seed's."""
    population = job.population.for_plan(job.plan.model_copy(update={"seed": 0}))
    return float(fitness_of(population.score(weights, _TEST_EPISODES, Purpose.USER, 0)))


def search(overrides: str, seed: int, budgets: Sequence[int]) -> Iterator[float]:
    """The champion's score at each budget. A longer run continues a shorter one."""
    with tempfile.TemporaryDirectory() as folder:
        for env_steps in budgets:
            job = job_for(overrides, seed, env_steps, Path(folder))
            Attempt(job, find_start(job)).run()
            yield final_score(job, read_champion(Path(folder))[1])


def tpe(overrides: str, seed: int, env_steps: int) -> float:
    """One trial after another, each at most as long as a member of the population lives."""
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    members, episodes = (composed(overrides)[key] for key in ("population", "fitness_episodes"))
    # A lone trial has no order to settle, so it is scored as briefly as members ever are.
    alone = f"{overrides} scheduler=random population=1 fitness_episodes=4"
    job = job_for(alone, seed, env_steps, Path("unused"))
    population, plan, space = job.population, job.plan, job.scheduler.space
    study = optuna.create_study(
        direction="maximize",
        sampler=optuna.samplers.TPESampler(seed=seed, n_startup_trials=5),
        pruner=optuna.pruners.MedianPruner(n_warmup_steps=plan.warmup_generations + 1),
    )
    defaults = plan.learner.defaults()
    study.enqueue_trial({name: float(dim.encode(defaults[name])) for name, dim in space.items()})
    spent, fitness, policies = 0, {}, {}
    while spent < env_steps:
        trial, end = study.ask(), min(spent + env_steps / members, env_steps)
        hp = job.hyperparameters(np.array([[trial.suggest_float(name, 0, 1) for name in space]]))
        state, steps = population.initialize(None, trial.number, hp)
        spent += steps
        for generation in itertools.count(1):
            state, outcome = population.advance(state, generation, np.zeros(1, int), hp, np.inf)
            spent += rows.training_steps(outcome) + rows.scoring_steps(outcome)
            entry, value = Entry(generation, trial.number), comparable(rows.fitness(outcome)).item()
            fitness[entry], policies[entry] = value, population.policy(state, 0, 0)
            trial.report(value, generation)
            if spent >= end:
                study.tell(trial, value)
                break
            if trial.should_prune():
                study.tell(trial, state=optuna.trial.TrialState.PRUNED)
                break

    def play(entry: Entry, number: int) -> Episodes:
        return population.score(policies[entry], episodes, Purpose.RACE, number)

    first, *_ = race.race(race.strongest(fitness, plan.champion.finalists), play)
    return final_score(job, policies[Entry(first["generation"], first["member"])])


def measure(file: Path, task: str, contender: str, seed: int) -> None:
    overrides, shorter = TASKS[task]
    budgets = shorter, 2 * shorter
    if contender == "tpe":
        scores = [tpe(overrides, seed, env_steps) for env_steps in budgets]
    else:
        scores = list(search(f"{overrides} scheduler={contender}", seed, budgets))
    row = {"task": task, "contender": contender, "seed": seed, "scores": scores}
    with file.open("a") as out:
        out.write(json.dumps(row) + "\n")


def read(file: Path) -> dict[tuple[str, str], dict[int, list[float]]]:
    """Scores at both budgets, by task and contender, and then by seed."""
    results = defaultdict(dict)
    for row in map(json.loads, file.read_text().splitlines() if file.exists() else ()):
        results[row["task"], row["contender"]][row["seed"]] = row["scores"]
    return results


def show(file: Path) -> None:
    results = read(file)
    tasks = [task for task in TASKS if (task, "random") in results]
    contenders = dict.fromkeys(name for _, name in results if name != "random")
    headings = {(0, 0): "the budget", (1, 1): "twice the budget", (0, 1): "half of its budget"}
    for budgets, heading in headings.items():
        print(f"\nProbability of beating random search, at {heading}\n")
        print(f"| Contender | {' | '.join(tasks)} | Mean | Same seed |")
        print(f"|---|{'--:|' * (len(tasks) + 2)}")
        for name in contenders:
            ran = [task for task in tasks if (task, name) in results]
            pairs = {t: paired(results[t, name], results[t, "random"], *budgets) for t in ran}
            odds = {t: statistics.probability_of_beating([a], [b]) for t, (a, b) in pairs.items()}
            cells = [wording.estimate(odds[t], 2) if t in odds else wording.NOTHING for t in tasks]
            mean = statistics.probability_of_beating(*zip(*pairs.values(), strict=True))
            wins = np.mean([np.mean((a > b) + (a == b) / 2) for a, b in pairs.values()])
            print(f"| `{name}` | {' | '.join(cells)} | {wording.estimate(mean, 2)} | {wins:.2f} |")
    print()
    for (task, name), seeds in results.items():
        medians = " and ".join(map(wording.number, np.median([*seeds.values()], axis=0)))
        print(f"{task}, {name}: medians of {len(seeds)} seeds {medians}")


def paired(
    ours: dict[int, list[float]], theirs: dict[int, list[float]], *budgets: int
) -> list[np.ndarray]:
    """The scores of the seeds that both have, each at its budget."""
    seeds = sorted(ours.keys() & theirs.keys())
    sides = zip((ours, theirs), budgets, strict=True)
    return [np.array([scores[seed][budget] for seed in seeds]) for scores, budget in sides]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("file", type=Path)
    parser.add_argument("--tasks", nargs="*", choices=TASKS, default=list(TASKS))
    parser.add_argument("--contenders", nargs="+", default=CONTENDERS)
    parser.add_argument("--seeds", nargs=2, type=int, default=(0, 20), metavar=("FIRST", "END"))
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    process.collect_garbage_rarely()
    for seed, task, name in itertools.product(range(*args.seeds), args.tasks, args.contenders):
        if seed not in read(args.file).get((task, name), ()):
            measure(args.file, task, name, seed)
    show(args.file)


if __name__ == "__main__":
    main()
