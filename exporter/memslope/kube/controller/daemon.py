"""The controller's process: it wires the parts together, and runs passes while this replica leads."""

import logging
import signal
import time
from collections.abc import Sequence

from memslope.kube.controller.cluster import Cluster
from memslope.kube.controller.fleet import FleetReader
from memslope.kube.controller.lease import Heartbeat, Lease
from memslope.kube.controller.ledger import LedgerStore
from memslope.kube.controller.metrics import ControllerMetrics
from memslope.kube.controller.policy import RestartRules
from memslope.kube.controller.reconciler import Reconciler
from memslope.kube.kubeconfig import KubeContext
from memslope.signals import STOP_SIGNALS
from memslope.web.server import Server

_TICK_SECONDS = 1.0
_STALL_SECONDS = 600.0  # Without progress for this long, /healthz fails.

log = logging.getLogger(__name__)


class Controller:
    """One replica. Its Lease and its ledger are called `name`, in the namespace of `home`."""

    def __init__(
        self, home: KubeContext, name: str, fleet: FleetReader, rules: RestartRules, namespaces: Sequence[str]
    ) -> None:
        self._rules, self._namespaces, self._last_progress = rules, namespaces, time.monotonic()
        self._lease = Lease(home.api, home.namespace, name)
        self._metrics = ControllerMetrics(lambda: self._lease.held, self._is_alive)
        cluster, store = Cluster(home.api, namespaces, self._may_act), LedgerStore(home.api, home.namespace, name)
        self._reconciler = Reconciler(cluster, fleet, store, rules, self._metrics)

    def run(self, server: Server, interval: float) -> None:
        """Work until one of STOP_SIGNALS comes. The caller must have blocked them in every thread."""
        server.start(self._metrics.route)
        mode = "in a dry run" if self._rules.dry_run else "on" if self._rules.enabled else "off"
        log.info("serving %s/metrics. Restarts are %s", server.url, mode)
        self._lease.start()
        next_pass, last_status = 0.0, None
        while not signal.sigtimedwait(STOP_SIGNALS, min(_TICK_SECONDS, interval)):
            if not self._may_act():
                next_pass = 0.0
            elif time.monotonic() >= next_pass:
                next_pass = time.monotonic() + interval
                result = self._reconciler.run_pass()
                jobs, error = result.watched_jobs, result.error
                self._lease.heartbeat = Heartbeat(time.time(), interval, self._namespaces, jobs, error)
                status = error or ("watching jobs" if jobs else "Prometheus has no memslope metrics of any job")
                if status != last_status:
                    log.log(logging.WARNING if error else logging.INFO, "%s", status)
                    last_status = status
            else:
                self._reconciler.follow_evictions()
        log.info("stopping")
        self._lease.release()

    def _is_alive(self) -> bool:
        return time.monotonic() - self._last_progress < _STALL_SECONDS

    def _may_act(self) -> bool:
        """Whether this replica leads and is not stopping. Every step asks, so each call also counts as progress."""
        self._last_progress = time.monotonic()
        return self._lease.held and not signal.sigpending() & STOP_SIGNALS
