"""Reading a stored policy back into a network.

A run that has no champion yet gives its best policy so far, and may be training meanwhile.
"""

import contextlib
import logging
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

import jax
from jax.typing import ArrayLike

from evosweep.core.env import Env
from evosweep.core.errors import InputError
from evosweep.engine.race import strongest
from evosweep.plugins.trust import admit, admit_arguments
from evosweep.policy.acting import ONLY_WEIGHTS, Policy, as_tree
from evosweep.record import layout
from evosweep.record.policy import (
    DESCRIPTION,
    leaders,
    leading_scores,
    policy_folder,
    read_policy,
    read_trainer,
)
from evosweep.record.reader import Run, champion_generation, load_run
from evosweep.rl.actor import Actor, ActorParameters
from evosweep.rl.frames import framed
from evosweep.rl.networks import naming_learner_keys
from evosweep.rl.spaces import same_form

logger = logging.getLogger(__name__)


_Read = TypeVar("_Read")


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
        path: The run's folder, its `policy/` alone, or a folder that `Run.pareto` names.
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
    ours = (env if isinstance(env, Actor) else framed(env)).stack.frame_space, env.action_space
    if not all(map(same_form, theirs, ours)):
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


def read_best(path: Path, read: Callable[[Path], _Read]) -> _Read:
    """Reads the champion, or else the best policy so far, and then says which that is.

    A run deletes the policies that it has outgrown, their description first. So one that still
    has it afterwards was whole while it was read.
    """
    while run := _unfinished(path):
        folder, name = _best_so_far(run)
        try:
            result = read(folder)
        except (InputError, OSError):
            if (folder / DESCRIPTION).exists():
                raise
            continue
        if (folder / DESCRIPTION).exists():
            logger.warning("%s has not finished (%s). Using %s.", path, run.status, name)
            return result
    return read(path)


@contextlib.contextmanager
def best_trainer(path: Path) -> Iterator[Path]:
    """Likewise for a trainer, which reads its files itself: a copy that the run cannot delete."""
    with tempfile.TemporaryDirectory() as aside:

        def copy(folder: Path) -> Path:
            read_trainer(folder)  # so that an error names the original
            if folder == path:
                return path
            return shutil.copytree(folder, Path(tempfile.mkdtemp(dir=aside), layout.POLICY))

        yield read_best(path, copy)


def _unfinished(path: Path) -> Run | None:
    run = load_run(path) if (path / layout.MANIFEST).exists() else None
    return run if run and run.summary["status"] != "finished" else None


def _best_so_far(run: Run) -> tuple[Path, str]:
    """Its folder and its name. The result of a run that is continued stands until the new one."""
    if (run.path / layout.POLICY / DESCRIPTION).exists() and (when := champion_generation(run)):
        return run.path / layout.POLICY, f"the champion that it had after generation {when}"
    fitness = leaders(run)
    whole = {x: fitness[x] for x in fitness if (run.path / x.folder / DESCRIPTION).exists()}
    for entry in strongest(whole, 1):
        who = f"member {entry.member} of generation {entry.generation}"
        score = leading_scores(run)[entry]
        how = f"fitness {score.fitness:.5g}{', but it breaks a constraint' * (score.violation > 0)}"
        return run.path / entry.folder, f"its best policy so far, {who} ({how})"
    advice = "Wait for its next generation." if run.status == "running" else "Resume it first."
    raise InputError(f"{run.path} has no policy yet: the run is {run.status}. {advice}")
