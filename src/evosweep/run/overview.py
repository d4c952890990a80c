"""Runs as rows of a plain table, from their summaries alone."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from evosweep.core.errors import InputError
from evosweep.record.reader import load_run

Row = dict[str, Any]

_RESULTS = (
    *("generations", "generations_wanted", "env_steps"),
    *("fitness", "fitness_mean", "fitness_stderr", "return_mean", "return_stderr"),
)


def blank_row(path: Path | str, status: str, reason: str | None = None) -> Row:
    return {"path": str(path), "status": status, **dict.fromkeys(_RESULTS), "reason": reason}


def run_row(path: Path) -> Row:
    """A folder that is damaged gets the status `unreadable`, so that it hides no other."""
    try:
        run = load_run(path)
        if (status := run.status) != run.summary["status"]:
            run = load_run(path)  # it may have ended between the two looks
            status = run.status
        killed = status != run.summary["status"]
        # While a run is being continued, its summary holds the champion of fewer generations.
        champion = (status == "finished" and run.summary["champion"]) or {}
        return blank_row(path, status, "killed" if killed else run.summary.get("reason")) | {
            "generations": run.summary["generations"],
            "generations_wanted": run.config["generations"],
            "env_steps": run.summary["env_steps"],
            # Where a run names no fitness, it is the return.
            "fitness": run.config.get("fitness", "return"),
            "fitness_mean": champion.get("fitness_mean", champion.get("return_mean")),
            "fitness_stderr": champion.get("fitness_stderr", champion.get("return_stderr")),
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
    return ", ".join(f"{count} {status}" for status, count in Counter(statuses).most_common())


def _one_line(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)
