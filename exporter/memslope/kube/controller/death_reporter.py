"""Writes each death by memory onto its pod, records it as an Event, and has it exported."""

from collections.abc import Mapping, Sequence
from http import HTTPStatus

from memslope.kube.api import ApiError
from memslope.kube.controller.cluster import Cluster, PodEvent
from memslope.kube.controller.death_watch import DeathWatch
from memslope.kube.controller.metrics import AnnotationAction, ControllerMetrics
from memslope.kube.controller.objects import Pod, PodKey, display_time, format_time
from memslope.kube.controller.policy import PodAction
from memslope.kube.deaths.reconcile import PodDeaths, find_deaths, is_news
from memslope.kube.names import DEATH, DEATHS, DIED_LABEL
from memslope.kube.pods import Json
from memslope.kube.workloads import OwnerLabels, owner_label_values, series_labels
from memslope.model.deaths import DeathSummary
from memslope.reports.death_summaries import sentences, to_line

Accounts = Mapping[PodKey, Sequence[DeathSummary]]


class DeathReporter:
    """Keeps the pods that have news until that is written. Methods raise ApiError and LeadershipLostError."""

    def __init__(
        self, cluster: Cluster, watches: Sequence[DeathWatch], metrics: ControllerMetrics, owner_labels: OwnerLabels
    ) -> None:
        self._cluster, self._watches, self._metrics, self._owner_labels = cluster, watches, metrics, owner_labels
        self._accounts: Accounts = {}
        self._hears_agents = False
        self._watched: dict[str, Pod] = {}  # The latest copies from the watches, by UID.
        self._to_read: dict[PodKey, None] = {}  # Pods of which only Prometheus has news, in the order of their turns.
        self.requests = 0  # Pods that this pass has read or written.

    @property
    def error(self) -> str | None:
        return next((watch.error for watch in self._watches if watch.error), None)

    def begin_pass(self, accounts: Accounts | None, now: float) -> list[Pod | PodKey]:
        """The pods to report on. `accounts` are the death series of each pod, or None if Prometheus gave no answer."""
        self.requests, self._hears_agents = 0, accounts is not None
        self._metrics.deaths.expire(now)
        for watch in self._watches:
            self._watched |= watch.take()
        if accounts is not None:
            news = (key for key, deaths in accounts.items() if deaths != self._accounts.get(key))
            self._to_read, self._accounts = self._to_read | dict.fromkeys(news), accounts
        return [*self._watched.values(), *self._to_read]

    def report(self, due: Pod | PodKey, now: float) -> None:
        """Report on one pod. After a failure, or while a death is pending, it goes to the end of the next pass."""
        if isinstance(due, Pod):
            self._watched[due.uid] = self._watched.pop(due.uid)
            if not self._report(due, now).pending:
                del self._watched[due.uid]
            return
        self._to_read[due] = self._to_read.pop(due)
        self.requests += 1
        if not (pod := self._cluster.pod(due)) or not self._report(pod, now).pending:
            del self._to_read[due]

    def _report(self, pod: Pod, now: float) -> PodDeaths:
        written: Sequence[DeathSummary] = ()

        def find(copy: Pod) -> PodDeaths:
            return find_deaths(copy.evidence, now, self._accounts.get(pod.key, ()), hears_agent=self._hears_agents)

        def patch(latest: Pod) -> Json | None:
            nonlocal pod, written
            pod, ignored = latest, self._cluster.requested_action(latest) == PodAction.IGNORE
            written = () if ignored else find(latest).settled
            return _metadata_patch(latest, written)

        try:
            if patch(pod):
                self.requests += 1
                # It may be gone, and then its owner's Event is all that is left of it.
                self._cluster.patch_metadata(pod, patch)
        except ApiError as error:
            if error.status != HTTPStatus.NOT_FOUND:  # Its namespace has gone too.
                raise
        finally:
            # Alerts must not wait for a pod that cannot be patched.
            owner, node = owner_label_values(pod.labels, self._owner_labels), [("node", pod.node)] if pod.node else []
            labels = *series_labels(pod.namespace, pod.name, pod.workload, pod.annotations, owner), *node
            self._metrics.deaths.update(pod.uid, labels, (deaths := find(pod)).settled, now)
        for death in written:
            if is_news(death, pod.evidence):
                key = death.kind, death.container, death.pid, round(death.time)
                event = PodEvent("DiedOfMemory", f"At {display_time(death.time)}, {sentences(death)}", key)
                self._metrics.actions.labels(AnnotationAction.DEATH_REPORTED).inc()
                self._cluster.events.record(pod.namespace, pod.ref, [pod.owner], event)
        return deaths


def _metadata_patch(pod: Pod, deaths: Sequence[DeathSummary]) -> Json | None:
    """The label and the annotations for these deaths, unless the pod has them."""
    lines = "\n".join(map(to_line, deaths)) or None
    if lines == pod.annotations.get(DEATHS):
        return None
    latest = f"{format_time(deaths[-1].time)} {sentences(deaths[-1])}" if deaths else None
    return {"labels": {DIED_LABEL: "true" if deaths else None}, "annotations": {DEATH: latest, DEATHS: lines}}
