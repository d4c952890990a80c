"""What each change to a study costs, with the stages' own code called in this process."""

import dataclasses
import shutil
from pathlib import Path

import numpy as np
import pytest
from analysis.records import write_run
from study.projects import COMMON, ODD, PARAMS, STEPS_PER_GENERATION, Project, starts, toy_project
from tiny import results

from evosweep import InputError, RunError
from evosweep.cli.main import main
from evosweep.config.resolve import resolve
from evosweep.record.identity import PROGRAM, RESULTS
from evosweep.run.identity import identify
from evosweep.run.training import train_run
from evosweep.study import configs, inputs, store, training
from evosweep.study.params import read_study
from evosweep.study.plan import make_plan
from evosweep.study.project import KEPT, STAGING, STUDY

PBT, READER = "pbt/seed-0", f"{ODD}/seed-0"
WALKER = """\
class Walker:
    hyperparameters = {"hops": 1, "gait": "walk"}
    def __init__(self, seed, hp):
        self.x = 0
    def train(self, seed, hp, steps):
        self.x += hp["hops"] * len(hp["gait"])
    def score(self, seed, episodes):
        return [self.x] * episodes
    def save(self, folder):
        (folder / "checkpoints").mkdir()
        (folder / "checkpoints/.x").write_text(str(self.x))
    def load(self, folder):
        self.x = int((folder / "checkpoints/.x").read_text())
"""


def run_stages():
    """The stages that train, in DVC's order. Each has one run, so none starts a process.

    As DVC does, it deletes each output before its stage.
    """
    configs.write_arms()
    for arm in read_study().arms.values():
        if arm.of:
            configs.write_derived(arm.name)
        for seed in arm.seeds:
            shutil.rmtree(f"study/runs/{arm.name}/seed-{seed}", ignore_errors=True)
            training.train(arm.name, seed)


def planned():
    return {t.name: (step.action, step.reason) for t, step in make_plan(read_study()).items()}


def actions():
    return {name: action for name, (action, _) in planned().items()}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    project = toy_project(tmp_path_factory.mktemp("trained") / "project")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(project.root)
        patch.syspath_prepend(project.root)
        run_stages()
    return project


@pytest.fixture
def project(trained, tmp_path):
    shutil.copytree(trained.root, tmp_path, dirs_exist_ok=True)
    return Project(tmp_path)


def set_arms(project, **arms):
    with project.params() as params:
        params["arms"] = arms


@pytest.mark.parametrize(
    ("settings", "action", "why"),
    [
        ({"checkpoint.keep": 9, "eval.every": 1, "devices": 2}, "reuse", "it was trained for"),
        ({"stop.fitness": 1e6}, "reuse", "it was trained for"),
        ({"env_steps": 4 * STEPS_PER_GENERATION}, "reuse", "it was trained for"),
        ({"eval.episodes": 5}, "score", "eval.episodes 4 → 5"),
        ({"generations": 6}, "continue", "generations 4 → 6, from generation 4"),
        (
            {"env_steps": 4 * STEPS_PER_GENERATION + 1},
            "continue",
            "generations 4 → unset",
        ),
        ({"generations": 3}, "train", "4 generations are done, and a run is never shortened"),
        ({"population": 5, "generations": 6}, "train", "population 4 → 5"),
    ],
)
def test_the_plan_takes_the_least_work_and_says_why(project, settings, action, why):
    set_arms(project, pbt=settings)
    [(planned_action, reason)] = planned().values()
    assert planned_action == action and reason.startswith(why)


def test_the_plan_follows_code_and_data_but_not_comments_and_writes_nothing(project):
    def study():
        return {path: path.stat().st_mtime_ns for path in STUDY.rglob("*")}

    before = study()
    project.edit("tasks/toy.py", "def plain(env):", 'def plain(env):  # why\n    """What."""')
    project.edit("tasks/peak.json", "50", "60")
    plan = planned()
    assert plan[PBT][0] == "reuse" and plan[READER] == (
        "train",
        "tasks/peak.json has changed; the traced program differs",
    )
    project.edit("tasks/toy.py", "peak=100.0", "peak=101.0")
    plan = planned()
    assert plan[PBT][0] == "train" and "the learner's code has changed" in plan[PBT][1]
    assert study() == before


