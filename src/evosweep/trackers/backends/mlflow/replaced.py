"""Folding away the runs that a study no longer has.

They become the children of one run, which MLflow's list shows closed. Deleting would hide them too,
but `mlflow gc` would then destroy them.
"""

from collections.abc import Mapping

from mlflow import MlflowClient
from mlflow.entities import Run, RunTag
from mlflow.utils.mlflow_tags import MLFLOW_PARENT_RUN_ID, MLFLOW_RUN_NAME

from evosweep.trackers.backends.mlflow import store
from evosweep.trackers.names import arm_of, digest, name_in_study

_PROJECT, _REPLACED = "project", "replaced"


def fold(client: MlflowClient, experiment: str, project: str, current: Mapping[str, str]) -> None:
    """Marks the project's runs that are not current, and takes the mark off those that are again.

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
