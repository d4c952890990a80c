"""A trainer of the user's own."""

import json
import random
import time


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
