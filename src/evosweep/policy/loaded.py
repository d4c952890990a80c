"""Reading a stored policy back into a network."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
from jax.typing import ArrayLike

from evosweep.core.env import Env, Space
from evosweep.core.errors import InputError
from evosweep.plugins.trust import admit, admit_arguments
from evosweep.policy.acting import ONLY_WEIGHTS, Policy, as_tree
from evosweep.policy.unfinished import read_best
from evosweep.record.kept import policy_folder
from evosweep.record.policy import read_policy
from evosweep.rl.actor import Actor, ActorParameters
from evosweep.rl.spaces import kind_of
from evosweep.rl.trunk import naming_learner_keys


def load_policy(
    path: str | os.PathLike[str],
    trust: bool = False,
    *,
    generation: int | None = None,
    rank: int | None = None,
) -> Policy:
    """The champion of a run, or another of the policies that it has kept.

    A run that has not finished gives its best policy so far, and a warning says which that is.

    Args:
        path: The run's folder, or its `policy/` alone.
        trust: Allows importing the flax module that the policy names, if it was trained with
            `learner.network`. Nothing else is ever imported.
        generation: Gives the fittest member of that generation.
        rank: Gives the finalist that took this place in the race. The champion's is 1.

    Returns:
        The policy.

    Examples:
        >>> action, state = evosweep.load_policy("runs/first").act(obs)
        >>> top_three = [evosweep.load_policy("runs/first", rank=rank) for rank in (1, 2, 3)]
    """
    folder = policy_folder(Path(path).expanduser(), generation, rank)
    description, weights = read_best(folder, read_policy)
    if "actor" not in description:
        return Policy(None, weights, {})
    actor = actor_of(folder, description)
    if actor.trunk and not trust:
        raise InputError(
            f"The policy of {folder} has to import {actor.trunk.factory!r} and call it with "
            f"{actor.trunk.params}. If you trust that, pass trust=True."
        )
    parameters, simulated = _parameters(folder, actor, weights, trust), "simulated" in description
    return Policy(actor, parameters, description["hyperparameters"], simulated)


def load_actor(path: Path, trust: bool = False) -> tuple[Actor, ActorParameters]:
    """For a command, which imports a network of the user's own as it does their environment."""
    description, weights = read_best(path, read_policy)
    if "actor" not in description:
        raise InputError(f"The policy of {path} {ONLY_WEIGHTS}")
    actor = actor_of(path, description)
    return actor, _parameters(path, actor, weights, trust)


def actor_of(path: Path, description: Mapping[str, Any]) -> Actor:
    try:
        return Actor.from_description(description["actor"])
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        cause = " ".join(str(error).splitlines()[:2])
        raise InputError(f"{path} does not describe its policy rightly: {cause}") from None


def check_suits(actor: Actor, env: Env | Actor) -> None:
    """Refuses an environment with other observations or actions. Their bounds may differ."""
    theirs = actor.observation_space, actor.action_space
    ours = env.observation_space, env.action_space
    if [*map(_form, theirs)] != [*map(_form, ours)]:
        raise InputError(
            "The policy observes {} and acts in {}, but the environment has {} and {}.".format(
                *theirs, *ours
            )
        )


def _parameters(
    path: Path, actor: Actor, weights: Mapping[str, ArrayLike], trust: bool
) -> ActorParameters:
    if actor.trunk:
        with naming_learner_keys():
            admit(actor.trunk, path, trust)
        network = {"network": actor.trunk.factory, "network_params": actor.trunk.params.record}
        admit_arguments({"learner": network}, path, trust)
    parameters: ActorParameters = as_tree(
        jax.eval_shape(lambda: actor.init(jax.random.key(0))), weights
    )
    return parameters


def _form(space: Space) -> dict[str, Any]:
    return kind_of(space).describe(as_action=False)
