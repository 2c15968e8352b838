"""Strict parsing of the allocation error that a probe tells of."""

from typing import Any, NamedTuple

from memslope.collectors.probe.fields import count, gpu_uuid, name, optional
from memslope.collectors.probe.inspections import read_location
from memslope.model.events import AllocationError, DeathKind

_KINDS = (DeathKind.GPU_OOM, DeathKind.SHM_FULL, DeathKind.TOO_MANY_FILES)
_SIZES = ("requested", "allocated", "reserved", "free", "capacity")


class ErrorReport(NamedTuple):
    """An error in the terms of the process that tells of it."""

    error: AllocationError | None  # Without its process and its GPU. None if an ordinary exception has ended it.
    framework: str | None = None
    gpu: int | None = None  # As the process numbers its GPUs.
    uuid: str | None = None
    pid: int | None = None  # Of the child that had the error, if it is not the process's own.


def read_error(fields: Any) -> ErrorReport | None:
    """None if it is of a kind that only a later release knows."""
    if fields["kind"] == "other":
        return ErrorReport(None)
    if fields["kind"] not in _KINDS:
        return None
    sizes: dict[str, Any] = {key: optional(count, fields.get(key)) for key in _SIZES}
    sizes["times"] = count(fields.get("times", 1))
    location = optional(read_location, fields.get("location"))
    error = AllocationError(DeathKind(fields["kind"]), "", fields["fatal"] is True, location, **sizes)
    gpu, pid = optional(count, fields.get("gpu")), optional(count, fields.get("pid"))
    return ErrorReport(error, optional(name, fields.get("framework")), gpu, gpu_uuid(fields.get("uuid")), pid)
