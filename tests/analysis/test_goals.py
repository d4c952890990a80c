"""Runs that are selected on a metric, runs of different ages, and many environments."""

import io
import json
import math
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from analysis.records import in_memory, write_run
from hypothesis import given
from hypothesis import strategies as st

from evosweep.analysis import pages, statistics
from evosweep.analysis.caveats import find_caveats
from evosweep.analysis.comparison import compare
from evosweep.analysis.comparison_figures import comparison_figures
from evosweep.analysis.diagnostics import diagnose
from evosweep.analysis.notebook import card_of
from evosweep.analysis.report import write_report
from evosweep.analysis.results import load_results
from evosweep.analysis.run_figures import run_figures
from evosweep.analysis.tables import table_files
from evosweep.config.compose import compose
from evosweep.record.identity import Code
from evosweep.record.reader import load_run
from evosweep.record.writer import Recorder
from evosweep.run.prepare import prepare, resolve_here
from evosweep.trackers.subjects import run_state

STORED = Path(__file__).parents[1] / "stored/format_1"


def spending(name, energy, returned, goal="-energy", **settings):
    """Member 3 spends the least, and member 0 has the highest return."""
    spent = energy + 3.0 - np.indices((8, 4))[1]
    score = {"fitness_mean": -energy, "fitness_stderr": 0.5, "return_mean": returned}
    return write_run(
        Path(name),
        returned,
        goal=goal,
        fitness=-spent,
        columns={"metric.energy": spent, "return": returned + spent - energy},
        champion=score | {"metrics": {"energy": energy, "<b>": 0.25}},
        **{"evaluations": {4: score, 8: score}} | settings,
    )


def compared(runs, arms=None):
    comparison = compare(load_results(runs, arms))
    caveats = find_caveats(comparison)
    return comparison, {c.kind: c.text for c in caveats}, table_files(comparison, caveats)


def frame(text):
    return pd.read_csv(io.StringIO(text), index_col="arm")


