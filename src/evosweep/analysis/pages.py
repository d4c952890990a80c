"""The two pages, for one run and for many. Templates escape everything that they are given."""

import base64
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import jinja2

from evosweep.analysis import statistics, wording
from evosweep.analysis.arms import differing, replayed_run, settings
from evosweep.analysis.caveats import Caveat, kinds
from evosweep.analysis.comparison import Comparison, Contest
from evosweep.analysis.comparison_figures import (
    MOST_SCHEDULES,
    MOST_STRETCHES,
    arm_colours,
    schedule_names,
)
from evosweep.analysis.diagnostics import Flag
from evosweep.analysis.goals import RETURN, goal_of, on_fitness, scored_champion, spoken
from evosweep.analysis.history import search_space
from evosweep.analysis.importance import effects
from evosweep.analysis.plotting import Picture
from evosweep.analysis.results import Result
from evosweep.core.words import count
from evosweep.record.reader import Run

SIGNATURE = '<meta name="generator" content="evosweep report">'
_SIGNIFICANCE = 0.05


def run_page(
    run: Run,
    result: Result,
    flags: Sequence[Flag],
    pictures: Mapping[str, Picture],
    files: Sequence[str],
) -> str:
    return _render(
        "run.html",
        pictures=pictures,
        files=files,
        flags=flags,
        run=run,
        result=result,
        champion=scored_champion(run),
        unit=spoken(goal_of(run.config)),
        on_fitness=on_fitness,
        settings=settings(run.config),
        replayed=replayed_run(run.config),
        space=search_space(run.config),
        effects=effects(run),
    )


def comparison_page(
    comparison: Comparison,
    caveats: Sequence[Caveat],
    pictures: Mapping[str, Picture],
    files: Sequence[str],
) -> str:
    configs = [result.config for result in comparison.results if result.config]
    studies = {str(config.get("study")) for config in configs}
    return _render(
        "comparison.html",
        pictures=pictures,
        files=files,
        flags=caveats,
        comparison=comparison,
        study=studies.pop() if len(studies) == 1 else None,
        colours=arm_colours(comparison),
        kinds=partial(kinds, caveats),
        verdict=verdict,
        differences=_differences,
        schedules=schedule_names(comparison),
        most_schedules=MOST_SCHEDULES,
        most_stretches=MOST_STRETCHES,
        unseen_share=statistics.unseen_share,
        replays=any(map(replayed_run, configs)),
    )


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


def _differences(contest: Contest) -> dict[str, list[str]]:
    """Each key on which arms differ, and each arm's values."""
    arms = [[settings(run.config) for run in row.results if run.config] for row in contest.rows]
    return {
        key: [" / ".join(dict.fromkeys(run.get(key, "–") for run in runs)) for runs in arms]
        for key in differing([run for runs in arms for run in runs])
    }


def _render(template: str, **context: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("evosweep.analysis"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    environment.globals |= {"say": wording, "count": count, "signature": SIGNATURE}
    return environment.get_template(template).render(**context)
