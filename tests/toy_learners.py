"""A learner whose every number is known, and which compiles in no time."""

import jax
import jax.numpy as jnp

from evosweep import Learner
from evosweep.core.learner import Episodes

ADDING = [
    *("learner=custom", "learner.factory=toy_learners.adding", "space.rate={low:0.1,high:1}"),
    *("population=4", "generations=4", "steps_per_generation=1", "warmup_generations=0"),
    *("fitness_episodes=2", "eval.every=1", "eval.episodes=4", "checkpoint.every=1"),
    *("trackers=[]", "devices=1", "run_dir=run", "scheduler=noise_aware"),
]
COOLING = [
    *(setting.replace("space.rate", "space.lr") for setting in ADDING),
    *("learner.params.name=lr", "cooldown=0.5", "generations=6", "checkpoint.every=auto"),
]
"""Its first four generations are at the full rate."""


def adding(diverges_at=0, peak=1e9, unlucky_at=-1, name="rate"):
    """Each step adds `rate` to a total and counts 3 steps. An episode of 5 gives it, with noise."""

    def step(key, state, hp):
        time = state["time"] + 1
        total = jnp.where(time == diverges_at, jnp.nan, state["total"] + hp[name])
        return {"time": time, "total": total}, {"env_steps": 3}

    def score(key, total, episodes):
        noisy = jnp.minimum(total + jax.random.uniform(key, (episodes,)), peak)
        return Episodes(noisy, jnp.full(episodes, 5))

    def policy(state):
        return jnp.where(state["time"] == unlucky_at, jnp.nan, state["total"])

    start = {"time": 0, "total": 0.0}
    return Learner({name: 1.0}, lambda key, hp: start, step, policy, score)


def growing(names=("loss", "size")):
    """Each step adds `rate` × `factor` to a size. The loss is its distance from 10."""

    def step(key, size, hp):
        return size + hp["growth"]["rate"] * hp["growth"]["scale"]["factor"], {}

    def score(key, size, episodes):
        scores = {"loss": abs(10 - size), "size": size, "return": 2 * size}
        return {name: jnp.full(episodes, scores[name]) for name in names}

    hyperparameters = {"growth": {"rate": 1.0, "scale": {"factor": 1.0}}}
    return Learner(hyperparameters, lambda key, hp: 0.0, step, lambda size: size, score)
