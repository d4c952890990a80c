"""`evosweep study run`: what `dvc repro` does, with several runs at a time.

The runs are trained into the store, where DVC's stages then find them finished.
"""

import logging
import os
import subprocess
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from evosweep.core.errors import RunError
from evosweep.run import overview
from evosweep.study import files, pipeline, recipes, store
from evosweep.study.deciding import Decider
from evosweep.study.design import Study, Trial
from evosweep.study.launching import LAUNCHER, launch, log_of
from evosweep.study.steps import Action, Step

logger = logging.getLogger(__name__)

FINISHED = "finished"
_SCORES = ("fitness", "return")


class Batch:
    """All runs of a study, and how each has fared."""

    def __init__(self, study: Study, jobs: int, launcher: str) -> None:
        self._study, self._jobs, self._store = study, jobs, store.Store(study)
        self._variables = {"PATH": _path(), LAUNCHER: launcher}
        if jobs > 1 and not launcher:  # or the first to start would take most of a GPU's memory
            name = "XLA_PYTHON_CLIENT_PREALLOCATE"
            self._variables[name] = os.environ.get(name, "false")
        self._steps: dict[Trial, Step] = {}
        self._statuses = dict.fromkeys(study.trials(), ("not started", ""))

    def run(self) -> None:
        """Raises `RunError` at the end if any run has not finished."""
        pipeline.dependencies("train")  # which says so if this is no study's pipeline
        _dvc("repro", "compose")
        self._train([trial for trial in self._statuses if trial.arm.of is None])
        ready = []
        for arm in self._study.arms.values():
            if arm.of and all(self._statuses[t][0] == FINISHED for t in arm.of.trials()):
                kind = "choose" if arm.stage == "confirm" else "schedule"
                _dvc("repro", "--single-item", f"{kind}@{arm.name}")
                ready += arm.trials()
            elif arm.of:
                waiting = "not started", f"it needs {arm.of.name}"
                self._statuses |= dict.fromkeys(arm.trials(), waiting)
        self._train(ready)
        if unfinished := [s for s, _ in self._statuses.values() if s != FINISHED]:
            raise RunError(
                f"{overview.tally(unfinished)}, so {files.REPORT} was not written anew. The same "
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
                **(self._scores(trial) if status == FINISHED else dict.fromkeys(_SCORES, "")),
                "reason": reason,
            }
            for trial, (status, reason) in self._statuses.items()
        ]
        return overview.table(rows)

    def _train(self, trials: Sequence[Trial]) -> None:
        steps = self._decide(trials)
        if absent := [trial for trial, step in steps.items() if step.action is Action.RESTORE]:
            _dvc("checkout", "--allow-missing", *_stages(absent), check=False)
            decider = Decider(self._study)
            for trial in (trial for trial in absent if not trial.folder.exists()):
                steps[trial] = decider.in_stage(trial, recipes.read_order(trial))
        self._steps |= steps
        pending = [trial for trial in trials if steps[trial].action.computes]
        self._statuses |= {trial: (FINISHED, "") for trial in trials if trial not in pending}
        if pending:
            logger.info(
                "Working on %d run(s), up to %d at a time. Their output is in %s.",
                *(len(pending), self._jobs, files.LOGS),
            )
        launch(pending, self._ended, jobs=self._jobs, variables=self._variables, to_logs=True)

        broken = _stages(trial for trial in trials if self._statuses[trial][0] != FINISHED)
        changed = _stages(trial for trial in trials if steps[trial].action is not Action.NONE)
        if whole := [stage for stage in changed if stage not in broken]:
            _dvc("repro", "--single-item", *whole)

    def _decide(self, trials: Sequence[Trial]) -> dict[Trial, Step]:
        decider, delivered = Decider(self._study), store.outputs()
        return {
            t: decider.ahead(t, recipes.read_order(t), t.recipes.read_bytes(), delivered)
            for t in trials
        }

    def _ended(self, trial: Trial, exit_status: int) -> None:
        if exit_status == 0:
            self._statuses[trial] = FINISHED, ""
        else:
            by_signal = exit_status < 0 or exit_status > 128
            lines = log_of(trial).read_text(errors="replace").strip().splitlines()
            # A launcher adds lines of its own after the run's last words.
            own = [line for line in lines if not line.startswith(("srun:", "slurmstepd"))] or lines
            last = own[-1].removeprefix("failed: ") if own else f"exit status {exit_status}"
            status = "interrupted" if by_signal else "failed"
            self._statuses[trial] = status, f"{last} (see {log_of(trial)})"
        logger.info("%s: %s", trial.name, self._statuses[trial][0])

    def _scores(self, trial: Trial) -> dict[str, str]:
        """A run whose stage has another that failed is still only in the store."""
        step, kept = self._steps[trial], self._store.kept(recipes.read_order(trial))
        folder = step.source.path if step.action is Action.REUSE and step.source else kept
        delivered = step.action is Action.NONE or not folder.exists()
        cells = overview.cells(overview.run_row(trial.folder if delivered else folder))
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
