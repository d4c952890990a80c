"""One run of Stable-Baselines3's PPO, as its manual advises for MuJoCo.

Usage: python run_sb3_once.py ENVIRONMENT STEPS SEED
It has its defaults, with `VecNormalize`, and the best of its checkpoints counts. It prints that
one's return on 100 unseen episodes, and the steps and mean training return at each checkpoint.
"""

import copy
import json
import sys

import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize

CHECKPOINT_STEPS = 10 * 2048


def score(policy: object, moments: object, name: str, episodes: int, seed: int) -> float:
    env = VecNormalize(make_vec_env(name, seed=seed), training=False, norm_reward=False)
    env.obs_rms = moments
    return float(evaluate_policy(policy, env, episodes)[0])


def main(name: str, steps: int, seed: int) -> None:
    torch.set_num_threads(1)
    env = VecNormalize(make_vec_env(name, seed=seed))
    model, best, curve = PPO("MlpPolicy", env, seed=seed, device="cpu"), (-np.inf, None), []
    while model.num_timesteps < steps:
        model.learn(CHECKPOINT_STEPS, reset_num_timesteps=False)
        latest = list(model.ep_info_buffer)[-20:]
        curve.append([model.num_timesteps, float(np.mean([each["r"] for each in latest]))])
        fitness = score(model.policy, env.obs_rms, name, 5, 1000 + len(curve))
        if fitness > best[0]:
            best = fitness, copy.deepcopy((model.policy.state_dict(), env.obs_rms))
    weights, moments = best[1]
    model.policy.load_state_dict(weights)
    print(json.dumps({"return": score(model.policy, moments, name, 100, 10**6), "curve": curve}))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
