"""The probe's protocol: the socket to one process, and strict parsing of its answers.

Nothing here waits: an answer is picked up at a later sample. Only known fields and bounded numbers are taken.
"""

import json
import os
import socket
import struct
from contextlib import suppress
from typing import Any, NamedTuple

from memslope.collectors.probe.errors import ErrorReport, read_error
from memslope.collectors.probe.fields import MessageError, count, gpu_uuid, list_of, number, optional
from memslope.collectors.probe.inspections import read_difference, read_inspection, read_refusal
from memslope.model.heap import HeapDiff, Inspection, Refusal
from memslope.model.samples import FRAMEWORKS

VERSION = 1
MAX_BYTES = 65536
COUNTERS = "counters"
PROGRESS_SOURCES = ("job", "trainer", "bar")  # The surest first.
_MAX_POOLS = 16
_MAX_UNREAD = 3  # A reset, an answer, and the news of an exit.
_CREDENTIALS = struct.Struct("iII")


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
    ooms: int | None = None
    peak: int | None = None


class ProgressReport(NamedTuple):
    """How far one process's training has come."""

    source: str
    step: int
    total: int | None
    running: bool  # If not, these are its last figures.


class Answer(NamedTuple):
    pools: tuple[Pool, ...]
    took_snapshot: bool = False  # This and the next are from probes of release 0.1.0, which have none of the rest.
    heap_diff: HeapDiff | None = None  # Against the snapshot before, if there was one.
    progress: ProgressReport | None = None
    is_inspecting: bool | None = None
    inspection: Inspection | None = None  # It is sent when it is new, and again when its lines are known.
    taken: float | None = None  # The inspection's time by the probe's clock, which identifies it.
    refusal: Refusal | None = None
    counters_only: bool = False  # The probe does not know this version of Python.
    is_exiting: bool = False  # The interpreter has begun to shut down. This comes unasked, and is the last.
    error: ErrorReport | None = None  # It is sent once.


def _connect(pid: int) -> socket.socket:
    link = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK)
    try:
        link.connect(f"\0memslope-probe/{os.readlink('/proc/self/ns/pid')}/{pid}")
        # Any process can bind any abstract name, so check who did.
        if peer_pid(link) != pid:
            raise ConnectionRefusedError
    except OSError:
        link.close()
        raise
    return link


def peer_pid(link: socket.socket) -> int:
    pid: int = _CREDENTIALS.unpack(link.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size))[0]
    return pid


class ProbeConnection:
    def __init__(self, pid: int, link: socket.socket | None = None) -> None:
        """Connect to a process's probe, or take over a `link` to it. Raises OSError if it has none, which is usual."""
        self._socket = link or _connect(pid)
        self._socket.setblocking(False)
        self.waiting_for: str | None = None

    def send(self, request: str) -> None:
        """Raises OSError."""
        self._socket.send(request.encode(), socket.MSG_NOSIGNAL)
        self.waiting_for = request

    def receive(self, now: float = 0.0) -> Answer | None:
        """The answer, or None if it has not come yet. Raises OSError and MessageError."""
        try:
            data = self._socket.recv(MAX_BYTES + 1)
        except BlockingIOError:
            return None
        if not data:
            raise ConnectionResetError
        self.waiting_for = None
        return read_answer(data, now)

    def unread_errors(self) -> list[ErrorReport]:
        """Those in the answers that are still waiting, as they do after the process has ended. It never raises."""
        errors = []
        for _ in range(_MAX_UNREAD):
            # A process that ends with a request unread makes the first read fail, and leaves the rest as it is.
            with suppress(OSError, MessageError):
                if not (answer := self.receive()):
                    break
                errors += [answer.error] if answer.error else []
        return errors

    def close(self) -> None:
        self._socket.close()


def make_request(word: str, **figures: float | None) -> str:
    return " ".join([word, *(f"{name}={max(0, value):.3f}" for name, value in figures.items() if value is not None)])


def read_answer(data: bytes, now: float = 0.0) -> Answer:
    """Parse one answer, which came at this time. Raises MessageError."""
    if len(data) > MAX_BYTES:
        raise MessageError(f"it is longer than {MAX_BYTES // 1024} KiB")
    try:
        answer = json.loads(data)
        if answer["version"] != VERSION:
            raise MessageError("it is of another version")
        snapshot = answer.get("census")
        difference = read_difference(snapshot) if snapshot and "gains" in snapshot else None
        inspection = answer.get("inspection")
        return Answer(
            pools=list_of(_pool, answer["pools"], _MAX_POOLS),
            took_snapshot=snapshot is not None,
            heap_diff=difference,
            progress=optional(_progress, answer.get("progress")),
            is_inspecting=optional(bool, answer.get("inspecting")),
            inspection=optional(lambda found: read_inspection(found, max(0, now - number(found["age"]))), inspection),
            taken=optional(lambda found: number(found["taken"]), inspection),
            refusal=optional(read_refusal, answer.get("refusal")),
            counters_only=answer.get("counters_only") is True,
            is_exiting=answer.get("exiting") is True,
            error=optional(read_error, answer.get("error")),
        )
    except MessageError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise MessageError("it is not the JSON of an answer") from None


def _pool(fields: Any) -> Pool:
    gpu = optional(count, fields["gpu"])
    if fields["framework"] not in FRAMEWORKS or (gpu or 0) > 255:
        raise MessageError("it names an unknown framework or device")
    counts = {
        key: optional(count, fields.get(key)) for key in ("reserved", "retries", "limit", "total", "ooms", "peak")
    }
    return Pool(fields["framework"], gpu, count(fields["allocated"]), **counts, uuid=gpu_uuid(fields.get("uuid")))


def _progress(fields: Any) -> ProgressReport | None:
    """None if it is from a source that only a later release knows."""
    if fields["source"] not in PROGRESS_SOURCES:
        return None
    step, total = number(fields["step"]), optional(number, fields.get("total"))
    if min(step, total or 0) < 0:
        raise MessageError("a count of steps is negative")
    return ProgressReport(fields["source"], int(step), int(total or 0) or None, fields.get("running") is True)
