"""What weakens a comparison. Nothing is left out of one without being named here."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from evosweep.analysis.arms import comparable_settings, differing
from evosweep.analysis.comparison import Comparison, Contest, Row
from evosweep.analysis.diagnostics import BROKEN
from evosweep.analysis.history import goal_of, spoken
from evosweep.analysis.results import Result
from evosweep.analysis.wording import compact, listing
from evosweep.core.errors import count
from evosweep.record.identity import Code, compare

FEWEST_SEEDS = 5
BUDGET_TOLERANCE = 0.05

_LIBRARIES = ("evosweep", "jax", "optax", "flax", "gymnax", "brax", "playground", "mujoco")
_KIND_OF_STATUS = {
    "missing": "missing runs",
    "unreadable": "unreadable runs",
    "failed": "failed runs",
    "interrupted": "unfinished runs",
    "running": "unfinished runs",
    "duplicate": "repeated seeds",
}


class Caveat(NamedTuple):
    """Attributes:
    rows: Those that it touches.
    runs: Those of which its text gives an `account`.
    """

    kind: str
    text: str
    rows: Sequence[Row]
    runs: Sequence[Result] = ()


def find_caveats(comparison: Comparison) -> list[Caveat]:
    caveats = list(_left_out(comparison))
    for contest in comparison.contests:
        where = f" in {contest.environment}" if len(comparison.contests) > 1 else ""
        for check in (
            _broken_constraints,
            _unplayed,
            _missing_seeds,
            _mixed_settings,
            _mixed_fitness,
            _mixed_code,
            _unequal_budgets,
            _unequal_scoring,
            _few_seeds,
        ):
            caveats += check(contest, where)
    return [*caveats, *_missing_environments(comparison), *_mixed_versions(comparison)]


def kinds(caveats: Sequence[Caveat], row: Row) -> list[str]:
    """The kinds of caveat that touch a row, or the rows that it was made from."""
    touching = (c for c in caveats if any(other.results[0] in row.results for other in c.rows))
    return list(dict.fromkeys(caveat.kind for caveat in touching))


def account(runs: Sequence[Result]) -> str:
    return listing(f"{run.name} ({run.reason or run.status})" for run in runs)


def _left_out(comparison: Comparison) -> Iterator[Caveat]:
    for kind in dict.fromkeys(_KIND_OF_STATUS.values()):
        runs = [run for run in comparison.results if _KIND_OF_STATUS.get(run.status) == kind]
        if runs:
            text = f"The statistics leave out {count(len(runs), 'run')}: {account(runs)}."
            if kind == "failed runs":
                text += " Leaving out its failures flatters an arm."
            rows = [row for row in comparison.rows if set(row.results) & set(runs)]
            yield Caveat(kind, text, rows, runs)


def _broken_constraints(contest: Contest, where: str) -> Iterator[Caveat]:
    for row in contest.rows:
        if runs := [x for x in row.counted if any(flag.kind == BROKEN for flag in x.warnings)]:
            yield Caveat(
                BROKEN,
                f"In {len(runs)} of the {count(len(row.counted), 'run')} of {row.arm}{where}, the "
                "champion breaks a constraint on unseen episodes. Its score counts all the same.",
                [row],
            )


def _unplayed(contest: Contest, where: str) -> Iterator[Caveat]:
    if reason := next((run.unplayed for run in contest.results if run.unplayed), None):
        text = f"The champions{where} could not play each other: {reason}"
        yield Caveat(
            "no matches", f"{text} Their scores are against fixed opponents.", contest.rows
        )


def _missing_seeds(contest: Contest, where: str) -> Iterator[Caveat]:
    """An arm that has only some of another's seeds. One with seeds of its own lacks nothing."""
    seeds = {row: {run.seed for run in row.results} for row in contest.rows}
    lacking = {
        row: set().union(*(theirs - ours for theirs in seeds.values() if ours < theirs))
        for row, ours in seeds.items()
        if all(run.config for run in row.results)  # otherwise it has been flagged already
    }
    rows = [row for row in lacking if lacking[row]]
    if rows:
        names = listing(f"{row.arm} (seed {listing(sorted(lacking[row]))})" for row in rows)
        yield Caveat(
            "missing seeds", f"Seeds that other arms have{where} are absent from {names}.", rows
        )


def _mixed_settings(contest: Contest, where: str) -> Iterator[Caveat]:
    for row in contest.rows:
        if keys := differing(
            comparable_settings([run.config for run in row.results if run.config])
        ):
            text = f"The runs of {row.arm}{where} differ in more than their seed: {listing(keys)}."
            yield Caveat("mixed settings", text, [row])


def _mixed_fitness(contest: Contest, where: str) -> Iterator[Caveat]:
    arms = _arms_by((goal_of(run.config), run.arm) for run in contest.results if run.config)
    if len(arms) > 1:
        goals = "; ".join(f"{listing(names)} on {spoken(goal)}" for goal, names in arms.items())
        yield Caveat(
            "mixed fitness",
            f"The arms{where} were selected on different things: {goals}. They are compared on "
            "the return, which favours those that were selected on it.",
            contest.rows,
        )


def _mixed_code(contest: Contest, where: str) -> Iterator[Caveat]:
    """Neither a trace nor a trial depends on the seed, so all runs of an arm should agree."""
    for row in contest.rows:
        manifests = [run.manifest for run in row.results if run.manifest]
        codes = [Code.of(manifest) for manifest in manifests]
        changes = [text for code in codes[1:] for text in compare(codes[0], code).changes]
        attempts = (attempt for manifest in manifests for attempt in manifest["attempts"])
        changes += [text for attempt in attempts for text in attempt["differences"]]
        if changes:
            text = f"The runs of {row.arm}{where} did not all have the same code and data"
            yield Caveat("mixed code", f"{text}: {listing(list(dict.fromkeys(changes)))}.", [row])


