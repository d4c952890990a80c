"""MLflow: a study is an experiment, and a run is known by its tag `evosweep.run_id`."""

from evosweep.trackers.backends.mlflow.store import connect, find_run
from evosweep.trackers.backends.mlflow.tracker import open_tracker

__all__ = ["connect", "find_run", "open_tracker"]
