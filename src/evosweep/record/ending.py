"""Whether a recorded run falls short of what a config asks for, meets it, or has gone beyond."""

import math

from evosweep.core.plan import BUDGETS, MAX_GENERATIONS, Plan, StopRules, rule_met
from evosweep.record.reader import Run
from evosweep.record.standings import standings


def first_stop(run: Run, rules: StopRules) -> tuple[str, int] | None:
    """The first of the stopping rules that the run has met, and in which generation."""
    if rules != StopRules():
        for standing in standings(run, run.summary["generations"]):
            if rule := rule_met(rules, standing):
                return rule, standing.generation
    return None


def last_generation(run: Run, generations: int | None, rules: StopRules) -> int:
    """Where these settings end the run, or a bound on that if its record cannot tell."""
    stop, most = first_stop(run, rules), generations or MAX_GENERATIONS
    return min(stop[1], most) if stop else most


def has_reached_end(run: Run, plan: Plan) -> bool:
    """Whether the plan asks for no generation beyond those that the run holds."""
    return bool(run.summary["generations"] >= last_generation(run, plan.generations, plan.stop))


def is_longer(plan: Plan, run: Run) -> bool:
    """Whether the plan raises or lifts a limit on the length that the run was given."""
    stop = run.config.get("stop", {})
    limits = [(run.config["generations"], plan.generations)]
    limits += [(stop.get(name), getattr(plan.stop, name)) for name in BUDGETS]
    return any((now or math.inf) > (then or math.inf) for then, now in limits)
