"""Finding out what a resolved config's code is and computes. `record/identity.py` compares that."""

import contextlib
import dataclasses
import hashlib
import re
from collections.abc import Callable, Mapping
from functools import cache, partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from evosweep.config.resolve import Resolved
from evosweep.config.schema import Config
from evosweep.core.axes import LOCAL, POP
from evosweep.core.game import RANDOM
from evosweep.core.learner import HyperValues, Learner, play, policies
from evosweep.core.space import decode
from evosweep.core.trees import is_key
from evosweep.core.variation import LEVEL
from evosweep.engine.devices import numerics
from evosweep.engine.hosted.check import trial
from evosweep.engine.hosted.pool import WorkerPool, place
from evosweep.envs._games import is_script
from evosweep.learners import trainer
from evosweep.plugins import sources, syntax
from evosweep.plugins.factory import Factory
from evosweep.record.identity import (
    CALLBACK,
    OWN_CALLBACK,
    OWN_SCHEDULER,
    PROGRAM,
    RESULTS,
    SOURCES,
    TRIAL,
    Code,
    computing_versions,
    digest,
    versions_of,
)
from evosweep.record.policy import policy_digest
from evosweep.run.prepare import learner_on, task_for
from evosweep.simulators.simulator import simulators_of
from evosweep.workers.shares import cores

# One without a result, such as `jax.debug.print`, changes nothing.
_PYTHON_CALLBACK = re.compile(r"= stablehlo\.custom_call @xla\w*_python_\w*callback")
_SYMBOL = r'@(?:"[^"]*"|[\w$.]+)'
_FUNCTION = re.compile(rf"^  func\.func \w+ ({_SYMBOL})(.*?)^  }}\n", re.MULTILINE | re.DOTALL)
_SIMULATOR = "a simulator"


def identify(resolved: Resolved) -> Code:
    """Traces one member, and tries out what cannot be traced. Mistakes in the code show here."""
    config, hp = resolved.config, _middle_of_the_space(resolved)
    if isinstance(config.learner, trainer.Config):
        python, results = ["a trainer"], _of_trainer(resolved, hp)
    else:
        python, results = _of_learner(resolved, hp)
    python += [OWN_SCHEDULER] * isinstance(config.scheduler, Factory)
    python += [OWN_CALLBACK] * (resolved.callback is not None)
    results["the learner's defaults"] = digest(config.learner.defaults())
    results["evosweep's own algorithm"] = str(RESULTS)

    files = _own_files(resolved, is_simulator=_SIMULATOR in python)
    libraries = versions_of(sources.imported_by(files))
    toolchain = digest([computing_versions(), numerics()])
    return Code(python, _sources(resolved, files), results, libraries, toolchain)


def factories(config: Config) -> dict[str, Factory]:
    """The user's own parts, each by the key at which the config notes its source."""
    parts = config.env, config.learner, getattr(config.learner, "trunk", None), config.scheduler
    return {k: part for k, part in zip(SOURCES, parts, strict=True) if isinstance(part, Factory)}


def _middle_of_the_space(resolved: Resolved) -> dict[str, Any]:
    space = resolved.scheduler.space
    middle = decode(space, np.full((1, len(space)), 0.5))
    values = resolved.constants | {name: values.tolist()[0] for name, values in middle.items()}
    return values | {LEVEL + name: 0.5 for name in resolved.config.curriculum}


# Source code


def _objects(resolved: Resolved) -> dict[str, Any]:
    """What was passed from Python."""
    parts = factories(resolved.config).items()
    objects = {key: part.given() for key, part in parts if part.is_object}
    return objects | ({CALLBACK: resolved.callback} if resolved.callback else {})


def _own_files(resolved: Resolved, is_simulator: bool) -> dict[str, Path]:
    """The script, the user's loaded modules, and those that their parts may import later."""
    config, objects = resolved.config, _objects(resolved).values()
    modules = [part.module for part in factories(config).values() if not part.is_object]
    modules += [module for thing in objects for module in syntax.modules_of(thing)]
    modules += filter(None, [config.env.imports()])
    if not (modules or objects or is_simulator):
        return {}
    files = sources.loaded_own_files() | sources.script_files()
    for module in set(modules) - {"__main__"}:
        files |= sources.own_files(module)
    return {name: file for name, file in files.items() if not sources.is_installed(file)}


