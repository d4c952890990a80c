"""A recipe is all that decides a run's result and nothing else: its settings and its code.

DVC starts a training stage when its recipes change. Runs whose recipes have the same `key` differ
only in where they end, in how their champion is scored, and perhaps in their code.
"""

import json
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from evosweep.core.errors import RunError
from evosweep.core.nested import lies_in
from evosweep.core.plan import StopRules
from evosweep.record.files import write_bytes
from evosweep.record.identity import Code, Comparison, compare, digest, setting_changes
from evosweep.study import files
from evosweep.study.design import Arm, Trial

Recipe = dict[str, Any]

RESULTS = "evosweep.results"
CODE = "code"
ENDING = ("generations", "stop", "eval.episodes")
COMPOSE_AGAIN = "Run `dvc repro`."


class Order(NamedTuple):
    """What a stage is to train: the whole resolved config, and its recipe."""

    config: dict[str, Any]
    recipe: Recipe

    def with_seed(self, trial: Trial) -> "Order":
        seed = {"seed": trial.arm.seeds[trial.seed]}
        return Order(self.config | seed | {"run_dir": trial.folder.as_posix()}, self.recipe | seed)


Orders = Mapping[str, Order]
"""By the name of their cell."""


def settings(recipe: Recipe) -> Recipe:
    return {name: value for name, value in recipe.items() if name != CODE}


def course(recipe: Recipe) -> Recipe:
    return {name: value for name, value in settings(recipe).items() if not lies_in(name, *ENDING)}


def key(recipe: Recipe) -> str:
    return digest(course(recipe))


def compare_code(old: Recipe, new: Recipe) -> Comparison:
    return compare(Code.of(old), Code.of(new))


def stop_rules(recipe: Recipe) -> StopRules:
    return StopRules(
        **{k.removeprefix("stop."): x for k, x in recipe.items() if lies_in(k, "stop")}
    )


def differences(old: Recipe, new: Recipe) -> Iterator[str]:
    """Those of the settings, in words."""
    if old.get(RESULTS) != new.get(RESULTS):
        yield "evosweep gives other results now"
        return
    for name in settings(old | new):
        if old.get(name) == new.get(name):
            continue
        if name == "anneal_generations" and old.get(name) and new.get(name):
            yield f"annealing lasts {new[name]} generations instead of {old[name]}"
        elif lies_in(name, "scheduler.schedule"):
            yield "the schedule has changed"
        else:
            yield from setting_changes({name: old.get(name)}, {name: new.get(name)})


def for_dvc(arm: Arm, orders: Orders) -> dict[str, Any]:
    """The content of the file that a stage depends on."""
    by_cell = {cell: order.recipe for cell, order in orders.items()}
    fresh = {"seeds": list(arm.seeds)} if arm.stage == "confirm" else {}
    return fresh | by_cell.get("", by_cell)


def write_orders(trial: Trial, orders: Orders) -> None:
    """Those of the trial's whole stage."""
    files.write_yaml(trial.recipes, for_dvc(trial.arm, orders))
    (file := files.complete(trial.recipes)).parent.mkdir(exist_ok=True)
    write_bytes(file, json.dumps(dict(orders), indent=2).encode())


def read_order(trial: Trial) -> Order:
    if not (file := files.complete(trial.recipes)).exists():
        raise RunError(f"{file} is missing. {COMPOSE_AGAIN}")
    if (order := json.loads(file.read_bytes()).get(trial.cell)) is None:
        raise RunError(f"{files.PARAMS} has changed since the compose stage ran. {COMPOSE_AGAIN}")
    return Order(*order).with_seed(trial)
