"""One worker's instances of a simulator, and which episode each of them is in."""

import itertools
import math
import secrets
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from evosweep.core.errors import RunError
from evosweep.core.variation import OWN_VALUES, Parameters
from evosweep.simulators import Beginning, MakeInstances, rows

NO_HANDLE = 0
MISSED = -1  # in a reply: no instance stands where that episode does
OUTCOME = 3  # the columns after an observation's: reward, terminated and truncated


class Past(NamedTuple):
    """How an episode came to where it stands."""

    seed: int
    actions: np.ndarray
    obs: np.ndarray
    earned: float = math.nan  # the sum of its rewards, if that is known
    parameters: Parameters = OWN_VALUES


class Repeats(NamedTuple):
    """How many of the simulator's steps an action takes, unless its episode ends before."""

    usual: int = 1
    last: int = 1  # for the action that reaches the time limit

    def columns(self, metrics: int) -> int:
        """Those after the outcome: each step's metrics, and then how many steps were taken."""
        return metrics if self.usual == 1 else self.usual * metrics + 1


_ONCE = Repeats()


class Usage(NamedTuple):
    instances: int
    memory: int  # of the processes that hold them, in bytes
    seconds: float  # in the simulator's own code, since the last report
    unrecorded: frozenset[str]  # numbers in the info that are none of the run's metrics


