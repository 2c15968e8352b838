"""The probe's protocol: the socket to one process, and strict parsing of its answers.

Nothing here waits: an answer is picked up at a later sample. Only known fields and bounded numbers are taken.
"""

import json
import os
import re
import socket
import struct
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from memslope.model.heap import ArraySummary, HeapDiff, HolderGrowth
from memslope.model.samples import FRAMEWORKS

VERSION = 1
MAX_BYTES = 32768
PROGRESS_SOURCES = ("job", "trainer", "bar")  # The surest first.
_MAX_POOLS, _MAX_HOLDERS, _MAX_DIMENSIONS = 16, 8, 8
_CREDENTIALS = struct.Struct("iII")
_MAX_NUMBER = 2**53
_MAX_NAME_LENGTH = 80
_UNSAFE_CHARACTER = re.compile(r"[^\w.:()\[\]]")

T = TypeVar("T")


class MessageError(ValueError):
    """An answer is not valid. The message says why."""


class Pool(NamedTuple):
    """One framework's allocator on one device."""

    framework: str
    gpu: int | None  # As the process numbers its GPUs. None for host memory.
    allocated: int
    reserved: int | None = None
    retries: int | None = None
    limit: int | None = None  # The size of a pool that cannot take the whole device.
    total: int | None = None  # The size of the device.
    uuid: str | None = None


class ProgressReport(NamedTuple):
    """How far one process's training has come."""

    source: str
    step: int
    total: int | None
    running: bool  # If not, these are its last figures.


class Answer(NamedTuple):
    pools: tuple[Pool, ...]
    took_snapshot: bool
    heap_diff: HeapDiff | None  # Against the snapshot before, if there was one.
    progress: ProgressReport | None = None  # Probes of 0.1.0 never have it.


class ProbeConnection:
    def __init__(self, pid: int) -> None:
        """Connect to a process's probe. Raises OSError if it has none, which is usual."""
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK)
        try:
            self._socket.connect(f"\0memslope-probe/{os.readlink('/proc/self/ns/pid')}/{pid}")
            # Any process can bind any abstract name, so check who did.
            peer = self._socket.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
            peer_pid, _, _ = _CREDENTIALS.unpack(peer)
            if peer_pid != pid:
                raise ConnectionRefusedError
        except OSError:
            self._socket.close()
            raise
        self.waiting_for: str | None = None

    def send(self, request: str) -> None:
        """Raises OSError."""
        self._socket.send(request.encode(), socket.MSG_NOSIGNAL)
        self.waiting_for = request

    def receive(self) -> Answer | None:
        """The answer, or None if it has not come yet. Raises OSError and MessageError."""
        try:
            data = self._socket.recv(MAX_BYTES + 1)
        except BlockingIOError:
            return None
        if not data:
            raise ConnectionResetError
        self.waiting_for = None
        return read_answer(data)

    def close(self) -> None:
        self._socket.close()


def read_answer(data: bytes) -> Answer:
    """Parse one answer. Raises MessageError."""
    if len(data) > MAX_BYTES:
        raise MessageError(f"it is longer than {MAX_BYTES // 1024} KiB")
    try:
        answer = json.loads(data)
        if answer["version"] != VERSION:
            raise MessageError("it is of another version")
        snapshot = answer.get("census")
        difference = read_difference(snapshot) if snapshot and "gains" in snapshot else None
        pools = _list_of(_pool, answer["pools"], _MAX_POOLS)
        return Answer(pools, snapshot is not None, difference, _optional(_progress, answer.get("progress")))
    except MessageError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise MessageError("it is not the JSON of an answer") from None


