"""The schedulers on constructed problems, whose best schedule is known.

    python benchmarks/schedulers.py [--seeds 100]

It prints a Markdown table. `search.py` compares them on real tasks.

They tune noisy gradient descent on a quadratic, with 16 members and 40 generations. In the valley,
lowering the rate pays at once and stalls later progress. There `noise_aware` falls from 0.14 to
0.05 without protected members, 0.07 without crossovers and 0.09 without the `gap`.
"""

import argparse
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import optimize
from threadpoolctl import threadpool_limits

from evosweep import schedulers
from evosweep.analysis import statistics, wording
from evosweep.config.compose import compose
from evosweep.core.ranking import best
from evosweep.core.scheduler import Scheduler
from evosweep.core.space import Interval, decode
from evosweep.plugins.modules import find_module

_WITHOUT = "protected_fraction=0", "graft_probability=0", "gap=0", "gain=0"
SEARCHERS = (
    *("random", "pbt", "pb2", "mf_pbt", "mf_pbt scheduler.periods=[1,20]", "cso", "noise_aware"),
    *(f"noise_aware scheduler.{part}" for part in _WITHOUT),
)
MEMBERS, WARM_UP, EPISODES = 16, 2, 16
SPACE = {"balance": Interval(low=0.1, high=1), "lr": Interval(low=1e-3, high=1, scale="log")}
BEST_BALANCE = 0.7


@dataclass(frozen=True)
class NoisyQuadratic:
    """SGD on Σ hᵢxᵢ² with noisy gradients, followed exactly through its expected squares.

    A high `lr` moves fast and a low one averages the noise away. `balance` scales the noise.
    """

    curvatures: tuple[float, ...]
    steps: int  # per generation
    generations: int = 40
    fitness_noise: float = 0.0
    first_square: float = 100.0

    def start(self, members: int) -> np.ndarray:
        return np.full((members, len(self.curvatures)), self.first_square)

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
            deviations = self.fitness_noise * EPISODES**0.5 * noise.normal(size=(MEMBERS, EPISODES))
            scores = deviations - np.log(self.loss(squares))[:, None]
            fitness = scores.mean(1)
            if generation < self.generations:
                update = scheduler.warm_up if generation <= WARM_UP else scheduler.update
                given = scores if scheduler.per_episode else fitness
                state, (parent, _, points, _) = update(rng, state, points, given, generation)
                squares, rates = squares[parent], rates[parent]
        return float(self.loss(squares)[best(fitness)]), rates[best(fitness)]


PROBLEMS = {
    "Bowl": NoisyQuadratic((1.0,), steps=1),
    "Bowl, noisy fitness": NoisyQuadratic((1.0,), steps=1, fitness_noise=0.3),
    # Lowering the rate pays at once in the steep direction, and stalls the flat one.
    "Valley": NoisyQuadratic((1.0, 0.01), steps=10),
    # It starts from a trained model, which has little to gain and which most rates ruin.
    "Fine-tuning": NoisyQuadratic((1.0,), steps=1, fitness_noise=0.3, first_square=0.02),
}


def build(overrides: str) -> Scheduler:
    composed = compose(f"scheduler={overrides}".split())
    module = find_module(schedulers, composed["scheduler"]["name"], "scheduler")
    settings = module.Config.complete(composed)["scheduler"]
    return module.build(module.Config(**settings), SPACE, MEMBERS)


def constructed(seeds: int) -> None:
    """A score is the best schedule's loss over the champion's, so 1 cannot be beaten."""
    least = {title: problem.final_loss(problem.best_rates()) for title, problem in PROBLEMS.items()}
    table = {}
    for name in SEARCHERS:
        scheduler, table[name] = build(name), []
        count = min(seeds, 10) if name == "pb2" else seeds  # which takes a hundred times as long
        for title, problem in PROBLEMS.items():
            losses = np.array([problem.search(scheduler, seed)[0] for seed in range(count)])
            table[name].append(wording.estimate(statistics.mean([least[title] / losses]), 2))
    show(list(PROBLEMS), table)
    for title, problem in PROBLEMS.items():
        constants = [np.full(problem.generations, lr) for lr in np.geomspace(1e-3, 1, 200)]
        score = least[title] / min(map(problem.final_loss, constants))
        print(f"{title}: the best constant rate scores {score:.2f}")


def show(headings: Sequence[str], table: Mapping[str, Sequence[str]]) -> None:
    lines = [["Scheduler", *headings], ["---", *["--:"] * len(headings)]]
    for cells in lines + [[f"`{name}`", *cells] for name, cells in table.items()]:
        print(f"| {' | '.join(cells)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--seeds", type=int, default=100)
    with threadpool_limits(1):  # more threads only wait for each other here
        constructed(parser.parse_args().seeds)


if __name__ == "__main__":
    main()
