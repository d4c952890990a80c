"""Training a study's runs: in the stages of `dvc repro`, or several at a time in `study run`.

Both finish the runs in staging with `run_jobs`. A stage then hands its own to DVC. It loads JAX, or
asks the launcher for a job, only for a run that needs computing.
"""

import contextlib
import dataclasses
import logging
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from evosweep.core.errors import InputError, RunError
from evosweep.engine import gpus
from evosweep.plugins.sources import forget_all
from evosweep.record import endings, layout
from evosweep.record.identity import Code, compare
from evosweep.record.reader import load_run
from evosweep.run import overview, signals
from evosweep.study import inputs, project, store
from evosweep.study.inputs import Inputs
from evosweep.study.params import Study, Trial, read_study
from evosweep.study.plan import Action, Planner, Step
from evosweep.sweep.jobs import Here, Job, Launcher, run_jobs
from evosweep.workers.shares import Share, share

logger = logging.getLogger(__name__)

LAUNCHER = "EVOSWEEP_LAUNCHER"
RUN = "EVOSWEEP_RUN"
"""Tells `pipelines/run.sh` to use the launcher, and the stage to work on only this run."""

_POLL_SECONDS = 0.1
_FINISHED = "finished"
_TAKING = {"replay": "schedule", "confirm": "choose", "fork": "inherit"}  # the stage before each
_SCORES = ("fitness", "return")


@dataclasses.dataclass(frozen=True, eq=False)
class StudyJob(Job):
    """It leaves the finished run in staging."""

    study: Study
    trial: Trial
    wanted: Inputs

    @classmethod
    def of(cls, study: Study, trial: Trial) -> "StudyJob":
        wanted = inputs.read(trial)
        return cls(wanted.config | project.read_yaml(project.TRACKING), (), study, trial, wanted)

    def train(self, stop: Callable[[], int], actors: Mapping[str, Any] | None = None) -> None:
        from evosweep.engine import hosts  # all of these load JAX
        from evosweep.run import messages
        from evosweep.run.folder import Consent
        from evosweep.run.identity import identify
        from evosweep.run.prepare import resolve_here
        from evosweep.run.training import complete

        hosts.join()
        forget_all()
        resolved, planner = resolve_here(self.config), Planner(self.study)
        code, staging = identify(resolved), planner.store.staging(self.trial, self.wanted)
        self._check_unchanged(resolved.as_dict(), code)
        with contextlib.ExitStack() as held:
            with hosts.together():
                if hosts.is_first():
                    held.enter_context(planner.store.holding(self.trial, self.wanted))
                    with store.guarded():
                        step = planner.in_stage(self.trial, self.wanted, code)
                        planner.store.stage(self.trial, self.wanted, step.source)
                    logger.info("%s: %s (%s).", self.trial.name, step.action, step.reason)
            staged = dataclasses.replace(resolved, folder=staging, actors=actors)
            places = complete(staged, code, stop, Consent.RESUMED)
            if hosts.is_first():
                run = dataclasses.replace(load_run(staging), path=self.trial.folder)
                saved = staging / layout.CHECKPOINTS
                if kept := endings.needed(load_run(staging), saved, run.summary["generations"]):
                    places["checkpoint"] = f"{store.size(kept)}, kept until {store.CLEAN}"
                logger.info("%s", messages.ending(run, places))

    def _check_unchanged(self, config: dict[str, Any], code: Code) -> None:
        """DVC would file a run of newer code under the inputs that were composed."""
        changes = compare(self.wanted.code, inputs.with_declared(code)).changes
        changes += self.wanted._replace(config=config).changes_since(self.wanted.config)
        if changes:
            raise RunError(
                f"since the compose stage ran, {'; '.join(changes)}. Run `dvc repro` again. If "
                f"your code draws random numbers as it is made, seed them; if it loops over a "
                f"set, sort that."
            )


