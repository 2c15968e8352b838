"""Writes and reads memslope's own recordings: a header, then a line of JSON per sample. See docs/formats.md.

A line holds only what changed. It goes out in one write, so a kill can cut only the last line, which is then ignored.
The keys are a stored format. A field of the model is recorded only once it is listed here, and a field that is
renamed there needs a translation here. Decoding ignores unknown keys, which a later release may have written.
"""

import json
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple, TextIO

from memslope import __version__
from memslope.collectors.probe.fields import MessageError
from memslope.collectors.probe.inspections import read_inspection, read_refusal, to_json, write_inspection
from memslope.detector.detector import GrowthStart
from memslope.importers.recorded_events import decode_events, encode_events
from memslope.importers.trace import TraceError
from memslope.model.events import NO_EVENTS
from memslope.model.issues import Reason, Severity, SourceIssue
from memslope.model.samples import (
    AllocatorUsage,
    Details,
    ProbeResult,
    Progress,
    Reading,
    Resource,
    Role,
    Sample,
    Schedule,
    Scope,
    Subject,
)
from memslope.text import NAME_LIMIT, printable, short_text

FORMAT, VERSION = "memslope-recording", 1
_MAX_HEADER_BYTES, _MAX_LINE_BYTES = 4096, 16 * 2**20
_HEADER_KEYS = ("started", "interval", "sustain", "expect_growth")
_MAX_NUMBER = 2**63
_MAX_INSPECTIONS = 16
_INSPECTION_KEYS = {"censuses": "diffs", "counted_at": "time", "rose": "growth"}

Fields = dict[str, Any]
_Parsers = dict[str, Callable[[Any], Any]]


class RecordingHeader(NamedTuple):
    """When a recording began, and the settings that it was made with."""

    started: float  # Unix time.
    interval: float
    sustain: float
    expect_growth: float = 0


class ClockOrigin(NamedTuple):
    """When the first sample was taken by the monotonic clock, which holds for one boot and cannot be set."""

    boot: str
    uptime: float


class Recorder:
    """Appends samples to a file that must be new or empty. Creating one raises OSError."""

    def __init__(
        self,
        path: str,
        header: RecordingHeader,
        origin: ClockOrigin | None = None,
        growth_starts: Mapping[str, GrowthStart] | None = None,
    ) -> None:
        self._descriptor: int | None = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
        self._last, self._last_series = Sample(0.0, []), dict[str, Fields]()
        self._unwritten, self.size = b"", 0
        fields = {key: getattr(header, key) for key in _HEADER_KEYS}
        fields |= {"boot": origin.boot, "uptime": origin.uptime, "keeps_gaps": True} if origin else {}
        if growth_starts:
            fields["growth_starts"] = {key: _encode_growth_start(start) for key, start in growth_starts.items()}
        try:
            self._write({"format": FORMAT, "version": VERSION, "memslope": __version__, **fields})
        except OSError:
            # Half a header would pass for someone else's file.
            with suppress(OSError):
                os.ftruncate(self._descriptor, 0)
            self.close()
            raise
        # A pipe has no size, and a file system over an object store may report a write only later.
        self._checkable = self._is_as_written() and not _is_standard_stream(self._descriptor)

    def status(self) -> os.stat_result | None:
        with suppress(OSError):
            return None if self._descriptor is None else os.fstat(self._descriptor)
        return None

    def is_intact(self) -> bool:
        """Whether nobody has removed or changed the file, after which new lines would be lost or unreadable."""
        return not self._checkable or self._is_as_written()

    def add(self, sample: Sample) -> None:
        """Record a sample. Raises OSError, and then drops samples until the failed line can be finished."""
        if self._descriptor is None:
            return
        self._flush()
        line: Fields = {"t": sample.time}
        if sample.events != NO_EVENTS:
            line["events"] = encode_events(sample.events)
        if sample.events_only:
            self._write(line | {"events_only": True})
            return
        series = {reading.key: _encode_reading(reading) for reading in sample.readings}
        if changed := [key for key, fields in series.items() if fields != self._last_series.get(key)]:
            line["set"] = {key: _changed_fields(self._last_series.get(key, {}), series[key]) for key in changed}
        if gone := [key for key in self._last_series if key not in series]:
            line["gone"] = gone
        if sample.issues != self._last.issues:
            line["gaps"] = list(map(_encode_issue, sample.issues))
        if changed := [key for key, result in sample.probes.items() if result != self._last.probes.get(key)]:
            line["clues"] = {key: _encode_probe(sample.probes[key]) for key in changed}
        if sample.probed != self._last.probed:
            line["probed"] = sample.probed
        if sample.progress != self._last.progress:
            line["progress"] = sample.progress and {"step": sample.progress.step, "total": sample.progress.total}
        if sample.schedule != self._last.schedule:
            line["schedule"] = {key: getattr(sample.schedule, key) for key in ("started", "warmup", "deadline")}
        self._last, self._last_series = sample, series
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
    """Whether this is standard output or error, to which the job writes too."""
    with suppress(OSError):
        return any(os.path.sameopenfile(descriptor, stream) for stream in (1, 2))
    return False


