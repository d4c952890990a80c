"""Runs one workload in EvoRL, and prints when each generation ended, in seconds since the epoch.

Usage, in EvoRL's own environment: python run_evorl.py WORKLOAD DEVICES GENERATIONS [KEY=VALUE...]
With a `target`, it ends once a member has that fitness, or by an alarm after `seconds`.
"""

import json
import signal
import sys
import time
from functools import partial
from pathlib import Path
from typing import Any

import jax


def main(workload: str, devices: int, generations: int, overrides: list[str]) -> None:
    jax.config.update("jax_num_cpu_devices", devices)
    jax.shard_map = partial(_with_old_keyword, jax.shard_map)

    from hydra.utils import get_class
    from omegaconf import OmegaConf

    config = OmegaConf.load(Path(__file__).with_name("evorl.yaml"))[workload]
    config.merge_with_dotlist(overrides)
    signal.alarm(config.get("seconds", 0))
    workflow = get_class(config.workflow_cls).build_from_config(config)
    state = workflow.init(jax.random.PRNGKey(config.get("seed", 0)))
    if workload == "erl_ga":  # its agent trains only after a step of evolution alone
        _, state = workflow.warmup_step(state)

    ends = []
    for _ in range(generations):
        metrics, state = jax.block_until_ready(workflow.step(state))
        ends.append(time.time())
        if "target" in config and metrics.pop_episode_returns.max() >= config.target:
            break
    print(json.dumps(ends))


def _with_old_keyword(shard_map: Any, function: Any, check_rep: bool = True, **rest: Any) -> Any:
    """EvoRL 0.1.1 says `check_rep`, which JAX has renamed."""
    return shard_map(function, check_vma=check_rep, **rest)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), sys.argv[4:])