def test_a_release_retrains_only_if_it_says_that_results_changed(project, monkeypatch, messages):
    set_arms(project, pbt={})
    for module in ("study.inputs", "run.identity"):
        monkeypatch.setattr(f"evosweep.{module}.RESULTS", RESULTS + 1)
    assert set(planned().values()) == {("train", "evosweep gives other results now")}
    configs.write_arms()
    assert "1 run(s) are from an evosweep that gave other results" in messages.text


def test_a_comment_then_more_episodes_then_more_generations_lose_nothing(project):
    set_arms(project, pbt={})
    project.edit("tasks/toy.py", "def plain(env):", "def plain(env):  # why")
    assert project.work_of(run_stages) == {}
    set_arms(project, pbt={"eval.episodes": 5})
    assert project.work_of(run_stages) == {PBT: "scored"}
    set_arms(project, pbt={"eval.episodes": 5, "generations": 5})
    assert project.work_of(run_stages) == {PBT: "continued"}

    store.forget_previous()
    found = (file for top in (KEPT, STAGING) for file in top.rglob("*") if file.is_file())
    beside_dvc = {file.parts[3:5] for file in found if not file.name.endswith(".lock")}
    assert beside_dvc == {("checkpoints", "4"), ("checkpoints", "5")}  # one of each arm
    assert len(store.all_checkpoints()) == 2 and not list(STUDY.glob("runs/*/*/checkpoints"))


def traced_otherwise(resolved):
    code = identify(resolved)
    results = code.results | {PROGRAM: f"other {code.results[PROGRAM]}"}
    return dataclasses.replace(code, results=results, toolchain="other")


def move_data_out_of_the_deps(project):
    Path("tasks/peak.json").rename("peak.json")
    project.edit("tasks/toy.py", "tasks/peak.json", "peak.json")


@pytest.mark.slow
def test_other_hardware_retrains_nothing_and_hides_no_later_edit(project, monkeypatch):
    move_data_out_of_the_deps(project)
    set_arms(project, reads={"learner.factory": "tasks.toy.reading", "generations": 1})
    run_stages()
    monkeypatch.setattr("evosweep.study.configs.identify", traced_otherwise)
    assert project.work_of(run_stages) == {}
    project.edit("peak.json", "50", "0.5")
    assert project.work_of(run_stages) == {"reads/seed-0": "trained"}
    assert project.record("reads").summary["champion"]["return_mean"] == 0.5


@pytest.mark.slow
def test_other_hardware_hides_no_edit_whose_run_has_not_reached_dvc(project, monkeypatch):
    move_data_out_of_the_deps(project)
    set_arms(project, reads={"learner.factory": "tasks.toy.reading", "generations": 1})
    run_stages()
    project.edit("peak.json", "50", "0.5")
    configs.write_arms()
    with monkeypatch.context() as job:  # which leaves its run in staging
        job.setenv(training.RUN, "reads/seed-0")
        training.train("reads", "0")
    monkeypatch.setattr("evosweep.study.configs.identify", traced_otherwise)
    assert actions() == {"reads/seed-0": "train"}


def test_a_stage_refuses_data_that_was_edited_after_composing(project):
    set_arms(project, new={"learner.factory": "tasks.toy.reading"})
    configs.write_arms()
    project.edit("tasks/peak.json", "50", "60")
    with pytest.raises(RunError, match=r"since the compose stage ran, tasks/peak\.json has chan"):
        training.train("new", "0")


@pytest.mark.slow
def test_annealing_continues_only_if_its_length_stays(project):
    annealed = {"anneal": {"rate": 0.5}}
    set_arms(project, pbt=annealed)
    run_stages()
    set_arms(project, pbt=annealed | {"generations": 6})
    assert planned()[PBT] == ("train", "anneal_generations 4 → 6")
    set_arms(project, pbt=annealed | {"generations": 6, "anneal_generations": 4})
    assert project.work_of(run_stages) == {PBT: "continued"}

    continued = results(project.folder("pbt"))
    shutil.rmtree(STUDY)
    assert project.work_of(run_stages) == {PBT: "trained"}
    assert results(project.folder("pbt")) == continued


