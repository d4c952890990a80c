"""The report as Chromium shows it, with no network."""

import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from analysis.records import HOSTILE, write_arm, write_hybrid, write_run
from playwright.sync_api import expect, sync_playwright

from evosweep.analysis.report import write_report

CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        offline = "--host-resolver-rules=MAP * ~NOTFOUND"
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=[offline])


@pytest.fixture
def visit(browser):
    """Opens a file. No page may fail in a script, or ask for what it cannot get."""
    pages, faults = [], []

    def visit(file, width=1100, scripts=True):
        page = browser.new_page(viewport=dict(width=width, height=900), java_script_enabled=scripts)
        pages.append(page)
        page.on("pageerror", faults.append)
        page.on("requestfailed", faults.append)
        page.goto(Path(file).absolute().as_uri())
        return page

    yield visit
    for page in pages:
        page.close()
    assert not faults


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """The best fitness of generation g is (g - 1) / 7 of a run's score, plus 3."""
    top = tmp_path_factory.mktemp("study")
    rates = np.array([0.001, 0.001, 0.00123456, 0.002, 0.002, 0.002, 0.04, 0.04])[:, None]
    learning = {"hp.lr": rates * [2, 2, 2, 1]}
    runs = [
        *write_arm(top, "pbt", [630.0, 700, 770], columns=learning, study=HOSTILE),
        *write_arm(top, "other", [70.0, 140, 210], scheduler=HOSTILE, seconds=4.0, study=HOSTILE),
    ]
    arms = dict.fromkeys(runs[:3], "pbt") | dict.fromkeys(runs[3:], HOSTILE)
    return write_report(runs, top / "report", arms=arms)


def rows(page, table):
    lines = page.locator(f"{table} tr").all_inner_texts()
    return [[cell.strip() for cell in line.split("\t")] for line in lines]


def figure(page, name):
    found = page.locator(f"#{name}-figure")
    found.scroll_into_view_if_needed()
    expect(found.locator(".main-svg").first).to_be_visible()
    return found


def point(chart, share):
    """The lines that appear with the pointer at that share of the first panel's width."""
    area = chart.locator(".nsewdrag").first
    area.scroll_into_view_if_needed()
    box = area.bounding_box()
    area.hover(position=dict(x=share * box["width"], y=box["height"] / 2), force=True)
    return chart.locator(".hovertext .line")


@pytest.mark.slow
def test_the_table_leads_to_a_run_s_hyperparameters_and_back(study, visit):
    page = visit(study, scripts=False)  # which would take seconds at each step
    heading, best, other = rows(page, "#comparison")
    assert heading[1:] == [
        "Seeds",
        "Training steps",
        "Scoring steps",
        "Seconds",
        "Mean [95% CI]",
        "Flags",
    ]
    assert best[:5] == ["pbt", "3", "8k", "–", "16"] and best[5].startswith("700 [")
    assert other[:5] == [HOSTILE, "3", "8k", "–", "32"]

    page.get_by_role("link", name="pbt-s1").click()
    expect(page.locator(".subtitle")).to_have_text("pbt-s1 · seed 1 · finished")
    schedule = rows(page, "#schedule")
    assert schedule[0] == ["Generation", "Member", "Fitness", "lr"]
    assert schedule[2:5] == [
        ["2", "3", "103", "0.001"],
        ["3", "3", "203", "0.00123456"],
        ["4", "3", "303", "0.002"],
    ]
    expect(page.locator("#fixed")).to_contain_text("clip=0.2")
    page.get_by_role("link", name="The comparison").click()
    expect(page).to_have_title(f"{HOSTILE} · evosweep")
    expect(point(figure(visit(study), "curves"), 0.99)).to_contain_text(["8,000", "pbt: 703 ["])


