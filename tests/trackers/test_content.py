"""Properties of what is computed for all trackers."""

import re
import tempfile

import numpy as np
import pandas as pd
import pytest
import wandb
from hypothesis import given, settings
from hypothesis import strategies as st
from mlflow.utils.validation import _validate_metric_name
from trackers.records import Training

from evosweep import InputError, load_run
from evosweep.core.space import Choices
from evosweep.trackers.environment import redact
from evosweep.trackers.generations import generations_after, histograms
from evosweep.trackers.mirror import check_wandb_project
from evosweep.trackers.tracker import key

# Plain `st.text()` spends seconds on a table of Unicode in each new working folder.
names = st.lists(st.integers(0, 0xD7FF).map(chr)).map("".join) | st.text("a./%& é", max_size=5)


@given(names, names)
def test_mlflow_takes_every_key_and_no_two_names_share_one(one, other):
    _validate_metric_name(f"{key(one)}/median")
    assert re.fullmatch(r"[a-zA-Z0-9_\-./ ]+", key(one, ascii_only=True))
    assert (key(one) == key(other)) == (one == other)


@given(st.text("a é./\\#?%:", min_size=1, max_size=3) | st.sampled_from(["a" * 128, "a" * 129]))
def test_the_same_projects_are_refused_as_by_wandb(name):
    try:
        wandb.Settings(project=name)
    except wandb.errors.UsageError:
        with pytest.raises(InputError):
            check_wandb_project(name, "wandb.project")
    else:
        check_wandb_project(name, "wandb.project")


scores = st.lists(st.floats(allow_nan=False, allow_infinity=False, width=32), min_size=1)


@given(st.lists(scores, min_size=1, max_size=4))
def test_all_generations_of_a_score_are_counted_on_the_same_bins(generations):
    series = pd.concat(pd.Series(x, index=[i] * len(x)) for i, x in enumerate(generations, 1))
    binned = dict(histograms(series))
    edges = binned[1].edges
    assert (np.diff(edges) > 0).all()
    for number, values in enumerate(generations, 1):
        counts, _ = np.histogram(values, edges)
        assert (binned[number].counts.tolist(), counts.sum()) == (counts.tolist(), len(values))
        wandb.Histogram(np_histogram=binned[number])  # which refuses too many bins


def test_a_bin_stays_where_it_is_when_later_scores_leave_the_range_so_far():
    series = pd.Series([10.0, 22, 60, 35, 180, 500], index=[1, 1, 1, 2, 2, 2])
    [(_, early)], [(_, late)] = histograms(series.loc[:1]), histograms(series, after=1)
    assert len(early.counts) >= 15
    assert late.edges[: len(early.edges)].tolist() == early.edges.tolist()
    assert late.edges[-2] <= 500 < late.edges[-1] < 550


def test_an_annealed_value_is_not_counted_in_a_bin_of_the_search_that_it_has_left():
    space = {"lr": {"low": 0.1, "high": 1.0}}  # and the record's rates are at most 0.01
    run = load_run(Training("run", space=space, anneal={"lr": 0.0}).finish())
    for generation in generations_after(run, 0):
        counts, edges = generation.histograms["histograms/hp/lr"]
        rates = run.members["hp.lr"][run.members["generation"] == generation.number]
        assert counts.tolist() == np.histogram(rates, edges)[0].tolist()


def test_the_bins_of_choices_span_all_of_them():
    [(_, (counts, edges))] = histograms(
        pd.Series([2.0, 2.0], index=[1, 1]), Choices(choices=(8, 2))
    )
    assert (edges[0], edges[-1], counts[0]) == (2, 8, 2)


@pytest.mark.slow
@settings(max_examples=5)
@given(st.sets(st.integers(1, 11), max_size=3))
def test_generations_are_the_same_whenever_the_mirror_looks(looks):
    def plain(generation):
        binned = {
            name: [(edges[i], edges[i + 1], counts[i]) for i in np.flatnonzero(counts)]
            for name, (counts, edges) in generation.histograms.items()
        }
        return vars(generation) | {"histograms": binned}

    with tempfile.TemporaryDirectory() as folder:
        training, seen = Training(folder, generations=12, candidates=3), []
        for generation in sorted({*looks, 12}):
            training.advance(generation)
            seen += generations_after(load_run(folder), len(seen))
        assert list(map(plain, seen)) == list(map(plain, generations_after(load_run(folder), 0)))
        assert len(seen) == 12


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("to https://me:pw@host/a failed", "to https://host/a failed"),
        ("postgresql://me:p@w/d@host/db", "postgresql://host/db"),
        ("mysql://host/db?ssl=1&password=pw", "mysql://host/db?ssl=1&password=***"),
        ("Bearer t0ken was refused", "Bearer *** was refused"),
        ("'host:hunter' is not valid", "'host:***' is not valid"),
        ("sqlite:////home/me@work/mlflow.db", "sqlite:////home/me@work/mlflow.db"),
    ],
)
def test_redaction(monkeypatch, text, expected):
    monkeypatch.setenv("MLFLOW_TRACKING_TOKEN", "t0ken")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "http://me:hunter/2@host")
    assert redact(text) == expected
