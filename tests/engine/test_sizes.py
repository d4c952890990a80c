"""A population that grows and shrinks, as a scheduler of the user's says."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tiny import interrupted, job_of, results, tiny, values
from trainers import climbing

import evosweep
from evosweep.core.learner import Max
from evosweep.core.scheduler import next_ids
from evosweep.record.standings import ancestry

HERE = "engine.test_sizes"
# After each generation, the row that each member of the next one comes from.
PARENTS = {1: [1, 0, 1, -1], 2: [0, 3, 2, -1], 3: [3, 2], 4: [1], 5: [0, 0, 0]}
IDS = [[0, 1], [1, 0, 2, 3], [1, 0, 2, 3], [3, 2], [2], [2, 0, 1]]
PARENT_IDS = [[0, 1], [1, 0, 1, -1], [1, 3, 2, -1], [3, 2], [2], [2, 2, 2]]


def scripted(space, population):
    def update(rng, state, points, fitness, generation):
        parent = np.array(PARENTS.get(generation, range(len(points))))
        moved = rng.uniform(size=(len(parent), len(space)))
        return state, evosweep.Decision(parent, parent, moved, "why <b>" * (generation == 3))

    return evosweep.Scheduler(
        init=lambda rng, _: ({}, np.full((2, len(space)), 0.5)), update=update
    )


def witness():
    """A total of the rates, which is inherited, and a key of its own, which is not."""

    def step(key, state, hp):
        total, own = state["total"] + hp["rate"], jax.random.uniform(state["own"])
        seen = {"before": Max(state["total"]), "after": Max(total), "own": Max(own)}
        return state | {"total": total}, seen

    return evosweep.Learner(
        hyperparameters={"rate": 0.5},
        init=lambda key, hp: {"total": 0.0, "own": key},
        step=step,
        policy=lambda state: state["total"],
        score=lambda key, total, episodes: jnp.full(episodes, total),
        inherit=lambda parent, own: parent | {"own": own["own"]},
    )


SCRIPTED = ["scheduler=custom", f"scheduler.factory={HERE}.scripted"]
WITNESSED = [
    *("learner=custom", f"learner.factory={HERE}.witness", "space.rate={low:0.1,high:1}"),
    *("population=4", "generations=6", "steps_per_generation=1", "warmup_generations=0"),
    *("fitness_episodes=2", "eval.every=1", "eval.episodes=2", "trackers=[]", *SCRIPTED),
]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return evosweep.train([*WITNESSED, f"run_dir={tmp_path_factory.mktemp('run')}"])


def by_generation(run, column):
    return run.members.groupby("generation")[column].agg(list).tolist()


def with_parents(run):
    earlier = run.members.assign(
        generation=run.members["generation"] + 1, parent=run.members["member"]
    )
    return run.members.merge(earlier, "left", ["generation", "parent"], suffixes=("", ".parent"))


def test_members_keep_their_ids_and_the_record_names_their_parents_by_those(run):
    assert by_generation(run, "member") == IDS
    assert by_generation(run, "parent") == PARENT_IDS
    assert run.members.dropna(subset="reason")["generation"].tolist() == [4, 4]


def test_each_goes_on_from_the_state_of_that_parent(run):
    rows = with_parents(run)
    assert rows["train.before"].equals(rows["train.after.parent"].fillna(0))
    goes_on = (rows["member"] == rows["parent"]) & (rows["generation"] > 1)
    assert (rows["train.own"] == rows["train.own.parent"]).equals(goes_on)


def test_evaluations_and_the_champion_are_those_of_the_members_that_they_name(run):
    fitness = run.members.set_index(["generation", "member"])["fitness"]
    named = fitness.loc[
        list(zip(run.evaluations["generation"], run.evaluations["member"], strict=True))
    ]
    np.testing.assert_allclose(run.evaluations["return_mean"], named)
    np.testing.assert_allclose(named, fitness.groupby("generation").max())
    champion, schedule = run.summary["champion"], run.schedule()
    assert champion["return_mean"] == pytest.approx(
        fitness[champion["generation"], champion["member"]]
    )
    assert champion["return_mean"] == pytest.approx(schedule["hp.rate"].sum())


def test_the_schedule_of_a_line_begins_with_its_weights(run):
    assert ancestry(run.members, 3, 4)["generation"].tolist() == [3, 4]
    assert ancestry(run.members, 1)["member"].tolist() == [1, 2, 2, 2, 2, 1]


@pytest.mark.parametrize("after", [2, 4])
def test_it_resumes_exactly(run, after):
    assert results(interrupted([*WITNESSED, "run_dir=run"], after).path) == results(run.path)


def test_its_page_says_when_it_changed_and_why(run):
    evosweep.compare(run, out="report")
    page = Path("report/index.html").read_text()
    assert "<dd>1 to 4</dd>" in page and "new weights" in page
    for change in ("2 → 4", "4 → 2</td><td>why &lt;b&gt;", "2 → 1", "1 → 3"):
        assert change in page


def test_more_members_than_the_population_are_refused():
    with pytest.raises(evosweep.RunError, match=r"1 to 3 members, .* shape \(4, 1\)"):
        evosweep.train([*WITNESSED, "population=3"])


@given(st.data(), st.lists(st.integers(0, 7), min_size=1, unique=True))
def test_ids_are_unique_and_stay_with_those_who_go_on(data, ids):
    parent = data.draw(st.lists(st.integers(-1, len(ids) - 1), min_size=1, max_size=8))
    after = next_ids(np.array(ids), np.array(parent)).tolist()
    assert len(set(after)) == len(parent) and max(after) < 8
    if len(parent) != len(ids):
        assert all(after[parent.index(row)] == ids[row] for row in set(parent) - {-1})


@pytest.mark.slow
def test_a_trainers_members_do_the_same():
    climbing.copy_toys()
    config = climbing.overrides("Climber", *SCRIPTED, "trainer.workers=2", "trainer.check=false")
    run = evosweep.train([*config, "run_dir=whole"])
    assert by_generation(run, "member") == IDS
    rows = with_parents(run)
    walked = rows["train.distance.parent"].fillna(0) + rows["hp.stride"]
    np.testing.assert_allclose(rows["train.distance"], walked)
    resumed = interrupted([*config, "run_dir=run"], after=3)
    assert climbing.results(resumed.path) == climbing.results(run.path)


@pytest.mark.slow
def test_members_that_take_turns_never_link_their_steps_in_the_buffer():
    job = job_of(tiny("sac", "scheduler=branching", "learner.rollout_length=1", env="counter"))
    hp = values(job)
    state, _ = job.population.initialize(None, 0, 1, hp)
    for block, parent in enumerate([[0], [0, 0, 0], [0, 1, 2], [2], [0]], start=1):
        state, _ = job.population.train(state, block, np.array(parent), hp)
    buffer = jax.device_get(state.pool)
    obs, next_obs = buffer.frames[0][buffer.seen[buffer.valid], 0].T
    np.testing.assert_allclose(next_obs, obs + 1, rtol=1e-6)
    assert buffer.size == 32 + 9 * 2 * 4
