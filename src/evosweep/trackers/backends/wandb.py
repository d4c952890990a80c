"""Weights & Biases: a study is a group, and a run's id is the manifest's `run_id`.

A run has another id if it is a sweep agent's trial (`trackers.sweep_agent`), or was deleted once.
Offline, every session that has something to add writes one more folder under the same id.
"""

import contextlib
import itertools
import json
import logging
import math
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple

import wandb

from evosweep.core.errors import RunError
from evosweep.process import variables
from evosweep.trackers.environment import project_root
from evosweep.trackers.sweep_agent import Address, address_of, hidden_variables
from evosweep.trackers.tracker import (
    BY_ENV_STEPS,
    ENV_STEPS,
    GENERATION,
    Generation,
    Held,
    State,
    Subject,
    digest,
    key,
)

logger = logging.getLogger(__name__)

_STAMP, _STATUS, _RESULTS = "evosweep_stamp", "status", "evosweep_results"
# W&B shows 255 as "killed", and has no code for a run that goes on without its client.
_EXIT_CODES = {"finished": 0, "failed": 1, "interrupted": 255, "running": 255}
_SLOWEST_BYTES_PER_SECOND = 100_000
_DELETED = "previously created and deleted"
_MOST_DELETIONS = 100
# The server takes a moment to show what it has accepted.
_SHOWING_SECONDS = 15.0
_POLL_SECONDS = 1.0

Mode = Literal["online", "offline", "disabled"]

_MODES: dict[str, Mode] = {"online": "online", "run": "online", "disabled": "disabled"}
_PATIENCE_SECONDS = 60.0


class Choices(NamedTuple):
    """Where and how runs are sent.

    Attributes:
        folder: The client's own, which has a folder for each run that it has sent.
        patience: How many seconds the server may take to accept what is still to be sent.
    """

    mode: Mode
    project: str
    entity: str | None
    folder: Path
    server: str
    patience: float


@contextlib.contextmanager
def open_tracker(subject: Subject, settings: Mapping[str, Any]) -> Iterator["WandbTracker"]:
    choices = choose(settings)
    address = Address(subject.id, choices.project, choices.entity)
    if choices.mode != "disabled":
        address = address_of(subject, address, choices.folder)
    place = {"WANDB_PROJECT": address.project, "WANDB_ENTITY": address.entity}
    with _session(choices.mode, **hidden_variables(address), **place):
        if choices.mode == "online" and not wandb.login(prompt=False, verify=False):
            logger.warning("W&B has no API key, so it stays offline. `wandb login` sets one.")
            choices = choices._replace(mode="offline")
        tracker = WandbTracker(subject, address, choices)
        yield tracker
        tracker.finish()


