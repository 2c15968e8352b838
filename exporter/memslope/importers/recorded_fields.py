"""The parts of a sample as a recording has them: readings, probe results, progress, the schedule and issues.

The keys are a stored format, which docs/formats.md describes. A field of the model is recorded only once it is listed
here, and a field that is renamed there needs a translation here. Decoding ignores unknown keys, which a later release
may have written, and raises one of DECODING_ERRORS for anything else that is wrong.
"""

from collections.abc import Callable
from operator import attrgetter
from typing import Any

from memslope.collectors.probe.inspections import read_inspection, read_refusal, to_json, write_inspection
from memslope.detector.detector import GrowthStart
from memslope.model.issues import Reason, Severity, SourceIssue
from memslope.model.samples import (
    AllocatorUsage,
    Details,
    ProbeResult,
    Progress,
    Reading,
    Resource,
    Role,
    Schedule,
    Scope,
    Subject,
)
from memslope.text import NAME_LIMIT, printable

DECODING_ERRORS = (ValueError, LookupError, TypeError, AttributeError, RecursionError)
MAX_NUMBER = 2**63
_MAX_INSPECTIONS = 16
_INSPECTION_KEYS = {"censuses": "diffs", "counted_at": "time", "rose": "growth"}

Fields = dict[str, Any]
_Parsers = dict[str, Callable[[Any], Any]]


def parse_number(value: Any) -> float:
    if type(value) not in (int, float) or not 0 <= value < MAX_NUMBER:
        raise ValueError(f"{str(value)[:40]!r} is not a size or a time")
    return float(value)


def _count(value: Any) -> int:
    parse_number(value)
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
_REASONS: Fields = {str(reason): reason for reason in Reason}

# A long recording has millions of changes, nearly all to a few counts, so those are made and applied by position.
_FLAT_KEYS = (*_READING, *_DETAILS)
_reading_values, _detail_values = attrgetter(*_READING), attrgetter(*_DETAILS)
_READING_POSITIONS = {key: Reading._fields.index(key) for key in ("bytes", "occupied", "doubtful")}
_DETAILS_POSITION = Reading._fields.index("details")
_DETAIL_POSITIONS = {key: Details._fields.index(key) for key in _DETAILS}
_ALLOCATOR_POSITIONS = {
    framework: {key: AllocatorUsage._fields.index(name) for name, key in keys.items()}
    for framework, keys in _ALLOCATORS.items()
}


def encode_change(old: Reading | None, new: Reading) -> Fields:
    """The fields of a series that differ from its `old` reading, with None for those that are gone."""
    if old is None:
        return _encode_reading(new)
    if old.subject != new.subject:
        return _changed_fields(_encode_reading(old), _encode_reading(new))
    before, after = (
        _reading_values(old) + _detail_values(old.details),
        _reading_values(new) + _detail_values(new.details),
    )
    change = {key: value for key, was, value in zip(_FLAT_KEYS, before, after, strict=True) if value != was}
    if old.details.allocators != new.details.allocators:
        change |= _changed_fields(_encode_allocators(old.details), _encode_allocators(new.details))
    return change


def _changed_fields(old: Fields, new: Fields) -> Fields:
    return {key: new.get(key) for key in new | old if new.get(key) != old.get(key)}


def _encode_reading(reading: Reading) -> Fields:
    parts = (reading.subject, _SUBJECT), (reading, _READING), (reading.details, _DETAILS)
    fields = {key: value for record, keys in parts for key in keys if (value := getattr(record, key)) is not None}
    return fields | _encode_allocators(reading.details)


def _encode_allocators(details: Details) -> Fields:
    return {
        key: value
        for usage in details.allocators
        for name, key in _ALLOCATORS[usage.framework].items()
        if (value := getattr(usage, name)) is not None
    }


def apply_change(key: str, old: Reading | None, change: Fields) -> Reading:
    """The reading of a series after one line's `change` to it."""
    if old and (new := _with_counts(old, change)):
        return new
    fields = _encode_reading(old) | change if old else change
    # A detail that is the difference of two kernel counters can be negative.
    counts = {name: int(n) for name, n in fields.items() if type(n) in (int, float) and abs(n) < MAX_NUMBER}
    allocators = [
        AllocatorUsage._make([framework, *map(counts.get, keys.values())])
        for framework, keys in _ALLOCATORS.items()
        if keys["allocated"] in counts
    ]
    details = Details._make([*map(counts.get, _DETAILS), tuple(allocators)])
    return Reading(key, Subject(**_parse(fields, _SUBJECT)), details=details, **_parse(fields, _READING))


