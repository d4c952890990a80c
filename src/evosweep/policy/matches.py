"""Champions of several runs play each other, since ratings mean nothing outside their own run."""

import functools
import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from evosweep.core.keys import Purpose, derive
from evosweep.core.learner import Episodes, check_finished
from evosweep.core.metrics import RETURN
from evosweep.engine.devices import configure_jax
from evosweep.policy.evaluation import reopen_scoring_task
from evosweep.policy.loaded import check_suits, load_actor
from evosweep.record.reader import load_run
from evosweep.rl import games
from evosweep.rl.actor import ActorParameters
from evosweep.rl.task import Task, in_network_units
from evosweep.simulators.simulator import using

GAMES = 2048  # that each champion plays in all
_FEWEST = 16  # from each seat, against each other champion


def round_robin(folders: Sequence[Path], trust: bool) -> dict[tuple[int, int], dict[str, float]]:
    """For each champion and each other, by their places: its mean return and metrics.

    The runs have trained on one game. Both sides sample their actions. All pairs play the same
    deals, each from every seat, so that luck cancels out.
    """
    configure_jax(1)
    actors, parameters = zip(*(load_actor(folder, trust) for folder in folders), strict=True)
    task = reopen_scoring_task(load_run(folders[0]), actors[0], trust, against="random")
    game = task.game
    assert game
    for actor in actors:
        check_suits(actor, task)
    deals = max(GAMES // (len(folders) - 1) // game.seats, _FEWEST)
    forms = [actor.describe() for actor in actors]

    @functools.cache
    def match(own: int, other: int) -> Any:
        def play(key: jax.Array, mine: ActorParameters, theirs: ActorParameters) -> Episodes:
            def seated(seat: jax.Array) -> Task:
                rival = games.one_rival(actors[other], theirs)
                return in_network_units(games.from_seat(game, rival, seat))

            act, memory = actors[own].exploring(mine, {}), actors[own].network.initial_memory()
            keys = jax.random.split(key, deals).repeat(game.seats)
            return games.play_each_seat(keys, seated, act, memory, game.seats)

        return jax.jit(play)

    def means(pair: tuple[int, int]) -> dict[str, float]:
        play = match(*(forms.index(forms[i]) for i in pair))  # Like networks compile once.
        played = jax.device_get(play(derive(0, Purpose.USER), *(parameters[i] for i in pair)))
        values = {**(check_finished(played).metrics or {}), RETURN: played.returns}
        return {name: float(np.mean(x, dtype=float)) for name, x in values.items()}

    with using(task):
        return {pair: means(pair) for pair in itertools.permutations(range(len(folders)), 2)}
