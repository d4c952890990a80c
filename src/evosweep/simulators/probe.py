"""Playing a simulator at random, to find out what it is like.

The play is seeded and of a fixed length, so that every start of a run finds the same metrics.
"""

import contextlib
import hashlib
import math
import random
import statistics
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from evosweep.core.env import (
    MASK,
    VAGUE_LIMIT_NAMES,
    Box,
    Discrete,
    MultiBinary,
    MultiDiscrete,
    Space,
)
from evosweep.core.errors import InputError
from evosweep.core.variation import OWN_VALUES, Parameters
from evosweep.simulators import WRAPPER, Instances, MakeInstances, rows
from evosweep.simulators.source import USUAL_TIMEOUT, Source
from evosweep.workers import Failure
from evosweep.workers.shares import Share

_LONGEST = 1000  # steps of the first episode
_SHORTER, _SHORTEST, _KEPT = 50, 10, 200
_FEWEST_STEPS, _FEWEST_EPISODES = 300, 4
_FIRST, _SECOND = 0, 1


class Description(NamedTuple):
    """What the probe found.

    Attributes:
        limit: The name under which it declares a time limit, and the steps.
        left_out: The wrappers that were taken out.
        game: Its name, if it has several seats.
        has_ended: Whether the first episode did.
        replays: Whether a seed and the same actions gave the same episode in another instance.
        forgets: Whether, besides, its metrics did too, and its episodes left nothing behind in its
            attributes.
        scratch: The attributes which after a reset hold numbers that its seed does not decide.
        trial: A hash of its spaces, its limit and all that the play gave, if it `replays`.
        start_seconds: For making an instance and resetting it.
        obs, next_obs: The rows before and after each step.
        shares_state: Whether instances in one process disturb each other.
    """

    observation_space: Space
    action_space: Space
    limit: tuple[str, int] | None
    left_out: tuple[str, ...]
    can_render: bool
    game: str | None
    metrics: frozenset[str]
    has_ended: bool
    replays: bool
    forgets: bool
    scratch: frozenset[str]
    trial: str | None
    step_seconds: float
    start_seconds: float
    obs: np.ndarray
    next_obs: np.ndarray
    shares_state: bool = False


class _Episode(NamedTuple):
    seed: int
    rows: list[np.ndarray]  # an observation, the reward and the two ends, from the reset on
    actions: list[np.ndarray]
    metrics: list[dict[str, float]]
    seconds: list[float]
    limits: Mapping[str, int]
    numbers: Mapping[str, str]

    @property
    def has_ended(self) -> bool:
        return _is_last(self.rows[-1])