def test_a_scheduler_that_plans_by_the_budget_trains_anew_for_a_larger_one(project):
    default = {"use": {"scheduler": "branching"}}
    set_arms(project, pbt=default)
    run_stages()
    set_arms(project, pbt=default | {"generations": 6})
    assert planned()[PBT] == ("train", "generations 4 → 6, and the scheduler plans by the budget")


def test_a_renamed_arm_keeps_its_run_and_its_checkpoint(project):
    run_id = project.record("pbt").manifest["run_id"]
    set_arms(project, renamed={})
    assert project.work_of(run_stages) == {}
    run = project.record("renamed")
    assert (run.manifest["run_id"], run.config["run_dir"]) == (run_id, "study/runs/renamed/seed-0")
    assert len(store.all_checkpoints()) == 2
    set_arms(project, renamed={"generations": 5})
    assert actions() == {"renamed/seed-0": "continue"}


@pytest.mark.slow
def test_an_arm_that_goes_on_from_another_leaves_that_one_as_it_is(project):
    before = results(project.folder("pbt"))
    set_arms(project, longer={"generations": 6}, pbt={})
    assert project.work_of(run_stages) == {"longer/seed-0": "continued"}
    assert results(project.folder("pbt")) == before
    set_arms(project, pbt={"generations": 5})
    assert planned()[PBT] == ("continue", "generations 4 → 5, from generation 4")
    assert len({project.record(arm).manifest["run_id"] for arm in ("pbt", "longer")}) == 2


@pytest.mark.slow
def test_going_back_to_a_shorter_run_does_not_overwrite_the_longer_one_in_trackers(project):
    shutil.copytree("study/runs", "before")
    set_arms(project, pbt={"generations": 6})
    run_stages()
    longer = project.record("pbt")
    shutil.rmtree("study/runs")  # as `dvc checkout` of an earlier commit does
    shutil.copytree("before", "study/runs")
    set_arms(project, pbt={"eval.episodes": 5})
    run_stages()
    shorter = project.record("pbt")
    assert starts(shorter) == [0, 4] and shorter.summary["generations"] == 4
    assert shorter.manifest["run_id"] != longer.manifest["run_id"]


def test_pushed_checkpoints_are_all_that_a_clone_needs_to_continue(project):
    with project.params() as params:
        params.update(push_checkpoints=True, arms={"pbt": {}})
    assert project.work_of(run_stages) == {}
    shutil.rmtree(KEPT)
    shutil.rmtree(STAGING)
    with project.params() as params:
        params.update(push_checkpoints=False, arms={"pbt": {"generations": 5}})
    assert project.work_of(run_stages) == {PBT: "continued"}
    assert starts(project.record("pbt")) == [0, 4]
    assert not (project.folder("pbt") / "checkpoints").exists()


@pytest.mark.slow
def test_arms_that_swap_their_settings_train_nothing(project):
    set_arms(project, pbt=PARAMS["arms"][ODD], **{ODD: {}})
    assert project.work_of(run_stages) == {}
    assert project.record("pbt").config["scheduler"]["name"] == "random"


def test_a_run_that_lacks_a_newer_key_is_the_same_only_at_that_keys_default(project):
    project.edit("study/runs/pbt/seed-0/config.yaml", "anneal_seconds: null\n", "")
    project.edit("study/runs/pbt/seed-0/config.yaml", "  deterministic: false\n", "")
    set_arms(project, pbt={}, other={"numerics.deterministic": True})
    assert actions() == {PBT: "reuse", "other/seed-0": "train"}


@pytest.mark.slow
def test_a_stage_that_is_started_by_hand_deletes_nothing_of_the_user_s(project):
    (project.folder("pbt") / "notes.txt").write_text("mine")
    set_arms(project, pbt={"population": 2, "generations": 1})
    configs.write_arms()
    with pytest.raises(InputError, match=r"seed-0/notes\.txt is no part of a run"):
        training.train("pbt", "0")
    (project.folder("pbt") / "notes.txt").unlink()
    training.train("pbt", "0")
    assert project.record("pbt").config["population"] == 2


