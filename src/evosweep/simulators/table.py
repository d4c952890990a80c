"""A game of PettingZoo's as one Gymnasium environment, whose step is a move of one seat or of all.

Its action is a tuple with an entry for each seat that moves, and so are the `SEATS` of its
observation. That also says who is to move, and what the last move paid each seat.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import batch_space, create_empty_array, iterate
from pettingzoo import AECEnv
from pettingzoo.utils.conversions import aec_to_parallel

from evosweep.core.env import MASK
from evosweep.core.errors import InputError
from evosweep.simulators import REWARDS, SEATS, TO_MOVE
from evosweep.simulators.rows import as_played, flat_mask, observed_parts

_Heard = dict[Any, tuple[Any, Mapping[str, Any]]]
"""The observation and the info of each agent that is to move."""


class Table(gymnasium.Env[Any, Any]):
    """Where all move at once, a seat that has left the game observes zeros and earns nothing."""

    def __init__(self, game: Any, observed: Sequence[str] | None, global_state: bool) -> None:
        if not getattr(game, "possible_agents", None):
            raise InputError("env: a game needs possible_agents, since its seats are fixed.")
        declared = getattr(game, "metadata", {})
        self.name = str(declared.get("name") or type(game.unwrapped).__name__)
        self.metadata = {"render_modes": declared.get("render_modes", ())}
        if isinstance(game, AECEnv) and declared.get("is_parallelizable"):
            game = aec_to_parallel(game)
        self._game, self._agents, self._has_state = game, list(game.possible_agents), global_state
        self._in_turn = isinstance(game, AECEnv)

        obs, info = next(iter(self._begin(0).values()))
        seat = observed_parts(as_played(self._of_all("observation_space"), obs), observed)
        self._mask_is_apart = MASK in info and not (isinstance(obs, Mapping) and MASK in obs)
        if added := self._added(info):
            own = seat.spaces if isinstance(seat, spaces.Dict) else {"observation": seat}
            seat = spaces.Dict({**own, **as_played(None, added).spaces})
        [self._absent] = iterate(batch_space(seat, 1), create_empty_array(seat))
        self._is_masked = isinstance(seat, spaces.Dict) and MASK in seat.spaces

        movers = 1 if self._in_turn else len(self._agents)
        whole = {
            SEATS: spaces.Tuple([seat] * movers),
            REWARDS: spaces.Box(-np.inf, np.inf, (len(self._agents),)),
            TO_MOVE: spaces.Discrete(len(self._agents)),
        }
        if self._is_masked:
            whole[MASK] = spaces.MultiBinary(movers * len(flat_mask(self._absent[MASK])))
        self.observation_space = spaces.Dict(whole)
        self.action_space = spaces.Tuple([self._of_all("action_space")] * movers)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        return self._observation(self._begin(seed), [0.0] * len(self._agents)), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        move = self._move_in_turn if self._in_turn else self._move_at_once
        heard, paid, is_over, was_cut, infos = move(action)
        rewards = [float(paid.get(agent, 0)) for agent in self._agents]
        info = {str(agent): own for agent, own in infos.items() if own}
        ends = is_over and not was_cut, is_over and was_cut
        return self._observation(heard, rewards), sum(rewards), *ends, info

    def render(self) -> Any:
        self._game.unwrapped.render_mode = self.render_mode
        return self._game.unwrapped.render()

    def close(self) -> None:
        self._game.close()

    def _begin(self, seed: int | None) -> _Heard:
        first = self._game.reset(seed=seed)
        return self._of_mover() if self._in_turn else _of_each(*first)

    def _move_at_once(self, actions: Sequence[Any]) -> tuple[Any, ...]:
        by_agent = dict(zip(self._agents, actions, strict=True))
        obs, paid, _, cut, infos = self._game.step({x: by_agent[x] for x in self._game.agents})
        return _of_each(obs, infos), paid, not self._game.agents, any(cut.values()), infos

    def _move_in_turn(self, actions: Sequence[Any]) -> tuple[Any, ...]:
        game, mover = self._game, self._game.agent_selection
        game.step(actions[0])
        paid, infos, cut = dict(game.rewards), {mover: game.infos.get(mover)}, game.truncations
        left = {agent for agent, ended in game.terminations.items() if ended or cut[agent]}
        is_over, was_cut = left.issuperset(game.agents), any(cut.values())
        while not is_over and game.agent_selection in left:
            game.step(None)  # which is how an agent leaves
        return self._of_mover(), paid, is_over, was_cut, infos

    def _of_mover(self) -> _Heard:
        agent = self._game.agent_selection
        return {agent: (self._game.observe(agent), self._game.infos.get(agent, {}))}

    def _observation(self, heard: _Heard, rewards: list[float]) -> dict[str, Any]:
        movers = list(heard) if self._in_turn else self._agents
        seats = [self._seen(*heard[agent]) if agent in heard else self._absent for agent in movers]
        whole = {SEATS: seats, REWARDS: rewards, TO_MOVE: self._agents.index(movers[0])}
        return whole | ({MASK: flat_mask([x[MASK] for x in seats])} if self._is_masked else {})

    def _seen(self, obs: Any, info: Mapping[str, Any]) -> Any:
        added = self._added(info)
        own = obs if isinstance(obs, Mapping) or not added else {"observation": obs}
        return {**own, **added} if added else own

    def _added(self, info: Mapping[str, Any]) -> dict[str, Any]:
        """The parts of a seat's observation that PettingZoo gives apart from it."""
        added = {}
        if self._mask_is_apart:  # A game that is over may give none.
            added[MASK] = flat_mask(info[MASK]) if MASK in info else self._absent[MASK]
        if self._has_state:
            try:
                added["state"] = self._game.state()
            except NotImplementedError:
                raise InputError(f"env.global_state: {self.name} has no state().") from None
        return added

    def _of_all(self, name: str) -> Any:
        first, *others = ((agent, getattr(self._game, name)(agent)) for agent in self._agents)
        for agent, space in others:
            if space != first[1]:
                raise InputError(
                    f"env: one policy plays all seats, but the {name} of {first[0]} is {first[1]}, "
                    f"and that of {agent} is {space}. SuperSuit's wrappers can pad them."
                )
        return first[1]


def _of_each(obs: Mapping[Any, Any], infos: Mapping[Any, Any]) -> _Heard:
    return {agent: (own, infos.get(agent, {})) for agent, own in obs.items()}
