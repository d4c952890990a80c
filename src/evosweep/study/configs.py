"""From a study's arms to resolved configs: the stage `compose`, and those that draw on an arm."""

import contextlib
import functools
import logging
import zlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from evosweep.config.compose import compose
from evosweep.config.forks import check_carries_over
from evosweep.config.overrides import as_overrides
from evosweep.core.errors import blaming
from evosweep.core.goal import config_key
from evosweep.core.plan import MAX_GENERATIONS, has_length, scaled_in
from evosweep.core.ranking import best, merit
from evosweep.core.settings import section
from evosweep.plugins.sources import forget_all
from evosweep.record import endings, layout
from evosweep.record.identity import digest
from evosweep.record.reader import Run, load_run
from evosweep.record.standings import standings
from evosweep.run.identity import identify
from evosweep.run.prepare import resolve_here
from evosweep.schedulers.replay import length_of
from evosweep.study import inputs, project
from evosweep.study.inputs import Inputs
from evosweep.study.params import TRACKING_KEYS, Cell, Study, Trial, read_study
from evosweep.study.store import Store, stored_run

logger = logging.getLogger(__name__)


def write_arms() -> None:
    study = read_study()
    resolver = Resolver(study)
    searches = resolver.searches()
    _warn_of_older_results(study)
    for name, cells in searches.items():
        _write(study, study.arms[name].trials(), cells)
    project.write_yaml(project.TRACKING, resolver.tracking)
    labels = {folder.as_posix(): label for folder, label in study.runs().items()}
    project.write_yaml(project.ARMS, {"evosweep": _build(), "runs": labels})
    resolver.log_notes()
    logger.info("%d run(s) in %d arm(s).", len(labels), len(study.arms))


def write_derived(arm: str) -> None:
    """For an arm that takes another's hyperparameters, once that one has been trained."""
    study = read_study()
    resolver = Resolver(study)
    for trial in {trial.stage: trial for trial in study.arms[arm].trials()}.values():
        _write(study, [trial], resolver.cells(trial))
    resolver.log_notes()


def _write(study: Study, trials: Sequence[Trial], cells: Mapping[str, Inputs]) -> None:
    """The trials' stages share one file. DVC will delete the outputs of those that it outdates."""
    content = inputs.write(study, trials[0], cells)
    store, lock = Store(study), inputs.read_lock()
    for trial in {trial.stage: trial for trial in trials}.values():
        store.set_aside(trial, is_outdated=not inputs.has_run_with(lock, trial, content))


def _warn_of_older_results(study: Study) -> None:
    runs = [stored_run(folder) for folder in study.runs() if folder.exists()]
    if older := [run for run in runs if run is None or inputs.has_older_results(run.code)]:
        logger.warning(
            "%d run(s) are from an evosweep that gave other results. `evosweep study plan` shows "
            "which will be trained again, and evosweep's changelog how to keep them.",
            len(older),
        )


def _build() -> str:
    """A hash of the package's files, since an editable install changes under one version."""
    found = sorted(path for path in Path(__file__).parents[1].rglob("*.*") if path.is_file())
    return digest([zlib.crc32(path.read_bytes()) for path in found if path.suffix != ".pyc"])


class Resolver:
    """Resolves the arms of one study. It writes nothing."""

    def __init__(self, study: Study) -> None:
        self._study, self.tracking = study, _tracking(study)
        self._notes: dict[str, None] = {}

    def searches(self) -> dict[str, dict[str, Inputs]]:
        """The cells of the arms that draw on no other. The rest are checked as far as they can."""
        searches = {}
        for name, arm in self._study.arms.items():
            if arm.of is None:
                searches[name] = self.cells(arm.trials()[0])
                continue
            for each in arm.trials()[0].across_grid():
                with _blaming(each):
                    source = searches[arm.of.name][each.cell].config
                    own = self._resolve(each, _provisional(each, source)).config
                    if arm.stage == "fork":
                        inputs.dependencies(arm.stage)  # which an older pipeline lacks
                        check_carries_over(source, own)
        return searches

    def cells(
        self, trial: Trial, find: Callable[[Trial], Path] = lambda trial: trial.folder
    ) -> dict[str, Inputs]:
        """For each cell of the trial's arm. `find` gives the folder of a run that it draws on."""
        cells = {}
        for each in trial.across_grid():
            with _blaming(each):
                cells[each.cell] = self._resolve(each, composed(each, find))
        return cells

    def log_notes(self) -> None:
        for note in self._notes:
            logger.info("%s", note)

    def _resolve(self, trial: Trial, config: dict[str, Any]) -> Inputs:
        forget_all()  # or this arm would seem not to read what another has cached
        resolved = resolve_here(config | self.tracking)
        self._notes |= dict.fromkeys(f"{trial.arm.name}: {note}" for note in resolved.notes)
        left_out = *TRACKING_KEYS, "seed", "run_dir"
        config = {key: value for key, value in resolved.as_dict().items() if key not in left_out}
        return Inputs(config, inputs.with_declared(identify(resolved)))


