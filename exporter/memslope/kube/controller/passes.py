"""One pass: ask Prometheus, mark the pods, and consider restarts. Trouble with one pod does not stop the rest."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from memslope.kube.api import ApiError
from memslope.kube.controller.annotator import Annotator
from memslope.kube.controller.cluster import Cluster, DeposedError
from memslope.kube.controller.events import Events
from memslope.kube.controller.evictions import Evictions
from memslope.kube.controller.findings import Findings, Overview
from memslope.kube.controller.ledger import LedgerError, LedgerStore
from memslope.kube.controller.marking import own_leaks, unexplained_kill
from memslope.kube.controller.metrics import ControllerMetrics
from memslope.kube.controller.objects import Pod, PodKey
from memslope.kube.controller.policy import Rules
from memslope.kube.controller.prometheus import BlindError
from memslope.kube.controller.restarter import Patient, Restarter

_MOST_SILENCES = 3
_GLANCES_PER_PASS = 100


class Outcome(NamedTuple):
    trouble: str | None
    """The first thing that went wrong."""
    watched_jobs: int | None = None
    """None where Prometheus could not be believed."""


class _GivenUpError(Exception):
    pass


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
        self._troubles: list[str] = []
        self._silences = 0
        self._glanced: dict[PodKey, float] = {}

    @property
    def awaits_outcome(self) -> bool:
        return any(restart.open for restart in self._evictions.ledger.restarts)

    def follow_evictions(self) -> None:
        """Between passes, so that a job that completes on an eviction is told of at once."""
        with self._whole():
            self._follow()

    def run_pass(self) -> Outcome:
        began, jobs = time.monotonic(), None
        with self._whole():
            self._events.send()
            self._cluster.forget_wishes()
            has_ledger = self._follow()
            patients, jobs, now = self._mark()
            self._restarter.begin_pass(patients, jobs or 0, now)
            self._metrics.figures["leaking_pods"] = len(patients)
            # The breaker can count only the pods that were read.
            for patient in patients if has_ledger and not self._silences else ():
                with self._step(f"pod {'/'.join(patient.pod.key)}"):
                    self._restarter.consider(patient)
        trouble = next(iter(self._troubles), None)
        self._metrics.figures |= {
            "up": not trouble,
            "pass_seconds": time.monotonic() - began,
            "watched_jobs": jobs or 0,
        }
        return Outcome(trouble, jobs)

    def _follow(self) -> bool:
        known = False
        with self._step("the ledger"):
            self._evictions.refresh()
            known = True
        for restart in self._evictions.ledger.restarts if known else ():
            if restart.open:
                with self._step(f"the eviction of {restart.namespace}/{restart.pod.name}"):
                    self._evictions.follow(restart, time.time())
        return known

    def _mark(self) -> tuple[list[Patient], int | None, float]:
        """Returns the running pods that are labelled, the soonest to die first."""
        pods: dict[PodKey, Pod] = {}
        for namespace in self._cluster.scopes():
            with self._step("the leaking pods"):
                pods |= {pod.key: pod for pod in self._cluster.labelled_pods(namespace)}
        try:
            overview = self._findings.overview()
            now, jobs = overview.time, overview.jobs
            pods |= self._newcomers(overview, pods)
            reports = self._findings.reports([key for key, pod in pods.items() if not pod.ended], now)
            kills = {key: kill for key, pod in pods.items() if (kill := unexplained_kill(pod))}
            last_growth = self._findings.last_growth(kills, now)
        except BlindError as error:
            self._note(f"Prometheus cannot be believed, so nothing is evicted or cleared: {error}")
            self._annotator.remember_only(())
            return [Patient(pod, None) for pod in pods.values() if _is_patient(pod)], None, time.time()
        self._annotator.remember_only({pod.uid for pod in pods.values()})
        patients = []
        for key, pod in pods.items():
            with self._step(f"pod {'/'.join(key)}"):
                pod = self._annotator.annotate(pod, reports.get(key, ()), last_growth.get(key), now)
            if _is_patient(pod):
                patients.append(Patient(pod, next(iter(own_leaks(pod, reports.get(key, ()))), None)))
        return sorted(patients, key=lambda one: one.leak.growth.urgency if one.leak else (0, 0)), jobs, now

    def _newcomers(self, overview: Overview, known: dict[PodKey, Pod]) -> dict[PodKey, Pod]:
        """Every job is near its limit by the forecast while it loads, so those pods take turns."""
        self._glanced = {key: self._glanced.get(key, 0) for key in overview.were_near if self._cluster.covers(key)}
        turn = sorted(self._glanced.keys() - known.keys(), key=self._glanced.__getitem__)[:_GLANCES_PER_PASS]
        self._glanced |= dict.fromkeys(turn, overview.time)
        found = {}
        for key in filter(self._cluster.covers, (overview.leaking - known.keys()).union(turn)):
            with self._step(f"pod {'/'.join(key)}"):
                pod = self._cluster.pod(key)
                if pod and (key in overview.leaking or pod.kills):
                    found[key] = pod
        return found

    @contextmanager
    def _whole(self) -> Iterator[None]:
        self._troubles, self._silences = [], 0
        try:
            yield
        except DeposedError:
            self._troubles.append("this replica stopped leading in mid-pass")
        except _GivenUpError:
            pass

    @contextmanager
    def _step(self, about: str) -> Iterator[None]:
        self._cluster.insist_on_leading()
        try:
            yield
        except DeposedError:
            raise
        except Exception as error:
            self._note(f"{about}: {error if isinstance(error, ApiError | LedgerError) else repr(error)}")
            # Each has had its retries. An API server that is in trouble is not asked about a thousand more pods.
            self._silences += isinstance(error, ApiError) and error.may_pass
            if self._silences >= _MOST_SILENCES:
                raise _GivenUpError from None

    def _note(self, trouble: str) -> None:
        self._metrics.errors.inc()
        self._troubles.append(trouble)


def _is_patient(pod: Pod) -> bool:
    return pod.labelled and not pod.ended and not pod.terminating
