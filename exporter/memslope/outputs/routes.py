"""/metrics, /healthz and /report. A request reads the latest snapshot and never causes a sample."""

from collections.abc import Callable
from http import HTTPStatus

from memslope.outputs.exposition import CONTENT_TYPE
from memslope.outputs.metrics import MetricsPage
from memslope.outputs.report import build_report, render_report
from memslope.sources.gap import Gap, Severity
from memslope.watch.watcher import Snapshot
from memslope.web.server import CROWDED, Request, Response

_CROWDED = Gap("http", "crowded", Severity.LIMITED, CROWDED)


class AgentRoutes:
    def __init__(self, snapshot: Callable[[], Snapshot]) -> None:
        self._snapshot, self._metrics = snapshot, MetricsPage()

    def __call__(self, request: Request) -> Response:
        path, snapshot = request.path, self._snapshot()
        if request.crowded:
            findings = snapshot.findings
            snapshot = snapshot._replace(findings=findings._replace(gaps=(*findings.gaps, _CROWDED)))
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