class InstanceCache:
    """An instance that is in an episode is held under a handle, which is good for one step.

    Batches come and go as lists, and as the bytes of float32 rows. Pickling NumPy's arrays would
    take longer than a quick simulator's steps.

    Args:
        most: The limit on instances. At that limit, the one that has waited longest is taken over.
        memory: The limit on this process's memory, in bytes.
    """

    def __init__(
        self,
        make: MakeInstances,
        metrics: Sequence[str],
        most: int | None,
        memory: float | None,
        repeats: Repeats = _ONCE,
    ) -> None:
        self._instances, self._metrics, self._repeats = make(), metrics, repeats
        self._most, self._memory = most or 2**31, memory or math.inf
        self._obs_width = rows.width(self._instances.observation_space)
        self._free = list(range(len(self._instances)))
        self._held: dict[int, int] = {}  # the oldest handle first
        self._held_before: set[int] = set()
        self._latest = 0
        self._unrecorded: set[str] = set()
        # From a random start, so that a handle in a checkpoint means nothing here.
        self._numbers = itertools.count(secrets.randbits(31))

    def start(
        self,
        handles: list[int],
        seeds: list[int],
        hold: bool,
        parameters: Sequence[Parameters] = (),
    ) -> tuple[list[int], bytes]:
        """Ends these episodes and begins others. Returns their handles and first observations."""
        self._release(handles)
        new, observations = [], []
        at_once = self._most if hold else max(len(self._free), 1)
        for first in range(0, len(seeds), at_once):
            some, values = seeds[first : first + at_once], parameters[first : first + at_once]
            indices = self._take(len(some), some[0])
            observations.append(self._instances.reset(indices, some, values).tobytes())
            new += self._put_back(indices, [hold] * len(indices))
        return new, b"".join(observations)

    def step(
        self, handles: list[int], actions: bytes, is_last: list[bool]
    ) -> tuple[list[int], bytes]:
        """New handles, and rows of observation, outcome and metrics: NaN where none was stepped."""
        found = [self._held.pop(handle, MISSED) for handle in handles]
        given = np.frombuffer(actions, np.float32).reshape(len(found), -1)
        if MISSED not in found and math.isfinite(given.sum(dtype=float)):
            results = self._act(found, given, is_last)
        else:  # A simulator may crash or hang on NaN, so it is given none.
            columns = self._obs_width + OUTCOME + self._repeats.columns(len(self._metrics))
            results = np.full((len(found), columns), np.nan, np.float32)
            if some := np.flatnonzero(np.isfinite(given).all(1) & (np.array(found) >= 0)).tolist():
                results[some] = self._act(
                    [found[i] for i in some], given[some], [is_last[i] for i in some]
                )
        hold = [x and not last for x, last in zip(self._goes_on(results), is_last, strict=True)]
        return self._put_back(found, hold), results.tobytes()

    def keep(self, handles: list[int]) -> tuple[list[int]]:
        """New handles for the episodes that are still held, which now have waited least."""
        found = [self._held.pop(handle, MISSED) for handle in handles]
        return (self._put_back(found, [True] * len(found)),)

    def replay(self, pasts: Sequence[Past]) -> tuple[list[int]]:
        """Handles for the episodes whose replay leads to the same observation and return."""
        return ([self._replay(past) for past in pasts],)

    def replay_and_step(
        self, pasts: Sequence[Past], actions: bytes, is_last: list[bool]
    ) -> tuple[list[int], bytes]:
        """One episode after another, so that a single instance would do."""
        size = len(actions) // len(pasts)
        each = [
            self.step([self._replay(past)], actions[i * size : (i + 1) * size], [is_last[i]])
            for i, past in enumerate(pasts)
        ]
        return [handle for (handle,), _ in each], b"".join(row for _, row in each)

    def beginnings(self) -> list[Beginning]:
        """Those of each instance's latest episode, if they have any numbers."""
        return [x for x in map(self._instances.beginning, range(len(self._instances))) if x.numbers]

    def begin_once(self, seed: int, parameters: Parameters) -> Beginning:
        self.start([], [seed], hold=False, parameters=[parameters])
        return self._instances.beginning(self._latest)

    def render_latest(self) -> Any:
        """The instance that was used last, whose episode may have ended."""
        return self._instances.render(self._latest)

    def release(self, only_idle: bool) -> Usage:
        """Frees all instances, or those that have not moved since the last call."""
        self._release([t for t in self._held if t in self._held_before or not only_idle])
        self._held_before = set(self._held)
        seconds, self._instances.seconds = self._instances.seconds, 0.0
        return Usage(
            len(self._instances), self._instances.memory(), seconds, frozenset(self._unrecorded)
        )

    def close(self) -> None:
        self._instances.close()

    def _act(self, indices: list[int], actions: np.ndarray, is_last: list[bool]) -> np.ndarray:
        """Repeats the actions: the last observation and flags, and the sum of the rewards."""
        if self._repeats.usual == 1:
            return self._step(indices, actions)
        reward, first = self._obs_width, self._obs_width + OUTCOME
        results = np.zeros((len(indices), first + self._repeats.columns(len(self._metrics))), "f4")
        wanted = np.where(is_last, self._repeats.last, self._repeats.usual)
        going = np.arange(len(indices))
        while len(going):
            stepped = self._step([indices[i] for i in going], actions[going])
            stepped[:, reward] += results[going, reward]
            results[going, :first] = stepped[:, :first]
            count = int(results[going[0], -1])
            place = first + count * len(self._metrics)
            results[going, place : place + len(self._metrics)] = stepped[:, first:]
            results[going, -1] = count + 1
            going = going[np.array(self._goes_on(stepped)) & (wanted[going] > count + 1)]
        return results

    def _step(self, indices: list[int], actions: np.ndarray) -> np.ndarray:
        obs, outcome, metrics = self._instances.step(indices, actions)
        self._unrecorded |= metrics.keys() - self._metrics
        recorded = (metrics[k] if k in metrics else np.zeros(len(obs)) for k in self._metrics)
        return np.concatenate([obs, outcome, *(x[:, None] for x in recorded)], 1, dtype=np.float32)

    def _goes_on(self, results: np.ndarray) -> list[bool]:
        flags = self._obs_width + 1
        are_finite = np.isfinite(results[:, :flags]).all(1).tolist()
        ends = results[:, flags : flags + 2].tolist()
        return [finite and not any(end) for finite, end in zip(are_finite, ends, strict=True)]

    def _replay(self, past: Past) -> int:
        indices = self._take(1, past.seed)
        obs, goes_on = self._instances.reset(indices, [past.seed], [past.parameters]), True
        earned = np.float32(0)
        for action in past.actions:
            results = self._act(indices, action[None], [False])
            obs, goes_on = results[:, : self._obs_width], self._goes_on(results)[0]
            earned += results[0, self._obs_width]
            if not goes_on:
                break
        is_there = goes_on and np.array_equal(obs[0], past.obs, equal_nan=True)
        is_there &= math.isnan(past.earned) or math.isclose(earned, past.earned, rel_tol=1e-6)
        return self._put_back(indices, [is_there])[0] or MISSED

    def _take(self, count: int, seed: int) -> list[int]:
        while len(self._free) < count and len(self._instances) < self._most:
            have = len(self._instances)
            more = min(count - len(self._free), self._most - have)
            more = more if math.isinf(self._memory) else 1
            self._instances.add(more, (seed + have) % 2**31)
            self._free += range(have, have + more)
            if self._instances.memory() > self._memory:
                raise RunError(
                    f"env.memory_gb: a worker's share is {self._memory / 2**30:.2g} GB, which "
                    f"holds {have} instance(s) of the simulator. Limit them with env.instances, "
                    f"or use fewer env.workers."
                )
        self._release(list(itertools.islice(self._held, max(count - len(self._free), 0))))
        return [self._free.pop() for _ in range(count)]

    def _put_back(self, indices: Sequence[int], hold: Sequence[bool]) -> list[int]:
        """Holds each instance under a new handle, or else frees it. `MISSED` stays that."""
        handles = []
        for index, is_held in zip(indices, hold, strict=True):
            if index == MISSED:
                handles.append(MISSED)
            elif is_held:
                handles.append(1 + next(self._numbers) % (2**31 - 1))
                self._held[handles[-1]] = index
            else:
                handles.append(NO_HANDLE)
                self._free.append(index)
        self._latest = indices[-1]
        return handles

    def _release(self, handles: Sequence[int]) -> None:
        self._free += [self._held.pop(handle) for handle in handles if handle in self._held]
