"""/metrics, /healthz and /report. A request reads the latest snapshot and never causes a sample."""

from collections.abc import Callable
from http import HTTPStatus

from memslope.agent.exposition import CONTENT_TYPE
from memslope.agent.metrics import MetricsPage
from memslope.agent.monitor import Snapshot
from memslope.model.issues import Reason, Severity, Source, SourceIssue
from memslope.reports.json_report import build_report, render_report
from memslope.web.server import CROWDED, Request, Response

_CROWDED = SourceIssue(Source.HTTP, Reason.CROWDED, Severity.LIMITED, CROWDED)


class AgentRoutes:
    def __init__(self, snapshot: Callable[[], Snapshot]) -> None:
        self._snapshot, self._metrics = snapshot, MetricsPage()

    def __call__(self, request: Request) -> Response:
        path, snapshot = request.path, self._snapshot()
        if request.crowded:
            findings = snapshot.findings
            snapshot = snapshot._replace(findings=findings._replace(issues=(*findings.issues, _CROWDED)))
        if path == "/metrics":
            return Response(HTTPStatus.OK, self._metrics.render(snapshot), CONTENT_TYPE)
        if path not in ("/healthz", "/report"):
            status = HTTPStatus.OK if path == "/" else HTTPStatus.NOT_FOUND
            return Response(status, b"memslope: /metrics /healthz /report\n")
        if snapshot.stalled:
            return Response(HTTPStatus.SERVICE_UNAVAILABLE, b"sampling has stalled\n")
        if path == "/report":
            pods = [("{namespace}/{pod}".format_map(dict(pod.labels)), pod.findings) for pod in snapshot.pods]
            report = build_report([(None, snapshot.findings), *pods])
            return Response(HTTPStatus.OK, render_report(report).encode(), "application/json")
        return Response(HTTPStatus.OK, b"ok\n")
