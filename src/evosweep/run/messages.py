"""What a run says: when it begins, while it trains and when it ends."""

import contextlib
import logging
import shlex
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
import rich.console
import rich.progress

from evosweep.config.resolve import Resolved
from evosweep.config.schema import Config
from evosweep.core.constraints import NONE_KEPT, verdict
from evosweep.core.errors import count
from evosweep.core.game import scored_by
from evosweep.core.metrics import RETURN
from evosweep.core.plan import BY_CALLBACK, BY_GENERATIONS, Plan, Standing
from evosweep.core.ranking import best
from evosweep.engine.checkpoint import Start
from evosweep.engine.devices import idle_cores
from evosweep.engine.hosted.pool import Placement
from evosweep.engine.job import Job
from evosweep.engine.loop import Cadence
from evosweep.engine.population import Progress
from evosweep.record.identity import Comparison
from evosweep.record.layout import ENDINGS
from evosweep.record.reader import Run
from evosweep.run.overview import GENERATIONS_IN_PACE, amounts, clock, generations_left

logger = logging.getLogger(__name__)

_USUAL_POPULATION = 16
_CALLBACK = "the callback; to go on, resume it without that"


def reuse(folder: Path, comparison: Comparison) -> str:
    return f"{folder} is finished already. It is reused, {comparison.grounds}."


def beginning(resolved: Resolved, job: Job) -> str:
    config, layout = resolved.config, job.layout
    name, grows = config.run_dir or job.path.name, job.follows_budget and config.population > 1
    lines = [
        f"Training {name}: {'up to ' * grows}{config.population} member(s), {_length(config)}.",
        _growth(job) if grows else _division(config),
    ]
    if config.space:
        lines.append(f"Searching {', '.join(config.space)}.")
    if isinstance(layout, Placement):
        return "\n".join([*lines, *resolved.notes, _workers(layout)])
    devices = f"Using {layout.count} of {jax.device_count()} {jax.default_backend()} device(s)"
    if config.devices == "auto" and not grows:
        devices += f", the most that divide the work of population={config.population}"
    if layout.per_member > 1:
        devices += f" ({layout.per_member} per member)"
    lines += [*resolved.notes, f"{devices}."]
    if not all(simulator.replays for simulator in getattr(job.population, "simulators", ())):
        lines.append("The simulator does not repeat an episode from its seed: no resume is exact.")
    idle = idle_cores()
    if idle:
        lines.append(
            f"JAX had already started with one CPU device, so members are not shared out over "
            f"{idle + 1} cores, and training may take up to {idle + 1} times as long. To avoid "
            f"that, call jax.config.update('jax_num_cpu_devices', {idle + 1}) before any array "
            f"is made, or set JAX_NUM_CPU_DEVICES={idle + 1}."
        )
    return "\n".join(lines)


def resuming(job: Job, start: Start, folder: Path) -> str:
    """Empty for a new run. `folder` is the run's, in which the job's may lie."""
    generation, sentences = start.progress.generation, []
    if start.parent:
        changes = "; ".join(start.parent.manifest["forks"][-1]["changes"]) or "no changes"
        sentences.append(f"Forking {start.parent.path} after generation {generation}: {changes}.")
    elif generation:
        sentences.append(f"Resuming after generation {generation}, {job.comparison.grounds}.")
    if start.goes_back:
        sentences.append("The length has changed, so the run's ending is trained anew.")
    if start.leaves_ending:
        sentences.append(f"The earlier ending is kept in {folder / ENDINGS}.")
    if job.path != folder:
        sentences.append(f"The finished result stays until the one in {job.path} replaces it.")
    return " ".join(sentences)


def _length(plan: Plan) -> str:
    steps, seconds = plan.stop.env_steps, plan.stop.seconds
    limits = [
        count(plan.generations, "generation") if plan.generations else "",
        f"{steps:,} environment steps" if steps else "",
        f"{seconds:,g} seconds" if seconds else "",
    ]
    return " or ".join(filter(None, limits)) or "until a rule under stop is met"


