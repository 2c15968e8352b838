"""The control loop. Each pass follows earlier evictions, annotates leaks, considers restarts and reports deaths."""

import logging
import signal
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TypeVar

from memslope.kube.api import ApiError, KubeContext
from memslope.kube.controller.annotator import Annotator, own_leaks, unexplained_kill
from memslope.kube.controller.cluster import Cluster, LeadershipLostError
from memslope.kube.controller.death_reporter import DeathReporter
from memslope.kube.controller.death_watch import DeathWatch
from memslope.kube.controller.evictor import Evictor
from memslope.kube.controller.fleet import FleetOverview, FleetReader
from memslope.kube.controller.lease import Heartbeat, Lease
from memslope.kube.controller.ledger import LedgerError, LedgerStore
from memslope.kube.controller.metrics import ControllerMetrics, PassResult
from memslope.kube.controller.objects import Pod, PodKey
from memslope.kube.controller.policy import RestartRules, deciding_leak
from memslope.kube.controller.restarter import LeakingPod, Restarter
from memslope.kube.workloads import OwnerLabels
from memslope.logs import internal_errors
from memslope.signals import STOP_SIGNALS, wait_for_stop
from memslope.web.query_api import PrometheusUnavailableError
from memslope.web.server import Server

_MAX_KILL_CHECKS = 100  # Pods that one pass reads only to see whether they were OOM-killed.
_MAX_DEATH_REQUESTS = 200  # Pods that one pass reads or writes for deaths, so that many cannot delay a restart.
_MAX_FAILURES_IN_A_ROW = 3
_STALL_SECONDS = 600.0  # Without progress for this long, /healthz fails.

T = TypeVar("T")
Pods = dict[PodKey, Pod]
log = logging.getLogger(__name__)


class _StepRunner:
    """Runs the steps of one pass, so that a failure with one pod or namespace does not stop the rest.

    A failed request has had its retries, which take seconds. So after a few in a row the namespace is skipped,
    and all namespaces are if the API server does not answer at all.
    """

    def __init__(self, cluster: Cluster, metrics: ControllerMetrics) -> None:
        self._cluster, self._metrics, self._unanswered = cluster, metrics, 0
        self._failures: Counter[str | None] = Counter()  # In a row, by namespace.
        self.errors: list[str] = []

    def fail(self, message: str) -> None:
        log.debug("step failed: %s", message)
        self._metrics.errors.inc()
        self.errors.append(message)

    def run(self, subject: str, namespace: str | None, step: Callable[..., T], *arguments: object) -> T | None:
        """The step's result, or None if it fails or is skipped. Raises LeadershipLostError."""
        if max(self._failures[namespace], self._unanswered) >= _MAX_FAILURES_IN_A_ROW:
            return None
        self._cluster.assert_leader()
        try:
            result = step(*arguments)
        except LeadershipLostError:
            raise
        except (ApiError, LedgerError) as error:
            self.fail(f"{subject}: {error}")
            if isinstance(error, ApiError) and error.is_transient:
                self._failures[namespace] += 1
                self._unanswered += error.status is None
        except Exception as error:
            internal_errors.report(log, f"This pass skips {subject}", error)
            self.fail(f"{subject}: {error!r}")
        else:
            self._failures[namespace] = self._unanswered = 0
            return result
        return None

    def for_pod(self, key: PodKey, step: Callable[..., T], *arguments: object) -> T | None:
        return self.run(f"pod {key}", key.namespace, step, *arguments)


