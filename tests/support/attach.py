"""Jobs to attach to, and one visit of the probe without the rest of the command."""

import json
import os
import select
import signal
import subprocess
import threading
from contextlib import closing, contextmanager
from pathlib import Path

from memslope.attach.delivery import Delivery
from memslope.collectors.probe.protocol import ProbeConnection
from tests.support.live import ROOT, memslope, wait_for
from tests.support.probed import LIMITS

SYSTEM_PYTHON = "/usr/bin/python3"
LEAK = """import time
class Trainer:
    def __init__(self):
        self.history = []
    def step(self):
        self.history.append(bytearray(100_000))  # here
        time.sleep(0.04)
def train():
    trainer = Trainer()
    for _ in range(3000):
        trainer.step()
"""
LEAKING_LINE = 6
IDLE = "import time; print('up'); [time.sleep(0.02) for _ in range(9000)]"


def start(launch, python, code, *arguments, directory=None, prefix=(), **settings):
    """Run `code` as train.py, with caps on its memory and time, up to its first line of output."""
    script = Path(directory or launch.directory, "train.py")
    script.write_text(f"{LIMITS}; {code}")
    job = launch(*prefix, python, "-u", script, *arguments, stdout=subprocess.PIPE, text=True, **settings)
    job.first_line = job.stdout.readline().strip()
    assert job.first_line, job.output()
    return job


def attach(pid, seconds, *options):
    """The JSON report of the whole command."""
    done = memslope("attach", "--duration", seconds, "--json", *options, pid)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def deliver(pid, seconds=60):
    delivery = Delivery(pid)
    delivery.start()
    delivery.join(seconds)
    delivery.cancelled.set()
    delivery.join()
    return delivery


@contextmanager
def visit(pid):
    """The connection to a probe that has been loaded into a process, and has answered."""
    delivery = deliver(pid)
    assert delivery.connection, delivery.refusal
    with closing(ProbeConnection(pid, delivery.connection)) as link:
        link.send("counters")
        wait_for(link.receive)
        yield link


def footprint(pid):
    """A process's numbers of threads and descriptors."""
    return [len(os.listdir(f"/proc/{pid}/{name}")) for name in ("task", "fd")]


class BusyJob:
    """tests/programs/busy_job.py, which is sent one signal after another. Each must be answered."""

    def __init__(self, launch, python, *modes):
        # With that allocator, the use of an object that has been freed crashes at once.
        settings = {"stdout": subprocess.PIPE, "bufsize": 0, "env": {"PYTHONMALLOC": "debug"}}
        self.process = launch(python, ROOT / "tests/programs/busy_job.py", *modes, **settings)
        assert self.process.stdout.readline() == b"0\n", self.process.output()
        self.pid, self._descriptors = self.process.pid, footprint(self.process.pid)[1]
        self._sent, self._is_stopping, self._missed = 0, threading.Event(), False
        self._sender = threading.Thread(target=self._send, daemon=True)
        self._sender.start()

    def wait_until_left(self):
        wait_for(lambda: footprint(self.pid)[1] == self._descriptors)

    def finish(self):
        """Assert that it is unharmed, and return its counts."""
        self._is_stopping.set()
        self._sender.join()
        assert not self._missed, f"signal {self._sent} was not answered. {self.process.output()}"
        self.wait_until_left()
        self.process.send_signal(signal.SIGUSR2)
        counts = json.loads(self.process.communicate(timeout=60)[0])
        assert (self.process.returncode, self.process.output()) == (0, "")
        assert (counts["wrong"], counts["caught"], counts["answered"]) == (0, counts["raised"], self._sent)
        assert counts["is_as_before"]
        return counts

    def _send(self):
        while not self._missed and not self._is_stopping.wait(0.002):
            self._sent += 1
            os.kill(self.pid, signal.SIGUSR1)
            has_output = select.select([self.process.stdout], [], [], 30)[0]
            self._missed = not has_output or self.process.stdout.readline() != b"%d\n" % self._sent