def _growth(job: Job) -> str:
    """How the default spends the budget."""
    plan = job.plan
    if job.first_size > 1:
        text = f"{job.first_size} members start, since they take no longer than one."
    else:
        text = "One member starts, and others join for a while if it stops improving."
    if plan.scoring_share:
        return f"{text} Scoring takes about {plan.scoring_share:.0%} of the steps at most."
    steps = count(plan.population * plan.steps_per_generation, "step")
    text = f"{text} In each generation, the members share {steps} of the learner."
    if plan.population <= _USUAL_POPULATION or job.first_size > 1:
        return text
    return f"{text} To train all {plan.population} side by side, set scheduler=noise_aware."


def _division(config: Config) -> str:
    """What the budget means for one member, whose training is all that the champion gets."""
    steps, episodes = _training_steps(config), count(config.fitness_episodes, "episode")
    taken = count(config.steps_per_generation, "step") + " of the learner"
    taken = count(steps, "environment step") if steps else taken
    played = f"up to {episodes}" if config.fitness_rounds > 1 else episodes
    text = f"In each generation, every member trains for {taken} and is then scored on {played}."
    if config.scoring_share:
        return (
            f"In each generation, every member trains in blocks of {taken} and is then scored on "
            f"1 or {episodes}, so that scoring takes about {config.scoring_share:.0%} of the steps "
            f"at most."
        )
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


def _workers(placement: Placement) -> str:
    if placement.actors is not None:
        return f"Using {placement.count} worker(s) on Ray."
    gpus = f" and {len(placement.gpus)} GPU(s)" if placement.gpus else ""
    return f"Using {placement.count} worker(s), which share out this machine's cores{gpus}."


def ending(run: Run, places: Mapping[str, str]) -> str:
    summary, champion, path = run.summary, run.summary["champion"], shlex.quote(str(run.path))
    stopped_by = summary["stopped_by"]
    who = f"member {champion['member']}"
    if champion["generation"] < summary["generations"]:
        who += f" of generation {champion['generation']}"
    facts = {
        "stopped by": {BY_GENERATIONS: "", BY_CALLBACK: _CALLBACK}.get(stopped_by, stopped_by),
        "champion": f"{who}, {result(champion, run.config)} unseen episodes",
        "constraints": verdict(run.config, champion),
        "metrics": means(champion["metrics"]),
        "trained with": means(champion["hyperparameters"]),
        "record": str(run.path),
        **places,
        "next": f"evosweep report {path} --out report",
    }
    length = count(summary["generations"], "generation")
    heading = f"Finished {length}, {summary['env_steps']:,} environment steps."
    heading += f" {NONE_KEPT}" if champion.get("broken_constraints") else ""
    return "\n".join([heading, *(f"  {name:<13}{text}" for name, text in facts.items() if text)])


def result(scored: Mapping[str, Any], config: Mapping[str, Any] = {}) -> str:
    """Such as `return -151.2 ± 8.3 on 100`, after the fitness if that is something else."""
    text = f"return {_estimate(scored, 'return')} on {scored['episodes']}"
    fitness = scored_by(config.get("fitness", RETURN))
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


# Progress: a bar on a terminal or in a notebook, and plain lines anywhere else


_SECONDS_PER_LINE = 2.0
_SECONDS_OF_SILENCE = 5.0
_FIRST = "Compiling, and the first generation"


@contextlib.contextmanager
def working(what: str) -> Iterator[Callable[[], None]]:
    """Says now and then how long the body has taken, until it ends or calls what this yields."""
    done, began = threading.Event(), time.monotonic()

    def tell() -> None:
        pause = _SECONDS_OF_SILENCE
        while not done.wait(pause):
            logger.info("%s: %.0f s so far.", what, time.monotonic() - began)
            pause = min(2 * pause, 12 * _SECONDS_OF_SILENCE)

    threading.Thread(target=tell, daemon=True).start()
    try:
        yield done.set
    finally:
        done.set()


