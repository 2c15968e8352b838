"""The HTML report in a real browser."""

import re

import pytest
from playwright.sync_api import sync_playwright

from tests.support import needs
from tests.support.live import job, memslope
from tests.support.sample_run import record_ranks

OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
TICKS = """figures => figures.map(figure => [...figure.querySelectorAll(".time")].map(
    tick => [tick.textContent, tick.getBoundingClientRect().x - figure.getBoundingClientRect().x]))"""
BOX = "shape => shape.getBoundingClientRect().toJSON()"


@pytest.fixture(scope="module")
def browser():
    path = needs.program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=OFFLINE)


@pytest.fixture
def show(browser, tmp_path):
    """Runs memslope with --report, and opens that."""
    context, fetched = browser.new_context(viewport={"width": 1200, "height": 900}), []
    context.on("request", lambda request: fetched.append(request.url))
    report = tmp_path / "report.html"

    def run(command, *arguments):
        assert memslope(command, "--report", report, *arguments).returncode == 0
        page = context.new_page()
        page.goto(report.as_uri())
        return page

    yield run
    assert fetched == [report.as_uri()]
    context.close()


def test_the_finding_leads_and_the_charts_bear_it_out(show, tmp_path):
    page = show("analyze", record_ranks(tmp_path / "run.jsonl"))
    assert page.inner_text("h1").startswith("train.py rank 2 (pid 42) leaked host memory at 2.5 GiB/h from ")
    assert re.search(r", and was 5\.\d h short of the limit of 48.0 GiB.$", page.inner_text("h1"))
    host, gpu = page.locator(".host").bounding_box(), page.locator(".gpu").bounding_box()
    assert host["y"] == gpu["y"]
    assert host["x"] + host["width"] <= gpu["x"]
    whole, ranks = page.locator(".host figure").all()
    assert (ranks.locator(".curve").count(), ranks.locator(".curve.leaking").count()) == (4, 1)
    curve, onset, trend, forecast, limit, arrival = (
        whole.locator(f".{name}").evaluate(BOX) for name in ("curve", "onset", "trend", "forecast", "limit", "arrival")
    )
    assert (onset["x"] - curve["x"]) / curve["width"] == pytest.approx(0.2, abs=0.03)
    assert trend["x"] + trend["width"] == pytest.approx(forecast["x"], abs=1)
    assert arrival["y"] + arrival["height"] / 2 == pytest.approx(limit["y"], abs=1)
    assert page.locator(".gpu .trend").count() == 0
    # Only the host has a forecast, and only one chart a limit. All four have one time axis.
    ticks = page.locator("figure").evaluate_all(TICKS)
    assert [label for label, _ in ticks[0]] == ["0", "2 h", "4 h", "6 h", "8 h", "10 h"]
    assert ticks == [[[label, pytest.approx(x, abs=0.5)] for label, x in ticks[0]]] * 4


def test_names_stay_text_and_a_phone_needs_no_sideways_scrolling(show, tmp_path):
    name = '</title></svg><img src=x onerror="alert(1)">{{7*7}}`a`'
    page = show("analyze", record_ranks(tmp_path / "<b>run.jsonl", name))
    assert name in page.inner_text("h1")
    assert name in page.title()
    assert "<b>run.jsonl" in page.inner_text("section > p")
    assert page.locator("img, script, h1 code, td:first-child code").count() == 0
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert page.locator(".time").first.evaluate(BOX)["height"] >= 12


def test_a_real_healthy_run(show):
    page = show("run", "--interval", "0.1", "--", *job("flat", 4))
    assert page.inner_text("h1") == "The verdict is stable, no leak found."
    assert "exited with status 0" in page.inner_text("section")
    assert "GPU memory was not measured" in page.inner_text("section")


def test_a_run_too_short_to_sample(show):
    assert "fewer than six samples" in show("run", "true").inner_text("h1")