class Reconciler:
    """Brings the cluster's pods into line with what their agents report."""

    def __init__(
        self,
        cluster: Cluster,
        fleet: FleetReader,
        store: LedgerStore,
        rules: RestartRules,
        metrics: ControllerMetrics,
        owner_labels: OwnerLabels = (),
    ) -> None:
        self._cluster, self._fleet, self._store, self._metrics = cluster, fleet, store, metrics
        self._annotator = Annotator(cluster, metrics)
        self._evictor = Evictor(cluster, store, metrics)
        self._restarter = Restarter(cluster, self._evictor, metrics, rules)
        self.watches = [DeathWatch(cluster.api, namespace) for namespace in cluster.namespaces]  # Not yet started.
        self._deaths = DeathReporter(cluster, self.watches, metrics, owner_labels)
        self._last_kill_check: dict[PodKey, float] = {}

    def run_pass(self) -> PassResult:
        began, steps, result = time.monotonic(), _StepRunner(self._cluster, self._metrics), PassResult()
        try:
            result = self._reconcile(steps)
        except LeadershipLostError:
            steps.errors.append("this replica lost its Lease or was told to stop during a pass")
        except Exception as failure:
            internal_errors.report(log, "The rest of this pass is skipped", failure)
            steps.fail(f"internal error: {failure!r}")
        error = next(iter(steps.errors), self._cluster.events.error or self._deaths.error)
        result = result._replace(error=error, up=not error, pass_seconds=time.monotonic() - began)
        self._metrics.last_pass = result
        log.debug("pass ended: %s", result)
        return result

    def follow_evictions(self) -> None:
        """Check recent evictions between passes, so that a job that completes on one is reported at once."""
        if any(entry.is_recent(time.time()) for entry in self._store.ledger.entries):
            with suppress(LeadershipLostError):
                self._follow(_StepRunner(self._cluster, self._metrics), only_recent=True)

    def _reconcile(self, steps: _StepRunner) -> PassResult:
        cluster = self._cluster
        cluster.clear_cache()
        self._follow(steps)
        # After a failure the last answer stays, so that an outage of the API server pages for no ignored namespace.
        if (ignored := steps.run("the ignored namespaces", None, cluster.ignored_namespaces)) is not None:
            self._metrics.ignored_namespaces = ignored
        lists = [steps.run("the leaking pods", name, cluster.labelled_pods, name) for name in cluster.namespaces]
        pods = {pod.key: pod for listed in lists for pod in listed or ()}
        try:
            overview = self._fleet.overview()
            now, jobs, leaking = overview.time, overview.jobs, self._annotate(steps, overview, pods)
        except PrometheusUnavailableError as error:
            steps.fail(f"Prometheus query failed: {error}. No pod is evicted or cleared until it answers")
            self._annotator.forget_all_but(())
            now, jobs, leaking = time.time(), None, [LeakingPod(pod, None) for pod in pods.values() if pod.is_leaking]
        watched = (steps.run("the watched pods", name, cluster.has_sidecars, name) for name in cluster.namespaces)
        # Having no metrics is an error only if some pod is watched.
        if jobs == 0 and (leaking or any(watched)):
            steps.errors.append("Prometheus has no metrics of the watched pods. Check its targets, tenant and labels")
        breaker_open = self._restarter.begin_pass(leaking, jobs or 0, now)
        for pod, leak in leaking:
            steps.for_pod(pod.key, self._restarter.consider, pod, leak)
        self._report_deaths(steps, now, has_prometheus=jobs is not None)
        return PassResult(watched_jobs=jobs, leaking_pods=len(leaking), breaker_open=breaker_open)

    def _report_deaths(self, steps: _StepRunner, now: float, *, has_prometheus: bool) -> None:
        """Without Prometheus, those that pods' statuses show are still reported."""
        accounts = None
        try:
            accounts = self._fleet.deaths(now) if has_prometheus else None
        except PrometheusUnavailableError as error:
            steps.fail(f"Prometheus query failed: {error}. Deaths in running pods are missed until it answers")
        for due in self._deaths.begin_pass(accounts, now):
            if self._deaths.requests < _MAX_DEATH_REQUESTS:
                steps.for_pod(due.key if isinstance(due, Pod) else due, self._deaths.report, due, now)

    def _follow(self, steps: _StepRunner, *, only_recent: bool = False) -> None:
        self._cluster.events.send_queued()
        steps.run("the ledger", None, self._store.refresh)
        ledger = self._store.ledger
        for entry in ledger.entries if ledger.version else ():
            if entry.is_recent(time.time()) if only_recent else entry.is_open:
                steps.for_pod(PodKey(entry.namespace, entry.pod.name), self._evictor.follow, entry, time.time())
        self._metrics.halted = self._store.ledger.halted

    def _annotate(self, steps: _StepRunner, overview: FleetOverview, labelled: Pods) -> list[LeakingPod]:
        """Update labels and annotations. Returns the running pods that then have the label, soonest to die first."""
        pods, now, leaking = labelled | self._new_pods(steps, overview, labelled), overview.time, []
        reports = self._fleet.reports([key for key, pod in pods.items() if not pod.ended], now)
        kills = {key: kill for key, pod in pods.items() if (kill := unexplained_kill(pod))}
        before_kill = self._fleet.growth_before(kills, now)
        self._annotator.forget_all_but({pod.uid for pod in pods.values()})
        for key, pod in pods.items():
            own = reports.get(key, ())
            pod = steps.for_pod(key, self._annotator.annotate, pod, own, before_kill.get(key), now) or pod
            if pod.is_leaking:
                leaking.append(LeakingPod(pod, deciding_leak(own_leaks(pod, own))))
        return sorted(leaking, key=lambda one: one.leak.record.urgency if one.leak else (0, 0))

    def _new_pods(self, steps: _StepRunner, overview: FleetOverview, labelled: Pods) -> Pods:
        """Unlabelled pods that have just begun to leak, or that were near their limit and have been OOM-killed."""
        # By its forecast every job is near its limit while it loads, so those pods take turns.
        checked = self._last_kill_check = {key: self._last_kill_check.get(key, 0) for key in overview.were_near}
        turn = sorted(checked.keys() - labelled.keys(), key=checked.__getitem__)[:_MAX_KILL_CHECKS]
        checked.update(dict.fromkeys(turn, overview.time))
        pods = (steps.for_pod(key, self._cluster.pod, key) for key in (overview.leaking - labelled.keys()).union(turn))
        return {pod.key: pod for pod in pods if pod and (pod.key in overview.leaking or pod.kills)}


