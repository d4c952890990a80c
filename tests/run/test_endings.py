"""The cool-down, and how a run with one is made longer."""

import itertools
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tiny import results
from toy_learners import ADDING, COOLING

import evosweep
from evosweep.analysis.history import searched
from evosweep.cli.main import main
from evosweep.config.compose import compose
from evosweep.config.resolve import resolve
from evosweep.core.errors import Interrupted
from evosweep.core.plan import Plan, Standing, StopRules
from evosweep.run.overview import status_row
from evosweep.run.training import train_run

RUN = Path("run")
LONGER = "generations=10"
LONE = "population=1", "scheduler=fixed", "space.lr=null", "learner.lr=0.6"
STEPS = 4 * (3 + 2 * 5)  # of a generation


def train(*overrides, **keywords):
    return evosweep.train([*COOLING, *overrides], **keywords)


def interrupt(after, *overrides):
    signals = iter([0] * after + [signal.SIGTERM])
    with pytest.raises(Interrupted):
        train_run(compose([*COOLING, *overrides]), lambda: next(signals))


def last_attempt(run):
    return tuple(run.manifest["attempts"][-1][key] for key in ("resumed_from", "exact"))


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


def total_of(folder):
    [total] = evosweep.load_policy(folder).get_weights().values()
    return total


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """Runs of 6 and of 10 generations that were never stopped."""
    top = tmp_path_factory.mktemp("made")
    return {n: train(f"generations={n}", f"run_dir={top / str(n)}") for n in (6, 10)}


@pytest.fixture
def finished(made):
    shutil.copytree(made[6].path, RUN)
    return made[6]


# The cool-down


def plan(cooldown=0.4, generations=None, **stop):
    return Plan.model_construct(cooldown=cooldown, generations=generations, stop=StopRules(**stop))


@pytest.mark.parametrize(
    ("limits", "standing", "factor"),
    [
        ({"generations": 10}, Standing(6), 1),
        ({"generations": 10}, Standing(9), 0.25),
        ({"generations": 10, "env_steps": 100}, Standing(7, env_steps=80), 0.5),
        ({"seconds": 110}, Standing(3, seconds=80, first_seconds=10), 0.75),
        ({"fitness": 1, "patience": 3}, Standing(10**6, 10**9, 1e9), 1),
    ],
)
def test_the_rate_falls_by_the_limit_that_is_closest(limits, standing, factor):
    assert plan(**limits).factor("lr", standing) == pytest.approx(factor)


@given(st.integers(1, 100), st.integers(1, 300), st.integers(0, 300))
def test_what_comes_before_the_ending_is_the_same_in_any_longer_run(percent, length, more):
    short, long = (plan(percent / 100, n) for n in (length, length + more))
    for done in range(length):
        is_held = 100 * done <= (100 - percent) * length
        assert short.is_ending(Standing(done)) is not is_held
        assert 0 < short.factor("lr", Standing(done)) <= long.factor("lr", Standing(done)) <= 1
        assert (short.factor("lr", Standing(done)) == 1) is is_held


def test_the_length_is_no_part_of_the_run_and_annealing_holds_alone():
    short, long = (resolve(compose([f"generations={n}"])) for n in (5, 50))
    assert (short.config.cooldown, short.fingerprint) == (0.4, long.fingerprint)
    assert [resolve(compose([f"anneal.lr={x}"])).config.cooldown for x in (0, 1)] == [0, 0]
    with pytest.raises(evosweep.InputError, match=r"^cooldown: .* no hyperparameter lr"):
        resolve(compose([*ADDING, "cooldown=0.1"]))


def test_the_recorded_rate_is_the_one_trained_with_and_a_replay_does_not_cool_it_again():
    run = train(*LONE)
    rates = [0.6, 0.6, 0.6, 0.6, 0.4, 0.2]
    assert run.members["hp.lr"].tolist() == pytest.approx(rates)
    assert total_of(RUN / "policies/6-0") == pytest.approx(sum(rates))
    replay = "scheduler=replay", "scheduler.run=run", "generations=7", "run_dir=again"
    again = train(*LONE[:1], *LONE[2:], *replay)
    assert again.members["hp.lr"].tolist() == pytest.approx([*rates, 0.2])


def test_analysis_sees_the_rates_that_the_search_chose(made):
    _, values = searched(made[6])["lr"]
    recorded = made[6].members["hp.lr"].to_numpy().reshape(6, 4)
    np.testing.assert_allclose(values.reshape(6, 4), recorded * np.array([[1, 1, 1, 1, 1.5, 3]]).T)


# Making the run longer


def test_a_longer_run_goes_on_from_before_the_ending_and_keeps_that(finished, made, messages):
    assert names_in(RUN / "checkpoints") == ["4", "6"]
    interrupt(1, LONGER)
    assert results(RUN) == results(finished.path)
    row = status_row(RUN)
    assert (row["status"], row["generations"], row["generations_wanted"]) == ("interrupted", 5, 10)
    assert len({x for x in messages.records if "Resuming after generation 4" in x.message}) == 1

    run = evosweep.resume(RUN)
    assert results(RUN) == results(made[10].path)
    for kept in ("policies", "checkpoints"):
        assert names_in(RUN / kept) == names_in(made[10].path / kept)
    attempts = [(x["resumed_from"], x["exact"]) for x in run.manifest["attempts"]]
    assert attempts == [(0, True), (4, True), (5, True)]
    assert names_in(RUN / "endings") == ["6"]
    assert results(RUN / "endings/6") == results(finished.path)
    assert total_of(RUN / "endings/6") == total_of(finished.path) != total_of(RUN)


