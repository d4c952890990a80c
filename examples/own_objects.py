"""Train from a script, on an environment and with a scheduler that the script itself defines.

python examples/own_objects.py
"""

import jax
import jax.numpy as jnp
import numpy as np

import evosweep

GUSTS = 0.05  # change it, and the next call of `train` is a new run


def reset(key: jax.Array) -> tuple[jax.Array, jax.Array]:
    position = jax.random.uniform(key, (2,), minval=-1, maxval=1)
    return position, position


def step(key: jax.Array, position: jax.Array, push: jax.Array) -> tuple[jax.Array, evosweep.Step]:
    """Push a boat to the buoy at the origin, and keep it there."""
    position = jnp.clip(position + 0.2 * push + GUSTS * jax.random.normal(key, (2,)), -2, 2)
    return position, evosweep.Step(position, reward=-jnp.linalg.norm(position), terminated=False)


def replace_the_worst(
    rng: np.random.Generator, state: dict, points: np.ndarray, fitness: np.ndarray, generation: int
) -> tuple[dict, evosweep.Decision]:
    """A member that is last twice in a row takes the best one's state, and similar values."""
    worst, best = np.nan_to_num(fitness, nan=-np.inf).argsort()[[0, -1]]
    decision = evosweep.Decision.unchanged(points)
    if worst == state.get("worst"):
        decision = decision.inherit(worst, best, np.clip(rng.normal(points[best], 0.1), 0, 1))
    return {"worst": worst}, decision


def good_enough(report: evosweep.GenerationReport) -> bool:
    print(f"generation {report.generation}: best so far {report.best['fitness']:.2f}")
    return report.best["fitness"] > -3.5


boat = evosweep.Env(reset, step, evosweep.Box(-2, 2, (2,)), evosweep.Box(-1, 1, (2,)), 20)

run = evosweep.train(
    env=boat,
    learner={"name": "ppo", "hidden_sizes": [16]},
    scheduler=evosweep.Scheduler(update=replace_the_worst),
    space={"lr": {"low": 1e-4, "high": 1e-2, "scale": "log"}},
    population=4,
    generations=30,
    steps_per_generation=2,
    trackers=[],
    callback=good_enough,
)
print("stopped by:", run.summary["stopped_by"])
print("return:", round(evosweep.evaluate(run, episodes=200)["return_mean"], 2))
