"""Is the default's champion better than what the same environment steps give in other ways?

    python benchmarks/search.py FILE [--tasks NAME...] [--contenders NAME...] [--seeds FIRST END]

It adds a line to the file for each run that is not yet in it, and prints the file's tables. Several
processes may add to one file.

A score is the champion's mean on 256 unseen episodes. At the short budget a single run still
clearly improves, and the long one is five or ten times as large. All searches have the same
cool-down, first draw, share of scoring and race. TPE prunes by the median, and each of its trials
is a run of an eighth of the budget.

A run ends with the generation that reaches its budget, which favours populations. With 16 members
they took up to 1.3 times the long budgets and 1.7 times the short ones, but 4.3 on the short
Acrobot and 6.6 on MuJoCo's Reacher. The seconds in the stored results were taken beside other work.
"""

import argparse
import copy
import dataclasses
import itertools
import json
import logging
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from measuring import print_table

from evosweep import process
from evosweep.analysis import statistics, wording
from evosweep.config.compose import compose
from evosweep.core.errors import RunError
from evosweep.core.goal import config_key
from evosweep.core.keys import Purpose
from evosweep.core.ranking import comparable, fitness_of
from evosweep.core.space import decode
from evosweep.engine.checkpoint import find_start
from evosweep.engine.compiled import CompiledPopulation
from evosweep.engine.job import Job
from evosweep.engine.loop import Attempt
from evosweep.engine.population import Progress, Weights
from evosweep.record.policy import read_champion
from evosweep.record.reader import load_run
from evosweep.run.prepare import prepare, resolve_here


class Task(NamedTuple):
    overrides: str
    short: int  # steps, at which a single run still clearly improves
    long: int  # at least five times as many, by which it has levelled off


_REGRESSION = (
    "learner=custom learner.factory=mistuned.Regression steps_per_generation=25 "
    "space.lr={low:1e-5,high:1,scale:log} space.weight_decay={low:1e-6,high:0.1,scale:log} "
    "trainer.check=false trainer.workers=1"
)
_RENDEZVOUS = (
    "env=custom env.factory=examples.rendezvous.make fitness=arrived "
    "space.reward.progress={low:0,high:1} space.reward.fuel={low:-1,high:0}"
)
# These keep a run under a minute.
_DENSE = "learner.conv_channels=[]"
_SOON = "learner.exploration_steps=100_000"
_SMALL = "learner.batch_size=64 learner.prefill_steps=1024"

TASKS = {
    # The default was designed on these, with seeds from 100.
    "pendulum": Task("env=pendulum", 150_000, 750_000),
    "breakout": Task(f"env=breakout {_DENSE}", 200_000, 1_000_000),
    "mountain_car": Task("env=mountain_car", 150_000, 750_000),
    "regression": Task(_REGRESSION, 400_000, 2_000_000),
    "rendezvous": Task(_RENDEZVOUS, 100_000, 500_000),
    "continuous_car": Task("env=gymnax env.name=MountainCarContinuous-v0", 150_000, 750_000),
    "reacher": Task("env=gymnax env.name=Reacher-misc", 100_000, 500_000),
    # These had no part in its design.
    "acrobot": Task("env=acrobot", 20_000, 200_000),
    "mujoco_reacher": Task("env=gymnasium env.name=Reacher-v5", 50_000, 250_000),
    "pqn_freeway": Task(f"learner=pqn env=freeway {_DENSE} {_SOON}", 200_000, 1_000_000),
    "sac_pendulum": Task(f"learner=sac env=pendulum {_SMALL}", 8000, 40_000),
}
DEFAULT, SINGLE, TPE = "default", "one run", "tpe"
CONTENDERS = {
    DEFAULT: "",
    SINGLE: "population=1",
    "random, 4": "scheduler=random population=4",
    "random, 16": "scheduler=random population=16",
    "pbt": "scheduler=pbt",
    TPE: "scheduler=fixed population=1",
}
UNTRAINED = "untrained"  # the bottom of a task's scale
TPE_TRIALS = 8  # that the budget has room for, if none is pruned

