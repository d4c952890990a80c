"""Instances of an EnvPool environment, which step in batches in C++."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import psutil

from evosweep.core.nested import flatten
from evosweep.simulators import WRAPPER, Beginning, Stepped, rows
from evosweep.simulators.spaces import from_gymnasium, observed_parts
from evosweep.workers.shares import cores

_NO_METRICS = "env_id", "elapsed_step", "players/env_id"


class EnvPoolInstances:
    """`Instances` in several pools, since a pool cannot grow.

    A pool is seeded when it is made, and ignores the seed of an episode.
    """

    def __init__(
        self, name: str, params: Mapping[str, Any], observed: Sequence[str] | None = None
    ) -> None:
        import envpool

        self._name, self._params, self.seconds = name, params, 0.0
        spec = envpool.make_spec(name, **params)
        space = observed_parts(spec.observation_space, observed)
        self.observation_space = from_gymnasium(space, "observation_space")
        self.action_space = from_gymnasium(spec.action_space, "action_space")
        limit = spec.config.max_episode_steps
        self._limits = {WRAPPER: limit} if limit < np.iinfo(np.int32).max else {}
        self.can_render, self.left_out = True, tuple[str, ...]()
        self._pools: list[Any] = []
        self._firsts = [0]  # each pool's first index, and the number of instances

    def __len__(self) -> int:
        return self._firsts[-1]

    def add(self, count: int, seed: int) -> None:
        import envpool

        sizes = {"num_envs": count, "num_threads": min(count, len(cores()))}
        # Its instances count on from the seed, and that must not overflow.
        own = {"seed": seed // 2, "render_mode": "rgb_array", **sizes}
        self._pools.append(envpool.make_gymnasium(self._name, **{**self._params, **own}))
        self._firsts.append(len(self) + count)

    def reset(self, indices: Sequence[int], seeds: Sequence[int]) -> np.ndarray:
        obs = np.empty((len(indices), rows.width(self.observation_space)), np.float32)
        for places, (observed, _) in self._each(indices, lambda pool, ids, _: pool.reset(ids)):
            obs[places] = rows.to_rows(self.observation_space, observed, len(places))
        return obs

    def step(self, indices: Sequence[int], actions: np.ndarray) -> Stepped:
        def step(pool: Any, ids: np.ndarray, places: np.ndarray) -> Any:
            batch = rows.from_rows(self.action_space, actions[places])
            return pool.step(rows.as_declared(self.action_space, batch), ids)

        obs = np.empty((len(indices), rows.width(self.observation_space)), np.float32)
        outcome, metrics = np.empty((3, len(indices)), np.float32), dict[str, np.ndarray]()
        for places, (observed, *numbers, info) in self._each(indices, step):
            obs[places] = rows.to_rows(self.observation_space, observed, len(places))
            outcome[:, places] = numbers
            for name, values in flatten(info, "/").items():
                if name not in _NO_METRICS and values.ndim == 1:
                    metrics.setdefault(name, np.zeros(len(indices), np.float32))[places] = values
        return Stepped(obs, outcome.T, metrics)

    def limits(self, index: int) -> Mapping[str, int]:
        return self._limits

    def attributes(self, index: int) -> str:
        return ""

    def beginning(self, index: int) -> Beginning:
        return Beginning(0, {})

    def memory(self) -> int:
        return psutil.Process().memory_info().rss

    def render(self, index: int) -> Any:
        number = int(np.searchsorted(self._firsts, index, "right")) - 1
        return self._pools[number].render([index - self._firsts[number]])[0]

    def close(self) -> None:
        while self._pools:
            self._pools.pop().close()

    def _each(
        self, indices: Sequence[int], call: Callable[[Any, np.ndarray, np.ndarray], Any]
    ) -> Iterator[tuple[np.ndarray, Any]]:
        """For each pool, the places of its instances among the indices, and their results.

        A pool whose batch is all of its instances answers in the order in which it was asked.
        """
        numbers = np.searchsorted(self._firsts, indices, "right") - 1
        for number in np.unique(numbers):
            places = np.flatnonzero(numbers == number)
            ids = np.take(indices, places).astype(np.int32) - self._firsts[number]
            started = time.perf_counter()
            result = call(self._pools[number], ids, places)
            self.seconds += time.perf_counter() - started
            yield places, result
