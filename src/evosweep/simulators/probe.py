"""Playing a simulator at random, to find its metrics, its speed and whether it repeats itself."""

import contextlib
import random
import statistics
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from evosweep.core.env import MASK, Box, Discrete, MultiBinary, MultiDiscrete, Space
from evosweep.plugins import reads
from evosweep.simulators import Instances, MakeInstances, rows

LONGEST = 1000  # steps of the first episode
_SHORTER, _REPLAYED, _FEWEST_STEPS = 50, 200, 300
_ONLY = [0]


class Description(NamedTuple):
    """What the probe found.

    Attributes:
        has_ended: Whether the first episode did within `LONGEST` steps.
        replays: Whether a seed and the same actions gave the same episode in another instance.
        obs, next_obs: The rows before and after each step.
        files: The hash of each data file that it read, by path.
    """

    observation_space: Space
    action_space: Space
    time_limit: int | None
    can_render: bool
    metrics: frozenset[str]
    has_ended: bool
    replays: bool
    step_seconds: float
    obs: np.ndarray
    next_obs: np.ndarray
    files: Mapping[str, str]


class _Episode(NamedTuple):
    obs: list[np.ndarray]
    actions: list[np.ndarray]
    outcomes: list[np.ndarray]
    seconds: list[float]
    metrics: set[str]
    has_ended: bool


class Probe:
    """A worker's object. It never has two instances at once, since a licence may be for one."""

    def __init__(self, make: MakeInstances) -> None:
        self._make = make

    @reads.noting()
    def describe(self) -> Description:
        rng = np.random.default_rng(0)
        with _seeded_globals():
            with self._one_instance() as instances:
                episodes = [_play(instances, 0, LONGEST, rng)]
                while len(episodes) < 2 or sum(len(x.actions) for x in episodes) < _FEWEST_STEPS:
                    episodes.append(_play(instances, len(episodes), _SHORTER, rng))
            with self._one_instance() as instances:
                # Backwards, so that what an episode leaves behind in its instance shows too.
                replays = all(
                    _repeats(instances, seed, episodes[seed]) for seed in range(len(episodes))[::-1]
                )
        return Description(
            *(instances.observation_space, instances.action_space),
            *(instances.time_limit, instances.can_render),
            metrics=frozenset(name for episode in episodes for name in episode.metrics),
            has_ended=episodes[0].has_ended,
            replays=replays,
            step_seconds=statistics.median(x for episode in episodes for x in episode.seconds),
            obs=np.concatenate([x for episode in episodes for x in episode.obs[:-1][:_REPLAYED]]),
            next_obs=np.concatenate([x for each in episodes for x in each.obs[1:][:_REPLAYED]]),
            files=reads.noted(),
        )

    @contextlib.contextmanager
    def _one_instance(self) -> Iterator[Instances]:
        with contextlib.closing(self._make()) as instances:
            if not len(instances):
                instances.add(1, seed=0)
            yield instances


@contextlib.contextmanager
def _seeded_globals() -> Iterator[None]:
    """So that a simulator which draws from them shows the same metrics to every probe."""
    before = random.getstate(), np.random.get_state()
    random.seed(0)
    np.random.seed(0)
    try:
        yield
    finally:
        random.setstate(before[0])
        np.random.set_state(before[1])


def _play(instances: Instances, seed: int, steps: int, rng: np.random.Generator) -> _Episode:
    episode = _Episode([instances.reset(_ONLY, [seed])], [], [], [], set(), has_ended=False)
    for _ in range(steps):
        episode.actions.append(_random_action(instances, episode.obs[-1], rng))
        before = instances.seconds
        step = instances.step(_ONLY, episode.actions[-1])
        episode.seconds.append(instances.seconds - before)
        episode.obs.append(step.obs)
        episode.outcomes.append(step.outcome)
        episode.metrics.update(step.metrics)
        if step.outcome[0, 1:].any() or not np.isfinite(step.obs).all():
            return episode._replace(has_ended=True)
    return episode


def _repeats(instances: Instances, seed: int, episode: _Episode) -> bool:
    """It stops at the first difference, after which an action may no longer be legal."""

    def is_same(found: np.ndarray, expected: np.ndarray) -> bool:
        return np.array_equal(found, expected, equal_nan=True)

    if not is_same(instances.reset(_ONLY, [seed]), episode.obs[0]):
        return False
    for index, action in enumerate(episode.actions[:_REPLAYED]):
        step = instances.step(_ONLY, action)
        if not all(map(is_same, step[:2], (episode.obs[index + 1], episode.outcomes[index]))):
            return False
    return True


def _random_action(instances: Instances, obs: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """One row, with a legal option for each choice."""
    space, mask, action = instances.observation_space, np.ones(0), []
    if isinstance(space, Mapping) and MASK in space:
        mask = rows.to_rows(space[MASK], rows.from_rows(space, obs)[MASK], 1)[0]
    for array in rows.arrays(instances.action_space):
        if isinstance(array, Box):
            low, high = array.exact_bounds
            is_bounded = (np.abs(low) < 1e30) & (np.abs(high) < 1e30)
            drawn = rng.uniform(np.where(is_bounded, low, -1), np.where(is_bounded, high, 1))
            action += np.ravel(drawn).tolist()
            continue
        for count, start in np.broadcast(_option_counts(array), array.start):
            legal, mask = np.flatnonzero(mask[:count] > 0), mask[count:]
            action.append(start + rng.choice(legal if len(legal) else count))
    return np.array([action], np.float32)


def _option_counts(space: Discrete | MultiDiscrete | MultiBinary) -> np.ndarray:
    if isinstance(space, MultiBinary):
        return np.full(space.shape, 2)
    return np.asarray(space.n if isinstance(space, Discrete) else space.nvec)
