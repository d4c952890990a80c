"""Whether a recorded run falls short of what a config asks for, meets it, or has gone beyond."""

from evosweep.core import stopping
from evosweep.record.reader import Run
from evosweep.record.standings import standings


def first_stop(run: Run, rules: stopping.StopRules) -> tuple[str, int] | None:
    """The first of the stopping rules that the run has met, and in which generation."""
    if rules != stopping.StopRules():
        for standing in standings(run, run.summary["generations"]):
            if rule := stopping.rule_met(rules, standing):
                return rule, standing.generation
    return None


def last_generation(run: Run, generations: int, rules: stopping.StopRules) -> int:
    """Where these settings end the run, as far as its record can tell."""
    stop = first_stop(run, rules)
    return min(stop[1], generations) if stop else generations
