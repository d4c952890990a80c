"""The schedulers at equal budget, on constructed problems or with PPO.

    python benchmarks/schedulers.py constructed [--seeds 30]
    python benchmarks/schedulers.py ppo --out DIR [--seeds 10] [OVERRIDE...]

Both print a Markdown table. The PPO runs are kept in DIR, where `evosweep report` can read them,
and the same command again goes on where it stopped.
"""

import argparse
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import optimize

import evosweep
from evosweep import schedulers
from evosweep.analysis import statistics, wording
from evosweep.config.compose import compose
from evosweep.core.ranking import best
from evosweep.core.scheduler import Scheduler
from evosweep.core.space import Interval, decode
from evosweep.plugins.modules import find_module

SEARCHERS = ("random", "pbt", "pb2", "mf_pbt", "cso")
MEMBERS, WARM_UP = 16, 2
SPACE = {"balance": Interval(low=0.1, high=1), "lr": Interval(low=1e-3, high=1, scale="log")}
BEST_BALANCE = 0.7
# Short, because schedulers that have all solved the task cannot be told apart.
SHORT_PENDULUM = ("env=pendulum", "generations=20", "steps_per_generation=2")


@dataclass(frozen=True)
class NoisyQuadratic:
    """SGD on Σ hᵢxᵢ² with noisy gradients, followed exactly through its expected squares.

    A high `lr` moves fast and a low one averages the noise away. `balance` scales the noise.
    """

    curvatures: tuple[float, ...]
    steps: int  # per generation
    generations: int = 40
    fitness_noise: float = 0.0

    def start(self, members: int) -> np.ndarray:
        return np.full((members, len(self.curvatures)), 100.0)

    def train(self, squares: np.ndarray, lr: np.ndarray, balance: np.ndarray) -> np.ndarray:
        lr, noise = lr[:, None], 1 + 4 * (balance[:, None] - BEST_BALANCE) ** 2
        for _ in range(self.steps):
            squares = (1 - lr * self.curvatures) ** 2 * squares + lr**2 * noise * self.curvatures
        return squares

    def loss(self, squares: np.ndarray) -> np.ndarray:
        return squares @ self.curvatures

    def final_loss(self, rates: np.ndarray) -> float:
        """Of one schedule of `lr`, at the best `balance`."""
        squares = self.start(1)
        for lr in rates:
            squares = self.train(squares, np.array([lr]), np.array([BEST_BALANCE]))
        return float(self.loss(squares)[0])

    def best_rates(self) -> np.ndarray:
        found = optimize.minimize(
            lambda logarithms: np.log(self.final_loss(np.exp(logarithms))),
            np.full(self.generations, -1.0),
            bounds=[np.log(SPACE["lr"].extremes)] * self.generations,
        )
        return np.exp(found.x)

    def search(self, scheduler: Scheduler, seed: int) -> tuple[float, np.ndarray]:
        """The champion's loss, and the `lr` of its ancestors."""
        rng, noise = np.random.default_rng([seed, 0]), np.random.default_rng([seed, 1])
        state, points = scheduler.init(rng, MEMBERS)
        squares, rates = self.start(MEMBERS), np.empty((MEMBERS, 0))
        for generation in range(1, self.generations + 1):
            values = decode(scheduler.space, points)
            squares, rates = self.train(squares, **values), np.column_stack([rates, values["lr"]])
            fitness = noise.normal(-np.log(self.loss(squares)), self.fitness_noise)
            if generation < self.generations:
                update = scheduler.warm_up if generation <= WARM_UP else scheduler.update
                state, (parent, _, points) = update(rng, state, points, fitness, generation)
                squares, rates = squares[parent], rates[parent]
        return float(self.loss(squares)[best(fitness)]), rates[best(fitness)]


PROBLEMS = {
    "Bowl": NoisyQuadratic((1.0,), steps=1),
    "Bowl, noisy fitness": NoisyQuadratic((1.0,), steps=1, fitness_noise=0.3),
    # Lowering the rate pays at once in the steep direction, and stalls the flat one.
    "Valley": NoisyQuadratic((1.0, 0.01), steps=10),
}


def build(overrides: str) -> Scheduler:
    settings = compose(f"scheduler={overrides}".split())["scheduler"]
    module = find_module(schedulers, settings["name"], "scheduler")
    return module.build(module.Config(**settings), SPACE, MEMBERS)


def constructed(seeds: int) -> None:
    """A score is the best schedule's loss over the champion's, so 1 cannot be beaten."""
    least = {title: problem.final_loss(problem.best_rates()) for title, problem in PROBLEMS.items()}
    table = {}
    for name in (*SEARCHERS, "mf_pbt scheduler.periods=[1,20]"):
        scheduler, table[name] = build(name), []
        for title, problem in PROBLEMS.items():
            losses = np.array([problem.search(scheduler, seed)[0] for seed in range(seeds)])
            table[name].append(wording.estimate(statistics.mean([least[title] / losses]), 2))
    show(list(PROBLEMS), table)
    for title, problem in PROBLEMS.items():
        constants = [np.full(problem.generations, lr) for lr in np.geomspace(1e-3, 1, 200)]
        score = least[title] / min(map(problem.final_loss, constants))
        print(f"{title}: the best constant rate scores {score:.2f}")


def ppo(seeds: int, out: Path, overrides: Sequence[str]) -> None:
    """Runs share one process, and so their compiled code."""
    logging.disable(logging.INFO)
    shared = [*SHORT_PENDULUM, f"population={MEMBERS}", "eval.every=4", "trackers=[]", *overrides]
    scores: dict[str, list[float]] = {name: [] for name in SEARCHERS}
    for seed in range(seeds):
        for name in SEARCHERS:
            own = [f"scheduler={name}", f"seed={seed}", f"run_dir={out / name}-s{seed}"]
            run = evosweep.train([*shared, *own])
            scores[name].append(run.summary["champion"]["return_mean"])

    table, control = {}, [np.array(scores["random"])]
    for name in SEARCHERS:
        ours = [np.array(scores[name])]
        versus = [
            wording.number(statistics.probability_of_beating(ours, control).value, 2),
            wording.significance(statistics.p_value(ours, control)),
        ]
        table[name] = [
            wording.estimate(statistics.mean(ours), 0),
            wording.number(min(scores[name]), 0),
            *(versus if name != "random" else [wording.NOTHING] * 2),
        ]
    show(["Mean return [95% CI]", "Worst seed", "Beats `random`", "p-value"], table)


def show(headings: Sequence[str], table: Mapping[str, Sequence[str]]) -> None:
    lines = [["Scheduler", *headings], ["---", *["--:"] * len(headings)]]
    for cells in lines + [[f"`{name}`", *cells] for name, cells in table.items()]:
        print(f"| {' | '.join(cells)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("constructed").add_argument("--seeds", type=int, default=30)
    real = commands.add_parser("ppo")
    real.add_argument("--seeds", type=int, default=10)
    real.add_argument("--out", type=Path, required=True)
    real.add_argument("overrides", nargs="*", metavar="OVERRIDE")
    args = parser.parse_args()
    if args.command == "ppo":
        ppo(args.seeds, args.out, args.overrides)
    else:
        constructed(args.seeds)


if __name__ == "__main__":
    main()
