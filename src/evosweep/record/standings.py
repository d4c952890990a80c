"""What a run's tables say of its past: its champion's line, how it stood, and where it ends."""

import math
from collections.abc import Iterator

import numpy as np
import pandas as pd

from evosweep.core.plan import BUDGETS, MAX_GENERATIONS, Plan, Standing, StopRules, rule_met
from evosweep.record import layout
from evosweep.record.reader import Run

# Following `parent` back through `members.parquet`


def ancestry(members: pd.DataFrame, member: int, generation: int | None = None) -> pd.DataFrame:
    """A row for a member, by default of the last generation, and for each of its ancestors."""
    parents = members["parent"].to_numpy().reshape(members["generation"].nunique(), -1)
    generations = generation or len(parents)
    ancestors = np.empty(generations, dtype=int)
    for index in reversed(range(generations)):
        ancestors[index], member = member, parents[index, member]

    hyperparameters = [column for column in members if str(column).startswith(layout.HP)]
    rows = members.iloc[np.arange(generations) * parents.shape[1] + ancestors]
    columns = ["generation", "member", "fitness", "env_steps", *hyperparameters]
    columns += [column for column in (layout.TURN, layout.BLOCKS) if column in members]
    return rows[columns].reset_index(drop=True)


def turn_by_turn(schedule: pd.DataFrame) -> pd.DataFrame:
    """A row for each time that the line trained, which can be several times a generation."""
    times = (schedule.get(layout.TURN, 0) + 1) * schedule.get(layout.BLOCKS, 1)
    return schedule.loc[schedule.index.repeat(times)]


# How a run stood after each generation


def standings(run: Run, last: int) -> Iterator[Standing]:
    """From generation 0, before anything was trained, to `last`."""
    standing = Standing()
    yield standing
    if not last:
        return
    size = run.config["population"]
    fitness = run.members["fitness"].to_numpy().reshape(-1, size)
    rows = run.members.iloc[::size]
    env_steps, scoring, episodes = (
        rows[c].tolist() for c in ("env_steps", "scoring_steps", "episodes")
    )
    blocks = rows[layout.BLOCKS].tolist() if layout.BLOCKS in rows else [1] * len(rows)
    needed = run.config["fitness_episodes"] if run.config["scoring_share"] else 0
    elapsed = dict(run.timings[["generation", "elapsed"]].to_numpy()) if len(run.timings) else {}
    for index in range(min(last, len(fitness))):
        seconds = float(elapsed.get(index + 1, standing.seconds))
        standing = standing.after(
            *(env_steps[index], seconds, fitness[index], scoring[index], episodes[index]),
            blocks=blocks[index],
            is_sure=episodes[index] >= needed,
        )
        yield standing


# Whether a run falls short of what a config asks for, meets it, or has gone beyond


def first_stop(run: Run, rules: StopRules) -> tuple[str, int] | None:
    """The first of the stopping rules that the run has met, and in which generation."""
    if rules != StopRules():
        for standing in standings(run, run.summary["generations"]):
            rule = rule_met(rules, standing)
            if rule:
                return rule, standing.generation
    return None


def last_generation(run: Run, generations: int | None, rules: StopRules) -> int:
    """Where these settings end the run, or a bound on that if its record cannot tell."""
    stop, most = first_stop(run, rules), generations or MAX_GENERATIONS
    return min(stop[1], most) if stop else most


def has_reached_end(run: Run, plan: Plan) -> bool:
    """Whether the plan asks for no generation beyond those that the run holds."""
    return bool(run.summary["generations"] >= last_generation(run, plan.generations, plan.stop))


def is_longer(plan: Plan, run: Run) -> bool:
    """Whether the plan raises or lifts a limit on the length that the run was given."""
    stop = run.config["stop"]
    limits = [(run.config["generations"], plan.generations)]
    limits += [(stop[name], getattr(plan.stop, name)) for name in BUDGETS]
    return any((now or math.inf) > (then or math.inf) for then, now in limits)
