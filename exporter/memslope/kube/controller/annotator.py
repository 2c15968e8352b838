"""Brings pods' labels and annotations into line with the findings."""

from collections.abc import Collection, Sequence

from memslope.kube.controller.cluster import Cluster
from memslope.kube.controller.events import Events
from memslope.kube.controller.findings import Report
from memslope.kube.controller.growth import Growth
from memslope.kube.controller.marking import Change, is_calm, own_leaks, plan
from memslope.kube.controller.metrics import ControllerMetrics
from memslope.kube.controller.objects import Pod
from memslope.kube.controller.policy import IGNORE, wanted_action
from memslope.kube.names import LEAKING_LABEL
from memslope.kube.pods import Json

SETTLE_SECONDS = 30.0
"""A dying job frees its memory and looks calm, a moment before its pod shows what happened."""


class Annotator:
    def __init__(self, cluster: Cluster, events: Events, metrics: ControllerMetrics) -> None:
        self._cluster, self._events, self._metrics = cluster, events, metrics
        self._calm_since: dict[str, float] = {}

    def remember_only(self, uids: Collection[str]) -> None:
        self._calm_since = {uid: since for uid, since in self._calm_since.items() if uid in uids}

    def annotate(self, pod: Pod, reports: Sequence[Report], last_growth: Growth | None, now: float) -> Pod:
        """Returns the pod as it then is. Raises ApiError and DeposedError."""
        if pod.labelled and is_calm(pod, reports):
            self._calm_since.setdefault(pod.uid, now)
        else:
            self._calm_since.pop(pod.uid, None)
        settled = now - self._calm_since.get(pod.uid, now) >= SETTLE_SECONDS
        wishes = self._cluster.wishes(pod.namespace)
        change: Change | None = None

        def metadata(latest: Pod) -> Json | None:
            nonlocal change
            ignored = wanted_action(latest.annotations, wishes) == IGNORE
            change = plan(
                latest, own_leaks(latest, reports), now, ignored=ignored, settled=settled, last_growth=last_growth
            )
            return change and {
                "labels": {LEAKING_LABEL: "true" if change.labelled else None},
                "annotations": change.annotations,
            }

        amended = self._cluster.amend(pod, metadata)
        if amended and change and (notice := change.notice):
            self._metrics.actions.labels(notice.deed).inc()
            owners = filter(None, [pod.owner])
            self._events.tell(
                pod.namespace, pod.ref, owners, notice.reason, notice.text, notice.occasion, warning=notice.warning
            )
        return amended or pod
