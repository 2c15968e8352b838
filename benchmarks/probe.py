"""What the probe costs a job: its step time while idle and during a line watch, and a snapshot's pause and memory.

Needs PyTorch, and 12 GiB of free memory. PROBE_PYTHONS names further interpreters for the line watch.
"""

import contextlib
import statistics
import sys
import tempfile
import time
from pathlib import Path

from memslope.collectors.kernel.files import read_counters
from tests.support.live import MIB, Launcher, wait_for
from tests.support.probed import PYTHONS, Probed, version_of

PAIRS, BLOCK_SECONDS, ASKS_PER_BLOCK = 60, 0.5, 10
WATCH_PAIRS = 10
TRAINER = """
import time, torch
torch.set_num_threads(1)
network = torch.nn.Sequential(torch.nn.Linear(128, 128), torch.nn.Tanh(), torch.nn.Linear(128, 1))
optimizer, inputs = torch.optim.SGD(network.parameters(), lr=0.001), torch.randn(64, 128)
def train(seconds):
    began, steps = time.perf_counter(), 0
    while (took := time.perf_counter() - began) < seconds:
        optimizer.zero_grad()
        network(inputs).square().mean().backward()
        optimizer.step()
        steps += 1
    print(took / steps)
"""
HEAP = """
import ctypes, gc, time
class Sample:
    def __init__(self, number):
        self.tags = [number]
gc.disable()
dataset = [Sample(number) for number in range(OBJECTS // 3)]
bulk, longest, strdup = [b"x" * 2**30 for _ in range(8)], 0, ctypes.CDLL(None).strdup
def step():
    global longest
    strdup(b"x" * 20_000)
    began = last = time.perf_counter()
    while last - began < 1:
        now = time.perf_counter()
        longest, last = max(longest, now - last), now
"""
OBJECTS = 5_000_000
LOOPS = {  # The worst cases: one has a line event for each of its lines, and one calls a library all the time.
    "the job's own lines": "number += 1",
    "calls of a library": "statistics._isfinite(1.0) and posixpath.join('a', 'b')",
}
WATCHED = """
import posixpath, statistics, sys, time
kept = []
names = "lines.watch", "lines.gauges", "job_code", "threads"
watch, gauges, code, threads = (sys.modules[f"_memslope_probe.{name}"] for name in names)
def spin(seconds):
    began, number, steps = time.perf_counter(), 0, 0
    while (took := time.perf_counter() - began) < seconds:
        for _ in range(200):
            LOOP
        steps += 1
    return took / steps
def watch_for(seconds):
    job = code.JobCode()
    watch.LineWatch(job, gauges.HolderGauge([["", ".kept"]], "list", job)).run(seconds, lambda: False)
def ratio(seconds):
    alone = spin(seconds)
    watching = threads.Thread(lambda: watch_for(seconds))
    watched = spin(seconds)
    watching.join()
    print(watched / alone)
"""


def meanwhile(job, code, work):
    """Runs `work` here while the job runs `code`, and returns the number that the job prints."""
    print(repr(code), file=job.process.stdin, flush=True)
    work()
    figure, _ = job.process.stdout.readline(), job.process.stdout.readline()
    return float(figure)


def idle(launch):
    """Blocks with and without requests take turns in one process. There are 20 times the usual, to rise above noise."""
    job = Probed(launch, sys.executable, TRAINER)

    def pester():
        for _ in range(ASKS_PER_BLOCK):
            job.link.send("counters")
            time.sleep(BLOCK_SECONDS / (ASKS_PER_BLOCK + 1))
            wait_for(job.link.receive)

    job.run("train(2)")
    code = f"train({BLOCK_SECONDS})"
    ratios = [meanwhile(job, code, pester) / meanwhile(job, code, lambda: None) for _ in range(PAIRS)]
    rate, error = ASKS_PER_BLOCK / BLOCK_SECONDS, 2 * statistics.stdev(ratios) / PAIRS**0.5
    slowdown = statistics.mean(ratios) - 1
    print(f"step time at {rate:.0f} requests a second: {slowdown:+.2%} +- {error:.2%}")
    print(f"  so at one a second: {slowdown / rate:+.3%} +- {error / rate:.3%}")


def line_watch(launch):
    """Blocks with and without a watch take turns. It finds nothing, and so is on for all of its block."""
    for python in PYTHONS:
        for title, loop in LOOPS.items() if version_of(python) >= (3, 11) else ():
            job = Probed(launch, python, WATCHED.replace("LOOP", loop))
            ratios = [float(job.run("ratio(1.5)")) for _ in range(WATCH_PAIRS)]
            error, version = 2 * statistics.stdev(ratios) / WATCH_PAIRS**0.5, "{}.{}".format(*version_of(python))
            print(f"step time in a watch, {version}, {title}: {statistics.mean(ratios) - 1:+.1%} +- {error:.1%}")


def snapshot(launch):
    """A native leak, so that the whole heap is walked. The child's private pages are its own and the copied ones."""
    job = Probed(launch, sys.executable, HEAP.replace("OBJECTS", str(OBJECTS)), limits="")
    lives, peak = {}, 0

    def measure():
        nonlocal peak
        for pid in job.children():
            lives.setdefault(pid, []).append(time.monotonic())
            # Reading the figure locks the child's memory map, so it is read only now and then.
            if len(lives[pid]) % 10 == 0:
                with contextlib.suppress(OSError, KeyError):
                    tables = read_counters(f"/proc/{pid}/status")[b"VmPTE"]
                    peak = max(peak, 1024 * (read_counters(f"/proc/{pid}/smaps_rollup")[b"Private_Dirty"] + tables))

    assert job.inspect(measure).diffs[-1].whole
    seconds, pause = max(times[-1] - times[0] for times in lives.values()), float(job.run("print(longest)"))
    print(f"snapshots of {OBJECTS:,} objects and 8 GiB: the job's longest pause is {pause:.2f} s")
    print(
        f"  a whole one takes {seconds:.0f} s and {peak / MIB:.0f} MiB, which is {peak / OBJECTS:.0f} bytes an object"
    )
    fork = "import os; began = time.perf_counter(); os.fork() or os._exit(0); print(time.perf_counter() - began)"
    print(f"  a plain os.fork() pauses it for {float(job.run(fork)):.2f} s")


def main():
    with tempfile.TemporaryDirectory() as home:
        for measure in idle, line_watch, snapshot:
            launch = Launcher(Path(home))
            try:
                measure(launch)
            finally:
                launch.end_all(quietly=True)


if __name__ == "__main__":
    main()
