"""A simulator in plain NumPy: steer a ferry across a river to its landing, against the current.

evosweep check-env env=custom env.factory=examples.ferry.make
evosweep train env=custom env.factory=examples.ferry.make fitness=landed generations=10
"""

from typing import Any, ClassVar

import gymnasium
import numpy as np

LANDING = np.array([0.0, 1.0])


class Ferry(gymnasium.Env):
    metadata: ClassVar = {"render_modes": ["rgb_array"]}

    def __init__(self, strongest_current: float) -> None:
        self.strongest_current = strongest_current
        self.observation_space = gymnasium.spaces.Box(-2, 2, (3,), float)
        self.action_space = gymnasium.spaces.Box(-1, 1, (2,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        # With all its randomness drawn from `np_random`, a run on it resumes exactly.
        super().reset(seed=seed)
        self.position = np.array([self.np_random.uniform(-1, 1), -1.0])
        self.current = self.strongest_current * self.np_random.uniform(-1, 1)
        return np.append(self.position, self.current), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        drift = np.array([self.current * max(1 - self.position[1] ** 2, 0), 0])
        moved = self.position + 0.1 * (action + drift) + self.np_random.normal(0, 0.01, 2)
        self.position = np.clip(moved, -2, 2)
        distance = float(np.linalg.norm(self.position - LANDING))
        landed = distance < 0.1
        info = {"landed": landed, "fuel": float(action @ action)}
        return np.append(self.position, self.current), -distance, landed, False, info

    def render(self) -> np.ndarray:
        """Optional, for `evosweep render`: a green landing and a white ferry."""
        y, x = np.mgrid[2:-2:200j, -2:2:200j]
        image = np.zeros((200, 200, 3), np.uint8)
        image[np.abs(y) < 1] = 0, 60, 140
        image[np.hypot(x - LANDING[0], y - LANDING[1]) < 0.1] = 0, 160, 0
        image[np.hypot(x - self.position[0], y - self.position[1]) < 0.05] = 255
        return image


def make(strongest_current: float = 0.8) -> gymnasium.Env:
    return gymnasium.wrappers.TimeLimit(Ferry(strongest_current), 60)
