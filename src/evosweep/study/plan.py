"""The least work that gives each trial its run, and why. Nothing is written.

The stages and `evosweep study plan` decide alike, by the rule of `record/identity.py`.
"""

import enum
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from evosweep.core.errors import InputError
from evosweep.core.plan import StopRules
from evosweep.core.scheduler import follows_budget
from evosweep.record import endings, retraining
from evosweep.record.files import is_locked
from evosweep.record.identity import Code, compare, setting_changes
from evosweep.record.reader import load_run
from evosweep.record.standings import last_generation
from evosweep.run import overview
from evosweep.study import inputs, project, store
from evosweep.study.inputs import Inputs
from evosweep.study.params import Study, Trial
from evosweep.study.store import Store, Stored


class Action(enum.StrEnum):
    """From the least work to the most."""

    NONE = "up to date"
    RESTORE = "restore"
    REUSE = "reuse"
    SCORE = "score"
    RESUME = "resume"
    CONTINUE = "continue"
    TRAIN = "train"

    @property
    def computes(self) -> bool:
        return self not in (Action.NONE, Action.RESTORE, Action.REUSE)


class Step(NamedTuple):
    action: Action
    reason: str = ""
    source: Stored | None = None


class Planner:
    def __init__(self, study: Study) -> None:
        self.store, self._lock = Store(study), inputs.read_lock()

    def in_stage(self, trial: Trial, wanted: Inputs, code_here: Code | None = None) -> Step:
        """For a stage that DVC has started, and whose output it has deleted.

        Args:
            code_here: The machine that trains may see a change that the one which composed cannot.
        """
        runs = self._staged(trial, wanted)
        # With unchanged inputs, DVC runs a stage for `--force` or for an edit of another of its
        # `deps`. What it has been given before will then not do.
        if not inputs.has_run_with(self._lock, trial, inputs.file_of(trial).read_bytes()):
            runs += self.store.outputs(trial) + self.store.previous(trial)
        if code_here:
            runs = [x for x in runs if not compare(Code.of(x.run.manifest), code_here).changes]
        return least_work(trial, wanted, runs)

    def ahead(self, trial: Trial, wanted: Inputs, content: bytes) -> Step:
        """What `dvc repro` will do, once the stage's file of inputs has this content."""
        runs = self._staged(trial, wanted)
        if inputs.has_run_with(self._lock, trial, content):
            if edited := inputs.edited_files(self._lock, trial):
                step = least_work(trial, wanted, runs)
                return step if step.source else Step(Action.TRAIN, f"{edited[0]} has changed")
            if trial.folder.exists():
                return Step(Action.NONE)
            return Step(Action.RESTORE, "dvc.lock names it; a clone needs `dvc pull` first")
        runs += self.store.outputs(trial)
        runs += [stored for stored in self.store.previous(trial) if not stored.owner.exists()]
        step = least_work(trial, wanted, runs)
        if not step.source and trial.folder.exists() and not store.stored_run(trial.folder):
            return Step(Action.TRAIN, _origin(trial.folder))
        return step

    def _staged(self, trial: Trial, wanted: Inputs) -> list[Stored]:
        """Without those that another process is training for other inputs."""
        own = self.store.staging(trial, wanted)
        runs = [x for x in self.store.staged(trial) if x.path == own or not is_locked(x.path)]
        return sorted(runs, key=lambda stored: stored.path != own)


def least_work(trial: Trial, wanted: Inputs, runs: Sequence[Stored]) -> Step:
    """From the best of the runs that are the one wanted. Among equals, the trial's own is taken."""
    own = [stored for stored in runs if stored.owner == trial.folder]
    others = [stored for stored in runs if stored.owner != trial.folder]
    steps = [(_step_from(stored, wanted), stored) for stored in _same(wanted, own, others)]
    if steps:
        return min(steps, key=lambda pair: _work(*pair))[0]
    last = next((stored for stored in own if stored.is_finished), None)
    if last is None:
        return Step(Action.TRAIN, "no stored run will do" if own else "it is new")
    if inputs.has_older_results(last.code):
        return Step(Action.TRAIN, "evosweep gives other results now")
    changes = wanted.changes_since(last.run.config) or compare(last.code, wanted.code).differences
    return Step(Action.TRAIN, _listed(changes))


def _same(wanted: Inputs, own: Sequence[Stored], others: Sequence[Stored]) -> list[Stored]:
    """Other hardware may leave a doubt. The trial's own runs then count, unless they disagree."""

    def may_be_same(stored: Stored) -> bool:
        changes = compare(stored.code, wanted.code).changes
        return not (changes or wanted.changes_since(stored.run.config))

    own = list(filter(may_be_same, own))
    others = [x for x in others if may_be_same(x) and _can_end_as(x, wanted)]
    agree = not any(compare(stored.code, own[0].code).differences for stored in own)
    trusted, rest = (own, others) if agree else ([], own + others)
    return trusted + [stored for stored in rest if not compare(stored.code, wanted.code).doubts]


