"""A Gymnasium environment's own parameters, which may differ from one episode to the next.

An argument of the function that makes the environment changes only by making it anew, since
other values may have been derived from it. Any other number is an attribute, set before the reset.
"""

import functools
import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from evosweep.core.variation import Parameters, changed_arguments, parameters_among
from evosweep.plugins.factory import all_arguments
from evosweep.simulators import resets, wrappers


class Instance:
    """One environment, with the values that it was last given.

    Args:
        new: Makes an environment, with any arguments that are to differ.
        arguments: Gives all of them. It is called only if a parameter varies.
    """

    def __init__(self, new: Callable[..., Any], arguments: Callable[[], Mapping[str, Any]]) -> None:
        self.env, self._new, self._arguments = new(), new, arguments
        self._made_with: Parameters = {}
        self._replaced: dict[str, Any] = {}  # the attributes as they were made

    def parameters(self) -> dict[str, float]:
        """All that could vary."""
        attributes = {name: self.env.get_wrapper_attr(name) for name in _settable(self.env)}
        return parameters_among(attributes | dict(self._arguments()))

    def reset(self, seed: int, values: Parameters) -> Any:
        """What is not among the values is as in the task itself."""
        attributes = self._give(values) if values or self._made_with or self._replaced else {}
        result = resets.reset(self.env, seed)
        for name, value in attributes.items():
            if self.env.get_wrapper_attr(name) != value:
                raise ValueError(f"its reset overwrites {name}, so that cannot be set")
        return result

    def _give(self, values: Parameters) -> Parameters:
        """Returns those that are attributes, as they read now."""
        arguments = self._arguments()
        own = parameters_among(arguments)
        made_with = {name: x for name, x in values.items() if own.get(name, x) != x}
        if made_with != self._made_with:
            self.env.close()  # first, since it may hold a licence
            self.env = self._new(**changed_arguments(arguments, made_with))
            self._made_with, self._replaced = made_with, {}
        attributes = {name: x for name, x in values.items() if name not in own}
        for name in attributes.keys() - self._replaced.keys():
            self._replaced[name] = self.env.get_wrapper_attr(name)
        for name, value in (self._replaced | attributes).items():
            self.env.set_wrapper_attr(name, value)
        return {name: self.env.get_wrapper_attr(name) for name in attributes}


def arguments_of(make: Callable[..., Any]) -> dict[str, Any]:
    """Its defaults and what is bound to it. For a registered name, those of its entry point."""
    import gymnasium
    from gymnasium.envs.registration import load_env_creator

    if not (isinstance(make, functools.partial) and make.func is gymnasium.make):
        return all_arguments(make)
    spec = make.args[0]
    maker = spec.entry_point if callable(spec.entry_point) else load_env_creator(spec.entry_point)
    its_own = inspect.signature(gymnasium.make).parameters
    given = {name: x for name, x in make.keywords.items() if name not in its_own}
    return all_arguments(maker, spec.kwargs | given)


def _settable(env: Any) -> Iterator[str]:
    """The public attributes of the environment, and of wrappers that are the user's."""
    for layer in wrappers.layers(env):
        classes = [cls for cls in type(layer).__mro__ if wrappers.is_users(cls)]
        for holder in [layer, *classes] if classes or layer is env.unwrapped else []:
            for name, x in vars(holder).items():
                is_settable = x.fset if isinstance(x, property) else isinstance(x, int | float)
                if is_settable and not name.startswith("_"):
                    yield name
