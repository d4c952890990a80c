"""The `Instances` in a worker: Gymnasium's, which step one by one, and EnvPool's, in batches."""

import functools
import itertools
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import psutil

from evosweep.core.env import MASK, Box, MultiBinary, declared_limits
from evosweep.core.errors import InputError
from evosweep.core.metrics import objectives
from evosweep.core.nested import flatten
from evosweep.core.variation import Parameters
from evosweep.plugins.modules import naming_extras
from evosweep.simulators import WRAPPER, Beginning, Stepped, rows, wrappers
from evosweep.simulators.parameters import Instance, arguments_of
from evosweep.simulators.rows import (
    as_played,
    flat_mask,
    from_gymnasium,
    observed_parts,
    with_mask,
)
from evosweep.workers.shares import cores

# Those of Gymnasium's own wrappers. `episode` holds the time of day, which no replay repeats.
_NO_METRICS = frozenset({MASK, "episode", "TimeLimit.truncated"})
_NUMBERS = int, float, np.integer, np.floating, np.bool_
_PICTURE = "rgb_array"
MANY_ARE_NEEDED = (
    "env: many instances of a Gymnasium environment are needed, so give a function that makes a "
    "new one at each call, such as env=lambda: gymnasium.make(…)."
)

_ENVPOOL_BOOKKEEPING = "env_id", "elapsed_step", "players/env_id"


class GymnasiumInstances:
    """The `Instances` that a function makes one by one. The first is made at once."""

    def __init__(
        self,
        make: Callable[..., Any],
        observed: Sequence[str] | None = None,
        global_state: bool = False,
    ) -> None:
        self._make, self._of_a_seat, self.seconds = make, (observed, global_state), 0.0
        self.game: str | None = None
        self._beginnings: dict[int, Beginning] = {}
        self._instance = functools.partial(
            Instance, self._new, functools.cache(lambda: arguments_of(make))
        )
        self._all = [self._instance()]
        first = self._all[0].env
        obs, info = _reset(self._all[0], 0, {})  # before which some do not know their spaces
        self._actions = first.action_space
        self.action_space = from_gymnasium(first.action_space, "action_space")
        space = first.observation_space
        space = space if self.game else observed_parts(as_played(space, obs), observed)
        self.observation_space = from_gymnasium(space, "observation_space")
        self.can_render = _PICTURE in first.metadata.get("render_modes", ())
        self._mask_of = self._find_mask(first, info)
        if self._mask_of:
            mask = MultiBinary(len(self._mask_of(first, info)))
            self.observation_space = with_mask(self.observation_space, mask)

    def __len__(self) -> int:
        return len(self._all)

    def add(self, count: int, seed: int) -> None:
        self._all += (self._instance() for _ in range(count))
        if len({id(each.env.unwrapped) for each in self._all}) < len(self._all):
            raise InputError(MANY_ARE_NEEDED)

    def parameters(self) -> Parameters:
        return self._all[0].parameters()

    def reset(
        self, indices: Sequence[int], seeds: Sequence[int], parameters: Sequence[Parameters] = ()
    ) -> np.ndarray:
        episodes = list(zip(indices, seeds, parameters or itertools.repeat({}), strict=False))
        started = time.perf_counter()
        results = [_reset(self._all[i], seed, values) for i, seed, values in episodes]
        self.seconds += time.perf_counter() - started
        for i, seed, values in episodes:
            env = self._all[i].env
            if values and env.action_space != self._actions:
                raise ValueError(f"with {values} it has another action_space: {env.action_space}")
            self._beginnings[i] = Beginning(seed, wrappers.numbers_in(env), values)
        return self._observations(indices, *zip(*results, strict=True))

    def step(self, indices: Sequence[int], actions: np.ndarray) -> Stepped:
        space = self.action_space
        each = rows.unstack(rows.as_declared(space, self._actions, rows.from_rows(space, actions)))
        started = time.perf_counter()
        results = [self._all[i].env.step(x) for i, x in zip(indices, each, strict=True)]
        self.seconds += time.perf_counter() - started
        if not isinstance(results[0], tuple | list) or len(results[0]) != 5:
            raise InputError("env: step must return obs, reward, terminated, truncated, info.")
        if not isinstance(results[0][1], _NUMBERS):
            results = list(map(_with_one_reward, results))
        obs, infos = [result[0] for result in results], [result[4] for result in results]
        outcome = _outcome([result[1:4] for result in results])
        return Stepped(self._observations(indices, obs, infos), outcome, _metrics(infos))

    def limits(self, index: int) -> Mapping[str, int]:
        layers = wrappers.layers(self._all[index].env)
        spec = layers[-1].spec
        enforced = declared_limits(map(vars, layers), ["_max_episode_steps"])
        enforced = enforced or declared_limits([spec], ["max_episode_steps"])
        if enforced:
            return {WRAPPER: min(enforced.values())}
        return declared_limits([*layers, spec and spec.kwargs])

    def attributes(self, index: int) -> str:
        return wrappers.digest(self._all[index].env)

    def beginning(self, index: int) -> Beginning:
        return self._beginnings.get(index, Beginning(0, {}))

    def memory(self) -> int:
        return psutil.Process().memory_info().rss

    def render(self, index: int) -> Any:
        env = self._all[index].env
        env.unwrapped.render_mode = _PICTURE  # only now, so that training never draws
        with naming_extras("env: drawing it"):
            return env.render()

    def close(self) -> None:
        while self._all:
            self._all.pop().env.close()

    def _new(self, **arguments: Any) -> Any:
        with naming_extras("env: it"):
            env = self._make(**arguments)
        if any(cls.__module__.startswith("pettingzoo.") for cls in type(env).__mro__):
            from evosweep.simulators.table import Table

            env = Table(env, *self._of_a_seat)
            self.game = env.name
        env, self.left_out = wrappers.without_normalizers(env)
        return env

    def _find_mask(
        self, env: Any, info: Mapping[str, Any]
    ) -> Callable[[Any, Any], np.ndarray] | None:
        """Gymnasium's own tasks give it in the info, and those for MaskablePPO by a method."""
        is_observed = isinstance(self.observation_space, Mapping) and MASK in self.observation_space
        if is_observed or all(isinstance(x, Box) for x in rows.arrays(self.action_space)):
            return None
        if env.has_wrapper_attr("action_masks"):
            return lambda env, info: flat_mask(env.get_wrapper_attr("action_masks")())
        return _mask_in if MASK in info else None

    def _observations(self, indices: Sequence[int], obs: Sequence[Any], infos: Any) -> np.ndarray:
        if self._mask_of:
            masks = map(self._mask_of, (self._all[i].env for i in indices), infos)
            obs = list(map(with_mask, obs, masks))
        space = self.observation_space
        observed: np.ndarray = rows.to_rows(space, rows.stack(space, obs), len(obs))
        return observed


