"""A simulator as functions of one episode, which JAX can trace and map."""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from evosweep.core.env import Env
from evosweep.core.errors import InputError
from evosweep.core.step import Step
from evosweep.core.trees import select
from evosweep.core.variation import OWN_VALUES, Parameters
from evosweep.rl.frames import info_of_repeats
from evosweep.simulators import Beginning, requests, rows
from evosweep.simulators.cache import MISSED, NO_HANDLE, OUTCOME, Repeats, Usage
from evosweep.simulators.callback import Callbacks
from evosweep.simulators.pool import Pool
from evosweep.simulators.probe import Description, probing
from evosweep.simulators.requests import (
    CHUNK,
    NAME_WORDS,
    NO_WORKER,
    History,
    Position,
    as_one_batch,
    in_batches,
)
from evosweep.simulators.source import Source
from evosweep.workers.shares import cores

_WORTH_A_WORKER = 8e-6  # seconds for a step. Below that, sending it takes longer than taking it.
_USUAL_PROCESSES = 32  # for instances that need one each
_NEEDS_WORKERS = (
    "env.workers: instances of this simulator disturb each other within a process, and this run "
    "needs several at once. Leave env.workers at auto, with a factory that can be pickled."
)


class Simulator:
    """Compiled code cannot raise. After a failure every episode ends at once, and `checked` raises.

    Attributes:
        replays: Whether a seed and the actions bring an instance to where an episode stood.
        max_steps: The most actions in an episode. The argument counts the simulator's own steps.
    """

    def __init__(
        self, source: Source, description: Description, max_steps: int, action_repeat: int = 1
    ) -> None:
        self._source, self.description = source, description
        self.max_steps = -(-max_steps // action_repeat)
        self._repeats = Repeats(action_repeat, max_steps - (self.max_steps - 1) * action_repeat)
        self.replays = description.replays
        self.history = History()
        self.metrics = sorted(description.metrics | set(source.settings.metrics))
        self._obs_width = rows.width(description.observation_space)
        self._failure: BaseException | None = None
        self._training_envs, self._callbacks = 0, Callbacks()
        self.pool = self._new_pool(devices=1, parts=1)

    # Its own parameters

    def parameters(self) -> Parameters:
        """Those that can vary, as it is made."""
        settings = self._source.settings
        found, key = settings.trials.found, f"the parameters of {settings.key}"
        if key not in found:
            with probing(self._source) as ask:
                found[key] = ask("env", "parameters")
        return dict(found[key])

    def try_parameters(self, trials: Sequence[tuple[str, Parameters]]) -> list[bool]:
        """Whether each set of values changes a short play. An error names the key beside it."""
        with probing(self._source) as ask:
            return [ask(key, "plays_otherwise", values) for key, values in trials]

    # Running

    def plan(self, training_envs: int, devices: int, parts: int) -> None:
        """Call it before tracing.

        Args:
            training_envs: How many episodes go on from one generation to the next.
            parts: How many simulators share the limits on instances and memory.
        """
        self.close()
        self._training_envs = training_envs
        self.pool = self._new_pool(devices, parts)
        room = self._room(devices, for_training=False)
        if room is not None and room < 1:
            if self.description.shares_state and not self.pool.apart:
                raise InputError(_NEEDS_WORKERS)
            each = math.ceil(training_envs / max(devices, self.pool.count)) + 1
            raise InputError(
                f"env.instances: this simulator does not repeat an episode from its seed, so each "
                f"of the {training_envs} training environments needs an instance of its own, and "
                f"scoring more. Allow {parts * each * max(devices, self.pool.count)}, or lower "
                f"population or learner.num_envs."
            )

    @contextlib.contextmanager
    def checked(self) -> Iterator[None]:
        """Raises what went wrong in the body, which must wait for its compiled code to finish."""
        try:
            yield
        finally:
            if self._failure:
                raise self._failure

    def release(self, only_idle: bool) -> list[Usage]:
        """Frees all instances, or those whose episodes have not moved since the last call."""
        return self.pool.ask_all("release", only_idle)

    def beginnings(self) -> list[Beginning]:
        """Those of every instance's latest episode, for `begins_as` after a resume."""
        return [each for some in self.pool.ask_all("beginnings") for each in some]

    def begins_as(self, then: Beginning) -> bool:
        """Whether a new instance begins that episode as one did that had played many."""
        now = self.pool.ask_one(0, "begin_once", then.seed, then.parameters).numbers
        return all(
            now.get(k) == x or k in self.description.scratch for k, x in then.numbers.items()
        )

    def can_rejoin(self, positions: Position) -> bool:
        """Whether a replay brings back every one of a batch of episodes, given in NumPy."""
        workers = self.pool.assign(positions.worker, 0, 1)
        going_on = ~positions.has_ended
        handles = requests.rejoin(
            self.pool, self.history, positions._replace(worker=workers), going_on
        )
        self.release(only_idle=False)
        return not (going_on & (handles == MISSED)).any()

    def close(self) -> None:
        self.pool.close()

    @property
    def _replayable(self) -> History | None:
        return self.history if self.replays else None

    def _new_pool(self, devices: int, parts: int) -> Pool:
        settings = self._source.settings
        instances = settings.instances and settings.instances // parts
        if instances == 0:
            raise InputError("env.instances: with scoring.params, at least 2 are needed.")
        has_workers = self._source.parcel() is not None
        memory = settings.memory_gb and settings.memory_gb * 2**30 / parts
        pool = partial(Pool, self._source, self.metrics, self._repeats)
        if self.description.shares_state:
            if not has_workers and parts > 1:
                raise InputError(_NEEDS_WORKERS)
            lasting = 0 if self.replays else self._training_envs + 2 * devices
            most = (instances or max(_USUAL_PROCESSES, lasting)) if has_workers else 1
            return pool(0, most, memory, apart=has_workers)
        count = settings.workers
        if count == "auto":
            seconds = self._repeats.usual * self.description.step_seconds
            is_slow = seconds > _WORTH_A_WORKER and len(cores()) > 1
            # In one process, the devices would race for instances that differ from each other.
            needs_workers = settings.timeout or settings.memory_gb or not self.replays
            count = len(cores()) if has_workers and (is_slow or needs_workers) else 0
        return pool(min(count, instances or count), instances, memory)

    def _room(self, devices: int, for_training: bool) -> int | None:
        room = self.pool.room(devices)
        if room is None or for_training or self.replays:
            return room
        return room - math.ceil(self._training_envs / devices)

    # Traced

    def reset(self, key: jax.Array, values: Parameters = OWN_VALUES) -> tuple[Position, Any]:
        """It holds no instance, so a start that is thrown away costs none."""
        return self._start(key, self._blank(values), jnp.array(True), values, hold=False)

    def begin(self, key: jax.Array, values: Parameters = OWN_VALUES) -> tuple[Position, Any]:
        """`reset`, for an episode that is played at once."""
        return self.restart(key, self._blank(values), jnp.array(True), values)

    def restart(
        self, key: jax.Array, at: Position, where: jax.Array, values: Parameters = OWN_VALUES
    ) -> tuple[Position, Any]:
        """Begins an episode in place of this one, but only if `where`."""
        return self._start(key, at, where, values, hold=True)

    def step(self, key: jax.Array, at: Position, action: Any) -> tuple[Position, Step]:
        """A step after an episode's end changes nothing, earns nothing and terminates."""
        batch = jax.tree.map(lambda x: jnp.asarray(x)[None], action)
        action = rows.to_rows(self.description.action_space, batch, 1, jnp)[0]

        def step(at: Position, where: np.ndarray, results: np.ndarray, actions: np.ndarray) -> Any:
            return requests.step(
                self.pool, self._replayable, at, where, results, actions, self.max_steps
            )

        width = self._obs_width + OUTCOME + self._repeats.columns(len(self.metrics))
        after, results = self._ask("step", step, at, ~at.has_ended, width, action)
        idle = jnp.concatenate([at.obs, jnp.zeros(width - self._obs_width, "f4").at[1].set(1)])
        results = jnp.where(at.has_ended, idle, results)
        obs, outcome, metrics = jnp.split(results, [self._obs_width, self._obs_width + OUTCOME])
        after = after._replace(
            length=at.length + 1,
            actions=at.actions.at[at.length % CHUNK].set(action),
            obs=obs,
            earned=at.earned + outcome[0],
            has_ended=after.ticket <= NO_HANDLE,
        )
        reward, terminated, truncated = outcome[0], outcome[1] != 0, outcome[2] != 0
        info = self._info(metrics)
        return after, Step(self._observation(obs), reward, terminated, truncated, info)

    def rejoin(self, at: Position) -> tuple[Position, jax.Array]:
        """Brings an instance to the position if none is there, and says whether that failed."""

        def rejoin(at: Position, where: np.ndarray, unused: np.ndarray) -> Any:
            return at._replace(
                ticket=requests.rejoin(self.pool, self._replayable, at, where)
            ), unused

        after, _ = self._ask("rejoin", rejoin, at, ~at.has_ended, width=1)
        return after, after.ticket <= NO_HANDLE

    def in_batches(self, play: Callable[..., Any], for_training: bool) -> Callable[..., Any]:
        """A function that uses one instance, of which `vmap` runs as many at once as there are."""
        room = self._room(_device()[1], for_training)
        return play if room is None and for_training else in_batches(play, room and max(room, 1))

    def render(self, at: Position) -> Any:
        """The episode that has moved last, which is all that a film needs."""
        return self.pool.ask_one(int(at.worker), "render_latest")

    def _blank(self, values: Parameters) -> Position:
        actions = jnp.zeros((CHUNK, rows.width(self.description.action_space)), "f4")
        zero, obs = jnp.int32(0), jnp.zeros(self._obs_width, jnp.float32)
        ended, nowhere = jnp.array(True), (jnp.int32(NO_WORKER), jnp.int32(NO_HANDLE))
        earlier = jnp.zeros(NAME_WORDS, jnp.uint32)
        return Position(zero, zero, actions, obs, ended, *nowhere, earlier, jnp.float32(0), values)

    def _start(
        self, key: jax.Array, at: Position, where: jax.Array, values: Parameters, hold: bool
    ) -> tuple[Position, Any]:
        def start(at: Position, where: np.ndarray, obs: np.ndarray) -> Any:
            return requests.start(self.pool, at, where, obs, hold)

        seed = (jax.random.bits(key, (), jnp.uint32) >> 1).astype(jnp.int32)
        at = at._replace(
            seed=jnp.where(where, seed, at.seed),
            length=jnp.where(where, 0, at.length),
            earlier=jnp.where(where, 0, at.earlier),
            earned=jnp.where(where, 0, at.earned),
            parameters=select(where, values, at.parameters),
        )
        after, obs = self._ask(f"start, {hold=}", start, at, where, self._obs_width)
        after = after._replace(obs=jnp.where(where, obs, at.obs), has_ended=at.has_ended & ~where)
        return after, self._observation(after.obs)

    def observed_dtypes(self) -> Iterator[np.dtype]:
        """For each array of an observation, the declared one if its trial bore that out."""
        seen, first = np.concatenate([self.description.obs, self.description.next_obs]), 0
        for space in rows.arrays(self.description.observation_space):
            values = seen[:, first : first + rows.width(space)]
            declared, first = getattr(space, "dtype", seen.dtype), first + rows.width(space)
            with np.errstate(invalid="ignore", over="ignore"):
                fits = (values.astype(declared) == values).all(where=np.isfinite(values))
            yield declared if fits else seen.dtype

    def _info(self, row: jax.Array) -> dict[str, Any]:
        if self._repeats.usual == 1:
            return dict(zip(self.metrics, row, strict=True))
        each = row[:-1].reshape(self._repeats.usual, len(self.metrics)).T
        return info_of_repeats(dict(zip(self.metrics, each, strict=True)), row[-1].astype("i4"))

    def _observation(self, row: jax.Array) -> Any:
        batch = rows.from_rows(self.description.observation_space, row[None])
        return jax.tree.map(lambda x: x[0], batch)

    def _ask(
        self,
        name: str,
        request: Callable[..., Any],
        at: Position,
        where: jax.Array,
        width: int,
        *more: Any,
    ) -> tuple[Position, jax.Array]:
        """The position with its new handle, and the row that the request fills in over NaN."""
        device, devices = _device()

        def answer(
            device: np.ndarray, at: Position, where: np.ndarray, *more: Any
        ) -> Sequence[Any]:
            results = np.full((len(where), width), np.nan, np.float32)
            after = at._replace(ticket=np.full(len(where), MISSED, np.int32))
            try:
                if not self._failure:
                    workers = self.pool.assign(at.worker, int(device[0]), devices)
                    after, results = request(at._replace(worker=workers), where, results, *more)
            except BaseException as error:
                self._failure = self._failure or error
            return after.worker.astype(np.int32, copy=False), after.ticket, after.earlier, results

        def ask_all(device: jax.Array, at: Position, where: jax.Array, *more: Any) -> list[Any]:
            nothing = jnp.full((len(where), width), jnp.nan, jnp.float32)
            unchanged = [at.worker, at.ticket, at.earlier, nothing]
            like = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in unchanged]
            call = partial(self._callbacks.call, f"{name} on {devices}", answer, like)
            ask = partial(call, device, at, where, *more)
            return list(jax.lax.cond(where.any(), ask, lambda: unchanged))

        worker, handle, earlier, results = as_one_batch(ask_all)(device, at, where, *more)
        return at._replace(worker=worker, ticket=handle, earlier=earlier), results


def simulators_of(env: Env | None) -> list[Simulator]:
    """Those of an environment, or of a task and the one that it is scored on."""
    found = (getattr(each, "simulator", None) for each in (env, getattr(env, "scored_on", None)))
    return list(dict.fromkeys(filter(None, found)))


@contextlib.contextmanager
def checking(simulators: Sequence[Simulator]) -> Iterator[None]:
    """Raises what went wrong in any of them during the body."""
    with contextlib.ExitStack() as stack:
        for simulator in simulators:
            stack.enter_context(simulator.checked())
        yield


@contextlib.contextmanager
def using(env: Env | None) -> Iterator[None]:
    """Likewise for an environment's, and then ends their workers."""
    with contextlib.ExitStack() as stack:
        for simulator in simulators_of(env):
            stack.callback(simulator.close)
        with checking(simulators_of(env)):
            yield


def _device() -> tuple[jax.Array, int]:
    """Which of how many devices the code is being traced for."""
    mesh = jax.sharding.get_abstract_mesh()
    if not mesh.manual_axes:
        return jnp.int32(0), 1
    return jax.lax.axis_index(tuple(mesh.manual_axes)), mesh.size
