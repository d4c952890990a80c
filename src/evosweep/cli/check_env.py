"""The command that tries out an environment."""

import argparse
import logging
import sys
from typing import TYPE_CHECKING, Any

from evosweep.cli import AddCommand
from evosweep.core.errors import InputError

if TYPE_CHECKING:
    from evosweep.envs._check import Findings
    from evosweep.rl.task import Task

logger = logging.getLogger(__name__)

_TRIAL_SECONDS = 2.0  # of a simulator's first play, which is then repeated twice


def add_commands(add: AddCommand) -> None:
    parser = add(check_env)
    parser.add_argument("overrides", nargs="*", metavar="OVERRIDE", help="as for train")


def check_env(args: argparse.Namespace) -> None:
    """Check an environment before training on it.

    evosweep check-env env=custom env.factory=tasks.maze.make env.params.size=9

    It runs as in training (jit, nested vmap, scan) under a random policy. A fault gives exit status
    2.
    """
    from evosweep.config.compose import compose

    composed = compose(args.overrides)

    from evosweep.config.defaults import tuned
    from evosweep.config.search import weights, with_flat_names
    from evosweep.core.goal import Goal
    from evosweep.core.settings import validate_fields
    from evosweep.engine.devices import configure_jax
    from evosweep.envs import build_env, env_config
    from evosweep.envs._check import check_env
    from evosweep.envs._task import build_task
    from evosweep.simulators.simulator import using
    from evosweep.simulators.source import ProbeCache

    configure_jax(1)
    trials = ProbeCache(seconds=_TRIAL_SECONDS)
    composed = tuned(composed, trials)
    config = env_config(composed, trials).resolved()
    _show(f"Building {config.name}")
    env = build_env(config)
    flat = with_flat_names(composed, learners_own=())
    asked = validate_fields(Goal, flat)
    task = build_task(config, env, asked, weights(flat))
    _check_learner(composed, task)
    with using(task):
        _show("Playing it at random")
        findings = check_env(env, task, _show)
        facts = _facts(config.name, task, findings)
    print(facts, flush=True)
    for doubt in findings.doubts:
        logger.warning("%s", doubt)
    if findings.faults:
        raise InputError("\n".join(f"env: {fault}" for fault in findings.faults))
    print("No faults found.")


def _show(progress: str) -> None:
    print(progress, file=sys.stderr, flush=True)


def _check_learner(composed: dict[str, Any], task: "Task") -> None:
    """Builds the chosen learner, which refuses what it would refuse in training."""
    from evosweep import learners
    from evosweep.config import defaults
    from evosweep.core.axes import Split
    from evosweep.core.settings import section, validate_fields
    from evosweep.plugins.modules import find_module

    given = section(defaults.filled_in(composed), "learner")
    if given.get("kind") != "custom":
        module = find_module(learners, given.get("kind"), "learner.kind")
        module.build(validate_fields(module.Config, given, "learner"), task, Split())


def _facts(name: str, env: "Task", findings: "Findings") -> str:
    from evosweep.core.learner import Episodes
    from evosweep.engine import rows
    from evosweep.rl.kinds import mask_columns
    from evosweep.rl.spaces import kind_of
    from evosweep.run.messages import means, result

    facts = {"observations": f"{env.observation_space}", "actions": f"{env.action_space}"}
    if game := env.game:
        sides = "one team" if game.cooperative else "each for itself, here against fixed opponents"
        facts["game"] = f"{game.seats} seats, {'in turn' if game.to_move else 'at once'}, {sides}"
    if env.frame_stack > 1:
        facts["observations"] += f", the latest {env.frame_stack} frames"
    if env.action_repeat > 1:
        facts["actions"] += f"; a step below is {env.action_repeat} of the environment's own"
    if mask_columns(kind_of(env.observation_space), kind_of(env.action_space)):
        facts["action mask"] = "found; only legal actions are taken"
    if count := len(findings.returns):
        own = int(findings.terminated.sum())
        ends = f"{own} of {count} terminated" if own else "none ever terminated"
        cut = "" if own == count or env.open_ended else f" (max_steps is {env.max_steps:,})"
        scored = rows.score(Episodes(findings.returns))  # type: ignore[arg-type]
        facts["episodes"] = f"{findings.lengths.mean():.4g} steps on average; {ends}{cut}"
        facts["random policy"] = f"{result(scored)} episodes"
    if env.open_ended:
        facts["time limit"] = f"none; an episode of {env.max_steps:,} steps is an error in scoring"
    if env.metrics and findings.episodes:
        named = {f"{name} ({how})": findings.metrics[name] for name, how in env.metrics.items()}
        facts["metrics"] = f"{means(named)} on {findings.episodes:,} episodes"
    if simulator := env.simulator:
        usages = simulator.release(only_idle=False)
        instances, memory = sum(x.instances for x in usages), sum(x.memory for x in usages)
        place, found = simulator.pool.place, simulator.description
        facts["simulator"] = f"{instances} instances in {place}, {memory / 2**20:,.0f} MB in all"
        if found.shares_state:
            facts["shared state"] = (
                "instances disturb each other in one process, and are kept apart"
            )
        facts["deterministic"] = "yes, so a resume is exact"
        if not found.forgets:
            cause = "episodes leave something behind" if found.replays else "no"
            facts["deterministic"] = f"{cause}, so a resume is not exact"
    facts["speed"] = f"{float(f'{findings.steps_per_second:.2g}'):,.0f} steps per second"
    return "\n".join([name, *(f"  {label:<15}{text}" for label, text in facts.items())])