def _changed_fields(old: Fields, new: Fields) -> Fields:
    """The fields that differ, with None for those that are gone."""
    return {key: new.get(key) for key in new | old if new.get(key) != old.get(key)}


def is_recording(path: str) -> bool:
    with open(path, "rb") as file:
        return f'"{FORMAT}"'.encode() in file.readline(_MAX_HEADER_BYTES)


class Recording:
    """Reads a recording in one pass, in constant memory. Raises TraceError."""

    def __init__(self, file: TextIO) -> None:
        self._file, self._line_number = file, 0
        self.origin: ClockOrigin | None = None
        self.lacks_gaps = False  # It is an agent's state of release 0.1.0, which left them out.
        self.growth_starts: dict[str, GrowthStart] = {}
        self.header = self._read_header()
        self.truncated = False  # Whether `samples` found the last line cut off.

    def samples(self) -> Iterator[Sample]:
        fields: dict[str, Fields] = {}
        readings: dict[str, Reading] = {}
        issues: tuple[SourceIssue, ...] = ()
        last_time, probed, progress, schedule = -1.0, False, None, Schedule()
        while text := self._next_line():
            try:
                line = json.loads(text)
                time = _parse_number(line["t"])
                if time <= last_time:
                    raise ValueError("its time is not after the last sample's")
                for key in line.get("gone", ()):
                    del fields[key], readings[key]
                for key, change in line.get("set", {}).items():
                    readings[key] = _decode_reading(key, fields.setdefault(key, {}), change, readings.get(key))
                issues = tuple(map(_decode_issue, line["gaps"])) if "gaps" in line else issues
                probes = {key: _decode_probe(entry) for key, entry in line.get("clues", {}).items()}
                probed = line.get("probed", probed) is True
                progress = _decode_progress(line["progress"]) if "progress" in line else progress
                schedule = _decode_schedule(line["schedule"]) if "schedule" in line else schedule
                events = decode_events(line["events"]) if "events" in line else NO_EVENTS
            except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
                number = self._line_number
                if isinstance(error, json.JSONDecodeError) and not self._next_line():
                    self.truncated = True
                    return
                raise TraceError(f"line {number} is damaged: {_describe_damage(error)}") from None
            last_time = time
            if line.get("events_only") is True:
                yield Sample(time, [], events=events, events_only=True)
            else:
                found = list(readings.values())
                yield Sample(time, found, issues, probes, probed, progress=progress, schedule=schedule, events=events)

    def _read_header(self) -> RecordingHeader:
        if not (text := self._next_line()):
            raise TraceError("it is empty")
        try:
            header = json.loads(text)
        except (ValueError, RecursionError):
            header = None
        if not isinstance(header, dict) or header.get("format") != FORMAT:
            raise TraceError("it is not a recording made with --record")
        if header.get("version") != VERSION:
            version = printable(repr(header.get("version"))[:20])
            raise TraceError(f"its format version is {version}, and this memslope reads version {VERSION}")
        try:
            stored = {"expect_growth": 0} | header
            found = RecordingHeader(**{key: _parse_number(stored[key]) for key in _HEADER_KEYS})
        except (ValueError, LookupError) as error:
            raise TraceError(f"its header is damaged: {_describe_damage(error)}") from None
        if found.sustain < 0.001:
            raise TraceError("its header is damaged: `sustain` is zero")
        boot, uptime = header.get("boot"), header.get("uptime")
        if type(boot) is str and type(uptime) is float and abs(uptime) < _MAX_NUMBER:
            self.origin, self.lacks_gaps = ClockOrigin(boot, uptime), not header.get("keeps_gaps")
        # The samples are of use without these.
        with suppress(ValueError, LookupError, TypeError, AttributeError):
            self.growth_starts = {key: _decode_growth_start(each) for key, each in header["growth_starts"].items()}
        return found

    def _next_line(self) -> str:
        """The next line that is not blank, or "" at the end of the file."""
        while text := self._file.readline(_MAX_LINE_BYTES + 1):
            self._line_number += 1
            if len(text) > _MAX_LINE_BYTES:
                raise TraceError(f"line {self._line_number} is longer than {_MAX_LINE_BYTES // 2**20} MiB")
            # A machine that loses power can leave zeros at the end of a file.
            if text := text.strip(" \t\r\n\0"):
                return text
        return ""


