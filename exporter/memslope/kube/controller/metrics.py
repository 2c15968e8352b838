"""The controller's own metrics, and its /metrics and /healthz routes."""

import time
from collections.abc import Callable, Iterator
from enum import StrEnum
from http import HTTPStatus
from typing import NamedTuple

from prometheus_client import Counter, disable_created_metrics
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from memslope.agent.metrics import add_deaths
from memslope.kube.controller.ledger import EvictionStage
from memslope.kube.controller.refusals import RefusalReason
from memslope.kube.deaths.recent import RecentDeaths
from memslope.kube.namespaces import ignored_namespaces_metric
from memslope.web.metrics import metrics_response, new_registry
from memslope.web.server import Request, Response

_PREFIX = "memslope_controller_"
HELP = {  # Of the gauges that show a PassResult.
    "up": "1 if the latest pass could read Prometheus and do its work in the cluster.",
    "pass_seconds": "How long the latest pass took.",
    "watched_jobs": "Jobs of which Prometheus has fresh metrics.",
    "leaking_pods": "Running pods that are labelled as leaking.",
    "breaker_open": "1 while so many jobs are near their limit that none is restarted.",
}


class AnnotationAction(StrEnum):
    """What was done to a pod's annotations. The `action` label has these values, and the stages of an eviction."""

    ANNOTATED = "annotated"
    CLEARED = "cleared"
    OOM_EXPLAINED = "oom-explained"
    DEATH_REPORTED = "death-reported"


class PassResult(NamedTuple):
    """How one pass of the reconciler went."""

    error: str | None = None  # The first thing that went wrong.
    up: bool = False
    pass_seconds: float = 0.0
    watched_jobs: int | None = None  # None if Prometheus gave no usable answer.
    leaking_pods: int = 0
    breaker_open: bool = False


class ControllerMetrics(Collector):
    """The counters that the other parts increase, and the gauges that only the leader exports."""

    def __init__(self, is_leader: Callable[[], bool], is_alive: Callable[[], bool]) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call, unused-ignore]
        self._is_leader, self._is_alive = is_leader, is_alive
        self._registry = registry = new_registry()
        self.actions = Counter(f"{_PREFIX}actions", "Actions on pods, and outcomes.", ["action"], registry=registry)
        self.refusals = Counter(f"{_PREFIX}refusals", "Restarts that were refused.", ["reason"], registry=registry)
        self.errors = Counter(f"{_PREFIX}errors", "Steps that failed after their retries.", registry=registry)
        for action in *AnnotationAction, *(stage for stage in EvictionStage if stage is not EvictionStage.INTENDED):
            self.actions.labels(action)
        for reason in RefusalReason:
            self.refusals.labels(reason)
        self.last_pass: PassResult | None = None
        self.halted: frozenset[str] = frozenset()
        self.ignored_namespaces: frozenset[str] = frozenset()
        self.deaths = RecentDeaths()
        registry.register(self)

    def collect(self) -> Iterator[Metric]:
        leads, last_pass = self._is_leader(), self.last_pass
        yield GaugeMetricFamily(f"{_PREFIX}leader", "1 if this replica is the one that acts.", leads)
        if leads:
            for name, text in HELP.items() if last_pass else ():
                yield GaugeMetricFamily(_PREFIX + name, text, getattr(last_pass, name) or 0)
            text = "1 for each namespace in which a job completed on an eviction, until a person clears it."
            halted = GaugeMetricFamily(f"{_PREFIX}halted", text, labels=["pod_namespace"])
            for namespace in self.halted:
                halted.add_metric([namespace], 1)
            yield halted
            yield ignored_namespaces_metric(self.ignored_namespaces)
            families: dict[str, Metric] = {}
            for labels, deaths in self.deaths.by_labels(time.time()).items():
                add_deaths(families, dict(labels), deaths)
            yield from families.values()

    def route(self, request: Request) -> Response:
        if request.path == "/metrics":
            return metrics_response(self._registry, request)
        if request.path != "/healthz":
            return Response(HTTPStatus.NOT_FOUND, b"not found\n")
        if not self._is_alive():
            return Response(HTTPStatus.SERVICE_UNAVAILABLE, b"stalled\n")
        return Response(HTTPStatus.OK, b"ok\n")
