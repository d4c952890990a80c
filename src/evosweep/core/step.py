"""What an environment's `step` gives."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import jax


class _Transition(NamedTuple):
    obs: Any
    reward: Any
    terminated: Any
    truncated: Any = False


class Step(_Transition):
    """What one action led to. It unpacks into its first four attributes.

    Attributes:
        obs: The true next observation, at an episode's end too.
        reward: The task's own reward.
        terminated: The episode reached an end of its own: nothing follows.
        truncated: It was cut short: learners bootstrap from `obs`.
        info: Scalars by name. They are recorded as metrics, and can be selected on or added to
            the training reward.

    Examples:
        >>> step = evosweep.Step(obs=0.5, reward=1.0, terminated=True, info={"arrived": True})
        >>> obs, reward, terminated, truncated = step
        >>> step.info["arrived"]
        True
    """

    info: Mapping[str, Any] = {}

    def __new__(
        cls,
        obs: Any,
        reward: Any,
        terminated: Any,
        truncated: Any = False,
        info: Mapping[str, Any] | None = None,
    ) -> Self:
        step = super().__new__(cls, obs, reward, terminated, truncated)
        step.info = {} if info is None else info
        return step

    def _replace(self, **changes: Any) -> Self:
        return type(self)(**{**self._asdict(), "info": self.info, **changes})

    def __repr__(self) -> str:
        return super().__repr__()[:-1] + (f", info={self.info!r})" if self.info else ")")


def _with_names(step: Step) -> tuple[list[tuple[Any, Any]], None]:
    names = *step._fields, "info"
    return [(jax.tree_util.GetAttrKey(name), getattr(step, name)) for name in names], None


# As a plain named tuple, it would lose its info in `jit` and `vmap`.
jax.tree_util.register_pytree_with_keys(Step, _with_names, lambda _, parts: Step(*parts))
