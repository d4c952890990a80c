"""A sweep from start to end: check every job, launch those with work left, and show the table."""

import contextlib
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn, JobStatus
from hydra.types import HydraContext
from omegaconf import DictConfig

from evosweep import process
from evosweep.config.compose import explaining_errors
from evosweep.config.references import to_plain
from evosweep.core.errors import InputError, RunError
from evosweep.engine import gpus, hosts
from evosweep.record.reader import newest_record
from evosweep.run import messages, overview
from evosweep.sweep.checks import Checked, Checker, distinct
from evosweep.sweep.jobs import Job, run_jobs
from evosweep.sweep.launchers import Local, Plugin, Sequential, Slurm, Task
from evosweep.workers.shares import cores

logger = logging.getLogger(__name__)

_NEEDS_NO_JOB = ("finished", "running")
_TRIALS_BEFORE_GIVING_UP = 5  # if all have a mistake, it is not in the values that are searched


class Sweep:
    """Args:
    swept: The keys whose values tell one job from another.
    at_most: How many jobs there are at a time.
    intervals: Those of the keys for which a sweeper draws fractions.
    """

    def __init__(
        self,
        config: DictConfig,
        context: HydraContext,
        swept: Sequence[str],
        at_most: int,
        intervals: Sequence[str],
    ) -> None:
        self._config, self._context, self._swept = config, context, swept
        self._intervals = intervals
        self._launcher = _launcher(config, context, at_most)
        here = type(self._launcher) is Sequential
        if not here:
            process.set_jax_option("jax_platforms", "cpu")  # to leave the GPUs to the jobs
        elif hosts.wanted() > 1:
            raise InputError(
                "-m: start a sweep once, not in each of several processes. For runs on several "
                "hosts, add cluster=slurm hydra.launcher.nodes=N."
            )
        self._checker = Checker(here)
        self._rows: list[tuple[str, overview.Row]] = []
        self._mistakes: list[InputError] = []

    def describe(self, jobs: Sequence[Sequence[str]]) -> None:
        checked = distinct(self._check(jobs))
        statuses = [job.status() for job in checked]
        print(overview.table(list(map(_planned_cells, checked, statuses))), flush=True)
        steps = [job.cost.env_steps for job in checked]
        total = "" if None in steps else f" At most {sum(filter(None, steps)):,} environment steps."
        logger.info(
            "%d job(s): %s.%s Nothing was trained.", len(steps), overview.tally(statuses), total
        )

    def run_grid(self, jobs: Sequence[Sequence[str]]) -> None:
        checked = distinct(self._check(jobs))
        logger.info("%d job(s): %s.", len(checked), overview.tally(job.status() for job in checked))
        with self._folder(), self._ending_with_table():
            self._run(checked)

    def run_sweeper(self, overrides: Sequence[str]) -> None:
        """Lets a sweeper such as Optuna's choose the jobs, with this object as its launcher."""
        sweeper: Any = Plugins.instance().instantiate_sweeper(
            config=self._config, hydra_context=self._context, task_function=lambda config: None
        )
        getattr(sweeper, "sweeper", sweeper).launcher = self
        results = Path(self._config.hydra.sweep.dir, "optimization_results.yaml")
        if results.exists() and not results.read_bytes().startswith(b"name: optuna"):
            raise InputError(f"hydra.sweep.dir: {results} is not a sweeper's, and would be lost.")
        with self._folder(), self._ending_with_table():
            try:
                sweeper.sweep(list(overrides))
            except ValueError:  # how Optuna says that no trial is the best
                if not self._rows or self._scored():
                    raise
            if len(self._mistakes) == len(self._rows):
                raise self._mistakes[0]
            if self._scored():
                label, best = max(self._scored(), key=lambda entry: entry[1]["fitness_mean"])
                logger.info("Highest %s with %s, in %s", _score(best), label, best["path"])

    def launch(self, jobs: Sequence[Sequence[str]], initial_job_idx: int) -> list[JobReturn]:
        """Gives a sweeper the champions' fitness. A trial that cannot be trained has failed."""
        trials: list[Checked | InputError] = []
        for overrides in jobs:
            try:
                trials += self._check([overrides])
            except InputError as error:
                self._check_draws(error)
                trials.append(error)
                self._mistakes.append(error)
                self._rows.append(
                    (self._label(overrides), overview.blank_row("", "failed", str(error)))
                )
        if len(self._mistakes) == len(self._rows) >= _TRIALS_BEFORE_GIVING_UP:
            raise self._mistakes[0]

        self._run(distinct([trial for trial in trials if isinstance(trial, Checked)]))
        return [_as_result(trial) for trial in trials]

    def _check_draws(self, mistake: InputError) -> None:
        """An interval draws fractions, so on a key for whole numbers no trial could ever run."""
        key, _, problem = str(mistake).partition(": ")
        if key in self._intervals and "integer" in problem:
            raise InputError(
                f"{key}: it takes whole numbers, and interval(a,b) draws fractions. Use "
                f"range(a,b), which under Optuna includes b, or int(tag(log,interval(a,b)))."
            ) from None

    def _check(self, jobs: Sequence[Sequence[str]]) -> list[Checked]:
        if len(jobs) > 1:
            logger.info("Checking %d jobs.", len(jobs))
        self._check_launchers(jobs)
        return self._checker.check(jobs, [self._label(overrides) for overrides in jobs])

    def _check_launchers(self, jobs: Sequence[Sequence[str]]) -> None:
        """Hydra would ignore one that a swept preset chooses."""
        shared = self._config.hydra.runtime.choices
        presets = {
            tuple(text for text in job if text.partition("=")[0].lstrip("+") in shared): job
            for job in jobs
        }
        for job in presets.values():
            with explaining_errors():
                config = self._context.config_loader.load_sweep_config(self._config, list(job))
            own = config.hydra.runtime.choices
            for group, part in (("cluster", "launcher"), ("sweeper", "sweeper")):
                if any(own.get(key) != shared.get(key) for key in (group, f"hydra/{part}")):
                    raise InputError(f"{group}: all jobs share one {part}, which cannot be swept.")

    def _label(self, overrides: Sequence[str]) -> str:
        return " ".join(text for text in overrides if text.partition("=")[0] in self._swept)

    def _run(self, checked: Sequence[Checked]) -> None:
        for each in (each for each in checked if each.status() == "finished"):
            logger.info("%s", messages.reuse(each.path, each.choice.comparison))
        pending = [each for each in checked if each.status() not in _NEEDS_NO_JOB]
        for note in dict.fromkeys(note for each in pending for note in each.resolved.notes):
            logger.info("%s", note)
        reasons: dict[Job, str | None] = {}
        try:
            run_jobs([each.job for each in pending], self._launcher, reasons.__setitem__)
        except Exception as error:  # each launcher has its own, for a job that was killed too
            cause = " ".join(str(error).split())[:400]
            raise RunError(f"the launcher stopped: {type(error).__name__}: {cause}") from None
        finally:
            self._rows += [(each.label, _row(each, reasons.get(each.job))) for each in checked]

    def _scored(self) -> list[tuple[str, overview.Row]]:
        return [(label, row) for label, row in self._rows if _has_score(row)]

    @contextlib.contextmanager
    def _folder(self) -> Iterator[None]:
        """Makes the sweep's own folder, and leaves none behind that holds nothing."""
        own = self._launcher.task.folder
        made = [folder for folder in (own, *own.parents) if not folder.exists()]
        try:
            own.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise RunError(f"{own} cannot be made: {error.strerror}.") from None
        try:
            yield
        finally:
            self._launcher.clean_up()
            with contextlib.suppress(OSError):
                for folder in made:
                    folder.rmdir()

    @contextlib.contextmanager
    def _ending_with_table(self) -> Iterator[None]:
        try:
            yield
        finally:
            if len(self._rows) > len(self._mistakes):
                rows = [{"job": label, **overview.cells(row)} for label, row in self._rows]
                print(overview.table(rows), flush=True)
        statuses = [row["status"] for _, row in self._rows]
        if set(statuses) != {"finished"}:
            raise RunError(f"{overview.tally(statuses)}. The same command takes up what is left.")
        logger.info("%s.", overview.tally(statuses))


