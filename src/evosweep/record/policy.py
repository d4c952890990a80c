"""Stored policies: the champion's in `policy/`, and others in `policies/`.

Arrays are safetensors, and everything else is JSON. A user's trainer has no arrays there, but the
folder that it saved itself, which only it reads.
"""

import json
import math
import re
import shutil
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy

from evosweep.core.errors import InputError
from evosweep.core.ranking import merit
from evosweep.core.settings import Count, validate
from evosweep.record import layout
from evosweep.record.arrays import digest_of, read_arrays
from evosweep.record.files import as_json, files_in, read_tree
from evosweep.record.reader import Run, check_version, load_run, since_fork

DESCRIPTION = "policy.json"
WEIGHTS = "weights.safetensors"


class SavedTrainer(NamedTuple):
    """What makes a trained member again: its class with `seed` and `hp`, and `load(folder)`."""

    seed: int
    hp: Mapping[str, Any]
    folder: Path


def policy_files(
    weights: Mapping[str, Any] | SavedTrainer, description: Mapping[str, Any], hp: Mapping[str, Any]
) -> dict[str, bytes]:
    """The folder's files, by name."""
    header = {"format_version": layout.FORMAT_VERSION, **description, "hyperparameters": dict(hp)}
    if isinstance(weights, SavedTrainer):
        saved = {f"{layout.TRAINER}/{name}": x for name, x in read_tree(weights.folder).items()}
        return saved | {DESCRIPTION: as_json(header | {layout.TRAINER: {"seed": weights.seed}})}
    arrays = {name: np.array(leaf, order="C") for name, leaf in weights.items()}
    return {WEIGHTS: safetensors.numpy.save(arrays), DESCRIPTION: as_json(header)}


def read_policy(path: Path) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The description and the arrays by name, from a run folder or from its `policy/` alone."""
    description, weights = read_champion(path)
    if isinstance(weights, SavedTrainer):
        raise InputError(
            f"{path} holds what a trainer of your own saved, and no network of evosweep's. Open "
            f"it with evosweep.load_trainer."
        )
    return description, weights


def read_start(path: Path) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Like `read_policy`, or from a file of weights, which has no description."""
    return ({}, read_arrays(path)) if path.is_file() else read_policy(path)


def read_trainer(path: Path) -> SavedTrainer:
    _, saved = read_champion(path)
    if not isinstance(saved, SavedTrainer):
        raise InputError(f"{path} holds no trainer. Open its policy with evosweep.load_policy.")
    return saved


def read_champion(path: Path) -> tuple[dict[str, Any], dict[str, np.ndarray] | SavedTrainer]:
    folder = path if (path / DESCRIPTION).exists() else path / layout.POLICY
    if not (folder / DESCRIPTION).exists():
        raise InputError(f"{path} has no policy: the run is {load_run(path).status}.")
    try:
        description = json.loads((folder / DESCRIPTION).read_bytes())
        check_version(folder, description["format_version"])
        weights = _weights(folder, description)
        description["hyperparameters"] = dict(description["hyperparameters"])
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError, safetensors.SafetensorError) as error:
        raise InputError(f"{folder} cannot be read: {error}") from None
    return description, weights


def _weights(folder: Path, description: Mapping[str, Any]) -> dict[str, np.ndarray] | SavedTrainer:
    if layout.TRAINER not in description or (folder / WEIGHTS).exists():
        return safetensors.numpy.load_file(folder / WEIGHTS)
    seed, hp = int(description[layout.TRAINER]["seed"]), dict(description["hyperparameters"])
    return SavedTrainer(seed, hp, folder.absolute() / layout.TRAINER)


def policy_digest(path: Path) -> str:
    """A hash of the arrays, so that a run is known by what it starts from, wherever that lies."""
    weights = read_arrays(path) if path.is_file() else read_champion(path)[1]
    if isinstance(weights, SavedTrainer):
        files = {name: np.fromfile(x, np.uint8) for name, x in files_in(weights.folder).items()}
        weights = files | {"": np.array(weights.seed)}
    return digest_of(weights)


# The policies that a run keeps beside its champion's


class Entry(NamedTuple):
    """A member as it was scored in one generation."""

    generation: int
    member: int

    @property
    def folder(self) -> str:
        return f"{layout.POLICIES}/{self.generation}-{self.member}"


def entries_in(run: Path) -> set[Entry]:
    names = (re.fullmatch(r"(\d+)-(\d+)", x.name) for x in (run / layout.POLICIES).glob("*"))
    return {Entry(int(name[1]), int(name[2])) for name in names if name}


def keep_entries(run: Path, kept: Collection[Entry]) -> None:
    for entry in entries_in(run) - set(kept):
        # First, so that a reader can tell a policy that is going from a whole one.
        (run / entry.folder / DESCRIPTION).unlink(missing_ok=True)
        shutil.rmtree(run / entry.folder)


class Score(NamedTuple):
    fitness: float
    violation: float = 0.0


def merits(scores: Mapping[Entry, Score]) -> dict[Entry, float]:
    """Numbers that order just these. Without constraints, each is the fitness."""
    fitness, violation = np.array(list(scores.values()), float).reshape(-1, 2).T
    return dict(zip(scores, merit(fitness, violation).tolist(), strict=True))


def leading_scores(run: Run) -> dict[Entry, Score]:
    """The fittest member of each generation in which not all diverged.

    Generations before a fork that changed something have none.
    """
    if run.members.empty:
        return {}
    from evosweep.record.standings import fittest_rows  # pandas, which acting does without

    columns = ["generation", "member", "fitness", layout.VIOLATION]
    rows = since_fork(run, fittest_rows(run.members)).filter(columns).fillna({layout.VIOLATION: 0})
    scores = {Entry(*row[:2]): Score(*row[2:]) for row in rows.itertuples(index=False)}
    return {entry: score for entry, score in scores.items() if math.isfinite(score.fitness)}


def leaders(run: Run) -> dict[Entry, float]:
    """The same, with their `merits`."""
    return merits(leading_scores(run))


def run_holding(path: Path) -> Run:
    """The run of a folder that is its own, or that of one of the policies which it has kept."""
    is_kept = path.absolute().parent.name == layout.POLICIES and (path / DESCRIPTION).exists()
    return load_run(path.absolute().parents[1] if is_kept else path)


def finalists_of(champion: Mapping[str, Any] | None) -> list[Entry]:
    """From the winner down. A champion that was chosen without a race has none."""
    return [Entry(x["generation"], x["member"]) for x in (champion or {}).get("finalists", ())]


def policy_folder(path: Path, generation: int | None, rank: int | None) -> Path:
    """That of a generation's fittest member, or of a finalist. By default, the champion's."""
    generation = validate(Count | None, generation, "generation")
    rank = validate(Count | None, rank, "rank")
    if generation and rank:
        raise InputError("Give generation or rank, and not both.")
    if not generation and rank in (None, 1):
        return path
    run = load_run(path)
    if rank:
        finalists = finalists_of(run.summary["champion"])
        if rank > len(finalists):
            raise InputError(f"rank: {path} has {len(finalists)} finalists, and so no {rank}.")
        return path / finalists[rank - 1].folder
    kept = {entry.generation: entry for entry in entries_in(path) & leaders(run).keys()}
    if generation not in kept:
        listed = f"only those of generations {sorted(kept)}" if kept else "none"
        if kept and len(kept) == max(kept):
            listed = f"those of generations 1 to {len(kept)}"
        raise InputError(
            f"generation: {path} has no policy of generation {generation}. It has kept {listed}. "
            f"With champion.history=true a run keeps that of every generation."
        )
    return path / kept[generation].folder