def _sources(resolved: Resolved, files: Mapping[str, Path]) -> dict[str, str]:
    parts = factories(resolved.config).items()
    named = {key: syntax.of_files(part.files()) for key, part in parts if not part.is_object}
    passed = {
        key: syntax.of_callback(thing) if key == CALLBACK else syntax.of_object(thing)
        for key, thing in _objects(resolved).items()
    }
    modules = {_as_file(name, file): syntax.of_module(name, file) for name, file in files.items()}
    runs = (x for x in resolved.config.league.opponents if x != RANDOM and not is_script(x))
    opponents = {f"the opponent {x}": policy_digest(Path(x).expanduser()) for x in runs}
    return named | passed | opponents | dict(sorted(modules.items()))


def _as_file(module: str, file: Path) -> str:
    """Such as `tasks/maze.py`, wherever the project lies."""
    depth = module.count(".") + 1 + (file.name == "__init__.py")
    return "/".join(file.parts[-depth:])


# Code that JAX can trace


def _of_learner(resolved: Resolved, hp: Mapping[str, Any]) -> tuple[list[str], dict[str, str]]:
    config = resolved.config
    task = task_for(config)
    learner = learner_on(task, config)
    simulators = simulators_of(task)
    if simulators:
        trials = [simulator.description.trial for simulator in simulators]
        return [_SIMULATOR], {TRIAL: digest(trials)} if all(trials) else {}

    if config.init_policy:
        learner = _adopting_its_own(learner)
    member = partial(_one_step, learner, config.fitness_episodes // config.fitness_rounds)
    jitted, values = jax.jit(member), jax.tree.map(np.float32, dict(hp))
    program = jitted.trace(values).lower(lowering_platforms=("cpu",)).as_text()
    results = {PROGRAM: digest([digest_of_program(program), dict(learner.description)])}
    if not _PYTHON_CALLBACK.search(program):
        return [], results
    first, second = (_digest_of_arrays(jitted(values)) for _ in range(2))
    return ["a call of Python from JAX"], results | ({TRIAL: first} if first == second else {})


def digest_of_program(stablehlo: str) -> str:
    """A call counts as the function that it calls.

    The functions' names, and how many copies there are of each, depend on what JAX has cached.
    """
    bodies = dict(_FUNCTION.findall(stablehlo))

    @cache
    def of(symbol: str) -> str:
        if symbol not in bodies:
            return symbol
        return digest(re.sub(_SYMBOL, lambda call: of(call[0]), bodies[symbol]))

    return digest([_FUNCTION.sub("", stablehlo), of("@main")])


def _adopting_its_own(learner: Learner) -> Learner:
    """The config's digest stands for the weights of `init_policy`, which may have gone since."""

    def init(*arguments: Any) -> Any:
        state = learner.init(*arguments)
        return learner.adopt(state, learner.policy(state)) if learner.adopt else state

    return dataclasses.replace(learner, init=init)


def _one_step(learner: Learner, episodes: int, hp: HyperValues) -> Any:
    """All that a member does. A step takes gradients, so their rules are part of the program."""
    key = jax.random.key(0)
    shared = learner.init_pool(key)[:1] if learner.init_pool else ()
    first = jax.tree.map(jnp.asarray, learner.init(key, hp, *shared))
    if shared:
        state, pool, metrics = _alone(lambda: learner.step(key, first, hp, *shared, jnp.int32(0)))
        if learner.learn:
            state, learned = _alone(partial(learner.learn, key, state, hp, pool))
            metrics = metrics, learned, pool
    else:
        state, metrics = learner.step(key, first, hp)
    scores = [play(learner, key, policy, episodes) for policy in policies(learner, state)]
    return learner.inherit(state, first), state, metrics, scores


def _alone(step: Callable[[], Any]) -> Any:
    """Members that share a pool talk across named axes, of which a single one needs size 1."""
    on_device = jax.vmap(step, axis_name=LOCAL, axis_size=1)
    results = jax.vmap(on_device, axis_name=POP, axis_size=1)()
    return jax.tree.map(lambda x: x[0, 0], results)


def _digest_of_arrays(tree: Any) -> str:
    hashed = hashlib.sha256()
    for leaf in jax.tree.leaves(tree):
        hashed.update(np.asarray(jax.random.key_data(leaf) if is_key(leaf) else leaf).tobytes())
    return hashed.hexdigest()[:12]


# Trainers


def _of_trainer(resolved: Resolved, hp: Mapping[str, Any]) -> dict[str, str]:
    config = resolved.config
    assert isinstance(config.learner, trainer.Config)
    # One core each, since rounding follows the number of threads. No more than two workers start.
    placement = place(len(cores()), len(cores()), resolved.actors)
    workers = WorkerPool(trainer.parcel(config.learner), placement, config.trainer.timeout)
    with contextlib.closing(workers):
        return {
            f"{TRIAL}'s {name.removeprefix('the ')}": x for name, x in trial(workers, hp).items()
        }
