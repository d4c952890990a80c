"""What a run's tables say of its past: its champion's line, how it stood, and where it ends."""

import math
from collections.abc import Iterator

import numpy as np
import pandas as pd

from evosweep.core.plan import BUDGETS, MAX_GENERATIONS, Plan, Standing, StopRules, rule_met
from evosweep.core.ranking import comparable, merit, unless_violated
from evosweep.record import layout
from evosweep.record.reader import Run, forked_at, fresh_starts

# Following `parent` back through `members.parquet`


def ancestry(members: pd.DataFrame, member: int, generation: int | None = None) -> pd.DataFrame:
    """A row for a member, by default of the last generation, and for each of its ancestors."""
    keys = zip(members["generation"].tolist(), members["member"].tolist(), strict=True)
    row_of, parents = {key: row for row, key in enumerate(keys)}, members["parent"].tolist()
    generation, line = generation or int(members["generation"].iloc[-1]), []
    # Before the first generation there is no row, nor for the parent of new weights.
    while (row := row_of.get((generation, member))) is not None:
        line.append(row)
        generation, member = generation - 1, parents[row]

    settings = [column for column in members if str(column).startswith((layout.HP, layout.LEVEL))]
    columns = ["generation", "member", "fitness", "env_steps", *settings]
    columns += [column for column in ("turn", layout.BLOCKS) if column in members]
    return members.iloc[line[::-1]][columns].reset_index(drop=True)


def blocks_in(rows: pd.DataFrame) -> pd.Series:
    """How many times each row's weights trained. In a team of 0.2, once for each turn."""
    counted = rows.reindex(columns=[layout.BLOCKS, "turn"])
    return counted[layout.BLOCKS].fillna(counted["turn"] + 1).fillna(1).astype(int)


def merit_of(rows: pd.DataFrame) -> pd.Series:
    """What ranks these rows: their fitness, unless they have diverged or break a constraint."""
    return pd.Series(comparable(merit(*_fitness_and_violation(rows))), rows.index)


def fittest_rows(members: pd.DataFrame) -> pd.DataFrame:
    """One for each generation."""
    return members.loc[merit_of(members).groupby(members["generation"]).idxmax()]


def _fitness_and_violation(rows: pd.DataFrame) -> tuple[np.ndarray, np.ndarray | None]:
    # It is null in those runs of a fork's line that had no constraints.
    violation = rows[layout.VIOLATION].fillna(0).to_numpy() if layout.VIOLATION in rows else None
    return rows["fitness"].to_numpy(), violation


# How a run stood after each generation


def standings(run: Run, last: int) -> Iterator[Standing]:
    """From generation 0, before anything was trained, to `last`."""
    standing = Standing()
    yield standing
    if not last:
        return
    rows = run.members.drop_duplicates("generation")
    fitness = unless_violated(*_fitness_and_violation(fittest_rows(run.members)))[:, None]
    env_steps, scoring, episodes = (
        rows[c].tolist() for c in ("env_steps", "scoring_steps", "episodes")
    )
    blocks = blocks_in(rows).tolist()
    needed = run.config["fitness_episodes"] if run.config["scoring_share"] else 0
    elapsed = dict(run.timings[["generation", "elapsed"]].to_numpy()) if len(run.timings) else {}
    for index in range(min(last, len(fitness))):
        seconds = float(elapsed.get(index + 1, standing.seconds))
        standing = standing.after(
            *(env_steps[index], seconds, fitness[index], scoring[index], episodes[index]),
            blocks=blocks[index],
            is_sure=episodes[index] >= needed,
        )
        standing = standing.forked() if standing.generation in fresh_starts(run) else standing
        yield standing


# Whether a run falls short of what a config asks for, meets it, or has gone beyond


def first_stop(run: Run, rules: StopRules) -> tuple[str, int] | None:
    """The first of the stopping rules that the run has met, and in which generation."""
    if rules != StopRules():
        for standing in standings(run, run.summary["generations"]):
            rule = rule_met(rules, standing)
            if rule and standing.generation >= forked_at(run):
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
