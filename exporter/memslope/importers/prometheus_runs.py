"""Fetches a past run from a server with Prometheus's query API: a pod's, a whole job's, or the series of a query."""

from collections.abc import Sequence
from math import ceil
from typing import Any, NamedTuple

from memslope.importers.history.reader import read_jobs
from memslope.importers.history.reported_deaths import ParseDeath
from memslope.importers.history.store import MAX_SPAN, Selection, Store, seconds
from memslope.importers.prometheus import PEAK_METRIC, matrix_of, parse_series
from memslope.importers.prometheus_diagnoses import DIAGNOSIS_METRICS
from memslope.importers.prometheus_server import PrometheusServer
from memslope.importers.trace import ImportedRun, ReadOptions, TraceError
from memslope.model.history import JobHistory
from memslope.text import KUBERNETES_NAME
from memslope.units import DAY, format_duration

MAX_JOB_SERIES, MAX_JOB_VALUES = 500, 2_000_000  # Analysis takes some 20 s for a million values.
_MAX_STEPS, _MIN_STEP_SECONDS = 5000, 5
_MARGIN_SECONDS = 7 * DAY  # For pods that died before any scrape.
_OF_CONTAINERS = f"memslope_container_(memory|limit)_bytes|{PEAK_METRIC}"
_MEMSLOPE_METRICS = f"memslope_(process|group)_memory_bytes|{_OF_CONTAINERS}"
_DIAGNOSES_OF_CONTAINERS = "memslope_container_(diagnosis_info|cause)"
_LIMIT_METRICS = "container_spec_memory_limit_bytes|kube_pod_container_resource_limits"
_DCGM_METRICS = "DCGM_FI_DEV_FB_(USED|FREE)"


class PrometheusQuery(NamedTuple):
    """What to fetch and from where: the memory of a pod or of a job, or else the series of a PromQL expression."""

    url: str
    headers: dict[str, str]
    start: float  # Unix time.
    end: float
    pod: str | None = None  # POD or NAMESPACE/POD.
    job: str | None = None  # NAMESPACE/NAME.
    promql: str = ""


def _selection(query: PrometheusQuery) -> Selection:
    if query.job:
        namespace, _, name = query.job.partition("/")
        # A workload's name may come from a label, which can have capitals and underscores.
        if not KUBERNETES_NAME.fullmatch(namespace) or not KUBERNETES_NAME.fullmatch(name.lower().replace("_", "-")):
            raise TraceError(f"--job {query.job[:80]!r} is not NAMESPACE/NAME")
        return Selection(namespace, workload=name)
    names = query.pod.split("/") if query.pod else []
    if len(names) > 2 or not all(map(KUBERNETES_NAME.fullmatch, names)):
        raise TraceError(f"{(query.pod or '')[:80]!r} is not POD or NAMESPACE/POD")
    return Selection(names[0] if len(names) == 2 else None, pod=names[-1] if names else None)