def _describe_damage(error: Exception) -> str:
    if isinstance(error, KeyError):
        return f"{short_text(str(error))} is missing"
    plain = type(error) in (ValueError, MessageError)
    return printable(str(error)[:200]) if plain else "it is not the JSON of a sample"


def _parse_number(value: Any) -> float:
    if type(value) not in (int, float) or not 0 <= value < _MAX_NUMBER:
        raise ValueError(f"{str(value)[:40]!r} is not a size or a time")
    return float(value)


def _count(value: Any) -> int:
    _parse_number(value)
    return int(value)


def _text(value: Any, max_length: int = 2 * NAME_LIMIT) -> str:
    return printable(str(value)[:max_length])


# A series is stored flat. These are the keys of its Subject, its Reading, its Details and each AllocatorUsage.
_SUBJECT: _Parsers = {"scope": Scope, "resource": Resource, "name": _text, "pid": _count, "role": Role, "rank": _count}
_SUBJECT |= {"container": _text, "gpu": _text, "group": _text, "uuid": _text}
_READING: _Parsers = {"bytes": _count, "part_of": str, "member_of": str, "limit": _count, "occupied": _count}
_READING |= {"basis": _text, "own": bool, "doubtful": _count, "stale": bool}
_DETAILS: tuple[str, ...] = ("anonymous", "shared", "file", "swap", "kernel", "descriptors", "processes", "resident")
_DETAILS += (
    "resident_shared",
    "faults",
    "oom_kills",
    "started",
    "unexplained",
    "descriptor_limit",
    "peak",
    "own_limit",
)
_ALLOCATORS = {
    framework: {name: f"{framework}_{name}" for name in ("allocated", "reserved", "retries", "limit", "ooms", "peak")}
    for framework in ("pytorch", "jax", "tensorflow")
}
_REQUIRED = frozenset({"scope", "resource", "name", "bytes"})
_RARELY_CHANGED = frozenset({*_SUBJECT, *_READING}) - {"bytes", "occupied"}
_REASONS: Fields = {str(reason): reason for reason in Reason}


def _encode_reading(reading: Reading) -> Fields:
    parts = (reading.subject, _SUBJECT), (reading, _READING), (reading.details, _DETAILS)
    fields = {key: value for record, keys in parts for key in keys if (value := getattr(record, key)) is not None}
    for usage in reading.details.allocators:
        keys = _ALLOCATORS[usage.framework]
        fields |= {key: value for name, key in keys.items() if (value := getattr(usage, name)) is not None}
    return fields