_SHARED = "eval.every=0 checkpoint.every=100000 champion.history=false devices=1 trackers=[]"
_TEST_EPISODES = 256
_populations: dict[Any, CompiledPopulation] = {}


class Result(NamedTuple):
    score: float  # on episodes that are the same for all seeds, so that their luck is no seed's
    fitness: float  # on the run's own unseen episodes
    steps: int


def job_for(overrides: list[str]) -> Job:
    """All get the same share for scoring, and runs that need the same compiled code share it."""
    is_own = "learner=custom" in overrides
    paced = [] if is_own else ["scoring_share=0.1", "fitness_rounds=1"]
    job = prepare(resolve_here(compose([*_SHARED.split(), *paced, *overrides])))
    own = job.population
    if not isinstance(own, CompiledPopulation):
        return job
    sections = job.plan.learner.model_dump_json(), job.plan.env.model_dump_json()
    shared = copy.copy(_populations.setdefault((*sections, own.programs.width), own))
    shared.plan, shared.width_for = own.plan, own.width_for
    return dataclasses.replace(job, population=shared)


def train(overrides: list[str], ends: Callable[[Progress], bool] = lambda _: False) -> Result:
    with tempfile.TemporaryDirectory() as folder:
        job = job_for([*overrides, f"run_dir={folder}"])
        try:
            Attempt(job, find_start(job)).run(lambda progress, _: ends(progress))
            summary, (_, weights) = load_run(folder).summary, read_champion(Path(folder))
            score = tested(job, weights)
        finally:
            job.population.close()
    return Result(score, summary["champion"]["fitness_mean"], summary["env_steps"])


def untrained(overrides: list[str]) -> Result:
    job = job_for(overrides)
    try:
        hp = job.hyperparameters(job.scheduler.init(np.random.default_rng(0), 1)[1])
        state, _ = job.population.initialize(None, 0, 1, hp)
        if job.learner is None:  # a trainer, whose policies are saved only after a generation
            state, _ = job.population.advance(state, 1, np.arange(1), hp | {"lr": np.zeros(1)}, 0)
        score = tested(job, job.population.policy(state, 0, 0))
    finally:
        job.population.close()
    return Result(score, score, 0)


def tested(job: Job, weights: Weights) -> float:
    job.population.plan = job.plan.model_copy(update={"seed": 0})  # for the test's key
    return float(fitness_of(job.population.score(weights, _TEST_EPISODES, Purpose.USER, 0)))


def tpe(task: Task, seed: int, steps: int) -> Result:
    """Optuna's TPE with median pruning. Each trial is a run with its own cool-down and race."""
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    resolved = resolve_here(compose(task.overrides.split()))
    space = resolved.scheduler.space
    study = optuna.create_study(
        direction="maximize",
        sampler=optuna.samplers.TPESampler(seed=seed, n_startup_trials=4),
        pruner=optuna.pruners.MedianPruner(n_startup_trials=2, n_warmup_steps=2),
    )
    _, [defaults] = resolved.scheduler.init(np.random.default_rng(0), 1)
    study.enqueue_trial(dict(zip(space, defaults.tolist(), strict=True)))
    results: list[Result] = []
    while (left := steps - sum(result.steps for result in results)) > 0:
        trial = study.ask()
        values = decode(space, np.array([[trial.suggest_float(name, 0, 1) for name in space]]))
        fixed = [f"{config_key(name)}={value.item()}" for name, value in values.items()]

        def is_pruned(progress: Progress, trial: optuna.Trial = trial) -> bool:
            trial.report(comparable(progress.fitness).item(), progress.generation)
            return trial.should_prune()

        unsearched = [x for x in task.overrides.split() if not x.startswith("space.")]
        own = (
            f"seed={1000 * seed + trial.number}",
            f"stop.env_steps={min(left, steps // TPE_TRIALS)}",
        )
        try:
            results.append(train([*unsearched, *CONTENDERS[TPE].split(), *fixed, *own], is_pruned))
        except RunError:  # it diverged, so soon that its steps are not counted
            study.tell(trial, state=optuna.trial.TrialState.FAIL)
            continue
        if trial.should_prune():
            study.tell(trial, state=optuna.trial.TrialState.PRUNED)
        else:
            study.tell(trial, results[-1].fitness)
    best = max(results, key=lambda result: result.fitness)
    return best._replace(steps=sum(result.steps for result in results))