class PrometheusReader:
    """Fetches the traces of one PrometheusQuery, and what the agents knew of their end. Raises TraceError."""

    def __init__(self, query: PrometheusQuery) -> None:
        self._server = PrometheusServer(query.url, query.headers)
        self.url = self._server.url  # Without credentials.
        self._store = Store(self._server, _selection(query), query.start, query.end)
        self._query, self._notes = query, list[str]()

    def read(self, options: ReadOptions, parse: ParseDeath) -> tuple[ImportedRun, Sequence[JobHistory]]:
        """A pod that died before its first scrape has a history and no traces."""
        query, start, end = self._query, self._query.start, self._query.end
        jobs: Sequence[JobHistory] = ()
        if query.promql:
            step = options.interval or max(_MIN_STEP_SECONDS, round((end - start) / _MAX_STEPS))
            run = parse_series(
                self._ask("query_range", query=query.promql, start=start, end=end, step=step), options, end
            )
        else:
            matrix = self._job_series() if query.job else self._pod_series()
            # These samples have no repeats of a dead series to drop, which an early `end` turns off.
            run = parse_series(matrix, options, end=start) if matrix else ImportedRun([], [])
            jobs = self._read_jobs(run, parse)
            if not matrix and not any(job.deaths for job in jobs):
                what = f"job {query.job}" if query.job else f"pod {query.pod}"
                raise TraceError(f"it has no memory metrics of {what} in that time. Check the name, and --since")
        obeyed = run.obeyed | {"interval"} if query.promql else run.obeyed
        return run._replace(notes=run.notes + self._notes + self._server.notes, obeyed=obeyed), jobs

    def _read_jobs(self, run: ImportedRun, parse: ParseDeath) -> Sequence[JobHistory]:
        """Only around the samples, as the time that was asked for may be years."""
        start, end = self._query.start, self._query.end
        if run.traces:
            start = max(start, min(trace.times[0] for trace in run.traces) - _MARGIN_SECONDS)
            end = min(end, max(trace.times[-1] for trace in run.traces) + _MARGIN_SECONDS)
        try:
            return read_jobs(Store(self._server, self._store.selection, max(start, end - MAX_SPAN), end), parse)
        except TraceError as error:
            self._notes.append(f"deaths and a suggested limit are left out: {error}")
            return ()

    def _select(self, metrics: str, *matchers: str, prefix: str = "") -> str:
        return "{" + ",".join([f'__name__=~"{metrics}"', *self._store.selection.matchers(prefix), *matchers]) + "}"

    def _samples(self, selected: str, step: float | None = None) -> list[Any]:
        """As they were scraped, or else the last of each step."""
        start, end = self._query.start, self._query.end
        if step is None:
            return self._ask("query", query=f"{selected}[{self._store.span}]", time=end)
        return self._ask(
            "query", query=f"last_over_time({selected}[{step}s])[{seconds(end - start)}:{step}s]", time=end
        )

    def _of_agent(self, metrics: str, diagnoses: str, *, prefix: str = "", step: float | None = None) -> list[Any]:
        memory = self._samples(self._select(metrics, prefix=prefix), step)
        try:
            return memory and memory + self._samples(self._select(diagnoses, prefix=prefix), step)
        except TraceError as error:
            self._notes.append(f"the causes that the agent named are left out: {error}")
            return memory

    def _job_series(self) -> list[Any]:
        """A large job loses first its processes, and then some of its samples."""
        store, metrics, diagnoses = self._store, _MEMSLOPE_METRICS, DIAGNOSIS_METRICS
        series = store.series(self._select(metrics))
        if len(series) > MAX_JOB_SERIES:
            self._notes.append("the job has too many processes, so only containers are analyzed. --pod has one pod's")
            metrics, diagnoses = _OF_CONTAINERS, _DIAGNOSES_OF_CONTAINERS
            series = store.series(self._select(metrics))
        # The containers stand for all series, as one query cannot count those of several metrics.
        memory = store.select("memory_bytes")
        counts = store.query(f"avg(count_over_time({memory}[{store.span}]))")
        if not counts or (values := counts[0].value * len(series)) <= MAX_JOB_VALUES:
            return self._of_agent(metrics, diagnoses)
        intervals = store.query(f"min(min_over_time((300 / count_over_time({memory}[5m]))[{store.span}:30m]))")
        step = ceil(values / MAX_JOB_VALUES * (intervals[0].value if intervals else 60))
        self._notes.append(f"the job has too many samples, so one is analyzed for every {format_duration(step)}")
        return self._of_agent(metrics, diagnoses, step=step)

    def _pod_series(self) -> list[Any]:
        """memslope's own metrics and diagnoses where the pod has them, and else cAdvisor's and dcgm-exporter's."""

        def samples(metrics: str, *matchers: str, prefix: str = "") -> list[Any]:
            return self._samples(self._select(metrics, *matchers, prefix=prefix))

        containers = 'container!=""', 'container!="POD"'
        found = self._of_agent(_MEMSLOPE_METRICS, DIAGNOSIS_METRICS)
        if not found:
            found = samples("container_memory_rss", *containers)
            if not found and (found := samples("container_memory_working_set_bytes", *containers)):
                self._notes.append("there is no container_memory_rss, so the working set is used, with its page cache")
            found += samples(_LIMIT_METRICS, *containers, 'resource=~"memory|"') if found else []
        # A node agent that is scraped without honor_labels. It comes last, as any target can claim such labels.
        found = found or self._of_agent(_MEMSLOPE_METRICS, DIAGNOSIS_METRICS, prefix="exported_")
        if not any(entry.get("metric", {}).get("resource") == "gpu" for entry in found):
            found += samples(_DCGM_METRICS) or samples(_DCGM_METRICS, prefix="exported_")
        return found

    def _ask(self, endpoint: str, **parameters: str | float) -> list[Any]:
        return matrix_of(self._server.ask(endpoint, parameters))
