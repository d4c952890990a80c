"""EnvPool's environments, which are written in C++ and step in batches."""

from functools import partial

from evosweep.core.arguments import Arguments
from evosweep.core.env import Env
from evosweep.core.errors import InputError
from evosweep.envs import EnvConfig, as_in_defaults, import_suite, spelled_as_in
from evosweep.envs.gymnasium import simulated
from evosweep.simulators.instances import EnvPoolInstances
from evosweep.simulators.source import SimulatorSettings, Source

_OURS = ("num_envs", "batch_size", "num_threads", "seed", "env_seed", "max_episode_steps")


class Config(SimulatorSettings, EnvConfig):
    no_parameters = "EnvPool fixes them when it makes a pool. Use env=gymnasium."

    params: Arguments = Arguments()

    def resolved(self) -> "Config":
        envpool = import_suite("envpool", "envpool")
        name = spelled_as_in(envpool.list_all_envs(), self.name, "EnvPool")
        defaults = envpool.make_spec(name).config._asdict()
        if defaults["max_num_players"] > 1:
            raise InputError(f"env.name: {name} has several players, and evosweep trains one.")
        settable = {key: value for key, value in defaults.items() if key not in _OURS}
        params = as_in_defaults(self.params, settable, name)
        return self.model_copy(update={"name": name, "params": params})


def build(config: Config) -> Env:
    params = config.params | ({"max_episode_steps": config.max_steps} if config.max_steps else {})
    make = partial(EnvPoolInstances, config.name, params, config.observed)
    return simulated(Source(make, {}, config, may_share_state=False), config)
