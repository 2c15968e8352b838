"""Reads a past run from Prometheus, or from anything else with its query API."""

from http import HTTPStatus
from typing import Any, NamedTuple

from memslope.importers.prometheus import matrix_of, parse_series
from memslope.importers.trace import ImportedRun, ReadOptions, TraceError
from memslope.text import KUBERNETES_NAME, printable
from memslope.web.query_api import AnswerTooLargeError, QueryApi, QueryError

_TIMEOUT_SECONDS = 60
_MAX_STEPS, _MIN_STEP_SECONDS = 5000, 5
_MEMSLOPE_METRICS = "memslope_(process|group|container)_memory_bytes|memslope_container_limit_bytes"
_LIMIT_METRICS = "container_spec_memory_limit_bytes|kube_pod_container_resource_limits"
_DCGM_METRICS = "DCGM_FI_DEV_FB_(USED|FREE)"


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
            is_wrong_url = error.status and error.status < HTTPStatus.TOO_MANY_REQUESTS
            advice = ". Is this the base URL of a Prometheus?" if is_wrong_url else ""
            raise TraceError(f"{error}{advice}") from None
        self._notes += [f"Prometheus warns: {printable(str(text)[:200])}" for text in answer.get("warnings") or ()]
        return matrix_of(answer)