@pytest.mark.slow
def test_a_page_sent_on_alone_has_curves_by_seconds_and_arms_that_switch_off(study, visit):
    curves = figure(visit(shutil.copy(study, "alone.html")), "curves")
    lines = point(curves, 0.99)
    expect(lines).to_contain_text(
        ["steps of the whole run: 8,000", "pbt: 703 [", f"{HOSTILE}: 143 ["]
    )

    curves.get_by_label("seconds").check()
    expect(curves.locator(".xtitle")).to_have_text("Seconds of the whole run")
    # The axis spans 2 to 32 s. At 14 s, the slower arm is halfway between two generations.
    expect(point(curves, 0.41)).to_contain_text(["run: 14", "pbt: 603 [", ": 53 ["])

    curves.get_by_label("pbt").uncheck()
    expect(point(curves, 0.01)).to_have_text([re.compile("run: 4$"), f"■ {HOSTILE}: 3 [3, 3]"])
    assert max(map(float, curves.locator(".ytick").all_text_contents())) < 200

    expect(curves.locator(".js-fill")).to_have_count(0)
    curves.get_by_label("Shade the 95% confidence interval").check()
    expect(curves.locator(".js-fill")).to_have_count(1)


@pytest.mark.slow
def test_every_run_that_is_mentioned_leads_to_its_page_and_back(visit):
    replay = {"name": "replay", "run": "/elsewhere/runs/a/0"}
    runs = {
        write_run(Path("runs/a/again")): "a",
        write_run(Path("runs/a/0")): "a",
        write_run(Path("runs/a/<i>é #?%20"), seed=1, status="failed"): "a",
        write_run(Path("runs/A/0"), scheduler=replay): "b",
        write_run(Path("runs/b/new"), seed=1, status="running", fitness=np.ones((0, 4))): "b",
        Path("runs/b/absent"): "b",
    }
    page = visit(write_report(list(runs), Path("out"), arms=runs), scripts=False)
    names = [run.relative_to("runs").as_posix() for run in runs]
    flagged = page.locator(".flags a").all_inner_texts()
    assert set(flagged) == set(names) - {"A/0"}
    assert sorted(page.locator("#runs a").all_inner_texts()) == sorted(names)
    for index in range(len(flagged) + len(names)):
        link = page.locator(".flags a, #runs a").nth(index)
        name = link.inner_text()
        link.click()
        expect(page.locator(".subtitle .run").first).to_have_text(name)
        page.get_by_role("link", name="The comparison").click()
        expect(page.locator("h1")).to_have_text("Comparison")

    page.locator("#runs").get_by_role("link", name="A/0", exact=True).click()
    page.locator(".subtitle").get_by_role("link").click()
    expect(page.locator(".subtitle")).to_have_text("a/0 · seed 0 · finished")


@pytest.mark.slow
def test_a_run_s_page_in_a_comparison_draws_its_own_charts(study, visit):
    page = visit(study.parent / "pages/pbt-s1.html")
    expect(point(figure(page, "fitness"), 0.99)).to_have_text(
        [
            *("Generation: 8", "■ All members: 700 to 703", "■ Middle half: 700.75 to 702.25"),
            *("■ Median: 701.5", "■ Champion's line: 703"),
        ]
    )
    expect(point(figure(page, "lineage"), 0.99)).to_contain_text(["line: member 3"])
    expect(point(figure(page, "hyperparameters"), 0.99)).to_contain_text(["schedule: 0.04"])
    file = page.locator("footer a").get_attribute("href")
    assert pd.read_csv(study.parent / "pages" / file)["hp.lr"][2] == 0.00123456


@pytest.mark.slow
def test_dragging_zooms_and_a_double_click_returns(study, visit):
    page = visit(study)
    curves = figure(page, "curves")
    expect(point(curves, 0.99)).to_contain_text(["8,000"])
    box = curves.locator(".nsewdrag").first.bounding_box()
    x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    page.mouse.move(box["x"] + 5, y)
    page.mouse.down()
    page.mouse.move(x - 20, y, steps=5)
    page.mouse.up()
    expect(curves.locator(".xtick", has_text="8000")).to_have_count(0)
    expect(point(curves, 0.99)).to_contain_text(["4,000", "pbt: 303 ["])
    page.mouse.dblclick(x, y, delay=30)
    expect(curves.locator(".xtick", has_text="8000")).to_have_count(1)


