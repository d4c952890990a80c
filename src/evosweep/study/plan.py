"""What `dvc repro` would do for each run, and why. Nothing is written."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from evosweep.run import overview
from evosweep.study import disk, files, recipes, store
from evosweep.study.deciding import Decider
from evosweep.study.design import Study, Trial
from evosweep.study.recipes import Orders
from evosweep.study.resolving import Resolver
from evosweep.study.steps import Action, Step


def make_plan(study: Study) -> dict[Trial, Step]:
    resolver, decider, delivered = Resolver(study), Decider(study), store.outputs()
    orders: dict[Path, Orders] = {
        study.arms[name].trials()[0].recipes: resolved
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
        if trial.recipes not in orders:
            orders[trial.recipes] = resolver.orders(trial, folder_of)
        content = files.as_yaml(recipes.for_dvc(trial.arm, orders[trial.recipes]))
        order = orders[trial.recipes][trial.cell].with_seed(trial)
        plan[trial] = decider.ahead(trial, order, content, delivered)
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
    if kept := disk.checkpoints():
        lines.append(
            f"The checkpoints of {len(kept)} finished run(s) take {disk.size(kept)} in "
            f"{files.KEPT}. {disk.CLEAN} frees them."
        )
    return "\n".join(lines)
