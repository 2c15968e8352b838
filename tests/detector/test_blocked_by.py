"""An assessment names the test that held its verdict back."""

import math
import re
from pathlib import Path

import pytest

from memslope.detector.assessment import BlockedBy
from memslope.detector.detector import Expectation
from tests.support import shapes
from tests.support.shapes import GIB, MIB, generate, replay, sampled

RATE = GIB / 3600

STABLE = {
    "too-small": sampled(lambda t: 100 * t, 3600),
    "not-spread-out": sampled(lambda t: GIB * (t > 3000), 3700),
    "edges-disagree": sampled(lambda t: 4 * GIB if t % 10 == 0 else RATE * t, 3700),
    "within-drawdown": sampled(lambda t: GIB * (t % 900) / 900, 3500),
    "within-noise": sampled(lambda t: RATE / 5 * t, 800, interval=60, noise=3 * MIB),
    "stopped": sampled(lambda t: RATE * min(t, 7000), 7700),
}
GROWING = {
    "few-steps": sampled(lambda t: 4 * GIB * (t // 2700), 6000),
    "too-brief": sampled(lambda t: RATE * t, 400),
    "after-fall": sampled(lambda t: RATE * t - 2 * GIB * (t > 9000), 10_500),
    "too-small-for-leak": sampled(lambda t: 36 * GIB + RATE / 5 * t, 1200),
    "uneven": sampled(lambda t: RATE * (t - min(max(t - 400, 0), 150)), 800),
    "slow-finish": sampled(lambda t: RATE * (t - max(t - 300, 0) / 2), 620),
    "levelling-off": sampled(lambda t: 4 * GIB * (1 - math.exp(-t / 600)), 1000),
    "start-up": sampled(lambda t: RATE * t, 700),
    "bends-down": sampled(lambda t: 4 * GIB * (1 - math.exp(-t / 2000)), 900),
    "just-fell": sampled(lambda t: RATE * t * (t < 840), 845),
    "aliasing": sampled(lambda t: GIB * (t % 19.99) / 20, 9000),
    "stalled": sampled(lambda t: RATE * min(t, 820), 860),
    "recent-onset": sampled(lambda t: RATE * max(0, t - 2030), 2605),
    "expected-growth": sampled(lambda t: RATE * t, 3600),
}


@pytest.mark.parametrize("test", STABLE)
def test_why_a_series_is_stable(test):
    found = replay(STABLE[test])[-1]
    assert (found.verdict, found.blocked_by) == ("stable", test)


@pytest.mark.parametrize("test", GROWING)
def test_why_a_growing_series_is_not_leaking(test):
    found = replay(GROWING[test], expected=Expectation(growth=2 * GIB))[-1]
    assert (found.verdict, found.blocked_by) == ("growing", test)
    assert found.within_expected_growth == (test == "expected-growth")


def test_every_test_has_a_case_and_a_row_in_the_docs():
    page = (Path(__file__).parents[2] / "docs/detection.md").read_text()
    section = page.partition("## Why a verdict is held back")[2].partition("\n## ")[0]
    assert re.findall(r"^\| `([a-z-]+)` \|", section, re.MULTILINE) == [*STABLE, *GROWING] == list(BlockedBy)


@pytest.mark.parametrize("shape", [shapes.late, shapes.released, shapes.slow_warm_up, shapes.epoch_ramps])
def test_the_named_test_always_belongs_to_the_verdict(shape):
    allowed = {"unknown": [None], "stable": STABLE, "growing": GROWING, "leaking": [None]}
    assert [found for found in replay(generate(shape, 0)) if found.blocked_by not in allowed[found.verdict]] == []
