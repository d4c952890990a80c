"""From run folders to the report's tables, without drawing anything."""

import csv
import functools
import io
import json
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from analysis.records import in_memory, warm, write_arm, write_run
from hypothesis import given
from hypothesis import strategies as st
from study.projects import code_blocks

from evosweep.analysis import results
from evosweep.analysis.caveats import find_caveats
from evosweep.analysis.comparison import compare
from evosweep.analysis.pages import verdict
from evosweep.analysis.results import load_results
from evosweep.analysis.tables import table_files
from evosweep.core.errors import InputError

FIVE = [1.0, 2, 3, 4, 10]
AWKWARD = ["=1+1", "[a]_b & 5% {c} $d$ #e ~^\\", '*"é" <b>|--`', "@x,\ny"]


def tables(runs, arms=None):
    comparison = compare(load_results(runs, arms))
    return table_files(comparison, find_caveats(comparison))


def table(runs, arms=None, name="comparison.csv"):
    return pd.read_csv(io.StringIO(tables(runs, arms)[name]))


def flags(runs, arms=None):
    rows = csv.DictReader(io.StringIO(tables(runs, arms)["comparison.csv"]))
    return {row["arm"]: row["flags"] for row in rows}


@pytest.fixture(scope="module", autouse=True)
def _read_each_run_once():
    """No test here changes a folder that it has read."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(results, "_load", functools.cache(results._load))
        yield


@pytest.fixture(scope="module")
def pbt(tmp_path_factory):
    return write_arm(tmp_path_factory.mktemp("pbt"), "pbt", FIVE)


def test_a_row_per_arm_with_seeds_as_the_unit(tmp_path):
    runs = write_arm(tmp_path, "a", FIVE) + write_arm(tmp_path, "b", [3.0] * 5, scheduler="random")
    rows = table(runs).set_index("arm")
    columns = ["environment", "seeds", "env_steps", "return_mean", "return_iqm"]
    assert rows.loc["pbt", columns].tolist() == ["CartPole-v1", 5, 8000, 4, 3]
    assert rows.loc["pbt", "runs"] == "a-s0; a-s1; a-s2; a-s3; a-s4"
    assert rows.loc["random", ["return_mean_low", "return_mean_high"]].tolist() == [3, 3]
    assert rows["flags"].isna().all()
    duel = table(runs, name="probabilities.csv").iloc[0]
    assert duel[["arm", "other_arm", "probability"]].tolist() == ["pbt", "random", 0.5]
    metrics = json.loads(tables(runs)["metrics.json"])
    assert metrics["pbt"]["CartPole-v1"]["return_iqm"] == 3


def test_environments_are_pooled_only_after_normalizing(tmp_path):
    runs = [
        *write_arm(tmp_path, "a", [300.0, 500]),
        *write_arm(tmp_path, "b", [100.0, 200], scheduler="random"),
        *write_arm(tmp_path, "c", [-3.0, -2], env="Pendulum-v1"),
        *write_arm(tmp_path, "d", [-1.0, -2], env="Pendulum-v1", scheduler="random"),
        *write_arm(tmp_path, "e", [400.0, 400], scheduler="cso"),
    ]
    assert table(runs)["return_mean"].tolist() == [400, 400, 150, -2.5, -1.5]
    overall = table(runs, name="normalized.csv").set_index("arm")["return_mean"]
    expected = {"pbt": np.mean([0.5, 1, 0, 0.5]), "random": np.mean([0, 0.25, 1, 0.5])}
    assert overall.to_dict() == pytest.approx(expected)
    assert "missing environments" in flags(runs)["cso"]


def test_curves_are_averaged_at_equal_steps_where_all_seeds_have_them(tmp_path):
    fitness = np.array([[0.0, -1], [10, np.inf], [20, np.nan], [30, 0]])
    runs = [
        write_run(tmp_path / "a", fitness=fitness, steps=100),
        write_run(tmp_path / "b", fitness=fitness, steps=200, seed=1),
    ]
    curve = table(runs, name="curves.csv")
    assert curve["env_steps"].tolist() == [200, 300, 400]
    assert curve["mean"].tolist() == [(10 + 0) / 2, (20 + 5) / 2, (30 + 10) / 2]
    assert (curve["low"] < [0, 5, 10]).all()  # two seeds leave more open than their own range
    assert set(curve["measure"]) == {"fitness"}


def test_curves_use_evaluations_only_if_every_run_has_them(tmp_path):
    evaluated = write_run(tmp_path / "a", evaluations={4: 7, 8: 9})
    curve = table([evaluated], name="curves.csv")
    assert curve[["mean", "measure"]].values.tolist() == [[7, "evaluation"], [9, "evaluation"]]
    other = write_run(tmp_path / "b", scheduler="random")
    assert set(table([evaluated, other], name="curves.csv")["measure"]) == {"fitness"}


def test_without_environment_steps_curves_and_budgets_go_by_generations(tmp_path):
    runs = [
        write_run(tmp_path / "a", steps=0),
        write_run(tmp_path / "b", steps=0, steps_per_generation=20),
    ]
    assert table(runs, name="curves.csv")["generation"].tolist() == [*range(1, 9)] * 2
    assert "640 learner steps, against 320" in tables(runs)["comparison.md"]


@pytest.mark.parametrize(
    ("extra", "flag"),
    [
        ({"status": "failed"}, "failed runs"),
        ({"score": None, "fitness": np.ones((8, 4))}, "failed runs"),
        ({"status": "interrupted"}, "unfinished runs"),
        ({"status": "running"}, "unfinished runs"),
        ({"status": "running", "fitness": np.ones((0, 4)), "generations": 8}, "unfinished runs"),
    ],
)
def test_runs_that_do_not_count_are_named(pbt, tmp_path, extra, flag):
    extra = write_run(tmp_path / "extra", **{"score": 1e6, "seed": 9} | extra)
    (row,) = table([*pbt, extra]).itertuples()
    assert (row.seeds, row.return_mean, row.flags) == (5, 4, flag)
    assert "extra (" in row.runs_left_out and "extra" not in row.runs


def test_of_two_runs_with_one_seed_the_later_counts(pbt, tmp_path):
    later = write_run(tmp_path / "later", score=1e6, seed=0)
    for runs in ([*pbt, later], [later, *pbt]):
        (row,) = table(runs).itertuples()
        assert (row.seeds, row.flags) == (5, "repeated seeds") and row.return_mean > 1e5


def test_a_finished_run_stands_for_a_seed_that_also_failed(tmp_path):
    runs = [write_run(tmp_path / "a", status="failed"), write_run(tmp_path / "b", 7.0)]
    assert table(runs)[["seeds", "return_mean"]].values.tolist() == [[1, 7]]


def test_missing_and_damaged_runs_are_flagged_in_their_arms(pbt, tmp_path):
    damaged = write_run(tmp_path / "damaged", seed=7)
    (damaged / "members.parquet").write_bytes(b"cut short")
    arms = dict.fromkeys([*pbt, damaged], "ours") | {tmp_path / "absent": "theirs"}
    assert flags(list(arms), arms) == {
        "ours": "unreadable runs",
        "theirs": "missing runs; few seeds",
    }
    files = tables(list(arms), arms)
    assert json.loads(files["metrics.json"])["theirs"] == {"CartPole-v1": {"seeds": 0}}
    assert str(tmp_path.parent) not in "".join(files.values())


@pytest.mark.parametrize(("steps", "flag"), [(1040, ""), (1060, "unequal budgets")])
def test_unequal_budgets(pbt, tmp_path, steps, flag):
    other = write_arm(tmp_path, "random", FIVE, scheduler="random", steps=steps)
    assert flags(pbt + other) == {"pbt": flag, "random": flag}


@pytest.mark.parametrize(
    ("changes", "warning"),
    [
        ({"steps": 5000, "scoring": 4200}, None),
        ({"steps": 1200, "scoring": 400, "fitness_episodes": 8}, "on 256 episodes, against 128"),
        ({"steps": 1800, "steps_per_generation": 20}, "6.4k for pbt. Final returns favour"),
        ({"steps": 1800, "learner": "sac"}, "6.4k for ppo-pbt. Final returns favour"),
        ({"steps": 1800}, "6.4k for pbt. Their budgets were set alike"),
    ],
)
def test_the_budget_warning_says_what_differs(tmp_path, changes, warning):
    other = {"scoring": 200, "scheduler": "random"} | changes
    runs = [write_run(tmp_path / "a", scoring=200), write_run(tmp_path / "b", **other)]
    caveats = find_caveats(compare(load_results(runs, None)))
    said = [caveat.text for caveat in caveats if caveat.kind.startswith("unequal")]
    assert [warning in text for text in said] == [True] * bool(warning)


def test_the_scoring_warning_counts_the_episodes_that_were_played(tmp_path):
    def warnings(*runs):
        caveats = find_caveats(compare(load_results(runs, None)))
        return [caveat.text for caveat in caveats if caveat.kind == "unequal scoring"]

    def run(name, episodes, steps):
        """One member for 50 generations, whose fitter policy's episodes last 200 steps."""
        columns = {"episode_length": 200.0, "episodes": episodes}
        settings = {"fitness": np.ones((50, 1)), "fitness_episodes": 16, "learner": name}
        budget = {"steps": 1000 + steps, "scoring": steps}
        return write_run(tmp_path / name, columns=columns, **settings, **budget)

    # The second policy of a member plays as many episodes, even if it falls at the first step.
    one, two = run("es", 16, 16 * 200), run("erl", 16, 16 * 200 + 16)
    [text] = warnings(one, two)
    assert "on 1,600 episodes, against 800 for es" in text
    in_rounds = run("sac", 4, 4 * 200)
    [text] = warnings(in_rounds, two)
    assert "on 1,600 episodes, against 200 for sac" in text
    assert not warnings(one, in_rounds)  # they were allowed as many