class Scripts(Launcher[StudyJob]):
    """Starts the project's own script for each job, here or through a command such as `srun`.

    Args:
        gpus: Those that the jobs share out among them.
    """

    def __init__(
        self,
        at_once: int = 1,
        variables: Mapping[str, str] = {},
        to_logs: bool = False,
        gpus: Sequence[str] = (),
    ) -> None:
        self._at_once, self._variables, self._to_logs = at_once, variables, to_logs
        self._running: dict[StudyJob, subprocess.Popen[bytes]] = {}
        self._gpus, self._is_stopped = gpus, False

    def launch(self, jobs: Sequence[StudyJob]) -> Iterator[tuple[StudyJob, str | None]]:
        waiting, slots = list(jobs), dict[StudyJob, int]()
        count = min(self._at_once, len(jobs))
        while self._running or (waiting and not self._is_stopped):
            if waiting and len(self._running) < self._at_once and not self._is_stopped:
                job = waiting.pop(0)
                slots[job] = min(set(range(count)) - {slots[x] for x in self._running})
                own = Share(gpus=share(self._gpus, slots[job], count))
                self._running[job] = self._start(job.trial, own)
            else:
                time.sleep(_POLL_SECONDS)
            for job in [job for job, script in self._running.items() if script.poll() is not None]:
                status = self._running.pop(job).returncode
                yield job, _reason(status, self._log(job.trial)) if status else None

    def stop(self, signal: int) -> None:
        self._is_stopped = True
        for script in list(self._running.values()):
            script.send_signal(signal)

    def _log(self, trial: Trial) -> Path | None:
        return project.LOGS / f"{trial.name}.log" if self._to_logs else None

    def _start(self, trial: Trial, own: Share) -> subprocess.Popen[bytes]:
        command = ["sh", "pipelines/run.sh", "train", "--arm", trial.arm.name, "--seed", trial.seed]
        variables = {**os.environ, **self._variables, RUN: trial.name, "DVC_STAGE": trial.stage}
        variables |= own.variables()
        log = self._log(trial)
        if log:
            log.parent.mkdir(parents=True, exist_ok=True)
        with log.open("wb") if log else contextlib.nullcontext() as output:
            return subprocess.Popen(
                command, env=variables, stdin=subprocess.DEVNULL, stdout=output, stderr=output
            )


def _reason(exit_status: int, log: Path | None) -> str:
    """Such as `failed: no node (see …)`."""
    lines = log.read_text(errors="replace").strip().splitlines() if log else []
    # A launcher adds lines of its own after the run's last words.
    own = [line for line in lines if not line.startswith(("srun:", "slurmstepd"))] or lines
    last = own[-1].removeprefix("failed: ") if own else f"exit status {exit_status}"
    status = "failed" if 0 < exit_status <= 128 else "interrupted"
    return f"{status}: {last}" + (f" (see {log})" if log else "")


# The stages `train`, `replay`, `confirm` and `fork`


def train(arm: str, seed: str | None = None) -> None:
    study, only = read_study(), os.environ.get(RUN)
    trials = [t for t in study.trials() if t.arm.name == arm and seed in (None, t.seed)]
    jobs = [StudyJob.of(study, trial) for trial in trials if not only or trial.name == only]
    if not jobs:
        raise InputError(f"{project.PARAMS} has no run {only or f'of {arm} with seed {seed}'}.")
    if only:  # the process that started this one delivers it
        jobs[0].train(signals.received)
        return

    planner, pending = Planner(study), []
    for job in jobs:
        step = planner.in_stage(job.trial, job.wanted)
        if step.action.computes:
            pending.append(job)
        else:
            logger.info("%s: %s (%s).", job.trial.name, step.action, step.reason)
    is_here = len(pending) == 1 and not os.environ.get(LAUNCHER)
    reasons: dict[StudyJob, str | None] = {}
    run_jobs(pending, Here() if is_here else Scripts(), reasons.__setitem__)
    if failed := [job.trial.name for job, reason in reasons.items() if reason]:
        raise RunError(f"{', '.join(failed)} did not finish. What has been trained is kept.")
    if not is_here or _is_first_process():
        for job in jobs:
            _deliver(planner, job.trial, job.wanted)


def _is_first_process() -> bool:
    from evosweep.engine import hosts

    return hosts.is_first()


def _deliver(planner: Planner, trial: Trial, wanted: Inputs) -> None:
    with planner.store.holding(trial, wanted), store.guarded():
        action, reason, source = planner.in_stage(trial, wanted)
        if action is not Action.REUSE:
            raise RunError(f"{trial.name} has not finished in this project's folder: {reason}.")
        planner.store.stage(trial, wanted, source)
        planner.store.deliver(trial, wanted)


# `evosweep study run`


