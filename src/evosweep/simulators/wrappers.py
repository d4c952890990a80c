"""What outlasts an episode in a Gymnasium environment and its wrappers.

Wrappers that normalize by running statistics are taken out. Each instance would have statistics of
its own, which no policy could take along, and returns would not be the task's. The learners
normalize too, and store their statistics with the policy.

All else is only watched. A curriculum that begins with the thousandth episode shows in no short
trial, but its counter does. One that counts successes shows only in training, in the numbers with
which episodes begin.
"""

import collections
import contextlib
import hashlib
import inspect
import itertools
import numbers
import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

_STATISTIC = re.compile(r"(^|_)(mean|var|variance|std|m2)($|_)", re.IGNORECASE)
_OBS, _REWARD = "obs", "reward"

_DEPTH, _ITEMS = 6, 200


def layers(env: Any) -> list[Any]:
    """The wrappers from the outermost in, and then the environment itself."""
    import gymnasium

    return [env, *layers(env.env)] if isinstance(env, gymnasium.Wrapper) else [env]


def without_normalizers(env: Any) -> tuple[Any, tuple[str, ...]]:
    """The environment without them and what depends on their units, and the names of all those."""
    import gymnasium

    *wrappers, inner = layers(env)
    normalized, left_out = set[str](), []
    for wrapper in reversed(wrappers):
        wrapper.env = inner
        own = _normalized_by(wrapper)
        normalized |= own
        scales = _REWARD in normalized and isinstance(wrapper, gymnasium.RewardWrapper)
        if own or scales or (_OBS in normalized and _only_clips(wrapper)):
            left_out.append(type(wrapper).__name__)
        else:
            inner = wrapper
    return inner, tuple(left_out)


def _normalized_by(wrapper: Any) -> set[str]:
    """What it changes by statistics that outlast an episode. It is tried on made-up steps."""
    import gymnasium

    inner, space = wrapper.env, wrapper.env.observation_space
    if not _statistics(wrapper) or wrapper.observation_space.shape != space.shape:
        return set()

    class MadeUp(gymnasium.Wrapper):
        def reset(self, **_: Any) -> Any:
            return _filled(space, 1), {}

        def step(self, action: Any) -> Any:
            count = next(counts)
            return _filled(space, count), 3.0 * count, False, False, {}

    counts, wrapper.env = iter(range(2, 99)), MadeUp(inner)
    try:
        wrapper.reset(seed=0)
        before = _statistics(wrapper)
        steps = [wrapper.step(wrapper.action_space.sample()) for _ in range(3)]
        wrapper.reset(seed=0)
    except Exception:  # it needs more of the environment than a normalizer does
        return set()
    finally:
        wrapper.env = inner
    if _statistics(wrapper) == before:
        return set()
    obs, reward = steps[-1][:2]
    changes = {_OBS: not _equal(obs, _filled(space, 4)), _REWARD: reward != 12}
    return {name for name, is_changed in changes.items() if is_changed}


def _statistics(wrapper: Any) -> list[bytes]:
    """Its means and variances, and those of the objects that it holds."""

    def within(holder: Any, depth: int) -> Iterator[bytes]:
        entries = holder if isinstance(holder, dict) else getattr(holder, "__dict__", {})
        for name, value in entries.items():
            if isinstance(value, float | int | np.ndarray | np.generic):
                if _STATISTIC.search(str(name)):
                    yield np.asarray(value).tobytes()
            elif depth and name != "env":
                yield from within(value, depth - 1)

    return list(within(wrapper, depth=2))


def _only_clips(wrapper: Any) -> bool:
    """Whether it leaves small observations as they are, and no others."""
    import gymnasium

    space = wrapper.env.observation_space
    if not (isinstance(wrapper, gymnasium.ObservationWrapper) and space.shape):
        return False
    if wrapper.observation_space.shape != space.shape:
        return False
    small, large = (np.full(space.shape, size, np.float32) for size in (0.5, 1e9))
    keeps_small = all(_equal(wrapper.observation(x.copy()), x) for x in (small, -small))
    return keeps_small and not _equal(wrapper.observation(large.copy()), large)


def _filled(space: Any, value: int) -> Any:
    parts = getattr(space, "spaces", None)
    if isinstance(parts, dict):
        return {name: _filled(part, value) for name, part in parts.items()}
    return np.full(space.shape or (), value, space.dtype)


def _equal(found: Any, expected: Any) -> bool:
    if isinstance(expected, dict):
        return all(_equal(found.get(name), part) for name, part in expected.items())
    return bool(np.array_equal(found, expected))


def digest(env: Any) -> str:
    """Of the attributes of an environment and its wrappers, and of their classes and modules.

    Of Gymnasium's own classes, only a function that a wrapper was given counts. What else they
    keep, such as episodes' statistics, has no say in a step.
    """
    seen, hashed = {id(layer): layer for layer in layers(env)}, hashlib.sha256()
    for layer in layers(env):
        classes = [vars(cls) for cls in type(layer).__mro__ if is_users(cls)]
        held = [vars(layer), *classes] if classes else [{"func": vars(layer).get("func")}]
        for content in _contents(list(map(_public, held)), _DEPTH, seen):
            hashed.update(content)
    return hashed.hexdigest()


def numbers_in(env: Any) -> dict[str, str]:
    """The attributes that are single numbers, as text. It is quick enough for every reset."""
    return {
        f"{depth}.{name}": repr(value)
        for depth, layer in enumerate(layers(env))
        if is_users(type(layer))
        for name, value in vars(layer).items()
        if isinstance(value, int | float | np.number)
    }


def is_users(cls: type) -> bool:
    return cls.__module__.partition(".")[0] not in ("gymnasium", "builtins", "typing", "abc")


def _outside(function: Any) -> Iterator[Any]:
    """The variables outside a function that it names."""
    yield from map(function.__globals__.get, function.__code__.co_names)
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # it has no value yet
            yield cell.cell_contents


def _public(attributes: Mapping[str, Any]) -> dict[str, Any]:
    return {name: x for name, x in attributes.items() if not name.startswith("__")}


def _contents(value: Any, depth: int, seen: dict[int, Any]) -> Iterator[bytes]:
    if isinstance(value, numbers.Number | str | bytes | np.generic | itertools.count | None):
        yield repr(value).encode()
    elif isinstance(value, np.ndarray):
        yield b"" if value.dtype.hasobject else value.tobytes()
    elif depth and id(value) not in seen:
        seen[id(value)] = value  # which keeps it alive, so that no other object gets its id
        parts = _parts(value)
        yield str(len(parts)).encode()
        for part in itertools.islice(parts, _ITEMS):
            yield from _contents(part, depth - 1, seen)


def _parts(value: Any) -> Any:
    if isinstance(value, dict):
        return value.values()
    if isinstance(value, list | tuple | set | collections.deque):
        return value
    if inspect.isfunction(value):
        return list(_outside(value))
    is_code = inspect.ismodule(value) or inspect.isclass(value) or inspect.isroutine(value)
    if is_code or not is_users(type(value)):
        return ()
    return getattr(value, "__dict__", {}).values()
