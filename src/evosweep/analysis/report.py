"""`evosweep report`: a page, figures and tables, made from records alone."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from matplotlib.figure import Figure

from evosweep.analysis import pages
from evosweep.analysis.caveats import Caveat, find_caveats
from evosweep.analysis.comparison import compare
from evosweep.analysis.comparison_figures import comparison_figures
from evosweep.analysis.diagnostics import Flag
from evosweep.analysis.folder import PAGE, check_folder, write_folder
from evosweep.analysis.plotting import Picture, house_style, render
from evosweep.analysis.results import Result, load_results
from evosweep.analysis.run_figures import run_figures
from evosweep.analysis.tables import table_files
from evosweep.core.errors import InputError
from evosweep.record.reader import Run, load_run

logger = logging.getLogger(__name__)


def write_report(
    runs: Sequence[Path], out: Path, *, arms: Mapping[Path, str] | None = None
) -> Path:
    """Writes the report into `out` and returns its page. The same records give the same bytes.

    Args:
        runs: Run folders. One that holds no run, or cannot be read, is flagged in the report.
        arms: The name of each run's arm. By default, arms are named after the config keys that
            differ, and a lone run gets a page about its population in place of a comparison.
    """
    if not runs:
        raise InputError("A report needs at least one run.")
    check_folder(out)
    results = load_results(runs, arms)
    comparison = compare(results)
    caveats = find_caveats(comparison)
    tables = table_files(comparison, caveats)

    flags: Sequence[Flag | Caveat]
    if arms is None and len(results) == 1 and results[0].config:
        run = load_run(runs[0])
        flags = _run_flags(run, results[0])
        pictures = _render_all(run_figures(run))
        page = pages.run_page(run, results[0], flags, pictures, ["comparison.csv"])
    else:
        flags = caveats
        pictures = _render_all(comparison_figures(comparison))
        page = pages.comparison_page(comparison, caveats, pictures, list(tables))

    files = {name: text.encode() for name, text in tables.items()}
    for name, picture in pictures.items():
        files |= {f"figures/{name}.png": picture.png, f"figures/{name}.pdf": picture.pdf}
    write_folder(out, page, files)
    for flag in flags:
        logger.warning("%s: %s", flag.kind, flag.text)
    return out / PAGE


def _run_flags(run: Run, result: Result) -> list[Flag]:
    if result.counts:
        return list(result.warnings)
    reason = f" ({result.reason})" if result.reason else ""
    planned = f" of {result.config['generations']}" if result.config["generations"] else ""
    text = (
        f"This run has done {result.generations}{planned} generations and "
        f"has no scored champion{reason}. The leader, the latest fittest member, stands in for it."
    )
    if earlier := run.summary.get("champion_generation"):
        text += f" Its policy/ still holds the champion of generation {earlier}."
    return [Flag(result.status, text), *result.warnings]


def _render_all(figures: Iterable[tuple[str, Figure]]) -> dict[str, Picture]:
    with house_style():
        return {name: render(figure) for name, figure in figures}
