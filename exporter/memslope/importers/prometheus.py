"""Reads a past run from Prometheus: the saved JSON of a range query, or the answers of a server with its query API."""

import re
from typing import Any, NamedTuple

from memslope.importers.trace import ImportedRun, ReadOptions, Trace, TraceError, check_size, quote_names, unix_seconds
from memslope.model.samples import Resource, Scope, Subject
from memslope.text import KUBERNETES_NAME, printable
from memslope.units import MIB
from memslope.web.query_api import AnswerTooLargeError, QueryApi, QueryError

_LIMIT = re.compile(r"limit|total_bytes|MemTotal|FB_TOTAL", re.IGNORECASE)
_NOT_A_SIZE = r"util|_total$|_slope|leaking|verdict|seconds|ratio|kind"
_IGNORED = re.compile(rf"free|avail|cache|buffers|reserved$|mapped_file|virtual|headroom|{_NOT_A_SIZE}", re.IGNORECASE)
_GPU_FREE = "DCGM_FI_DEV_FB_FREE"
_NAME_LABELS = ("namespace", "pod", "container", "process", "group")
_PLACE_LABELS = ("namespace", "pod", "container", "gpu", "GPU_I_ID", "UUID")
_SCOPES = {f"memslope_{scope}_memory_bytes": scope for scope in Scope}
_LOOKBACK_SECONDS = 300
_NO_LIMIT = 2**50
_TIMEOUT_SECONDS = 60
_MAX_STEPS, _MIN_STEP_SECONDS = 5000, 5
_MEMSLOPE_METRICS = "memslope_(process|group|container)_memory_bytes|memslope_container_limit_bytes"
_LIMIT_METRICS = "container_spec_memory_limit_bytes|kube_pod_container_resource_limits"
_DCGM_METRICS = "DCGM_FI_DEV_FB_(USED|FREE)"


class _Series(NamedTuple):
    """One series of a query's result."""

    metric: str
    labels: dict[str, str]
    trace: Trace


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


def parse_series(matrix: list[Any], options: ReadOptions, end: float | None = None) -> ImportedRun:
    """Traces of the series that are memory in use, with their limits. `end` is that of the query, if known."""
    check_size(len(matrix), 0)
    try:
        series = [_parse(entry) for entry in matrix]
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError):
        raise TraceError("it is not the answer to a Prometheus range query") from None
    series = [each for each in series if each.trace.values]
    check_size(len(series), sum(len(each.trace.values) for each in series))
    if not series:
        raise TraceError("the query matched no samples")
    end = end or max(each.trace.times[-1] for each in series)
    used = [each for each in series if _is_memory_in_use(each.metric)]
    others = [each for each in series if not _is_memory_in_use(each.metric)]
    if not used:
        raise TraceError(f"it has no memory in use, only {quote_names([each.metric for each in series])}")
    ignored = [each.metric for each in others if _IGNORED.search(each.metric) and each.metric != _GPU_FREE]
    notes = [f"not analyzed: {quote_names(ignored)}"] if ignored else []
    _make_names_unique(used)
    default_unit = options.infer_unit([each.trace for each in used if not _bytes_per_unit(each.metric)], notes)
    for each in series:
        each.trace.scale(_bytes_per_unit(each.metric) or default_unit)
    for each in used:
        each.trace.limit = _find_limit(each, others)
        _drop_lookback(each.trace, end)
    return ImportedRun([each.trace for each in used], notes)


def _is_memory_in_use(metric: str) -> bool:
    return not (_LIMIT.search(metric) or _IGNORED.search(metric))


def _bytes_per_unit(metric: str) -> int | None:
    if metric.startswith("DCGM_FI_DEV_FB_"):
        return MIB
    return 1 if re.search(r"bytes|^container_memory_|^kube_pod_container_resource", metric) else None


def _parse(entry: dict[str, Any]) -> _Series:
    labels = {name: printable(str(value)[:100]) for name, value in entry["metric"].items()}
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
    return _Series(metric, labels, trace)


