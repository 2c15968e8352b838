"""Every covered pod of a node, sampled in turn from one look at /proc and one at NVML."""

import os
import shutil
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from memslope.agent.loop import Loop, OnError
from memslope.agent.monitor import Settings, Snapshot
from memslope.collectors.clock import Clock
from memslope.collectors.containers import ByContainer, ContainerIndex
from memslope.collectors.gpu.state import GpuState
from memslope.collectors.gpu.vendors.nvidia.reader import Nvml, Relayed
from memslope.collectors.kernel.procfs import Procfs
from memslope.collectors.sampler import LONGEST_NVML_WAIT
from memslope.console import Console
from memslope.kube.api import Api
from memslope.kube.handover import is_handed_over
from memslope.kube.names import SIDECAR
from memslope.kube.node.coverage import NodePod, Share
from memslope.kube.node.pod_watch import SOURCE, PodWatch
from memslope.kube.node.tenant import Tenant
from memslope.model.findings import Findings
from memslope.model.issues import Reason, Severity, Source, SourceIssue
from memslope.reports.notices import Announcer
from memslope.text import printable

_HISTORY_PREFIX = "pod-"
_IDLE = GpuState(
    issues=(SourceIssue("nvml", Reason.STARTING, Severity.ABSENT, "NVML is not loaded until there is a pod to watch."),)
)


class Covered(NamedTuple):
    node: str
    gpu_pods: bool
    selector: str | None
    """Further pods, by their labels."""


class NodeWatcher:
    def __init__(self, api: Api, covered: Covered, settings: Settings, console: Console, state: str | None) -> None:
        self._settings, self._console, self._state = settings, console, state
        self._procfs, self._loop, self._clock = Procfs(), Loop(settings.interval), Clock()
        self._residents = ContainerIndex(self._procfs)
        wake = self._loop.wake_if_slow
        self._nvml: Nvml | None = None
        self._gpus = Relayed()
        # The API server applies the selector, so that it means just what it means to kubectl.
        self._all = PodWatch(api, covered.node, None, wake) if covered.gpu_pods else None
        self._selected = PodWatch(api, covered.node, covered.selector, wake) if covered.selector else None
        self._watches = [watch for watch in (self._all, self._selected) if watch]
        self._announcer = Announcer()
        self._tenants: dict[str, Tenant] = {}
        self._latest = Snapshot(Findings(), None, False, sources=("procfs", "nvml", SOURCE))

    def start(self, on_error: OnError) -> None:
        for watch in self._watches:
            watch.start()
        self._loop.start(lambda: self._step(on_error), self._close, on_error)

    def snapshot(self) -> Snapshot:
        return self._latest._replace(stalled=self._loop.stalled)

    def stop(self) -> None:
        self._loop.stop(self._release_gpus)

    def _step(self, on_error: OnError) -> None:
        # NVML goes first, so that every process it lists is among the residents.
        self._gpus.state = self._read_gpus()
        residents = self._residents.scan()
        watch_gaps = {watch.issue.reason: watch.issue for watch in self._watches if watch.issue}
        covered = self._covered()
        present = (self._with_handover(pod, residents) for pod in covered.values() if self._runs_here(pod, residents))
        running = {pod.uid: pod for pod in present if pod.share is not Share.NOTHING}
        for uid in self._tenants.keys() - running.keys():
            self._tenants.pop(uid).close()
        if not watch_gaps:
            self._forget_history(covered)
        snapshots = []
        for pod in running.values():
            try:
                snapshots.append(self._tenant(pod).sample(pod, residents, on_error))
            except Exception as error:
                on_error(error)
                issue = SourceIssue(
                    Source.PROCFS, Reason.ERROR, Severity.FAILING, printable(f"Watching this pod failed: {error!r}.")
                )
                snapshots.append(Snapshot(Findings(issues=(issue,)), None, False, pod.labels))
        issues = (*self._gpus.state.issues, *watch_gaps.values(), *filter(None, [self._loop.pause.issue]))
        findings = Findings(self._clock.read(), issues=issues)
        self._latest = self._latest._replace(findings=findings, taken=time.time(), pods=snapshots)
        self._loop.note_sample()
        for notice in self._announcer.notices(findings):
            self._console.say(notice.text, notice.colour)

    def _read_gpus(self) -> GpuState:
        """An attached client blocks GPU resets, MIG changes and driver upgrades, which are done on an empty node."""
        if not self._tenants:
            self._release_gpus()
            return _IDLE
        self._nvml = self._nvml or Nvml(self._loop.wake_if_slow)
        return self._nvml.read(min(self._settings.interval / 2, LONGEST_NVML_WAIT))

    def _release_gpus(self) -> None:
        nvml, self._nvml = self._nvml, None
        if nvml:
            nvml.close()

    def _runs_here(self, pod: NodePod, residents: ByContainer) -> bool:
        """The agent's own pod is left out."""
        containers = [residents[identifier] for identifier in pod.containers if identifier in residents]
        return bool(containers) and not any(self._procfs.own_pid() in pids for pids in containers)

    def _covered(self) -> dict[str, NodePod]:
        pods = {uid: pod for uid, pod in self._all.pods.items() if pod.may_use_gpus} if self._all else {}
        return {**pods, **(self._selected.pods if self._selected else {})}

    def _with_handover(self, pod: NodePod, residents: ByContainer) -> NodePod:
        sidecar = [pid for key, name in pod.containers.items() if name == SIDECAR for pid in residents.get(key, ())]
        handed_over = pod.share is Share.NOTHING and sidecar and is_handed_over(self._procfs, sidecar[0])
        return pod._replace(share=Share.GPU) if handed_over else pod

    def _tenant(self, pod: NodePod) -> Tenant:
        if pod.uid not in self._tenants:
            history = self._state and os.path.join(self._state, _HISTORY_PREFIX + pod.uid)
            self._tenants[pod.uid] = Tenant(self._procfs, pod, self._gpus, self._settings, self._console, history)
        return self._tenants[pod.uid]

    def _forget_history(self, pods: Mapping[str, NodePod]) -> None:
        with suppress(OSError):
            for entry in os.listdir(self._state) if self._state else ():
                if entry.startswith(_HISTORY_PREFIX) and entry.removeprefix(_HISTORY_PREFIX) not in pods:
                    shutil.rmtree(f"{self._state}/{entry}")

    def _close(self) -> None:
        for tenant in self._tenants.values():
            tenant.close()
