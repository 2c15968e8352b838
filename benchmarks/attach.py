"""Whether attaching ever harms a job: a thousand times to a busy one, and a hundred times to a PyTorch loop.

Needs PyTorch. The busy job runs in Debian's Python, in this one, and in each of PROBE_PYTHONS from 3.11 on.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from memslope.collectors.kernel.procfs import Procfs
from tests.support.attach import SYSTEM_PYTHON, BusyJob, attach, start, visit
from tests.support.live import MIB, Launcher, select
from tests.support.probed import PYTHONS, inspect, version_of

BUSY_ATTACHES, INSPECT_EVERY, TORCH_ATTACHES = 1000, 100, 100
TRAINER = """import hashlib, select, signal, sys, torch
signal.alarm(3600); torch.manual_seed(0); torch.set_num_threads(2)
network = torch.nn.Sequential(torch.nn.Linear(64, 256), torch.nn.Dropout(0.1), torch.nn.Tanh(), torch.nn.Linear(256, 1))
optimizer, step = torch.optim.Adam(network.parameters(), lr=1e-4), 0
print("up")
while step < int(sys.argv[1]) and not select.select([sys.stdin], [], [], float(sys.argv[2]))[0]:
    inputs = torch.randn(32, 64)
    optimizer.zero_grad()
    (network(inputs) - inputs.sum(1, keepdim=True)).square().mean().backward()
    optimizer.step()
    step += 1
print(step, hashlib.sha256(b"".join(p.detach().numpy().tobytes() for p in network.parameters())).hexdigest())"""


def busy_job(launch, python, modes):
    """Each attach enters the job, loads the whole probe, asks it, and has it leave. Some take heap snapshots too."""
    job, seconds, sizes = BusyJob(launch, python, *modes.split()), [], []
    for number in range(BUSY_ATTACHES):
        began = time.monotonic()
        with visit(job.pid) as link:
            seconds.append(time.monotonic() - began)
            if not number % INSPECT_EVERY:
                assert inspect(link, spacing=0.25, host=0).diffs
        job.wait_until_left()
        sizes.append(Procfs().held(job.pid))
    counts, tenth = job.finish(), BUSY_ATTACHES // 10
    gained = min(sizes[-tenth:]) - min(sizes[:tenth])
    print(
        f"{python} ({modes}): {BUSY_ATTACHES} attaches and no harm. {counts['answered']:,} signals answered, "
        f"{counts['caught']:,} exceptions of a handler caught. Until the probe answered: median "
        f"{statistics.median(seconds):.2f} s, at most {max(seconds):.2f} s. The job gained {gained / MIB:.0f} MiB.",
        flush=True,
    )


def pytorch_loop(launch):
    """Each attach is the whole command, with an inspection. The weights must be those of a run without any."""
    job = start(launch, sys.executable, TRAINER, 10**9, 0.005, stdin=subprocess.PIPE)
    for _ in range(TORCH_ATTACHES):
        report = attach(job.pid, 4)
        assert not select(report["gaps"], source="probe"), report["gaps"]
    steps, weights = job.communicate("\n", timeout=60)[0].split()
    assert (job.returncode, job.output()) == (0, "")
    alone = start(launch, sys.executable, TRAINER, steps, 0, stdin=subprocess.PIPE)
    assert alone.stdout.readline().split() == [steps, weights]
    print(f"PyTorch: {TORCH_ATTACHES} attaches in {int(steps):,} steps, and the same weights as without.", flush=True)


def main():
    pythons = [SYSTEM_PYTHON, *(python for python in PYTHONS if version_of(python) >= (3, 11))]
    with tempfile.TemporaryDirectory() as directory:
        launch = Launcher(Path(directory))
        try:
            pytorch_loop(launch)
            for python in pythons:
                # With a timer, 3.14 would get a pending call too.
                busy_job(
                    launch, python, "threads pending" if version_of(python) >= (3, 14) else "threads pending timer"
                )
        finally:
            launch.end_all(quietly=True)


if __name__ == "__main__":
    main()
