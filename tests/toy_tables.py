"""Games of PettingZoo's kind whose answers are known."""

from typing import ClassVar

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv

MOVES = []  # of all games of Nim in this process


class Nim(AECEnv):
    """As in `toy_games`, with the mask in the info. With more seats, all others lose a point."""

    metadata: ClassVar = {"name": "nim", "render_modes": ["rgb_array"]}

    def __init__(self, sticks=7, seats=2):
        self.possible_agents, self._sticks = [f"seat_{i}" for i in range(seats)], sticks

    def observation_space(self, agent):
        return spaces.Dict({"left": spaces.Discrete(8)})

    def action_space(self, agent):
        return spaces.Discrete(2)

    def observe(self, agent):
        return {"left": self.left}

    def reset(self, seed=None, options=None):
        self.agents, self.left = list(self.possible_agents), self._sticks
        self._after(self.agents[0], None)

    def step(self, action):
        assert action < self.left, "an illegal move"
        MOVES.append(action)
        self.left, mover = self.left - 1 - action, self.agent_selection
        following = self.agents[(self.agents.index(mover) + 1) % len(self.agents)]
        self._after(following, None if self.left else mover)

    def render(self):
        return np.full((2, 2, 3), 30 * self.left, np.uint8)

    def _after(self, mover, winner):
        others = len(self.agents) - 1
        self.agent_selection = mover
        self.rewards = {x: bool(winner) * (others if x == winner else -1) for x in self.agents}
        self.terminations = dict.fromkeys(self.agents, bool(winner))
        self.truncations = dict.fromkeys(self.agents, False)
        self.infos = {mover: {"action_mask": self.left >= np.array([1, 2])} if self.left else {}}


class Knockout(Nim):
    """Seat 0 leaves, and loses 5, as soon as it has moved."""

    def reset(self, seed=None, options=None):
        super().reset(seed)
        self._cumulative_rewards = dict.fromkeys(self.agents, 0)

    def step(self, action):
        if self.terminations[self.agent_selection]:
            self.infos = {x: {"action_mask": np.ones(2)} for x in self.agents}
            self._was_dead_step(action)
        elif self.agent_selection == "seat_0":
            super().step(action)
            self.terminations["seat_0"], self.rewards["seat_0"] = True, -5
            self._deads_step_first()
        else:
            super().step(action)


class Mirrors(ParallelEnv):
    """Each seat is paid for repeating the bit that it alone sees. Seat i plays i + 1 rounds."""

    metadata: ClassVar = {"name": "mirrors"}
    possible_agents = ("a", "b", "c")

    def __init__(self, options_of_c=2):
        self._options = {"a": 2, "b": 2, "c": options_of_c}

    def observation_space(self, agent):
        return spaces.Box(0, 1, (1,))

    def action_space(self, agent):
        return spaces.Discrete(self._options[agent])

    def state(self):
        return self._bits.ravel()

    def reset(self, seed=None, options=None):
        self.agents, self._rng = list(self.possible_agents), np.random.default_rng(seed)
        return self._observed(), {agent: {} for agent in self.agents}

    def step(self, actions):
        assert list(actions) == self.agents
        bits = dict(zip(self.possible_agents, self._bits, strict=True))
        rewards = {agent: float(action == bits[agent][0]) for agent, action in actions.items()}
        obs, leaving, self.agents = self._observed(), self.agents[0], self.agents[1:]
        ends = {agent: agent == leaving for agent in actions}
        infos = {agent: {"right": reward} for agent, reward in rewards.items()}
        return obs, rewards, ends, dict.fromkeys(actions, False), infos

    def _observed(self):
        self._bits = self._rng.integers(2, size=(3, 1)).astype("f4")
        each = zip(self.possible_agents, self._bits, strict=True)
        return {agent: bit for agent, bit in each if agent in self.agents}
