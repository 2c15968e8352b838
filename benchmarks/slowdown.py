"""How much the agent slows a PyTorch loop with DataLoader workers, on CUDA where there is one.

Seconds with the agent and without it take turns in one job, which is the only way to see a tenth of a percent. The
agent is stopped in between, and so takes a sample in each of its seconds: `run`'s default, and five times `agent`'s.
"""

import argparse
import signal
import statistics
import subprocess
import sys
import tempfile
import time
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
for seconds in sys.stdin:
    began, steps = time.perf_counter(), 0
    while (took := time.perf_counter() - began) < float(seconds):
        optimizer.zero_grad()
        loss = network(next(batches).to(device)).square().mean()
        loss.backward()
        optimizer.step()
        loss.item()
        steps += 1
    print(took / steps, flush=True)
"""


def measure(launch: Launcher, pairs: int, *, probe: bool) -> None:
    code = "import memslope.probe" * probe + TRAINER
    job = launch(sys.executable, "-c", code, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    device = job.stdout.readline().strip()
    agent = launch(*MEMSLOPE, "agent", f"--pid={job.pid}", "--interval=1", "--listen=127.0.0.1:0")
    resource = "gpu" if device == "cuda" else "host"
    agent.wait_for_metrics(lambda m: m.all("group_memory_bytes") and m.all("process_memory_bytes", resource=resource))

    def step_seconds(*, watched: bool, seconds: float = 1.0) -> float:
        print(seconds, file=job.stdin, flush=True)
        time.sleep(seconds / 20)
        if watched:
            agent.send_signal(signal.SIGCONT)
            time.sleep(seconds / 2)
            agent.get("/metrics")
            time.sleep(seconds / 4)
            agent.send_signal(signal.SIGSTOP)
        return float(job.stdout.readline())

    usual, ratios = step_seconds(watched=True, seconds=4), []
    for pair in range(pairs):
        took = {watched: step_seconds(watched=watched) for watched in (pair % 2 == 0, pair % 2 == 1)}
        ratios.append(took[True] / took[False])
    slowdown, error = statistics.geometric_mean(ratios) - 1, 2 * statistics.stdev(ratios) / pairs**0.5
    print(f"steps of {1000 * usual:.1f} ms on {device}, {pairs} pairs of seconds: {slowdown:+.2%} +- {error:.2%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=120)
    parser.add_argument("--probe", action="store_true", help="with the probe in the job")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as home:
        launch = Launcher(Path(home))
        try:
            measure(launch, options.pairs, probe=options.probe)
        finally:
            launch.end_all(quietly=True)


if __name__ == "__main__":
    main()
