"""The verdict on a run that has ended: its start-up is no leak, and its last moments do not hide one."""

import pytest

from memslope.detector.detector import NOTHING_EXPECTED
from memslope.detector.replay_buffer import ReplayBuffer
from memslope.detector.thresholds import DEFAULT_THRESHOLDS
from tests.support.shapes import GIB, MIB, SUSTAIN, replay, sampled

# MiB of real jobs, up to the level at which they work. The first two were sampled every 0.25 s, the last every second.
TORCH = [2, 51, 79, 101, 118, 128, 142, 158, 179, 187, 200, 207, 216]
TORCH_AND_JAX = [2, 68, 100, 123, 142, 157, 163, 165, 180, 193, 206, 225, 261, 267, 283, 295]
TORCH_AND_MODEL = [1, 140, 192, 241, 289, 353, 401, 449, 497, 545, 593, 641, 681, 721, 769, 816, 847, 856]


def finish(rows, ceiling=None, thresholds=DEFAULT_THRESHOLDS):
    buffer = ReplayBuffer(SUSTAIN, NOTHING_EXPECTED, thresholds)
    for (time, value), live in zip(rows, replay(rows, thresholds=thresholds), strict=True):
        buffer.add(time, value, ceiling, live)
    return buffer.finish(rows[-1][0]).assessment


def ramp(seconds, level, interval=1.0, period=1e-9):
    """A job that gains 50 MiB a second, in a step every `period`, and then stays level."""
    times = [i * interval for i in range(round((seconds + level) / interval) + 1)]
    return [(t, 100 * MIB + 50 * MIB * (min(t, seconds) // period * period)) for t in times]


@pytest.mark.parametrize("start_up", [TORCH, TORCH_AND_JAX, TORCH_AND_MODEL])
@pytest.mark.parametrize("interval", [1, 4])
def test_a_real_start_up_and_a_little_work_is_no_leak(start_up, interval):
    found = finish([(i * interval, size * MIB) for i, size in enumerate(start_up + start_up[-1:] * 3)])
    assert (found.verdict, found.peaks) == ("stable", None)


@pytest.mark.parametrize(("load", "work"), [(8, 2), (20, 2), (60, 5), (240, 45)])
@pytest.mark.parametrize("interval", [0.1, 1])
def test_a_load_that_ends_level_is_no_leak(load, work, interval):
    assert finish(ramp(load, work, interval)).verdict == "stable"


@pytest.mark.parametrize(("seconds", "exit_seconds"), [(6, 0), (6, 0.3), (15, 1), (30, 1.8), (120, 5), (540, 30)])
def test_a_leak_that_lasts_until_the_job_exits_is_called(seconds, exit_seconds):
    assert finish(ramp(seconds, exit_seconds, interval=0.1)).verdict == "leaking"


@pytest.mark.parametrize(("level", "verdict"), [(0, "leaking"), (5, "stable")])
@pytest.mark.parametrize("spike", [3, 30])
def test_an_earlier_spike_does_not_make_a_leak_look_level(spike, level, verdict):
    assert finish([(t, value + 4 * GIB * (t == spike)) for t, value in ramp(60, level)]).verdict == verdict


def test_a_staircase_may_end_just_before_its_next_step():
    assert finish(ramp(59.5, 0, interval=0.5, period=5)).verdict == "leaking"


def test_a_stall_at_the_limit_is_not_work():
    rows = ramp(60, 3)
    assert finish(rows, ceiling=1.02 * rows[-1][1]).verdict == "leaking"


@pytest.mark.parametrize("length", [1500, 7200])
@pytest.mark.parametrize(("level", "verdict"), [(100, "leaking"), (180, "stable")])
def test_a_long_leak_may_stop_for_a_last_checkpoint(length, level, verdict):
    assert finish(sampled(lambda t: GIB * min(t, length) / 3600, length + level, noise=MIB)).verdict == verdict
