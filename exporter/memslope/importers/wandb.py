"""Reads Weights & Biases system metrics, from wandb-events.jsonl or from a run's .wandb file."""

import json
import re
import struct
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib import import_module
from math import nan
from typing import Any, BinaryIO, TextIO

from memslope.importers.files import read_lines
from memslope.importers.trace import ImportedRun, Trace, TraceError, check_size, limit_from_percent, unix_seconds
from memslope.model.samples import Resource, Scope, Subject
from memslope.units import MIB

_RSS, _RSS_PERCENT, AVAILABLE = "proc.memory.rssMB", "proc.memory.percent", "proc.memory.availableMB"
_MACHINE_PERCENT = ("memory", "memory_percent")  # Its old and its new name.
# gpu.N.memory is the share of time spent on memory access, not an amount.
_ON_GPU = r"gpu\.(?:process\.)?\d{1,4}\.memoryAllocated(?:Bytes)?"
_MEMORY_METRIC = re.compile(rf"(system[./])?({_RSS}|{_RSS_PERCENT}|{AVAILABLE}|{_ON_GPU}|memory_percent|memory)")
_UNEXPLAINED_PERCENT = 2.0
_PROCESS = Subject(Scope.PROCESS, Resource.HOST, "process")
_STEP_KEYS = ("trainer/global_step", "train/global_step", "global_step", "_step")  # `_step` counts calls of log().
_FILE_HEADER_BYTES, _BLOCK_BYTES = 7, 32768
_CHUNK = struct.Struct("<IHB")
_WHOLE, _FIRST, _LAST = 1, 2, 4
_MAX_RECORD_BYTES = 64 * MIB
_NOT_AN_EVENT = (ValueError, LookupError, TypeError, OverflowError, RecursionError)

Event = tuple[float, dict[str, Any]]  # A time, and the value of each metric at that time.


def read_wandb_lines(file: TextIO) -> ImportedRun:
    damaged: list[int] = []

    def events() -> Iterator[Event]:
        for number, line in enumerate(read_lines(file), 1):
            try:
                if line.strip():
                    yield _parse_event(json.loads(line))
            except _NOT_AN_EVENT:
                damaged.append(number)

    traces = _collect_traces(events())
    notes = [f"damaged or cut-off lines left out: {len(damaged)}, first line {damaged[0]}"] if damaged else []
    return ImportedRun(traces, notes)


def read_wandb_list(file: TextIO) -> ImportedRun:
    """Read events from one JSON list, which is how the API's history is saved."""
    try:
        return ImportedRun(_collect_traces(map(_parse_event, json.load(file))), [])
    except _NOT_AN_EVENT:
        raise TraceError("its JSON is damaged, or is not a list of events with a _timestamp") from None


def _parse_event(fields: Any) -> Event:
    return unix_seconds(fields["_timestamp"]) if "_timestamp" in fields else float(fields["_runtime"]), dict(fields)


def read_wandb_binary(file: BinaryIO) -> ImportedRun:
    try:
        record_type = import_module("wandb.proto.wandb_internal_pb2").Record
        undecodable = import_module("google.protobuf.message").DecodeError
    except ImportError:
        raise TraceError("a .wandb file needs the wandb package: install memslope with its [wandb] extra") from None
    notes: list[str] = []

    def events() -> Iterator[Event]:
        for data in _records(file, notes):
            try:
                record = record_type.FromString(data)
            except undecodable:
                notes.append("a record in it is damaged, and it is read up to there")
                return
            if record.HasField("stats"):
                stamp = record.stats.timestamp
                yield stamp.seconds + stamp.nanos / 1e9, {item.key: item.value_json for item in record.stats.item}
            elif record.HasField("history"):
                logged = {item.key or "/".join(item.nested_key): item.value_json for item in record.history.item}
                yield nan, {key: float(logged[key]) for key in _STEP_KEYS if logged.get(key, "").isdecimal()}

    return ImportedRun(_collect_traces(events(), prefixed=False), notes)


