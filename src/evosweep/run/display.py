"""Progress: a bar on a terminal or in a notebook, and plain lines anywhere else."""

import contextlib
import datetime
import logging
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator

import numpy as np
import rich.console
import rich.progress

from evosweep.core.plan import Plan, Standing
from evosweep.engine.cadence import Cadence
from evosweep.engine.progress import Progress

logger = logging.getLogger(__name__)

_SECONDS_PER_LINE = 2.0
_SECONDS_OF_SILENCE = 5.0
_GENERATIONS_IN_PACE = 20
_FIRST = "Compiling, and the first generation"
_LONGEST = 1e13  # seconds, which a timedelta can still hold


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


def generations_left(plan: Plan, now: Standing, steps: float, seconds: float) -> int | None:
    """Until the first limit is reached, if each generation takes so many steps and seconds."""
    limits = (
        (plan.generations, now.generation, 1),
        (plan.stop.env_steps, now.env_steps, steps),
        (plan.stop.seconds, now.seconds, seconds),
    )
    left = [
        math.ceil((limit - spent) / pace) if spent < limit else 0
        for limit, spent, pace in limits
        if limit and (pace or spent >= limit)
    ]
    return min(left, default=None)


class _Describer:
    """The pace is taken between the ends of generations, which leaves compilation out of it.

    Attributes:
        last: The generation that is expected to end the run, once that can be told.
    """

    def __init__(self, plan: Plan, start: Standing) -> None:
        self.last, self._plan = plan.generations, plan
        self._clock_zero = time.monotonic() - start.seconds
        self._recent: deque[Standing] = deque(maxlen=_GENERATIONS_IN_PACE + 1)

    def __call__(self, progress: Progress) -> str:
        now = Standing(progress.generation, progress.env_steps, time.monotonic() - self._clock_zero)
        self._recent.append(now)
        then = self._recent[0]
        if count := now.generation - then.generation:
            steps = (now.env_steps - then.env_steps) / count
            seconds = (now.seconds - then.seconds) / count
        else:
            steps, seconds = now.env_steps / now.generation, 0
        left = generations_left(self._plan, now, steps, seconds)
        self.last = None if left is None else now.generation + left

        fitness = progress.fitness[np.isfinite(progress.fitness)]
        text = (
            f"best {fitness.max():.5g}  mean {fitness.mean():.5g}" if fitness.size else "diverged"
        )
        if seconds:
            text += f"  {steps / seconds:,.0f} steps/s"
        if seconds and left is not None:
            text += f"  {datetime.timedelta(seconds=round(min(left * seconds, _LONGEST)))} left"
        return text
