"""memslope watches its own agent, which samples a restless job 20 times a second for 20 minutes.

The job's workers are new every second, its trainer leaks and lets go again, and its stand-in GPU fails now and then.
The agent has a probe to ask, keeps state and a recording, and is scraped five times a second.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.usage import descriptors, private_bytes
from tests.support import gpus
from tests.support.live import GIB, MEMSLOPE, MIB, Launcher, select, the

QUARTERS, SCRAPES_PER_SECOND = 4, 5
MOST_GROWTH = MIB, 4, 30
"""Of memory, descriptors and series. The last two move with what the job is doing."""
JOB = """
import os, sys, time, memslope.probe
kept, end = [], time.monotonic() + float(sys.argv[1])
while time.monotonic() < end:
    for _ in range(4):
        if not os.fork():
            batch = b"x" * (8 << 20)
            time.sleep(0.9)
            os._exit(0)
    for _ in range(10):
        kept = [*kept, b"x" * 300_000] if len(kept) < 400 else []
        time.sleep(0.1)
    for _ in range(4):
        os.wait()
"""


def soak(home: Path, launch: Launcher, seconds: float) -> bool:
    driver = gpus.Driver(gpus.build_library(home), home)
    job = launch(sys.executable, "-c", JOB, seconds + 60)
    files = f"--state={home}/state", f"--record={home}/run.jsonl", f"--termination-log={home}/last"
    agent = launch.agent(f"--pid={job.pid}", "--interval=0.05", "--sustain=10", *files, env=driver.env)
    watcher = launch(*MEMSLOPE, "agent", f"--pid={agent.pid}", "--interval=1", "--sustain=3m", "--listen=127.0.0.1:0")
    ends, began = [], time.monotonic()
    for quarter in range(1, QUARTERS + 1):
        series = held = 0
        while (age := time.monotonic() - began) < quarter * seconds / QUARTERS:
            size, lost = GIB + int(age % 50 * 20 * MIB), gpus.fault("fail", "Memory", code=gpus.GPU_IS_LOST)
            driver.act(gpus.device(0, size), gpus.process(0, job.pid, size), *[lost] * (age % 120 > 110))
            series = max(series, agent.get("/metrics").count("\nmemslope_"))
            held = max(held, descriptors(agent.pid))
            agent.report()
            time.sleep(1 / SCRAPES_PER_SECOND)
        ends.append((private_bytes(agent.pid, helpers=False), held, series))
        print(f"{age / 60:4.0f} min: {ends[-1][0] / MIB:.2f} MiB, at most {held} descriptors and {series} series")
    seen = watcher.report()["series"]
    own, samples = the(seen, pid=agent.pid, resource="host"), (home / "run.jsonl").read_bytes().count(b"\n")
    print(f"{samples:,} samples. memslope's verdict on its agent: {own['verdict']}")
    flagged = own["first_leaking_seconds"] is not None or select(seen, resource="host", verdict="leaking")
    flat = all(last - first < most for first, last, most in zip(ends[0], ends[-1], MOST_GROWTH, strict=True))
    return own["verdict"] == "stable" and not flagged and flat


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    with tempfile.TemporaryDirectory() as home:
        launch = Launcher(Path(home))
        try:
            if not soak(Path(home), launch, 60 * parser.parse_args().minutes):
                sys.exit("the agent grew")
        finally:
            launch.end_all(quietly=True)


if __name__ == "__main__":
    main()
