"""What a run says when it begins and when it ends."""

import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax

from evosweep.config.resolve import Resolved
from evosweep.config.schema import Config
from evosweep.core.errors import count
from evosweep.core.goal import RETURN
from evosweep.core.plan import BY_CALLBACK, BY_GENERATIONS, Plan
from evosweep.engine.devices import idle_cores
from evosweep.engine.hosted.team import Placement
from evosweep.engine.job import Job
from evosweep.record.identity import Comparison
from evosweep.record.reader import Run

_CALLBACK = "the callback; to go on, resume it without that"


def reuse(folder: Path, comparison: Comparison) -> str:
    return f"{folder} is finished already. It is reused, {comparison.grounds}."


def beginning(resolved: Resolved, job: Job) -> str:
    config, layout = resolved.config, job.layout
    name = config.run_dir or job.path.name
    lines = [
        f"Training {name}: {config.population} member(s), {_length(config)}.",
        _division(config),
    ]
    if config.space:
        lines.append(f"Searching {', '.join(config.space)}.")
    if isinstance(layout, Placement):
        return "\n".join([*lines, *resolved.notes, _workers(layout)])
    devices = f"Using {layout.count} of {jax.device_count()} {jax.default_backend()} device(s)"
    if config.devices == "auto":
        devices += f", the most that divide the work of population={config.population}"
    if layout.per_member > 1:
        devices += f" ({layout.per_member} per member)"
    lines += [*resolved.notes, f"{devices}."]
    if (size := job.scheduler.team_size) > 1:
        lines.append(_teams(config.population, size, layout.groups))
    if not all(simulator.replays for simulator in getattr(job.population, "simulators", ())):
        lines.append("The simulator does not repeat an episode from its seed: no resume is exact.")
    if idle := idle_cores():
        lines.append(
            f"JAX had already started with one CPU device, so members are not shared out over "
            f"{idle + 1} cores, and training may take up to {idle + 1} times as long. To avoid "
            f"that, call jax.config.update('jax_num_cpu_devices', {idle + 1}) before any array "
            f"is made, or set JAX_NUM_CPU_DEVICES={idle + 1}."
        )
    return "\n".join(lines)


def _length(plan: Plan) -> str:
    steps, seconds = plan.stop.env_steps, plan.stop.seconds
    limits = [
        count(plan.generations, "generation") if plan.generations else "",
        f"{steps:,} environment steps" if steps else "",
        f"{seconds:,g} seconds" if seconds else "",
    ]
    return " or ".join(filter(None, limits)) or "until a rule under stop is met"


def _division(config: Config) -> str:
    """What the budget means for one member, whose training is all that the champion gets."""
    steps, episodes = _training_steps(config), count(config.fitness_episodes, "episode")
    taken = count(config.steps_per_generation, "step") + " of the learner"
    taken = count(steps, "environment step") if steps else taken
    played = f"up to {episodes}" if config.fitness_rounds > 1 else episodes
    text = f"In each generation, every member trains for {taken} and is then scored on {played}."
    budget, members = config.stop.env_steps, config.population
    if steps and config.generations and not (budget or config.stop.seconds):
        each = steps * config.generations
        together = f", and the {members} together for {members * each:,}" * (members > 1)
        return f"{text} In all, a member trains for {each:,} steps{together}."
    if budget:
        return f"{text} A member has {budget // members:,} steps of the budget for both."
    if config.stop.seconds and members > 1:
        return f"{text} All {members} share the time."
    return text


def _training_steps(config: Config) -> int | None:
    """Those of one member in a generation, unless they depend on how long episodes last."""
    most, steps = config.learner.most_env_steps, config.steps_per_generation
    short, long = ((most(steps, length) or 0) - (most(0, length) or 0) for length in (1, 2))
    return short if short and short == long else None


def _teams(population: int, size: int, groups: int) -> str:
    line = f"The best members will go on in {population // size} team(s) of {size}, who take turns."
    if population // size >= groups and jax.default_backend() == "cpu":
        return line
    return (
        f"{line} That saves steps, but leaves these devices partly idle: see scheduler.team_size."
    )


def _workers(placement: Placement) -> str:
    if placement.actors is not None:
        return f"Using {placement.count} worker(s) on Ray."
    gpus = f" and {len(placement.gpus)} GPU(s)" if placement.gpus else ""
    return f"Using {placement.count} worker(s), which share out this machine's cores{gpus}."


def ending(run: Run, places: Mapping[str, str]) -> str:
    summary, champion, path = run.summary, run.summary["champion"], shlex.quote(str(run.path))
    stopped_by = summary.get("stopped_by", BY_GENERATIONS)
    who = f"member {champion['member']}"
    if champion.get("generation", summary["generations"]) < summary["generations"]:
        who += f" of generation {champion['generation']}"
    facts = {
        "stopped by": {BY_GENERATIONS: "", BY_CALLBACK: _CALLBACK}.get(stopped_by, stopped_by),
        "champion": f"{who}, {result(champion, run.config)} unseen episodes",
        "metrics": means(champion.get("metrics", {})),
        "trained with": means(champion["hyperparameters"]),
        "record": str(run.path),
        **places,
        "next": f"evosweep report {path} --out report",
    }
    length = count(summary["generations"], "generation")
    heading = f"Finished {length}, {summary['env_steps']:,} environment steps."
    return "\n".join([heading, *(f"  {name:<13}{text}" for name, text in facts.items() if text)])


def result(scored: Mapping[str, Any], config: Mapping[str, Any] = {}) -> str:
    """Such as `return -151.2 ± 8.3 on 100`, after the fitness if that is something else."""
    text = f"return {_estimate(scored, 'return')} on {scored['episodes']}"
    fitness = config.get("fitness", RETURN)
    return text if fitness == RETURN else f"{fitness} {_estimate(scored, 'fitness')}, {text}"


def means(values: Mapping[str, Any]) -> str:
    """Such as `arrived 0.93, energy 12.1`."""
    return ", ".join(f"{name} {_value(x)}" for name, x in values.items())


def _value(value: Any) -> str:
    if value is None:
        return "not finite"
    return str(value) if isinstance(value, str | int) else f"{value:.4g}"


def _estimate(scored: Mapping[str, Any], name: str) -> str:
    mean, error = scored[f"{name}_mean"], scored[f"{name}_stderr"]
    text = "not finite" if mean is None else f"{mean:.5g}"
    return text + ("" if error is None else f" ± {error:.2g}")