def test_seconds_are_a_cost_and_an_axis_without_the_time_of_compiling(tmp_path):
    runs = [
        write_run(tmp_path / "cold", 70.0, seed=0, seconds=[60.0, *[2] * 7]),
        write_run(tmp_path / "warm", 70.0, seed=1, seconds=4.0),
    ]
    files = tables(runs)
    assert table(runs)["seconds"].tolist() == [24]
    assert json.loads(files["metrics.json"])["ppo-pbt"]["CartPole-v1"]["seconds"] == 24
    assert "| 24 |" in files["comparison.md"] and "& 24 &" in files["comparison.tex"]
    # The best fitness of generation g is 10 g - 7. At 8 s, the runs have done 4 and 2.
    curve = table(runs, name="curves-seconds.csv").set_index("seconds")["mean"]
    assert (curve.index[0], curve.index[-1], curve[8]) == (4, 16, (33 + 13) / 2)


def test_a_resumed_run_compiled_again(tmp_path):
    run = write_run(tmp_path / "run", seconds=[60.0, 2, 2, 2, 50, 3, 3, 3])
    manifest = json.loads((run / "manifest.json").read_text())
    manifest["attempts"].append(manifest["attempts"][0] | {"resumed_from": 4})
    (run / "manifest.json").write_text(json.dumps(manifest))
    assert table([run])["seconds"].tolist() == [4 * 2 + 4 * 3]


