"""Runs and comparisons as figures, frames and HTML, for scripts and notebooks."""

import base64
import html
import io
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from evosweep.analysis import wording
from evosweep.analysis.caveats import find_caveats
from evosweep.analysis.comparison import compare
from evosweep.analysis.history import goal_of, spoken
from evosweep.analysis.plotting import Figure, draw, house_style
from evosweep.analysis.results import Play, load_results
from evosweep.analysis.run_figures import run_charts
from evosweep.analysis.tables import table_files
from evosweep.core.constraints import verdict
from evosweep.core.errors import InputError
from evosweep.core.metrics import RETURN
from evosweep.core.space import is_label
from evosweep.record.reader import Run, scored_champion

logger = logging.getLogger(__name__)


def figure_of(run: Run, name: str) -> Figure:
    charts = run_charts(run)
    if name not in charts:
        known = f"It has {wording.listing(charts)}." if charts else "No generation has finished."
        raise InputError(f"name: {run.path} has no figure '{name}'. {known}")
    with house_style():
        return draw(charts[name])


def card_of(run: Run) -> str:
    """The summary as a table, above the learning curves."""
    summary = run.summary
    facts = {
        "Status": ": ".join(filter(None, [run.status, summary.get("reason")])),
        "Generations": wording.out_of(summary["generations"], run.config["generations"]),
        "Stopped by": summary.get("stopped_by"),
        "Environment steps": f"{summary['env_steps']:,}",
        "Folder": str(run.path),
    }
    if champion := scored_champion(run):
        facts |= _champion_facts(champion, goal_of(run.config))
        facts["Constraints"] = verdict(run.config, champion)
    elif earlier := summary.get("champion_generation"):
        facts["Stored policy"] = f"the champion of generation {earlier}"
    left = 'style="text-align: left"'
    rows = (
        f"<tr><th {left}>{html.escape(k, quote=False)}</th><td {left}>{html.escape(v)}</td></tr>"
        for k, v in facts.items()
        if v
    )
    card = f"<strong>{html.escape(run.manifest['name'])}</strong><table>{''.join(rows)}</table>"
    if run.members.empty:
        return card
    png = base64.b64encode(figure_of(run, "fitness")._repr_png_()).decode()
    return f'{card}<img alt="Fitness by generation" src="data:image/png;base64,{png}">'


def _champion_facts(champion: Mapping[str, Any], goal: str) -> dict[str, str]:
    def score(mean: float | None, error: float | None) -> str:
        episodes = f"on {champion['episodes']} unseen episodes"
        return f"{wording.number(mean)} ± {wording.number(error)} {episodes}"

    def listed(values: Mapping[str, Any]) -> str:
        shown = {name: x if is_label(x) else wording.number(x) for name, x in values.items()}
        return ", ".join(f"{name} {text}" for name, text in shown.items())

    fitness = score(champion["fitness_mean"], champion["fitness_stderr"])
    return {
        **({} if goal == RETURN else {f"Champion's {spoken(goal)}": fitness}),
        "Champion's return": score(champion["return_mean"], champion["return_stderr"]),
        "Champion's metrics": listed(champion["metrics"]),
        "Trained with": listed(champion["hyperparameters"]),
    }


def comparison_of(folders: Sequence[Path], warn: bool, play: Play) -> pd.DataFrame:
    comparison = compare(load_results(folders, None, play))
    caveats = find_caveats(comparison)
    for caveat in caveats if warn else ():
        logger.warning("%s: %s", caveat.kind, caveat.text)
    text = io.StringIO(table_files(comparison, caveats)["comparison.csv"])
    return pd.read_csv(text, dtype={"arm": str}, keep_default_na=False, na_values=[""])
