"""One pass: ask Prometheus, mark the pods, and consider restarts."""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from memslope.kube.controller.annotator import Annotator
from memslope.kube.controller.cluster import Cluster, DeposedError
from memslope.kube.controller.events import Events
from memslope.kube.controller.evictions import Evictions
from memslope.kube.controller.findings import Findings, Overview
from memslope.kube.controller.ledger import LedgerStore
from memslope.kube.controller.marking import own_leaks, unexplained_kill
from memslope.kube.controller.metrics import ControllerMetrics
from memslope.kube.controller.objects import Pod, PodKey
from memslope.kube.controller.policy import Rules
from memslope.kube.controller.prometheus import BlindError
from memslope.kube.controller.restarter import Patient, Restarter
from memslope.kube.controller.steps import Steps, T

_GLANCES_PER_PASS = 100


class Outcome(NamedTuple):
    trouble: str | None
    """The first thing that went wrong."""
    watched_jobs: int | None = None
    """None where Prometheus could not be believed."""


class Controller:
    def __init__(
        self,
        cluster: Cluster,
        findings: Findings,
        store: LedgerStore,
        rules: Rules,
        metrics: ControllerMetrics,
        say: Callable[[str], None],
        *,
        dry_run: bool = False,
    ) -> None:
        self._cluster, self._findings, self._metrics = cluster, findings, metrics
        self._events = events = Events(cluster.api, say)
        self._annotator = Annotator(cluster, events, metrics)
        self._evictions = Evictions(cluster, store, events, metrics)
        self._restarter = Restarter(cluster, self._evictions, events, metrics, rules, dry_run=dry_run)
        self._glanced: dict[PodKey, float] = {}

    @property
    def awaits_outcome(self) -> bool:
        return any(restart.is_fresh(time.time()) for restart in self._evictions.ledger.restarts)

    def follow_evictions(self) -> None:
        """Between passes, so that a job that completes on an eviction is told of at once. A pass tells of trouble."""
        with suppress(DeposedError):
            self._follow(Steps(self._cluster, self._metrics.errors.inc), only_fresh=True)

    def run_pass(self) -> Outcome:
        began, steps, jobs = time.monotonic(), Steps(self._cluster, self._metrics.errors.inc), None
        try:
            jobs = self._run(steps)
        except DeposedError:
            steps.troubles.append("this replica stopped leading in mid-pass")
        trouble = next(iter(steps.troubles), self._events.trouble)
        self._metrics.figures |= {
            "up": not trouble,
            "pass_seconds": time.monotonic() - began,
            "watched_jobs": jobs or 0,
        }
        return Outcome(trouble, jobs)

    def _run(self, steps: Steps) -> int | None:
        cluster = self._cluster
        cluster.forget_wishes()
        self._follow(steps)
        lists = [
            steps.attempt("the leaking pods", name, partial(cluster.labelled_pods, name)) for name in cluster.scopes()
        ]
        pods = {pod.key: pod for listed in lists for pod in listed or ()}
        try:
            overview = self._findings.overview()
            now, jobs, patients = overview.time, overview.jobs, self._mark(steps, overview, pods)
        except BlindError as error:
            steps.note(f"Prometheus cannot be believed, so nothing is evicted or cleared: {error}")
            self._annotator.remember_only(())
            now, jobs, patients = time.time(), None, [Patient(pod, None) for pod in pods.values() if _is_patient(pod)]
        if jobs == 0 and (patients or self._has_sidecars(steps)):
            steps.troubles.append(
                "Prometheus has no figures of the watched pods. Check its scraping, and the tenant and labels"
            )
        self._restarter.begin_pass(patients, jobs or 0, now)
        self._metrics.figures["leaking_pods"] = len(patients)
        for patient in patients:
            self._for_pod(steps, patient.pod.key, partial(self._restarter.consider, patient))
        return jobs

    def _follow(self, steps: Steps, *, only_fresh: bool = False) -> None:
        self._events.send_waiting()
        steps.attempt("the ledger", None, self._evictions.refresh)
        ledger = self._evictions.ledger
        for restart in ledger.restarts if ledger.version else ():
            if restart.is_fresh(time.time()) if only_fresh else restart.open:
                key = restart.namespace, restart.pod.name
                self._for_pod(steps, key, partial(self._evictions.follow, restart, time.time()))

    def _mark(self, steps: Steps, overview: Overview, labelled: dict[PodKey, Pod]) -> list[Patient]:
        """Returns the running pods that are then labelled, the soonest to die first. Raises BlindError."""
        pods, now = labelled | self._newcomers(steps, overview, labelled), overview.time
        reports = self._findings.reports([key for key, pod in pods.items() if not pod.ended], now)
        kills = {key: kill for key, pod in pods.items() if (kill := unexplained_kill(pod))}
        last_growth = self._findings.last_growth(kills, now)
        self._annotator.remember_only({pod.uid for pod in pods.values()})
        patients = []
        for key, pod in pods.items():
            own = reports.get(key, ())
            pod = (
                self._for_pod(steps, key, partial(self._annotator.annotate, pod, own, last_growth.get(key), now)) or pod
            )
            if _is_patient(pod):
                patients.append(Patient(pod, next(iter(own_leaks(pod, own)), None)))
        return sorted(patients, key=lambda one: one.leak.growth.urgency if one.leak else (0, 0))

    def _newcomers(self, steps: Steps, overview: Overview, known: dict[PodKey, Pod]) -> dict[PodKey, Pod]:
        """Every job is near its limit by the forecast while it loads, so those pods take turns."""
        self._glanced = {key: self._glanced.get(key, 0) for key in overview.were_near}
        turn = sorted(self._glanced.keys() - known.keys(), key=self._glanced.__getitem__)[:_GLANCES_PER_PASS]
        self._glanced |= dict.fromkeys(turn, overview.time)
        found = {}
        for key in (overview.leaking - known.keys()).union(turn):
            pod = self._for_pod(steps, key, partial(self._cluster.pod, key))
            if pod and (key in overview.leaking or pod.kills):
                found[key] = pod
        return found

    def _has_sidecars(self, steps: Steps) -> bool:
        """A cluster in which nothing is watched has no figures either, and is not blind."""
        asks = ((name, partial(self._cluster.has_sidecars, name)) for name in self._cluster.scopes())
        return any(steps.attempt("the watched pods", *ask) for ask in asks)

    def _for_pod(self, steps: Steps, key: PodKey, work: Callable[[], T]) -> T | None:
        return steps.attempt(f"pod {'/'.join(key)}", key[0], work)


def _is_patient(pod: Pod) -> bool:
    return pod.labelled and not pod.ended and not pod.terminating