def _mixed_versions(comparison: Comparison) -> Iterator[Caveat]:
    """A run that was continued may hold several versions by itself."""
    runs = [run for run in comparison.results if run.counts]
    attempts = [(run.arm, attempt) for run in runs for attempt in run.manifest["attempts"]]
    mixed = []
    for library in _LIBRARIES:
        used = ((attempt["versions"].get(library), arm) for arm, attempt in attempts)
        arms = _arms_by((version, arm) for version, arm in used if version)
        if len(arms) > 1:
            versions = " and ".join(f"{v} ({listing(names)})" for v, names in arms.items())
            mixed.append(f"{library} {versions}")
    if mixed:
        yield Caveat(
            "mixed versions",
            f"The runs were made with {'; '.join(mixed)}. A difference between them may come from "
            "that.",
            [row for row in comparison.rows if row.counted],
        )


def _arms_by(pairs: Iterable[tuple[str, str]]) -> dict[str, list[str]]:
    """From pairs of a value and an arm, the arms that have each value."""
    arms = defaultdict(list)
    for value, arm in dict.fromkeys(pairs):
        arms[value].append(arm)
    return arms


def _unequal_budgets(contest: Contest, where: str) -> Iterator[Caveat]:
    """Only training counts: the steps of scoring grow with how long a policy's episodes last."""
    stepped = contest.clock == "env_steps"
    budgets = {
        row: row.training_steps or 0 if stepped else _total(row, "steps_per_generation")
        for row in contest.ranking
    }
    extremes = _extremes(budgets)
    if not extremes or _share_a_budget(contest):
        return
    least, most = extremes
    reading = "Final returns favour the larger budget: compare the curves."
    if stepped and _train_alike(least, most):
        reading = "Their budgets were set alike, but its training episodes lasted longer."
    yield Caveat(
        "unequal budgets",
        f"A run of {most.arm}{where} trained for {compact(budgets[most])} "
        f"{'environment' if stepped else 'learner'} steps, against {compact(budgets[least])} "
        f"for {least.arm}. {reading}",
        contest.ranking,
    )


def _share_a_budget(contest: Contest) -> bool:
    """Whether all runs had, and kept to, one `stop.env_steps`, however they chose to spend it."""
    runs = [run for run in contest.results if run.counts]
    budgets = {run.config["stop"]["env_steps"] for run in runs}
    totals = {row: row.env_steps or 0 for row in contest.ranking}
    return len(budgets) == 1 and None not in budgets and not _extremes(totals)


def _unequal_scoring(contest: Contest, where: str) -> Iterator[Caveat]:
    """Arms that were allowed as many episodes are equal, even if one needed fewer rounds."""
    scored = [row for row in contest.ranking if row.scoring_steps]
    allowed = {r: _total(r, "fitness_episodes") * r.counted[0].scored_policies for r in scored}
    episodes = {row: row.scoring_episodes or 0 for row in scored}
    extremes = _extremes(episodes)
    if extremes and _extremes(allowed) and not _share_a_budget(contest):
        least, most = extremes
        yield Caveat(
            "unequal scoring",
            f"A run of {most.arm}{where} scored its members on {episodes[most]:,} episodes, "
            f"against {episodes[least]:,} for {least.arm}. These train nothing, but they "
            "inform selection, and their steps count in the curves.",
            contest.ranking,
        )


def _extremes(amounts: Mapping[Row, float]) -> tuple[Row, Row] | None:
    """The rows with the least and the most, if they are further apart than the tolerance."""
    rows = sorted(amounts, key=amounts.__getitem__)
    apart = rows and amounts[rows[-1]] > amounts[rows[0]] * (1 + BUDGET_TOLERANCE)
    return (rows[0], rows[-1]) if apart else None


def _total(row: Row, key: str) -> float:
    """A setting that holds per member and generation, summed over a run of mean length."""
    totals = [run.generations * run.config["population"] * run.config[key] for run in row.counted]
    return sum(totals) / len(totals)


def _train_alike(row: Row, other: Row) -> bool:
    """Whether nothing but the episodes' lengths is left to explain a difference in steps."""
    ours, theirs = (each.counted[0].config["learner"] for each in (row, other))
    # A hyperparameter is in this section only where it is not searched.
    same_learner = all(ours[key] == theirs[key] for key in ours.keys() & theirs.keys())
    steps = {each: _total(each, "steps_per_generation") for each in (row, other)}
    members = {each.counted[0].config["population"] for each in (row, other)}  # each may prefill
    return same_learner and len(members) == 1 and not _extremes(steps)


def _few_seeds(contest: Contest, where: str) -> Iterator[Caveat]:
    rows = [row for row in contest.rows if len(row.counted) < FEWEST_SEEDS]
    if rows and contest.environment:
        names = listing(f"{row.arm} ({len(row.counted)})" for row in rows)
        yield Caveat(
            "few seeds",
            f"Fewer than {FEWEST_SEEDS} seeds count{where} for {names}. So few may all miss a way "
            "in which runs can end, and one seed gives no interval. Read the ranking as a hint.",
            rows,
        )


def _missing_environments(comparison: Comparison) -> Iterator[Caveat]:
    contests = [contest for contest in comparison.contests if contest.ranking]
    for contest in contests if len(contests) > 1 else ():
        present = {row.arm for row in contest.ranking}
        if absent := [arm for arm in comparison.arms if arm not in present]:
            yield Caveat(
                "missing environments",
                f"There is no result in {contest.environment} for {listing(absent)}. Only arms "
                "with a result in every environment are compared over all of them.",
                [row for row in comparison.rows if row.arm in absent],
            )
