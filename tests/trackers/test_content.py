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
from evosweep.trackers.generations import generations_after
from evosweep.trackers.histograms import histograms
from evosweep.trackers.names import check_wandb_project, key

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


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False, width=32), min_size=1))
def test_a_histogram_counts_every_value_as_numpy_does(values):
    [(generation, (counts, edges))] = histograms(pd.Series(values, index=[7] * len(values)))
    assert (generation, counts.sum()) == (7, len(values))
    assert (np.diff(edges) > 0).all()
    assert counts.tolist() == np.histogram(values, edges)[0].tolist()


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
        binned = {name: np.concatenate(h).tolist() for name, h in generation.histograms.items()}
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