class Controller:
    """One replica. Its Lease and its ledger are called `name`, in the namespace of `home`."""

    def __init__(
        self,
        home: KubeContext,
        name: str,
        fleet: FleetReader,
        rules: RestartRules,
        namespaces: Sequence[str],
        owner_labels: OwnerLabels,
    ) -> None:
        self._rules, self._namespaces, self._stalls_at = rules, namespaces, time.monotonic() + _STALL_SECONDS
        self._lease = Lease(home.api, home.namespace, name)
        self._metrics = ControllerMetrics(lambda: self._lease.held, is_alive=lambda: time.monotonic() < self._stalls_at)
        cluster, store = Cluster(home.api, namespaces, self._may_act), LedgerStore(home.api, home.namespace, name)
        self._reconciler = Reconciler(cluster, fleet, store, rules, self._metrics, owner_labels)

    def run(self, server: Server, interval: float) -> None:
        """Work until one of STOP_SIGNALS comes. The caller must have blocked them in every thread."""
        server.start(self._metrics.route)
        mode = "in a dry run" if self._rules.dry_run else "on" if self._rules.enabled else "off"
        log.info("serving %s/metrics. Restarts are %s", server.url, mode)
        self._lease.start()
        for watch in self._reconciler.watches:
            watch.start()
        next_pass, last_status = 0.0, None
        while not wait_for_stop(min(1.0, interval)):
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

    def _may_act(self) -> bool:
        """Whether this replica leads and is not stopping. Every step asks, so each call also counts as progress."""
        self._stalls_at = time.monotonic() + _STALL_SECONDS
        return self._lease.held and not signal.sigpending() & STOP_SIGNALS
