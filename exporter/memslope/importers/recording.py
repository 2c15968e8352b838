"""memslope's own recording: a header line, then one line of JSON per sample. docs/formats.md describes it.

A line holds only what changed. It goes out in one write, so a kill can cut only the last line, which is then ignored.
"""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple, TextIO

from memslope import __version__
from memslope.collectors.probe.messages import MessageError, read_difference, write_difference
from memslope.importers.trace import TraceError
from memslope.model.issues import Reason, Severity, SourceIssue
from memslope.model.samples import (
    FRAMEWORKS,
    AllocatorUsage,
    Details,
    ProbeResult,
    Reading,
    Resource,
    Role,
    Sample,
    Scope,
    Subject,
)
from memslope.text import NAME_LIMIT, printable

FORMAT, VERSION = "memslope-recording", 1
MAX_LINE_BYTES = 16 * 2**20
_HEADER_BYTES = 4096
_READING_FIELDS = ("bytes", "part_of", "member_of", "limit", "occupied", "basis", "own", "doubtful", "stale")
_NOT_DETAILS = frozenset((*Subject._fields, *_READING_FIELDS))
_PLAIN_DETAILS = frozenset(Details._fields) - {"allocators"}
_ALLOCATOR_FIELDS = ("allocated", "reserved", "retries", "limit")
_QUICK_FIELDS = _PLAIN_DETAILS | {"bytes", "occupied"}
_LARGEST = 2**63
_MOST_CENSUSES = 8

Fields = dict[str, Any]


class RecordingHeader(NamedTuple):
    started: float
    """Unix time."""
    interval: float
    sustain: float
    expect_growth: float = 0


class ClockOrigin(NamedTuple):
    """When the first sample was taken, by a clock that nobody can set."""

    boot: str
    uptime: float


