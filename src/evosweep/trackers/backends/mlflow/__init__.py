"""MLflow: a study is an experiment, and a run is known by its tag `evosweep.run_id`.

This module writes one run. `store` finds it, `artifacts` sends its files and `figures` draws.
"""

import contextlib
import json
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run, RunTag
from mlflow.utils.mlflow_tags import MLFLOW_GIT_COMMIT, MLFLOW_PARENT_RUN_ID, MLFLOW_RUN_NAME
from mlflow.utils.validation import MAX_METRICS_PER_BATCH

from evosweep.core.errors import RunError
from evosweep.core.nested import flatten
from evosweep.trackers.backends.mlflow import artifacts, store
from evosweep.trackers.tracker import (
    BY_ENV_STEPS,
    GENERATION,
    Generation,
    Held,
    State,
    Subject,
    arm_of,
    digest,
    key,
    name_in_study,
)

_STAMP_TAG = "evosweep.stamp"
_PROJECT, _REPLACED = "project", "replaced"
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
        self.held = Held()
        self._refusal: Exception | None = None
        run = store.find_run(client, subject.id, self._experiment)
        if run is None and subject.kind == "training":
            run = store.restore_run(client, subject.id, self._experiment)
            if run and not client.list_artifacts(run.info.run_id):  # deleted as well
                run.data.tags.pop(_STAMP_TAG, None)
        if run:
            self._id = run.info.run_id
            self.held = Held(
                int(run.data.metrics.get(GENERATION, 0)), run.data.tags.get(_STAMP_TAG)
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
        """A batch is one transaction, so it takes whole generations."""
        batch: list[Metric] = []
        for generation in generations:
            metrics = _metrics(generation)
            if batch and len(batch) + len(metrics) > MAX_METRICS_PER_BATCH:
                self._log(metrics=batch)
                batch = []
            batch += metrics
        self._log(metrics=batch)

    def update(self, state: State) -> None:
        if self._subject.kind == "summary":
            self._delete_earlier_summary()
        self._log_description(state)
        if state.status == "running":
            self._client.update_run(self._id, _STATUSES[state.status])
        else:
            self._client.set_terminated(self._id, _STATUSES[state.status], _millis(state.time))
        if state.runs:
            project = self._subject.provenance["project"]
            _fold_replaced(self._client, self._experiment, project, state.runs)
        try:
            tags = artifacts.upload(self._client, self._client.get_run(self._id), state)
        except Exception as error:  # each kind of artifact store has errors of its own
            self._refusal = error
        else:
            self._refusal = None
            self._log(tags=tags | {_STAMP_TAG: state.stamp})

    def finish(self) -> None:
        if self._refusal:
            raise RunError(f"it has the metrics, but could not store artifacts: {self._refusal}")

    @cached_property
    def _id(self) -> str:
        """A run is made at first use, so that a record that cannot be read leaves none."""
        subject = self._subject
        tags = {store.RUN_ID_TAG: subject.id, store.KIND_TAG: subject.kind}
        started = _millis(subject.started)
        return self._client.create_run(self._experiment, started, tags, subject.name).info.run_id

    def _delete_earlier_summary(self) -> None:
        """Metrics cannot be removed, and the earlier report may have had other arms."""
        if "_id" in vars(self):
            self._client.delete_run(self._id)
            del self._id

    def _log_description(self, state: State) -> None:
        config = {key(k): _text(v) for k, v in flatten(self._subject.config).items()}
        stored = self._client.get_run(self._id).data
        tags = {**self._subject.provenance, "status": state.status}
        if state.reason or "reason" in stored.tags:
            tags["reason"] = _text(state.reason)
        # Once only. From then on its study names it, which knows when an arm has been renamed.
        if self._subject.arm and "arm" not in stored.tags and "replaced" not in stored.tags:
            tags |= {"arm": self._subject.arm, MLFLOW_RUN_NAME: self._subject.name}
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


def _fold_replaced(
    client: MlflowClient, experiment: str, project: str, current: Mapping[str, str]
) -> None:
    """Marks the project's runs that are not current, and takes the mark off those that are again.

    They become the children of one run, which MLflow's list shows closed. Deleting would hide them
    too, but `mlflow gc` would then destroy them.

    Args:
        current: The names of the study's runs, by their ids.
    """
    replaced = []
    for run in store.runs_of_kind(client, experiment, "training"):
        if name := current.get(run.data.tags[store.RUN_ID_TAG]):
            _tag(client, run, {MLFLOW_RUN_NAME: name, "arm": arm_of(name), _PROJECT: project})
            if _REPLACED in run.data.tags:
                for tag in (MLFLOW_PARENT_RUN_ID, _REPLACED):
                    if tag in run.data.tags:
                        client.delete_tag(run.info.run_id, tag)
        elif _was_in_study(run, project) and _REPLACED not in run.data.tags:
            replaced.append(run)
    if not replaced:
        return
    parent = _parent(client, experiment, project, min(run.info.start_time for run in replaced))
    for run in replaced:
        name = f"{run.info.run_name} (replaced)"
        _tag(client, run, {MLFLOW_RUN_NAME: name, MLFLOW_PARENT_RUN_ID: parent, _REPLACED: "true"})


def _was_in_study(run: Run, project: str) -> bool:
    """One that was never published could, in a shared store, be another project's."""
    tags = run.data.tags
    if _PROJECT in tags:
        return tags[_PROJECT] == project
    has_arm = name_in_study(run.data.params.get("run_dir", "")) is not None
    return has_arm and store.is_the_projects_own() and "dvc.experiment" not in tags


def _parent(client: MlflowClient, experiment: str, project: str, started: int) -> str:
    own_id = digest([_REPLACED, project])
    if run := store.find_run(client, own_id, experiment):
        return run.info.run_id
    tags = {store.RUN_ID_TAG: own_id, store.KIND_TAG: _REPLACED}
    run_id = client.create_run(experiment, started, tags, "replaced runs").info.run_id
    client.set_terminated(run_id, end_time=started)
    return run_id


def _tag(client: MlflowClient, run: Run, tags: Mapping[str, str]) -> None:
    if new := [RunTag(*item) for item in tags.items() - run.data.tags.items()]:
        client.log_batch(run.info.run_id, tags=new, synchronous=True)
