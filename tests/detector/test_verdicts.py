"""Seeded jobs of 2 to 24 hours, at the default sustain."""

import random

import pytest

from tests.support import shapes
from tests.support.shapes import BOUNDED, HEALTHY, LEAKS, calls, generate, replay

SEEDS = range(8)
UNRULY = {shapes.wandering: 0.1, shapes.random_walk: 0.25}
"""These now and then rise for long enough to pass for a leak. The share of jobs in which that is tolerated."""
AMBIGUOUS_AT_FIRST = (shapes.random_staircase, shapes.leak_under_epoch_ramps, shapes.leak_after_warm_up)
"""A first burst or ramp is rightly called a leak, and rightly taken back, before the lasting one shows."""


def each(group):
    return pytest.mark.parametrize("shape", group, ids=lambda shape: shape.__name__)


@each(LEAKS)
def test_a_leak_ends_as_leaking_and_does_not_flap(shape):
    for seed in SEEDS:
        history = replay(generate(shape, seed))
        assert history[-1].verdict == "leaking", seed
        assert calls(history) <= 1 + (shape in AMBIGUOUS_AT_FIRST), seed


@each([shape for shape in HEALTHY if shape not in UNRULY])
def test_a_healthy_job_is_never_called_leaking(shape):
    assert [seed for seed in SEEDS if calls(replay(generate(shape, seed)))] == []


@each(UNRULY)
def test_wandering_is_seldom_called_leaking(shape):
    assert sum(bool(calls(replay(generate(shape, seed)))) for seed in range(40)) <= UNRULY[shape] * 40


@each(BOUNDED)
def test_growth_that_ends_does_not_end_as_leaking(shape):
    assert [seed for seed in SEEDS if replay(generate(shape, seed))[-1].verdict == "leaking"] == []


def with_gap(rows, seed, *, frozen):
    """A tenth of the samples is lost, or the job is suspended for as long."""
    first = random.Random(seed).randrange(len(rows) // 4, len(rows) * 2 // 3)
    if frozen:
        return [(time + (row >= first) * rows[-1][0] / 10, value) for row, (time, value) in enumerate(rows)]
    return rows[:first] + rows[first + len(rows) // 10 :]


CHANGES = {
    "larger": lambda rows, seed: [(time, 40 * value) for time, value in rows],
    "smaller": lambda rows, seed: [(time, value / 8) for time, value in rows],
    "slower": lambda rows, seed: [(1.5 * time, value) for time, value in rows],
    "faster": lambda rows, seed: [(time / 2, value) for time, value in rows],
    "gap": lambda rows, seed: with_gap(rows, seed, frozen=False),
    "suspended": lambda rows, seed: with_gap(rows, seed, frozen=True),
}


@pytest.mark.parametrize("change", CHANGES)
def test_scale_and_gaps_flip_no_clear_verdict(change):
    clear = [shape for shape in (*LEAKS, *HEALTHY, *BOUNDED) if shape not in UNRULY]
    flipped = [
        (shape.__name__, seed)
        for shape in clear
        for seed in (20, 21)
        if (replay(CHANGES[change](generate(shape, seed), seed))[-1].verdict == "leaking") != (shape in LEAKS)
    ]
    assert flipped == []


@pytest.mark.parametrize("frozen", [False, True])
def test_a_gap_does_not_clear_a_leak(frozen):
    for seed in SEEDS:
        assert calls(replay(with_gap(generate(shapes.steady, seed), seed, frozen=frozen))) == 1, seed


@pytest.mark.parametrize(
    ("shape", "seed", "times"),
    [
        (shapes.sawtooth, 1022, 0),
        (shapes.sawtooth, 1036, 0),
        (shapes.epoch_ramps, 1017, 1),
        (shapes.leak_after_warm_up, 1014, 1),
    ],
    ids=["aliasing", "slow aliasing", "long noisy ramps", "leak under a long warm-up"],
)
def test_hard_cases(shape, seed, times):
    assert calls(replay(generate(shape, seed))) == times
