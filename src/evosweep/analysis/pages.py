"""The pages, for one run and for many. Templates escape everything that they are given."""

import base64
import functools
import gzip
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Any, NamedTuple

import jinja2
import pandas as pd
from plotly.offline import get_plotlyjs

from evosweep.analysis import statistics, wording
from evosweep.analysis.arms import differing, replayed_run, settings
from evosweep.analysis.caveats import Caveat, account, kinds
from evosweep.analysis.charts import evenly, for_browser
from evosweep.analysis.comparison import Comparison, Contest, Row
from evosweep.analysis.comparison_figures import (
    MOST_SCHEDULES,
    MOST_STRETCHES,
    arm_colours,
    comparison_charts,
    schedule_names,
)
from evosweep.analysis.diagnostics import Flag, effects
from evosweep.analysis.history import (
    changes,
    goal_of,
    search_space,
    sizes,
    spoken,
    varying_hyperparameters,
)
from evosweep.analysis.plotting import Picture
from evosweep.analysis.results import Result
from evosweep.analysis.run_figures import MOST_METRICS, run_charts
from evosweep.core import constraints
from evosweep.core.errors import count
from evosweep.core.goal import WEIGHT
from evosweep.core.metrics import RETURN
from evosweep.core.scheduler import follows_budget
from evosweep.record import layout
from evosweep.record.front import competing, entries_of
from evosweep.record.ratings import who_beats_whom
from evosweep.record.reader import Run, scored_champion

SIGNATURE = '<meta name="generator" content="evosweep report">'
SCRIPT = "charts.js"

_SIGNIFICANCE = 0.05
_MOST_COLUMNS = 4  # or facts, for metrics. More are folded away into a table of their own
_MOST_GENERATIONS = 400  # in one panel
_MOST_ROWS = 1000  # of a table
_PAGE_BYTES = 4_500_000  # up to which a page takes in pictures


class Place(NamedTuple):
    """Where a run's page lies in a comparison.

    Attributes:
        home: The link to the comparison.
        links: Those to all its runs' pages, by the runs' names.
    """

    home: str
    links: Mapping[str, str]


def run_page(
    run: Run,
    result: Result,
    flags: Sequence[Flag],
    files: Sequence[str],
    pictures: Mapping[str, Picture] = {},
    place: Place | None = None,
) -> str:
    """A page with a place loads its script from beside it. One without holds all it needs."""
    charts, links = run_charts(run, _MOST_GENERATIONS), place.links if place else {}
    if "lineage" in pictures:  # which has room for all of a long run
        del charts["lineage"]
    schedule = pd.DataFrame() if run.members.empty else run.schedule()
    columns = [column for column in schedule.columns if column.startswith(layout.HP)]
    values = schedule[columns].rename(columns=lambda column: column.removeprefix(layout.HP))
    varying = [name for name in values if name in result.schedule]
    rows = pd.concat(
        [schedule.filter(["generation", "member", "fitness"]), values[varying]], axis=1
    )
    return _render(
        "run.html",
        pictures=pictures,
        charts=charts,
        files=files,
        flags=flags,
        home=place and place.home,
        links=links,
        run=run,
        result=result,
        champion=scored_champion(run),
        sizes=sorted({run.config["population"]} if run.members.empty else {*sizes(run.members)}),
        changes=[] if run.members.empty else list(changes(run.members).itertuples())[:_MOST_ROWS],
        follows_budget=follows_budget(run.config),
        unit=spoken(goal_of(run.config)),
        settings=settings(run.config),
        replayed=_replayed(run, list(links)),
        space=search_space(run.config),
        effects=effects(run),
        results=who_beats_whom(run),
        varying=varying,
        schedule=list(rows.iloc[evenly(len(rows), _MOST_ROWS)].itertuples(index=False)),
        fixed={name: values[name].iloc[0] for name in values if name not in varying},
        most_metrics=MOST_METRICS,
        constraints=_constraints(run),
        front=_front(run),
        most_rows=_MOST_ROWS,
    )


