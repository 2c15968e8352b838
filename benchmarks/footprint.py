"""memslope's CPU and memory beside its peers', on the same busy processes in the same run.

They run in PID and network namespaces of the run's own, sampled and scraped every second, and then at the chart's
defaults. Eight of the processes hold 512 MiB and are on the stand-in GPU.
Needs Debian's prometheus-process-exporter, a C compiler and user namespaces.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from benchmarks.usage import cpu_seconds, private_bytes
from tests.support import gpus
from tests.support.live import MEMSLOPE, MIB, ROOT, wait_for
from tests.support.needs import NEW_PID_NAMESPACE

PEER = "prometheus-process-exporter"
NVITOP = ROOT / ".venv/peers"
ON_GPUS, FEW, MANY = 8, 64, 640
WARM_UP_SAMPLES = 30
# Busy processes change at nearly every sample, and cost the detector more than idle ones. 640 Pythons would not fit.
WORKLOAD = r"""
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>
static void *take(size_t size) { return mmap(0, size + 1, 3, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0); }
int main(int count, char **arguments) {
    alarm(atoi(arguments[2]));
    srand(getpid());
    take(atol(arguments[1]) << 20);
    for (;;) {
        size_t size = (64 + rand() % 1024) << 12;
        void *batch = take(size);
        usleep(500000 + rand() % 1000000);
        munmap(batch, size + 1);
    }
}
"""

_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Pace(NamedTuple):
    """Seconds between samples, and between scrapes. process-exporter samples when it is scraped."""

    sample: int
    scrape: int


EVERY_SECOND, CHART_DEFAULTS = Pace(1, 1), Pace(5, 15)


class Exporter(NamedTuple):
    command: list[str]
    """Its port is appended to the last word."""
    proof: bytes
    """In each line of its page that shows a process on a GPU, or else any process."""
    env: dict[str, str] | None = None


def exporters(directory: Path, pace: Pace) -> dict[str, Exporter]:
    (directory / "peer.yml").write_text('process_names:\n- name: "{{.Comm}}-{{.PID}}"\n  cmdline: [".+"]\n')
    for name in "uid", "name", "labels":
        (directory / name).write_text("bench")
    agent, listen = [*MEMSLOPE, "agent", f"--interval={pace.sample}"], "--listen=127.0.0.1:"
    in_pod = [f"--sidecar={directory}", "--gpu-access=claim", f"--state={directory}/state"]
    on_gpu = b'\nmemslope_process_memory_bytes{gpu="'
    peer = [PEER, f"-config.path={directory}/peer.yml", "-gather-smaps=false", "-threads=false"]
    nvitop = [
        sys.executable,
        "-m",
        "nvitop_exporter",
        "--hostname=bench",
        "--bind=127.0.0.1",
        f"--interval={pace.sample}",
    ]
    return {
        "memslope": Exporter([*agent, listen], on_gpu),
        "memslope as a sidecar": Exporter([*agent, *in_pod, f"--termination-log={directory}/last", listen], on_gpu),
        "process-exporter": Exporter([*peer, "-web.listen-address=127.0.0.1:"], b'num_procs{groupname="work'),
        "nvitop-exporter": Exporter([*nvitop, "--port="], b"\nprocess_gpu_memory_", {"PYTHONPATH": str(NVITOP)}),
    }


def start_work(directory: Path, processes: int, lifetime: int) -> gpus.Driver:
    program = directory / "work"
    subprocess.run(["cc", "-x", "c", "-", "-o", program], input=WORKLOAD.encode(), check=True)
    sizes = [512] * ON_GPUS + [4] * (processes - ON_GPUS)
    jobs = [subprocess.Popen([program, str(size), str(lifetime)]) for size in sizes]
    driver = gpus.Driver(gpus.build_library(directory), directory)
    driver.act(*(line for i in range(ON_GPUS) for line in (gpus.device(i, 2**33), gpus.process(i, jobs[i].pid, 2**33))))
    subprocess.run(["mount", "-t", "tmpfs", "none", "/proc/driver"], check=True)
    Path("/proc/driver/nvidia").mkdir()
    Path("/proc/driver/nvidia/version").write_text(gpus.open_module("580.82.07"))
    return driver


def scrape(port: int) -> bytes | None:
    with suppress(ConnectionError, urllib.error.URLError):
        return _direct.open(f"http://127.0.0.1:{port}/metrics", timeout=30).read()
    return None


def keep_scraping(ports: dict[str, int], seconds: int, period: int) -> dict[str, bytes | None]:
    start, pages = time.monotonic(), {}
    for second in range(0, seconds, period):
        pages = {name: scrape(port) for name, port in ports.items()}
        time.sleep(max(0.0, start + second + period - time.monotonic()))
    return pages


def measure(directory: Path, processes: int, seconds: int, pace: Pace) -> dict[str, dict[str, float]]:
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    warm_up = WARM_UP_SAMPLES * pace.sample
    driver, rivals = start_work(directory, processes, 3 * (seconds + warm_up)), exporters(directory, pace)
    ports, pids = {name: 9000 + position for position, name in enumerate(rivals)}, {}
    for name, (command, _, env) in rivals.items():
        command, env = [*command[:-1], f"{command[-1]}{ports[name]}"], os.environ | driver.env | (env or {})
        pids[name] = subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL).pid
        wait_for(lambda name=name: scrape(ports[name]))
    keep_scraping(ports, warm_up, pace.scrape)
    began, before = time.monotonic(), {name: cpu_seconds(pid) for name, pid in pids.items()}
    pages, figures = keep_scraping(ports, seconds, pace.scrape), {}
    for name, page in pages.items():
        assert page is not None, f"{name} has ended"
        assert page.count(rivals[name].proof) >= ON_GPUS, f"{name} did not export the processes"
        figures[name] = {
            "cpu": (cpu_seconds(pids[name]) - before[name]) / (time.monotonic() - began),
            "private": private_bytes(pids[name]),
            "series": sum(not line.startswith(b"#") for line in page.splitlines()),
        }
    return figures


def run(processes: int, seconds: int, pace: Pace) -> dict[str, dict[str, float]]:
    """All that is started ends with the namespace's first process."""
    inner = [sys.executable, "-m", "benchmarks.footprint", f"--seconds={seconds}", f"--processes={processes}"]
    inner += ["--pace", *map(str, pace)]
    figures = json.loads(subprocess.check_output([*NEW_PID_NAMESPACE, "--net", *inner]))
    print(f"{processes} processes, sampled every {pace.sample} s and scraped every {pace.scrape} s")
    for name, own in figures.items():
        ratio = own["cpu"] / figures["process-exporter"]["cpu"]
        cpu = f"{1000 * own['cpu']:7.2f} ms of CPU a second ({ratio:.2f} x)"
        print(f"  {name:22} {cpu} {own['private'] / MIB:5.1f} MiB private {own['series']:6,} series")
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=120)
    parser.add_argument("--processes", type=int, help=f"in place of {FEW} and then {MANY}")
    parser.add_argument("--pace", type=int, nargs=2, default=EVERY_SECOND, help="with --processes: the two intervals")
    options = parser.parse_args()
    if not shutil.which(PEER) or not NVITOP.is_dir():
        sys.exit(f"this needs {PEER}, and nvitop-exporter as `make bench` installs it")
    if os.getpid() == 1:
        with tempfile.TemporaryDirectory() as directory:
            print(json.dumps(measure(Path(directory), options.processes, options.seconds, Pace(*options.pace))))
    elif options.processes:
        run(options.processes, options.seconds, Pace(*options.pace))
    else:
        few, many = (run(processes, options.seconds, EVERY_SECOND)["memslope"]["cpu"] for processes in (FEW, MANY))
        print(f"{MANY} processes take memslope {many / few:.1f} times the CPU of {FEW}")
        run(FEW, 2 * options.seconds, CHART_DEFAULTS)  # Longer, as it has few scrapes.


if __name__ == "__main__":
    main()
