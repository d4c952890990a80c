"""Runs as rows of a plain table: their results, who leads, and how much is left to do."""

import datetime
import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from evosweep.core.constraints import account
from evosweep.core.errors import InputError, count
from evosweep.core.game import scored_by
from evosweep.record import layout
from evosweep.record.reader import Run, load_run, newest_record, scored_champion, since_fork

Row = dict[str, Any]
Amounts = Mapping[str, Any]
"""Of `generations`, `env_steps` and `seconds`."""

GENERATIONS_IN_PACE = 20
_LONGEST = 1e13  # seconds, which a timedelta can still hold
_NO_OUTLOOK = dict.fromkeys(("best_fitness", "leader", "budget", "seconds_left"))
_RESULTS = (
    *("generations", "generations_wanted", "env_steps"),
    *("fitness", "fitness_mean", "fitness_stderr", "return_mean", "return_stderr"),
)


# From the summary alone


def blank_row(path: Path | str, status: str, reason: str | None = None) -> Row:
    return {"path": str(path), "status": status, **dict.fromkeys(_RESULTS), "reason": reason}


def run_row(path: Path) -> Row:
    """A folder that is damaged gets the status `unreadable`, so that it hides no other."""
    try:
        run = load_run(path)
        status = run.status
        if status != run.summary["status"]:
            run = load_run(path)  # it may have ended between the two looks
            status = run.status
        killed = status != run.summary["status"]
        champion = scored_champion(run) or {}
        reason = "killed" if killed else run.summary.get("reason")
        if champion.get("broken_constraints"):
            reason = f"the champion breaks a constraint: {account(run.config, champion)}"
        return blank_row(path, status, reason) | {
            "generations": run.summary["generations"],
            "generations_wanted": run.config["generations"],
            "env_steps": run.summary["env_steps"],
            "fitness": scored_by(run.config["fitness"]),
            "fitness_mean": champion.get("fitness_mean"),
            "fitness_stderr": champion.get("fitness_stderr"),
            "return_mean": champion.get("return_mean"),
            "return_stderr": champion.get("return_stderr"),
        }
    except InputError as error:
        return blank_row(path, "unreadable", str(error))
    except KeyError as error:
        return blank_row(path, "unreadable", f"its record lacks {error}")


def cells(row: Row) -> dict[str, str]:
    def shown(key: str, form: str) -> str:
        return "" if row[key] is None else form.format(row[key])

    def score(name: str) -> str:
        return shown(f"{name}_mean", "{:.5g}") + shown(f"{name}_stderr", " ± {:.2g}")

    has_own_fitness = row["fitness"] != "return" and row["fitness_mean"] is not None
    return {
        "run": row["path"],
        "status": row["status"],
        "generations": shown("generations", "{}") + shown("generations_wanted", "/{}"),
        "env steps": shown("env_steps", "{:,}"),
        "fitness": f"{score('fitness')} ({row['fitness']})" if has_own_fitness else "",
        "return": score("return"),
        "reason": shown("reason", "{}"),
    }


