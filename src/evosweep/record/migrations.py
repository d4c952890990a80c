"""From what an earlier release stored to what this one reads. The files stay as they are.

`to_2` holds all that is known of format 1, which evosweep 0.1 and 0.2 wrote, but for its
checkpoints: they need JAX, and so are in `engine/migrations.py`. Its policies need no change. Each
step leaves alone what is in the new form already, since a kill can leave a folder half rewritten.

A new config key needs no new format, only an entry in `ADDED_KEYS`.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from evosweep.record import layout

if TYPE_CHECKING:
    import pyarrow as pa

Record = dict[str, Any]

# Config keys

_ACTOR: Record = {
    "privileged": [],
    "network": None,
    "network_params": {},
    "network_source": None,
    "scale_pixels": False,
}
_CRITIC = _ACTOR | {"critic_sizes": None, "critic_layer_norm": False}
_PPO = _CRITIC | dict.fromkeys(("weight_decay", "max_kl", "target_kl", "magnet"))
_REPLAY = _CRITIC | {"normalize_rewards": False, "critics": 2, "pessimism": 1.0, "n_step": 1}
_ENV: Record = {"frame_stack": 1, "action_repeat": 1, "find_jax_images": False}
_SIMULATOR: Record = {
    "workers": "auto",
    "instances": None,
    "memory_gb": None,
    "timeout": None,
    "metrics": [],
    "observed": None,
    "fallback_max_steps": None,
    "find_images": True,
}
_GAME: Record = {"cooperative": None, "hidden_information": None, "global_state": False}

ADDED_KEYS: dict[str, Record] = {
    "": {
        "fitness_rounds": 1,
        "first_draw": "uniform",
        "champion": {"finalists": 1, "history": False},
        "stop": {"fitness": None, "env_steps": None, "seconds": None, "patience": None},
        "numerics": {"matmul_precision": None, "deterministic": False},
        "scoring_share": None,
        "cooldown": 0.0,
        "anneal": {},
        "anneal_generations": None,
        "anneal_env_steps": None,
        "anneal_seconds": None,
        "fitness": "return",
        "constraints": {},
        "pareto": "auto",
        "metrics": {},
        "reward": {},
        "randomize": {},
        "curriculum": {},
        "scoring": {"actions": "greedy", "params": {}, "randomize": True},
        "init_policy": None,
        "init_policy_digest": None,
        "fork": dict.fromkeys(("run", "generation", "checkpoints", "digest"))
        | {"replay_buffer": True},
        "demonstrations": {"data": None, "cloning_updates": 0, "fill_buffer": True, "digest": None},
        "league": {"archive": 16, "games": 32, "opponents": []},
        "checkpoint": {"keep_every": None},
        "trainer": {"workers": "auto", "timeout": None, "check": True},
    },
    "learner=ppo": _PPO | {"initial_std": math.exp(-0.5)},
    "learner=off_policy": _REPLAY | {"exploration_steps": 0},
    "learner=erl": _REPLAY,
    "learner=cem_rl": _REPLAY,
    "learner=es": _ACTOR | {"scout_fraction": 0.0},
    "scheduler=pb2": {"window_generations": 1},
    "env=brax": _ENV,
    "env=custom": _ENV | _SIMULATOR | _GAME,
    "env=envpool": _ENV | _SIMULATOR,
    "env=gymnasium": _ENV | _SIMULATOR,
    "env=gymnax": _ENV,
    "env=jumanji": _ENV | {"fallback_max_steps": None},
    "env=none": _ENV,
    "env=playground": _ENV | {"observed": None, "randomizer": False},
}
"""Each key that a stored config may lack, with the value that says what evosweep did without it.

They are listed for all runs, and then by a section's kind. An entry never changes, whatever
becomes of its key's default.
"""

REMOVED_KEYS = {"scheduler=noise_aware": ("team_size", "solo_generations")}
"""Those of what is gone. A run with teams keeps its column `turn`, and goes on without them."""

KINDS = {"learner": "kind", "scheduler": "name", "env": "suite"}
"""The key of each section that says which other keys it has."""


def with_todays_keys(config: Record) -> Record:
    whole = _filled(config, ADDED_KEYS[""])
    for section in KINDS.keys() & config.keys():
        kind = f"{section}={config[section].get(KINDS[section])}"
        kept = {k: x for k, x in config[section].items() if k not in REMOVED_KEYS.get(kind, ())}
        whole[section] = _filled(kept, ADDED_KEYS.get(kind, {}))
    return whole


def with_todays_entries(manifest: Record) -> Record:
    forks = [x | {"config": with_todays_keys(x["config"])} for x in manifest.get("forks", ())]
    return manifest | {"forks": forks}


def _filled(stored: Record, values: Mapping[str, Any]) -> Record:
    whole = dict(stored)
    for key, value in values.items():
        if key not in stored:
            whole[key] = copy.deepcopy(value)
        elif isinstance(value, dict) and value:
            whole[key] = _filled(stored[key], value)
    return whole


# Format 1 to 2


def to_2(
    config: Record, manifest: Record, summary: Record, members: Callable[[], pa.Table]
) -> tuple[Record, Record, Record]:
    """The manifest's `format_version` stays, since it tells how the tables are to be read."""
    kept, asked = _guesses(config)
    config = _filled(config, {"env": kept}) if kept else config
    return config, _manifest(manifest, asked), _summary(summary, members)