def test_an_arm_with_a_run_that_was_not_timed_has_no_seconds(tmp_path):
    runs = [write_run(tmp_path / "a"), write_run(tmp_path / "b", seed=1, seconds=None)]
    assert table(runs)["seconds"].isna().all() and "curves-seconds.csv" not in tables(runs)


def test_the_interquartile_mean_is_shown_only_where_it_drops_a_score(pbt, tmp_path):
    three = write_arm(tmp_path, "random", [7.0, 8, 12], scheduler="random")
    assert "IQM" not in tables(three)["comparison.md"] + tables(three)["comparison.tex"]
    heading, _, *rows = tables(pbt[1:] + three)["comparison.md"].splitlines()[:4]
    column = heading.split(" | ").index("IQM [95% CI]")
    assert [row.split(" | ")[column].split()[0] for row in rows] == ["3.5", "–"]


def test_the_tables_show_training_and_scoring_steps_apart(tmp_path):
    files = tables([write_run(tmp_path / "a", scoring=200)])
    [row] = csv.DictReader(io.StringIO(files["comparison.csv"]))
    [numbers] = json.loads(files["metrics.json"])["ppo-pbt"].values()
    for name, steps in {"training_steps": 6400, "scoring_steps": 1600, "env_steps": 8000}.items():
        assert int(row[name]) == numbers[name] == steps
    assert (
        "| 6.4k | 1.6k |" in files["comparison.md"] and "& 6.4k & 1.6k &" in files["comparison.tex"]
    )


