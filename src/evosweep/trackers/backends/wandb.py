"""Weights & Biases: a study is a group, and a run's id is the manifest's `run_id`.

The exception is a run that takes the id of a sweep agent's trial (`trackers.sweep_agent`).
Offline, every session that has something to add writes one more folder under the same id.
"""

import contextlib
import json
import logging
import os
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import wandb
from wandb.util import get_core_path

from evosweep.core.errors import RunError
from evosweep.process import variables
from evosweep.trackers.environment import project_root
from evosweep.trackers.names import key
from evosweep.trackers.sweep_agent import Address, address_of, hidden_variables
from evosweep.trackers.tracker import (
    BY_ENV_STEPS,
    ENV_STEPS,
    GENERATION,
    Generation,
    Held,
    State,
    Subject,
)

logger = logging.getLogger(__name__)

Mode = Literal["online", "offline", "disabled"]

_STAMP, _STATUS, _RESULTS = "evosweep_stamp", "status", "evosweep_results"
# W&B shows 255 as "killed", and has no code for a run that goes on without its client.
_EXIT_CODES = {"finished": 0, "failed": 1, "interrupted": 255, "running": 255}
_MODES: dict[str, Mode] = {"online": "online", "run": "online", "disabled": "disabled"}


@contextlib.contextmanager
def open_tracker(subject: Subject, settings: Mapping[str, Any]) -> Iterator["WandbTracker"]:
    mode = _MODES.get(settings.get("mode") or os.environ.get("WANDB_MODE", ""), "offline")
    root = project_root() / os.environ.get("WANDB_DIR", "")
    reporting = os.environ.get("WANDB_ERROR_REPORTING", "false")
    folder = root / (".wandb" if (root / ".wandb").exists() else "wandb")
    entity = settings.get("entity") or os.environ.get("WANDB_ENTITY") or None
    address = Address(subject.id, settings.get("project") or "evosweep", entity)
    if mode != "disabled":
        address = address_of(subject, address, folder)
    with (
        variables(WANDB_MODE=mode, WANDB_SILENT="true", WANDB_ERROR_REPORTING=reporting),
        variables(
            **hidden_variables(address), WANDB_PROJECT=address.project, WANDB_ENTITY=address.entity
        ),
        _service(),
    ):
        if mode == "online" and not wandb.login(prompt=False, verify=False):
            logger.warning("W&B has no API key, so it stays offline. `wandb login` sets one.")
            mode = "offline"
        tracker = WandbTracker(subject, address, mode, folder)
        yield tracker
        tracker.finish()


@contextlib.contextmanager
def _service() -> Iterator[None]:
    """Ends the client's helper process, which flushes its files and forgets its settings."""
    hooks = sys.exit, sys.excepthook
    try:
        yield
    finally:
        try:
            wandb.teardown(exit_code=1)
        except SystemExit as status:
            raise RunError(f"its helper process ended with status {status.code}") from None
        finally:
            # Each helper wraps these once more, until a sync of many runs overflows the stack.
            sys.exit, sys.excepthook = hooks