class WandbTracker:
    def __init__(self, subject: Subject, address: Address, choices: Choices) -> None:
        self._subject, self._address, self._choices = subject, address, choices
        self._mode, self._folder = choices.mode, choices.folder
        self._sent_rows, self._sent_summary = 0, dict[str, Any]()
        self._refusal: Exception | None = None
        if self._mode == "online":
            summary = self._run.summary
            # The next step is the server's own count, where the summary can lag or lead.
            self.held = Held(max(self._run.step - 1, 0), summary.get(_STAMP))
            self._status = summary.get(_STATUS, "running")
        else:
            self.held, self._status = _held_offline(self._folder, address), "running"

    @property
    def where(self) -> str:
        if self._mode == "offline":
            return f"offline in {self._folder}/offline-run-*-{self._address.id}"
        return "disabled" if self._mode == "disabled" else str(self._run.url)

    def write(self, generations: Sequence[Generation]) -> None:
        for generation in generations:
            histograms = {
                name: wandb.Histogram(np_histogram=(counts.tolist(), edges.tolist()))
                for name, (counts, edges) in generation.histograms.items()
            }
            self._run.log({**generation.metrics, **histograms}, step=generation.number, commit=True)
            self._sent_rows = generation.number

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
            try:
                for group, files in state.artifacts.items():
                    self._log_artifact(group, files)
            except Exception as error:  # which must not keep the rest, or the status, from arriving
                self._refusal = error
        for name, file in state.artifacts.get("report", {}).items():
            if file.suffix == ".png":
                run.summary[key(f"figures/{Path(name).stem}")] = wandb.Image(str(file))
        self._sent_summary = {_STATUS: state.status}
        if not self._refusal:
            run.summary[_STAMP] = self._sent_summary[_STAMP] = state.stamp

    def finish(self) -> None:
        if "_run" not in vars(self):
            return
        path, patience = self._run.path, self._choices.patience
        try:
            self._run.finish(exit_code=_EXIT_CODES[self._status])
        except TimeoutError:
            raise RunError(
                f"the server did not take the run's data within {patience:g} s. "
                f"WANDB_FINISH_TIMEOUT gives it more time"
            ) from None
        if self._mode == "online" and (self._sent_rows or self._sent_summary):
            _confirm(path, self._sent_rows, self._sent_summary, patience)
        if self._refusal:
            raise RunError(f"its artifacts could not be stored: {self._refusal}")

    @cached_property
    def _run(self) -> wandb.Run:
        """Started at first use, so that a session with nothing to add leaves no folder."""
        if self._mode != "disabled":
            # Fails where W&B would quietly take a temporary folder.
            self._folder.mkdir(parents=True, exist_ok=True)
        if self._mode == "online":
            return _start_under_free_id(self._start, self._address, self._choices)
        return self._start(self._address.id)

    def _start(self, run_id: str) -> wandb.Run:
        subject, address = self._subject, self._address
        run = wandb.init(
            id=run_id,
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
                init_timeout=min(self._choices.patience, 20),
                finish_timeout=self._choices.patience if self._mode == "online" else 0,
                finish_timeout_raises=True,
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
            # The stamp must not overtake it.
            seconds = artifact.size / _SLOWEST_BYTES_PER_SECOND + self._choices.patience
            artifact.wait(timeout=math.ceil(seconds))


# The client


def choose(section: Mapping[str, Any]) -> Choices:
    """The config's `wandb` section wins over the client's variables and settings files."""
    # Not from the files, where no mode means online: nothing is uploaded unless that is asked for.
    mode = _MODES.get(section.get("mode") or os.environ.get("WANDB_MODE", ""), "offline")
    overruled = {"WANDB_PROJECT": None} if section.get("project") else {}
    with _session("disabled", **overruled) as own:  # which starts no helper
        return Choices(
            mode=mode,
            project=section.get("project") or own.project or "evosweep",
            entity=section.get("entity") or own.entity or None,
            folder=project_root() / own.wandb_dir,
            server=own.base_url,
            patience=own.finish_timeout or _PATIENCE_SECONDS,
        )


@contextlib.contextmanager
def _session(mode: Mode, **values: str | None) -> Iterator[wandb.Settings]:
    """Starts the client under these variables. At the end it flushes and forgets its settings."""
    hooks = sys.exit, sys.excepthook
    reporting = os.environ.get("WANDB_ERROR_REPORTING", "false")
    with variables(WANDB_MODE=mode, WANDB_SILENT="true", WANDB_ERROR_REPORTING=reporting, **values):
        try:
            with contextlib.chdir(project_root()):  # where it looks for `wandb/settings`
                settings = wandb.setup().settings
            yield settings
        finally:
            try:
                wandb.teardown(exit_code=1)
            except SystemExit as status:
                raise RunError(f"its helper process ended with status {status.code}") from None
            finally:
                # Each helper wraps these once more, until a sync of many runs overflows the stack.
                sys.exit, sys.excepthook = hooks


# What the server does that the client does not report or get past


def _start_under_free_id(
    start: Callable[[str], wandb.Run], address: Address, choices: Choices
) -> wandb.Run:
    """The server never takes a deleted run's id again, so the run moves on to `<id>-2`, `<id>-3`.

    Every machine finds the same one. Each notes the ids that were refused, which takes long.
    """
    later = (f"{address.id}-{number}" for number in range(2, _MOST_DELETIONS + 2))
    for run_id in itertools.chain([address.id], later):
        place = digest([choices.server, address.entity, address.project, run_id])
        if (note := choices.folder / "deleted" / place).exists():
            continue
        try:
            return start(run_id)
        except wandb.Error as error:
            if _DELETED not in str(error):
                raise
            logger.info("W&B's run %s was deleted, so it is sent again under a new id.", run_id)
            note.parent.mkdir(exist_ok=True)
            note.touch()
    raise RunError(f"its run {address.id} has been deleted {_MOST_DELETIONS} times")


def _confirm(path: str, rows: int, summary: dict[str, Any], patience: float) -> None:
    """Asks the server, since a run finishes without an error even if its data was refused."""
    deadline = time.monotonic() + min(patience, _SHOWING_SECONDS)
    api = wandb.Api(timeout=round(_SHOWING_SECONDS))
    while True:
        api.flush()
        run = api.run(path)
        has_rows = (run.history_line_count or 0) >= rows
        if has_rows and summary.items() <= run.summary_metrics.items():
            return
        if time.monotonic() > deadline:
            raise RunError(
                f"the server does not hold all that was sent to {path}. It may have refused it: "
                f"check your right to write there. The client's log is wandb/debug-internal.log"
            )
        time.sleep(_POLL_SECONDS)


# The offline folders


def _held_offline(folder: Path, address: Address) -> Held:
    """Reads the folders, because a client that is killed loses rows that it had accepted."""
    logs = folder.glob(f"offline-run-*/run-{address.id}.wandb")
    generation, stamp = Held()
    for log in sorted(logs, key=os.path.getmtime):
        # The rows themselves, since the summary of a log that was cut short can be ahead.
        history = _query(log, "history", "--keys", GENERATION, "--last", "1")
        source = history["source"]
        if (source["project"], source["entity"]) == (address.project, address.entity):
            generation = max([generation, *(row[GENERATION] for row in history["rows"])])
            [session] = _query(log, "runs", "--summary-keys", _STAMP)["runs"]
            stamp = session["summary"].get(_STAMP, stamp)
    return Held(generation, stamp)


def _query(log: Path, *arguments: str) -> dict[str, Any]:
    """`wandb leet` is the only reader of these files."""
    command = [sys.executable, "-P", "-m", "wandb", "leet", *arguments, str(log)]
    return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
