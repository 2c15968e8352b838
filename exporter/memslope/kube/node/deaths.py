"""The deaths that a node agent exports: those that it saw, and those in the status of watched pods."""

import json
import logging
import os
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from math import inf
from typing import NamedTuple

from memslope.agent.monitor import MonitorStatus
from memslope.agent.settings import Labels
from memslope.kube.deaths.recent import EXPORT_SECONDS, RecentDeaths
from memslope.kube.deaths.reconcile import MAX_DEATHS, distinct, find_deaths
from memslope.kube.node.pods import NodePod
from memslope.model.deaths import DeathSummary
from memslope.model.findings import Findings
from memslope.reports.death_summaries import from_lines, to_line

_VERSION = 1  # Of the file's format.
_ROUNDING_SECONDS = 2.0

log = logging.getLogger(__name__)


class _PodDeaths(NamedTuple):
    labels: Labels
    deaths: Sequence[DeathSummary]  # Oldest first.


class NodeDeaths:
    """It outlasts a pod's monitor, which ends with the pod's processes, before the kubelet has said why they did.

    With a file, it outlasts the agent too. The next one would else tell of a death in other words, as of a new one.
    """

    def __init__(self, labels: Labels, path: str | None) -> None:
        self._labels, self._path, self._recent = labels, path, RecentDeaths()
        self._accounts: dict[str, list[DeathSummary]] = {}  # By pod UID, like the next two.
        self._in_file: dict[str, _PodDeaths] = {}
        self._restored_until: dict[str, float] = {}  # The time of the last death that an earlier agent has told of.
        self.deleted: deque[NodePod] = deque(maxlen=1000)  # Other threads add the last copy of each watched pod.

    def restore(self, now: float) -> None:
        """Go on with the deaths in the file."""
        self._in_file = _read(self._path) if self._path else {}
        for uid, (labels, deaths) in self._in_file.items():
            self._accounts[uid], self._restored_until[uid] = list(deaths), deaths[-1].time + _ROUNDING_SECONDS
            self._recent.update(uid, (*self._labels, *labels), deaths, now)

    def add(self, uid: str, deaths: Iterable[DeathSummary]) -> None:
        """Take the deaths that a pod's monitor has found. It finds those in its history again, from fewer samples."""
        new = (death for death in deaths if death.time > self._restored_until.get(uid, -inf))
        accounts = distinct([*new, *self._accounts.get(uid, ())])
        self._accounts[uid] = sorted(accounts, key=lambda death: death.time)[-MAX_DEATHS:]

    def statuses(self, pods: Mapping[str, NodePod], now: float) -> list[MonitorStatus]:
        """A status for each pod with a recent death. It has no source and no sample, so it exports only those."""
        pods = dict(pods)
        while self.deleted:
            pod = self.deleted.popleft()
            pods[pod.uid] = pod._replace(evidence=pod.evidence._replace(is_final=True))
        gone = ((uid, known) for uid, known in self._in_file.items() if uid not in pods)
        to_keep = {uid: known for uid, known in gone if now - known.deaths[-1].time < EXPORT_SECONDS}
        for uid, pod in pods.items():
            found = find_deaths(pod.evidence, now, self._accounts.get(uid, ()), hears_agent=not pod.has_sidecar)
            self._recent.update(uid, (*self._labels, *pod.labels), found.settled, now)
            if deaths := found.all:
                to_keep[uid] = _PodDeaths(pod.labels, deaths)
        if self._path and to_keep != self._in_file:
            _write(self._path, to_keep)
        self._in_file = to_keep
        self._accounts = {uid: deaths for uid, deaths in self._accounts.items() if uid in pods or uid in to_keep}
        self._recent.expire(now)
        recent = self._recent.by_labels(now).items()
        return [MonitorStatus(Findings(), None, (), labels, deaths=deaths) for labels, deaths in recent]


def _write(path: str, pods: Mapping[str, _PodDeaths]) -> None:
    stored = {uid: {"labels": dict(pod.labels), "deaths": list(map(to_line, pod.deaths))} for uid, pod in pods.items()}
    temporary = f"{path}.{os.getpid()}"  # Two agents run during a rollout.
    try:
        with open(temporary, "w", encoding="utf-8") as file:
            json.dump({"version": _VERSION, "pods": stored}, file)
        os.replace(temporary, path)
    except OSError as error:
        log.warning("cannot keep the recent deaths in %s: %s", path, error.strerror)
        with suppress(OSError):
            os.unlink(temporary)


def _read(path: str) -> dict[str, _PodDeaths]:
    found = {}
    try:
        with open(path, encoding="utf-8") as file:
            stored = json.load(file)
        if stored["version"] != _VERSION:
            raise ValueError("it is of another release")
        for uid, pod in stored["pods"].items():
            labels = tuple((name, str(value)) for name, value in pod["labels"].items())
            if (deaths := from_lines("\n".join(pod["deaths"]))) and {"namespace", "pod"} <= pod["labels"].keys():
                found[uid] = _PodDeaths(labels, deaths)
    except FileNotFoundError:
        pass
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        log.warning("the recent deaths are lost, as %s cannot be read: %r", path, error)
    return found