def _constraints(run: Run) -> str:
    """How the champion keeps them. If it does not, a flag says so."""
    champion = scored_champion(run) or {}
    is_kept = champion.get("broken_constraints") == []
    return constraints.account(run.config, champion) if is_kept else ""


def _front(run: Run) -> list[dict[str, Any]]:
    """For each undominated policy, the cells of its row in a table."""
    front, competitors = run.pareto(), competing(run.config, run.members.columns)
    front = front.iloc[evenly(len(front), _MOST_ROWS)]
    weights = [x for x in varying_hyperparameters(run.members) if x.startswith(WEIGHT)]
    columns = [*competitors, *(layout.HP + name for name in weights)]
    return [
        {
            "folder": entry.folder,
            "numbers": {x.partition(".")[2] or x: row[x] for x in columns},
            "episodes": row["episodes"],
            "breaks": row.get(layout.VIOLATION, 0) > 0,
        }
        for entry, row in zip(entries_of(front), front.to_dict("records"), strict=True)
    ]


def absent_page(result: Result, place: Place) -> str:
    return _render("absent.html", result=result, home=place.home, files=[], pictures={}, charts={})


def comparison_page(
    comparison: Comparison,
    caveats: Sequence[Caveat],
    pictures: Mapping[str, Picture],
    files: Sequence[str],
    links: Mapping[str, str],
) -> str:
    configs = [result.config for result in comparison.results if result.config]
    studies = {str(config.get("study")) for config in configs}
    return _render(
        "comparison.html",
        pictures=pictures,
        charts=comparison_charts(comparison),
        files=files,
        flags=caveats,
        home=None,
        links=links,
        comparison=comparison,
        study=studies.pop() if len(studies) == 1 else None,
        colours=arm_colours(comparison),
        kinds=functools.partial(kinds, caveats),
        verdict=verdict,
        worth=worth,
        differences=_differences,
        schedules=schedule_names(comparison),
        most_schedules=MOST_SCHEDULES,
        most_stretches=MOST_STRETCHES,
        unseen_share=statistics.unseen_share,
        replays=any(map(replayed_run, configs)),
    )


@functools.cache
def script() -> str:
    """What draws the charts. As it comes, plotly.js would take nearly all of a page's 5 MB."""
    library = base64.b64encode(gzip.compress(get_plotlyjs().encode(), 6, mtime=0)).decode()
    return _templates().get_template(SCRIPT).render(library=library)


def verdict(contest: Contest) -> str:
    """What the seeds show about the arm with the highest mean, and no more."""
    leader, *others = contest.ranking
    score = wording.estimate(leader.mean, contest.decimals)
    mean = "mean" if contest.goal == RETURN else f"mean {contest.unit}"
    if not others:
        return f"{leader.arm} has a {mean} of {score}. There is no other arm to compare it with."
    level = [row.arm for row in contest.ranking if row.mean.value == leader.mean.value]
    if len(level) > 1:
        score = wording.number(leader.mean.value, contest.decimals)
        return f"{wording.listing(level)} share the highest {mean}, {score}."

    sentences = [f"{leader.arm} has the highest {mean}, {score}."]
    if contest.goal != RETURN:
        returned = wording.estimate(leader.return_mean, contest.return_decimals)
        sentences.append(f"Its mean return is {returned}.")
    duels = contest.duels[: len(others)]
    clear = [duel for duel in duels if duel.p_adjusted < _SIGNIFICANCE]
    if beaten := [duel.other.arm for duel in clear if duel.probability.value > 0.5]:
        sentences.append(f"It beats {wording.listing(beaten)} more often than chance explains.")
    if better := [duel.other.arm for duel in clear if duel.probability.value < 0.5]:
        sentences.append(f"Yet seed for seed it usually loses to {wording.listing(better)}.")
    if undecided := [duel for duel in duels if duel not in clear]:
        names = wording.listing([duel.other.arm for duel in undecided], last="or")
        sentences.append(f"These seeds are not enough to show that it is better than {names}.")
        widest = max(undecided, key=lambda duel: duel.probability.value)
        if widest.probability.value > 0.5 and widest.seeds_needed > len(leader.samples[0]):
            sentences.append(
                f"A lead like that over {widest.other.arm} takes about "
                f"{count(int(widest.seeds_needed), 'seed')} in each arm."
            )
    return " ".join(sentences)


