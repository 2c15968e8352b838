"""Ways to put a real agent in trouble, and to see that it goes on."""

import contextlib
import os
import re
import signal
import struct
import subprocess
from pathlib import Path

from memslope.importers.recording import Recording
from tests.support import needs
from tests.support.live import wait_for


def keeps_sampling(agent, count=3):
    """Waits for that many new samples with host memory in them, and gives the last."""
    times = set()

    def enough(metrics):
        if metrics.all("process_memory_bytes", resource="host") and metrics.value("source_up", source="procfs"):
            times.add(metrics.value("last_sample_timestamp_seconds"))
        return len(times) > count

    metrics = agent.wait_for_metrics(enough)
    assert agent.get("/healthz") == "ok\n"
    assert not re.search("Traceback|internal error|Reading .* failed", agent.output())
    return metrics


def wait_for_gap(agent, **labels):
    return agent.wait_for_metrics(lambda metrics: metrics.all("source_gap", **labels))


def wait_for_no_gap(agent, **labels):
    return agent.wait_for_metrics(lambda metrics: not metrics.all("source_gap", **labels))


def recorded(path):
    with open(path) as file:
        return list(Recording(file).samples())


def status(pid, field):
    """A count, or a size in KiB."""
    return int(re.search(rf"{field}:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1])


def descriptors(pid):
    return len(os.listdir(f"/proc/{pid}/fd"))


@contextlib.contextmanager
def frozen(agent):
    os.killpg(agent.pid, signal.SIGSTOP)
    os.waitpid(agent.pid, os.WUNTRACED)
    yield
    os.killpg(agent.pid, signal.SIGCONT)


class Clocks:
    """Those of each process that is given `env`."""

    def __init__(self, library, directory):
        self._file, self._shifts = directory / "clock-shifts", [0, 0]
        self._file.write_bytes(bytes(16))
        self.env = {"LD_PRELOAD": str(library), "SHIFTED_CLOCK": str(self._file)}

    def set_wall(self, ahead):
        self._shift(ahead, self._shifts[1])

    def skip(self, seconds):
        """Time passes at once."""
        self._shift(*(shift + seconds for shift in self._shifts))

    def _shift(self, *shifts):
        self._shifts = shifts
        with self._file.open("r+b") as file:
            file.write(struct.pack("qq", *shifts))


class Sandbox:
    """A PID and mount namespace, which a command joins by starting with `enter`."""

    def __init__(self, launch):
        needs.namespaces()
        holder = launch(*needs.NEW_PID_NAMESPACE, "sh", "-c", "echo ready; exec sleep 200")
        holder.wait_for_output("ready")
        self._launch, self._holder = launch, holder.pid
        spaces = {"user": "user", "mount": "mnt", "pid": "pid_for_children"}
        joins = [f"--{option}=/proc/{holder.pid}/ns/{name}" for option, name in spaces.items()]
        self.enter = [needs.program("nsenter"), "--preserve-credentials", *joins]

    def do(self, *command):
        subprocess.run([*self.enter, *map(str, command)], check=True, timeout=60)

    def start(self, pid, *command):
        """With that very PID. Nothing else here may start a process or a thread meanwhile."""
        script = f'echo {pid - 1} > /proc/sys/kernel/ns_last_pid; "$@" & echo "started $!"; wait'
        running = self._launch(*self.enter, "sh", "-c", script, "sh", *command)
        assert int(running.wait_for_output(r"started (\d+)\n")[1]) == pid
        return running

    def end(self, pid):
        self.do("sh", "-c", f"kill -9 {pid}")
        wait_for(lambda: not self.path(f"/proc/{pid}").exists())

    def path(self, inside):
        return Path(f"/proc/{self._holder}/root{inside}")