def _can_end_as(stored: Stored, wanted: Inputs) -> bool:
    """Another arm's ending, made for another length, must not become part of this arm's run."""
    differing = endings.differing(stored.run, endings.plan_of(wanted.config))
    return not differing or any(x < min(differing) for x in endings.saved_in(stored.checkpoints()))


def _step_from(stored: Stored, wanted: Inputs) -> Step:
    config, done = wanted.config, stored.generations
    changes = _listed(setting_changes(inputs.ending(stored.run.config), inputs.ending(config)))
    end = last_generation(stored.run, config["generations"], StopRules(**config["stop"]))
    if done > end:
        return Step(Action.TRAIN, f"{done} generations are done, and a run is never shortened")
    plan, saved = endings.plan_of(config), stored.checkpoints()
    if follows_budget(config) and endings.plan_of(stored.run.config).limits != plan.limits:
        return Step(Action.TRAIN, f"{changes}, and the scheduler plans by the budget")
    if stored.is_finished and done == end and not endings.goes_back(stored.run, plan, saved):
        if stored.run.summary["champion"]["episodes"] != config["eval"]["episodes"]:
            return Step(Action.SCORE, changes, stored)
        grounds = f"will do {compare(stored.code, wanted.code).grounds}"
        return Step(Action.REUSE, f"it was trained for {stored.owner}, and {grounds}", stored)
    if longer := retraining.under_way(stored.path):
        done = longer.summary["generations"]
        if done > last_generation(longer, plan.generations, plan.stop):
            return Step(Action.TRAIN, f"{done} generations are done, and a run is never shortened")
        return Step(Action.RESUME, f"{longer.status} after generation {done}", stored)
    if not saved:
        reason = f"there is no checkpoint of generation {done} here, so it starts again"
        return Step(Action.TRAIN, reason if done else "it stopped before its first checkpoint")
    if stored.is_finished:
        start = endings.start_of(stored.run, plan, saved)
        return Step(Action.CONTINUE, f"{changes}, from generation {start}", stored)
    return Step(Action.RESUME, f"{stored.run.status} after generation {done}", stored)


def _work(step: Step, stored: Stored) -> tuple[int, int, bool]:
    """Of runs to go on from, the furthest is best. Otherwise one that can later be continued."""
    if step.source is None:  # of runs that will not do, the shortest best explains why
        return 3, stored.generations, False
    kind = {Action.REUSE: 0, Action.SCORE: 1}.get(step.action, 2)
    return kind, -stored.generations, not stored.checkpoints()


def _listed(texts: Sequence[str]) -> str:
    return "; ".join([*texts[:3], *[f"and {len(texts) - 3} more"] * (len(texts) > 3)])


def _origin(folder: Path) -> str:
    """Of an output without the study's note of its code."""
    try:
        version = load_run(folder).manifest["versions"]["evosweep"]
    except (InputError, KeyError):
        return "its folder holds no run"
    return f"evosweep gives other results than {version} did"


# The whole study


def make_plan(study: Study) -> dict[Trial, Step]:
    from evosweep.study.configs import Resolver  # JAX, which the stages that train may do without

    resolver, planner = Resolver(study), Planner(study)
    cells = {
        inputs.file_of(study.arms[name].trials()[0]): resolved
        for name, resolved in resolver.searches().items()
    }
    plan: dict[Trial, Step] = {}

    def folder_of(trial: Trial) -> Path:
        source = plan[trial].source
        return source.path if source else trial.folder

    for trial in study.trials():
        if trial.arm.of and not all(_is_settled(each, plan) for each in trial.across_grid()):
            unless = ", and only if that changes what it takes" if trial.folder.exists() else ""
            plan[trial] = Step(Action.TRAIN, f"after {trial.arm.of.name}{unless}")
            continue
        file = inputs.file_of(trial)
        if file not in cells:
            cells[file] = resolver.cells(trial, folder_of)
        wanted = cells[file][trial.cell].for_trial(trial)
        plan[trial] = planner.ahead(trial, wanted, inputs.for_dvc(study, trial, cells[file]))
    return plan


def _is_settled(trial: Trial, plan: Mapping[Trial, Step]) -> bool:
    """Whether the hyperparameters that it takes from another arm are known already."""
    actions = [plan[source].action for source in trial.sources()]
    # A new score changes no schedule, but it may make another seed the best.
    is_only_scored = actions == [Action.SCORE]
    return is_only_scored or all(action in (Action.NONE, Action.REUSE) for action in actions)


def describe(rows: Sequence[Mapping[str, str]]) -> str:
    """The plan as a table, and what the kept checkpoints cost."""
    lines = [overview.table(rows), "", f"{overview.tally(row['action'] for row in rows)}."]
    if kept := store.all_checkpoints():
        lines.append(
            f"The checkpoints of {len(kept)} finished run(s) take {store.size(kept)} in "
            f"{project.KEPT}. {store.CLEAN} frees them."
        )
    return "\n".join(lines)
