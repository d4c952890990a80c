"""A generation under `scoring_share`, which trains until it has paid for its scoring.

A block is `steps_per_generation` steps of the learner. Blocks are numbered through the run, and
that number gives them their keys and the pool its clock.
"""

from collections.abc import Callable

import numpy as np

from evosweep.core.learner import Metric, joined
from evosweep.core.plan import Plan, Standing
from evosweep.engine import curriculum, rows
from evosweep.engine.compiled import CompiledPopulation
from evosweep.engine.job import Job
from evosweep.engine.population import Outcome, Progress, State


def advance(
    job: Job, state: State, before: Progress, began: Standing, seconds: Callable[[], float]
) -> tuple[State, Outcome]:
    """Like `Population.advance`. `seconds` reads the run's clock."""
    plan, population = job.plan, job.population
    assert isinstance(population, CompiledPopulation)
    parent, now, blocks = before.decision.parent, began, list[dict[str, Metric]]()
    growth = len(parent) / state.size
    while not blocks or not _is_trained(plan, began, now):
        # The clock must not begin the ending in a generation that no checkpoint precedes.
        at = now if plan.is_ending(began) else now._replace(seconds=began.seconds)
        hp = job.hyperparameters(before.decision.points, at) | curriculum.levels(plan, before, at)
        state, metrics = population.train(state, began.blocks + len(blocks) + 1, parent, hp)
        blocks.append(metrics)
        parent = np.arange(len(parent))
        env_steps = now.env_steps + rows.training_steps(metrics)
        now = now._replace(env_steps=env_steps, seconds=seconds() if began.generation else 0.0)

    def assess(episodes: int) -> Outcome:
        return population.assess(state, began.generation + 1, episodes, began.best_fitness)

    episodes = _affordable_episodes(plan, began, now, growth)
    outcome = assess(episodes)
    goal = plan.stop.fitness
    if episodes < plan.fitness_episodes and goal is not None and any(rows.fitness(outcome) >= goal):
        first, outcome = outcome, assess(plan.fitness_episodes)
        lengths = np.concatenate([first.scoring_steps, outcome.scoring_steps], -1)
        outcome = outcome._replace(
            scoring_steps=lengths,
            simulator_seconds=first.simulator_seconds
            and first.simulator_seconds + (outcome.simulator_seconds or 0),
        )
    return state, outcome._replace(metrics=joined(blocks), blocks=len(blocks))


def _is_trained(plan: Plan, began: Standing, now: Standing) -> bool:
    budget = plan.stop
    is_spent = now.env_steps >= (budget.env_steps or np.inf)
    is_late = now.seconds >= (budget.seconds or np.inf)
    return is_spent or is_late or now.env_steps >= plan.next_scoring(began)


def _affordable_episodes(plan: Plan, began: Standing, now: Standing, growth: float) -> int:
    """All, if both the generation and the run have paid for them, or else one.

    Any number between would be one more program to compile. `growth` is the ratio of this
    generation's members to the last one's, whose episodes tell the cost.
    """
    assert plan.scoring_share
    cost = plan.fitness_episodes * began.episode_steps * growth
    origin = began.origin or Standing()
    steps, scoring = now.env_steps - origin.env_steps, began.scoring_steps - origin.scoring_steps
    allowed = min(
        plan.scoring_share * (now.env_steps - began.env_steps + cost),
        plan.scoring_share * (steps + cost) - scoring,
    )
    return plan.fitness_episodes if 0 < cost <= allowed else 1