@pytest.mark.slow
def test_an_output_that_was_trained_in_place_with_other_code_is_not_reused(project):
    project.edit("tasks/toy.py", "peak=100.0", "peak=0.5")
    assert main(["resume", "study/runs/pbt/seed-0", "generations=5", "--changed-code"]) == 0
    project.edit("tasks/toy.py", "peak=0.5", "peak=100.0")
    set_arms(project, pbt={"generations": 5})
    assert actions() == {PBT: "train"}


def test_clean_frees_the_checkpoints_whose_size_the_plan_gives(project, capsys, messages):
    stored = [file for file in KEPT.glob("*/checkpoints/**/*") if file.is_file()]
    size = f"{sum(file.stat().st_size for file in stored) / 1000:.1f} kB"
    set_arms(project, pbt={})
    assert main(["study", "plan"]) == 0
    assert f"The checkpoints of 2 finished run(s) take {size}" in capsys.readouterr().out
    assert main(["study", "clean"]) == 0
    assert f"Deleted the checkpoints of 2 run(s), {size}." in messages.text
    assert not any(file.exists() for file in stored)

    set_arms(project, pbt={"generations": 6}, other={"eval.episodes": 5})
    assert planned() == {
        PBT: ("train", "there is no checkpoint of generation 4 here, so it starts again"),
        "other/seed-0": ("score", "eval.episodes 4 → 5"),
    }
    waiting = shutil.copytree(Path("study/runs", PBT), "study/staging/undelivered")
    assert main(["study", "clean", "--all"]) == 0
    assert Path(waiting, "summary.json").is_file()
    assert not list(KEPT.glob("*/*")) and len(project.records()) == 2


@pytest.mark.slow
def test_queued_experiments_see_the_projects_runs_but_not_each_others(project, monkeypatch):
    def enter(name):
        copy = project.root / ".dvc/tmp" / name
        shutil.copytree(project.root, copy, ignore=shutil.ignore_patterns(".dvc", ".kept"))
        monkeypatch.chdir(copy)
        monkeypatch.setenv("DVC_ROOT", str(project.root))
        monkeypatch.setenv("DVC_EXP_NAME", name)
        return Project(copy)

    set_arms(project, pbt={"generations": 6})
    assert enter("first").work_of(run_stages) == {PBT: "continued"}
    enter("second")
    assert planned()[PBT] == ("continue", "generations 4 → 6, from generation 4")


@pytest.mark.slow
def test_a_grid_asks_for_each_combination_unless_the_arm_has_a_value_of_its_own(project):
    with project.params() as params:
        params["grid"] = {"env.params.steps": [8, 9]}
        params["arms"] = {"one": {"grid": {"population": [2]}}, "two": {"env.params.steps": 7}}
    configs.write_arms()
    study = read_study()
    asked = {trial.name: inputs.read(trial).config for trial in study.trials()}
    assert {k: (c["env"]["params"]["steps"], c["population"]) for k, c in asked.items()} == {
        "one/seed-0/env.params.steps=8,population=2": (8, 2),
        "one/seed-0/env.params.steps=9,population=2": (9, 2),
        "two/seed-0": (7, 4),
    }
    # An arm's environments share a label, so that the report can aggregate over them.
    assert list(study.runs().values()) == ["one, population=2"] * 2 + ["two"]


@pytest.mark.slow
def test_a_budget_ends_each_arm_with_the_first_generation_that_reaches_it(project, messages):
    common = {key: value for key, value in COMMON.items() if key != "generations"}
    with project.params() as params:
        params["common"] = common | {"env_steps": 2.5 * STEPS_PER_GENERATION}
        params["arms"] = {"four": {}, "two": {"population": 2}}
    run_stages()
    assert [project.record(arm).summary["generations"] for arm in ("four", "two")] == [3, 5]
    assert (
        "4 member(s), 130 environment steps" in messages.text and "generation 1/3" in messages.text
    )


@pytest.mark.slow
def test_an_arm_that_gives_both_limits_ends_at_the_first(project):
    set_arms(project, both={"generations": 2, "env_steps": 1000}, steps={"env_steps": 1000})
    configs.write_arms()
    both, steps = (inputs.read(trial).config for trial in read_study().trials())
    assert (both["generations"], steps["generations"]) == (2, None)
    assert both["stop"]["env_steps"] == steps["stop"]["env_steps"] == 1000