def edit_json(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def test_arms_are_ranked_on_their_fitness_with_the_return_and_the_metrics_beside_it():
    runs = [spending(f"a{seed}", 2.0 + seed, 10.0 + seed, seed=seed) for seed in (0, 1)]
    runs += [spending("b", 7.0, 90.0, scheduler="random")]
    comparison, caveats, files = compared(runs)
    said = pages.verdict(comparison.contests[0])
    assert "pbt has the highest mean minus energy, -2.50" in said and "return is 10.5" in said
    columns = ["fitness", "fitness_mean", "return_mean", "metric.energy"]
    assert frame(files["comparison.csv"]).loc["pbt", columns].tolist() == [
        *("'-energy", -2.5, 10.5, 2.5)
    ]
    assert frame(files["probabilities.csv"]).loc["pbt", "probability"] == 1
    assert frame(files["curves.csv"]).loc["random", "mean"].tolist() == [-7, -7]
    means = {"fitness_mean": -7, "return_mean": 90, "metric.energy": 7, "metric.<b>": 0.25}
    assert json.loads(files["scores.json"])["random"] == {"CartPole-v1": means}
    assert means.items() <= json.loads(files["metrics.json"])["random"]["CartPole-v1"].items()
    assert (
        "| CartPole-v1: minus energy | 1 | 8k | – | 16 | -7.00 | 90.0 |" in (files["comparison.md"])
    )
    assert "mixed fitness" not in caveats
    figures = dict(comparison_figures(comparison))
    assert figures["curves"].axes[0].get_ylabel() == "Minus energy on unseen episodes"
    assert figures["returns"].axes[0].get_xlabel() == "Mean minus energy"


def test_arms_with_different_fitness_are_compared_on_the_return_and_flagged():
    runs = [spending("a", 2.0, 10.0, evaluations={}), write_run(Path("b"), 5.0)]
    comparison, caveats, files = compared(runs, dict(zip(runs, "ab", strict=True)))
    assert "a on minus energy; b on return" in caveats["mixed fitness"]
    assert [(row.arm, row.mean.value) for row in comparison.contests[0].ranking] == [
        *(("a", 10), ("b", 5))
    ]
    assert set(frame(files["curves.csv"]).loc["a", "mean"]) == {10}  # the fittest member's


def test_one_run_shows_its_fitness_its_return_and_its_metrics():
    run = spending("run", 2.0, 10.0)
    page = write_report([run], Path("out")).read_text()
    assert "minus energy on 16 unseen episodes</dt>\n<dd>-2\n" in page
    assert "return on 16 unseen episodes</dt>\n<dd>10\n" in page
    assert "<dt>&lt;b&gt;</dt><dd>0.25" in page and "figures/metrics.png" in page
    figures = dict(run_figures(load_run(run)))
    assert [axes.get_title() for axes in figures["metrics"].axes] == ["return", "energy"]
    assert figures["fitness"].axes[0].containers[0][0].get_ydata().tolist() == [-2, -2]
    card = card_of(load_run(run))
    assert "-2 ± 0.5 on 16" in card and "10 ± 0.01 on 16" in card and "&lt;b&gt; 0.25" in card


def test_the_earlier_champion_of_a_run_that_is_being_continued_is_not_shown_as_its_own():
    run = write_run(Path("run"), 98765.0, fitness=np.ones((8, 1)), columns={"hp.lr": 0.1})
    edit_json(run / "summary.json", status="interrupted", champion_generation=4)
    page, card = write_report([run], Path("out")).read_text(), card_of(load_run(run))
    for text in (page, card):
        assert "champion of generation 4" in text and "Champion's" not in text
    assert "<dd>98765" not in page
    assert (
        run_state(load_run(run), "interrupted", "", run / "checkpoints").results == {}
    )  # for the trackers


def test_an_annealed_value_is_not_stuck_at_a_bound():
    falling = {"hp.lr": np.geomspace(1e-2, 1e-7, 8)[:, None] * np.array([1, 2, 3, 4])}

    def flags(name, **settings):
        run = load_run(write_run(Path(name), columns=falling, **settings))
        return [flag.kind for flag in diagnose(run)]

    assert "stuck at a bound" in flags("plain")
    assert flags("annealed", anneal={"lr": 0}) == []


@pytest.mark.parametrize("family", ["ppo", "sac", "erl_ga"])
def test_a_stored_run_and_a_new_one_with_the_same_settings_are_one_arm(family):
    old = Path(shutil.copytree(STORED / family, "old"))

    def new(name, *overrides):
        command = [*(old / "overrides.txt").read_text().split(), f"run_dir={name}", *overrides]
        command += ["first_draw=uniform", "champion.finalists=1", "cooldown=0"]  # as they were
        command += ["learner.scale_pixels=false", "env.find_jax_images=false"]
        command += ["learner.conv_channels=[16]"]
        command += [f"learner.initial_std={math.exp(-0.5)}"] * (family == "ppo")
        command += [] if family == "erl_ga" else ["scheduler=pbt"]
        if family != "ppo":
            command = ["learner.normalize_observations=false", *command]
            command += ["learner.normalize_rewards=false", "learner.critic_layer_norm=false"]
        job = prepare(resolve_here(compose(command)))
        Path(name).mkdir()
        Recorder(job.path).begin(job.config, name=name, fingerprint="", devices={})
        return job.path

    runs = [old, new("new", "seed=1")]
    assert len(compared(runs)[0].rows) == 1
    assert "mixed settings" not in compared(runs, dict.fromkeys(runs, "arm"))[1]
    stopping = new("stopping", "seed=2", "stop.patience=5")
    assert compared([*runs, stopping])[0].arms == ["stop.patience=5", "stop.patience=null"]
    seeing = new("seeing", "seed=3", "env.find_jax_images=true")
    assert {row.environment for row in compared([old, seeing])[0].rows} == {"Pendulum-v1"}


def test_comments_make_no_other_environment_but_code_and_data_tell_runs_apart():
    def run(seed, text, code, trial="a"):
        known = Code(["a simulator"], {"env.source": code}, {"the trial": trial})
        env, folder = {"name": "maze", "source": text}, Path(f"{seed}{trial}")
        return write_run(folder, seed=seed, env=env, manifest={"code": known} if code else None)

    runs = [run(0, "t0", None), run(1, "t0", "c"), run(2, "t1", "c")]
    comparison, caveats, _ = compared(runs)
    assert [c.environment for c in comparison.contests] == ["maze"] and "mixed code" not in caveats
    assert len(comparison.rows) == 1
    assert len(compared([*runs, run(3, "t2", "edited")])[0].contests) == 2

    runs = [runs[2], run(2, "t1", "c", trial="b")]  # trained anew after an edit of its data
    assert [len(row.counted) for row in compared(runs)[0].rows] == [1, 1]
    runs[1] = run(4, "t1", "c", trial="b")
    assert compared(runs, dict.fromkeys(runs, "arm"))[1]["mixed code"].endswith("trial differs.")


def test_mixed_versions_are_flagged():
    runs = [write_run(Path("a")), write_run(Path("b"), scheduler="random")]
    assert "mixed versions" not in compared(runs)[1]
    [attempt] = load_run("b").manifest["attempts"]
    now = attempt["versions"]["evosweep"]
    attempt["versions"]["evosweep"] = "0.0.1"
    edit_json(Path("b/manifest.json"), attempts=[attempt])
    assert f"evosweep {now} (pbt) and 0.0.1 (random)" in compared(runs)[1]["mixed versions"]


@pytest.mark.parametrize(("steps", "flagged"), [(1000, False), (1100, True)])
def test_a_shared_budget_may_be_spent_in_different_ways(steps, flagged):
    budget = {"stop": {"env_steps": 8000}}
    other = {"steps": steps, "scoring": 500, "fitness_episodes": 8}
    runs = [write_run(Path("a"), **budget), write_run(Path("b"), **budget, **other)]
    assert ("unequal budgets" in compared(runs)[1]) is flagged


def test_a_profile_is_the_share_of_runs_that_reach_a_normalized_score():
    comparison = in_memory({"a": [0, 10], "b": [5, 5]}, {"a": [1, 1, 1, 3], "b": [5, 5]})
    files = table_files(comparison, [])
    shares = frame(files["profiles.csv"]).set_index("threshold", append=True)["share"]
    assert shares["a"][[0, 0.01, 0.5, 0.51, 1]].tolist() == [1, 0.375, 0.375, 0.25, 0.25]
    assert shares["b"][[0.5, 0.51]].tolist() == [1, 0.5]
    assert json.loads(files["scores.json"])["b"]["normalized_iqm"] == 0.75


@given(st.lists(st.lists(st.floats(0, 1), min_size=2, max_size=4), min_size=1, max_size=3))
def test_the_area_under_a_profile_is_the_mean(scores):
    share, low, high = statistics.profile(list(map(np.array, scores)), np.linspace(0, 1, 41))
    assert share.mean() == pytest.approx(np.mean(list(map(np.mean, scores))), abs=0.03)
    assert (
        (np.diff(share) <= 0).all() and (low <= share + 1e-9).all() and (share <= high + 1e-9).all()
    )
