"""memslope's CPU and memory beside process-exporter's, on the same 64 processes in the same run.

Both are scraped once a second, in a PID namespace of their own. Eight of the processes hold 512 MiB and are on the
stand-in GPU. Needs Debian's prometheus-process-exporter, a C compiler and user namespaces.
"""

import argparse
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

from tests.support import gpus
from tests.support.needs import NEW_PID_NAMESPACE

MIB = 2**20
PEER = "prometheus-process-exporter"
WARM_UP_SECONDS = 10
# Busy processes change a little at every sample, and cost the detector more than idle ones.
WORKLOAD = """
import random, sys, time
held, end = b"x" * (int(sys.argv[1]) << 20), time.monotonic() + float(sys.argv[2])
while time.monotonic() < end:
    batch = b"y" * random.randrange(1 << 20, 8 << 20)
    time.sleep(random.uniform(0.5, 1.5))
"""


def free_address() -> str:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return f"127.0.0.1:{server.getsockname()[1]}"


def with_children(pid: int) -> list[int]:
    children = [int(child) for task in Path(f"/proc/{pid}/task").iterdir() for child in _children(task)]
    return [pid, *children]


def _children(task: Path) -> list[str]:
    try:
        return (task / "children").read_text().split()
    except FileNotFoundError:
        return []


def cpu_seconds(pid: int) -> float:
    """Of all threads, ended ones too, and of helper processes."""
    return sum(time.clock_gettime((~member << 3) | 2) for member in with_children(pid))


def private_bytes(pid: int) -> int:
    lines = (line for member in with_children(pid) for line in Path(f"/proc/{member}/status").read_text().splitlines())
    return sum(int(line.split()[1]) * 1024 for line in lines if line.startswith("RssAnon"))


def scrape_each_second(addresses: list[str], seconds: int) -> list[bytes]:
    opener, start, pages = urllib.request.build_opener(urllib.request.ProxyHandler({})), time.monotonic(), []
    for second in range(seconds):
        pages = [opener.open(f"http://{address}/metrics", timeout=10).read() for address in addresses]
        time.sleep(max(0.0, start + second + 1 - time.monotonic()))
    return pages


def measure(directory: Path, seconds: int) -> None:
    lifetime = str(seconds + 6 * WARM_UP_SECONDS)
    jobs = [subprocess.Popen([sys.executable, "-S", "-c", WORKLOAD, str(n), lifetime]) for n in [512] * 8 + [0] * 56]
    driver = gpus.Driver(gpus.build_library(directory), directory)
    driver.act(*(line for i in range(8) for line in (gpus.device(i, 2**33), gpus.process(i, jobs[i].pid, 2**33))))
    subprocess.run(["mount", "-t", "tmpfs", "none", "/proc/driver"], check=True)
    Path("/proc/driver/nvidia").mkdir()
    Path("/proc/driver/nvidia/version").write_text(gpus.open_module("580.82.07"))
    (directory / "peer.yml").write_text('process_names:\n- name: "{{.Comm}}-{{.PID}}"\n  cmdline: [".+"]\n')

    ours, theirs = free_address(), free_address()
    agent = [sys.executable, "-m", "memslope", "agent", "--interval=1", f"--listen={ours}"]
    peer = [PEER, f"-config.path={directory}/peer.yml", "-gather-smaps=false", "-threads=false"]
    quiet = subprocess.DEVNULL
    exporters = {
        "memslope": subprocess.Popen(agent, env=os.environ | driver.env, stderr=quiet).pid,
        "process-exporter": subprocess.Popen([*peer, f"-web.listen-address={theirs}"], stderr=quiet).pid,
    }
    time.sleep(WARM_UP_SECONDS)
    scrape_each_second([ours, theirs], WARM_UP_SECONDS)
    before = {name: cpu_seconds(pid) for name, pid in exporters.items()}
    page, _ = scrape_each_second([ours, theirs], seconds)
    assert page.count(b'\nmemslope_process_memory_bytes{gpu="') == 8, "the GPU processes were not exported"
    cpu = {name: (cpu_seconds(pid) - before[name]) / seconds for name, pid in exporters.items()}
    for name, pid in exporters.items():
        print(f"{name:17} {1000 * cpu[name]:5.1f} ms of CPU a second  {private_bytes(pid) / MIB:5.1f} MiB private")
    print(f"CPU ratio {cpu['memslope'] / cpu['process-exporter']:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=60)
    seconds = parser.parse_args().seconds
    if not shutil.which(PEER):
        sys.exit(f"{PEER} is not installed")
    if os.getpid() != 1:
        # All that it starts ends with the namespace's first process.
        sys.exit(subprocess.call([*NEW_PID_NAMESPACE, sys.executable, "-m", "benchmarks.footprint", *sys.argv[1:]]))
    with tempfile.TemporaryDirectory() as directory:
        measure(Path(directory), seconds)


if __name__ == "__main__":
    main()
