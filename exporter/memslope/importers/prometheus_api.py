"""Asks a Prometheus, or anything with its query API, for a pod's memory or for a query's."""

from http import HTTPStatus
from typing import Any

from memslope.importers.prometheus import matrix_of, parse_series
from memslope.importers.trace import ImportedRun, ReadOptions, TraceError
from memslope.text import KUBERNETES_NAME, printable
from memslope.web.query_api import AnswerTooLargeError, QueryApi, QueryError

_TIMEOUT_SECONDS = 60
_MOST_STEPS, _LEAST_STEP_SECONDS = 5000, 5
_OWN = "memslope_(process|group|container)_memory_bytes|memslope_container_limit_bytes"
_LIMITS = "container_spec_memory_limit_bytes|kube_pod_container_resource_limits"
_GPU = "DCGM_FI_DEV_FB_(USED|FREE)"


class PrometheusReader:
    def __init__(self, url: str, headers: dict[str, str]) -> None:
        try:
            self._api = QueryApi(url, lambda: headers, _TIMEOUT_SECONDS)
        except QueryError as error:
            raise TraceError(str(error)) from None
        self.url = self._api.url
        self._warnings: list[str] = []

    def query(self, query: str, start: float, end: float, hints: ReadOptions) -> ImportedRun:
        step = hints.interval or max(_LEAST_STEP_SECONDS, round((end - start) / _MOST_STEPS))
        run = parse_series(self._ask("query_range", query=query, start=start, end=end, step=step), hints, end)
        return ImportedRun(run.traces, run.notes + self._warnings)

    def pod(self, pod: str, start: float, end: float, hints: ReadOptions) -> ImportedRun:
        """memslope's own metrics where the pod has them, and else cAdvisor's and dcgm-exporter's."""
        names = pod.split("/")
        if len(names) > 2 or not all(map(KUBERNETES_NAME.fullmatch, names)):
            raise TraceError(f"{pod[:80]!r} is not POD or NAMESPACE/POD")

        def samples(metrics: str, more: str = "", prefix: str = "") -> list[Any]:
            labels = zip(("pod", "namespace"), reversed(names), strict=False)
            selector = ",".join(f'{prefix}{label}="{name}"' for label, name in labels)
            # A range selector gives the samples as they were scraped.
            return self._ask(
                "query", query=f'{{__name__=~"{metrics}",{selector}{more}}}[{max(1, round(end - start))}s]', time=end
            )

        containers, notes = ',container!="",container!="POD"', []
        found = samples(_OWN)
        if not found:
            found = samples("container_memory_rss", containers)
            if not found and (found := samples("container_memory_working_set_bytes", containers)):
                notes.append(
                    "there is no container_memory_rss, so the working set is judged, which has page cache in it"
                )
            found += samples(_LIMITS, containers + ',resource=~"memory|"') if found else []
        if not any(entry.get("metric", {}).get("resource") == "gpu" for entry in found):
            found += samples(_GPU) or samples(_GPU, prefix="exported_")
        if not found:
            raise TraceError(
                f"it has no memory metrics of pod {pod} in that time. Check the name, or look further back with --since"
            )
        run = parse_series(found, hints, end=start)
        return ImportedRun(run.traces, run.notes + notes + self._warnings)

    def _ask(self, endpoint: str, **parameters: str | float) -> list[Any]:
        try:
            answer = self._api.ask(endpoint, parameters)
        except AnswerTooLargeError as error:
            raise TraceError(f"{error}. Ask for a shorter time with --since") from None
        except QueryError as error:
            if error.status in (401, 403):
                raise TraceError(f"{error}. Give credentials with --header") from None
            is_wrong_place = error.status and error.status < HTTPStatus.TOO_MANY_REQUESTS
            advice = ". Is this the base URL of a Prometheus?" if is_wrong_place else ""
            raise TraceError(f"{error}{advice}") from None
        self._warnings += [f"Prometheus warns: {printable(str(text)[:200])}" for text in answer.get("warnings") or ()]
        return matrix_of(answer)
