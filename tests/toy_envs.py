"""Environments whose answers are known, and which compile in no time."""

import jax
import jax.numpy as jnp

from evosweep import Box, Discrete, Env, Step
from evosweep.core.env import MultiBinary, MultiDiscrete


def reach(discrete=False, steps=8):
    """Walk along a line to 0. The episode ends there, so episodes differ in length."""

    def reset(key):
        position = jax.random.uniform(key, (1,), minval=-1, maxval=1)
        return position, position

    def step(key, position, action):
        position = position + 0.2 * (2.0 * action - 1 if discrete else action)
        distance = jnp.abs(position[0])
        return position, Step(position, -distance, terminated=distance < 0.1)

    actions = Discrete(2) if discrete else Box(-1, 1, (1,))
    return Env(reset, step, Box(-3, 3, (1,)), actions, steps)


def reach_in_a_mirror(discrete=True):
    """Half of the episodes show the position mirrored, and say so. No linear policy solves it."""
    plain = reach(discrete)

    def reset(key):
        first, second = jax.random.split(key)
        position, sign = plain.reset(first)[0], jax.random.rademacher(second, (1,), float)
        return (position, sign), jnp.concatenate([sign * position, sign])

    def step(key, state, action):
        (position, result), sign = plain.step(key, state[0], action), state[1]
        seen = jnp.concatenate([sign * position, sign])
        return (position, sign), Step(seen, result.reward, result.terminated)

    return Env(reset, step, Box(-3, 3, (2,)), plain.action_space, plain.max_steps)


def sudden_end(steps=8):
    """Each step may be the last, whatever the policy does."""

    def step(key, state, action):
        return state, Step(jnp.ones(1), action[0], terminated=jax.random.bernoulli(key, 0.3))

    return Env(lambda key: (0, jnp.ones(1)), step, Box(0, 1, (1,)), Box(-1, 1, (1,)), steps)


def constant(discrete=False, terminates=False, steps=3):
    """A reward of 1 for every step. The episode is cut short, or else ends, after `steps`."""

    def step(key, time, action):
        return time + 1, Step(jnp.ones(1), 1.0, terminated=terminates & (time + 1 == steps))

    actions = Discrete(2) if discrete else Box(-1, 1, (1,))
    return Env(lambda key: (0, jnp.ones(1)), step, Box(0, 1, (1,)), actions, steps)


def counter(steps=3):
    """Observes a random start plus the time, so an observation tells which episode it is from."""

    def reset(key):
        start = jax.random.uniform(key, (1,))
        return start, start

    def step(key, value, action):
        return value + 1, Step(value + 1, value[0], terminated=False)

    return Env(reset, step, Box(0, steps + 1, (1,)), Box(-1, 1, (1,)), steps)


def broken():
    def step(key, state, action):
        return state, Step(jnp.full(1, jnp.nan), 1.0, terminated=False)

    return Env(lambda key: (0, jnp.zeros(1)), step, Box(0, 1, (1,)), Box(-1, 1, (1,)), 3)


def bandit():
    """One step, whose reward is the action. So a fitness tells which weights earned it."""

    def step(key, state, action):
        return state, Step(jnp.ones(1), action[0], terminated=True)

    return Env(lambda key: (0, jnp.ones(1)), step, Box(0, 1, (1,)), Box(-1, 1, (1,)), 1)


def offset():
    """The best action is always 0.7, whatever is observed. Only a bias can give it."""

    def step(key, state, action):
        return state, Step(jax.random.normal(key, (2,)), -((action[0] - 0.7) ** 2), False)

    def reset(key):
        return jnp.zeros(()), jax.random.normal(key, (2,))

    return Env(reset, step, Box(-jnp.inf, jnp.inf, (2,)), Box(-1, 1, (1,)), 20)


def _draw(key):
    return jax.random.uniform(key, (1,), minval=-1, maxval=1)


def blow_up(chance=1e-5):
    """Repeat the observation. Rarely it jumps to a million and then to NaN, as physics can."""

    def step(key, seen, action):
        first, second = jax.random.split(key)
        bits = jax.lax.bitcast_convert_type(action[0], jnp.uint32)
        jumps = jax.random.uniform(jax.random.fold_in(second, bits)) < chance
        following = jnp.where(jnp.abs(seen) > 2, jnp.nan, jnp.where(jumps, 1e6, _draw(first)))
        return following, Step(following, -((action[0] - seen[0]) ** 2), False)

    unbounded = Box(-jnp.inf, jnp.inf, (1,))
    return Env(lambda key: (_draw(key),) * 2, step, unbounded, Box(-1, 1, (1,)), 20)


def rare_nan(chance=2e-5):
    """Repeat the observation. Now and then the reward is NaN."""

    def step(key, seen, action):
        first, second = jax.random.split(key)
        error = (action[0] - seen[0]) ** 2
        reward = jnp.where(jax.random.uniform(second) < chance, jnp.nan, -error)
        return _draw(first), Step(_draw(first), reward, False)

    return Env(lambda key: (_draw(key),) * 2, step, Box(-1, 1, (1,)), Box(-1, 1, (1,)), 5)


def doomed(steps=6):
    """Observes a number that grows by 1. A third of the episodes start at 100, and end in NaN."""

    def reset(key):
        first, second = jax.random.split(key)
        value = jax.random.uniform(first, (1,)) + 100 * jax.random.bernoulli(second, 1 / 3)
        return value, value

    def step(key, value, action):
        value = jnp.where(value >= 100 + steps - 1, jnp.nan, value + 1)
        return value, Step(value, 1.0, False)

    return Env(reset, step, Box(0, 200, (1,)), Box(-1, 1, (1,)), steps)