class Probe:
    """A worker's object. Only `shares_state` has two instances at once."""

    def __init__(self, make: MakeInstances) -> None:
        self._make = make
        self._episodes: list[_Episode] = []
        self._steady = np.ones(0, bool)  # for each column of a row, whether it repeated

    def describe(self, seconds: float = math.inf) -> Description:
        """Args:
        seconds: After which the play is cut short, so that the result depends on the machine.
        """
        with _seeded_globals():
            with self._one_instance() as instances:
                episodes, counted = _explore(instances, time.perf_counter() + seconds)
            started = time.perf_counter()  # only now, since the first one imports its libraries
            with self._one_instance() as instances:
                start_seconds = time.perf_counter() - started
                # Backwards, so that what an episode leaves behind in its instance shows too.
                again = [_replay(instances, episodes[-1])]
                held = instances.attributes(_FIRST)
                again += [_replay(instances, episode) for episode in episodes[-2::-1]]
                _replay(instances, episodes[-1])
                forgets = instances.attributes(_FIRST) == held
        again.reverse()
        self._episodes = episodes
        pairs = list(zip(episodes, again, strict=True))
        self._steady = np.all([_agreement(*pair) for pair in pairs], axis=0)
        replays, limit = bool(self._steady.all()), _limit(episodes)
        steps = [each for x, y in pairs for each in zip(x.metrics, y.metrics, strict=False)]
        unsteady = {name for x, y in steps for name, _ in _as_text(x) ^ _as_text(y)}
        spaces = instances.observation_space, instances.action_space
        return Description(
            *(*spaces, limit, instances.left_out, instances.can_render, instances.game),
            metrics=frozenset(name for x in episodes[:counted] for y in x.metrics for name in y),
            has_ended=episodes[0].has_ended,
            replays=replays,
            forgets=replays and forgets and not unsteady,
            scratch=frozenset(
                k for x, y in pairs for k, _ in x.numbers.items() ^ y.numbers.items()
            ),
            trial=_digest(spaces, limit and limit[1], episodes, unsteady) if replays else None,
            step_seconds=statistics.median(x for episode in episodes for x in episode.seconds),
            start_seconds=start_seconds,
            obs=np.stack([row[:-3] for x in episodes for row in x.rows[:-1][:_KEPT]]),
            next_obs=np.stack([row[:-3] for x in episodes for row in x.rows[1:][:_KEPT]]),
        )

    def shares_state(self) -> bool:
        """After `describe`: whether a second instance changes what repeated without it."""
        with _seeded_globals(), self._one_instance() as instances:
            differs = (
                not _agreement(x, _replay(instances, x, disturbed=True))[self._steady].all()
                for x in self._episodes[:_FEWEST_EPISODES]
            )
            if self._steady.all():
                return any(differs)
            # One difference may be chance, in a value that seldom varies.
            return all(differs) or _follows_the_other(instances)

    def parameters(self) -> Parameters:
        with _seeded_globals(), self._one_instance() as instances:
            return instances.parameters()

    def plays_otherwise(self, values: Parameters) -> bool:
        """Whether these values of its parameters change a few short episodes."""
        with _seeded_globals(), self._one_instance() as instances:
            rng = np.random.default_rng(0)
            plain = [_play(instances, seed, _SHORTER, rng) for seed in range(_FEWEST_EPISODES)]
            pairs = [(x, _replay(instances, x, values=values)) for x in plain]
        return any(not _agreement(x, y).all() or x.metrics != y.metrics for x, y in pairs)

    @contextlib.contextmanager
    def _one_instance(self) -> Iterator[Instances]:
        with contextlib.closing(self._make()) as instances:
            if not len(instances):
                instances.add(1, seed=0)
            yield instances


@contextlib.contextmanager
def probing(source: Source) -> Iterator[Callable[..., Any]]:
    """Yields a function that calls a method of a `Probe`, and names a key if the simulator fails.

    The probe is in a worker if there may be any, so that a crash is named too.
    """
    seconds = source.settings.timeout or USUAL_TIMEOUT

    def ask(key: str, method: str, *args: Any) -> Any:
        with _naming(key):  # A trial takes as many steps as some tens of batches.
            return worker.call(method, *args, seconds=20 * seconds)

    with contextlib.closing(source.start(Probe, Share())) as worker:
        with _naming("env"):
            worker.wait_until_ready(seconds)
        yield ask


@contextlib.contextmanager
def _naming(key: str) -> Iterator[None]:
    try:
        yield
    except Failure as failure:
        message = f"{key}: the simulator failed in a trial:\n{failure}"
        raise InputError(message) from failure.__cause__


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


def _explore(instances: Instances, deadline: float) -> tuple[list[_Episode], int]:
    """Episodes, and how many of them decide on the metrics, which checkpoints depend on."""
    rng, episodes = np.random.default_rng(0), list[_Episode]()

    def play(steps: int) -> None:
        episodes.append(_play(instances, len(episodes), steps, rng, deadline))

    play(_LONGEST)
    play(_SHORTER)
    while sum(len(x.actions) for x in episodes) < _FEWEST_STEPS and time.perf_counter() < deadline:
        play(_SHORTER)
    counted = len(episodes)
    while len(episodes) < _FEWEST_EPISODES and time.perf_counter() < deadline:
        play(_SHORTEST)
    return episodes, counted


def _play(
    instances: Instances, seed: int, steps: int, rng: np.random.Generator, until: float = math.inf
) -> _Episode:
    episode = _begin(instances, seed)
    while not (episode.has_ended or len(episode.actions) == steps):
        _advance(instances, episode, _random_action(instances, episode.rows[-1], rng))
        if time.perf_counter() > until and len(episode.actions) > 1:
            break
    return episode


def _begin(
    instances: Instances, seed: int, index: int = _FIRST, values: Parameters = OWN_VALUES
) -> _Episode:
    first = np.append(instances.reset([index], [seed], [values]), np.zeros(3, np.float32))
    return _Episode(
        seed, [first], [], [], [], instances.limits(index), instances.beginning(index).numbers
    )


