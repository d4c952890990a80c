"""The comparison as files. In each format, a name from the user stays plain text."""

import json
import math
import re
import string
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from evosweep.analysis import wording
from evosweep.analysis.caveats import Caveat, kinds
from evosweep.analysis.comparison import Comparison, Contest, Row
from evosweep.core.metrics import RETURN
from evosweep.record.layout import METRIC

_STATISTICS = [f"{name}{end}" for name in ("mean", "iqm") for end in ("", "_low", "_high")]
_RETURNS = [f"return_{name}" for name in _STATISTICS]
_FITNESS = [f"fitness_{name}" for name in _STATISTICS]
_STEPS = ("env_steps", "training_steps", "scoring_steps")
_HEADINGS = ("Arm", "Environment", "Seeds", "Training steps", "Scoring steps", "Seconds")
_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    # In braces, these neither extend the `\\` before them nor join in a ligature.
    **{character: f"{{{character}}}" for character in "[]*-`'"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
}


def table_files(comparison: Comparison, caveats: Sequence[Caveat]) -> dict[str, str]:
    """File names and their text."""
    files = {
        "comparison.csv": _comparison_csv(comparison.rows, caveats),
        "comparison.md": _markdown(comparison, caveats),
        "comparison.tex": _latex(comparison, caveats),
        "probabilities.csv": _probabilities_csv(comparison),
        "curves.csv": _curves_csv(comparison, "env_steps"),
        "metrics.json": _metrics_json(comparison),
        "scores.json": _scores_json(comparison),
    }
    if any(contest.timed_curves for contest in comparison.contests):
        files["curves-seconds.csv"] = _curves_csv(comparison, "seconds")
    if met := [(run.name, *x) for run in comparison.results for x in run.matches.items()]:
        files["matches.csv"] = _csv(["run", "other_run", "return"], met)
    if comparison.overall:
        files["normalized.csv"] = _comparison_csv(comparison.overall.rows, caveats)
        files["profiles.csv"] = _profiles_csv(comparison.overall)
    return files


def schedule_csv(schedule: pd.DataFrame) -> str:
    """Each generation of the champion's line, with all its hyperparameters."""
    return _csv(list(schedule.columns), list(schedule.itertuples(index=False)))


def _comparison_csv(rows: Sequence[Row], caveats: Sequence[Caveat]) -> str:
    metrics = list(dict.fromkeys(name for row in rows for name in row.metrics))
    return _csv(
        [
            "arm",
            "environment",
            "seeds",
            "env_steps",
            *_RETURNS,
            "flags",
            "runs",
            "runs_left_out",
            "training_steps",
            "scoring_steps",
            "fitness",
            *_FITNESS,
            "seconds",
            *(METRIC + name for name in metrics),
        ],
        [
            [
                *(row.arm, row.environment, len(row.counted), row.env_steps),
                *(*row.return_mean, *row.return_iqm),
                "; ".join(kinds(caveats, row)),
                "; ".join(run.name for run in row.counted),
                "; ".join(f"{run.name} ({run.status})" for run in row.results if not run.counts),
                *(row.training_steps, row.scoring_steps, row.goal, *row.mean, *row.iqm),
                row.seconds,
                *map(row.metrics.get, metrics),
            ]
            for row in rows
        ],
    )


def _probabilities_csv(comparison: Comparison) -> str:
    return _csv(
        [
            *("arm", "other_arm", "environment", "probability", "low", "high"),
            *("p_value", "p_adjusted", "seeds_needed"),
        ],
        [
            [
                duel.row.arm,
                duel.other.arm,
                contest.environment,
                *duel.probability,
                duel.p_value,
                duel.p_adjusted,
                duel.seeds_needed,
            ]
            for contest in comparison.scored
            for duel in contest.duels
        ],
    )


def _curves_csv(comparison: Comparison, clock: str) -> str:
    numbers = [clock, "generation", "mean", "low", "high"]
    return _csv(
        ["arm", "environment", *numbers, "measure", "fitness"],
        [
            [arm, contest.environment, *point, contest.measure, contest.goal]
            for contest in comparison.contests
            for arm, curve in contest.curves_along(clock).items()
            for point in curve[numbers].itertuples(index=False)
        ],
    )


def _profiles_csv(overall: Contest) -> str:
    return _csv(
        ["arm", "threshold", "share", "low", "high"],
        [
            [arm, *point]
            for arm, profile in overall.profiles.items()
            for point in profile.itertuples(index=False)
        ],
    )


def _metrics_json(comparison: Comparison) -> str:
    metrics: dict[str, dict[str, Any]] = {arm: {} for arm in comparison.arms}
    for row in comparison.rows:
        estimates = dict(zip(_RETURNS, (*row.return_mean, *row.return_iqm), strict=True))
        if row.goal != RETURN:
            estimates |= zip(_FITNESS, (*row.mean, *row.iqm), strict=True)
        steps = {name: getattr(row, name) for name in _STEPS if row.counted}
        metrics[row.arm][row.environment or "unknown"] = {
            "seeds": len(row.counted),
            **steps,
            **_rounded({"seconds": row.seconds} | estimates | _metrics(row)),
        }
    return _json(metrics)


