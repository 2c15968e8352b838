"""The injector daemon: its wiring, its metrics, and the routes /inject/pod, /inject/namespace, /healthz, /metrics."""

import logging
import re
import signal
import threading
import time
from collections.abc import Callable
from http import HTTPStatus

from prometheus_client import Counter, Gauge

from memslope.kube.api import ApiError, KubeApi, core_path, time_limit
from memslope.kube.injection.sidecar import SidecarSettings
from memslope.kube.webhook.admission import AdmissionOutcome, Lookups, admit_after_error, review
from memslope.kube.webhook.certificate import ManagedCertificate
from memslope.kube.webhook.constraints import NamespaceChecker
from memslope.kube.webhook.jobs import JobLookup
from memslope.kube.webhook.missed_pods import MissedPodsCollector
from memslope.kube.webhook.quota.check import QuotaCheck
from memslope.kube.webhook.quota.refusals import Refusals
from memslope.kube.webhook.quota.reporter import BlockedJobsReporter
from memslope.kube.webhook.runtime_class import RuntimeClassCheck
from memslope.kube.workloads import OwnerLabels
from memslope.logs import internal_errors
from memslope.signals import STOP_SIGNALS
from memslope.units import MIB
from memslope.web.metrics import metrics_response, new_registry
from memslope.web.server import Limits, Request, Response, Server, Tls

# The API server accepts no object over 3 MiB, and the pods of a large job come all at once.
LIMITS = Limits(connections=256, body_bytes=4 * MIB, grace_seconds=1.0)
_COUNT_SECONDS = 30.0  # Between counts of the missed pods.
_BLOCKED_SECONDS = 10.0  # Between checks of the jobs that a quota has refused. It takes two to report one.
_CHECK_SECONDS, _RETRY_SECONDS = 10.0, 1.0  # Between checks of the certificate, once it is served and before.
_TIMEOUT_PARAMETER = re.compile(r"[?&]timeout=([0-9]{1,2})s(?:&|$)")  # The API server rounds it up to whole seconds.
_DEFAULT_TIMEOUT, _ANSWER_SECONDS = 5.0, 1.0
_NOT_FOUND = Response(HTTPStatus.NOT_FOUND, b"not found\n")

log = logging.getLogger(__name__)


class Injector:
    """The webhook. It needs no API server unless `join_cluster` is called."""

    def __init__(self, settings: SidecarSettings, tls: Tls | None) -> None:
        self.tls, self._settings = tls, settings
        self._lookups: Lookups | None = None
        self._registry = registry = new_registry()
        self._admissions = Counter("memslope_injector_admissions", "Pods seen.", ["outcome"], registry=registry)
        for outcome in AdmissionOutcome:
            self._admissions.labels(outcome)
        ready = Gauge("memslope_injector_ready", "1 if it has its certificate.", registry=registry)
        ready.set_function(lambda: bool(self.tls and self.tls()))

    def join_cluster(
        self, own_pod: str, certificate_name: str | None, namespace_selector: str | None, owner_labels: OwnerLabels
    ) -> None:
        """Start the parts that use the API server. `own_pod` is NAMESPACE/NAME. Raises ApiError."""
        api, (namespace, _, name) = KubeApi.in_cluster(), own_pod.partition("/")
        containers = api.get(core_path("pods", namespace, name))["spec"]["containers"]
        # A mirror's webhook or `kubectl set image` may have replaced the image, and the running one can be pulled.
        image = next((c for c in containers if c["name"] == "injector"), containers[0])["image"]
        if image != self._settings.image:
            log.info("this pod runs %s, which is injected in place of %s", image, self._settings.image)
            self._settings = self._settings._replace(image=image)
        namespaces, refusals = NamespaceChecker(api, namespace, self._settings.pull_secrets), Refusals(api)
        self._lookups = Lookups(namespaces, JobLookup(api), QuotaCheck(api), refusals, RuntimeClassCheck(api))
        blocked_jobs = BlockedJobsReporter(api, refusals, owner_labels)
        self._registry.register(blocked_jobs)
        failure = "Cannot follow the Events that tell of pods over a quota"
        repeat(refusals.follow_events, lambda: _RETRY_SECONDS if refusals.is_following else _BLOCKED_SECONDS, failure)
        repeat(blocked_jobs.refresh, lambda: _BLOCKED_SECONDS, "Cannot check whether sidecars block a job")
        if certificate_name and not self.tls:
            certificate = ManagedCertificate(api, namespace, certificate_name)
            self.tls = lambda: certificate.context
            failure = "Cannot keep the webhook's certificate in place"
            repeat(certificate.reconcile, lambda: _CHECK_SECONDS if certificate.context else _RETRY_SECONDS, failure)
        if namespace_selector:
            missed_pods = MissedPodsCollector(api, namespace_selector, owner_labels)
            self._registry.register(missed_pods)
            repeat(missed_pods.refresh, lambda: _COUNT_SECONDS, "Cannot count the pods that lack the sidecar")

    def run(self, webhook: Server, status: Server | None) -> None:
        """Serve until one of the STOP_SIGNALS comes. The caller must have blocked them."""
        if status:
            status.start(self._route_status)
            log.info("serving %s/metrics", status.url)
        webhook.start(self._route_webhook)
        log.info("injecting %s at %s/inject", self._settings.image, webhook.url)
        signal.sigwait(STOP_SIGNALS)
        if self._lookups:
            # In a cluster the Service sends requests for some seconds more, and an unanswered pod gets no sidecar.
            signal.sigtimedwait(STOP_SIGNALS, 5.0)

    def _route_webhook(self, request: Request) -> Response:
        if request.method != "POST":
            return _NOT_FOUND if request.path == "/metrics" else self._route_status(request)
        if request.truncated:
            admission = admit_after_error(request.body, "is too large to hold")
        else:
            # Only the API server knows a namespace's labels, so it tells them by the path that it calls.
            opted_in = request.path == "/inject/namespace"
            with time_limit(lookup_seconds(request.target)):
                admission = review(request.body, self._settings, self._lookups, namespace_opted_in=opted_in)
        self._admissions.labels(admission.outcome).inc()
        return Response(HTTPStatus.OK, admission.response, "application/json")

    def _route_status(self, request: Request) -> Response:
        if request.path == "/metrics":
            return metrics_response(self._registry, request)
        return Response(HTTPStatus.OK, b"ok\n") if request.path == "/healthz" else _NOT_FOUND


def lookup_seconds(target: str) -> float:
    """How long a review's lookups may take in all. The API server drops an answer that comes after its `timeout`."""
    timeout = float(stated[1]) if (stated := _TIMEOUT_PARAMETER.search(target)) else _DEFAULT_TIMEOUT
    return max(timeout - _ANSWER_SECONDS, timeout / 2)


def repeat(task: Callable[[], None], interval: Callable[[], float], failure: str) -> None:
    """Start a thread that calls `task` for ever. `failure` starts the log message when a call fails."""

    def loop() -> None:
        last_error = None
        while True:
            try:
                task()
                last_error = None
            except ApiError as error:
                # A conflict means that another replica has just done the same work.
                is_news = str(error) != last_error and error.status != HTTPStatus.CONFLICT
                log.log(logging.WARNING if is_news else logging.DEBUG, "%s: %s", failure, error)
                last_error = str(error)
            except Exception as error:
                internal_errors.report(log, failure, error)
            time.sleep(interval())

    threading.Thread(target=loop, name=f"memslope-{task.__name__}", daemon=True).start()
