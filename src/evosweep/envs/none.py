"""What a run records as its environment when its learner takes none."""

from evosweep.core.env import Env
from evosweep.core.errors import InputError
from evosweep.envs import EnvConfig

Config = EnvConfig

NO_ENV = Config(suite="none", name="none", find_jax_images=False)


def build(config: Config) -> Env:
    raise InputError("env: an environment is needed, and this config has none.")
