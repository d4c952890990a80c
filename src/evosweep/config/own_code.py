"""Telling runs apart by what the user's code computes, whatever its source says.

A global, a closure or a data file can change while no source does. For an object, the hash of its
computation is part of the fingerprint. For a factory that the config names, the fingerprint covers
the source, as stored runs need, and the manifest keeps the hash beside it.
"""

from collections.abc import Mapping
from typing import Any

import jax

from evosweep import envs
from evosweep.config.schema import Config
from evosweep.engine.devices import numerics
from evosweep.envs import custom as custom_env
from evosweep.envs import gymnasium
from evosweep.envs._task import scoring_env
from evosweep.learners import custom as custom_learner
from evosweep.learners import trainer
from evosweep.plugins import digests, inputs, reads
from evosweep.plugins.factory import Factory
from evosweep.record.identity import FILE
from evosweep.record.provenance import computing_versions
from evosweep.rl.actor_config import ActorConfig
from evosweep.rl.networks import Network
from evosweep.schedulers import custom as custom_scheduler


def computations(config: Config) -> dict[str, str]:
    """A hash for each section that holds code of the user's."""
    hashes, env = {}, None
    if isinstance(config.env, custom_env.Config):
        hashes["env"] = custom_env.computation(env := envs.build_env(config.env))
        if config.scoring.params:
            scored_on = scoring_env(config.env, env, config.scoring.params)
            hashes["scoring"] = custom_env.computation(scored_on)
    if isinstance(config.env, gymnasium.Config) and gymnasium.own_code(config.env):
        hashes["env"] = custom_env.computation(env := envs.build_env(config.env))
    if isinstance(config.learner, custom_learner.Config):
        env = env or (envs.build_env(config.env) if config.learner.uses_env() else None)
        hashes["learner"] = custom_learner.computation(config.learner, env)
    if isinstance(config.learner, trainer.Config):
        hashes["learner"] = trainer.computation(config.learner)
    if isinstance(config.learner, ActorConfig) and config.learner.trunk:
        actor = config.learner.actor("gaussian", env or envs.build_env(config.env))
        hashes["network"] = _of_network(actor.network)
    if isinstance(config.scheduler, custom_scheduler.Config):
        searched = config.space, config.population
        hashes["scheduler"] = custom_scheduler.computation(config.scheduler, *searched)
    return hashes


def _of_network(network: Network) -> str:
    obs = jax.ShapeDtypeStruct(network.input_shape, "float32")
    key = jax.eval_shape(jax.random.key, 0)
    return digests.of_traced(lambda key, obs: network.apply(network.init(key), obs), key, obs)


def with_object_sources(config: Config, hashes: Mapping[str, str]) -> Config:
    parts = {name: getattr(config, name) for name in hashes.keys() - {"network", "scoring"}}
    return config.model_copy(
        update={
            name: part.model_copy(update={"source": hashes[name]})
            for name, part in parts.items()
            if isinstance(part, Factory) and part.is_object
        }
    )


def for_manifest(hashes: Mapping[str, str], config: Config) -> dict[str, str]:
    """Other libraries or another processor can trace the same code to another program."""
    files = {FILE + path: digest for path, digest in reads.noted().items()}
    toolchain = digests.of_value([computing_versions(), numerics()])
    return (
        {**hashes, **inputs.code_digests(config), **files, "toolchain": toolchain} if hashes else {}
    )


def comparable(manifest: Mapping[str, Any], now: Mapping[str, str]) -> bool:
    return manifest.get("computations", {}).get("toolchain") == now.get("toolchain")


def changed_sections(manifest: Mapping[str, Any], now: Mapping[str, str]) -> list[str]:
    """Those whose code is known to compute something else than it did for that run."""
    then = manifest.get("computations", {})
    if not comparable(manifest, now):
        then = {name: digest for name, digest in then.items() if name.startswith(FILE)}
    return [name for name, digest in now.items() if then.get(name, digest) != digest]
