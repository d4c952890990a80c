"""From a way to make a simulator's instances to an environment."""

import contextlib
import logging

import jax
import numpy as np

from evosweep.core.env import Env
from evosweep.core.errors import InputError
from evosweep.envs._contract import check_declarations, refuse
from evosweep.envs._discrete import discrete_faults, may_have_faults
from evosweep.plugins import digests, reads
from evosweep.rl.spaces import kind_of
from evosweep.simulators import rows
from evosweep.simulators.probe import LONGEST, Description, Probe
from evosweep.simulators.simulator import SimulatedEnv, Simulator
from evosweep.simulators.source import USUAL_TIMEOUT, Source
from evosweep.workers import Failure
from evosweep.workers.shares import Share

logger = logging.getLogger(__name__)

_described: dict[str, Description] = {}  # since a config is built several times on its way


def simulated(
    source: Source, max_steps: int | None, identity: object, code: object
) -> SimulatedEnv:
    """Tries the simulator out, unless this process has already.

    Args:
        identity: All that decides what the source makes.
        code: The part of that which the config does not hold.
    """
    key = digests.of_value(identity)
    known = _described.get(key)
    description = (
        known if known and known.files == reads.digests(known.files) else _describe(source)
    )
    is_new = description is not known
    reads.note(description.files)
    if not (max_steps or description.time_limit or description.has_ended):
        raise InputError(
            f"env.max_steps: a value is required. The simulator has no TimeLimit wrapper, and a "
            f"random policy's episode had not ended after {LONGEST:,} steps."
        )
    if is_new and not (max_steps or description.time_limit):
        logger.info(
            "The simulator has no TimeLimit wrapper, so episodes are cut after %d steps. "
            "env.max_steps changes that.",
            LONGEST,
        )
    max_steps = max_steps or description.time_limit or LONGEST
    simulator = Simulator(source, description, max_steps)
    spaces = description.observation_space, description.action_space
    render = simulator.render if description.can_render else None
    check_declarations(Env(simulator.reset, simulator.step, *spaces, max_steps))
    declared = [kind_of(space).describe(as_action=True) for space in spaces], max_steps
    env = SimulatedEnv(
        *(simulator.reset, simulator.step, *spaces, max_steps, render),
        simulator=simulator,
        computation=digests.of_value([code, declared]),
    )
    if is_new and may_have_faults(env):
        seen = (_features(env, x) for x in (description.obs, description.next_obs))
        refuse(discrete_faults(env, *seen))
    _described[key] = description
    return env


def _describe(source: Source) -> Description:
    """In a worker if there may be any, so that a crash is named."""
    seconds = source.settings.timeout or USUAL_TIMEOUT
    with contextlib.closing(source.start(Probe, Share())) as worker:
        try:
            worker.wait_until_ready(seconds)
            # It takes as many steps as some ten batches.
            description: Description = worker.call("describe", seconds=10 * seconds)
        except Failure as failure:
            raise InputError(
                f"env: the simulator failed in a trial:\n{failure}"
            ) from failure.__cause__
    return description


def _features(env: Env, observed: np.ndarray) -> np.ndarray:
    features = jax.vmap(kind_of(env.observation_space).features)
    return np.asarray(jax.jit(features)(rows.from_rows(env.observation_space, observed)))