def measure(name: str, budget: str, contender: str, seed: int) -> dict[str, Any]:
    task, began = TASKS[name], time.perf_counter()
    steps = getattr(task, budget)
    if contender == TPE:
        result = tpe(task, seed, steps)
    elif contender == UNTRAINED:
        result = untrained([*task.overrides.split(), f"seed={seed}", f"stop.env_steps={steps}"])
    else:
        chosen = f"{task.overrides} {CONTENDERS[contender]} seed={seed} stop.env_steps={steps}"
        result = train(chosen.split())
    return {"score": result.score, "steps": result.steps, "seconds": time.perf_counter() - began}


def read(file: Path) -> dict[tuple[str, str, str], dict[int, dict[str, Any]]]:
    """By task, budget and contender, and then by seed."""
    results = defaultdict(dict)
    for row in map(json.loads, file.read_text().splitlines() if file.exists() else ()):
        results[row["task"], row["budget"], row["contender"]][row["seed"]] = row
    return results


def show(file: Path) -> None:
    results = read(file)

    def column(task: str, budget: str, contender: str, key: str = "score") -> np.ndarray:
        return np.array([row[key] for row in results[task, budget, contender].values()])

    def median(*which: str) -> float:
        return float(np.median(column(*which))) if results[which[:3]] else np.nan

    def chance(budget: str, other: str, tasks: Sequence[str]) -> Any:
        return statistics.probability_of_beating(
            *([column(task, budget, x) for task in tasks] for x in (DEFAULT, other))
        )

    def row(task: str, budget: str) -> Iterator[str]:
        own, single, bottom = (median(task, budget, x) for x in (DEFAULT, SINGLE, UNTRAINED))
        top = max(median(task, budget, x) for x in CONTENDERS)
        seconds = [median(task, budget, x, "seconds") for x in (DEFAULT, SINGLE)]
        yield from (task, str(len(results[task, budget, DEFAULT])), wording.number(own, digits=3))
        for other in others:
            score = wording.number(median(task, budget, other), digits=3)
            yield f"{score} ({chance(budget, other, [task]).value:.2f})"
        yield f"{(own - single) / (top - bottom):+.0%}" if top > bottom else wording.NOTHING
        yield f"{seconds[0]:.1f} / {seconds[1]:.1f}"

    others = list(CONTENDERS)[1:]
    for budget in ("short", "long"):
        ran = [task for task in TASKS if all(results[task, budget, x] for x in CONTENDERS)]
        if ran:
            means = [wording.estimate(chance(budget, other, ran), 2) for other in others]
            print_table(
                f"Median scores at the {budget} budget (the probability that the default wins)",
                ["Task", "Seeds", *CONTENDERS, "Lead over one run", "Seconds, against one run"],
                [*(list(row(task, budget)) for task in ran), ["Mean", "", "", *means, "", ""]],
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("file", type=Path)
    parser.add_argument("--tasks", nargs="*", choices=TASKS, default=list(TASKS))
    names = [*CONTENDERS, UNTRAINED]
    parser.add_argument("--contenders", nargs="+", choices=names, default=names)
    parser.add_argument("--seeds", nargs=2, type=int, default=(0, 10), metavar=("FIRST", "END"))
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    process.collect_garbage_rarely()
    cases = args.tasks, ("short", "long"), args.contenders
    for seed, *case in itertools.product(range(*args.seeds), *cases):
        if seed not in read(args.file)[tuple(case)]:
            row = dict(zip(("task", "budget", "contender"), case, strict=True), seed=seed)
            with args.file.open("a") as out:
                out.write(json.dumps(row | measure(*case, seed)) + "\n")
    show(args.file)


if __name__ == "__main__":
    main()
