"""A real cgroup with a real limit, made below the test runner's own."""

import contextlib
import os
from pathlib import Path

from memslope.collectors.kernel.cgroup import find_cgroup, read_cgroup_path
from memslope.collectors.kernel.procfs import Procfs
from tests.support import needs
from tests.support.live import MIB, wait_for

LIMIT = 400 * MIB


@contextlib.contextmanager
def limited_cgroup(launch):
    """A command prefix that moves into the cgroup."""
    procfs = Procfs()
    cgroup_path = read_cgroup_path(procfs, "self")
    parent = cgroup_path and find_cgroup(procfs, cgroup_path, "self")
    needs.need(parent and os.access(parent.directory, os.W_OK), "a memory cgroup that can be written")
    directory = Path(parent.directory, f"memslope-test-{os.getpid()}")
    directory.mkdir()
    try:
        limit = directory / ("memory.max" if parent.version == 2 else "memory.limit_in_bytes")
        needs.need(limit.exists(), "the memory controller in a new cgroup")
        limit.write_text(str(LIMIT))
        with contextlib.suppress(OSError):
            (directory / ("memory.swap.max" if parent.version == 2 else "memory.swappiness")).write_text("0")
        yield ["sh", "-c", 'echo $$ > "$0" && exec "$@"', directory / "cgroup.procs"]
    finally:
        launch.end_all()
        wait_for(lambda: not (directory / "cgroup.procs").read_text())
        directory.rmdir()
