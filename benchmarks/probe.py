"""What the probe costs a job: its step time while idle, and a census of five million objects that a fork shares.

Needs PyTorch.
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path

from memslope.collectors.kernel.files import read_counters
from tests.support.live import MIB, Launcher, wait_for
from tests.support.probed import Probed

PAIRS, BLOCK_SECONDS, ASKS_PER_BLOCK = 60, 0.5, 10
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
import gc, os, threading, time, torch
class Sample:
    def __init__(self, number):
        self.tags = [number]
gc.disable()
dataset, kept = [Sample(number) for number in range(2_500_000)], []
gc.collect(); gc.enable()
def spin(seconds):
    pauses = []
    def watch():
        last = began = time.perf_counter()
        longest = 0
        while last - began < seconds:
            now = time.perf_counter()
            longest, last = max(longest, now - last), now
        pauses.append(longest)
    other = threading.Thread(target=watch)
    other.start(); watch(); other.join()
    print(max(pauses))
def fork():
    if not (pid := os.fork()):
        time.sleep(300)
        os._exit(0)
    print(pid)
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
            job.link.ask("counters")
            time.sleep(BLOCK_SECONDS / (ASKS_PER_BLOCK + 1))
            wait_for(job.link.receive)

    job.run("train(2)")
    code = f"train({BLOCK_SECONDS})"
    ratios = [meanwhile(job, code, pester) / meanwhile(job, code, lambda: None) for _ in range(PAIRS)]
    rate, error = ASKS_PER_BLOCK / BLOCK_SECONDS, 2 * statistics.stdev(ratios) / PAIRS**0.5
    slowdown = statistics.mean(ratios) - 1
    print(f"step time at {rate:.0f} requests a second: {slowdown:+.2%} +- {error:.2%}")
    print(f"  so at one a second: {slowdown / rate:+.3%} +- {error / rate:.3%}")


def census(launch, mode):
    job = Probed(launch, sys.executable, HEAP)
    pids = [job.process.pid, *([int(job.run("fork()"))] if mode else [])]

    def held():
        return 1024 * sum(read_counters(f"/proc/{pid}/smaps_rollup")[b"Pss_Anon"] for pid in pids)

    def resident(field):
        return 1024 * read_counters(f"/proc/{pids[0]}/status")[field]

    Path(f"/proc/{pids[0]}/clear_refs").write_text("5")
    before, pauses, found = held(), [], []
    for word in "first", "next", "last":
        job.run("kept += [bytes(1000) for _ in range(100)]")
        pauses.append(
            meanwhile(
                job, "spin(3)", lambda word=word: (time.sleep(0.2), found.append(job.ask(f"{word} {mode}".strip())))
            )
        )
    kept = held() - before
    added = kept + resident(b"VmHWM") - resident(b"VmRSS")
    assert found[-1].difference.gains[0].holder == "kept"
    pause = float(job.run("began = time.perf_counter(); len(gc.get_objects()); print(time.perf_counter() - began)"))
    title = "after a fork" if mode else "without forks"
    print(f"census {title}: longest pause {max(pauses):.2f} s, adds {added / MIB:.0f} MiB at most")
    print(f"  merely listing all objects: {pause:.2f} s, adds {(held() - before - kept) / MIB:.0f} MiB")


def main():
    with tempfile.TemporaryDirectory() as home:
        for measure in idle, lambda launch: census(launch, ""), lambda launch: census(launch, "shared"):
            launch = Launcher(Path(home))
            try:
                measure(launch)
            finally:
                launch.end_all(quietly=True)


if __name__ == "__main__":
    main()