def _decode_reading(key: str, fields: Fields, change: Fields, previous: Reading | None) -> Reading:
    """Apply one line's `change` to the stored `fields` of a series, and return its new reading."""
    fields.update(change)
    only_counts = all(type(value) is int and 0 <= value < _MAX_NUMBER for value in change.values())
    if previous and only_counts and _RARELY_CHANGED.isdisjoint(change):  # The fast path, for most lines.
        size, occupied = change.get("bytes", previous.bytes), change.get("occupied", previous.occupied)
        return previous._replace(bytes=size, occupied=occupied, details=_decode_details(fields))
    for name in change.keys() - _SUBJECT.keys() - _READING.keys():
        if type(fields[name]) is int:
            _parse_number(abs(fields[name]))  # A detail that is the difference of two kernel counters can be negative.
        else:
            del fields[name]
    subject = Subject(**_parse(fields, _SUBJECT))
    return Reading(key, subject, details=_decode_details(fields), **_parse(fields, _READING))


def _parse(fields: Fields, parsers: _Parsers) -> Fields:
    present = [key for key in parsers if key in _REQUIRED or fields.get(key) is not None]
    return {key: parsers[key](fields[key]) for key in present}


def _decode_details(fields: Fields) -> Details:
    # By position, as keywords would slow a replay down. The keys are listed in the order of the records' fields.
    allocators = [
        AllocatorUsage._make([framework, *map(fields.get, keys.values())])
        for framework, keys in _ALLOCATORS.items()
        if keys["allocated"] in fields
    ]
    return Details._make([*map(fields.get, _DETAILS), tuple(allocators)])


def _encode_probe(result: ProbeResult) -> Fields:
    """The latest inspection is spread over three keys, as in release 0.1.0, and `inspection` has the rest of it."""
    *earlier, latest = list(map(write_inspection, result.inspections)) or [{"diffs": [], "time": 0.0, "growth": 0}]
    fields: Fields = {"runtime": result.runtime, "has_probe": result.has_probe}
    fields |= {key: latest.pop(field) for key, field in _INSPECTION_KEYS.items()}
    later = {"inspection": latest if latest.get("has_paths") else None, "earlier": earlier or None}
    later |= {"refusal": to_json(result.refusal)}
    return fields | {
        key: value for key, value in (*later.items(), ("has_tensors", result.has_tensors)) if value is not None
    }


def _decode_probe(fields: Fields) -> ProbeResult:
    latest = fields.get("inspection", {"has_paths": False}) | {to: fields[key] for key, to in _INSPECTION_KEYS.items()}
    stored = [*fields.get("earlier", [])[-_MAX_INSPECTIONS:], latest] if latest["diffs"] else []
    return ProbeResult(
        runtime=None if fields["runtime"] is None else _text(fields["runtime"]),
        has_probe=fields["has_probe"] is True,
        inspections=tuple(read_inspection(each, _parse_number(each["time"])) for each in stored),
        refusal=None if fields.get("refusal") is None else read_refusal(fields["refusal"]),
        has_tensors=None if fields.get("has_tensors") is None else fields["has_tensors"] is True,
    )


def _decode_progress(fields: Fields | None) -> Progress | None:
    if fields is None:
        return None
    return Progress(_count(fields["step"]), None if fields["total"] is None else _count(fields["total"]))


def _decode_schedule(fields: Fields) -> Schedule:
    started, deadline = fields["started"], fields["deadline"]
    _parse_number(abs(started))
    return Schedule(started, _parse_number(fields["warmup"]), None if deadline is None else _parse_number(deadline))


def _encode_growth_start(start: GrowthStart) -> Fields:
    return {"t": start.time, "bytes": round(start.size), "onset": start.onset, "as_of": start.as_of}


def _decode_growth_start(fields: Fields) -> GrowthStart:
    time, size, onset = fields["t"], fields["bytes"], fields["onset"]
    for fitted in (time, size, onset or 0):
        _parse_number(abs(fitted))  # They come from a line, which may pass a little below zero.
    return GrowthStart(time, size, onset, _parse_number(fields["as_of"]))


def _encode_issue(issue: SourceIssue) -> Fields:
    return {key: getattr(issue, key) for key in ("source", "reason", "severity", "message", "fix")}


def _decode_issue(fields: Fields) -> SourceIssue:
    """A reason that this release does not know stays a plain string, so that reports still show it."""
    source, reason, message, fix = (_text(fields[key], 1000) for key in ("source", "reason", "message", "fix"))
    return SourceIssue(source, _REASONS.get(reason, reason), Severity(fields["severity"]), message, fix)