def _make_names_unique(series: list[_Series]) -> None:
    """Add to the names of series that would look the same the labels in which they differ."""
    alike: dict[Subject, list[_Series]] = {}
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


def _find_limit(series: _Series, candidates: list[_Series]) -> int | None:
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


class PrometheusQuery(NamedTuple):
    """What to fetch and from where: a pod's memory, or else the series of a PromQL expression."""

    url: str
    headers: dict[str, str]
    start: float  # Unix time.
    end: float
    pod: str | None  # POD or NAMESPACE/POD.
    promql: str


class PrometheusReader:
    """Fetches the traces of one PrometheusQuery. Raises TraceError."""

    def __init__(self, query: PrometheusQuery) -> None:
        try:
            self._api = QueryApi(query.url, lambda: query.headers, _TIMEOUT_SECONDS)
        except QueryError as error:
            raise TraceError(str(error)) from None
        self.url = self._api.url  # Without credentials.
        self._query, self._notes = query, list[str]()

    def read(self, options: ReadOptions) -> ImportedRun:
        query, start, end = self._query, self._query.start, self._query.end
        if query.pod:
            # Raw samples have no repeats of a dead series to drop, which an early `end` turns off.
            run = parse_series(self._pod_series(query.pod, start, end), options, end=start)
        else:
            step = options.interval or max(_MIN_STEP_SECONDS, round((end - start) / _MAX_STEPS))
            matrix = self._ask("query_range", query=query.promql, start=start, end=end, step=step)
            run = parse_series(matrix, options, end)
        return ImportedRun(run.traces, run.notes + self._notes)

    def _pod_series(self, pod: str, start: float, end: float) -> list[Any]:
        """memslope's own metrics where the pod has them, and else cAdvisor's and dcgm-exporter's."""
        names = pod.split("/")
        if len(names) > 2 or not all(map(KUBERNETES_NAME.fullmatch, names)):
            raise TraceError(f"{pod[:80]!r} is not POD or NAMESPACE/POD")

        def samples(metrics: str, matchers: str = "", prefix: str = "") -> list[Any]:
            labels = zip(("pod", "namespace"), reversed(names), strict=False)
            selector = ",".join(f'{prefix}{label}="{name}"' for label, name in labels)
            # A range selector gives the samples as they were scraped.
            window = f"[{max(1, round(end - start))}s]"
            return self._ask("query", query=f'{{__name__=~"{metrics}",{selector}{matchers}}}{window}', time=end)

        containers = ',container!="",container!="POD"'
        found = samples(_MEMSLOPE_METRICS)
        if not found:
            found = samples("container_memory_rss", containers)
            if not found and (found := samples("container_memory_working_set_bytes", containers)):
                self._notes.append("there is no container_memory_rss, so the working set is used, with its page cache")
            found += samples(_LIMIT_METRICS, containers + ',resource=~"memory|"') if found else []
        if not any(entry.get("metric", {}).get("resource") == "gpu" for entry in found):
            found += samples(_DCGM_METRICS) or samples(_DCGM_METRICS, prefix="exported_")
        if not found:
            raise TraceError(f"it has no memory metrics of pod {pod} in that time. Check the name, and --since")
        return found

    def _ask(self, endpoint: str, **parameters: str | float) -> list[Any]:
        try:
            answer = self._api.ask(endpoint, parameters)
        except AnswerTooLargeError as error:
            raise TraceError(f"{error}. Ask for a shorter time with --since") from None
        except QueryError as error:
            if error.status in (401, 403):
                raise TraceError(f"{error}. Give credentials with --header") from None
            is_wrong_url = error.status and error.status < 429  # From there on, the server is busy or failing.
            advice = ". Is this the base URL of a Prometheus?" if is_wrong_url else ""
            raise TraceError(f"{error}{advice}") from None
        self._notes += [f"Prometheus warns: {printable(str(text)[:200])}" for text in answer.get("warnings") or ()]
        return matrix_of(answer)