def read_difference(fields: Any) -> HeapDiff:
    """Parse a heap diff, as probes send it and recordings store it. Damaged fields raise ValueError and the like."""
    seconds, heap = _number(fields["seconds"]), fields.get("heap")
    if seconds < 0.001:
        raise MessageError("no time passed between its heap snapshots")
    instances = {_name(key): _count(count) for key, count in list(fields["instances"].items())[:_MAX_HOLDERS]}
    return HeapDiff(
        seconds=seconds,
        whole=fields["whole"] is True,
        collecting=fields["collecting"] is not False,
        blocks=int(_number(fields["blocks"])),
        heap=None if heap is None else (_number(heap[0]), _number(heap[1])),
        gains=_list_of(_holder_growth, fields["gains"], _MAX_HOLDERS),
        garbage=_optional(_holder_growth, fields.get("garbage")),
        instances=instances,
    )


def write_difference(difference: HeapDiff) -> dict[str, Any]:
    def plain(gain: HolderGrowth) -> dict[str, Any]:
        return gain._asdict() | {"arrays": gain.arrays and gain.arrays._asdict()}

    garbage = difference.garbage and plain(difference.garbage)
    return difference._asdict() | {"gains": list(map(plain, difference.gains)), "garbage": garbage}


def _name(value: Any) -> str:
    if type(value) is not str or not value:
        raise MessageError("a name is not text")
    return _UNSAFE_CHARACTER.sub("?", value[:_MAX_NAME_LENGTH])


def _pool(fields: Any) -> Pool:
    gpu, uuid = _optional(_count, fields["gpu"]), fields.get("uuid")
    if fields["framework"] not in FRAMEWORKS or (gpu or 0) > 255:
        raise MessageError("it names an unknown framework or device")
    counts = {key: _optional(_count, fields.get(key)) for key in ("reserved", "retries", "limit", "total")}
    match = re.fullmatch(r"(?:GPU-|MIG-)?([0-9a-f-]{8,40})", uuid) if uuid else None
    return Pool(fields["framework"], gpu, _count(fields["allocated"]), **counts, uuid=match[1] if match else None)


def _progress(fields: Any) -> ProgressReport | None:
    """None if it is from a source that only a later release knows."""
    if fields["source"] not in PROGRESS_SOURCES:
        return None
    step, total = _number(fields["step"]), _optional(_number, fields.get("total"))
    if min(step, total or 0) < 0:
        raise MessageError("a count of steps is negative")
    return ProgressReport(fields["source"], int(step), int(total or 0) or None, fields.get("running") is True)


def _holder_growth(fields: Any) -> HolderGrowth:
    return HolderGrowth(
        type=_name(fields["type"]),
        count=_count(fields["count"]),
        host=_count(fields["host"]),
        gpu=_count(fields["gpu"]),
        in_tensors=_count(fields["in_tensors"]),
        opaque=fields["opaque"] is not False,
        arrays=_optional(_arrays, fields.get("arrays")),
        holder=_optional(_name, fields.get("holder")),
        holder_type=_optional(_name, fields.get("holder_type")),
        bounded=fields.get("bounded") is True,
    )


def _arrays(fields: Any) -> ArraySummary:
    shape = None if fields["shape"] is None else _list_of(_count, fields["shape"], _MAX_DIMENSIONS)
    array_type, device, dtype = (_name(fields[key]) for key in ("type", "device", "dtype"))
    return ArraySummary(array_type, _count(fields["count"]), device, dtype, shape, _optional(_name, fields["grad_fn"]))


def _list_of(read: Callable[[Any], T], values: Any, max_length: int) -> tuple[T, ...]:
    if type(values) is not list:
        raise MessageError("a field that must be a list is not")
    return tuple(map(read, values[:max_length]))


def _optional(read: Callable[[Any], T], value: Any) -> T | None:
    return None if value is None else read(value)


def _number(value: Any) -> float:
    if type(value) not in (int, float) or not -_MAX_NUMBER < value < _MAX_NUMBER:
        raise MessageError("a number is out of range")
    return float(value)


def _count(value: Any) -> int:
    if _number(value) < 0:
        raise MessageError("a size is negative")
    return int(value)