@pytest.mark.parametrize(
    "limit", [{"generations": 3}, {"env_steps": 150}, {"stop": {"env_steps": 150, "patience": 9}}]
)
def test_what_ended_a_search_does_not_cut_short_those_who_draw_on_it(project, limit):
    """The champion's line trained 1 + 2 + 2 times, in teams of two from the second generation."""
    columns = {"turn": np.array([[0, 0], [0, 1], [0, 1]])}
    source = write_run(
        Path("source"), fitness=[[1, 2]] * 3, columns=columns, steps_per_generation=1
    )
    with project.params() as params:
        params["common"] = limit
        outside = {"use": {"scheduler": "replay"}, "scheduler": {"run": "source"}}
        params["arms"] = {"pbt": {}, "outside": outside}
        params["replays"] = {"again": {"of": "pbt"}, "own": {"of": "pbt", "env_steps": 99}}
        params["confirm"] = {"tuned": {"of": "pbt", "take": "values"}}
    ends = {}
    for trial in read_study().trials()[1:]:
        config = resolve(configs.composed(trial, lambda _: source)).config
        ends[trial.arm.name] = config.generations, config.stop.model_dump(exclude_none=True)
    whole = dict.fromkeys(["outside", "again", "tuned"], (5, {}))
    assert ends == whole | {"own": (None, {"env_steps": 99})}


@pytest.mark.slow
def test_fresh_seeds_confirm_the_values_or_the_schedule_of_the_best_seed(project):
    with project.params() as params:
        params["seeds"] = [0, 1]
        params["arms"] = {"pbt": {}}
        params["confirm"] = {
            "tuned": {"of": "pbt", "take": "values", "population": 1, "seeds": [7]},
            "again": {"of": "pbt", "take": "schedule"},
        }
    assert planned()["tuned/seed-7"] == ("train", "after pbt")
    assert set(planned()) >= {"again/seed-1000", "again/seed-1001"}
    with project.params() as params:
        params["confirm"]["again"]["seeds"] = [8]
    run_stages()

    searched = [project.record("pbt", seed) for seed in (0, 1)]
    best = max(searched, key=lambda run: run.summary["champion"]["return_mean"])
    tuned, again = project.record("tuned", 7), project.record("again", 8)
    assert (tuned.config["seed"], again.config["seed"]) == (7, 8)
    value = best.summary["champion"]["hyperparameters"]["rate"]
    assert tuned.members["hp.rate"].tolist() == pytest.approx([value] * 4)
    assert again.schedule()["hp.rate"].tolist() == best.schedule()["hp.rate"].tolist()

    assert set(actions().values()) == {"reuse"}
    set_arms(project, pbt={"eval.episodes": 5})
    assert planned()["tuned/seed-7"][1] == "after pbt, and only if that changes what it takes"


@pytest.mark.slow
@pytest.mark.parametrize("budget", [{}, {"env_steps": 4 * STEPS_PER_GENERATION}])
def test_a_value_that_was_annealed_is_taken_as_it_was_before(project, budget):
    with project.params() as params:
        params["arms"] = {
            "fading": {"use": {"scheduler": "random"}, "anneal": {"rate": 0}} | budget
        }
        params["confirm"] = {"tuned": {"of": "fading", "take": "values", "population": 1}}
    run_stages()
    found, tuned = (project.record(*run).schedule() for run in [("fading", 0), ("tuned", 1000)])
    assert tuned["hp.rate"].tolist() == pytest.approx(found["hp.rate"].tolist())