def _blaming(trial: Trial) -> contextlib.AbstractContextManager[None]:
    place = f" at {trial.cell}" if trial.cell else ""
    return blaming(f"{project.PARAMS}, arm '{trial.arm.name}'{place}")


def _tracking(study: Study) -> dict[str, Any]:
    """The same for every arm. It does not pass through Hydra, which would expand a `${…}`."""
    preset = {key: _presets()[key] for key in TRACKING_KEYS}
    settings = preset | dict(study.tracking)
    return settings | {"wandb": preset["wandb"] | section(settings, "wandb")}


@functools.cache
def _presets() -> dict[str, Any]:
    return compose([])


# What an arm takes from another


def composed(trial: Trial, find: Callable[[Trial], Path]) -> dict[str, Any]:
    """`find` gives the folder of a run that the trial takes hyperparameters from."""
    cell = trial.arm.cells[trial.cell]
    if trial.arm.of is None:
        return _compose(cell)
    source = _best([load_run(find(each)) for each in trial.sources()])
    if trial.arm.stage == "fork":
        stored = stored_run(source.path)
        saved_in = stored and stored.checkpoints()
        origin = {"run": str(source.path), "generation": source.summary["generations"]}
        return _compose(cell, {"fork": origin | {"checkpoints": saved_in and str(saved_in)}})
    if trial.arm.take == "schedule":
        return _compose(cell, {"scheduler.run": str(source.path)})
    config = _compose(cell, {config_key(name): x for name, x in _constant_values(source).items()})
    if has_length(config):
        return config
    config["generations"] = length = length_of(source)
    # It anneals as far as the champion's ancestors had, who may not have trained to the end.
    *_, reached = standings(source, source.summary["champion"]["generation"])
    share = endings.plan_of(source.config).annealed_share(reached)
    if share and not config["anneal_generations"]:
        config["anneal_generations"] = min(max(round(length / share), 1), MAX_GENERATIONS)
    return config


def _provisional(trial: Trial, source: Mapping[str, Any]) -> dict[str, Any]:
    """The config of a trial whose source, which has this config, is still to be trained."""
    cell = trial.arm.cells[trial.cell]
    if trial.arm.stage == "fork":
        return _compose(cell)
    steps = f"steps_per_generation={source['steps_per_generation']}"
    schedule = ["scheduler.schedule={}"] if trial.arm.take == "schedule" else []
    config = compose([steps, *schedule, *cell.overrides, *cell.budget])
    return config if has_length(config) else config | {"generations": 1}


def _constant_values(run: Run) -> dict[str, Any]:
    """The champion's last hyperparameters, as they were before any annealing or cool-down."""
    scaled, schedule = scaled_in(run.config), run.schedule()
    columns = (str(column) for column in schedule if str(column).startswith(layout.HP))
    values = {column.removeprefix(layout.HP): schedule[column] for column in columns}
    return {
        name: _before_annealing(series, endings.factors(run, name)[schedule["generation"] - 1])
        if name in scaled
        else series.tolist()[-1]
        for name, series in values.items()
    }


def _before_annealing(values: pd.Series, factors: np.ndarray) -> float:
    plain = values.to_numpy()[factors > 0] / factors[factors > 0]
    # The first was not scaled, so a value that never changed is taken without rounding.
    return float(plain[0] if np.isclose(plain[-1], plain[0], atol=0) else plain[-1])


def _best(runs: Sequence[Run]) -> Run:
    """By their champions' fitness on unseen episodes, after any constraints."""
    champions = [run.summary["champion"] for run in runs]
    means = [scored["fitness_mean"] for scored in champions]
    broken = [len(scored.get("broken_constraints", ())) for scored in champions]
    return runs[int(best(merit(np.array(means, float), np.array(broken, float))))]


def _compose(cell: Cell, taken: Mapping[str, Any] = {}) -> dict[str, Any]:
    """What the arm sets itself wins over what it has taken."""
    return compose([*as_overrides(taken), *cell.overrides, *cell.budget])