class Batch:
    """All runs of a study, and how each has fared."""

    def __init__(self, study: Study, jobs: int, launcher: str) -> None:
        self._study, self._jobs, self._store = study, jobs, store.Store(study)
        self._variables = {"PATH": _path(), LAUNCHER: launcher}
        self._gpus = [] if launcher else gpus.usable()
        self._steps: dict[Trial, Step] = {}
        self._statuses = dict.fromkeys(study.trials(), ("not started", ""))

    def run(self) -> None:
        """Raises `RunError` at the end if any run has not finished."""
        inputs.dependencies("train")  # which says so if this is no study's pipeline
        _dvc("repro", "compose")
        self._train([trial for trial in self._statuses if trial.arm.of is None])
        ready = []
        for arm in self._study.arms.values():
            if arm.of and all(self._statuses[t][0] == _FINISHED for t in arm.of.trials()):
                _dvc("repro", "--single-item", f"{_TAKING[arm.stage]}@{arm.name}")
                ready += arm.trials()
            elif arm.of:
                waiting = "not started", f"it needs {arm.of.name}"
                self._statuses |= dict.fromkeys(arm.trials(), waiting)
        self._train(ready)
        if unfinished := [s for s, _ in self._statuses.values() if s != _FINISHED]:
            raise RunError(
                f"{overview.tally(unfinished)}, so {project.REPORT} was not written anew. The same "
                f"command tries those runs again."
            )
        _dvc("repro")

    def table(self) -> str:
        """Empty if no run has been looked at."""
        if not self._steps:
            return ""
        rows = [
            {
                "run": trial.name,
                "action": self._steps[trial].action if trial in self._steps else "",
                "status": status,
                **(self._scores(trial) if status == _FINISHED else dict.fromkeys(_SCORES, "")),
                "reason": reason,
            }
            for trial, (status, reason) in self._statuses.items()
        ]
        return overview.table(rows)

    def _train(self, trials: Sequence[Trial]) -> None:
        planner = Planner(self._study)
        jobs = {trial: StudyJob.of(self._study, trial) for trial in trials}
        steps = {
            trial: planner.ahead(trial, job.wanted, inputs.file_of(trial).read_bytes())
            for trial, job in jobs.items()
        }
        if absent := [trial for trial, step in steps.items() if step.action is Action.RESTORE]:
            _dvc("checkout", "--allow-missing", *_stages(absent), check=False)
            for trial in (trial for trial in absent if not trial.folder.exists()):
                steps[trial] = planner.in_stage(trial, jobs[trial].wanted)
        self._steps |= steps
        self._statuses |= {t: (_FINISHED, "") for t in trials if not steps[t].action.computes}
        pending = [jobs[trial] for trial in trials if steps[trial].action.computes]
        if pending:
            logger.info(
                "Working on %d run(s), up to %d at a time. Their output is in %s.",
                *(len(pending), self._jobs, project.LOGS),
            )
        run_jobs(pending, Scripts(self._jobs, self._variables, True, self._gpus), self._ended)

        broken = _stages(trial for trial in trials if self._statuses[trial][0] != _FINISHED)
        changed = _stages(trial for trial in trials if steps[trial].action is not Action.NONE)
        if whole := [stage for stage in changed if stage not in broken]:
            _dvc("repro", "--single-item", *whole)

    def _ended(self, job: StudyJob, reason: str | None) -> None:
        status, _, why = (reason or _FINISHED).partition(": ")
        self._statuses[job.trial] = status, why
        logger.info("%s: %s", job.trial.name, status)

    def _scores(self, trial: Trial) -> dict[str, str]:
        """A run whose stage has another that failed has not been delivered yet."""
        step = self._steps[trial]
        folders = [self._store.staging(trial, inputs.read(trial))] if step.action.computes else []
        if step.action is Action.REUSE and step.source:
            folders = [step.source.path]
        cells = overview.cells(overview.run_row(next(filter(Path.exists, folders), trial.folder)))
        return {name: cells[name] for name in _SCORES}


def _stages(trials: Iterable[Trial]) -> list[str]:
    return list(dict.fromkeys(trial.stage for trial in trials))


def _path() -> str:
    """So that the stages run in this environment, whether or not it is active."""
    return os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)])


def _dvc(*arguments: str, check: bool = True) -> None:
    """Its output goes with the log, which leaves standard output to the table."""
    command = [sys.executable, "-P", "-m", "dvc", *arguments]
    environment = os.environ | {"PATH": _path(), LAUNCHER: ""}
    if subprocess.run(command, env=environment, stdout=2, check=False).returncode and check:
        raise RunError(f"`dvc {arguments[0]}` has failed, and says why above.")
