"""What a fork's config may not change, and which generation of its parent it starts from."""

from collections.abc import Mapping
from typing import Any

from evosweep.agents import AgentConfig
from evosweep.core.errors import InputError
from evosweep.core.goal import TASK_WEIGHT, WEIGHT
from evosweep.core.nested import flatten, lies_in
from evosweep.core.plan import Fork, Standing
from evosweep.record import endings, forks
from evosweep.record.reader import forked_at
from evosweep.record.standings import standings

# With others, the weights would not fit or would mean something else.
_FIXED = (
    *(f"learner.{name}" for name in ("name", "kind", "agent", "evolver", "memory_size")),
    *(f"learner.{x}" for x in AgentConfig.model_fields if x not in ("pessimism", "network_source")),
    *(f"env.{name}" for name in ("suite", "name", "frame_stack", "observed", "cooperative")),
)


def pinned(config: Mapping[str, Any]) -> Fork:
    """The section `fork` of a resolved config, filled in. Its run then does without the parent."""
    fork, plan = Fork(**config["fork"]), endings.plan_of(config)
    parent = forks.parent_of(fork)
    check_carries_over(parent.config, config)
    is_changed = bool(forks.changes(parent.config, config))
    generation = fork.generation or forks.newest(fork)
    if not (fork.generation or is_changed):  # as a resume, which may go back to before the ending
        generation = endings.start_of(parent, plan, fork.saved_in)
    if not forked_at(parent) <= generation <= parent.summary["generations"]:
        raise forks.no_checkpoint(fork, generation)
    *_, standing = standings(parent, generation)
    _check_something_left(config, standing.forked() if is_changed else standing)
    filled = {"generation": generation, "digest": forks.digest_at(parent, generation)}
    return fork.model_copy(update=filled)


def cannot_change(key: str) -> InputError:
    return InputError(
        f"{key}: a fork cannot change this, since its members would not carry over. Train a new "
        f"run instead."
    )


def check_carries_over(parent: Mapping[str, Any], fork: Mapping[str, Any]) -> None:
    changed = forks.changed_keys(parent, fork)
    for fixed in _FIXED:
        if keys := [key for key in changed if lies_in(key, fixed)]:
            raise cannot_change("learner" if fixed == "learner.name" else keys[0])
    if "init_policy_digest" in changed:
        raise cannot_change("init_policy")
    if any(lies_in(key, "demonstrations") for key in changed):
        raise cannot_change("demonstrations")
    if "buffer_size" not in fork["learner"] or not fork["fork"]["replay_buffer"]:
        return
    anew = "begin a new buffer, with fork.replay_buffer=false"
    if "learner.buffer_size" in changed:
        raise InputError(f"learner.buffer_size: the parent's buffer has another size. Or {anew}.")
    for name in sorted(_terms(fork) - _terms(parent)):
        raise InputError(f"{name}: the parent's buffer lacks this metric. To weigh it, {anew}.")
    for name in sorted(_terms(parent) - _terms(fork)):
        raise InputError(f"{name}: the parent's buffer holds this metric. Weigh it 0, or {anew}.")


def _terms(config: Mapping[str, Any]) -> set[str]:
    """The weights of metrics, which a buffer keeps beside the task's reward."""
    replayed = config["scheduler"].get("schedule") or {}
    names = {*flatten({"reward": config["reward"]}), *config["space"], *replayed}
    return {name for name in names if name.startswith(WEIGHT)} - {TASK_WEIGHT}


def _check_something_left(config: Mapping[str, Any], standing: Standing) -> None:
    if key := endings.plan_of(config).limit_met(standing):
        raise InputError(
            f"{key}: the parent has met this by generation {standing.generation}, after "
            f"{standing.env_steps:,} steps, so the fork would not train. Generations, steps and "
            f"seconds count from the parent's start."
        )
