"""The settings that every reinforcement learner has for its actor."""

from evosweep.core.env import Env
from evosweep.rl.actor import Actor, Head
from evosweep.rl.networks import Architecture
from evosweep.rl.spaces import kind_of


class ActorConfig(Architecture):
    normalize_observations: bool

    def actor(self, head: Head, env: Env, memory_size: int = 0) -> Actor:
        """Args:
        head: A policy with no continuous action is categorical, unless its outputs are values.
        """
        if head != "q_values" and not kind_of(env.action_space).dimensions:
            head = "categorical"
        architecture = Architecture(
            **{name: getattr(self, name) for name in Architecture.model_fields}
        )
        spaces = env.observation_space, env.action_space
        return Actor(head, architecture, *spaces, self.normalize_observations, memory_size)