@contextlib.contextmanager
def progress_display(plan: Plan, start: Standing) -> Iterator[Callable[[Progress], None]]:
    """Yields the function to call after each generation that follows `start`."""
    console, describe = rich.console.Console(stderr=True), _Describer(plan, start)
    first = start.generation + 1
    if console.is_jupyter:
        yield from _notebook_bar(describe, first)
        return
    if not (console.is_terminal and console.file.isatty()):
        with working(_FIRST) as end_of_waiting:
            yield _plain_lines(describe, end_of_waiting)
        return

    columns = (
        rich.progress.SpinnerColumn(),
        rich.progress.TimeElapsedColumn(),
        rich.progress.BarColumn(bar_width=None),
        rich.progress.MofNCompleteColumn(),
        rich.progress.TextColumn("{task.description}", markup=False),
    )
    with rich.progress.Progress(*columns, console=console, refresh_per_second=4) as bar:
        task = bar.add_task(_FIRST, total=describe.last, completed=first - 1)
        yield lambda now: bar.update(
            task, description=describe(now), completed=now.generation, total=describe.last
        )


def _notebook_bar(describe: "_Describer", first: int) -> Iterator[Callable[[Progress], None]]:
    """Plain HTML, since Rich's bar would need ipywidgets and is lost when a notebook is saved."""
    from IPython.display import display

    def bar(done: int, text: str) -> dict[str, str]:
        line = f"{done}/{describe.last or '?'}  {text}"
        is_known = describe.last and done >= first  # without a value, a browser animates it
        filled = f' value="{done}" max="{describe.last}"' if is_known else ""
        return {
            "text/plain": line,
            "text/html": f"<progress{filled}></progress> {line}",
        }

    latest, cadence = bar(first - 1, _FIRST), Cadence(seconds=0.25)
    shown = display(latest, raw=True, display_id=True)

    def show(progress: Progress) -> None:
        nonlocal latest
        latest = bar(progress.generation, describe(progress))
        if cadence.is_due():
            with cadence.timing():
                shown.update(latest, raw=True)

    try:
        yield show
    finally:
        shown.update(latest, raw=True)


def _plain_lines(
    describe: "_Describer", end_of_waiting: Callable[[], None]
) -> Callable[[Progress], None]:
    next_line = 0.0

    def show(progress: Progress) -> None:
        nonlocal next_line
        end_of_waiting()
        text, last = describe(progress), describe.last
        if time.monotonic() >= next_line or progress.generation == last:
            logger.info("generation %d/%s  %s", progress.generation, last or "?", text)
            next_line = time.monotonic() + _SECONDS_PER_LINE

    return show


class _Describer:
    """The pace is taken between the ends of generations, which leaves compilation out of it.

    Attributes:
        last: The generation that is expected to end the run, once that can be told.
    """

    def __init__(self, plan: Plan, start: Standing) -> None:
        self.last = plan.generations
        self._limits = amounts(plan.generations, plan.stop.env_steps, plan.stop.seconds)
        self._clock_zero = time.monotonic() - start.seconds
        self._recent: deque[Standing] = deque(maxlen=GENERATIONS_IN_PACE + 1)

    def __call__(self, progress: Progress) -> str:
        now = Standing(progress.generation, progress.env_steps, time.monotonic() - self._clock_zero)
        self._recent.append(now)
        then = self._recent[0]
        passed = now.generation - then.generation
        if passed:
            steps = (now.env_steps - then.env_steps) / passed
            seconds = (now.seconds - then.seconds) / passed
        else:
            steps, seconds = now.env_steps / now.generation, 0
        spent = amounts(now.generation, now.env_steps, now.seconds)
        pace = amounts(1, steps, seconds)
        left = min(generations_left(self._limits, spent, pace).values(), default=None)
        self.last = None if left is None else now.generation + left

        fitness = progress.fitness[np.isfinite(progress.fitness)]
        leading = progress.fitness[best(progress.merit)]
        text = f"best {leading:.5g}  mean {fitness.mean():.5g}" if fitness.size else "diverged"
        if progress.violation is not None:
            text += f"  {(progress.violation == 0).sum()}/{len(progress.ids)} keep the constraints"
        if seconds:
            text += f"  {steps / seconds:,.0f} steps/s"
        if seconds and left is not None:
            text += f"  {clock(left * seconds)} left"
        return text