@pytest.mark.slow
@pytest.mark.parametrize("is_clone", [False, True])
def test_a_run_that_cools_down_is_continued_replayed_and_confirmed(project, is_clone):
    cooling = {"learner": {"factory": "tasks.toy.cooling"}, "cooldown": 0.5, "generations": 6}
    with project.params() as params:
        params["common"] = COMMON | cooling | {"space": {"lr": COMMON["space"]["rate"]}}
        params.update(arms={"pbt": {}}, push_checkpoints=is_clone)
    run_stages()
    short = results(project.folder("pbt"))
    if is_clone:
        shutil.rmtree(KEPT)
    with project.params() as params:
        params["common"]["generations"] = 10
        params["replays"] = {"again": {"of": "pbt", "population": 1}}
        params["confirm"] = {"tuned": {"of": "pbt", "take": "values", "population": 1}}
    assert planned()[PBT] == ("continue", "generations 6 → 10, from generation 4")
    run_stages()

    run = project.record("pbt")
    assert starts(run) == [0, 4] and results(run.path / "endings/6") == short
    whole = train_run(run.config | {"run_dir": "whole"})
    assert results(run.path) == results(whole.path)
    [kept] = KEPT.glob(f"{run.manifest['run_id']}-*/checkpoints")
    assert sorted(path.name for path in kept.iterdir()) == ["10", "6"]
    assert not list(KEPT.glob("*-6-*"))
    assert set(actions().values()) == {"reuse"}

    line = run.schedule()["hp.lr"].tolist()
    assert project.record("again").members["hp.lr"].tolist() == line
    factors = [min((1 - done / n) / 0.5, 1) for n in (10, len(line)) for done in range(n)]
    expected = line[-1] / factors[len(line) - 1] * np.array(factors[10:])
    np.testing.assert_allclose(project.record("tuned", 1000).members["hp.lr"], expected)


@pytest.mark.slow
def test_a_trainer_is_continued_and_confirmed_and_follows_any_data_file(project):
    Path("tasks/walker.py").write_text(WALKER)
    space = {"hops": {"low": 1, "high": 9}, "gait": {"choices": ["walk", "run"]}}
    with project.params() as params:
        params["common"] = {k: x for k, x in COMMON.items() if k != "env"} | {"space": space}
        params["common"].update(
            use={"learner": "custom", "scheduler": "pbt"},  # the default would train anew
            learner={"factory": "tasks.walker.Walker"},
        )
        params["arms"] = {"walker": {"trainer.workers": 1}}
    run_stages()
    with project.params() as params:
        params["common"]["generations"] = 5
        params["confirm"] = {"tuned": {"of": "walker", "take": "values", "population": 1}}
    assert project.work_of(run_stages) == {
        "walker/seed-0": "continued",
        "tuned/seed-1000": "trained",
    }
    found, tuned = project.record("walker"), project.record("tuned", 1000)
    assert len({str(run.summary["champion"]["hyperparameters"]) for run in (found, tuned)}) == 1
    assert (found.path / "policy/trainer/checkpoints/.x").is_file()
    project.edit("tasks/peak.json", "50", "60")
    assert planned()["walker/seed-0"] == ("train", "tasks/peak.json has changed")


@pytest.mark.slow
def test_an_arm_follows_the_run_and_the_module_that_it_reads_outside_the_deps(project):
    project.folder("pbt").rename("earlier")
    shutil.copy("tasks/toy.py", "outside.py")
    set_arms(project, one={"init_policy": "earlier", "learner.factory": "outside.plain"})
    run_stages()
    assert actions() == {"one/seed-0": "reuse"}
    project.edit("outside.py", "peak=100.0", "peak=101.0")
    assert "outside.py has changed" in planned()["one/seed-0"][1]
    shutil.rmtree("earlier")
    shutil.copytree(project.folder("one"), "earlier")
    assert planned()["one/seed-0"][1].startswith("init_policy_digest")


@pytest.mark.slow
def test_an_arm_forks_each_seed_of_another_and_is_kept_without_that_ones_checkpoints(project):
    with project.params() as params:
        params.update(seeds=[0, 1], arms={"pbt": {}})
        params["forks"] = {"bigger": {"of": "pbt", "population": 6, "generations": 6}}
    assert planned()["bigger/seed-1"] == ("train", "after pbt")
    run_stages()
    for seed in (0, 1):
        parent, fork = (project.record(arm, seed).members for arm in ("pbt", "bigger"))
        assert fork.iloc[:16][parent.columns].equals(parent) and len(fork) == 16 + 2 * 6
    store.clean(everything=False)
    assert set(actions().values()) == {"reuse"}

    with project.params() as params:
        params["forks"]["bigger"]["env"] = {"frame_stack": 2}
    with pytest.raises(InputError, match=r"arm 'bigger': env.frame_stack: a fork cannot change"):
        configs.write_arms()
