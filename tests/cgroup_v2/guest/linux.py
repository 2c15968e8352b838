"""Mounts and cgroups, without the usual tools."""

import ctypes
import os
import time
from pathlib import Path

CGROUPS = Path("/sys/fs/cgroup")
BIND = 4096
MIB = 2**20
PATIENCE = 300  # Seconds, for anything that is waited for.


def mount(source, point, kind="", flags=0, options=""):
    os.makedirs(point, exist_ok=True)
    if ctypes.CDLL(None, use_errno=True).mount(*map(os.fsencode, (source, point, kind)), flags, options.encode()):
        raise OSError(ctypes.get_errno(), f"cannot mount {point}")


def wait_for(condition, what):
    end = time.monotonic() + PATIENCE
    while not (result := condition()):
        if time.monotonic() > end:
            raise TimeoutError(what)
        time.sleep(0.1)
    return result


class Cgroup:
    """Leaving its `with` block kills all that is in it."""

    def __init__(self, directory):
        self.directory = directory

    def __enter__(self):
        return self

    def __exit__(self, *_):
        (self.directory / "cgroup.kill").write_text("1")
        wait_for(lambda: not self._counters("cgroup.events")["populated"], f"{self.directory} to empty")

    def child(self, name, limit_mib=None):
        (self.directory / "cgroup.subtree_control").write_text("+memory")
        (directory := self.directory / name).mkdir()
        if limit_mib:
            (directory / "memory.max").write_text(str(limit_mib * MIB))
        return Cgroup(directory)

    def join(self):
        (self.directory / "cgroup.procs").write_text("0")

    def figures(self):
        """The kernel's own account: memory.events, and memory.peak as `peak`."""
        return {**self._counters("memory.events"), "peak": int((self.directory / "memory.peak").read_text())}

    def _counters(self, name):
        return {key: int(value) for key, value in map(str.split, (self.directory / name).read_text().splitlines())}
