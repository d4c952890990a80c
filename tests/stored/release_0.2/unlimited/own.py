"""A simulator with stacked frames and no time limit, whose episodes may last 1,100 steps."""

import gymnasium
import numpy as np


class Corridor(gymnasium.Env):
    """Each step earns 1. Only a policy that never steps far aside reaches the end."""

    observation_space = gymnasium.spaces.Box(0, 255, (4, 8, 8), np.uint8)
    action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.frames = self.np_random.integers(256, size=(4, 8, 8), dtype=np.uint8)
        self.place = 0
        return self.frames, {}

    def step(self, action):
        self.place += 1
        return self.frames, 1.0, bool(self.place == 1100 or abs(action[0]) > 0.95), False, {}


def corridor():
    return Corridor()
