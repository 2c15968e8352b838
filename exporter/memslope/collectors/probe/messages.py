"""The probe's answers, read strictly: known fields only, numbers within bounds, and names cut down to plain words."""

import json
import re
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from memslope.model.heap import ArraySummary, HeapDiff, HolderGrowth
from memslope.model.samples import FRAMEWORKS

VERSION = 1
MAX_BYTES = 32768
_MOST_POOLS, _MOST_GAINS, _MOST_SIDES = 16, 8, 8
_LARGEST = 2**53
_NAME_LIMIT = 80
_NOT_OF_A_NAME = re.compile(r"[^\w.:()\[\]]")

T = TypeVar("T")


class MessageError(ValueError):
    pass


class Pool(NamedTuple):
    """One framework's allocator on one device."""

    framework: str
    gpu: int | None
    """As the process numbers them. None for host memory."""
    allocated: int
    reserved: int | None = None
    retries: int | None = None
    limit: int | None = None
    """Of a pool that cannot take the whole device."""
    total: int | None = None
    uuid: str | None = None


class Answer(NamedTuple):
    pools: tuple[Pool, ...]
    counted: bool
    """A census was taken."""
    difference: HeapDiff | None


def read_answer(data: bytes) -> Answer:
    """Raises MessageError."""
    if len(data) > MAX_BYTES:
        raise MessageError(f"it is longer than {MAX_BYTES // 1024} KiB")
    try:
        answer = json.loads(data)
        if answer["version"] != VERSION:
            raise MessageError("it is of another version")
        census = answer.get("census")
        difference = read_difference(census) if census and "gains" in census else None
        return Answer(_several(_pool, answer["pools"], _MOST_POOLS), census is not None, difference)
    except MessageError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise MessageError("it is not the JSON of an answer") from None


def read_difference(fields: Any) -> HeapDiff:
    """Raises ValueError, LookupError, TypeError and AttributeError."""
    seconds, heap = _number(fields["seconds"]), fields.get("heap")
    if seconds < 0.001:
        raise MessageError("no time lies between its censuses")
    instances = {name(key): _count(count) for key, count in list(fields["instances"].items())[:_MOST_GAINS]}
    return HeapDiff(
        seconds,
        fields["whole"] is True,
        fields["collecting"] is not False,
        int(_number(fields["blocks"])),
        None if heap is None else (_number(heap[0]), _number(heap[1])),
        _several(_gain, fields["gains"], _MOST_GAINS),
        _optional(_gain, fields.get("garbage")),
        instances,
    )


def write_difference(difference: HeapDiff) -> dict[str, Any]:
    def plain(gain: HolderGrowth) -> dict[str, Any]:
        return gain._asdict() | {"arrays": gain.arrays and gain.arrays._asdict()}

    garbage = difference.garbage and plain(difference.garbage)
    return difference._asdict() | {"gains": list(map(plain, difference.gains)), "garbage": garbage}


def name(value: Any) -> str:
    if type(value) is not str or not value:
        raise MessageError("a name is not text")
    return _NOT_OF_A_NAME.sub("?", value[:_NAME_LIMIT])


def _pool(fields: Any) -> Pool:
    gpu, uuid = _optional(_count, fields["gpu"]), fields.get("uuid")
    if fields["framework"] not in FRAMEWORKS or (gpu or 0) > 255:
        raise MessageError("it names an unknown framework or device")
    counts = (_optional(_count, fields.get(key)) for key in ("reserved", "retries", "limit", "total"))
    match = re.fullmatch(r"(?:GPU-|MIG-)?([0-9a-f-]{8,40})", uuid) if uuid else None
    return Pool(fields["framework"], gpu, _count(fields["allocated"]), *counts, match and match[1])  # type: ignore[arg-type, call-arg]


def _gain(fields: Any) -> HolderGrowth:
    count, host, gpu, in_tensors = (_count(fields[key]) for key in ("count", "host", "gpu", "in_tensors"))
    holder, holder_type = (_optional(name, fields.get(key)) for key in ("holder", "holder_type"))
    arrays = _optional(_arrays, fields.get("arrays"))
    return HolderGrowth(
        name(fields["type"]),
        count,
        host,
        gpu,
        in_tensors,
        fields["opaque"] is not False,
        arrays,
        holder,
        holder_type,
        fields.get("bounded") is True,
    )


def _arrays(fields: Any) -> ArraySummary:
    shape = None if fields["shape"] is None else _several(_count, fields["shape"], _MOST_SIDES)
    sort, device, dtype = (name(fields[key]) for key in ("type", "device", "dtype"))
    return ArraySummary(sort, _count(fields["count"]), device, dtype, shape, _optional(name, fields["grad_fn"]))


def _several(read: Callable[[Any], T], values: Any, most: int) -> tuple[T, ...]:
    if type(values) is not list:
        raise MessageError("a list is not one")
    return tuple(map(read, values[:most]))


def _optional(read: Callable[[Any], T], value: Any) -> T | None:
    return None if value is None else read(value)


def _number(value: Any) -> float:
    if type(value) not in (int, float) or not -_LARGEST < value < _LARGEST:
        raise MessageError("a number is out of range")
    return float(value)


def _count(value: Any) -> int:
    if _number(value) < 0:
        raise MessageError("a size is negative")
    return int(value)
