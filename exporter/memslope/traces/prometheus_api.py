"""Asks a Prometheus, or anything with its query API, for a pod's memory or for a query's."""

import base64
import http.client
import json
import re
import urllib.error
import urllib.parse
import urllib.request
from typing import Any

from memslope.text import printable
from memslope.traces.files import MAX_JSON_BYTES
from memslope.traces.prometheus import matrix_of, parse_series
from memslope.traces.trace import Hints, Run, TraceError

_TIMEOUT_SECONDS = 60
_MOST_STEPS, _LEAST_STEP_SECONDS = 5000, 5
_KUBERNETES_NAME = re.compile(r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?")
_OWN = "memslope_(process|group|container)_memory_bytes|memslope_container_limit_bytes"
_LIMITS = "container_spec_memory_limit_bytes|kube_pod_container_resource_limits"
_GPU = "DCGM_FI_DEV_FB_(USED|FREE)"


class Prometheus:
    def __init__(self, url: str, headers: dict[str, str]) -> None:
        try:
            parts = urllib.parse.urlsplit(url if "://" in url else f"http://{url}")
            valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            valid = False
        if not valid:
            raise TraceError("it is not an http or https URL")
        self.url = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path.rstrip('/')}"
        """Without its password."""
        self._headers = dict(headers)
        self._warnings: list[str] = []
        if parts.username:
            secret = urllib.parse.unquote(f"{parts.username}:{parts.password or ''}")
            self._headers["Authorization"] = "Basic " + base64.b64encode(secret.encode()).decode()

    def query(self, query: str, start: float, end: float, hints: Hints) -> Run:
        step = hints.interval or max(_LEAST_STEP_SECONDS, round((end - start) / _MOST_STEPS))
        run = parse_series(self._ask("query_range", query=query, start=start, end=end, step=step), hints, end)
        return Run(run.traces, run.notes + self._warnings)

    def pod(self, pod: str, start: float, end: float, hints: Hints) -> Run:
        """memslope's own metrics where the pod has them, and else cAdvisor's and dcgm-exporter's."""
        names = pod.split("/")
        if len(names) > 2 or not all(map(_KUBERNETES_NAME.fullmatch, names)):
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
        return Run(run.traces, run.notes + notes + self._warnings)

    def _ask(self, endpoint: str, **parameters: str | float) -> list[Any]:
        request = urllib.request.Request(f"{self.url}/api/v1/{endpoint}?{urllib.parse.urlencode(parameters)}")
        for name, value in self._headers.items():
            # Credentials must not follow a redirect.
            request.add_unredirected_header(name, value)
        status = 200
        try:
            try:
                response = urllib.request.urlopen(request, timeout=_TIMEOUT_SECONDS)
            except urllib.error.HTTPError as error:
                response, status = error, error.code
            with response:
                body = response.read(MAX_JSON_BYTES + 1)
        except (OSError, http.client.HTTPException, ValueError) as error:
            raise TraceError(f"no answer: {getattr(error, 'reason', type(error).__name__)}") from None
        if len(body) > MAX_JSON_BYTES:
            raise TraceError("its answer is larger than 256 MiB. Ask for a shorter time with --since")
        try:
            answer = json.loads(body)
            self._warnings += [f"Prometheus warns: {printable(str(text)[:200])}" for text in answer.get("warnings", ())]
        except (ValueError, AttributeError, TypeError, RecursionError):
            advice = (
                "Give credentials with --header" if status in (401, 403) else "Is this the base URL of a Prometheus?"
            )
            raise TraceError(f"its answer (HTTP {status}) is not that of the query API. {advice}") from None
        return matrix_of(answer)
