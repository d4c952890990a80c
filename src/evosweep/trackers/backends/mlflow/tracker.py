"""Writing one MLflow run."""

import contextlib
import json
import posixpath
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag
from mlflow.utils.mlflow_tags import (
    MLFLOW_GIT_COMMIT,
    MLFLOW_LOGGED_ARTIFACTS,
    MLFLOW_LOGGED_IMAGES,
)
from mlflow.utils.validation import MAX_METRICS_PER_BATCH

from evosweep.core.errors import RunError
from evosweep.core.nested import flatten
from evosweep.trackers.backends.mlflow import images, store
from evosweep.trackers.names import key
from evosweep.trackers.tracker import BY_ENV_STEPS, GENERATION, Generation, Held, State, Subject

_STAMP_TAG = "evosweep.stamp"
_OWED_TAG = "evosweep.pictures_owed"  # the first generation whose pictures have not arrived
_STATUSES = {
    "running": "RUNNING",
    "finished": "FINISHED",
    "interrupted": "KILLED",
    "failed": "FAILED",
}
_LONGEST_TEXT = 1000


@contextlib.contextmanager
def open_tracker(subject: Subject, settings: Mapping[str, Any]) -> Iterator["MlflowTracker"]:
    with store.connect() as client:
        tracker = MlflowTracker(client, subject)
        yield tracker
        tracker.finish()


class MlflowTracker:
    def __init__(self, client: MlflowClient, subject: Subject) -> None:
        self._client, self._subject = client, subject
        self._experiment = store.study_experiment(client, subject.study)
        self.held, self._last_with_metrics = Held(), 0
        self._refusal: Exception | None = None
        if run := store.find_run(client, subject.id, self._experiment):
            self._id, tags = run.info.run_id, run.data.tags
            last = self._last_with_metrics = int(run.data.metrics.get(GENERATION, 0))
            self.held = Held(
                min(last, int(tags.get(_OWED_TAG, last + 1)) - 1), tags.get(_STAMP_TAG)
            )

    @property
    def where(self) -> str:
        uri, study = store.tracking_uri(), self._subject.study
        if store.has_web_address():
            page = f"experiments/{self._experiment}/runs/{self._id}{store.TRAINING_VIEW}"
            return f"{uri.rstrip('/')}/#/{page}"
        if store.is_server():
            return f"experiment '{self._client.get_experiment(self._experiment).name}' on {uri}"
        return f"experiment '{study}' in {store.database_file() or uri}; open it with `evosweep ui`"

    def write(self, generations: Sequence[Generation]) -> None:
        # After a refusal, the pictures that are owed wait for the next session.
        milestones = [g for g in generations if g.milestone and not self._refusal]
        if milestones:
            self._log(tags={_OWED_TAG: str(milestones[0].number)})
        self._log_metrics([g for g in generations if g.number > self._last_with_metrics])
        if milestones:
            try:
                self._log_histograms(milestones)
            except Exception as error:  # each kind of artifact store has errors of its own
                self._refusal = error

    def update(self, state: State) -> None:
        if self._subject.kind == "summary":
            self._delete_earlier_summary()
        self._log_description(state)
        if state.status == "running":
            self._client.update_run(self._id, _STATUSES[state.status])
        else:
            self._client.set_terminated(self._id, _STATUSES[state.status], _millis(state.time))
        try:
            self._log_files(state)
        except Exception as error:
            self._refusal = error
        else:
            self._log(tags={_STAMP_TAG: state.stamp})

    def finish(self) -> None:
        if self._refusal:
            raise RunError(f"it has the metrics, but could not store artifacts: {self._refusal}")

    @cached_property
    def _id(self) -> str:
        """A run is made at first use, so that a record that cannot be read leaves none."""
        subject = self._subject
        tags = {store.RUN_ID_TAG: subject.id, "evosweep.kind": subject.kind}
        started = _millis(subject.started)
        return self._client.create_run(self._experiment, started, tags, subject.name).info.run_id

    def _delete_earlier_summary(self) -> None:
        """Metrics cannot be removed, and the earlier report may have had other arms."""
        if "_id" in vars(self):
            self._client.delete_run(self._id)
            del self._id
        # In a shared store, one that names no project could be anybody's.
        former = self._subject.former_id if store.is_the_projects_own() else None
        if former and (run := store.find_run(self._client, former, self._experiment)):
            self._client.delete_run(run.info.run_id)

    def _log_metrics(self, generations: Sequence[Generation]) -> None:
        """A batch is one transaction, so it takes whole generations."""
        batch: list[Metric] = []
        for generation in generations:
            metrics = _metrics(generation)
            if batch and len(batch) + len(metrics) > MAX_METRICS_PER_BATCH:
                self._log(metrics=batch)
                batch = []
            batch += metrics
        self._log(metrics=batch)

    def _log_description(self, state: State) -> None:
        config = {key(k): _text(v) for k, v in flatten(self._subject.config).items()}
        stored = self._client.get_run(self._id).data
        tags = {**self._subject.provenance, "status": state.status}
        if state.reason or "reason" in stored.tags:
            tags["reason"] = _text(state.reason)
        if "git.commit" in tags:
            tags[MLFLOW_GIT_COMMIT] = tags["git.commit"]
        # A param can never change, but `generations` and a few other keys can.
        for name, value in config.items():
            if stored.params.get(name, value) != value or f"changed.{name}" in stored.tags:
                tags[f"changed.{name}"] = value
        time = _millis(state.time)
        self._log(
            metrics=[Metric(k, v, time, state.generation) for k, v in state.results.items()],
            params={name: value for name, value in config.items() if name not in stored.params},
            tags=tags,
        )

    def _log_files(self, state: State) -> None:
        # This is what `log_table` does, except that it rounds to 10 decimals.
        tables = {f"tables/{name}.json": table for name, table in state.tables.items()}
        for path, table in tables.items():
            self._client.log_text(self._id, json.dumps(table._asdict()), path)
        if tables:
            index = [{"path": path, "type": "table"} for path in tables]
            self._log(tags={MLFLOW_LOGGED_ARTIFACTS: json.dumps(index)})
        for group, files in state.artifacts.items():
            for name, file in files.items():
                self._client.log_artifact(self._id, file, posixpath.dirname(f"{group}/{name}"))

    def _log_histograms(self, generations: Sequence[Generation]) -> None:
        with tempfile.TemporaryDirectory() as folder:
            for generation in generations:
                images.save_histograms(generation, Path(folder))
            self._client.log_artifacts(self._id, folder, images.FOLDER)
        self._log(tags={MLFLOW_LOGGED_IMAGES: "True"})
        self._client.delete_tag(self._id, _OWED_TAG)

    def _log(
        self,
        metrics: Sequence[Metric] = (),
        params: Mapping[str, str] = {},
        tags: Mapping[str, str] = {},
    ) -> None:
        self._client.log_batch(
            self._id,
            metrics,
            [Param(*item) for item in params.items()],
            [RunTag(*item) for item in tags.items()],
            synchronous=True,
        )


def _metrics(generation: Generation) -> list[Metric]:
    """`GENERATION` comes last, because it tells how far the store has got.

    The times are the record's, and MLflow drops a metric that it is sent again with the same time.
    """
    time = _millis(generation.ended)
    steps = dict.fromkeys(BY_ENV_STEPS, generation.env_steps)
    metrics = sorted(generation.metrics.items(), key=lambda item: item[0] == GENERATION)
    return [Metric(k, value, time, steps.get(k, generation.number)) for k, value in metrics]


def _text(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}…"


def _millis(seconds: float) -> int:
    return round(seconds * 1000)
