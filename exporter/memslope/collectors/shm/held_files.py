"""Adds up the files in /dev/shm that a job's processes map or hold open, or have written and left there.

RSS does not show these: a batch that a DataLoader worker filled is in the main process's RSS only where that read it.
"""

import os
import re
import stat
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from memslope.collectors.kernel.procfs import Procfs
from memslope.collectors.process.process import Processes
from memslope.collectors.shm.mount import SHM, ShmMount

_BLOCK_BYTES = 512
_MAX_LEFT_FILES = 10_000
_CLOCK_REALTIME_COARSE = 5  # Files are stamped by this clock, which lags the exact one by some milliseconds.
_MAPPING = re.compile(rb"([0-9a-f]+)-([0-9a-f]+) .(.).(.) ([0-9a-f]+) \S+ (\d+) +/dev/shm(/.*)")


class HeldBytes(NamedTuple):
    total: int = 0
    old: int = 0  # The part that was there before the job was watched. To open such a file is no growth.


class _File(NamedTuple):
    name: str  # Below the mount point, with a leading slash.
    bytes: int
    old: int
    writable: bool  # The job has had it open for writing, so it stays the job's after it is closed.


class _Mapping(NamedTuple):
    inode: int
    name: str
    offset: int
    length: int
    writable: bool


class HeldFiles:
    """The files of one job in one mount, each counted once by its inode."""

    def __init__(self, procfs: Procfs, mount: ShmMount) -> None:
        self._procfs = procfs
        major, minor = map(int, mount.device.split(":"))
        self._device, self._device_in_maps = os.makedev(major, minor), b" %02x:%02x " % (major, minor)
        self._since = time.clock_gettime(_CLOCK_REALTIME_COARSE)
        self._files: dict[int, _File] = {}
        self._estimates: dict[int, tuple[int, int]] = {}  # By inode: the mapped length, and the bytes assumed for it.
        self.refused = False  # Some process could not be read in the last scan.

    def scan(self, processes: Processes, directory: str, used: int) -> HeldBytes:
        """`directory` is our way to the mount, and `used` its whole use. Raises TimeoutError if a read blocks."""
        found: dict[int, _File] = {}
        unlinked: dict[int, dict[int, int]] = {}  # By inode, the length that is mapped at each offset.
        mappings: list[_Mapping] = []
        self.refused = False
        for process in processes:
            try:
                mappings += self._read_mappings(process.pid)
                self._add_open_files(process.pid, found)
            except PermissionError:
                self.refused = True
            except (FileNotFoundError, ProcessLookupError):
                continue
        for inode, name, offset, length, writable in mappings:
            if inode in found:
                continue
            if status := self._stat(directory, name, inode):
                found[inode] = self._describe(name, status, writable=writable)
            else:
                lengths = unlinked.setdefault(inode, {})
                lengths[offset] = max(length, lengths.get(offset, 0))
        self._add_left_files(directory, found)
        self._files = found
        total = sum(file.bytes for file in found.values())
        total += self._estimate({inode: sum(lengths.values()) for inode, lengths in unlinked.items()}, used - total)
        return HeldBytes(total, sum(file.old for file in found.values()))

    def _read_mappings(self, pid: int) -> Iterator[_Mapping]:
        for line in self._procfs.maps(pid, self._device_in_maps):
            if match := _MAPPING.fullmatch(line):
                start, end, write, sharing, offset, inode, name = match.groups()
                length, writable = int(end, 16) - int(start, 16), write + sharing == b"ws"
                yield _Mapping(int(inode), os.fsdecode(name), int(offset, 16), length, writable)

    def _add_open_files(self, pid: int, found: dict[int, _File]) -> None:
        directory = os.open(self._procfs.path(pid, "fd"), os.O_RDONLY | os.O_DIRECTORY)
        try:
            for number in os.listdir(directory):
                try:
                    # The name comes first, as a stat of a file on a network file system can hang.
                    path = os.readlink(number, dir_fd=directory)
                    if not path.startswith(f"{SHM}/"):
                        continue
                    status = os.stat(number, dir_fd=directory)
                    if status.st_dev == self._device and status.st_ino not in found:
                        # The link's own mode tells how the file was opened.
                        writable = bool(status.st_nlink and os.lstat(number, dir_fd=directory).st_mode & stat.S_IWUSR)
                        found[status.st_ino] = self._describe(path.removeprefix(SHM), status, writable=writable)
                except FileNotFoundError:
                    continue
        finally:
            os.close(directory)

    def _add_left_files(self, directory: str, found: dict[int, _File]) -> None:
        left = [(inode, file) for inode, file in self._files.items() if file.writable and inode not in found]
        for inode, file in left[:_MAX_LEFT_FILES]:
            if status := self._stat(directory, file.name, inode):
                found[inode] = self._describe(file.name, status, writable=True)

    def _stat(self, directory: str, name: str, inode: int) -> os.stat_result | None:
        """The status of a file, if it still has this name."""
        with suppress(OSError):
            status = os.lstat(directory + name)
            return status if (status.st_dev, status.st_ino) == (self._device, inode) else None
        return None

    def _describe(self, name: str, status: os.stat_result, *, writable: bool) -> _File:
        size = status.st_blocks * _BLOCK_BYTES
        if known := self._files.get(status.st_ino):
            return _File(name, size, min(size, known.old), writable or known.writable)
        return _File(name, size, size if status.st_mtime < self._since else 0, writable)

    def _estimate(self, lengths: dict[int, int], unexplained: int) -> int:
        """The bytes of files that are mapped, but have neither a name nor a descriptor by which to ask for their size.

        Each counts with its mapped length. It may be sparse, so it never gets more than was unexplained when it was
        mapped, or a neighbour's growth would fill it.
        """
        known, self._estimates = self._estimates, {}
        for inode, length in lengths.items():
            if inode in known and known[inode][0] == length:
                self._estimates[inode] = known[inode]
        left = max(0, unexplained - sum(size for _, size in self._estimates.values()))
        for inode in lengths.keys() - self._estimates.keys():
            size = min(lengths[inode], left)
            self._estimates[inode], left = (lengths[inode], size), left - size
        return sum(size for _, size in self._estimates.values())
