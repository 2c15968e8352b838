"""The injector's routes: /inject/pod, /inject/namespace, /healthz and /metrics."""

import json
from collections.abc import Callable
from http import HTTPStatus

from prometheus_client import Counter, Gauge, generate_latest

from memslope.agent.exposition import CONTENT_TYPE
from memslope.kube.registry import new_registry
from memslope.kube.webhook.admission import Admission, Outcome, admit_unread
from memslope.units import MIB
from memslope.web.server import Limits, Request, Response

LIMITS = Limits(connections=256, body_bytes=4 * MIB, grace_seconds=1.0)
"""The API server takes no object over 3 MiB, and a gang's pods come all at once."""


class InjectorRoutes:
    def __init__(self, admission: Admission, is_ready: Callable[[], bool], say: Callable[[str], None]) -> None:
        self._admission, self._say = admission, say
        self.registry = registry = new_registry()
        self._admissions = Counter("memslope_injector_admissions", "Pods seen.", ["outcome"], registry=registry)
        for outcome in Outcome:
            self._admissions.labels(outcome)
        Gauge("memslope_injector_ready", "1 if it has its certificate.", registry=registry).set_function(is_ready)

    def webhook(self, request: Request) -> Response:
        if request.method != "POST":
            return self.status(request) if request.path != "/metrics" else _NOT_FOUND
        if request.truncated:
            decision = admit_unread(request.body, "is too large to hold")
        else:
            # Only the API server knows a namespace's labels, so it tells them by the path that it calls.
            decision = self._admission.decide(request.body, namespace_opted_in=request.path == "/inject/namespace")
        self._admissions.labels(decision.outcome).inc()
        if decision.remark:
            self._say(decision.remark)
        return Response(HTTPStatus.OK, json.dumps(decision.answer).encode(), "application/json")

    def status(self, request: Request) -> Response:
        if request.path == "/metrics":
            return Response(HTTPStatus.OK, generate_latest(self.registry), CONTENT_TYPE)
        return Response(HTTPStatus.OK, b"ok\n") if request.path == "/healthz" else _NOT_FOUND


_NOT_FOUND = Response(HTTPStatus.NOT_FOUND, b"not found\n")