def _reset(instance: Instance, seed: int, values: Parameters) -> tuple[Any, Any]:
    result = instance.reset(seed, values)
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping)):
        raise InputError("env: reset must return obs, info.")
    return result


def _with_one_reward(result: Sequence[Any]) -> Sequence[Any]:
    """The parts of a vector, as in MO-Gymnasium, become metrics, and their sum the reward."""
    parts = np.asarray(result[1])
    if parts.ndim != 1 or parts.size < 2 or parts.dtype.kind not in "biuf":
        return result
    return result[0], parts.sum(), *result[2:4], {**result[4], **objectives(parts)}


def _outcome(each: Sequence[Sequence[Any]]) -> np.ndarray:
    try:
        return np.array(each, np.float32).reshape(len(each), 3)
    except (TypeError, ValueError):
        try:  # some are arrays of one number, and some are plain
            return np.array([[np.asarray(x, float).item() for x in row] for row in each], "f4")
        except (TypeError, ValueError):
            raise InputError(
                f"env: step must give reward, terminated and truncated as one value each, not "
                f"{each[0]!r:.200}."
            ) from None


def _mask_in(env: Any, info: Mapping[str, Any]) -> np.ndarray:
    if MASK not in info:
        raise InputError(f"env: reset gives info[{MASK!r}], so every step must, the last one too.")
    return flat_mask(info[MASK])


def _metrics(infos: Sequence[Mapping[str, Any]]) -> dict[str, np.ndarray]:
    """A step that does not report a metric counts as 0."""
    if not any(infos):
        return {}
    columns: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(len(infos), np.float32))
    for row, info in enumerate(infos):
        for name, value in _numbers(info):
            columns[name][row] = value
    return dict(columns)


def _numbers(info: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in info.items():
        if key in _NO_METRICS:
            continue
        if isinstance(value, _NUMBERS):
            yield f"{prefix}{key}", value
        elif isinstance(value, Mapping):
            yield from _numbers(value, f"{prefix}{key}/")
        elif isinstance(value, np.ndarray) and value.size == 1 and value.dtype.kind in "biuf":
            yield f"{prefix}{key}", value.item()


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
        self._actions = spec.action_space
        limit = spec.config.max_episode_steps
        self._limits = {WRAPPER: limit} if limit < np.iinfo(np.int32).max else {}
        self.can_render, self.left_out = True, tuple[str, ...]()
        self.game: str | None = None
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

    def parameters(self) -> Parameters:
        return {}

    def reset(
        self, indices: Sequence[int], seeds: Sequence[int], parameters: Sequence[Parameters] = ()
    ) -> np.ndarray:
        obs = np.empty((len(indices), rows.width(self.observation_space)), np.float32)
        for places, (observed, _) in self._each(indices, lambda pool, ids, _: pool.reset(ids)):
            obs[places] = rows.to_rows(self.observation_space, observed, len(places))
        return obs

    def step(self, indices: Sequence[int], actions: np.ndarray) -> Stepped:
        def step(pool: Any, ids: np.ndarray, places: np.ndarray) -> Any:
            batch = rows.from_rows(self.action_space, actions[places])
            return pool.step(rows.as_declared(self.action_space, self._actions, batch), ids)

        obs = np.empty((len(indices), rows.width(self.observation_space)), np.float32)
        outcome, metrics = np.empty((3, len(indices)), np.float32), dict[str, np.ndarray]()
        for places, (observed, *numbers, info) in self._each(indices, step):
            obs[places] = rows.to_rows(self.observation_space, observed, len(places))
            outcome[:, places] = numbers
            for name, values in flatten(info, "/").items():
                if name not in _ENVPOOL_BOOKKEEPING and values.ndim == 1:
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
