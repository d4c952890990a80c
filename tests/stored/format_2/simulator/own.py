"""Walk along a line to 0."""

import gymnasium
import numpy as np


class Walk(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-3, 3, (1,), np.float64)
    action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.np_random.uniform(-1, 1, 1)
        return self.place, {}

    def step(self, action):
        self.place = self.place + 0.2 * action
        distance = abs(self.place[0])
        return self.place, -distance, False, False, {"near": distance < 0.5}


def walk():
    return gymnasium.wrappers.TimeLimit(Walk(), 7)
