"""The keys of recording version 1, and the conversion of a sample's records to them and back.

These keys are a stored format. A field of the model is recorded only once it is listed here, and a field that is
renamed there needs a translation here. Decoding ignores unknown keys, which a later release may have written.
"""

from collections.abc import Callable
from typing import Any

from memslope.collectors.probe.messages import read_difference, write_difference
from memslope.model.issues import Reason, Severity, SourceIssue
from memslope.model.samples import AllocatorUsage, Details, ProbeResult, Reading, Resource, Role, Scope, Subject
from memslope.text import NAME_LIMIT, printable

MAX_NUMBER = 2**63
_MAX_HEAP_DIFFS = 8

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
_DETAILS += ("resident_shared", "faults", "oom_kills", "started", "unexplained")
_ALLOCATORS = {
    framework: {name: f"{framework}_{name}" for name in ("allocated", "reserved", "retries", "limit")}
    for framework in ("pytorch", "jax", "tensorflow")
}
_REQUIRED = frozenset({"scope", "resource", "name", "bytes"})
_RARELY_CHANGED = frozenset({*_SUBJECT, *_READING}) - {"bytes", "occupied"}
_REASONS: Fields = {str(reason): reason for reason in Reason}


def encode_reading(reading: Reading) -> Fields:
    parts = (reading.subject, _SUBJECT), (reading, _READING), (reading.details, _DETAILS)
    fields = {key: value for record, keys in parts for key in keys if (value := getattr(record, key)) is not None}
    for usage in reading.details.allocators:
        keys = _ALLOCATORS[usage.framework]
        fields |= {key: value for name, key in keys.items() if (value := getattr(usage, name)) is not None}
    return fields


def decode_reading(key: str, fields: Fields, change: Fields, previous: Reading | None) -> Reading:
    """Apply one line's `change` to the stored `fields` of a series, and return its new reading."""
    fields.update(change)
    only_counts = all(type(value) is int and 0 <= value < MAX_NUMBER for value in change.values())
    if previous and only_counts and _RARELY_CHANGED.isdisjoint(change):  # The fast path, for most lines.
        size, occupied = change.get("bytes", previous.bytes), change.get("occupied", previous.occupied)
        return previous._replace(bytes=size, occupied=occupied, details=_decode_details(fields))
    for name in change.keys() - _SUBJECT.keys() - _READING.keys():
        if type(fields[name]) is int:
            parse_number(abs(fields[name]))  # A detail that is the difference of two kernel counters can be negative.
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


def encode_probe(result: ProbeResult) -> Fields:
    return {
        "runtime": result.runtime,
        "censuses": list(map(write_difference, result.heap_diffs)),
        "counted_at": result.snapshot_time,
        "has_probe": result.has_probe,
        "rose": result.host_growth,
    }


def decode_probe(fields: Fields) -> ProbeResult:
    return ProbeResult(
        runtime=None if fields["runtime"] is None else _text(fields["runtime"]),
        heap_diffs=tuple(map(read_difference, fields["censuses"][:_MAX_HEAP_DIFFS])),
        snapshot_time=parse_number(fields["counted_at"]),
        has_probe=fields["has_probe"] is True,
        host_growth=_count(fields["rose"]),
    )


def encode_issue(issue: SourceIssue) -> Fields:
    return {key: getattr(issue, key) for key in ("source", "reason", "severity", "message", "fix")}


def decode_issue(fields: Fields) -> SourceIssue:
    """A reason that this release does not know stays a plain string, so that reports still show it."""
    source, reason, message, fix = (_text(fields[key], 1000) for key in ("source", "reason", "message", "fix"))
    return SourceIssue(source, _REASONS.get(reason, reason), Severity(fields["severity"]), message, fix)