class Recorder:
    def __init__(self, path: str, header: RecordingHeader, origin: ClockOrigin | None = None) -> None:
        """Raises OSError. The file must be new or empty."""
        self._descriptor: int | None = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
        self._last: dict[str, Fields] = {}
        self._issues: tuple[SourceIssue, ...] = ()
        self._clues: Mapping[str, ProbeResult] = {}
        self._probed = False
        self._unwritten, self.size = b"", 0
        fields = header._asdict() | (origin._asdict() if origin else {})
        try:
            self._write({"format": FORMAT, "version": VERSION, "memslope": __version__, **fields})
        except OSError:
            # Half a header would pass for someone else's file.
            with suppress(OSError):
                os.ftruncate(self._descriptor, 0)
            self.close()
            raise
        # A pipe has no size, and a file system over an object store may tell of a write only later.
        self._checkable = self._is_as_written() and not _is_standard_stream(self._descriptor)

    def status(self) -> os.stat_result | None:
        with suppress(OSError):
            return None if self._descriptor is None else os.fstat(self._descriptor)
        return None

    def is_intact(self) -> bool:
        """False once the file is removed or changed. Further lines would be lost, or could not be read."""
        return not self._checkable or self._is_as_written()

    def add(self, sample: Sample) -> None:
        """Raises OSError. Later lines depend on one that failed, so samples are dropped until it can be finished."""
        if self._descriptor is None:
            return
        self._flush()
        current = {reading.key: _flatten(reading) for reading in sample.readings}
        line: Fields = {"t": sample.time}
        changes = {key: _difference(self._last.get(key, {}), fields) for key, fields in current.items()}
        if changes := {key: change for key, change in changes.items() if change}:
            line["set"] = changes
        if gone := [key for key in self._last if key not in current]:
            line["gone"] = gone
        if sample.issues != self._issues:
            line["gaps"] = [issue._asdict() for issue in sample.issues]
        if probes := {key: _plain(probe) for key, probe in sample.probes.items() if self._clues.get(key) != probe}:
            line["clues"] = probes
        if sample.probed != self._probed:
            line["probed"] = sample.probed
        self._last, self._issues, self._clues, self._probed = (
            current,
            sample.issues,
            sample.probes,
            sample.probed,
        )
        self._write(line)

    def close(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            # NFS may report a failed write here. The descriptor is closed all the same.
            with suppress(OSError):
                os.close(descriptor)

    def _is_as_written(self) -> bool:
        found = self.status()
        return found is not None and found.st_nlink > 0 and found.st_size == self.size

    def _write(self, line: Fields) -> None:
        self._unwritten = json.dumps(line, separators=(",", ":")).encode() + b"\n"
        self._flush()

    def _flush(self) -> None:
        assert self._descriptor is not None
        while self._unwritten:
            count = os.write(self._descriptor, self._unwritten)
            self._unwritten, self.size = self._unwritten[count:], self.size + count


def _is_standard_stream(descriptor: int) -> bool:
    """The job writes there too."""
    with suppress(OSError):
        return any(os.path.sameopenfile(descriptor, stream) for stream in (1, 2))
    return False


def _flatten(reading: Reading) -> Fields:
    fields = reading.subject._asdict() | {name: getattr(reading, name) for name in _READING_FIELDS}
    return {name: value for name, value in (fields | _flatten_details(reading.details)).items() if value is not None}


def _flatten_details(details: Details) -> Fields:
    fields = details._asdict()
    for usage in fields.pop("allocators"):
        fields |= {f"{usage.framework}_{name}": getattr(usage, name) for name in _ALLOCATOR_FIELDS}
    return fields


def _unflatten_details(fields: Fields) -> Details:
    figures: Fields = {
        name: _detail(value) for name, value in fields.items() if name not in _NOT_DETAILS and type(value) is int
    }
    allocators = tuple(
        AllocatorUsage(framework, **{name: figures.get(f"{framework}_{name}") for name in _ALLOCATOR_FIELDS})  # type: ignore[arg-type]
        for framework in FRAMEWORKS
        if f"{framework}_allocated" in figures
    )
    return Details(**{name: figures[name] for name in _PLAIN_DETAILS & figures.keys()}, allocators=allocators)


def _plain(result: ProbeResult) -> Fields:
    return {
        "runtime": result.runtime,
        "censuses": list(map(write_difference, result.heap_diffs)),
        "counted_at": result.snapshot_time,
        "has_probe": result.has_probe,
        "rose": result.host_growth,
    }


def _clue(fields: Fields) -> ProbeResult:
    runtime = None if fields["runtime"] is None else _text(fields["runtime"])
    return ProbeResult(
        runtime,
        tuple(map(read_difference, fields["censuses"][:_MOST_CENSUSES])),
        _number(fields["counted_at"]),
        fields["has_probe"] is True,
        _count(fields["rose"]),
    )


def _difference(old: Fields, new: Fields) -> Fields:
    if old == new:
        return {}
    return {name: value for name, value in new.items() if old.get(name) != value} | dict.fromkeys(
        old.keys() - new.keys()
    )


def is_recording(path: str) -> bool:
    with open(path, "rb") as file:
        return f'"{FORMAT}"'.encode() in file.readline(_HEADER_BYTES)


class Recording:
    """Reads one in a single pass, with memory that does not follow its length. Raises TraceError."""

    def __init__(self, file: TextIO) -> None:
        self._file = file
        self._number = 0
        self.origin: ClockOrigin | None = None
        self.header = self._read_header()
        self.truncated = False

    def samples(self) -> Iterator[Sample]:
        fields: dict[str, Fields] = {}
        readings: dict[str, Reading] = {}
        issues: tuple[SourceIssue, ...] = ()
        last_time, probed = -1.0, False
        while text := self._next_line():
            try:
                line = json.loads(text)
                time = _number(line["t"])
                if time <= last_time:
                    raise ValueError("its time is not after the last sample's")
                for key in line.get("gone", ()):
                    del fields[key], readings[key]
                for key, change in line.get("set", {}).items():
                    fields.setdefault(key, {}).update(change)
                    readings[key] = _revise(readings.get(key), change) or _unflatten(key, fields[key])
                issues = tuple(map(_issue, line["gaps"])) if "gaps" in line else issues
                probes = {key: _clue(entry) for key, entry in line.get("clues", {}).items()}
                probed = line.get("probed", probed) is True
            except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
                number = self._number
                if isinstance(error, json.JSONDecodeError) and not self._next_line():
                    self.truncated = True
                    return
                raise TraceError(f"line {number} is damaged: {_cause(error)}") from None
            last_time = time
            yield Sample(time, list(readings.values()), issues, probes, probed)

    def _read_header(self) -> RecordingHeader:
        text = self._next_line()
        if not text:
            raise TraceError("it is empty")
        try:
            header = json.loads(text)
            known = header["format"] == FORMAT
        except (ValueError, LookupError, TypeError, RecursionError):
            known = False
        if not known:
            raise TraceError("it is not a recording made with --record")
        if header.get("version") != VERSION:
            version = printable(repr(header.get("version"))[:20])
            raise TraceError(f"its format version is {version}, and this memslope reads version {VERSION}")
        try:
            found = RecordingHeader(
                *(_number((RecordingHeader._field_defaults | header)[name]) for name in RecordingHeader._fields)
            )
        except (ValueError, LookupError) as error:
            raise TraceError(f"its header is damaged: {_cause(error)}") from None
        if found.sustain < 0.001:
            raise TraceError("its header is damaged: the sustain is zero")
        boot, uptime = header.get("boot"), header.get("uptime")
        if type(boot) is str and type(uptime) is float and abs(uptime) < _LARGEST:
            self.origin = ClockOrigin(boot, uptime)
        return found

    def _next_line(self) -> str:
        """The next that is not blank, or nothing at the end."""
        while text := self._file.readline(MAX_LINE_BYTES + 1):
            self._number += 1
            if len(text) > MAX_LINE_BYTES:
                raise TraceError(f"line {self._number} is longer than {MAX_LINE_BYTES // 2**20} MiB")
            # A machine that loses power can leave zeros at the end of a file.
            if text := text.strip(" \t\r\n\0"):
                return text
        return ""


def _cause(error: Exception) -> str:
    if isinstance(error, KeyError):
        return f"{printable(str(error)[:NAME_LIMIT])} is missing"
    plain = type(error) in (ValueError, MessageError)
    return printable(str(error)[:200]) if plain else "it is not the JSON of a sample"


def _revise(old: Reading | None, change: Fields) -> Reading | None:
    """The quick way for the usual line, in which only sizes change."""
    if old is None or not _QUICK_FIELDS.issuperset(change):
        return None
    if not all(type(value) is int and 0 <= value < _LARGEST for value in change.values()):
        return None
    details = dict(change)
    size, occupied = details.pop("bytes", old.bytes), details.pop("occupied", old.occupied)
    return old._replace(bytes=size, details=old.details._replace(**details), occupied=occupied)


def _unflatten(key: str, fields: Fields) -> Reading:
    def optional(name: str, convert: Any) -> Any:
        return None if fields.get(name) is None else convert(fields[name])

    subject = Subject(
        Scope(fields["scope"]),
        Resource(fields["resource"]),
        _text(fields["name"]),
        optional("pid", _count),
        optional("role", Role),
        optional("rank", _count),
        *(optional(name, _text) for name in ("container", "gpu", "group", "uuid")),
    )
    return Reading(
        key,
        subject,
        _count(fields["bytes"]),
        _unflatten_details(fields),
        optional("part_of", str),
        optional("member_of", str),
        optional("limit", _count),
        optional("occupied", _count),
        optional("basis", _text),
        bool(fields.get("own", True)),
        _count(fields.get("doubtful", 0)),
        bool(fields.get("stale")),
    )


def _detail(value: int) -> int:
    """One that is the difference of two kernel counters can be negative."""
    _number(abs(value))
    return value


def _issue(fields: Fields) -> SourceIssue:
    source, reason, message, fix = (
        printable(str(fields[name])[:1000]) for name in ("source", "reason", "message", "fix")
    )
    return SourceIssue(source, Reason(reason), Severity(fields["severity"]), message, fix)


def _text(value: Any) -> str:
    return printable(str(value)[: 2 * NAME_LIMIT])


def _number(value: Any) -> float:
    if type(value) not in (int, float) or not 0 <= value < _LARGEST:
        raise ValueError(f"{str(value)[:40]!r} is not a size or a time")
    return float(value)


def _count(value: Any) -> int:
    _number(value)
    return int(value)
