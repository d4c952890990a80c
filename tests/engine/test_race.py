"""The champion's race, the policies that a run keeps, and scoring in rounds."""

import shutil

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from tiny import results, tiny

import evosweep
from evosweep.cli.main import main
from evosweep.core.errors import InputError
from evosweep.core.learner import Episodes
from evosweep.engine import race
from evosweep.engine.generation import order_is_clear, score_in_rounds
from evosweep.record.files import read_tree
from evosweep.record.policy import Entry

RACING = "champion.finalists=4", "champion.history=false", "scheduler=noise_aware"

are_clear = jax.jit(jax.vmap(order_is_clear, (0, None)))


def overshooting():
    """Every member passes the best place, 3, in its third generation. Scores have no noise."""
    return evosweep.Learner(
        hyperparameters={"speed": 1.0},
        init=lambda key, hp: jnp.zeros(()),
        step=lambda key, x, hp: (x + hp["speed"], {}),
        policy=lambda x: {"x": x},
        score=lambda key, policy, episodes: jnp.full(episodes, -jnp.abs(policy["x"] - 3)),
    )


def overshoot(**settings):
    usual = {"scheduler": "random", "first_draw": "spread", "run_dir": "run", "trackers": []}
    usual |= {"population": 4, "generations": 6, "steps_per_generation": 1}
    space = {"speed": {"low": 0.9, "high": 1.1}}
    return evosweep.train(learner=overshooting(), space=space, **usual | settings)


def test_half_of_the_entrants_are_the_last_generations_and_none_has_diverged():
    earlier = {Entry(1, 0): 5.0, Entry(2, 3): 9.0, Entry(3, 1): 5.0}
    last = {Entry(4, member): x for member, x in enumerate([1, np.nan, 3, 2])}
    assert race.entrants(last, earlier, 4) == [(4, 2), (4, 3), (2, 3), (3, 1)]
    assert race.entrants(last, {}, 8) == [(4, 2), (4, 3), (4, 0)]


def test_the_better_half_goes_on_to_twice_as_many_episodes():
    scores = {0: [9, 0, 0], 1: [1], 2: [5, 5, 5], 3: [np.nan]}

    def play(entry, number):
        return Episodes(np.full(2, scores[entry.member][number], float), np.full(2, 10))

    rows = race.race([Entry(1, member) for member in scores], play)
    assert [tuple(row.values())[1:] for row in rows] == [
        *[(2, 5, 6, 60), (0, 3, 6, 60)],
        *[(1, 1, 2, 20), (3, None, 2, 20)],
    ]


def test_a_policy_that_was_better_earlier_is_the_champion_and_others_can_be_loaded():
    run = overshoot(champion={"finalists": 4, "history": True})
    champion = run.summary["champion"]
    assert (champion["generation"], champion["member"], champion["return_mean"]) == (3, 0, 0)
    assert run.schedule()["generation"].tolist() == [1, 2, 3]
    assert evosweep.evaluate(run)["return_mean"] == 0

    def score(**which):
        return -abs(evosweep.load_policy(run, **which).get_weights()["x"] - 3)

    best = run.members.groupby("generation")["fitness"].max()
    assert [score(generation=g) for g in best.index] == pytest.approx(best.tolist())
    places = [row["fitness_mean"] for row in champion["finalists"]]
    assert [score(rank=rank) for rank in (1, 2, 3, 4)] == pytest.approx(sorted(places)[::-1])
    for which, text in [({"generation": 7}, "generations 1 to 6"), ({"rank": 5}, "4 finalists")]:
        with pytest.raises(InputError, match=text):
            score(**which)


@pytest.mark.parametrize("without_checkpoints", [False, True])
@pytest.mark.slow
def test_a_continued_run_keeps_and_chooses_what_an_unbroken_one_does(without_checkpoints):
    whole = evosweep.train(tiny("ppo", *RACING, "generations=9", "run_dir=whole")).path
    parts = evosweep.train(tiny("ppo", *RACING, "generations=3", "run_dir=parts")).path
    if without_checkpoints:
        shutil.rmtree(parts / "checkpoints")
    evosweep.train(tiny("ppo", *RACING, "generations=9", "run_dir=parts"))
    assert results(parts) == results(whole)
    assert read_tree(parts / "policies") == read_tree(whole / "policies")
    assert 4 <= len(list((whole / "policies").iterdir())) <= 6


def test_the_report_draws_the_line_of_an_earlier_champion(tmp_path):
    overshoot(champion={"finalists": 4}, scheduler="pbt", warmup_generations=0)
    assert main(["report", "run", "--out", "report"]) == 0
    assert "of generation 3" in (tmp_path / "report/index.html").read_text()


@pytest.mark.parametrize(
    ("noise", "to_beat", "played"), [(0, 1e9, 4), (0.1, 1e9, 4), (100, 1e9, 16), (0, -1e9, 16)]
)
def test_rounds_end_once_the_order_is_clear_but_not_at_a_new_best(noise, to_beat, played):
    def play_round(key):
        shared, own = jax.random.normal(key, (2, 6, 1, 4))
        skill = jnp.array([0, 1, 2, 3, 4, jnp.nan])[:, None, None]
        return Episodes(skill + 1000 * shared[0] + noise * own)

    episodes, count = score_in_rounds(jax.random.key(0), play_round, 4, to_beat)
    assert count == played and len(np.unique(episodes.returns[0, 0, :count])) == played
    assert not episodes.returns[..., count:].any()


@pytest.mark.parametrize("worse", [[-1e3], [-1e3, -1e6], np.linspace(-2e3, -1e3, 12)])
def test_members_that_are_far_worse_do_not_make_the_order_of_the_others_clear(worse):
    def share_of_clear(spacing):
        skill = np.r_[worse, spacing * np.arange(16 - len(worse))]
        scores = skill[:, None] + np.random.default_rng(0).normal(size=(200, 16, 4))
        return are_clear(scores, 4).mean()

    assert share_of_clear(0) < 0.1 and share_of_clear(10) == 1


@pytest.mark.parametrize("reward", [0.0, -200.0])
def test_members_that_all_tie_have_no_order_yet(reward):
    assert not are_clear(np.full((200, 16, 4), reward), 4).any()


@pytest.mark.slow
@pytest.mark.parametrize("learner", ["ppo", "erl_ga"])
def test_only_the_rounds_that_were_played_are_counted(learner):
    # Enough generations for some to bring no new best fitness.
    rounds = "fitness_episodes=16", "fitness_rounds=4", "population=4", "generations=8"
    one, four = (
        evosweep.train(tiny(learner, *rounds, f"devices={n}", f"run_dir={n}")).members
        for n in (1, 4)
    )
    assert set(one["episodes"]) <= {4, 8, 12, 16} and one["episodes"].min() < 16
    assert four["fitness"].tolist() == pytest.approx(one["fitness"].tolist(), rel=1e-3)
    steps, counted = (one["episodes"] * one["episode_length"]).sum(), one["scoring_steps"].iloc[-1]
    # A hybrid scores two policies, and records the lengths of the fitter one's episodes.
    assert counted == (steps if learner == "ppo" else pytest.approx(2 * steps, rel=0.1))
