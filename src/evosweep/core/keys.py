"""Random keys are derived from (seed, purpose, generation, member) and never stored.

So clones diverge, evaluation cannot disturb training, and a resumed run draws the same numbers.
"""

import enum

import jax
import numpy as np
from jax.typing import ArrayLike


class Purpose(enum.IntEnum):
    """Stored runs resume with these numbers, so they never change."""

    INIT = 0
    POOL = 1
    TRAIN = 2
    FITNESS = 3
    EVALUATION = 4
    CHAMPION = 5
    SCHEDULER = 6
    USER = 7  # episodes that someone asks for after the run
    RACE = 8
    FORK = 9
    CLONING = 10
    LEAGUE = 11


def derive(seed: ArrayLike, purpose: ArrayLike, *indices: ArrayLike) -> jax.Array:
    key = jax.random.key(seed, impl="threefry2x32")
    for index in (purpose, *indices):
        key = jax.random.fold_in(key, index)
    return key


def host_rng(seed: int, purpose: Purpose, generation: int) -> np.random.Generator:
    return np.random.default_rng([seed, int(purpose), generation])


def host_seed(seed: int, purpose: Purpose, *indices: int) -> int:
    """For code outside JAX. It has 31 bits, which every library takes."""
    return int(np.random.SeedSequence([seed, int(purpose), *indices]).generate_state(1)[0] >> 1)
