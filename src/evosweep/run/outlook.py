"""What `evosweep status` adds to a run's overview: who leads, and how much is left to do."""

import datetime
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from evosweep.core.errors import InputError, count
from evosweep.record import layout
from evosweep.record.reader import Run, load_run, read_table
from evosweep.run import overview
from evosweep.run.overview import Row

Amounts = Mapping[str, float]
"""Of `generations`, `env_steps` and `seconds`."""

_BLANK = dict.fromkeys(("best_fitness", "leader", "budget", "seconds_left"))
_GENERATIONS_IN_PACE = 20
_LONGEST = 1e13  # seconds, which a timedelta can still hold


def run_row(path: Path) -> Row:
    row = overview.run_row(path) | _BLANK
    try:
        return row if row["status"] == "unreadable" else row | _outlook(load_run(path), row)
    except InputError as error:
        return overview.blank_row(path, "unreadable", str(error)) | _BLANK
    except KeyError as error:
        return overview.blank_row(path, "unreadable", f"its record lacks {error}") | _BLANK


def cells(row: Row) -> dict[str, str]:
    leader, best, left = row["leader"], row["best_fitness"], row["seconds_left"]
    shown = overview.cells(row)
    ending = {name: shown.pop(name) for name in ("fitness", "return", "reason")}
    return {
        **shown,
        "budget spent": _share(**row["budget"]) if row["budget"] else "",
        "time left": "" if left is None else _clock(left),
        "best fitness": "" if best is None else f"{best:.5g}",
        "leader": "member {member} of generation {generation}".format(**leader) if leader else "",
        **ending,
    }


def _outlook(run: Run, row: Row) -> Row:
    found: Row = {"generations": row["generations"], "env_steps": row["env_steps"]}
    seconds = 0.0
    pace: Amounts = {}
    if (run.path / layout.MEMBERS).exists():
        columns = ["generation", "member", "fitness", "env_steps"]
        members = read_table(run.path / layout.MEMBERS, columns)
        steps = members.groupby("generation")["env_steps"].first()
        if row["status"] == "running":  # which is ahead of its checkpoint
            found = {"generations": int(steps.index[-1]), "env_steps": int(steps.iloc[-1])}
        if len(run.timings):
            elapsed = run.timings.set_index("generation")["elapsed"]
            seconds, pace = float(elapsed.get(found["generations"], 0)), _pace(run, steps, elapsed)
        found |= _leader(members)
    if row["status"] == "finished" and "member" in (champion := run.summary["champion"] or {}):
        generation = champion.get("generation", row["generations"])
        found["leader"] = {"member": champion["member"], "generation": generation}
    goes_on = row["status"] in ("running", "interrupted")
    return found | _budget(run.config, found | {"seconds": seconds}, pace if goes_on else {})


def _leader(members: Any) -> Row:
    """Of equals, the later one has trained for longer."""
    sound = members[members["fitness"].abs() < math.inf]
    if sound.empty:
        return {}
    fittest = sound[sound["fitness"] == sound["fitness"].max()]
    best = fittest.loc[fittest["generation"].idxmax()]
    leader = {name: int(best[name]) for name in ("member", "generation")}
    return {"best_fitness": float(best["fitness"]), "leader": leader}


def _pace(run: Run, steps: Any, elapsed: Any) -> Amounts:
    """What a recent generation has cost. The first of an attempt also compiles, and is left out."""
    firsts = [attempt["resumed_from"] + 1 for attempt in run.manifest["attempts"]]
    costs = steps.to_frame().assign(seconds=elapsed).diff().drop(firsts, errors="ignore").dropna()
    return {"generations": 1, **costs.tail(_GENERATIONS_IN_PACE).mean()} if len(costs) else {}


def _budget(config: Mapping[str, Any], spent: Amounts, pace: Amounts) -> Row:
    """The limit that comes first at this pace. Without a pace, the one that is most nearly met."""
    stop = config.get("stop", {})
    given = {
        "generations": config["generations"],
        **{x: stop.get(x) for x in ("env_steps", "seconds")},
    }
    limits = {name: limit for name, limit in given.items() if limit}
    if not limits:
        return {}
    left = {x: max(limits[x] - spent[x], 0) / pace[x] for x in limits if pace.get(x)}
    name = min(limits, key=lambda x: (left.get(x, math.inf), -spent[x] / limits[x]))
    budget = {"name": name, "limit": limits[name], "spent": spent[name]}
    seconds = math.ceil(left[name]) * float(pace["seconds"]) if name in left else None
    return {"budget": budget, "seconds_left": seconds}


def _share(name: str, limit: float, spent: float) -> str:
    """Rounded down, so that it is 100% only at the end."""
    if name == "seconds":
        whole = _clock(limit)
    else:
        whole = f"{limit:,.0f} steps" if name == "env_steps" else count(int(limit), "generation")
    return f"{min(math.floor(100 * spent / limit), 100)}% of {whole}"


def _clock(seconds: float) -> str:
    return str(datetime.timedelta(seconds=round(min(seconds, _LONGEST))))
