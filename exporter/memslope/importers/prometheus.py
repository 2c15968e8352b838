"""The JSON of a Prometheus range query: memslope's metrics, cAdvisor's, dcgm-exporter's or any other sizes."""

import json
import re
from typing import Any, TextIO

from memslope.importers.trace import (
    ImportedRun,
    ReadOptions,
    Trace,
    TraceError,
    check_size,
    quote_names,
    settle_unit,
    unix_seconds,
)
from memslope.model.samples import Resource, Scope, Subject
from memslope.text import printable
from memslope.units import MIB

_LIMIT = re.compile(r"limit|total_bytes|MemTotal|FB_TOTAL", re.IGNORECASE)
_NOT_JUDGED = re.compile(
    r"free|avail|util|cache|buffers|reserved$|mapped_file|virtual|headroom|_total$|_slope|leaking|verdict|seconds|ratio|kind",
    re.IGNORECASE,
)
_GPU_FREE = "DCGM_FI_DEV_FB_FREE"
_WHO = ("namespace", "pod", "container", "process", "group")
_PLACE = ("namespace", "pod", "container", "gpu", "GPU_I_ID", "UUID")
_SCOPES = {f"memslope_{scope}_memory_bytes": scope for scope in Scope}
_LOOKBACK_SECONDS = 300
_NO_LIMIT = 2**50

Labels = dict[str, str]


def read_prometheus(file: TextIO, hints: ReadOptions) -> ImportedRun:
    try:
        answer = json.load(file)
    except (ValueError, RecursionError) as error:
        raise TraceError(f"its JSON is damaged or cut off: {error}") from None
    return parse_series(matrix_of(answer), hints)


def matrix_of(answer: Any) -> list[Any]:
    """The series of an answer, or of its `data` or `result` saved alone."""
    if isinstance(answer, dict) and answer.get("status") == "error":
        raise TraceError(f"Prometheus refused the query: {printable(str(answer.get('error'))[:300])}")
    for part in "data", "result":
        if isinstance(answer, dict) and answer.get("resultType", "matrix") != "matrix":
            raise TraceError("it has one value per series. Use a range query")
        answer = answer.get(part, answer) if isinstance(answer, dict) else answer
    if not isinstance(answer, list):
        raise TraceError("it is not the answer to a Prometheus range query")
    return answer


def parse_series(matrix: list[Any], hints: ReadOptions, end: float | None = None) -> ImportedRun:
    """`end` is that of the query, where known."""
    check_size(len(matrix), 0)
    try:
        series = [_parse(entry) for entry in matrix]
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError):
        raise TraceError("it is not the answer to a Prometheus range query") from None
    series = [(labels, trace) for labels, trace in series if trace.values]
    check_size(len(series), sum(len(trace.values) for _, trace in series))
    if not series:
        raise TraceError("the query matched no samples")
    end = end or max(trace.times[-1] for _, trace in series)
    judged = [(labels, trace) for labels, trace in series if not _is_aside(_metric(labels))]
    aside = [
        _metric(labels) for labels, _ in series if _NOT_JUDGED.search(_metric(labels)) and _metric(labels) != _GPU_FREE
    ]
    if not judged:
        raise TraceError(f"it has no memory in use, only {quote_names([_metric(labels) for labels, _ in series])}")
    notes = [f"not judged: {quote_names(aside)}"] * bool(aside)
    _name_apart(judged)
    unitless = settle_unit([trace for labels, trace in judged if not _unit(_metric(labels))], hints, notes)
    for labels, trace in series:
        trace.scale(_unit(_metric(labels)) or unitless)
    limits = [(labels, trace) for labels, trace in series if _is_aside(_metric(labels))]
    for labels, trace in judged:
        trace.limit = _find_limit(labels, trace, limits)
        _drop_lookback(trace, end)
    return ImportedRun([trace for _, trace in judged], notes)


def _metric(labels: Labels) -> str:
    return labels.get("__name__", "")