@pytest.mark.slow
def test_without_scripts_there_are_pictures_and_tables(study, visit):
    page = visit(shutil.copy(study, "alone.html"), scripts=False)
    expect(page.locator(".verdict")).to_contain_text("pbt has the highest mean, 700")
    expect(page.locator("img:visible")).to_have_count(4)
    assert min(page.evaluate("[...document.images].map(image => image.naturalWidth)")) > 1000
    expect(page.locator("input:visible")).to_have_count(0)


@pytest.mark.slow
@pytest.mark.parametrize("width", [420, 1200])
def test_every_chart_fits_the_window(study, visit, width):
    hybrid = write_report([write_hybrid(Path("erl"))], Path("one"))
    for file, charts in ((study, ["curves", "schedules"]), (hybrid, ["candidates", "injections"])):
        page = visit(file, width)
        for name in charts:
            assert figure(page, name).locator(".main-svg").first.bounding_box()["width"] < width
        assert page.evaluate("document.documentElement.scrollWidth") <= width


@pytest.mark.slow
def test_a_long_run_with_200_metrics_has_a_small_page_that_draws_them_on_demand(visit):
    noise = np.random.default_rng(0).normal(size=(201, 1000, 8))
    names = [*(f"m{index}" for index in range(199)), HOSTILE]
    columns = {f"metric.{name}": x for name, x in zip(names, noise[1:], strict=True)}
    champion = {"metrics": {name: index / 4 for index, name in enumerate(names)}}
    settings = {"fitness": noise[0], "columns": columns | {"hp.lr": 0.01 + noise[0] / 1000}}
    runs = [write_run(Path(f"s{i}"), seed=i, champion=champion, **settings) for i in range(2)]
    one, both = write_report(runs[:1], Path("one")), write_report(runs, Path("both"))
    assert max(file.stat().st_size for file in (one, both)) < 5e6
    assert (both.parent / "pages/s0.html").stat().st_size < 1e6

    page = visit(shutil.copy(one, "alone.html"))
    metrics = figure(page, "metrics")
    expect(metrics.locator("h4")).to_have_text(names[:12])
    metrics.get_by_role("combobox").select_option(label=HOSTILE)
    expect(metrics.locator("h4")).to_have_text([HOSTILE])
    median = f"Median: {np.median(noise[-1, -1]):.6g}"
    expect(point(metrics, 0.99)).to_contain_text(["Generation: 1,000", median])

    page = visit(both)
    assert "m0" not in rows(page, "#comparison")[0]
    page.get_by_text("All 200 metrics").click()
    assert rows(page, ".metrics")[-1] == [HOSTILE, "49.75"]
    assert pd.read_csv(both.parent / "comparison.csv")["metric.m198"].tolist() == [49.5]


@pytest.mark.slow
def test_the_front_shows_each_undominated_policy_and_where_it_lies(visit):
    """Members 0 and 3 of the last generation are the cheapest and the fittest."""
    cost = np.array([1.0, 9, 9, 5]) + np.arange(7, -1, -1)[:, None]
    goal = {"pareto": ["return", f"-{HOSTILE}"], "constraints": {"cost": {"min": None, "max": 2}}}
    columns = {f"metric.{HOSTILE}": cost, "metric.cost": cost, "violation": (cost - 2).clip(0)}
    run = write_run(Path("run"), columns=columns, status="running", **goal)
    page = visit(write_report([run], Path("report")))
    assert rows(page, "#front") == [
        ["Folder", "return", HOSTILE, "Episodes", "Constraints"],
        ["policies/8-3", "103", "5", "4", "broken"],
        ["policies/8-0", "100", "1", "4", "kept"],
    ]
    reading = ["return: 103", f"{HOSTILE} (less is better): 5, policies/8-3"]
    expect(point(figure(page, "pareto"), 0.99)).to_contain_text(reading)
