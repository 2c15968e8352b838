"""Reads the traces in Prometheus's answer to a range query, whether that was saved or has just been fetched."""

import re
from typing import Any

from memslope.importers.prometheus_diagnoses import DIAGNOSIS_METRICS, Series, attach_diagnoses, label_value
from memslope.importers.prometheus_relabelling import join_relabelled
from memslope.importers.prometheus_server import refuse_error
from memslope.importers.trace import (
    MAX_SERIES,
    ImportedRun,
    ReadOptions,
    Trace,
    TraceError,
    check_size,
    quote_names,
    unix_seconds,
)
from memslope.model.samples import Resource, Scope, Subject
from memslope.units import MIB

PEAK_METRIC = "memslope_container_peak_bytes"
_LIMIT = re.compile(r"(?<!death_)limit|total_bytes|MemTotal|FB_TOTAL", re.IGNORECASE)
_NOT_A_SIZE = r"util|_total$|_slope|leaking|verdict|seconds|ratio|kind|_death_|^memslope_(?!.*_bytes$)"
_IGNORED = re.compile(rf"free|avail|cache|buffers|reserved$|mapped_file|virtual|headroom|{_NOT_A_SIZE}", re.IGNORECASE)
_GPU_FREE = "DCGM_FI_DEV_FB_FREE"
_NAME_LABELS = ("namespace", "pod", "container", "process", "group")
_PLACE_LABELS = ("namespace", "pod", "container", "gpu", "GPU_I_ID", "UUID")
_SCOPES = {f"memslope_{scope}_memory_bytes": scope for scope in Scope}
_LOOKBACK_SECONDS = 300
_NO_LIMIT = 2**50


def matrix_of(answer: Any) -> list[Any]:
    """The series of an answer, or of its `data` or `result` saved alone."""
    refuse_error(answer)
    for part in "data", "result":
        if isinstance(answer, dict) and answer.get("resultType", "matrix") != "matrix":
            raise TraceError("it has one value per series. Use a range query")
        answer = answer.get(part, answer) if isinstance(answer, dict) else answer
    if not isinstance(answer, list):
        raise TraceError("it is not the answer to a Prometheus range query")
    return answer


def parse_series(matrix: list[Any], options: ReadOptions, end: float | None = None) -> ImportedRun:
    """Traces of the series that are memory in use, with their limits. `end` is that of the query, if known."""
    try:
        check_size(sum(not _is_diagnosis(str(entry["metric"].get("__name__"))) for entry in matrix), 0)
        parsed = list(map(_parse, matrix))
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError):
        raise TraceError("it is not the answer to a Prometheus range query") from None
    joined = join_relabelled([each for each in parsed if each.trace.values])
    stored = [each for each in joined if _is_diagnosis(each.metric)]
    series = [each for each in joined if not _is_diagnosis(each.metric)]
    check_size(len(series), sum(len(each.trace.values) for each in series))
    if not series and not stored:
        raise TraceError("the query matched no samples")
    peaks = [each for each in series if each.metric == PEAK_METRIC]
    # Asked for alone, a peak is the memory to analyze.
    if any(_is_memory_in_use(each.metric) and each.metric != PEAK_METRIC for each in series):
        series = [each for each in series if each.metric != PEAK_METRIC]
    used = [each for each in series if _is_memory_in_use(each.metric)]
    others = [each for each in series if not _is_memory_in_use(each.metric)]
    if not used:
        raise TraceError(f"it has no memory in use, only {quote_names([each.metric for each in series + stored])}")
    end = end or max(each.trace.times[-1] for each in series)
    ignored = [each.metric for each in others if _IGNORED.search(each.metric) and each.metric != _GPU_FREE]
    notes = [f"not analyzed: {quote_names(ignored)}"] if ignored else []
    _make_names_unique(used)
    bare = [each.trace for each in used if not _bytes_per_unit(each.metric)]
    default_unit = options.infer_unit(bare, notes)
    for each in series:
        each.trace.scale(_bytes_per_unit(each.metric) or default_unit)
    highest = {_place_of_peak(each): round(max(each.trace.values)) for each in peaks}
    for each in used:
        if each.metric == "memslope_container_memory_bytes":
            each.trace.peak = highest.get(_place_of_peak(each))
        each.trace.limit = _find_limit(each, others)
        _drop_lookback(each.trace, end)
    # Each change of a label is a series, and a job can change its holder's name at will.
    notes += attach_diagnoses(used, sorted(stored, key=lambda each: each.trace.times[-1])[-MAX_SERIES:])
    unit_holds = bare or any(options.unit == _bytes_per_unit(each.metric) for each in used)
    return ImportedRun([each.trace for each in used], notes, obeyed=frozenset(["unit"] if unit_holds else []))


