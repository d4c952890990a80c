"""The data orders the exchanges between devices, since an executable from disk no longer does."""

import re
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import serialize_executable
from jax.experimental.compilation_cache.compilation_cache import reset_cache
from jax.sharding import Mesh
from jax.sharding import PartitionSpec as P
from tiny import LEARNERS, first_state, inputs_for, job_of, slow_if, tiny, values

from evosweep.core.axes import POP, after

_COMPUTATION = re.compile(r"^(?:ENTRY )?%(\S+) [^\n]*\{\n(.*?)^\}", re.MULTILINE | re.DOTALL)
_NAME = re.compile(r"%([\w.-]+)")
_EXCHANGE = re.compile(r" (all-gather|all-reduce|all-to-all|collective-\w+|reduce-scatter)\(")


def unordered(hlo):
    """Pairs of a compiled program's instructions that exchange data, and may do so in any order.

    A loop, branch or call counts as one exchange if it holds any. Plain exchanges keep their order.
    """
    exchanging = set()
    for computation, body in _COMPUTATION.findall(hlo):  # each before those that call it
        upstream, plain, nested = {}, set(), set()
        for line in body.splitlines():
            name, *used = _NAME.findall(line.partition(" metadata=")[0])
            upstream[name] = frozenset().union(*(upstream.get(x, ()) for x in used))
            is_nested = not exchanging.isdisjoint(used)
            if is_nested or _EXCHANGE.search(line):
                earlier = nested | plain if is_nested else nested
                yield from ((other, name) for other in sorted(earlier - upstream[name]))
                (nested if is_nested else plain).add(name)
                upstream[name] |= {name}
                exchanging.add(computation)


def compiled_generation(overrides):
    job = job_of(overrides)
    given = inputs_for(1, np.arange(job.plan.population, dtype="i4"), values(job))
    return job, job.population.programs.generation.lower(job.abstract_state, given).compile(), given


@pytest.mark.parametrize("tied", [False, True])
def test_after_puts_a_loop_behind_an_exchange_and_changes_no_value(tied):
    gather = partial(jax.lax.all_gather, axis_name=POP, tiled=True)

    def both(first, second):
        earlier = gather(first), jax.random.key(0), jnp.zeros(0)
        second = after(earlier, second) if tied else second
        return earlier[0], jax.lax.fori_loop(
            0, 3, lambda _, x: gather(x).sum(keepdims=True), second
        )

    mesh, arguments = Mesh(jax.devices()[:2], (POP,)), (np.array([np.nan, 0]), np.array([1, 2]))
    sharded = jax.shard_map(both, mesh=mesh, in_specs=P(POP), out_specs=P(), check_vma=False)
    compiled = jax.jit(sharded).lower(*arguments).compile()
    assert len(list(unordered(compiled.as_text()))) == (not tied)
    assert compiled(*arguments)[1].tolist() == [12]


LAYOUTS = {
    "two devices": "population=2 devices=2 steps_per_generation=1",
    "a ring": "population=4 devices=4",
    "shared members": "population=2 devices=4 devices_per_member=2",
    "one member": "population=1 scheduler=random devices=4 devices_per_member=4",
}
CASES = [f"{learner}, {layout}" for learner in LEARNERS for layout in LAYOUTS]
QUICK = ("ppo, two devices",)


@pytest.mark.parametrize("case", slow_if(CASES, *(set(CASES) - set(QUICK))))
def test_a_generation_has_no_exchanges_that_could_overtake_each_other(case):
    learner, layout = case.split(", ")
    settings = "fitness_episodes=8", "fitness_rounds=2", *LAYOUTS[layout].split()
    _, compiled, _ = compiled_generation(tiny(learner, *settings))
    assert list(unordered(compiled.as_text())) == []


@pytest.fixture
def without_cache():
    """A program that has come from the cache loses its kernels if it is stored again."""
    jax.config.update("jax_enable_compilation_cache", False)
    reset_cache()
    yield
    jax.config.update("jax_enable_compilation_cache", True)
    reset_cache()


@pytest.mark.slow
def test_a_generation_from_disk_gives_every_device_the_same_outcome_every_time(without_cache):
    job, compiled, given = compiled_generation(
        ["scheduler=pbt", "population=2", "steps_per_generation=1"]
    )
    stored = serialize_executable.serialize(compiled)
    loaded = serialize_executable.deserialize_and_load(*stored, execution_devices=jax.devices()[:2])

    def outcomes():
        _, outcome = loaded(first_state(job, given.hp), given)
        shards = zip(*(x.addressable_shards for x in jax.tree.leaves(outcome)), strict=True)
        return {b"".join(np.asarray(x.data).tobytes() for x in device) for device in shards}

    assert len(set().union(*(outcomes() for _ in range(500)))) == 1