def _is_aside(metric: str) -> bool:
    return bool(_LIMIT.search(metric) or _NOT_JUDGED.search(metric))


def _unit(metric: str) -> int | None:
    if metric.startswith("DCGM_FI_DEV_FB_"):
        return MIB
    return 1 if re.search(r"bytes|^container_memory_|^kube_pod_container_resource", metric) else None


def _parse(entry: dict[str, Any]) -> tuple[Labels, Trace]:
    labels = {name: printable(str(value)[:100]) for name, value in entry["metric"].items()}
    # A scrape renames the labels that collide with its own, and these name the job.
    labels |= {name: labels[f"exported_{name}"] for name in _WHO if f"exported_{name}" in labels}
    metric, gpu = _metric(labels), labels.get("gpu")
    if gpu and labels.get("GPU_I_ID"):
        gpu += f"/{labels['GPU_I_ID']}"
    on_gpu = gpu or re.search(r"DCGM|nvidia|gpu", metric, re.IGNORECASE)
    resource = Resource.SHM if labels.get("resource") == "shm" else Resource.GPU if on_gpu else Resource.HOST
    scope = _SCOPES.get(metric, Scope.DEVICE if on_gpu else Scope.CONTAINER)
    pid, rank = (int(value) if (value := labels.get(name, "")).isdecimal() else None for name in ("pid", "rank"))
    name = "/".join(labels[name] for name in _WHO if labels.get(name)) or metric or "memory"
    trace = Trace(Subject(scope, resource, name, pid, None, rank, labels.get("container") or None, gpu))
    for time, value in () if "histograms" in entry and "values" not in entry else entry["values"]:
        trace.add(unix_seconds(time), float(value))
    trace.sort_by_time()
    return labels, trace


def _name_apart(series: list[tuple[Labels, Trace]]) -> None:
    """Series that would look the same get the labels in which they differ."""
    alike: dict[Subject, list[tuple[Labels, Trace]]] = {}
    for labels, trace in series:
        alike.setdefault(trace.subject, []).append((labels, trace))
    for subject, members in alike.items():
        names = sorted({name for labels, _ in members for name in labels})
        differing = [name for name in names if len({labels.get(name) for labels, _ in members}) > 1]
        members.sort(key=lambda member: member[1].times[0])
        for number, (labels, trace) in enumerate(members if differing else (), 1):
            # cAdvisor gives a restarted container a new ID.
            restarted = subject.container and set(differing) <= {"id", "name", "image"}
            mark = f"start {number}" if restarted else " ".join(labels.get(name, "")[-40:] for name in differing[:3])
            trace.subject = subject._replace(name=f"{subject.name} ({mark.strip()})")


def _find_limit(labels: Labels, trace: Trace, candidates: list[tuple[Labels, Trace]]) -> int | None:
    for other, limit in candidates:
        place = _PLACE if "pod" in labels else (*_PLACE, "instance")
        if limit.subject.resource is not trace.subject.resource or other.get("resource") in ("cpu", "nvidia_com_gpu"):
            continue
        if any(labels.get(name) != other.get(name) for name in place) or "seconds" in _metric(other):
            continue
        if _metric(other) == _GPU_FREE and limit.times[-1] == trace.times[-1]:
            return round(limit.values[-1] + trace.values[-1])
        if _LIMIT.search(_metric(other)) and MIB <= limit.values[-1] < _NO_LIMIT:
            return round(limit.values[-1])
    return None


def _drop_lookback(trace: Trace, end: float) -> None:
    """A range query repeats a dead series' last value for five minutes, which would look like a leak that stopped."""
    times, values = trace.times, trace.values
    if len(times) < 2 or end - times[-1] < 1.5 * (times[-1] - times[-2]):
        return
    earliest = times[-1] - _LOOKBACK_SECONDS
    while len(times) > 1 and values[-1] == values[-2] and times[-2] >= earliest:
        del times[-1], values[-1]
