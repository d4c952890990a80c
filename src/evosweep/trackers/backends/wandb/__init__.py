"""Weights & Biases: a study is a group, and a run's id is the manifest's `run_id`.

A run has another id if it is a sweep agent's trial (`trackers.sweep_agent`), or was deleted once.
Offline, every session that has something to add writes one more folder under the same id.
"""

from evosweep.trackers.backends.wandb.tracker import open_tracker

__all__ = ["open_tracker"]
