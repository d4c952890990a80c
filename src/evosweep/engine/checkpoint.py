"""Checkpoints, with Orbax. Arrays are stored whole and by name, so any layout can restore them."""

import contextlib
import logging
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import orbax.checkpoint as ocp

from evosweep.core.plan import Checkpointing
from evosweep.core.trees import by_path, from_paths
from evosweep.engine import hosts
from evosweep.engine.population import PopulationState
from evosweep.engine.progress import Progress

logger = logging.getLogger(__name__)


class Checkpoints:
    """Saves are synchronous: when `save` returns, the generation is safe and the state is free."""

    def __init__(self, folder: Path, settings: Checkpointing) -> None:
        self._folder, self._settings = folder.resolve(), settings
        options = ocp.CheckpointManagerOptions(
            max_to_keep=settings.keep,
            enable_async_checkpointing=False,
            cleanup_tmp_directories=True,
        )
        self._manager = ocp.CheckpointManager(self._folder, options=options)
        logging.getLogger("absl").addFilter(_is_news)

    def save(self, state: PopulationState, progress: Progress) -> None:
        with_pool = self._settings.replay_buffer and bool(jax.tree.leaves(state.pool))
        items = {
            "progress": ocp.args.JsonSave(progress.to_json() | {"has_pool": with_pool}),
            "members": ocp.args.StandardSave(_storable(state.members)),
        }
        if with_pool:
            items["pool"] = ocp.args.StandardSave(_storable(state.pool))
        with _os_errors(self._folder):
            self._manager.save(progress.generation, args=ocp.args.Composite(**items), force=True)

    def restore(
        self, like: PopulationState, at_most: int
    ) -> tuple[PopulationState, Progress] | None:
        """The newest checkpoint that can be read, up to a generation. Its pool may be `None`."""
        for generation in sorted(self._manager.all_steps(), reverse=True):
            if generation > at_most:
                continue
            try:
                return self._restore(generation, like)
            except Exception as error:  # Orbax and TensorStore have no common error type
                cause = str(error).partition("\n")[0][:200]
                logger.warning(
                    "Checkpoint %s cannot be read: %s", self._folder / str(generation), cause
                )
        return None

    def set_aside_after(self, generation: int) -> None:
        """Renames the checkpoints that could not be used, so that their names are free again."""
        for later in self._manager.all_steps():
            if later > generation and hosts.is_first():
                aside = self._folder / f"unusable-{later}.old"
                shutil.rmtree(aside, ignore_errors=True)
                (self._folder / str(later)).rename(aside)
        hosts.wait_for_all()
        self._manager.reload()

    def close(self) -> None:
        self._manager.close()

    def _restore(self, generation: int, like: PopulationState) -> tuple[PopulationState, Progress]:
        def read(item: str, args: Any) -> Any:
            return self._manager.restore(generation, args=ocp.args.Composite(**{item: args}))[item]

        def read_tree(item: str, like: Any) -> Any:
            stored = read(item, ocp.args.StandardRestore(_storable(like)))
            return from_paths(like, dict(_with_empty_leaves(like, stored)))

        progress = read("progress", ocp.args.JsonRestore())
        pool = read_tree("pool", like.pool) if progress["has_pool"] else None
        state = PopulationState(read_tree("members", like.members), pool)
        return state, Progress.from_json(progress)


def _is_news(record: logging.LogRecord) -> bool:
    """Each of Orbax's threads logs the traceback of an error that `save` then raises anyway."""
    return "_SignalingThread.run() raised" not in str(record.msg)


@contextlib.contextmanager
def _os_errors(folder: Path) -> Iterator[None]:
    """TensorStore reports a full disk as a `ValueError`, with the system's code in its text."""
    try:
        yield
    except ValueError as error:
        if found := re.search(r"os_error_code='(\d+)'", str(error)):
            raise OSError(int(found[1]), os.strerror(int(found[1])), str(folder)) from error
        raise


def _storable(tree: Any) -> dict[str, Any]:
    """Orbax takes no empty array, and no slash in a name."""
    return {_stored_name(name): leaf for name, leaf in by_path(tree).items() if leaf.size}


def _with_empty_leaves(like: Any, stored: dict[str, Any]) -> Iterator[tuple[str, jax.Array]]:
    for name, leaf in by_path(like).items():
        if leaf.size:
            yield name, stored[_stored_name(name)]
        else:
            yield name, jnp.zeros(leaf.shape, leaf.dtype, device=leaf.sharding)


def _stored_name(name: str) -> str:
    return name.replace("/", ".") or "state"