def worth(contest: Contest) -> list[str]:
    """Whether searching paid: each arm against a single run, if the comparison has one."""
    singles = [row for row in contest.ranking if all(map(_is_single, row.counted))]
    if not singles:
        return []
    single, answers = singles[0], []  # of several, the best
    for duel in contest.duels:
        [row] = {duel.row, duel.other} - {single} if single in duel[:2] else [single]
        if row not in singles:
            answers.append(_against_single(row, single, duel.p_adjusted, contest))
    return answers


def _is_single(run: Result) -> bool:
    """One member with fixed values, and no evolver, which would be a search of its own."""
    config = run.config
    is_fixed = config.get("population") == 1 and config["scheduler"]["name"] in (
        "fixed",
        "branching",
    )
    return is_fixed and "evolver" not in config["learner"]


def _against_single(row: Row, single: Row, p_value: float, contest: Contest) -> str:
    chance = statistics.probability_of_beating(row.samples, single.samples)
    answer = "Not shown" if p_value >= _SIGNIFICANCE else "Yes" if chance.value > 0.5 else "No"
    means = (wording.number(each.mean.value, contest.decimals) for each in (row, single))
    costs = {"steps": (row.env_steps, single.env_steps), "seconds": (row.seconds, single.seconds)}
    ratios = [
        f"{a / b:.1f} times the {name}" for name, (a, b) in costs.items() if a and b and b > 0
    ]
    return (
        f"{answer} for {row.arm}. It beats {single.arm} with a probability of "
        f"{wording.estimate(chance, 2)}, and has a mean of {' against '.join(means)}"
        + (f", for {wording.listing(ratios)}." if ratios else ".")
    )


def _differences(contest: Contest) -> dict[str, list[str]]:
    """Each key on which arms differ, and each arm's values."""
    arms = [[settings(run.config) for run in row.results if run.config] for row in contest.rows]
    return {
        key: [" / ".join(dict.fromkeys(run.get(key, "–") for run in runs)) for runs in arms]
        for key in differing([run for runs in arms for run in runs])
    }


def _replayed(run: Run, names: Sequence[str]) -> str | None:
    """The name in this report of the run that it replays, or else that of its folder."""
    source = PurePath(run.config.get("scheduler", {}).get("run") or "").as_posix()
    found = [name for name in names if f"/{source}".endswith(f"/{name}")]
    return max(found, key=len, default=replayed_run(run.config))


def _render(file: str, **context: Any) -> str:
    """Pictures lie in the page while there is room, first those that no chart replaces."""
    template, pictures = _templates().get_template(file), context["pictures"]
    sources = {name: f"figures/{name}.png" for name in pictures}
    room = _PAGE_BYTES - len(template.render(sources=sources, **context)) if pictures else 0
    for name in sorted(pictures, key=lambda name: name in context["charts"]):
        source = f"data:image/png;base64,{base64.b64encode(pictures[name].preview).decode()}"
        if len(source) <= room:
            sources[name], room = source, room - len(source)
    return template.render(sources=sources, **context)


@functools.cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("evosweep.analysis"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    environment.filters["for_browser"] = for_browser
    environment.globals |= {"say": wording, "count": count, "account": account}
    environment.globals |= {"signature": SIGNATURE, "script": script, "script_file": SCRIPT}
    environment.globals["most_columns"] = _MOST_COLUMNS
    return environment