def _with_counts(old: Reading, change: Fields) -> Reading | None:
    """The new reading if only plain counts have changed, or else None."""
    reading: list[Any] = [*old]
    details: list[Any] = [*old.details]
    for name, value in change.items():
        if type(value) is not int or not 0 <= value < MAX_NUMBER:
            return None
        if name in _DETAIL_POSITIONS:
            details[_DETAIL_POSITIONS[name]] = value
        elif name in _READING_POSITIONS:
            reading[_READING_POSITIONS[name]] = value
        elif len(details[-1]) == 1 and (position := _ALLOCATOR_POSITIONS[details[-1][0].framework].get(name)):
            usage = [*details[-1][0]]
            usage[position] = value
            details[-1] = (AllocatorUsage._make(usage),)
        else:
            return None
    reading[_DETAILS_POSITION] = tuple.__new__(Details, details)
    return tuple.__new__(Reading, reading)


def _parse(fields: Fields, parsers: _Parsers) -> Fields:
    present = [key for key in parsers if key in _REQUIRED or fields.get(key) is not None]
    return {key: parsers[key](fields[key]) for key in present}


def encode_probe(result: ProbeResult) -> Fields:
    """The latest inspection is spread over three keys, as in release 0.1.0, and `inspection` has the rest of it."""
    *earlier, latest = list(map(write_inspection, result.inspections)) or [{"diffs": [], "time": 0.0, "growth": 0}]
    fields: Fields = {"runtime": result.runtime, "has_probe": result.has_probe}
    fields |= {key: latest.pop(field) for key, field in _INSPECTION_KEYS.items()}
    later = {"inspection": latest if latest.get("has_paths") else None, "earlier": earlier or None}
    later |= {"refusal": to_json(result.refusal)}
    return fields | {
        key: value for key, value in (*later.items(), ("has_tensors", result.has_tensors)) if value is not None
    }


def decode_probe(fields: Fields) -> ProbeResult:
    latest = fields.get("inspection", {"has_paths": False}) | {to: fields[key] for key, to in _INSPECTION_KEYS.items()}
    stored = [*fields.get("earlier", [])[-_MAX_INSPECTIONS:], latest] if latest["diffs"] else []
    return ProbeResult(
        runtime=None if fields["runtime"] is None else _text(fields["runtime"]),
        has_probe=fields["has_probe"] is True,
        inspections=tuple(read_inspection(each, parse_number(each["time"])) for each in stored),
        refusal=None if fields.get("refusal") is None else read_refusal(fields["refusal"]),
        has_tensors=None if fields.get("has_tensors") is None else fields["has_tensors"] is True,
    )


def decode_progress(fields: Fields | None) -> Progress | None:
    if fields is None:
        return None
    return Progress(_count(fields["step"]), None if fields["total"] is None else _count(fields["total"]))


def decode_schedule(fields: Fields) -> Schedule:
    started, deadline = fields["started"], fields["deadline"]
    parse_number(abs(started))
    return Schedule(started, parse_number(fields["warmup"]), None if deadline is None else parse_number(deadline))


def encode_growth_start(start: GrowthStart) -> Fields:
    return {"t": start.time, "bytes": round(start.size), "onset": start.onset, "as_of": start.as_of}


def decode_growth_start(fields: Fields) -> GrowthStart:
    time, size, onset = fields["t"], fields["bytes"], fields["onset"]
    for fitted in (time, size, onset or 0):
        parse_number(abs(fitted))  # They come from a line, which may pass a little below zero.
    return GrowthStart(time, size, onset, parse_number(fields["as_of"]))


def encode_issue(issue: SourceIssue) -> Fields:
    return {key: getattr(issue, key) for key in ("source", "reason", "severity", "message", "fix")}


def decode_issue(fields: Fields) -> SourceIssue:
    """A reason that this release does not know stays a plain string, so that reports still show it."""
    source, reason, message, fix = (_text(fields[key], 1000) for key in ("source", "reason", "message", "fix"))
    return SourceIssue(source, _REASONS.get(reason, reason), Severity(fields["severity"]), message, fix)
