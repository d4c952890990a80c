"""Checking jobs before any starts. Nothing is compiled or written."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import jax

from evosweep.config.compose import compose
from evosweep.config.resolve import Resolved, resolve
from evosweep.core.errors import InputError
from evosweep.core.nested import flatten
from evosweep.core.settings import Count, validate
from evosweep.engine.devices import Layout, bytes_per_device, check_fits, configure_jax
from evosweep.envs import build_env
from evosweep.learners import trainer
from evosweep.record.identity import Code
from evosweep.record.layout import MANIFEST
from evosweep.record.reader import load_run, newest_record
from evosweep.run.folder import Choice, Consent, choose, existing_run, free_folder, is_finished
from evosweep.run.identity import identify
from evosweep.run.prepare import build_job
from evosweep.sweep.jobs import Job


@dataclass(frozen=True)
class Cost:
    """Attributes:
    env_steps: If every episode lasts as long as it can. `None` where the learner does not say.
    memory: The bytes of state on each device, without a step's working memory.

    Of a trainer, none of these is known.
    """

    env_steps: int | None
    devices: int | None
    memory: int | None


@dataclass(frozen=True)
class Checked:
    """Attributes:
    choice: The folder that this machine would give it.
    anew: The one that its job takes if it finds that a stored run will not do.
    """

    label: str
    job: Job
    resolved: Resolved
    cost: Cost
    choice: Choice
    anew: Path

    @property
    def path(self) -> Path:
        return self.anew if (self.anew / MANIFEST).exists() else self.choice.folder

    def status(self) -> str:
        """That of its run, or `new`, or `unfinished` for a finished one that is to go further."""
        run = existing_run(replace(self.resolved, folder=self.path))
        if run is None:
            return "new"
        if run.status != "finished":
            return run.status
        if not is_finished(run, self.resolved):
            status = load_run(newest_record(run.path)).status
            return "unfinished" if status == "finished" else status
        is_in_doubt = self.choice.comparison.doubts and self.path == self.choice.folder
        return "to be checked" if is_in_doubt else "finished"


class Checker:
    def __init__(self, runs_here: bool) -> None:
        self._runs_here = runs_here
        self._costs: dict[str, Cost] = {}
        self._codes: dict[str, Code] = {}

    def check(self, jobs: Sequence[Sequence[str]], labels: Sequence[str]) -> list[Checked]:
        """Raises `InputError` for the first job with a mistake."""
        composed, most_devices = [], 1
        for overrides, label in zip(jobs, labels, strict=True):
            with _blaming(label):
                composed.append(compose(overrides, in_sweep=True))
                if (devices := composed[-1].get("devices")) != "auto":
                    most_devices = max(most_devices, validate(Count, devices, "devices"))
        # A process's number of CPU devices is set once, so it has to do for every job.
        configure_jax(most_devices)

        checked = []
        for overrides, label, config in zip(jobs, labels, composed, strict=True):
            with _blaming(label):
                resolved = resolve(config)
                # What this machine leaves in doubt, the job decides on its own.
                choice = choose(resolved, functools.partial(self._code, resolved), Consent.RESUMED)
                anew = resolved.path if resolved.config.run_dir else free_folder(resolved)
                cost = self._cost(resolved)
                job = Job(resolved.as_dict(), overrides)
                checked.append(Checked(label, job, resolved, cost, choice, anew))
        return checked

    def _code(self, resolved: Resolved) -> Code:
        """Once for jobs that differ only in their seed."""
        key = resolved.config.model_dump_json(exclude={"seed", "study", "run_dir"})
        if key not in self._codes:
            self._codes[key] = identify(resolved)
        return self._codes[key]

    def _cost(self, resolved: Resolved) -> Cost:
        """Builds the learner and traces its state, once for jobs that differ only in values."""
        key = resolved.config.model_dump_json(exclude={"seed", "space", "study", "run_dir"})
        if key not in self._costs:
            self._costs[key] = _cost(resolved, self._runs_here)
        return self._costs[key]


def distinct(jobs: Sequence[Checked]) -> list[Checked]:
    """Without the jobs that repeat an earlier one. Different jobs must not share a folder."""
    by_folder: dict[Path, Checked] = {}
    for job in jobs:
        first = by_folder.setdefault(job.path.resolve(), job)
        one, other = flatten(first.resolved.as_dict()), flatten(job.resolved.as_dict())
        if keys := sorted(key for key in one | other if one.get(key) != other.get(key)):
            raise InputError(
                f"run_dir: the jobs '{first.label}' and '{job.label}' would both use {job.path}. "
                f"Give each its own, such as 'run_dir=runs/${{{keys[0]}}}'."
            )
    return list(by_folder.values())


def _cost(resolved: Resolved, runs_here: bool) -> Cost:
    config = resolved.config
    if isinstance(config.learner, trainer.Config):
        return Cost(None, None, None)
    # Of other machines, only what the config asks for is known.
    asked = [count for count in (config.devices, config.devices_per_member) if count != "auto"]
    job = build_job(resolved, jax.device_count() if runs_here else max([1, *asked]), runs_here)
    layout = job.layout
    assert isinstance(layout, Layout)
    if runs_here:
        check_fits(job.abstract_state, layout)

    budget = config.stop.env_steps
    env = build_env(config.env) if config.learner.uses_env() else None
    length = env.max_steps if env else 0
    policies = 2 if job.learner and job.learner.second_policy else 1

    def most_steps(generations: int) -> int | None:
        members = config.population * generations
        steps = config.learner.most_env_steps(members * config.steps_per_generation, length)
        scoring = members * policies * config.fitness_episodes * length
        return None if steps is None or (env and env.open_ended) else steps + scoring

    is_counted = config.generations and not config.scoring_share
    bounds = [most_steps(config.most_generations)] if is_counted else []
    if budget and (one := most_steps(1)):  # the generation that reaches it is finished
        bounds.append(budget + one)
    steps = min((bound for bound in bounds if bound is not None), default=None)
    return Cost(steps, layout.count, sum(bytes_per_device(job.abstract_state, layout)))


@contextlib.contextmanager
def _blaming(label: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{error} (in the job {label})" if label else str(error)) from None
    except Exception as error:  # from someone's own code, whose traceback they need
        if label:
            error.add_note(f"(in the job {label})")
        raise
