"""NVIDIA's own library on a real GPU: its memory, the time of each call that memslope makes, and the agent with it."""

import os
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import pynvml

from benchmarks.usage import cpu_seconds, private_bytes
from tests.support.gpu_runs import cuda_job
from tests.support.live import MEMSLOPE, MIB, Launcher

PROCESSES, CALLS, AGENT_SECONDS = 8, 500, 15


def time_call(name: str, call: Callable[[], object]) -> None:
    took, cpu = [], time.process_time()
    for _ in range(CALLS):
        began = time.perf_counter()
        call()
        took.append(1000 * (time.perf_counter() - began))
    cpu = 1000 * (time.process_time() - cpu) / CALLS
    print(f"  {name:22} median {statistics.median(took):.3f} ms, longest {max(took):.1f} ms, CPU {cpu:.3f} ms")


def library() -> None:
    before, began = private_bytes(os.getpid(), helpers=False), time.perf_counter()
    pynvml.nvmlInit()
    handle, took = pynvml.nvmlDeviceGetHandleByIndex(0), time.perf_counter() - began
    loaded = private_bytes(os.getpid(), helpers=False)
    print(f"{pynvml.nvmlDeviceGetName(handle)}, driver {pynvml.nvmlSystemGetDriverVersion()}, {PROCESSES} processes")
    print(f"  nvmlInit takes {1000 * took:.0f} ms and {(loaded - before) / MIB:.1f} MiB")
    time_call("memory", partial(pynvml.nvmlDeviceGetMemoryInfo, handle, pynvml.nvmlMemory_v2))
    for kind in "Compute", "Graphics", "MPSCompute":
        time_call(f"{kind} processes", partial(getattr(pynvml, f"nvmlDeviceGet{kind}RunningProcesses_v3"), handle))
    print(f"  those {4 * CALLS} calls add {(private_bytes(os.getpid(), helpers=False) - loaded) / MIB:.1f} MiB")


def agent(launch: Launcher) -> None:
    running = launch(*MEMSLOPE, "agent", f"--pid={os.getpid()}", "--interval=1", "--listen=127.0.0.1:0")
    running.wait_for_metrics(lambda metrics: len(metrics.all("process_memory_bytes", resource="gpu")) == PROCESSES)
    before = cpu_seconds(running.pid)
    for _ in range(AGENT_SECONDS):
        running.get("/metrics")
        time.sleep(1)
    cpu = 1000 * (cpu_seconds(running.pid) - before) / AGENT_SECONDS
    held, own = private_bytes(running.pid) / MIB, private_bytes(running.pid, helpers=False) / MIB
    print(f"the agent with it: {cpu:.1f} ms of CPU a second, {held:.1f} MiB private, {held - own:.1f} in the helper")


def main() -> None:
    with tempfile.TemporaryDirectory() as home:
        launch = Launcher(Path(home))
        try:
            for job in [launch(*cuda_job("hold", 120, 512)) for _ in range(PROCESSES)]:
                job.wait_for_output("ready")
            library()
            agent(launch)
        finally:
            launch.end_all(quietly=True)


if __name__ == "__main__":
    main()
