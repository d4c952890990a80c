"""Progress: a bar on a terminal or in a notebook, and plain lines anywhere else."""

import contextlib
import datetime
import logging
import math
import time
from collections import deque
from collections.abc import Callable, Iterator

import numpy as np
import rich.console
import rich.progress

from evosweep.engine.cadence import Cadence
from evosweep.engine.progress import Progress

logger = logging.getLogger(__name__)

_SECONDS_PER_LINE = 2.0
_GENERATIONS_IN_PACE = 20


@contextlib.contextmanager
def progress_display(
    first: int, last: int, env_steps: int | None = None
) -> Iterator[Callable[[Progress], None]]:
    """Yields the function to call after each of the generations from `first` to `last`.

    With `env_steps`, it counts towards the generation that is expected to reach so many steps.
    """
    console, describe = rich.console.Console(stderr=True), _Describer(last, env_steps)
    if console.is_jupyter:
        yield from _notebook_bar(describe, first)
        return
    if not (console.is_terminal and console.file.isatty()):
        yield _plain_lines(describe)
        return

    columns = (
        rich.progress.BarColumn(bar_width=None),
        rich.progress.MofNCompleteColumn(),
        rich.progress.TextColumn("{task.description}", markup=False),
    )
    with rich.progress.Progress(*columns, console=console, refresh_per_second=4) as bar:
        task = bar.add_task("compiling", total=last, completed=first - 1)
        yield lambda now: bar.update(
            task, description=describe(now), completed=now.generation, total=describe.last
        )


def _notebook_bar(describe: "_Describer", first: int) -> Iterator[Callable[[Progress], None]]:
    """Plain HTML, since Rich's bar would need ipywidgets and is lost when a notebook is saved."""
    from IPython.display import display

    def bar(done: int, text: str) -> dict[str, str]:
        line = f"{done}/{describe.last}  {text}"
        return {
            "text/plain": line,
            "text/html": f'<progress value="{done}" max="{describe.last}"></progress> {line}',
        }

    latest, cadence = bar(first - 1, "compiling"), Cadence(seconds=0.25)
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


def _plain_lines(describe: "_Describer") -> Callable[[Progress], None]:
    next_line = 0.0

    def show(progress: Progress) -> None:
        nonlocal next_line
        text, last = describe(progress), describe.last
        if time.monotonic() >= next_line or progress.generation == last:
            logger.info("generation %d/%d  %s", progress.generation, last, text)
            next_line = time.monotonic() + _SECONDS_PER_LINE

    return show


class _Describer:
    """The pace is taken between the ends of generations, which leaves compilation out of it."""

    def __init__(self, last: int, env_steps: int | None = None) -> None:
        self.last, self._bound, self._budget = last, last, env_steps
        self._recent: deque[tuple[float, int]] = deque(maxlen=_GENERATIONS_IN_PACE + 1)

    def __call__(self, progress: Progress) -> str:
        if self._budget and progress.env_steps:
            expected = math.ceil(progress.generation * self._budget / progress.env_steps)
            self.last = min(max(expected, progress.generation), self._bound)
        fitness = progress.fitness[np.isfinite(progress.fitness)]
        text = (
            f"best {fitness.max():.5g}  mean {fitness.mean():.5g}" if fitness.size else "diverged"
        )
        self._recent.append((time.perf_counter(), progress.env_steps))
        if len(self._recent) < 2:
            return text
        seconds, steps = np.subtract(self._recent[-1], self._recent[0])
        left = seconds / (len(self._recent) - 1) * (self.last - progress.generation)
        clock = datetime.timedelta(seconds=round(left))
        return f"{text}  {steps / seconds:,.0f} steps/s  {clock} left"