class WandbTracker:
    def __init__(self, subject: Subject, address: Address, mode: Mode, folder: Path) -> None:
        self._subject, self._address, self._mode, self._folder = subject, address, mode, folder
        if mode == "online":
            summary = self._run.summary
            # The next step is the server's own count, where the summary can lag or lead.
            self.held = Held(max(self._run.step - 1, 0), summary.get(_STAMP))
            self._status = summary.get(_STATUS, "running")
        else:
            self.held, self._status = self._held_offline(), "running"

    @property
    def where(self) -> str:
        if self._mode == "offline":
            return f"offline in {self._folder}/offline-run-*-{self._address.id}"
        return "disabled by WANDB_MODE" if self._mode == "disabled" else str(self._run.url)

    def write(self, generations: Sequence[Generation]) -> None:
        for generation in generations:
            histograms = {
                name: wandb.Histogram(np_histogram=(counts.tolist(), edges.tolist()))
                for name, (counts, edges) in generation.histograms.items()
            }
            self._run.log({**generation.metrics, **histograms}, step=generation.number, commit=True)

    def update(self, state: State) -> None:
        run, self._status = self._run, state.status
        run.summary.update({_STATUS: state.status, "reason": state.reason})
        if state.results:
            for name in set(run.summary.get(_RESULTS, ())) - set(state.results):
                del run.summary[name]
            run.summary.update({**state.results, _RESULTS: list(state.results)})

        # Files wait for their upload in the run's folder, rather than in the user's home.
        with variables(WANDB_DATA_DIR=run.settings.sync_dir):
            for name, table in state.tables.items():
                run.summary[name] = wandb.Table(list(table.columns), list(table.data))
            for group, files in state.artifacts.items():
                self._log_artifact(group, files)
        for name, file in state.artifacts.get("report", {}).items():
            if file.suffix == ".png":
                run.summary[key(f"figures/{Path(name).stem}")] = wandb.Image(str(file))
        run.summary[_STAMP] = state.stamp

    def finish(self) -> None:
        if "_run" in vars(self):
            self._run.finish(exit_code=_EXIT_CODES[self._status])

    @cached_property
    def _run(self) -> wandb.Run:
        """Started at first use, so that a session with nothing to add leaves no folder."""
        subject, address = self._subject, self._address
        if self._mode != "disabled":
            # Fails where W&B would quietly take a temporary folder.
            self._folder.mkdir(parents=True, exist_ok=True)
        run = wandb.init(
            id=address.id,
            name=subject.name,
            group=subject.study,
            job_type=subject.kind,
            project=address.project,
            entity=address.entity,
            dir=self._folder.parent,
            mode=self._mode,
            resume="allow",
            reinit="create_new",
            config={**subject.config, "provenance": dict(subject.provenance)},
            # All of these would describe this process rather than the training, and the command
            # line, the console and a git remote can hold credentials.
            settings=wandb.Settings(
                console="off",
                disable_git=True,
                git_commit=subject.provenance.get("git.commit"),
                save_code=False,
                x_disable_machine_info=True,
                x_disable_meta=True,
                x_disable_stats=True,
                x_save_requirements=False,
                init_timeout=20,
                sweep_id=address.sweep,
            ),
        )
        for name in BY_ENV_STEPS:
            run.define_metric(name, step_metric=ENV_STEPS)
        return run

    def _log_artifact(self, group: str, files: Mapping[str, Path]) -> None:
        artifact = wandb.Artifact(
            f"{group}-{self._subject.id}", type="model" if group == "policy" else group
        )
        for name, file in files.items():
            artifact.add_file(str(file), name, skip_cache=True)
        self._run.log_artifact(artifact)
        if self._mode == "online":
            artifact.wait()  # the stamp must not overtake it

    def _held_offline(self) -> Held:
        """Reads the folders, because a client that is killed loses rows that it had accepted."""
        logs = self._folder.glob(f"offline-run-*/run-{self._address.id}.wandb")
        generation, stamp = Held()
        for log in sorted(logs, key=os.path.getmtime):
            # The rows themselves, since the summary of a log that was cut short can be ahead.
            history = _query(log, "history", "--keys", GENERATION, "--last", "1")
            source = history["source"]
            if (source["project"], source["entity"]) == (
                self._address.project,
                self._address.entity,
            ):
                generation = max([generation, *(row[GENERATION] for row in history["rows"])])
                [session] = _query(log, "runs", "--summary-keys", _STAMP)["runs"]
                stamp = session["summary"].get(_STAMP, stamp)
        return Held(generation, stamp)


def _query(log: Path, *arguments: str) -> dict[str, Any]:
    """`wandb leet`, the only reader of these files, without the start of another Python."""
    command = [get_core_path(), "leet", *arguments, "--no-observability"]
    command += ["--run-file", str(log), str(log.parents[1])]
    return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
