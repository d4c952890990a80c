"""`evosweep report`: a page, figures and tables, made from records.

Writing them touches no one else's files. The page ends with the hash of each file that belongs to
it. While files are being replaced, a journal holds the old hashes and the new, so that a report
which was killed can be written again.
"""

import hashlib
import logging
import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from evosweep.analysis import pages
from evosweep.analysis.caveats import Caveat, find_caveats
from evosweep.analysis.comparison import compare
from evosweep.analysis.comparison_figures import comparison_figures
from evosweep.analysis.diagnostics import Flag
from evosweep.analysis.pages import SIGNATURE
from evosweep.analysis.plotting import Figure, Picture, house_style, render
from evosweep.analysis.results import Play, Result, load_results
from evosweep.analysis.run_figures import run_figures
from evosweep.analysis.tables import schedule_csv, table_files
from evosweep.analysis.wording import out_of
from evosweep.core.errors import InputError
from evosweep.record.files import write_bytes
from evosweep.record.reader import Run, load_run

logger = logging.getLogger(__name__)


PAGE = "index.html"
RUN_PAGES = "pages"

_JOURNAL = ".evosweep-report"
_NAME = rf"(?:figures/|{RUN_PAGES}/)?[\w-]+\.\w+"

Hashes = set[tuple[str, str]]
"""Pairs of a file's name and the hash of what evosweep wrote there."""


def write_report(
    runs: Sequence[Path],
    out: Path,
    *,
    arms: Mapping[Path, str] | None = None,
    play: Play | None = None,
) -> Path:
    """Writes the report into `out` and returns its page. The same records give the same bytes.

    Args:
        runs: Run folders. One that holds no run, or cannot be read, is flagged in the report.
        arms: The name of each run's arm. By default, arms are named after the config keys that
            differ, and a lone run gets a page about its population in place of a comparison.
        play: Has the champions of leagues play each other.
    """
    if not runs:
        raise InputError("A report needs at least one run.")
    check_folder(out)
    results = load_results(runs, arms, play)
    comparison = compare(results)
    caveats = find_caveats(comparison)
    tables = table_files(comparison, caveats)
    files = dict(tables)

    flags: Sequence[Flag | Caveat]
    if arms is None and len(results) == 1 and results[0].config:
        run = load_run(runs[0])
        flags, schedule = _run_flags(run, results[0]), _schedule_file(run, "schedule.csv")
        pictures = _render_all(run_figures(run))
        page = pages.run_page(run, results[0], flags, [*schedule, "comparison.csv"], pictures)
        files |= schedule
    else:
        flags, stems = caveats, _stems([result.name for result in results])
        pictures = _render_all(comparison_figures(comparison))
        links = {name: f"{RUN_PAGES}/{stem}.html" for name, stem in stems.items()}
        page = pages.comparison_page(comparison, caveats, pictures, list(tables), links)
        files |= {f"{RUN_PAGES}/{name}": text for name, text in _run_files(results, stems).items()}

    contents = {name: text.encode() for name, text in files.items()}
    for name, picture in pictures.items():
        contents |= {f"figures/{name}.png": picture.png, f"figures/{name}.pdf": picture.pdf}
    write_folder(out, page, contents)
    for flag in flags:
        logger.warning("%s: %s", flag.kind, flag.text)
    return out / PAGE


def _run_files(results: Sequence[Result], stems: Mapping[str, str]) -> dict[str, str]:
    """Each run's page and schedule. The pages share one script, and have no pictures."""
    place = pages.Place(f"../{PAGE}", {name: f"{stem}.html" for name, stem in stems.items()})
    files = {pages.SCRIPT: pages.script()}
    for result in results:
        if result.config:
            run = load_run(result.folder)
            schedule = _schedule_file(run, f"{stems[result.name]}.csv")
            page = pages.run_page(run, result, _run_flags(run, result), list(schedule), place=place)
            files |= schedule
        else:
            page = pages.absent_page(result, place)
        files[place.links[result.name]] = page
    return files


def _stems(names: Sequence[str]) -> dict[str, str]:
    """A file name for each run's name, which suits any address and any file system."""
    plain = {name: "-".join(re.findall("[a-z0-9_]+", name.lower()))[:80] for name in names}
    bearers = Counter([*plain.values(), ""])
    hashes = {name: hashlib.sha256(os.fsencode(name)).hexdigest()[:8] for name in names}
    return {name: f"{x}_{hashes[name]}" if bearers[x] > 1 else x for name, x in plain.items()}


def _schedule_file(run: Run, name: str) -> dict[str, str]:
    return {} if run.members.empty else {name: schedule_csv(run.schedule())}


def _run_flags(run: Run, result: Result) -> list[Flag]:
    if result.counts or result.original:
        return list(result.warnings)
    reason = f" ({result.reason})" if result.reason else ""
    text = (
        f"This run has done {out_of(result.generations, run.config['generations'])} generations "
        f"and has no scored champion{reason}. The leader, the latest fittest member, stands in "
        "for it."
    )
    if earlier := run.summary.get("champion_generation"):
        text += f" Its policy/ still holds the champion of generation {earlier}."
    return [Flag(result.status, text), *result.warnings]


def _render_all(figures: Iterable[tuple[str, Figure]]) -> dict[str, Picture]:
    with house_style():
        return {name: render(figure) for name, figure in figures}


def check_folder(out: Path) -> None:
    """The mistakes that can be found before the report is made."""
    for folder in (out / "figures", out / RUN_PAGES, out, *out.parents):
        if os.path.lexists(folder) and not folder.is_dir():
            raise InputError(f"{folder} is not a folder.")
    if os.path.lexists(out / PAGE) and SIGNATURE not in _text(out / PAGE):
        raise InputError(f"{out / PAGE} is not an evosweep report. Choose another folder.")


def write_folder(out: Path, page: str, files: Mapping[str, bytes]) -> None:
    """Replaces the report in `out`, or refuses before anything is written."""
    new = {(name, _hash(content)) for name, content in files.items()}
    try:
        known = _parsed(_text(out / _JOURNAL)) | _parsed(_text(out / PAGE)) | new
        ours = {name for name, digest in known if _hash_of(out / name) == digest}
        for name in files:
            if name not in ours and os.path.lexists(out / name):
                raise InputError(
                    f"{out / name} was not written by evosweep, or has been edited since. Move it "
                    f"away, or choose another folder."
                )
        for folder in {out, *((out / name).parent for name in files)}:
            folder.mkdir(parents=True, exist_ok=True)
        write_bytes(out / _JOURNAL, _listed(known).encode())
        # A figure that no longer applies would pass for one of this report's.
        for name in ours - files.keys():
            (out / name).unlink()
        for name, content in files.items():
            write_bytes(out / name, content)
        write_bytes(out / PAGE, (page + _listed(new)).encode())
        (out / _JOURNAL).unlink()
    except OSError as error:
        raise InputError(f"The report cannot be written to {out}: {error}") from None


def _listed(hashes: Iterable[tuple[str, str]]) -> str:
    return "".join(f"<!-- {name} sha256:{digest} -->\n" for name, digest in sorted(hashes))


def _parsed(text: str) -> Hashes:
    return set(re.findall(rf"<!-- ({_NAME}) sha256:(\w+) -->", text))


def _text(file: Path) -> str:
    return file.read_text(encoding="utf-8", errors="replace") if file.is_file() else ""


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _hash_of(file: Path) -> str | None:
    return _hash(file.read_bytes()) if file.is_file() else None
