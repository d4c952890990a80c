"""How often the report names a winner, in simulated studies."""

import itertools
from pathlib import Path

import numpy as np
import pytest
from analysis.records import in_memory, write_run
from scipy import stats

from evosweep.analysis import statistics
from evosweep.analysis.comparison import compare
from evosweep.analysis.pages import verdict, worth
from evosweep.analysis.results import load_results

SCORES = {
    "normal": lambda rng, size: rng.normal(size=size),
    "skewed": lambda rng, size: rng.lognormal(sigma=2, size=size),
    "capped": lambda rng, size: np.minimum(rng.normal(480, 60, size), 500),
}


@pytest.fixture
def few_shuffles(monkeypatch):
    """A permutation test keeps its level with any number of shuffles."""
    monkeypatch.setattr(statistics, "RESAMPLES", 399)


def claims(scores):
    """What the page says of `[environments, arms, seeds]` scores, if it claims a difference."""
    comparison = in_memory(*({f"a{i}": arm for i, arm in enumerate(env)} for env in scores))
    said = (verdict(contest) for contest in comparison.scored)
    return [text for text in said if "It beats" in text or "usually loses" in text]


def false_claims(studies, shape, kind="normal"):
    rng = np.random.default_rng(0)
    return sum(bool(claims(SCORES[kind](rng, shape))) for _ in range(studies))


@pytest.mark.parametrize("shape", [(1, 5, 5), (3, 2, 6)], ids=str)
def test_identical_arms_seldom_have_a_winner(shape, few_shuffles):
    assert stats.binomtest(false_claims(80, shape), 80, 0.05, "greater").pvalue > 0.05


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shape", "kind"),
    [
        *(((1, arms, 5), "normal") for arms in (2, 3, 5, 10, 15)),
        *(((1, 5, 10), kind) for kind in SCORES),
        ((3, 2, 5), "normal"),
        ((3, 5, 5), "normal"),
    ],
    ids=str,
)
def test_at_most_one_study_in_twenty_has_a_false_winner(shape, kind, few_shuffles):
    """With two arms the rate is close to 5% itself, so the count may exceed it by chance."""
    count = false_claims(1000, shape, kind)
    print(f"{shape} {kind}: {count / 10}%")
    assert stats.binomtest(count, 1000, 0.05, "greater").pvalue > 0.05


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shape", "share"),
    [((1, 2, 5), 0.65), ((1, 5, 5), 0.51), ((1, 10, 5), 0.46), ((1, 5, 10), 0.97)],
    ids=str,
)
def test_a_better_arm_is_found_as_often_as_the_manual_says(shape, share, few_shuffles):
    scores = np.random.default_rng(0).normal(size=(300, *shape))
    scores[:, :, 0] += 2
    found = np.mean([any(text.startswith("a0 ") for text in claims(x)) for x in scores])
    assert found == pytest.approx(share, abs=0.02)


def test_a_wide_gap_shows_among_ten_arms_of_five_seeds(few_shuffles):
    """Ranks alone could not show it: two of so many arms often fail to overlap by chance."""
    scores = np.random.default_rng(0).normal(size=(1, 10, 5))
    scores[0, 3] += 10
    [said] = claims(scores)
    assert said.startswith("a3 ") and "4 others more often" in said and "not enough" not in said


def test_the_widest_gap_s_p_value_is_that_of_all_shuffles():
    arms = {"a": np.array([9.0, 7, 8.5]), "b": np.array([1.0, 3]), "c": np.array([2.0, 7.5])}

    def gap(x, y):
        size, t = len(x) + len(y), stats.ttest_ind(x, y).statistic
        error = np.sqrt(len(x) * len(y) * (size + 1) / 12)
        by_rank = (stats.mannwhitneyu(x, y).statistic - len(x) * len(y) / 2) / error
        return max(abs(t) * np.sqrt((size - 1) / (size - 2 + t**2)), abs(by_rank))

    pool = np.concatenate(list(arms.values()))
    widest = [
        max(
            gap(pool[np.equal(deal, i)], pool[np.equal(deal, j)])
            for i, j in ((0, 1), (0, 2), (1, 2))
        )
        for deal in sorted(set(itertools.permutations([0, 0, 0, 1, 1, 2, 2])))
    ]
    pairs = [statistics.Pair(x, y, ("env",)) for x, y in itertools.combinations(arms, 2)]
    found = statistics.family_p_values({"env": arms}, pairs)
    expected = np.mean(np.array(widest) >= widest[0] - 1e-9)
    assert found[pairs[0]] == min(found.values()) == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize(
    ("scores", "answer"),
    [
        ([5, 6, 7, 8, 9], "Yes for searched. It beats single with a probability of 1.00"),
        ([-5, -4, -3, -2, -1], "No for searched. It beats single with a probability of 0.00"),
        (
            [0.5, 1.5, 2.5, 3.5, 4.5],
            "Not shown for searched. It beats single with a probability of 0.60",
        ),
    ],
)
def test_the_report_says_whether_the_search_was_worth_it(scores, answer):
    arms = {}
    for seed, score in enumerate(scores):
        alone = {"scheduler": "fixed", "population": 1, "fitness": np.zeros((8, 1)), "seed": seed}
        arms[write_run(Path(f"single-{seed}"), seed, **alone)] = "single"
        arms[write_run(Path(f"searched-{seed}"), score, seed=seed, steps=2000)] = "searched"
    [contest] = compare(load_results(list(arms), arms)).contests
    [said] = worth(contest)
    assert said.startswith(answer)
    assert said.endswith("for 2.0 times the steps and 1.0 times the seconds.")
    assert not worth(in_memory({"a": scores, "b": scores}).contests[0])