def _scores_json(comparison: Comparison) -> str:
    """The means alone, since each number is a column of `dvc exp show`."""
    scores: dict[str, dict[str, Any]] = {arm: {} for arm in comparison.arms}
    for row in comparison.rows:
        means = {"fitness_mean": row.mean.value} if row.goal != RETURN else {}
        means |= {"return_mean": row.return_mean.value, **_metrics(row)}
        scores[row.arm][row.environment or "unknown"] = _rounded(means)
    for row in comparison.overall.rows if comparison.overall else ():
        scores[row.arm] |= _rounded({"normalized_iqm": row.iqm.value})
    return _json(scores)


def _metrics(row: Row) -> dict[str, float]:
    return {METRIC + name: value for name, value in row.metrics.items()}


def _rounded(numbers: Mapping[str, float]) -> dict[str, float]:
    return {name: float(f"{value:.6g}") for name, value in numbers.items() if math.isfinite(value)}


def _json(content: Mapping[str, Any]) -> str:
    return json.dumps(content, indent=2, ensure_ascii=False) + "\n"


def _markdown(comparison: Comparison, caveats: Sequence[Caveat]) -> str:
    def escape(text: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|&~$#]", r"\\\g<0>", _one_line(text))

    headings = _headings(comparison)
    alignments = ["---"] * 2 + ["--:"] * (len(headings) - 2) + ["---"] * 2
    lines = [[*headings, "Flags", "Runs"], alignments]
    for row, place, numbers in _readable_rows(comparison):
        flags = ", ".join(kinds(caveats, row))
        lines.append([escape(row.arm), escape(place), *numbers, flags, escape(_runs(row))])
    table = "".join(f"| {' | '.join(cells)} |\n" for cells in lines)
    notes = "".join(f"- **{c.kind.capitalize()}.** {escape(c.text)}\n" for c in caveats)
    return "\n".join(filter(None, [table, notes]))


def _latex(comparison: Comparison, caveats: Sequence[Caveat]) -> str:
    def escape(text: str) -> str:
        return "".join(_LATEX.get(character, character) for character in _one_line(text))

    def mathematical(text: str) -> str:
        return text.replace("-", "$-$").replace(wording.NOTHING, "--")

    # Flags are marks with a key below, and runs are comments, to keep the table narrow.
    marks = dict(zip(dict.fromkeys(c.kind for c in caveats), string.ascii_lowercase, strict=False))
    headings = _headings(comparison)
    columns = "ll".ljust(len(headings), "r")
    lines = [r"% Needs \usepackage{booktabs}.", rf"\begin{{tabular}}{{{columns}}}", r"\toprule"]
    lines += [" & ".join(headings).replace("%", r"\%") + r" \\", r"\midrule"]
    for row, place, numbers in _readable_rows(comparison):
        mark = ",".join(sorted(marks[kind] for kind in kinds(caveats, row)))
        arm = escape(row.arm) + (rf"\textsuperscript{{{mark}}}" if mark else "")
        cells = [arm, escape(place), *map(mathematical, numbers)]
        lines.append(rf"{' & '.join(cells)} \\ % runs: {escape(_runs(row))}")
    lines.append(r"\bottomrule")
    if marks:
        key = "; ".join(rf"\textsuperscript{{{mark}}}{kind}" for kind, mark in marks.items())
        lines.append(rf"\multicolumn{{{len(headings)}}}{{l}}{{\footnotesize {key}}}")
    return "\n".join([*lines, r"\end{tabular}", ""])


def _headings(comparison: Comparison) -> list[str]:
    estimates = ["Mean [95% CI]", *["IQM [95% CI]"] * _has_iqm(comparison)]
    return [*_HEADINGS, *estimates, *["Return"] * (not comparison.is_on_returns)]


def _has_iqm(comparison: Comparison) -> bool:
    return any(row.has_iqm for row in comparison.rows)


def _readable_rows(comparison: Comparison) -> list[tuple[Row, str, list[str]]]:
    """Each row with its environment and its numbers. A fitness other than the return is named."""
    beside, has_iqm = not comparison.is_on_returns, _has_iqm(comparison)
    return [
        (
            row,
            f"{row.environment}: {contest.unit}" if beside else row.environment,
            [
                str(len(row.counted)),
                wording.steps(row.training_steps),
                wording.steps(row.scoring_steps),
                wording.seconds(row.seconds),
                wording.estimate(row.mean, contest.decimals),
                *[wording.estimate(row.shown_iqm, contest.decimals)] * has_iqm,
                *[wording.number(row.return_mean.value, contest.return_decimals)] * beside,
            ],
        )
        for contest in comparison.contests
        for row in contest.rows
    ]


def _runs(row: Row) -> str:
    return ", ".join(r.name if r.counts else f"{r.name} ({r.status})" for r in row.results)


def _one_line(text: str) -> str:
    return " ".join(text.split())


def _csv(columns: Sequence[str], rows: Sequence[Sequence[Any]]) -> str:
    def inert(cell: Any) -> Any:
        """A spreadsheet would run text that starts like a formula."""
        if not isinstance(cell, str):
            return cell
        text = _one_line(cell)
        return f"'{text}" if text.startswith(("=", "+", "-", "@")) else text

    table = pd.DataFrame([[inert(cell) for cell in row] for row in rows], columns=list(columns))
    return table.to_csv(index=False, float_format="%.12g", lineterminator="\n")