def _guesses(config: Record) -> tuple[Record, Record]:
    """What 0.2 did without being told, and what a command that does not tell means today."""
    env = config["env"]
    kept: Record = {}
    if env["suite"] in ("custom", "envpool", "gymnasium"):
        kept["find_images"] = False
    if env["suite"] in ("custom", "envpool", "gymnasium", "jumanji") and not env["max_steps"]:
        kept["fallback_max_steps"] = 1000
    return kept, {"env": {key: _SIMULATOR[key] for key in kept}} if kept else {}


def _manifest(stored: Record, asked: Record) -> Record:
    # Of all that 0.2 hashed, only the syntax of the functions that a config named can be compared.
    hashes = stored.get("computations", {})
    sources = {key: text for key, text in hashes.items() if key.endswith("source")}
    code = {"python": [], "sources": sources, "results": {}, "libraries": {}, "toolchain": ""}
    attempts = [{"differences": [], **_with_numerics(attempt)} for attempt in stored["attempts"]]
    manifest = {key: x for key, x in stored.items() if key not in ("computations", "defaults")}
    return {"code": code, "asked": asked, **_with_numerics(manifest), "attempts": attempts}


def _with_numerics(origin: Record) -> Record:
    """0.1 had no way to make a GPU repeat itself."""
    known = {"deterministic": origin["devices"]["platform"] != "gpu"}
    return origin | {"numerics": known | origin.get("numerics", {})}


def _summary(stored: Record, members: Callable[[], pa.Table]) -> Record:
    """0.1 ran for its `generations`, and took the last one's best return as the champion."""
    summary = dict(stored)
    if "scoring_steps" not in stored:
        scoring = 0
        for row in members().to_pylist():
            if row["generation"] == stored["generations"]:
                scoring = row["scoring_steps"]
        summary |= {"training_steps": stored["env_steps"] - scoring, "scoring_steps": scoring}
    if stored["status"] == "finished":
        summary.setdefault("stopped_by", "generations")
    elif stored["champion"]:
        summary.setdefault("champion_generation", stored["generations"])
    champion = stored["champion"]
    if champion:
        summary["champion"] = {
            "generation": stored.get("champion_generation", stored["generations"]),
            "fitness_mean": champion["return_mean"],
            "fitness_stderr": champion["return_stderr"],
            "metrics": {},
            **champion,
        }
    return summary


def table_to_2(name: str, table: pa.Table, config: Record) -> pa.Table:
    """In Arrow, which unlike pandas tells a null from a NaN."""
    import numpy as np
    import pyarrow.compute as pc

    def insert(column: str, after: str, values: Any) -> pa.Table:
        if column in table.column_names:
            return table
        return table.add_column(table.column_names.index(after) + 1, column, [values])

    if name in (layout.MEMBERS, layout.CANDIDATES):  # the fitness was always the return
        table = insert("return", "fitness", table["fitness"].combine_chunks())
    if name == layout.MEMBERS:  # all scoring episodes were played, and their steps not told apart
        episodes = np.full(len(table), config["fitness_episodes"])
        table = insert("episodes", "episode_length", episodes)
        if "training_steps" not in table.column_names:
            training = _training_steps(table, config)
            table = insert("training_steps", "env_steps", training)
            table = insert(
                "scoring_steps", "training_steps", table["env_steps"].to_numpy() - training
            )
    if name == layout.TIMINGS:  # nothing was timed between generations
        table = insert("elapsed", table.column_names[-1], table["seconds"].to_numpy().cumsum())
    if name == layout.EVALUATIONS and config["fitness"] == "return":
        for statistic in ("stderr", "mean"):
            column, returned = f"fitness_{statistic}", table[f"return_{statistic}"]
            table = insert(column, "episode_length", returned.combine_chunks())
            # In a run that a later release continued, the first rows may have it empty.
            filled = pc.coalesce(table[column], returned)
            table = table.set_column(table.column_names.index(column), column, filled)
    return table


def _training_steps(members: pa.Table, config: Record) -> Any:
    column = layout.TRAIN + "env_steps"
    if column not in members.column_names:
        return members["env_steps"].to_numpy()
    rows = members.select(["generation", column]).to_pandas()
    so_far = rows.groupby("generation")[column].sum().cumsum()
    return rows["generation"].map(so_far).to_numpy() + config["learner"].get("prefill_steps", 0)
