"""Gymnasium environments whose answers are known."""

import os
import signal
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import TimeLimit


class Walk(gymnasium.Env):
    """It observes where it is and its age. It ends at 0, so episodes differ in length.

    While a file `fault` exists, the third step of an episode does what that file says.
    """

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012
    observation_space = spaces.Box(-20, 20, (2,), np.float64)

    def __init__(self, discrete=False, seeded=True, stride=0.2, counted=False):
        self.action_space = spaces.Discrete(2, start=5) if discrete else spaces.Box(-1, 1, (1,))
        self.seeded, self.stride, self.age = seeded, stride, None
        self.mark = Path(f"instance-{os.getpid()}-{id(self)}") if counted else None
        if self.mark:
            self.mark.touch()
            with Path("counts").open("a") as counts:
                print(len(list(Path().glob("instance-*"))), file=counts)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed if self.seeded else None)
        self.place, self.age = self.np_random.uniform(-1, 1), 0
        return np.array([self.place, 0]), {}

    def step(self, action):
        assert self.age is not None, "a step after the end"
        assert self.action_space.contains(action), action
        if self.age == 2 and Path("fault").exists():
            stumble(Path("fault").read_text())
        push = float(action[0]) if self.action_space.shape else 2 * (action - 5) - 1
        self.place += self.stride * push + self.np_random.normal(0, 0.01)
        obs, arrived = np.array([self.place, self.age + 1]), abs(self.place) < 0.1
        self.age = None if arrived else self.age + 1
        info = {"arrived": arrived, "costs": {"push": np.array([abs(push)])}, "note": "text"}
        return obs, -abs(self.place), arrived, False, info

    def render(self):
        image = np.zeros((4, 40, 3), np.uint8)
        image[:, int(np.clip(20 + 10 * self.place, 0, 39))] = 255
        return image

    def close(self):
        if self.mark:
            self.mark.unlink()


def stumble(fault):
    if fault == "crash":
        os.kill(os.getpid(), signal.SIGSEGV)
    if fault == "hang":
        time.sleep(600)
    raise ZeroDivisionError("it fell")


def walk(discrete=False, seeded=True, stride=0.2, counted=False):
    return TimeLimit(Walk(discrete, seeded, stride, counted), 8)


class TwoEnds(gymnasium.Env):
    """Every step gives 1. Where it observes 1 it is truncated, and where -1 it terminates."""

    observation_space = spaces.Box(-1, 1, (1,))

    def __init__(self, discrete=False):
        self.action_space = spaces.Discrete(2) if discrete else spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.obs = self.np_random.choice([-1, 1], 1)
        return self.obs, {}

    def step(self, action):
        return self.obs, 1, self.obs[0] < 0, self.obs[0] > 0, {}


class Doors(gymnasium.Env):
    """Nested spaces, and a mask that shuts one of three doors. It counts what it is given wrong."""

    observation_space = spaces.Dict(
        room=spaces.Discrete(4, start=1),
        senses=spaces.Tuple([spaces.MultiBinary(2), spaces.Box(0, 255, (3, 3, 1), np.uint8)]),
    )
    action_space = spaces.Dict(door=spaces.Discrete(3), speed=spaces.Box(0.1, 0.7, (1,), float))

    def __init__(self, by_method=False):
        if by_method:
            self.action_masks = lambda: np.arange(3) != self.shut
        self.by_method = by_method

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.look()

    def step(self, action):
        wrong = action["door"] == self.shut or not self.action_space.contains(action)
        obs, info = self.look()
        return obs, action["speed"][0], False, False, info | {"wrong": wrong}

    def look(self):
        self.shut = int(self.np_random.integers(3))
        senses = np.array([1, 0], np.int8), np.full((3, 3, 1), 200, np.uint8)
        mask = {"door": (np.arange(3) != self.shut).astype(np.int8), "speed": None}
        obs = {"room": self.shut + 1, "senses": senses}
        return obs, {} if self.by_method else {"action_mask": mask}


def doors(by_method=False):
    return TimeLimit(Doors(by_method), 4)


class Corridor(gymnasium.Env):
    """It observes its age, pays `pay()` at each step, and ends after `length` of them."""

    observation_space = spaces.Box(0, 1e6, (1,))
    action_space = spaces.Discrete(2)
    length, episodes = 5, 0

    def pay(self):
        return 1.0

    def observe(self):
        return np.float32([self.age])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age = 0
        return self.observe(), {}

    def step(self, action):
        self.age += 1
        return self.observe(), self.pay(), self.age >= self.length, False, {}


def corridor(**attributes):
    """A class like `Corridor`, with these attributes and methods."""
    return type("Changed", (Corridor,), attributes)


WORLD = {}


def in_the_world(name):
    return property(lambda self: WORLD[name], lambda self, value: WORLD.update({name: value}))


class OneWorld(Corridor):
    age = in_the_world("age")


class Curriculum(Corridor):
    """From its episode number `after` on, it pays double."""

    def __init__(self, after=10**6):
        self.after = after

    def pay(self):
        return 1.0 + (self.episodes >= self.after)

    def reset(self, *, seed=None, options=None):
        self.episodes += 1
        return super().reset(seed=seed)


class Dial(Corridor):
    """It reports an argument, a value derived from that, and an attribute."""

    length, left, age = 3, 3.0, 0

    def __init__(self, mass=1.0):
        if mass <= 0:
            raise ValueError("a mass is positive")
        self.mass, self.square, self.unused = mass, mass**2, 0.0

    def pay(self):
        return self.left / self.mass

    def step(self, action):
        *result, _ = super().step(action)
        return *result, {"mass": self.mass, "square": self.square, "left": self.left}


class Bargain(Corridor):
    """As in MO-Gymnasium, its reward is a vector: the action, and minus its square."""

    action_space = spaces.Box(-1, 1, (1,))

    def step(self, action):
        return self.observe(), np.array([action[0], -(action[0] ** 2)]), True, False, {}
