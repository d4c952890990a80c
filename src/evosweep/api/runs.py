"""Looking at runs from Python and in notebooks. Nothing here loads JAX."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from evosweep import process
from evosweep.record import reader

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


@dataclass(frozen=True, repr=False)
class Run(reader.Run):
    """A run folder, as `train` and `load_run` return it. It can stand wherever its path can.

    In a notebook it shows its summary and its learning curves. Tables are read when first used, so
    call `load_run` again to see newer rows.

    Attributes:
        path: The folder.
        config: The resolved config.
        manifest: Its identity, and the libraries and devices that it was trained with.
        summary: Its status, its totals and its champion.
        objects: The environment, learner and scheduler that were passed to `train`, by keyword,
            and those of their arguments that the record cannot hold.
            They are not stored, so a loaded run has none.

    Examples:
        >>> run = evosweep.train(env="cartpole", trackers=[])
        >>> run.summary["champion"]["return_mean"]
        >>> run.members.groupby("generation")["fitness"].max()
    """

    objects: Mapping[str, Any] = field(default_factory=dict, compare=False)

    def __fspath__(self) -> str:
        return str(self.path)

    def plot(self, name: str = "fitness") -> Figure:
        """One of the figures of the run's report.

        Args:
            name: `fitness`, or where they apply `metrics`, `pareto`, `curriculum`, `lineage`,
                `hyperparameters`, `candidates`, `injections` and `training`.

        Returns:
            A Matplotlib figure, which a notebook shows and `savefig` writes.

        Examples:
            >>> run.plot("lineage").savefig("lineage.png")
        """
        from evosweep.analysis.notebook import figure_of

        return figure_of(self, name)

    def _repr_html_(self) -> str:
        from evosweep.analysis.notebook import card_of

        return card_of(self)


def load_run(path: str | os.PathLike[str]) -> Run:
    """Opens a run folder, finished or not. Nothing in it is executed.

    Args:
        path: The folder.

    Returns:
        The run. Its tables are read when they are first used.

    Examples:
        >>> evosweep.load_run("runs/sac").status
        'finished'
    """
    run = reader.load_run(Path(path).expanduser())
    return Run(run.path, run.config, run.manifest, run.summary)


def compare(
    runs: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
    out: str | os.PathLike[str] | None = None,
) -> pd.DataFrame:
    """Compares runs over their seeds, as `evosweep report` does, and logs what weakens that.

    Args:
        runs: Runs, run folders, or folders with runs below them.
        out: Where to write the whole report, if it is wanted.

    Returns:
        The table of the report's `comparison.csv`: a row for each arm and environment. Runs that
        differ only in their seed are one arm.

    Examples:
        >>> runs = [evosweep.train(scheduler=s, seed=i) for s in ("pbt", "random") for i in (0, 1)]
        >>> evosweep.compare(runs)[["arm", "seeds", "return_mean"]]
    """
    from evosweep.analysis import notebook, report
    from evosweep.policy import play_each_other

    paths = [runs] if isinstance(runs, str | os.PathLike) else runs
    folders = reader.require_runs([Path(path).expanduser() for path in paths])
    with process.restored():
        process.show_log()
        play = functools.cache(play_each_other)
        if out is not None:
            report.write_report(folders, Path(out).expanduser(), play=play)
        return notebook.comparison_of(folders, out is None, play)