def _launcher(config: DictConfig, context: HydraContext, at_most: int) -> Sequential:
    """The one that the config chooses, for so many jobs at a time."""
    settings = config.hydra.launcher
    with explaining_errors():
        variables = to_plain(config.hydra.job.env_set)
    task = Task(Path.cwd(), Path(config.hydra.sweep.dir).absolute(), variables)
    match settings._target_.rpartition(".")[2]:
        case "BasicLauncher":
            return Sequential(task)
        case "JoblibLauncher":  # for its settings alone: one process that dies would end all
            asked, usable = settings.n_jobs, gpus.usable()
            if asked < 1 and asked != -1:
                raise InputError(f"hydra.launcher.n_jobs: expected at least 1, or -1, got {asked}.")
            at_once = min(len(usable or cores()) if asked == -1 else asked, at_most)
            return Local(task, at_once, usable) if at_once > 1 else Sequential(task)
        case "RayLauncher":
            from evosweep.sweep.on_ray import Ray  # an extra

            return Ray(task, to_plain(settings.ray))
        case "SlurmLauncher":
            return Slurm(task, config, context)
    return Plugin(task, config, context)


def _row(job: Checked, reason: str | None) -> overview.Row:
    """What the record says, unless the job did not get as far as writing to it."""
    status = job.status()
    record = job.path if status == "finished" else newest_record(job.path)
    row = overview.blank_row(job.path, status) if status == "new" else overview.run_row(record)
    row |= {"path": str(job.path)}
    if reason and status not in _NEEDS_NO_JOB:
        return row | {"status": "failed", "reason": reason}
    return row | {"status": "not started"} if status in ("new", "unfinished") else row


def _has_score(row: overview.Row) -> bool:
    """A finished run has a reason only if its champion breaks a constraint."""
    return row["status"] == "finished" and row["fitness_mean"] is not None and not row["reason"]


def _score(row: overview.Row) -> str:
    cells = overview.cells(row)
    if cells["fitness"]:
        return f"fitness: {cells['fitness']}, at a return of {cells['return']},"
    return f"return: {cells['return']}"


def _as_result(trial: Checked | InputError) -> JobReturn:
    row = _row(trial, None) if isinstance(trial, Checked) else None
    if row and _has_score(row):
        return JobReturn(status=JobStatus.COMPLETED, _return_value=row["fitness_mean"])
    error = RunError(f"{row['path']} has no champion whose fitness counts") if row else trial
    overrides = trial.job.overrides if isinstance(trial, Checked) else None
    return JobReturn(overrides, status=JobStatus.FAILED, _return_value=error)


def _planned_cells(job: Checked, status: str) -> dict[str, str]:
    steps, devices, memory = job.cost.env_steps, job.cost.devices, job.cost.memory
    return {
        "job": job.label,
        "run": str(job.path),
        "status": status,
        "env steps (at most)": "unknown" if steps is None else f"{steps:,}",
        "devices": "" if devices is None else str(devices),
        "memory per device": "" if memory is None else f"{memory / 1e6:,.1f} MB",
    }
