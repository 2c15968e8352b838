"""Another process's memory, and the map of it."""

import errno
import os
from pathlib import Path
from typing import NamedTuple


class Mapping(NamedTuple):
    """One line of /proc/PID/maps."""

    start: int
    end: int
    permissions: str  # Such as `r-xp`.
    offset: int  # In its file.
    path: str  # Empty if it has no file. It ends in ` (deleted)` if the file has been removed or replaced.

    @property
    def is_code(self) -> bool:
        return "x" in self.permissions

    @property
    def name(self) -> str:
        return os.path.basename(self.path)


def read_mappings(pid: int) -> list[Mapping]:
    mappings = []
    for line in Path(f"/proc/{pid}/maps").read_bytes().splitlines():
        addresses, permissions, offset, _, _, *path = os.fsdecode(line).split(None, 5)
        start, end = (int(address, 16) for address in addresses.split("-"))
        mappings.append(Mapping(start, end, permissions, int(offset, 16), "".join(path)))
    return mappings


class ProcessMemory:
    """The memory of the program that a process is running now. Everything here raises OSError.

    After an exec, or once the PID is another's, every access fails. So no address is ever used in the wrong program.
    To open it takes the same rights as to trace the process.
    """

    def __init__(self, pid: int) -> None:
        self._descriptor = os.open(f"/proc/{pid}/mem", os.O_RDWR)

    def read(self, address: int, size: int) -> bytes:
        data = os.pread(self._descriptor, size, address)
        _check_length(len(data), size)
        return data

    def read_number(self, address: int, size: int = 8) -> int:
        return int.from_bytes(self.read(address, size), "little")

    def write(self, address: int, data: bytes) -> None:
        _check_length(os.pwrite(self._descriptor, data, address), len(data))

    def close(self) -> None:
        os.close(self._descriptor)


def _check_length(done: int, wanted: int) -> None:
    if not done:
        raise ProcessLookupError(errno.ESRCH, "the program has ended")
    if done < wanted:
        raise OSError(errno.EIO, "a part of its memory is not mapped")
