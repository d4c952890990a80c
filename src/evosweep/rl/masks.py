"""The part `action_mask` of a dictionary observation, which says which options are legal.

It has an entry for each option of each discrete choice. It travels among the features, but is never
normalized, so it can be read wherever there is an observation.
"""

from collections.abc import Iterator

import jax

from evosweep.core.env import MASK
from evosweep.rl.spaces.kind import Kind
from evosweep.rl.spaces.parts import DictKind


def mask_columns(observations: Kind, actions: Kind) -> slice | None:
    """Where the mask lies among the features, if there is one and a choice for it to mask."""
    if isinstance(observations, DictKind) and MASK in observations.parts and actions.choices:
        return observations.columns(MASK)
    return None


def legal(obs: jax.Array, columns: slice | None) -> jax.Array | None:
    return None if columns is None else obs[..., columns] > 0


def mask_faults(observations: Kind, actions: Kind) -> Iterator[str]:
    if mask_columns(observations, actions) is None:
        return
    assert isinstance(observations, DictKind)
    name = f"observation_space[{MASK!r}]"
    given = observations.parts[MASK].arrays(MASK)
    if any(kind.name not in ("box", "multi_binary") for kind in given.values()):
        yield f"{name} must be a Box or a MultiBinary, of 1 for a legal option and 0 for any other."
        return
    sizes = {path: kind.feature_size for path, kind in given.items()}
    needed = {path: kind.outputs for path, kind in actions.arrays(MASK).items() if kind.choices}
    if sizes not in (needed, {MASK: sum(actions.choices)}):
        yield f"{name} needs an entry for each option of each choice: {needed}, not {sizes}."
