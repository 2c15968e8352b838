"""Reads and writes what a probe has found, as probes send it and as recordings store it.

Damaged fields raise ValueError, LookupError, TypeError or AttributeError.
"""

import re
from typing import Any

from memslope.collectors.probe.fields import MessageError, count, list_of, name, number, optional
from memslope.model.heap import (
    Activity,
    ArraySummary,
    HeapDiff,
    HolderGrowth,
    Inspection,
    Location,
    PileUp,
    Refusal,
    RefusalReason,
)
from memslope.model.samples import FRAMEWORKS

_MAX_HOLDERS, _MAX_DIMENSIONS, _MAX_DIFFS = 8, 8, 8
_LEFT_OUT_IF_EMPTY = frozenset({"role", "location", "in_views", "in_shared", "handles", "in_threads"})
_MAX_FILE_LENGTH = 300
_UNSAFE_IN_FILE = re.compile(r"[^\w./<>@+=,:~ -]")
_REASONS = {str(reason): reason for reason in RefusalReason}


def read_inspection(fields: Any, time: float) -> Inspection:
    """`time` is that of its last snapshot, by the agent's clock."""
    diffs = list_of(read_difference, fields["diffs"], _MAX_DIFFS)
    if not diffs:
        raise MessageError("an inspection has no snapshots")
    return Inspection(
        diffs,
        time,
        host_growth=count(fields["growth"]),
        has_paths=fields.get("has_paths") is not False,
        uneven=count(fields.get("uneven", 0)),
        pile_up=optional(_pile_up, fields.get("pile_up")),
        compilations=optional(_activity, fields.get("compilations")),
        profiler=optional(_activity, fields.get("profiler")),
        descriptors=optional(_activity, fields.get("descriptors")),
        host_line=optional(read_location, fields.get("host_line")),
        gpu_line=optional(read_location, fields.get("gpu_line")),
    )


def write_inspection(inspection: Inspection) -> dict[str, Any]:
    fields: dict[str, Any] = to_json(inspection)
    fields["growth"] = fields.pop("host_growth")
    return fields


def read_refusal(fields: Any) -> Refusal:
    """A reason that only a later release knows is read as a failure."""
    reason = _REASONS.get(fields["reason"], RefusalReason.FAILED)
    pause, max_pause = (optional(number, fields.get(key)) for key in ("pause", "max_pause"))
    return Refusal(reason, pause, max_pause, optional(name, fields.get("error")))


def read_difference(fields: Any) -> HeapDiff:
    seconds, heap = number(fields["seconds"]), fields.get("heap")
    if seconds < 0.001:
        raise MessageError("no time passed between its heap snapshots")
    instances = {name(key): count(added) for key, added in list(fields["instances"].items())[:_MAX_HOLDERS]}
    return HeapDiff(
        seconds=seconds,
        whole=fields["whole"] is True,
        collecting=fields["collecting"] is not False,
        blocks=int(number(fields["blocks"])),
        heap=None if heap is None else (number(heap[0]), number(heap[1])),
        gains=list_of(_holder_growth, fields["gains"], _MAX_HOLDERS),
        garbage=optional(_holder_growth, fields.get("garbage")),
        instances=instances,
    )


def to_json(record: Any) -> Any:
    """A record as JSON data, with an object for each named tuple in it."""
    if not isinstance(record, tuple):
        return record
    if hasattr(record, "_asdict"):
        return {
            key: to_json(value) for key, value in record._asdict().items() if value or key not in _LEFT_OUT_IF_EMPTY
        }
    return list(map(to_json, record))


def _holder_growth(fields: Any) -> HolderGrowth:
    return HolderGrowth(
        type=name(fields["type"]),
        count=count(fields["count"]),
        host=count(fields["host"]),
        gpu=count(fields["gpu"]),
        in_tensors=count(fields["in_tensors"]),
        opaque=fields["opaque"] is not False,
        arrays=optional(_arrays, fields.get("arrays")),
        holder=optional(name, fields.get("holder")),
        holder_type=optional(name, fields.get("holder_type")),
        bounded=fields.get("bounded") is True,
        role=optional(name, fields.get("role")),
        location=optional(read_location, fields.get("location")),
        in_views=count(fields.get("in_views", 0)),
        in_shared=count(fields.get("in_shared", 0)),
        handles=count(fields.get("handles", 0)),
        in_threads=fields.get("in_threads") is True,
    )


def _arrays(fields: Any) -> ArraySummary:
    shape = None if fields["shape"] is None else list_of(count, fields["shape"], _MAX_DIMENSIONS)
    array_type, device, dtype = (name(fields[key]) for key in ("type", "device", "dtype"))
    return ArraySummary(array_type, count(fields["count"]), device, dtype, shape, optional(name, fields["grad_fn"]))


def read_location(fields: Any) -> Location:
    file, function = (_file_name(fields[key]) for key in ("file", "function"))
    return Location(file, count(fields["line"]), function[:80])


def _file_name(value: Any) -> str:
    if type(value) is not str or not value:
        raise MessageError("a file's name is not text")
    return _UNSAFE_IN_FILE.sub("?", value[-_MAX_FILE_LENGTH:])


def _pile_up(fields: Any) -> PileUp:
    unit, function = "tasks" if fields["unit"] == "tasks" else "threads", optional(name, fields["function"])
    location = optional(read_location, fields.get("location"))
    return PileUp(unit, function, count(fields["count"]), count(fields["added"]), location)


def _activity(fields: Any) -> Activity:
    framework = fields.get("framework")
    location = optional(read_location, fields.get("location"))
    return Activity(framework if framework in FRAMEWORKS else None, count(fields.get("count", 0)), location)
