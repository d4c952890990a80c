"""Writing one W&B run."""

import contextlib
import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import wandb

from evosweep.core.errors import RunError
from evosweep.process import variables
from evosweep.trackers.backends.wandb import client, offline, online
from evosweep.trackers.names import key
from evosweep.trackers.sweep_agent import Address, address_of, hidden_variables
from evosweep.trackers.tracker import BY_ENV_STEPS, ENV_STEPS, Generation, Held, State, Subject

logger = logging.getLogger(__name__)

_STAMP, _STATUS, _RESULTS = "evosweep_stamp", "status", "evosweep_results"
# W&B shows 255 as "killed", and has no code for a run that goes on without its client.
_EXIT_CODES = {"finished": 0, "failed": 1, "interrupted": 255, "running": 255}
_SLOWEST_BYTES_PER_SECOND = 100_000


@contextlib.contextmanager
def open_tracker(subject: Subject, settings: Mapping[str, Any]) -> Iterator["WandbTracker"]:
    choices = client.choose(settings)
    address = Address(subject.id, choices.project, choices.entity)
    if choices.mode != "disabled":
        address = address_of(subject, address, choices.folder)
    place = {"WANDB_PROJECT": address.project, "WANDB_ENTITY": address.entity}
    with client.session(choices.mode, **hidden_variables(address), **place):
        if choices.mode == "online" and not wandb.login(prompt=False, verify=False):
            logger.warning("W&B has no API key, so it stays offline. `wandb login` sets one.")
            choices = choices._replace(mode="offline")
        tracker = WandbTracker(subject, address, choices)
        yield tracker
        tracker.finish()


class WandbTracker:
    def __init__(self, subject: Subject, address: Address, choices: client.Choices) -> None:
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
            self.held, self._status = offline.held(self._folder, address, _STAMP), "running"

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
            online.confirm(path, self._sent_rows, self._sent_summary, patience)
        if self._refusal:
            raise RunError(f"its artifacts could not be stored: {self._refusal}")

    @cached_property
    def _run(self) -> wandb.Run:
        """Started at first use, so that a session with nothing to add leaves no folder."""
        if self._mode != "disabled":
            # Fails where W&B would quietly take a temporary folder.
            self._folder.mkdir(parents=True, exist_ok=True)
        if self._mode == "online":
            return online.start_under_free_id(self._start, self._address, self._choices)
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