def _advance(
    instances: Instances, episode: _Episode, action: np.ndarray, index: int = _FIRST
) -> None:
    before = instances.seconds
    step = instances.step([index], action)
    episode.seconds.append(instances.seconds - before)
    episode.actions.append(action)
    episode.rows.append(np.append(step.obs, step.outcome))
    episode.metrics.append({name: float(values[0]) for name, values in step.metrics.items()})


def _is_last(row: np.ndarray) -> bool:
    return bool(row[-2:].any() or not np.isfinite(row[:-3]).all())


def _replay(
    instances: Instances,
    episode: _Episode,
    disturbed: bool = False,
    values: Parameters = OWN_VALUES,
) -> _Episode:
    """The same seed and actions, for as long as those are legal.

    Args:
        disturbed: Whether a second instance begins episodes and takes steps meanwhile.
    """
    again, rng = _begin(instances, episode.seed, values=values), np.random.default_rng(1)
    if disturbed and len(instances) == 1:
        instances.add(1, seed=1)
    for count, action in enumerate(episode.actions):
        if disturbed and count in (0, 3):
            other = _begin(instances, episode.seed + count + 1, _SECOND)
        if disturbed and count < _SHORTER and not other.has_ended:
            _advance(instances, other, _random_action(instances, other.rows[-1], rng), _SECOND)
        now, then = _mask(instances, again.rows[-1]), _mask(instances, episode.rows[count])
        if again.has_ended or not np.array_equal(now, then):
            break
        _advance(instances, again, action)
    return again


def _agreement(episode: _Episode, again: _Episode) -> np.ndarray:
    """For each column, whether it was the same at every step of the replay."""
    found, expected = np.array(again.rows), np.array(episode.rows[: len(again.rows)])
    return np.asarray(((found == expected) | (np.isnan(found) & np.isnan(expected))).all(0))


def _follows_the_other(instances: Instances) -> bool:
    """Whether a step nearly always goes on from where another instance began, and not this one."""
    rng, misses = np.random.default_rng(2), 0
    for seed in range(0, 48, 2):
        own, other = _begin(instances, seed), _begin(instances, seed + 1, _SECOND)
        _advance(instances, own, _random_action(instances, own.rows[0], rng))
        near, far = (np.abs(own.rows[1] - x.rows[0])[:-3].sum() for x in (other, own))
        misses += not near < far
        if misses > 5:
            return False
    return True


def _limit(episodes: Sequence[_Episode]) -> tuple[str, int] | None:
    """The first of the declared limits that the play does not contradict."""
    lengths = [len(episode.actions) for episode in episodes if episode.has_ended]
    for name, steps in episodes[0].limits.items():
        varies = any(episode.limits.get(name) != steps for episode in episodes)
        # One that counts from 0 ends its episodes itself, a step later.
        is_outlasted = (
            max(lengths, default=0) > steps if name in VAGUE_LIMIT_NAMES else steps + 1 in lengths
        )
        if name == WRAPPER or not (varies or is_outlasted):
            return name, steps
    return None


def _digest(
    spaces: tuple[Space, Space],
    limit: int | None,
    episodes: Sequence[_Episode],
    unsteady: Collection[str],
) -> str:
    """A metric that does not repeat, such as the time that a step took, is left out."""
    steps = (step for episode in episodes for step in episode.metrics)
    metrics = [sorted(x for x in step.items() if x[0] not in unsteady) for step in steps]
    hashed = hashlib.sha256(repr([spaces, limit, metrics]).encode())
    boxes = (x for x in rows.arrays(spaces) if isinstance(x, Box))
    bounds = [bound for box in boxes for bound in box.exact_bounds]
    for array in (*bounds, *(row for episode in episodes for row in episode.rows)):
        hashed.update(array.tobytes())
    return hashed.hexdigest()[:16]


def _as_text(metrics: Mapping[str, float]) -> set[tuple[str, str]]:
    """In which NaN equals itself."""
    return {(name, repr(value)) for name, value in metrics.items()}


def _mask(instances: Instances, row: np.ndarray) -> np.ndarray:
    space = instances.observation_space
    if not (isinstance(space, Mapping) and MASK in space):
        return np.ones(0)
    return np.asarray(rows.to_rows(space[MASK], rows.from_rows(space, row[None])[MASK], 1)[0])


def _random_action(instances: Instances, row: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """One row, with a legal option for each choice."""
    mask, action = _mask(instances, row), []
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
