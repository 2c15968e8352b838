"""Reads a process's mount table."""

import os
import re
from typing import NamedTuple

from memslope.collectors.kernel.files import read_bytes
from memslope.collectors.kernel.procfs import Procfs

_ESCAPE = re.compile(rb"\\([0-3][0-7]{2})")


class Mount(NamedTuple):
    device: str
    root: str  # The directory of the file system that is mounted.
    point: str
    kind: str
    options: tuple[str, ...]


def read_mounts(procfs: Procfs, pid: int | str) -> list[Mount]:
    """The mounts that a process sees. The latest is first, since it hides earlier mounts at the same point."""
    mounts = []
    for line in read_bytes(procfs.path(pid, "mountinfo")).split(b"\n"):
        before, _, after = line.partition(b" - ")
        fields, about = before.split(b" "), after.split(b" ")
        if len(fields) >= 5 and len(about) >= 3:
            device, root, point, kind, options = map(_decode, (*fields[2:5], about[0], about[2]))
            mounts.append(Mount(device, root, point, kind, tuple(options.split(","))))
    return mounts[::-1]


def _decode(field: bytes) -> str:
    return os.fsdecode(_ESCAPE.sub(lambda match: bytes([int(match[1], 8)]), field))