def masked(options=5):
    """Action i earns i, but only some are legal. An illegal one earns NaN, which training counts.

    Each is legal with a chance of ½, and the first always, so the best return is 3.0625 a step.
    """

    def observe(key):
        legal = jax.random.bernoulli(key, 0.5, (options,)).at[0].set(True)
        return legal, {"action_mask": legal, "constant": jnp.ones(1)}

    def step(key, legal, action):
        following, obs = observe(key)
        return following, Step(obs, jnp.where(legal[action], action, jnp.nan), False)

    seen = {"action_mask": Box(0, 1, (options,), bool), "constant": Box(0, 1, (1,))}
    return Env(observe, step, seen, Discrete(options), 8)


def console():
    """Set each control to what is shown. The best return is 0, and the observation is a tuple."""
    actions = {
        "dials": MultiDiscrete([3, 2], start=[-1, 5]),
        "lever": Box(0, 2, (1,)),
        "switches": MultiBinary(2),
    }

    def reset(key):
        keys = jax.random.split(key, 3)
        dials = jax.random.randint(keys[0], (2,), jnp.array([-1, 5]), jnp.array([2, 7]))
        lever = jax.random.uniform(keys[1], (1,), maxval=2)
        shown = dials, lever, jax.random.randint(keys[2], (2,), 0, 2)
        return shown, shown

    def step(key, shown, action):
        given = action["dials"], action["lever"], action["switches"]
        error = sum(jnp.abs(a - b).sum() for a, b in zip(given, shown, strict=True))
        return shown, Step(shown, -error, True)

    return Env(reset, step, tuple(actions.values()), actions, 1)


def gusty():
    """Repeat `seen`. The reward also holds a large `gust`, which only a critic may know of."""

    def reset(key):
        obs = dict(zip(("gust", "seen"), map(_draw, jax.random.split(key)), strict=True))
        return obs, obs

    def step(key, obs, action):
        return obs, Step(obs, 10 * obs["gust"][0] - (action[0] - obs["seen"][0]) ** 2, True)

    unit = Box(-1, 1, (1,))
    return Env(reset, step, {"gust": unit, "seen": unit}, unit, 1)


def two_ends(discrete=False):
    """One step with a reward of 1. It is cut short if 1 is observed, and ends for good at -1."""

    def reset(key):
        side = jax.random.rademacher(key, (1,), float)
        return side, side

    def step(key, side, action):
        return side, Step(side, 1.0, terminated=side[0] < 0)

    return Env(reset, step, Box(-1, 1, (1,)), Discrete(2) if discrete else Box(-1, 1, (1,)), 1)


def ledger(steps=3, rate=1.0, discrete=False):
    """One action a step, whose metrics are known. The reward favours -1, and `push` favours 1."""

    def step(key, time, action):
        time, push = time + 1, 2.0 * action - 1 if discrete else action[0]
        count = rate * time
        info = {"push": push, "entropy": count, "parts": {"peak": -((time - 2) ** 2) - 1}}
        info |= {"total": count, "final": count, "average": count}
        return time, Step(jnp.ones(1), -push, time == steps, info=info)

    actions = Discrete(2) if discrete else Box(-1, 1, (1,))
    return Env(lambda key: (0, jnp.ones(1)), step, Box(0, 1, (1,)), actions, steps)


def matching():
    """A point for differing from the last action, which is not observed. Only chance earns any."""

    def step(key, last, action):
        return action, Step(jnp.ones(1), (last >= 0) & (action != last), False)

    return Env(lambda key: (-1, jnp.ones(1)), step, Box(0, 1, (1,)), Discrete(2), 11)


def in_other_units(discrete=False, scale=1.0, offset=0.0, worth=1.0):
    """`reach`, with its observations and rewards converted."""
    env = reach(discrete)

    def reset(key):
        position, _ = env.reset(key)
        return position, scale * position + offset

    def step(key, position, action):
        position, (_, reward, terminated, _) = env.step(key, position, action)
        return position, Step(scale * position + offset, worth * reward, terminated)

    return Env(reset, step, Box(-jnp.inf, jnp.inf, (1,)), env.action_space, env.max_steps)


def dial(mass=1.0, count=2, gains={"left": 3.0}, unused=0.0, steps=2, discrete=False):  # noqa: B006
    """It reports its parameters, and the square of one. A small mass pays more."""

    def step(key, began_with, action):
        info = {"mass": mass, "square": mass**2, "count": count, "left": gains["left"]}
        info |= {"drift": abs(mass - began_with), "push": jnp.sum(action)}
        return began_with, Step(jnp.ones(1), 1 / mass, False, info=info)

    actions = Discrete(2) if discrete else Box(-1, 1, (1,))
    return Env(lambda key: (mass * 1.0, jnp.ones(1)), step, Box(0, 1, (1,)), actions, steps)


def bargain(noise=0.0, as_vector=False):
    """One step, which earns the action and costs its square, with noise that has a mean of 0."""

    def step(key, state, action):
        gain, cost = action[0], action[0] ** 2 + noise * jax.random.normal(key)
        reward, info = (jnp.stack([gain, -cost]), {}) if as_vector else (gain, {"cost": cost})
        return state, Step(jnp.ones(1), reward, True, info=info)

    return Env(lambda key: (0, jnp.ones(1)), step, Box(0, 1, (1,)), Box(-1, 1, (1,)), 1)
