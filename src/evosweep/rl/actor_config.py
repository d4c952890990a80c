"""The settings that every reinforcement learner has for its actor."""

from evosweep.core.env import Env
from evosweep.rl.actor import Actor, Head
from evosweep.rl.networks import Architecture


class ActorConfig(Architecture):
    normalize_observations: bool

    def actor(self, head: Head, env: Env, memory_size: int = 0) -> Actor:
        architecture = Architecture(
            **{name: getattr(self, name) for name in Architecture.model_fields}
        )
        spaces = env.observation_space, env.action_space
        return Actor(head, architecture, *spaces, self.normalize_observations, memory_size)
