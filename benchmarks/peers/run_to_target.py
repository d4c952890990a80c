"""One run of a peer with its own settings for a task, until it reaches a return.

Usage, in the peer's own environment: python run_to_target.py PEER TASK SEED TARGET SECONDS
It prints when that was, in seconds since the epoch, or ends by an alarm after `SECONDS`.
"""

import json
import os
import signal
import statistics
import sys
import time
from collections import deque
from pathlib import Path
from typing import Any

STEPS = 10**7
EPISODES = 16  # whose mean has to reach the target, as for evosweep

# From the peers' repositories. Rejax has none for MinAtar, and gets PureJaxRL's.
ON_MINATAR = {"num_envs": 64, "num_steps": 128, "num_epochs": 4, "num_minibatches": 8}
REJAX = {
    ("ppo", "Pendulum-v1"): {"num_envs": 100, "num_steps": 100, "num_epochs": 10}
    | {"num_minibatches": 10, "learning_rate": 1e-3, "max_grad_norm": 10, "gamma": 0.995}
    | {"ent_coef": 0.0, "normalize_observations": True, "eval_freq": 10_000},
    ("sac", "Pendulum-v1"): {"buffer_size": 10_000, "fill_buffer": 256, "learning_rate": 0.01}
    | {"polyak": 0.98, "normalize_observations": True, "eval_freq": 500},
    ("ppo", "Breakout-MinAtar"): ON_MINATAR
    | {"learning_rate": 5e-3, "max_grad_norm": 0.5, "eval_freq": 2**17},
}


def end_if_reached(returns: Any) -> None:
    if len(returns) >= EPISODES and statistics.mean(map(float, returns)) >= float(sys.argv[4]):
        print(json.dumps([time.time()]), flush=True)
        os._exit(0)


def rejax(learner: str, task: str, seed: int) -> None:
    import jax
    import rejax
    from rejax.evaluate import evaluate

    def score(algorithm: Any, state: Any, key: jax.Array) -> None:
        env, params = algorithm.env, algorithm.env_params
        played = algorithm.make_act(state), key, env, params, EPISODES, params.max_steps_in_episode
        jax.debug.callback(end_if_reached, evaluate(*played)[1])

    network = {"activation": "swish" if task == "Pendulum-v1" else "relu"}
    settings = {"env": task, "total_timesteps": STEPS, "agent_kwargs": network}
    algorithm = rejax.get_algo(learner).create(**settings, **REJAX[learner, task])
    train = jax.jit(algorithm.replace(eval_callback=score).train)
    jax.block_until_ready(train(jax.random.PRNGKey(seed)))


def purejaxrl(learner: str, task: str, seed: int) -> None:
    """It does not score, but prints the returns of its training episodes."""
    import jax

    sys.path.insert(0, str(Path(sys.prefix, "checkout/purejaxrl")))
    import ppo

    def heard(line: str) -> None:
        latest.append(line.rpartition("=")[2])
        end_if_reached(latest)

    latest, ppo.print = deque[str](maxlen=4 * EPISODES), heard
    sizes = {"NUM_ENVS": 64, "NUM_STEPS": 128, "NUM_MINIBATCHES": 8, "UPDATE_EPOCHS": 4}
    run = {"ENV_NAME": task, "TOTAL_TIMESTEPS": STEPS, "ACTIVATION": "relu", "DEBUG": True}
    rates = {"LR": 5e-3, "ANNEAL_LR": True, "GAMMA": 0.99, "GAE_LAMBDA": 0.95, "CLIP_EPS": 0.2}
    weights = {"ENT_COEF": 0.01, "VF_COEF": 0.5, "MAX_GRAD_NORM": 0.5}
    train = ppo.make_train(sizes | run | rates | weights)
    jax.block_until_ready(jax.jit(lambda x: train(x)["runner_state"])(jax.random.PRNGKey(seed)))


def sbx(learner: str, task: str, seed: int) -> None:
    """With its defaults. It is scored on one episode, and on more once that reaches the target."""
    import sbx
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy

    model, env = getattr(sbx, learner.upper())("MlpPolicy", task, seed=seed), make_vec_env(task)
    while True:
        model.learn(2048 if learner == "ppo" else 500, reset_num_timesteps=False)
        if evaluate_policy(model, env, 1)[0] >= float(sys.argv[4]):
            end_if_reached(evaluate_policy(model, env, EPISODES, return_episode_rewards=True)[0])


if __name__ == "__main__":
    signal.alarm(int(sys.argv[5]))
    peer, _, learner = sys.argv[1].partition(":")
    {"rejax": rejax, "purejaxrl": purejaxrl, "sbx": sbx}[peer](
        learner, sys.argv[2], int(sys.argv[3])
    )
    signal.raise_signal(signal.SIGALRM)  # Its steps are spent.