def _place_of_peak(series: Series) -> frozenset[tuple[str, str]]:
    return frozenset(pair for pair in series.labels.items() if pair[0] != "__name__")


def _is_diagnosis(metric: str) -> bool:
    return bool(re.fullmatch(DIAGNOSIS_METRICS, metric))


def _is_memory_in_use(metric: str) -> bool:
    return not (_LIMIT.search(metric) or _IGNORED.search(metric))


def _bytes_per_unit(metric: str) -> int | None:
    if metric.startswith("DCGM_FI_DEV_FB_"):
        return MIB
    return 1 if re.search(r"bytes|^container_memory_|^kube_pod_container_resource", metric) else None


def _parse(entry: dict[str, Any]) -> Series:
    labels = {name: label_value(name, str(value)) for name, value in entry["metric"].items()}
    # A scrape renames the labels that collide with its own, and these name the job.
    labels |= {name: labels[f"exported_{name}"] for name in _NAME_LABELS if f"exported_{name}" in labels}
    metric, gpu = labels.get("__name__", ""), labels.get("gpu")
    if gpu and labels.get("GPU_I_ID"):
        gpu += f"/{labels['GPU_I_ID']}"
    on_gpu = gpu or re.search(r"DCGM|nvidia|gpu", metric, re.IGNORECASE)
    resource = Resource.SHM if labels.get("resource") == "shm" else Resource.GPU if on_gpu else Resource.HOST
    scope = _SCOPES.get(metric, Scope.DEVICE if on_gpu else Scope.CONTAINER)
    pid, rank = (int(value) if (value := labels.get(name, "")).isdecimal() else None for name in ("pid", "rank"))
    name = "/".join(labels[name] for name in _NAME_LABELS if labels.get(name)) or metric or "memory"
    trace = Trace(Subject(scope, resource, name, pid, rank=rank, container=labels.get("container") or None, gpu=gpu))
    for time, value in () if "histograms" in entry and "values" not in entry else entry["values"]:
        trace.add(unix_seconds(time), float(value))
    trace.sort_by_time()
    return Series(metric, labels, trace)


def _make_names_unique(series: list[Series]) -> None:
    """Add to the names of series that would look the same the labels in which they differ."""
    alike: dict[Subject, list[Series]] = {}
    for each in sorted(series, key=lambda each: each.trace.times[0]):
        alike.setdefault(each.trace.subject, []).append(each)
    for subject, members in alike.items():
        names = sorted({name for each in members for name in each.labels})
        differing = [name for name in names if len({each.labels.get(name) for each in members}) > 1]
        # cAdvisor gives a restarted container a new ID.
        restarted = subject.container and set(differing) <= {"id", "name", "image"}
        for number, each in enumerate(members if differing else (), 1):
            values = " ".join(each.labels.get(name, "")[-40:] for name in differing[:3]).strip()
            each.trace.subject = subject._replace(name=f"{subject.name} ({f'start {number}' if restarted else values})")


def _find_limit(series: Series, candidates: list[Series]) -> int | None:
    """The last value of a limit metric for the same container or GPU. A GPU's size is also its used plus free."""
    place = _PLACE_LABELS if "pod" in series.labels else (*_PLACE_LABELS, "instance")
    trace = series.trace
    for other in candidates:
        limit, resource = other.trace, other.labels.get("resource")
        if limit.subject.resource is not trace.subject.resource or resource in ("cpu", "nvidia_com_gpu"):
            continue
        if any(series.labels.get(name) != other.labels.get(name) for name in place) or "seconds" in other.metric:
            continue
        if other.metric == _GPU_FREE and limit.times[-1] == trace.times[-1]:
            return round(limit.values[-1] + trace.values[-1])
        if _LIMIT.search(other.metric) and MIB <= limit.values[-1] < _NO_LIMIT:
            return round(limit.values[-1])
    return None


def _drop_lookback(trace: Trace, end: float) -> None:
    """Drop the five minutes for which a range query repeats a dead series' last value, as if its leak had stopped."""
    times, values = trace.times, trace.values
    if len(times) < 2 or end - times[-1] < 1.5 * (times[-1] - times[-2]):
        return
    earliest = times[-1] - _LOOKBACK_SECONDS
    while len(times) > 1 and values[-1] == values[-2] and times[-2] >= earliest:
        del times[-1], values[-1]
