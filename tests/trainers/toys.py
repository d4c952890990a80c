"""Trainers in plain Python, which tests copy into their working folder."""

import json
import os
import random
import signal
import time
from pathlib import Path


class Climber:
    """Walks toward 3 with momentum. It reports what it was given and what has happened to it."""

    hyperparameters = {"stride": 0.1, "hops": 1, "gait": "walk", "brakes": False}  # noqa: RUF012

    def __init__(self, seed, hp, noise=0.01, pause=0.0):
        self.state = {"x": random.Random(seed).random(), "speed": 0.0, "distance": 0.0}
        self.noise, self.pause = noise, pause

    def train(self, seed, hp, steps):
        assert [type(hp[name]) for name in sorted(hp)] == [bool, str, int, float]
        time.sleep(self.pause)
        rng, state = random.Random(seed), self.state
        for _ in range(steps * hp["hops"]):
            push = hp["stride"] * {"crawl": 0.5, "walk": 1, "run": 2}[hp["gait"]] * (3 - state["x"])
            state["speed"] = (0.1 if hp["brakes"] else 0.5) * state["speed"] + push
            state["x"] += state["speed"] + rng.gauss(0, self.noise)
        state["distance"] += hp["stride"]
        return {"distance": state["distance"], "seed": seed, "env_steps": steps * hp["hops"]}

    def score(self, seed, episodes):
        rng = random.Random(seed)
        return [-abs(3 - self.state["x"]) + rng.gauss(0, self.noise) for _ in range(episodes)]

    def save(self, folder):
        (folder / "deep").mkdir()
        (folder / "deep/state.json").write_text(json.dumps(self.state))

    def load(self, folder):
        self.state = json.loads((folder / "deep/state.json").read_text())


class Witness(Climber):
    """Reports where it runs, and its age: how often this very instance has trained."""

    age = 0

    def train(self, seed, hp, steps):
        self.age, self.seed = self.age + 1, seed
        return super().train(seed, hp, steps) | {
            "age": self.age,
            "process": os.getpid(),
            "cores": sum(2**core for core in os.sched_getaffinity(0)),
            "gpu": int(os.environ.get("CUDA_VISIBLE_DEVICES") or -1),
        }

    def save(self, folder):
        super().save(folder)
        (folder / f"seed-{self.seed}").touch()


class Faulty(Climber):
    """Fails when it runs."""

    def __init__(self, seed, hp, fault="raise", pause=0.0):
        super().__init__(seed, hp, pause=pause)
        self.fault = fault

    def train(self, seed, hp, steps):
        if hp["gait"] == "run":
            self.stumble()
        return super().train(seed, hp, steps)

    def stumble(self):
        match self.fault:
            case "raise":
                raise ZeroDivisionError("it fell")
            case "nan":
                self.state["x"] = float("nan")
            case "hang":
                Path(f"hanging-{os.getpid()}").touch()
                time.sleep(600)
            case "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            case "kill_host":  # only for Ray, where that is the actor
                os.kill(os.getppid(), signal.SIGKILL)


class Forgetful(Climber):
    def load(self, folder):
        pass


class WithoutMomentum(Climber):
    def load(self, folder):
        super().load(folder)
        self.state["speed"] = 0.0


class SetInItsWays(Climber):
    """Takes its stride once, and reports the one that it ignores."""

    def __init__(self, seed, hp):
        super().__init__(seed, hp)
        self.stride = hp["stride"]

    def train(self, seed, hp, steps):
        return super().train(seed, hp | {"stride": self.stride}, steps) | {"stride": hp["stride"]}


class Subtle(Climber):
    """Correct, but it brakes only while it runs, and one of its metrics is a clock."""

    def train(self, seed, hp, steps):
        hp = hp | {"brakes": hp["brakes"] and hp["gait"] == "run"}
        return super().train(seed, hp, steps) | {"clock": time.perf_counter()}


class Unseeded(Climber):
    def train(self, seed, hp, steps):
        return super().train(random.getrandbits(31), hp, steps)


class Stale(Climber):
    """After `load` it goes on with its parent's stride, although it notes the one that it gets."""

    loaded = None

    def train(self, seed, hp, steps):
        self.state["given"], self.state["stride"] = hp["stride"], self.loaded or hp["stride"]
        return super().train(seed, hp | {"stride": self.state["stride"]}, steps)

    def load(self, folder):
        super().load(folder)
        self.loaded = self.state["stride"]


class SetByFirstCall(Climber):
    stride = None

    def train(self, seed, hp, steps):
        self.stride = self.stride or hp["stride"]
        return super().train(seed, hp | {"stride": self.stride}, steps)


class OwnGenerator(Climber):
    """Its generator is seeded, and cannot be saved. Only its files show what that does."""

    def __init__(self, seed, hp):
        super().__init__(seed, hp)
        self.rng = random.Random(seed)

    def train(self, seed, hp, steps):
        self.state["drawn"] = self.rng.random()
        return super().train(seed, hp, steps)


class UnseededAndSet(Climber):
    """Takes its stride once, and never trains the same way twice."""

    def __init__(self, seed, hp):
        super().__init__(seed, hp)
        self.stride = hp["stride"]

    def train(self, seed, hp, steps):
        taken = {name: hp.get(name) for name in ("hops", "gait", "brakes")}
        return super().train(random.getrandbits(31), taken | {"stride": self.stride}, steps)


class UnseededAndCoarse(Unseeded):
    def score(self, seed, episodes):
        return [0] * episodes


class Grower:
    """Each step adds `rate` × `factor` to a size. The loss is its distance from 10."""

    hyperparameters = {"growth": {"rate": 1.0, "scale": {"factor": 1}, "idle": 0.0}}  # noqa: RUF012

    def __init__(self, seed, hp, breaks_above=100):
        self.size, self.factor = 0.0, hp["growth"]["scale"]["factor"]
        self.breaks_above = breaks_above

    def train(self, seed, hp, steps):
        assert hp["growth"]["rate"] <= self.breaks_above
        self.size += steps * hp["growth"]["rate"] * hp["growth"]["scale"]["factor"]

    def score(self, seed, episodes):
        return {"loss": [abs(10 - self.size)] * episodes, "size": [self.size] * episodes}

    def save(self, folder):
        (folder / "size").write_text(repr(self.size))

    def load(self, folder):
        self.size = float((folder / "size").read_text())