def table(rows: Sequence[Mapping[str, str]]) -> str:
    """One line a row, never cut or wrapped. A column with nothing in it is left out."""
    names = [name for name in rows[0] if any(row[name] for row in rows)]
    lines = [names, *([_one_line(row[name]) for name in names] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def tally(statuses: Iterable[str]) -> str:
    """Such as `3 finished, 1 failed`."""
    return ", ".join(f"{number} {status}" for status, number in Counter(statuses).most_common())


def _one_line(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


# What `evosweep status` adds from the tables


def status_row(path: Path) -> Row:
    record = newest_record(path)
    row = run_row(record) | _NO_OUTLOOK | {"path": str(path)}
    try:
        return row if row["status"] == "unreadable" else row | _outlook(load_run(record), row)
    except InputError as error:
        return blank_row(path, "unreadable", str(error)) | _NO_OUTLOOK
    except KeyError as error:
        return blank_row(path, "unreadable", f"its record lacks {error}") | _NO_OUTLOOK


def status_cells(row: Row) -> dict[str, str]:
    leader, best, left = row["leader"], row["best_fitness"], row["seconds_left"]
    shown = cells(row)
    ending = {name: shown.pop(name) for name in ("fitness", "return", "reason")}
    return {
        **shown,
        "budget spent": _share(**row["budget"]) if row["budget"] else "",
        "time left": "" if left is None else clock(left),
        "best fitness": "" if best is None else f"{best:.5g}",
        "leader": "member {member} of generation {generation}".format(**leader) if leader else "",
        **ending,
    }


def _outlook(run: Run, row: Row) -> Row:
    found: Row = {"generations": row["generations"], "env_steps": row["env_steps"]}
    seconds = 0.0
    pace: Amounts = {}
    if (run.path / layout.MEMBERS).exists():  # or else pandas is not needed
        members = run.members
        steps = members.groupby("generation")["env_steps"].first()
        if row["status"] == "running":  # which is ahead of its checkpoint
            found = {"generations": int(steps.index[-1]), "env_steps": int(steps.iloc[-1])}
        if len(run.timings):
            elapsed = run.timings.set_index("generation")["elapsed"]
            seconds, pace = float(elapsed.get(found["generations"], 0)), _pace(run, steps, elapsed)
        found |= _leader(since_fork(run, members))
        if row["status"] == "finished":
            found["leader"] = {x: run.summary["champion"][x] for x in ("member", "generation")}
    goes_on = row["status"] in ("running", "interrupted")
    return found | _budget(run.config, found | {"seconds": seconds}, pace if goes_on else {})


def _leader(members: Any) -> Row:
    """Of equals, the later one has trained for longer."""
    from evosweep.record.standings import merit_of

    sound = members[members["fitness"].abs() < math.inf]
    if sound.empty:
        return {}
    fittest = sound[merit_of(sound).rank(ascending=False, method="min") == 1]
    best = fittest.loc[fittest["generation"].idxmax()]
    leader = {name: int(best[name]) for name in ("member", "generation")}
    return {"best_fitness": float(best["fitness"]), "leader": leader}


def _pace(run: Run, steps: Any, elapsed: Any) -> Amounts:
    """What a recent generation has cost. The first of an attempt also compiles, and is left out."""
    firsts = [attempt["resumed_from"] + 1 for attempt in run.manifest["attempts"]]
    costs = steps.to_frame().assign(seconds=elapsed).diff().drop(firsts, errors="ignore").dropna()
    return {"generations": 1, **costs.tail(GENERATIONS_IN_PACE).mean()} if len(costs) else {}


def _budget(config: Mapping[str, Any], spent: Amounts, pace: Amounts) -> Row:
    """The limit that comes first at this pace. Without a pace, the one that is most nearly met."""
    given = amounts(config["generations"], config["stop"]["env_steps"], config["stop"]["seconds"])
    limits = {name: limit for name, limit in given.items() if limit}
    if not limits:
        return {}
    left = generations_left(limits, spent, pace) if pace else {}
    name = min(limits, key=lambda x: (left.get(x, math.inf), -spent[x] / limits[x]))
    budget = {"name": name, "limit": limits[name], "spent": spent[name]}
    seconds = left[name] * float(pace["seconds"]) if name in left else None
    return {"budget": budget, "seconds_left": seconds}


def amounts(generations: float | None, env_steps: float | None, seconds: float | None) -> Amounts:
    return {"generations": generations, "env_steps": env_steps, "seconds": seconds}


def generations_left(limits: Amounts, spent: Amounts, pace: Amounts) -> dict[str, int]:
    """Until each limit, if a generation costs `pace`. One that never comes nearer is left out."""
    left = {}
    for name, limit in limits.items():
        if limit and spent[name] >= limit:
            left[name] = 0
        elif limit and pace[name]:
            left[name] = math.ceil((limit - spent[name]) / pace[name])
    return left


def _share(name: str, limit: float, spent: float) -> str:
    """Rounded down, so that it is 100% only at the end."""
    if name == "seconds":
        whole = clock(limit)
    else:
        whole = f"{limit:,.0f} steps" if name == "env_steps" else count(int(limit), "generation")
    return f"{min(math.floor(100 * spent / limit), 100)}% of {whole}"


def clock(seconds: float) -> str:
    return str(datetime.timedelta(seconds=round(min(seconds, _LONGEST))))
