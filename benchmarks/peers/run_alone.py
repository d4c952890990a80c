"""One run of a peer, in the sizes that it is given. It prints the seconds that a step takes.

Usage, in the peer's own environment: python run_alone.py rejax|purejaxrl|sbx SETTINGS_AS_JSON
Compiling is not timed, and the peer neither scores nor records.
"""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax


def timed(train: Callable[[jax.Array], Any]) -> float:
    compiled = jax.jit(train).lower(jax.random.PRNGKey(0)).compile()
    began = time.perf_counter()
    jax.block_until_ready(compiled(jax.random.PRNGKey(0)))
    return time.perf_counter() - began


def rejax(env: str, steps: int, envs: int, length: int, epochs: int, minibatch: int) -> float:
    from rejax import PPO

    sizes = {"num_envs": envs, "num_steps": length, "num_minibatches": envs * length // minibatch}
    network = {"activation": "tanh", "hidden_layer_sizes": (64, 64)}
    rates = {"learning_rate": 1e-3, "max_grad_norm": 0.5, "ent_coef": 0.003, "num_epochs": epochs}
    run = {"total_timesteps": steps, "eval_freq": steps, "skip_initial_evaluation": True}
    ppo = PPO.create(env=env, agent_kwargs=network, **sizes, **rates, **run)
    return timed(ppo.replace(eval_callback=lambda *_: None).train)


def purejaxrl(env: str, steps: int, envs: int, length: int, epochs: int, minibatch: int) -> float:
    sys.path.insert(0, str(Path(sys.prefix, "checkout/purejaxrl")))
    from ppo import make_train

    sizes = {"NUM_ENVS": envs, "NUM_STEPS": length, "NUM_MINIBATCHES": envs * length // minibatch}
    run = {"ENV_NAME": env, "TOTAL_TIMESTEPS": steps, "UPDATE_EPOCHS": epochs, "ACTIVATION": "tanh"}
    rates = {"LR": 1e-3, "ANNEAL_LR": False, "GAMMA": 0.99, "GAE_LAMBDA": 0.95, "CLIP_EPS": 0.2}
    weights = {"ENT_COEF": 0.003, "VF_COEF": 0.5, "MAX_GRAD_NORM": 0.5}
    train = make_train(sizes | run | rates | weights)
    return timed(lambda key: train(key)["runner_state"])


def sbx(env: str, steps: int, length: int, batch: int, actor: int, critic: int) -> float:
    """Two steps of the critics and one of the actor, for each of the environment's."""
    from sbx import SAC

    network = {"net_arch": {"pi": [actor] * 2, "qf": [critic] * 2}, "layer_norm": True}
    sizes = {"train_freq": length, "gradient_steps": 2 * length, "policy_delay": 2}
    sac = SAC("MlpPolicy", env, batch_size=batch, policy_kwargs=network, seed=0, **sizes).learn(512)
    began = time.perf_counter()
    jax.block_until_ready(sac.learn(steps, reset_num_timesteps=False).policy.qf_state)
    return time.perf_counter() - began


if __name__ == "__main__":
    settings = json.loads(sys.argv[2])
    peer: Any = {"rejax": rejax, "purejaxrl": purejaxrl, "sbx": sbx}[sys.argv[1]]
    print(peer(**settings) / settings["steps"])