def _records(file: BinaryIO, notes: list[str]) -> Iterator[bytes]:
    """The records of a file in LevelDB's log format: blocks of checksummed chunks. A record may span several."""
    record, offset = bytearray(), _FILE_HEADER_BYTES
    while block := file.read(_BLOCK_BYTES):
        while offset + _CHUNK.size <= len(block) and any(block[offset : offset + _CHUNK.size]):
            checksum, length, kind = _CHUNK.unpack_from(block, offset)
            data = block[offset + _CHUNK.size : offset + _CHUNK.size + length]
            if zlib.crc32(data, zlib.crc32(bytes([kind]))) != checksum or len(record) > _MAX_RECORD_BYTES:
                position = file.tell() - len(block) + offset
                notes.append(f"it is cut off or damaged at byte {position:,}, and is read up to there")
                return
            record = (bytearray() if kind in (_WHOLE, _FIRST) else record) + data
            if kind in (_WHOLE, _LAST):
                yield bytes(record)
                record = bytearray()
            offset += _CHUNK.size + length
        offset = 0
    if record:
        notes.append("its last record is cut off, and is left out")


def _collect_traces(events: Iterable[Event], *, prefixed: bool = True) -> list[Trace]:
    found: dict[str, Trace] = {}
    count = 0
    step_key, step = None, nan
    for time, values in events:
        # Metrics and steps may be in different events. All steps must be of one counter.
        step_key = step_key or next((key for key in _STEP_KEYS if type(values.get(key)) in (int, float)), None)
        if step_key and type(values.get(step_key)) in (int, float):
            step = values[step_key]
        for key, value in values.items():
            if "mory" in key and (metric := system_metric(key, prefixed)):  # The first test is only for speed.
                if metric not in found:
                    found[metric] = Trace(_PROCESS)
                with suppress(TypeError, ValueError, OverflowError):
                    found[metric].add(time, float(value), step)
                    count += 1
        check_size(len(found), count)
    traces = memory_in_use({key: trace for key, trace in found.items() if trace.values})
    if not traces:
        raise TraceError("it has no memory metrics. They are in wandb-events.jsonl, or in the run's .wandb file")
    return traces


def system_metric(name: str, prefixed: bool = True) -> str | None:
    """The key of a system metric of memory. Where those are `prefixed`, a bare `memory` is the job's own metric."""
    match = _MEMORY_METRIC.fullmatch(name)
    return match[2] if match and (match[1] or not prefixed or match[2] not in _MACHINE_PERCENT) else None


def memory_in_use(found: dict[str, Trace]) -> list[Trace]:
    """Give one run's system metrics their subjects, units and limits, and return those that are worth analyzing."""
    for key, trace in found.items():
        trace.subject, trace.percent = _subject(key), not key.endswith(("MB", "Bytes"))
        trace.scale(MIB if key.endswith("MB") else 1)
    used = {key: trace for key, trace in found.items() if key != AVAILABLE}
    if _RSS in found:
        used.pop(_RSS_PERCENT, None)
        if AVAILABLE in found:
            # It could grow by what the machine had left. Each such sum is a lower bound on that.
            found[_RSS].limit = round(max(map(sum, zip(found[_RSS].values, found[AVAILABLE].values, strict=False))))
        # The RSS may be the main process's alone, and a leak in its workers then shows only in the machine's memory.
        explained = found[_RSS_PERCENT].rise() if _RSS_PERCENT in found else 0
        for key in _MACHINE_PERCENT:
            if key in found and found[key].rise() < explained + _UNEXPLAINED_PERCENT:
                del used[key]
    for key in found:
        if key.endswith("Bytes") and (share := used.pop(key.removesuffix("Bytes"), None)):
            found[key].limit = limit_from_percent(max(found[key].values), max(share.values))
    # gpu.process.N repeats gpu.N for the GPUs that the job uses.
    return [trace for key, trace in used.items() if ".process." not in key or key.replace(".process", "") not in found]


def _subject(key: str) -> Subject:
    if key.startswith("gpu."):
        index = key.split(".")[-2]
        return Subject(Scope.DEVICE, Resource.GPU, f"GPU {index}", gpu=index)
    return Subject(Scope.CONTAINER, Resource.HOST, "machine") if key in _MACHINE_PERCENT else _PROCESS
