"""Reading back from MLflow's store and W&B's offline files, into one shape."""

import base64
import functools
import gzip
import json
import os
import re
import subprocess
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from mlflow import MlflowClient
from wandb.util import get_core_path

from evosweep.trackers.backends.mlflow.store import connect

EXIT_CODES = {0: "finished", 1: "failed", 255: "interrupted", None: "running"}
STATUSES = {"FINISHED": "finished", "FAILED": "failed", "KILLED": "interrupted"}


@dataclass
class Stored:
    study: str
    status: str
    series: dict  # key -> [(step, value)], duplicates included
    latest: dict
    tables: dict
    files: dict  # group/name -> bytes
    raw: object

    @property
    def generations(self):
        return [step for step, _ in self.series.get("episode_length/mean", [])]

    @property
    def page(self):
        """The report's own, which in MLflow lies packed in another."""
        page = self.files["report/index.html"]
        if packed := re.search(rb'id="files">(.*?)</script>', page):
            return gzip.decompress(base64.b64decode(json.loads(packed[1])["index.html"]["content"]))
        return page


def mlflow_runs():
    with connect() as client:
        experiments = [experiment.experiment_id for experiment in client.search_experiments()]
        runs = [_from_mlflow(client, run) for run in client.search_runs(experiments)]
        for stored in runs:
            _ = stored.generations  # now, since a server may be gone when a test asks
        return runs


def wandb_runs(root="."):
    records = defaultdict(list)
    for log in wandb_logs(root):
        records[log.name] += _records(log)
    return [_from_wandb(found) for found in records.values()]


def wandb_logs(root="."):
    return sorted(Path(root).absolute().glob("wandb/offline-run-*/*.wandb"), key=os.path.getmtime)


def both():
    """The one run that MLflow holds, and the one that W&B holds."""
    [in_mlflow], [in_wandb] = mlflow_runs(), wandb_runs()
    return in_mlflow, in_wandb


class _Histories(Mapping):
    """Each metric takes a query, so only those that a test looks at are fetched."""

    def __init__(self, client, run):
        self._keys = run.data.metrics
        self._history = functools.cache(lambda key: client.get_metric_history(run.info.run_id, key))

    def __getitem__(self, key):
        if key not in self._keys:
            raise KeyError(key)
        return sorted((metric.step, metric.value) for metric in self._history(key))

    def __iter__(self):
        return iter(self._keys)

    def __len__(self):
        return len(self._keys)


def _from_mlflow(client: MlflowClient, run):
    run_id = run.info.run_id
    series = _Histories(client, run)
    folder = Path(
        client.download_artifacts(run_id, "") if client.list_artifacts(run_id) else "none"
    )
    files = {
        p.relative_to(folder).as_posix(): p.read_bytes() for p in folder.rglob("*") if p.is_file()
    }
    index = json.loads(run.data.tags.get("mlflow.loggedArtifacts", "[]"))
    tables = {Path(entry["path"]).stem: json.loads(files[entry["path"]]) for entry in index}
    study = client.get_experiment(run.info.experiment_id).name
    status = STATUSES.get(run.info.status, "running")
    return Stored(study, status, series, run.data.metrics, tables, files, run)


def _records(log):
    command = [get_core_path(), "leet", "inspect", "--no-observability", "--json", "--run-file"]
    done = subprocess.run([*command, log, log.parents[1]], capture_output=True, check=False)
    return [json.loads(line) | {"folder": log.parent} for line in done.stdout.splitlines()]


def _from_wandb(records):
    series, latest, tables, files = defaultdict(list), {}, {}, {}
    for record in records:
        body = record.get(record["type"])
        match record["type"]:
            case "run":
                run, exit_code = body, None
            case "exit":
                exit_code = body["exit_code"]
            case "history":
                for key, value in body["item"].items():
                    axis = "env_steps" if key.startswith("by_env_steps/") else "_step"
                    if not key.startswith("_"):
                        series[key].append((body["item"][axis], value))
            case "summary":
                latest |= body.get("update", {})
                for key, value in body.get("update", {}).items():
                    if isinstance(value, dict) and value.get("_type") == "table-file":
                        tables[key] = json.loads(
                            (record["folder"] / "files" / value["path"]).read_text()
                        )
            case "artifact":
                for entry in body["manifest"]["contents"]:
                    name = f"{body['name'].partition('-')[0]}/{entry['path']}"
                    files[name] = Path(entry["local_path"]).read_bytes()
    return Stored(run["run_group"], EXIT_CODES[exit_code], dict(series), latest, tables, files, run)
