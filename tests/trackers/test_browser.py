"""What Chromium shows at the address that `evosweep ui` prints, of a store that has been moved."""

import contextlib
import re
import shutil
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright
from trackers.records import publish, report, train_in_study
from trackers.servers import free_port, serving

from evosweep import load_run
from evosweep.study import results
from evosweep.trackers.mirror import publish_report

CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")]

SPACE = {
    "lr": {"low": 1e-12, "high": 1e-2, "scale": "log"},
    "reward.push": {"low": 1e-12, "high": 1e-2},
}
SITE = {
    "index.html": """<h1>Home</h1><a href="pages/%C3%A9%20a.html#end">onward</a>
        <a href="#end">down</a><p style="height: 300vh"></p><p id="end">The end of home</p>""",
    "pages/é a.html": """<h1>Inner</h1><p style="height: 300vh"></p><a href="../index.html">up</a>
        <a href="../comparison.csv">numbers</a><a href="../figures/curves.png">picture</a>
        <a href="../figures/curves.pdf">print</a><p id="end"></p><script src="a.js"></script>""",
    "pages/a.js": "document.getElementById('end').textContent = 'The script ran'",
    "figures/curves.pdf": "%PDF",
}


@pytest.fixture(scope="module")
def project(empty_database, tmp_path_factory):
    """A study in which one arm has been trained anew, and an earlier one with a made-up report."""
    root = tmp_path_factory.mktemp("first")
    shutil.copy(empty_database, root)
    with contextlib.chdir(root):
        (report({}) / "pages").mkdir()
        for name, text in SITE.items():
            Path("report", name).write_text(text, encoding="utf-8")
        publish_report(Path("report"), "made up", ["mlflow"])
        for arm in ("pbt", "random"):
            train_in_study(arm, space=SPACE)
        publish("pbt", "random")
        train_in_study("random", population=4)
        shutil.rmtree("study/report")
        results.report()
        results.publish()
    moved = shutil.copytree(root, tmp_path_factory.mktemp("second") / "project")
    shutil.rmtree(root)
    return moved


@pytest.fixture(scope="module")
def address(project):
    port, log = free_port(), project / "ui.log"
    command = [sys.executable, "-m", "evosweep", "ui", "--port", str(port)]
    with log.open("w") as file, serving(command, port, cwd=project, stderr=file):
        yield re.search(r"Open (\S+)", log.read_text())[1]


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=[offline])


@pytest.fixture
def page(browser, address):
    with browser.new_context(viewport={"width": 1920, "height": 1080}) as context:
        page = context.new_page()
        page.goto(address)
        yield page


def link(scope, name):
    return scope.get_by_role("link", name=name, exact=True)


def open_from_description(page, run, name):
    link(page, run).click()
    if run != "summary":
        page.get_by_text("Show more").click()
    page.goto(page.url.partition("#")[0] + link(page, name).get_attribute("href"))


def rows(page, heading):
    """The table that has this heading, as each row's visible texts by their headings."""
    table = page.get_by_role("table").filter(has_text=heading)
    expect(table.get_by_role("cell").first).to_be_visible()
    headings = [text.strip() for text in table.get_by_role("columnheader").all_inner_texts()]
    cells = [row.get_by_role("cell").all_inner_texts() for row in table.get_by_role("row").all()]
    return [dict(zip(headings, texts, strict=True)) for texts in cells if texts]


def shown(page):
    return page.frame_locator("iframe.mlflow-html-iframe").frame_locator("iframe")


def test_the_address_lists_the_studys_runs_and_folds_the_replaced_away(page):
    names = page.get_by_role("link", name=re.compile("seed|summary|replaced"))
    expect(names).to_have_count(4)
    current = {"pbt/seed-0", "random/seed-0", "summary", "replaced runs"}
    assert set(names.all_inner_texts()) == current

    page.get_by_role("row").filter(has_text="replaced runs").get_by_role("button").first.click()
    expect(link(page, "random/seed-0 (replaced)")).to_be_visible()


@pytest.mark.parametrize("table", ["population", "schedule"])
def test_a_table_shows_the_hyperparameters(page, project, table):
    run = load_run(project / "study/runs/pbt/seed-0")
    expected = run.members if table == "population" else run.schedule()
    open_from_description(page, "pbt/seed-0", f"{table} table")
    seen = rows(page, "hp/lr")
    assert len(seen) >= 4
    for heading, column in {"hp/lr": "hp.lr", "hp/reward/push": "hp.reward.push"}.items():
        numbers = [float(row[heading]) for row in seen]
        assert numbers == pytest.approx(list(expected[column][: len(seen)]), rel=1e-11, abs=0)
    is_cut = "parts => parts.some(part => part.scrollWidth > part.clientWidth)"
    assert not page.locator("[role=cell], [role=cell] *").evaluate_all(is_cut)


def test_a_run_opens_on_its_distributions(page):
    link(page, "pbt/seed-0").click()
    expect(page.locator("img[src$='overview.png']")).to_be_in_viewport(ratio=0.95)
    page.get_by_text("Show more").click()
    for name in ("hp.lr", "fitness", "hp.reward.push"):
        picture = page.locator(f"img[src$='figures/{name}.png']")
        expect(picture).to_have_js_property("naturalWidth", 350)
        expect(picture).to_be_in_viewport(ratio=0.95)


def test_the_links_of_a_studys_report_lead_to_its_files(page, project):
    open_from_description(page, "summary", "report")
    expect(shown(page).get_by_role("heading", level=1)).to_have_text("a study")
    link(shown(page), "comparison.csv").click()
    text = (project / "study/report/comparison.csv").read_text()
    expect(shown(page).locator("body")).to_have_text(text)


def test_every_kind_of_link_works_in_a_report(page, address):
    page.goto(re.sub(r"experiments/\d+", "experiments/1", address))
    expect(link(page, "pbt/seed-0")).to_have_count(0)
    open_from_description(page, "summary", "report")
    inner = shown(page)
    back = page.frame_locator("iframe.mlflow-html-iframe").get_by_role("button", name="Back")

    link(inner, "down").click()
    expect(inner.get_by_text("The end of home")).to_be_in_viewport()
    link(inner, "onward").click()
    expect(inner.get_by_text("The script ran")).to_be_in_viewport()
    link(inner, "numbers").click()
    expect(inner.locator("body")).to_contain_text("NA,0.30000000000000004")
    back.click()
    link(inner, "picture").click()
    expect(inner.locator("img")).to_have_js_property("naturalWidth", 8)
    back.click()
    link(inner, "print").click()
    expect(inner.locator("body")).to_contain_text("Choose report/figures/curves.pdf in the list")
    back.click()
    link(inner, "up").click()
    expect(inner.get_by_role("heading")).to_have_text("Home")
