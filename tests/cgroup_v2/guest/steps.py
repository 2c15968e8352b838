"""What the tests' programs are made of. Sizes are in MiB. Each step ends, should no limit end it first."""

import mmap
import os
import signal
import sys
import tempfile
from pathlib import Path
from time import sleep

_kept = []


def command(program, name="train.py"):
    """The command line of a new script that has these steps at hand."""
    script = Path(tempfile.mkdtemp(), name)
    script.parent.chmod(0o755)
    script.write_text(f"from steps import *\n{program}\n")
    return [sys.executable, str(script)]


def hold(size):
    _kept.append(mmap.mmap(-1, size * 2**20, mmap.MAP_PRIVATE | mmap.MAP_POPULATE))


def spike(size, seconds=0):
    hold(size)
    sleep(seconds)
    _kept.pop().close()


def leak(size_per_second, seconds=200):
    for _ in range(seconds * size_per_second):
        hold(1)
        sleep(1 / size_per_second)


def worker(*steps):
    """Run functions in a child process. Returns its PID."""
    if pid := os.fork():
        print(f"worker {pid}", flush=True)
        return pid
    for step in steps:
        step()
    os._exit(0)


def kill_9():
    os.kill(os.getpid(), signal.SIGKILL)