def test_an_arm_that_lacks_seeds(pbt, tmp_path):
    fewer = write_arm(tmp_path, "random", FIVE[:4], scheduler="random")
    fresh = [write_run(tmp_path / "replay", seed=100, scheduler="replay")]
    assert flags(pbt + fewer + fresh) == {
        "pbt": "",
        "random": "missing seeds; few seeds",
        "replay": "few seeds",
    }


def test_a_named_arm_of_unlike_runs(pbt, tmp_path):
    runs = [*pbt, write_run(tmp_path / "odd", seed=9, fitness_episodes=1)]
    assert flags(runs, dict.fromkeys(runs, "ours")) == {"ours": "mixed settings"}


def test_warm_starts_that_differ_by_seed_are_not_mixed_settings(tmp_path):
    def arm(name, digests):
        return {
            write_run(tmp_path / f"{name}{seed}", seed=seed, **warm(f"pre/{d}", d)): name
            for seed, d in enumerate(digests)
        }

    arms = arm("each", "abcd") | arm("mixed", "eeff")
    assert flags(list(arms), arms) == {"each": "few seeds", "mixed": "mixed settings; few seeds"}


def test_a_run_without_a_name_for_its_arm_is_refused(pbt):
    with pytest.raises(InputError, match="pbt-s1 has no arm"):
        tables(pbt, {pbt[0]: "ours"})


def test_the_order_and_spelling_of_paths_do_not_matter(pbt):
    again = [path / ".." / path.name for path in pbt]
    assert tables(pbt) == tables([*reversed(again), *pbt])


@pytest.mark.parametrize(
    ("ours", "theirs", "claim"),
    [
        ([4, 5, 6], [1, 2, 3], "better than b. A lead like that over b takes about 6 seeds"),
        ([5, 6, 7, 8], [1, 2, 3, 4], "beats b more often than chance"),
        ([0] * 9 + [100], [1] * 10, "usually loses to b"),
        ([500] * 5, [500] * 5, "a and b share the highest mean, 500"),
    ],
)
def test_the_verdict_claims_what_the_seeds_show(ours, theirs, claim):
    assert claim in verdict(in_memory({"a": ours, "b": theirs}).contests[0])


@given(st.text(alphabet="=+-@\t\r\n ,;\"'|\\aé", min_size=1, max_size=6))
def test_no_name_becomes_a_formula_or_breaks_a_row(name):
    files = table_files(in_memory({name: [1.0], "other": [2.0]}), [])
    for file in ("comparison.csv", "curves.csv", "probabilities.csv"):
        header, *rows = csv.reader(io.StringIO(files[file], newline=""))
        assert {len(row) for row in rows} == {len(header)}
        assert not any(cell.lstrip().startswith(tuple("=+-@")) for row in rows for cell in row)
    lines = files["comparison.md"].replace("\\\\", "").replace("\\|", "").splitlines()
    assert [line.count("|") for line in lines] == [10] * 4


def test_names_stay_text_in_latex():
    text = table_files(in_memory(dict.fromkeys(AWKWARD, (-1.0,))), [])["comparison.tex"]
    escaped = r"{[}a{]}\_b \& 5\% \{c\} \$d\$ \#e \textasciitilde{}\textasciicircum{}"
    assert f"\n{escaped}\\textbackslash{{}} & env & 1 & 1 & -- & -- & $-$1.00 \\\\" in text


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_latex_table_compiles_and_fits_the_page_as_the_guide_includes_it(tmp_path):
    arms = {
        run: name
        for index, name in enumerate(AWKWARD)
        for run in write_arm(tmp_path, f"arm{index}", FIVE[: 2 + index])
    }
    table = tables(list(arms), arms)["comparison.tex"]
    assert "IQM" in table and r"\textsuperscript" in table
    (tmp_path / "comparison.tex").write_text(table, encoding="utf-8")
    [included] = code_blocks("paper.md", language="latex")
    preamble = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
    (tmp_path / "paper.tex").write_text(f"{preamble}\n{included}\\end{{document}}")
    subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"], check=True, cwd=tmp_path)
    assert b"Overfull" not in (tmp_path / "paper.log").read_bytes()
