"""The controller's own metrics and routes."""

from collections.abc import Callable, Iterator
from enum import StrEnum
from http import HTTPStatus

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4 as CONTENT_TYPE
from prometheus_client import Counter, disable_created_metrics, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from memslope.kube.controller.refusals import Reason
from memslope.kube.registry import new_registry
from memslope.web.server import Request, Response

_PREFIX = "memslope_controller_"


class Deed(StrEnum):
    ANNOTATED = "annotated"
    CLEARED = "cleared"
    OOM_EXPLAINED = "oom-explained"
    EVICTED = "evicted"
    REPLACED = "replaced"
    COMPLETED = "completed"
    FAILED = "failed"
    LOST = "lost"


class ControllerMetrics(Collector):
    def __init__(self, is_leader: Callable[[], bool], is_alive: Callable[[], bool]) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call, unused-ignore]
        self._is_leader, self._is_alive = is_leader, is_alive
        self._registry = registry = new_registry()
        self.actions = Counter(
            f"{_PREFIX}actions", "What was done to pods, and what came of it.", ["action"], registry=registry
        )
        self.refusals = Counter(f"{_PREFIX}refusals", "Restarts that were refused.", ["reason"], registry=registry)
        self.errors = Counter(f"{_PREFIX}errors", "Steps that failed after their retries.", registry=registry)
        for deed in Deed:
            self.actions.labels(deed)
        for reason in Reason:
            self.refusals.labels(reason)
        self.figures: dict[str, float] = {}
        """Of the latest pass."""
        self.halted: frozenset[str] = frozenset()
        registry.register(self)

    def collect(self) -> Iterator[Metric]:
        leads = self._is_leader()
        yield GaugeMetricFamily(f"{_PREFIX}leader", "1 if this replica is the one that acts.", leads)
        if leads:
            for name, value in list(self.figures.items()):
                yield GaugeMetricFamily(_PREFIX + name, HELP[name], value)
            halted = GaugeMetricFamily(f"{_PREFIX}halted", HELP["halted"], labels=["pod_namespace"])
            for namespace in self.halted:
                halted.add_metric([namespace], 1)
            yield halted

    def route(self, request: Request) -> Response:
        if request.path == "/metrics":
            return Response(HTTPStatus.OK, generate_latest(self._registry), CONTENT_TYPE)
        if request.path != "/healthz":
            return Response(HTTPStatus.NOT_FOUND, b"not found\n")
        return (
            Response(HTTPStatus.OK, b"ok\n")
            if self._is_alive()
            else Response(HTTPStatus.SERVICE_UNAVAILABLE, b"stalled\n")
        )


HELP = {
    "up": "1 if the latest pass could read Prometheus and do its work in the cluster.",
    "pass_seconds": "How long the latest pass took.",
    "watched_jobs": "Jobs of which Prometheus has fresh figures.",
    "leaking_pods": "Running pods that are labelled as leaking.",
    "breaker_open": "1 while so many jobs are near their limit that none is restarted.",
    "halted": "1 for each namespace in which a job completed on an eviction, until a person clears it.",
}
