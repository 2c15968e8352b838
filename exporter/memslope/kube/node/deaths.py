"""The deaths that a node agent exports: those that it saw, and those in the status of watched pods."""

from collections import deque
from collections.abc import Iterable, Mapping

from memslope.agent.monitor import MonitorStatus
from memslope.agent.settings import Labels
from memslope.kube.deaths.recent import RecentDeaths
from memslope.kube.deaths.reconcile import MAX_DEATHS, distinct, find_deaths
from memslope.kube.node.pods import NodePod
from memslope.model.deaths import DeathSummary
from memslope.model.findings import Findings


class NodeDeaths:
    """It outlasts a pod's monitor, which ends with the pod's processes, before the kubelet has said why they did."""

    def __init__(self, labels: Labels) -> None:
        self._labels, self._recent = labels, RecentDeaths()
        self._accounts: dict[str, list[DeathSummary]] = {}  # By pod UID.
        self.deleted: deque[NodePod] = deque(maxlen=1000)  # Other threads add the last copy of each watched pod.

    def add(self, uid: str, deaths: Iterable[DeathSummary]) -> None:
        """Take the deaths that a pod's monitor has found."""
        accounts = distinct([*deaths, *self._accounts.get(uid, ())])
        self._accounts[uid] = sorted(accounts, key=lambda death: death.time)[-MAX_DEATHS:]

    def statuses(self, pods: Mapping[str, NodePod], now: float) -> list[MonitorStatus]:
        """A status for each pod with a recent death. It has no source and no sample, so it exports only those."""
        pods = dict(pods)
        while self.deleted:
            pod = self.deleted.popleft()
            pods[pod.uid] = pod._replace(evidence=pod.evidence._replace(is_final=True))
        for uid, pod in pods.items():
            found = find_deaths(pod.evidence, now, self._accounts.get(uid, ()), hears_agent=not pod.has_sidecar)
            self._recent.update(uid, (*self._labels, *pod.labels), found.settled, now)
        self._accounts = {uid: deaths for uid, deaths in self._accounts.items() if uid in pods}
        self._recent.expire(now)
        recent = self._recent.by_labels(now).items()
        return [MonitorStatus(Findings(), None, (), labels, deaths=deaths) for labels, deaths in recent]