def test_a_run_that_is_interrupted_in_its_ending_goes_back_too(made):
    interrupt(5)
    assert last_attempt(train(LONGER)) == (4, True)
    assert results(RUN) == results(made[10].path)
    assert len(evosweep.load_run(RUN / "endings/5").members) == 5 * 4
    assert total_of(RUN / "endings/5") > 0


def test_without_that_checkpoint_it_goes_on_from_the_end_and_says_so(finished, messages):
    shutil.rmtree(RUN / "checkpoints/4")
    run = train(LONGER)
    assert last_attempt(run) == (6, False) and "generation 5 was trained for" in messages.text
    assert run.members[: 6 * 4].equals(finished.members)
    assert run.manifest["run_id"] == finished.manifest["run_id"]
    assert results(RUN / "endings/6") == results(finished.path)


@pytest.mark.slow
@pytest.mark.parametrize(("done", "start"), [(4, (4, True)), (5, (5, False)), (6, (6, False))])
def test_a_lower_budget_is_exact_until_its_ending_would_have_begun(done, start, made):
    interrupt(done, LONGER, "checkpoint.keep=1")
    run = train()
    assert last_attempt(run) == start
    assert (results(RUN) == results(made[6].path)) is start[1]
    rows = run.members.set_index(["generation", "member"])["hp.lr"]
    champion = run.summary["champion"]
    assert champion["hyperparameters"]["lr"] == rows[champion["generation"], champion["member"]]


@pytest.mark.slow
def test_a_budget_is_raised_twice_and_changes_its_unit(finished):
    interrupt(3, "generations=8")  # in its own ending
    budget = "generations=null", f"stop.env_steps={12 * STEPS}"
    assert last_attempt(train(*budget)) == (5, True)
    assert results(RUN) == results(train(*budget, "run_dir=whole").path)
    assert names_in(RUN / "endings") == ["6", "7"]


@pytest.mark.slow
def test_a_run_that_a_rule_ended_in_its_cool_down_is_that_of_the_new_budget(made):
    goal = f"stop.fitness={made[6].members.query('generation == 5')['fitness'].max() - 1e-6}"
    assert train(goal).summary["generations"] == 5
    assert last_attempt(train(goal, LONGER)) == (4, True)
    assert results(RUN) == results(train(goal, LONGER, "run_dir=whole").path)


@pytest.mark.slow
@pytest.mark.parametrize("at", [4, 5])
def test_a_callback_that_ended_it_once_does_not_end_it_again(at, made):
    assert train(callback=lambda report: report.generation == at).summary["generations"] == at
    evosweep.resume(RUN)
    assert last_attempt(evosweep.resume(RUN, generations=10)) == (4, True)
    assert results(RUN) == results(made[10].path)


@pytest.mark.slow
def test_the_seconds_of_an_ending_that_is_left_behind_do_not_count(monkeypatch):
    # Each generation takes a second.
    monkeypatch.setattr(
        "evosweep.engine.loop.Attempt._elapsed", lambda self: self._standing.seconds + 1
    )
    assert train("generations=null", "stop.seconds=7").summary["generations"] == 7
    longer = "generations=null", "stop.seconds=11"
    run = train(*longer)
    assert last_attempt(run) == (5, False)
    assert run.timings["elapsed"].tolist() == list(range(1, 12))
    assert results(RUN) == results(train(*longer, "run_dir=whole").path)


@pytest.mark.slow
@pytest.mark.parametrize("is_finished", [True, False])
def test_a_kill_at_any_change_of_the_folder_loses_nothing(is_finished, made, monkeypatch):
    train() if is_finished else interrupt(5)
    before = shutil.copytree(RUN, "before")

    def dying(change, count, survived):
        def unless_killed(*arguments):
            if next(count) >= survived:
                raise KeyboardInterrupt
            return change(*arguments)

        return unless_killed

    for survived in itertools.count(0, 7):
        shutil.rmtree(RUN)
        shutil.copytree(before, RUN)
        count = itertools.count()
        try:
            with monkeypatch.context() as patch:
                for name in ("replace", "rename"):
                    patch.setattr(Path, name, dying(getattr(Path, name), count, survived))
                train(LONGER)
            break
        except KeyboardInterrupt:
            if is_finished:
                assert total_of(RUN) in [total_of(run.path) for run in made.values()]
        run = train(LONGER)
        assert results(RUN) == results(made[10].path)
        [ending] = (RUN / "endings").iterdir()
        assert evosweep.load_run(ending).members.equals(evosweep.load_run(before).members)
        assert run.manifest["run_id"] != evosweep.load_run(before).manifest["run_id"]
    assert survived > 20


@pytest.mark.slow
@pytest.mark.parametrize("is_live", [True, False])
def test_trackers_show_each_ending_as_a_run_of_its_own(is_live):
    from trackers.stores import mlflow_runs, wandb_runs

    runs = []
    for length in (6, 10):
        run = train(f"generations={length}", *["trackers=[mlflow,wandb]"] * is_live)
        runs.append(list(run.members.groupby("generation")["hp.lr"].max().items()))
        assert main(["sync", "run"]) == 0
    for stored in (mlflow_runs(), wandb_runs()):
        assert sorted((x.series["hp/lr/max"] for x in stored), key=len) == runs
        assert {x.status for x in stored} == {"finished"}
        saved = [{n.split("/")[1] for n in x.files if n.startswith("checkpoint")} for x in stored]
        assert sorted(map(sorted, saved)) == [["10", "6"], ["4", "6"]]
