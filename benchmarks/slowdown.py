"""How much the agent slows a PyTorch loop with DataLoader workers, on CUDA where there is one.

The agent samples once a second, which is `run`'s default and five times `agent`'s, and is scraped just after. The
job's progress around each sample is compared with that just before and after, as whole runs differ by more than is
to be measured. As a check on the method, the job is also stopped for 0.5% of each second, between the samples.
"""

import argparse
import re
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from bisect import bisect
from itertools import pairwise
from pathlib import Path

from tests.support.live import MEMSLOPE, Launcher

TRAINER = """
import itertools, sys, time, torch
torch.set_num_threads(1)
device = "cuda" if torch.cuda.is_available() else "cpu"
width = 2048 if device == "cuda" else 256
layers = [part for _ in range(4) for part in (torch.nn.Linear(width, width), torch.nn.ReLU())]
network = torch.nn.Sequential(torch.nn.Linear(128, width), *layers).to(device)
optimizer = torch.optim.SGD(network.parameters(), lr=1e-4)
# The workers share these 512 MiB, so the agent reads their page tables: the one read that can stall a job.
class Data(torch.utils.data.IterableDataset):
    rows = torch.randn(2**20, 128)
    def __iter__(self):
        return (self.rows[at : at + width].clone() for at in itertools.cycle(range(0, 2**20, width)))
batches = iter(torch.utils.data.DataLoader(Data(), batch_size=None, num_workers=2, pin_memory=device == "cuda"))
print(device, flush=True)
ends, stop = [], time.time() + float(sys.argv[1])
while time.time() < stop:
    optimizer.zero_grad()
    loss = network(next(batches).to(device)).square().mean()
    loss.backward()
    optimizer.step()
    loss.item()
    ends.append(time.time())
print(*ends)
"""
WARM_UP_SECONDS, WINDOW_SECONDS, STOP_SECONDS = 10, 0.12, 0.005


def sleep_until(moment: float) -> None:
    time.sleep(max(0.0, moment - time.time()))


def lost_share(ends: list[float], moments: list[float]) -> str:
    """The time that is lost around each moment, as a share of the second between two."""

    def progress(moment: float) -> float:
        done = bisect(ends, moment)
        return done + (moment - ends[done - 1]) / (ends[done] - ends[done - 1])

    losses = []
    for moment in moments:
        marks = [progress(moment + share * WINDOW_SECONDS) for share in (-1.5, -0.5, 0.5, 1.5)]
        before, during, after = (later - earlier for earlier, later in pairwise(marks))
        losses.append(WINDOW_SECONDS * ((before + after) / 2 - during) / ((before + during + after) / 3))
    return f"{statistics.mean(losses):+.2%} +- {2 * statistics.stdev(losses) / len(losses) ** 0.5:.2%}"


def measure(launch: Launcher, seconds: int, *, probe: bool) -> None:
    code = "import memslope.probe" * probe + TRAINER
    job = launch(sys.executable, "-c", code, WARM_UP_SECONDS + seconds + 2, stdout=subprocess.PIPE, text=True)
    device, began = job.stdout.readline().strip(), time.time()
    agent = launch(*MEMSLOPE, "agent", f"--pid={job.pid}", "--interval=1", "--listen=127.0.0.1:0")
    resource = "gpu" if device == "cuda" else "host"
    agent.wait_for_metrics(lambda m: m.all("group_memory_bytes") and m.all("process_memory_bytes", resource=resource))
    agent.wait_for_metrics(lambda m: not probe or m.value("source_up", source="probe"))
    sleep_until(began + WARM_UP_SECONDS)
    samples, stops = [], []
    while time.time() < began + WARM_UP_SECONDS + seconds:
        taken = float(re.search(r"^memslope_last_sample_\w+ (.+)", agent.get("/metrics"), re.MULTILINE)[1])
        if taken not in samples:
            samples.append(taken)
            sleep_until(taken + 0.5)
            stops.append(time.time())
            job.send_signal(signal.SIGSTOP)
            time.sleep(STOP_SECONDS)
            job.send_signal(signal.SIGCONT)
        sleep_until(max(taken + 1.02, time.time() + 0.02))
    ends = list(map(float, job.stdout.readline().split()))
    step = 1000 * statistics.median(later - earlier for earlier, later in pairwise(ends))
    print(f"steps of {step:.1f} ms on {device}, {len(samples)} samples: slower by {lost_share(ends, samples[1:])}")
    print(f"  the stops of {STOP_SECONDS:.1%} show as {lost_share(ends, stops[1:])}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=180)
    parser.add_argument("--probe", action="store_true", help="with the probe in the job")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as home:
        launch = Launcher(Path(home))
        try:
            measure(launch, options.seconds, probe=options.probe)
        finally:
            launch.end_all(quietly=True)


if __name__ == "__main__":
    main()
