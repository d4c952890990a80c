"""JaxMARL's own IPPO on simple spread, with its own settings but for the number of steps.

Usage: python run_jaxmarl.py CHECKOUT SEED STEPS
It prints the seconds that training took, compiling included, and the mean return of a seat in
1,000 games: with sampled or with greedy actions, whichever is higher.
"""

import json
import runpy
import sys
import time
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import jaxmarl
import wandb
import yaml


def team_return(env: Any, network: Any, weights: Any, is_greedy: bool, key: jax.Array) -> jax.Array:
    def step(carry: Any, key: jax.Array) -> Any:
        (obs, state), (act_key, env_key) = carry, jax.random.split(key)
        policy, _ = network.apply(weights, jnp.stack([obs[agent] for agent in env.agents]))
        actions = policy.mode() if is_greedy else policy.sample(seed=act_key)
        by_agent = dict(zip(env.agents, actions, strict=True))
        obs, state, rewards, dones, _ = env.step_env(env_key, state, by_agent)
        return (obs, state), (jnp.stack(list(rewards.values())).mean(), dones["__all__"])

    keys = jax.random.split(key, env.max_steps + 2)
    _, (rewards, dones) = jax.lax.scan(step, env.reset(keys[0]), keys[1:])
    return rewards.sum(where=jnp.cumsum(dones) - dones == 0)


def main(checkout: Path, seed: int, steps: int) -> None:
    folder = checkout / "baselines/IPPO"
    script = runpy.run_path(str(folder / "ippo_ff_mpe.py"))
    config = yaml.safe_load((folder / "config/ippo_ff_mpe.yaml").read_text())
    config["TOTAL_TIMESTEPS"] = steps
    wandb.init(mode="disabled")
    began = time.perf_counter()
    trained = jax.block_until_ready(jax.jit(script["make_train"](config))(jax.random.PRNGKey(seed)))
    seconds, weights = time.perf_counter() - began, trained["runner_state"][0].params

    env = jaxmarl.make(config["ENV_NAME"])
    network = script["ActorCritic"](env.action_space(env.agents[0]).n, config["ACTIVATION"])
    games = jax.random.split(jax.random.PRNGKey(1000), 1000)
    plays = (partial(team_return, env, network, weights, is_greedy) for is_greedy in (False, True))
    score = max(float(jax.jit(jax.vmap(play))(games).mean()) for play in plays)
    print(json.dumps({"score": score, "steps": steps, "seconds": seconds}))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]))
