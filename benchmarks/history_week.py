"""The made-up week of benchmarks.history: jobs that come and go, with a fixed number of pods at every moment."""

import random
import struct
from functools import cache
from itertools import pairwise
from math import inf
from typing import NamedTuple

from benchmarks.tsdb_blocks import SAMPLES_PER_CHUNK, Block, encode_values
from memslope.model.deaths import DeathSummary, Pattern
from memslope.model.events import DeathKind
from memslope.reports.death_summaries import to_labels
from memslope.units import DAY, GIB

HOUR, WEEK = 3600, 7 * DAY
LIFETIMES = [HOUR // 2, 2 * HOUR, 6 * HOUR, 12 * HOUR, DAY, DAY, 2 * DAY, 3 * DAY]
"""A job has one of these, and up to an hour more."""
LEAK_SHARE, DEATH_SHARE = 0.1, 0.03
LIMIT, RATE = 64 * GIB, GIB / HOUR
_LARGE_JOB, _LARGE_GPUS, _NAMESPACES = 5, 8, 20
_GRID = 600  # Jobs begin and end at multiples of this, so that many series have the same chunks.
_BLOCK = 18 * HOUR  # The largest that Prometheus makes at its default retention.
_STALE = 0x7FF0000000000002
_DIAGNOSIS = {
    "cause": "retained-objects",
    "evidence": "dicts, held by the list `trainer.history`",
    "holder": "trainer.history",
    "code_location": "train.py:88 in step",
    "next_step": "Reset `trainer.history` where an epoch ends, or keep only what is needed.",
}


class Job(NamedTuple):
    number: int
    pods: int
    gpus: int
    start: int
    end: int
    peak: int
    leaks: bool
    dies: bool
    released: bool
    """Its sidecars are of release 0.1.0, which export no peak and no death."""

    @property
    def name(self):
        return f"train-{self.number:06}"


def make_jobs(pods, end, released_share):
    """As in benchmarks.fleet, a tenth of the pods have 8 GPUs, in jobs of five. The rest have one."""
    chance, jobs, large = random.Random(0), [], pods // 10 // _LARGE_JOB
    for size, gpus in [(_LARGE_JOB, _LARGE_GPUS)] * large + [(1, 1)] * (pods - large * _LARGE_JOB):
        start = end - WEEK - chance.randrange(DAY // _GRID) * _GRID
        while start < end:
            stop = start + chance.choice(LIFETIMES) + chance.randrange(HOUR // _GRID) * _GRID
            leaks, dies, released = (chance.random() < share for share in (LEAK_SHARE, DEATH_SHARE, released_share))
            dies = dies and not released and stop < end - HOUR
            peak = LIMIT if dies else chance.choice((12, 30, 40, 50)) * GIB
            if stop > end - WEEK + HOUR:
                jobs.append(Job(len(jobs), size, gpus, start, stop, peak, leaks, dies, released))
            start = stop
    return jobs


def _series(job):
    """Labels, the first and the last time, the value, and whether that varies from scrape to scrape."""
    named = {"namespace": f"team-{job.number % _NAMESPACES:02}", "workload": job.name, "workload_kind": "Job"}
    host = {"container": "trainer", "resource": "host"}
    for index in range(job.pods):
        pod = named | {"pod": f"{job.name}-{index}-x7k2p"}
        address = f"10.{index}.{job.number // 256}.{job.number % 256}:9847"
        target = pod | {"job": "memslope-sidecar", "instance": address}

        def one(name, value, labels=host, start=job.start, varies=False, target=target):
            return {"__name__": f"memslope_container_{name}"} | target | labels, start, job.end, value, varies

        yield one("memory_bytes", job.peak - GIB, varies=True)
        yield one("limit_bytes", LIMIT)
        yield one("start_time_seconds", job.start)
        yield one("oom_kills_total", 0)
        yield one("leaking", int(job.leaks), start=job.start + _GRID)
        yield one("slope_bytes_per_second", RATE if job.leaks else 1000, start=job.start + _GRID, varies=True)
        for gpu in range(job.gpus):
            yield one("memory_bytes", 40 * GIB, host | {"resource": "gpu", "gpu": str(gpu)})
        if not job.released:
            yield one("peak_bytes", job.peak)
            yield one("close_peaks_total", 0)
        if job.leaks:
            yield one("growth_onset_timestamp_seconds", job.start, start=job.start + _GRID)
            yield one("diagnosis_info", 1, host | _DIAGNOSIS, start=job.start + _GRID)
        if job.dies and not index:
            yield from _death(job, pod)


def _death(job, pod):
    """From the controller and the node agent for 15 minutes, and from kube-state-metrics for an hour."""
    pattern = Pattern.LEAK if job.leaks else Pattern.SPIKE
    words = "It was level at 41 GiB, and rank 0 passed 64 GiB within 5 s.", "Find what runs at those times."
    death = DeathSummary(job.end, DeathKind.OOM_KILL, pattern, True, "trainer", "train.py", 100, 0, None, *words)
    for late, exporter in enumerate(("controller", "node")):
        target = pod | {"job": f"memslope-{exporter}", "instance": exporter}
        for name, labels, value in (
            ("timestamp_seconds", to_labels(death), job.end + late),
            ("limit_bytes", {"container": "trainer", "kind": death.kind}, LIMIT),
        ):
            labels = {"__name__": f"memslope_container_death_{name}"} | target | labels
            yield labels, job.end + 60, job.end + 960, value, False
    status = {"__name__": "kube_pod_container_status_terminated_reason", "reason": "OOMKilled", "container": "trainer"}
    yield status | {"namespace": pod["namespace"], "pod": pod["pod"]}, job.end + 60, job.end + HOUR, 1, False


@cache
def _chunk(value, varies, count, ends, interval):
    noise = random.Random(0)
    values = [value * (1 + varies * noise.randrange(1000) / 100_000) for _ in range(count)]
    bits = struct.unpack(f"{count}Q", struct.pack(f"{count}d", *values))
    return encode_values((*bits[:-1], _STALE) if ends else bits, 1000 * interval)


def write_week(directory, jobs, end, interval):
    """Gives the number of series and of samples. A series ends with a stale marker, as a scraped one does."""
    series = [each for job in jobs for each in _series(job)]
    begin, span, samples = end - WEEK - HOUR, SAMPLES_PER_CHUNK * interval, 0
    for block_start in range(begin // _BLOCK * _BLOCK, end, _BLOCK):
        low, high = max(block_start, begin), min(block_start + _BLOCK, end + interval)
        block, entries = Block(1000 * low, 1000 * high, 1000 * interval), {}
        for labels, start, stop, value, varies in series:
            first, after = max(start, low), min(stop + interval, high)
            if first >= after:
                continue
            key = first, after, stop if stop < high else inf, value, varies
            if key not in entries:
                cuts = [first, *range(first // span * span + span, after, span), after]
                chunks = [
                    (1000 * at, _chunk(value, varies, (until - at) // interval, until > stop, interval))
                    for at, until in pairwise(cuts)
                ]
                entries[key] = block.store(chunks)
            block.add(labels, entries[key])
            samples += (after - first) // interval
        block.write(directory)
    return len(series), samples
