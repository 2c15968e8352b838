"""The agent's HTTP routes: /metrics, /healthz and /report. A request reads the latest status and never samples."""

import logging
from collections.abc import Callable, Iterable
from http import HTTPStatus

from prometheus_client.registry import Collector

from memslope.agent.metrics import AgentCollector
from memslope.agent.monitor import MonitorStatus
from memslope.model.issues import Reason, Severity, Source, SourceIssue
from memslope.reports.json_report import build_report, render_report
from memslope.web.metrics import metrics_response, new_registry
from memslope.web.server import CROWDED, Request, Response, Routes, Server

_CROWDED = SourceIssue(Source.HTTP, Reason.CROWDED, Severity.LIMITED, CROWDED)

log = logging.getLogger(__name__)


def serve_on(server: Server, routes: Routes) -> None:
    server.start(routes)
    log.info("serving %s/metrics", server.url)


class AgentRoutes:
    """Answers a request from the status that the sampling loop last published."""

    def __init__(self, get_status: Callable[[], MonitorStatus], collectors: Iterable[Collector] = ()) -> None:
        self._get_status, self._crowded = get_status, False
        self._registry = new_registry(dict(get_status().labels))
        for collector in AgentCollector(self._status), *collectors:
            self._registry.register(collector)

    def __call__(self, request: Request) -> Response:
        self._crowded = request.crowded  # A fact about the server, so concurrent requests agree on it.
        if request.path == "/metrics":
            return metrics_response(self._registry, request)
        if request.path not in ("/healthz", "/report"):
            code = HTTPStatus.OK if request.path == "/" else HTTPStatus.NOT_FOUND
            return Response(code, b"memslope: /metrics /healthz /report\n")
        status = self._status()
        if status.stalled:
            return Response(HTTPStatus.SERVICE_UNAVAILABLE, b"sampling has stalled\n")
        if request.path == "/report":
            pods = [("{namespace}/{pod}".format_map(dict(pod.labels)), pod.findings) for pod in status.pods]
            report = build_report([(None, status.findings), *pods])
            return Response(HTTPStatus.OK, render_report(report).encode(), "application/json")
        return Response(HTTPStatus.OK, b"ok\n")

    def _status(self) -> MonitorStatus:
        status = self._get_status()
        return status._replace(findings=status.findings.with_issue(_CROWDED)) if self._crowded else status
