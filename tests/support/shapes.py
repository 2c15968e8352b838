"""Seeded memory curves. Each shape takes a random generator and a length, and returns bytes as a function of time."""

import bisect
import itertools
import math
import random

from memslope.detector.detector import NOTHING_EXPECTED, Detector
from memslope.detector.thresholds import DEFAULT_THRESHOLDS

MIB, GIB = 2**20, 2**30
SUSTAIN = 600


def steady(rng, length):
    rate = rng.uniform(0.5, 4) * GIB / 3600
    return lambda t: rate * t


def late(rng, length):
    leak, onset = steady(rng, length), rng.uniform(0.3, 0.6) * length
    return lambda t: leak(max(0, t - onset))


def accelerating(rng, length):
    total = rng.uniform(4, 16) * GIB
    return lambda t: total * (t / length) ** 2


def two_rates(rng, length):
    leak, bend, share = steady(rng, length), rng.uniform(0.3, 0.6) * length, rng.choice([0.4, 3])
    return lambda t: leak(min(t, bend)) + share * leak(max(0, t - bend))


def staircase(rng, length):
    period, step = length / rng.uniform(12, 80), rng.uniform(100, 400) * MIB
    return lambda t: step * (t // period)


def _steps(times, size):
    times = sorted(times)
    return lambda t: size * bisect.bisect(times, t)


def uneven_staircase(rng, length):
    count = rng.randint(25, 80)
    return _steps([(i + rng.uniform(-0.6, 0.6)) * length / count for i in range(count + 1)], 200 * MIB)


def random_staircase(rng, length):
    return _steps([rng.uniform(0, length) for _ in range(rng.randint(60, 200))], 100 * MIB)


def staircase_of_bursts(rng, length):
    period, step = length / rng.uniform(15, 60), rng.uniform(100, 400) * MIB
    return lambda t: step * (t // period + min(1, t % period / period * 8))


def sawtooth(rng, length):
    period, height = rng.uniform(60, 500), rng.uniform(0.2, 1) * GIB
    return lambda t: height * (t % period) / period


def spikes(rng, length):
    period, height = rng.uniform(600, 1800), rng.uniform(1, 4) * GIB
    return lambda t: height * (t % period > period - 60)


def leak_under_sawtooth(rng, length):
    leak, teeth = steady(rng, length), sawtooth(rng, length)
    return lambda t: leak(t) + teeth(t)


def leak_under_spikes(rng, length):
    leak, peaks = steady(rng, length), spikes(rng, length)
    return lambda t: leak(t) + peaks(t)


def leak_under_epoch_ramps(rng, length):
    period, height = length / rng.uniform(7, 30), rng.uniform(0.5, 2) * GIB
    rate = rng.uniform(1, 4) * height / length
    return lambda t: rate * t + height * (t % period) / period


def leak_under_noise(rng, length):
    total = rng.uniform(1, 4) * GIB
    noise = total / rng.uniform(8, 30)
    return lambda t: total * t / length + rng.gauss(0, noise)


def leak_under_evaluations(rng, length):
    leak, period, height = steady(rng, length), length / rng.uniform(8, 20), rng.uniform(1, 3) * GIB
    return lambda t: leak(t) + height * (t % period > period - 240)


def leak_after_warm_up(rng, length):
    leak, warm_up = steady(rng, length), quick_warm_up(rng, length)
    return lambda t: leak(t) + warm_up(t)


def leak_under_wandering(rng, length):
    total, wander = rng.uniform(2, 8) * GIB, wandering(rng, length)
    return lambda t: total * t / length + wander(t)


def noisy(rng, length):
    noise = rng.uniform(20, 400) * MIB
    return lambda t: rng.gauss(0, noise)


def quick_waves(rng, length):
    period, height = rng.uniform(200, 1800), rng.uniform(0.2, 1) * GIB
    return lambda t: height * math.sin(2 * math.pi * t / period)


def random_walk(rng, length):
    points = list(itertools.accumulate(rng.gauss(0, 8 * MIB) for _ in range(int(length / 30) + 1)))
    return lambda t: points[int(t / 30)]


def flat(rng, length):
    return lambda t: 0


def few_steps(rng, length):
    return _steps([rng.uniform(0, length) for _ in range(rng.randint(1, 3))], rng.uniform(0.5, 4) * GIB)


def ratchet(rng, length):
    first, widening = rng.uniform(30, 200), rng.uniform(1.8, 3)
    return _steps([first * widening**i for i in range(20)], 500 * MIB)


def quick_warm_up(rng, length):
    constant, total = rng.uniform(30, 900), rng.uniform(1, 6) * GIB
    return lambda t: total * (1 - math.exp(-t / constant))


def wandering(rng, length):
    points = [0.0]
    for _ in range(int(length / 30) + 1):
        points.append(0.9 * points[-1] + rng.gauss(0, 40 * MIB))
    return lambda t: points[int(t / 30)]


def slow_warm_up(rng, length):
    constant, total = length / rng.uniform(6, 12), rng.uniform(1, 6) * GIB
    return lambda t: total * (1 - math.exp(-t / constant))


def filling_cache(rng, length):
    leak, full = steady(rng, length), rng.uniform(0.2, 0.7) * length
    return lambda t: leak(min(t, full))


def released(rng, length):
    leak, freed = steady(rng, length), rng.uniform(0.3, 0.7) * length
    return lambda t: leak(t) * (t < freed)


def epoch_ramps(rng, length):
    period, height = length / rng.uniform(4, 10), rng.uniform(1, 4) * GIB
    return lambda t: height * (t % period) / period


def waves(rng, length):
    period, height = length / rng.uniform(3, 10), rng.uniform(0.2, 1) * GIB
    return lambda t: height * math.sin(2 * math.pi * t / period)


LEAKS = [
    steady, late, accelerating, two_rates, staircase, uneven_staircase, random_staircase, staircase_of_bursts,
    leak_under_sawtooth, leak_under_epoch_ramps, leak_under_spikes, leak_under_evaluations, leak_under_noise,
    leak_under_wandering, leak_after_warm_up,
]  # fmt: skip
HEALTHY = [flat, noisy, sawtooth, spikes, few_steps, ratchet, quick_warm_up, quick_waves, wandering, random_walk]
BOUNDED = [slow_warm_up, filling_cache, released, epoch_ramps, waves]
"""These look like a leak for a while, and must not end as one."""


def generate(shape, seed):
    """A job of 2 to 24 hours, sampled every 5 to 60 s, with a little noise."""
    rng = random.Random(f"{shape.__name__}-{seed}")
    length = 7200 * 12 ** rng.random()
    interval = max(rng.choice([5, 15, 30, 60]), length / 1500)
    base, noise = rng.uniform(2, 12) * GIB, rng.choice([0, 1, 10]) * MIB
    curve = shape(rng, length)
    times = [i * interval for i in range(int(length / interval))]
    return [(t, base + curve(t) + rng.gauss(0, noise)) for t in times]


def sampled(curve, length, interval=5, noise=0):
    """The samples of a job of 4 GiB plus `curve`."""
    rng = random.Random(0)
    return [(t, 4 * GIB + curve(t) + rng.gauss(0, noise)) for t in range(0, length, interval)]


def replay(rows, sustain=SUSTAIN, expected=NOTHING_EXPECTED, thresholds=DEFAULT_THRESHOLDS):
    detector = Detector(sustain, expected, thresholds)
    return [detector.add(time, value) for time, value in rows]


def calls(history):
    """How many times the verdict became `leaking`."""
    return sum(leaking for leaking, _ in itertools.groupby(found.verdict == "leaking" for found in history))
