"""`memslope agent --node`: samples each covered pod in turn, from one scan of /proc and one query of the GPU driver."""

import logging
import os
import shutil
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from memslope.agent.monitor import MonitorStatus, log_notices
from memslope.agent.settings import Settings
from memslope.collectors.gpu.backend import GpuReader, GpuState
from memslope.collectors.gpu.collector import read_timeout
from memslope.collectors.gpu.registry import find_backend
from memslope.collectors.kernel.container_index import ByContainer, ContainerIndex
from memslope.collectors.kernel.procfs import Procfs
from memslope.collectors.sampler import Clock
from memslope.kube.api import Api
from memslope.kube.handover import is_handed_over
from memslope.kube.names import SIDECAR
from memslope.kube.node.pod import NodeDuty, NodePod
from memslope.kube.node.pod_monitor import PodMonitor
from memslope.kube.node.pod_watch import PodWatch
from memslope.logs import internal_errors
from memslope.model.findings import Findings
from memslope.model.issues import Reason, Severity, Source, SourceIssue
from memslope.reports.notices import Announcer
from memslope.text import printable

_STATE_PREFIX = "pod-"

log = logging.getLogger(__name__)


class PodSelection(NamedTuple):
    """Which pods a node agent covers."""

    node: str
    gpu_pods: bool  # Those that ask for GPUs.
    selector: str | None  # Further pods, by their labels.


class NodeMonitor:
    """Keeps one PodMonitor for each covered pod that runs on this node."""

    def __init__(
        self, api: Api, selection: PodSelection, settings: Settings, state: str | None, on_change: Callable[[], None]
    ) -> None:
        """`on_change` is called, on another thread, when the API server or the GPU driver starts or stops working."""
        self._settings, self._state, self._on_change = settings, state, on_change
        self._procfs, self._clock, self._backend, self._announcer = Procfs(), Clock(), find_backend(), Announcer()
        self._index = ContainerIndex(self._procfs)
        self._idle = self._backend.no_reader(Reason.STARTING, "GPUs are not read until there is a pod to watch.")
        self._driver, self._shared_gpus = self._idle, GpuReader(GpuState())
        # The API server applies the selector, so that it means just what it means to kubectl.
        self._all = PodWatch(api, selection.node, None, on_change) if selection.gpu_pods else None
        self._selected = PodWatch(api, selection.node, selection.selector, on_change) if selection.selector else None
        self._monitors: dict[str, PodMonitor] = {}
        sources = Source.PROCFS, self._backend.source, Source.KUBERNETES
        self.status = MonitorStatus(Findings(), None, sources, settings.labels)

    def step(self, agent_issues: Sequence[SourceIssue] = ()) -> None:
        started = time.perf_counter()
        # The driver goes first, so that every process that it lists is found by the scan.
        self._shared_gpus.state = self._read_gpus()
        gpus_read, processes = time.perf_counter(), self._index.scan()
        durations = {"gpu": gpus_read - started, "process": time.perf_counter() - gpus_read}
        # Before the pods, so that a first list that arrives in between cannot make their state look abandoned.
        api_issues = {watch.issue.key: watch.issue for watch in (self._all, self._selected) if watch and watch.issue}
        covered = self._covered_pods()
        local = (self._with_handover(pod, processes) for pod in covered.values() if self._runs_here(pod, processes))
        running = {pod.uid: pod for pod in local if pod.duty is not NodeDuty.NOTHING}
        for uid in self._monitors.keys() - running.keys():
            self._monitors.pop(uid).close()
        if not api_issues:
            self._remove_state_except(covered)
        pods = [self._step_pod(pod, processes) for pod in running.values()]
        issues = (*self._shared_gpus.state.issues, *api_issues.values(), *agent_issues)
        findings = Findings(self._clock.read(), issues=issues)
        self.status = self.status._replace(findings=findings, taken=time.time(), pods=pods, durations=durations)
        log_notices(log, self._announcer.notices(findings))

    def interrupt(self) -> None:
        driver, self._driver = self._driver, self._idle
        driver.close()

    def close(self) -> None:
        for monitor in list(self._monitors.values()):
            monitor.close()

    def _step_pod(self, pod: NodePod, processes: ByContainer) -> MonitorStatus:
        try:
            if pod.uid not in self._monitors:
                log.debug("watching pod %s/%s", pod.namespace, pod.name)
                state = self._state and os.path.join(self._state, _STATE_PREFIX + pod.uid)
                self._monitors[pod.uid] = PodMonitor(self._procfs, pod, self._shared_gpus, self._settings, state)
            monitor = self._monitors[pod.uid]
            monitor.update(pod, processes)
            monitor.step()
        except Exception as error:
            internal_errors.report(log, f"A sample of pod {pod.namespace}/{pod.name} failed", error)
            message = printable(f"Watching this pod failed: {error!r}.")
            findings = Findings(issues=(SourceIssue(Source.PROCFS, Reason.ERROR, Severity.FAILING, message),))
            sources = Source.PROCFS, Source.CGROUP, self._backend.source
            return MonitorStatus(findings, None, sources, (*self._settings.labels, *pod.labels))
        return monitor.status

    def _read_gpus(self) -> GpuState:
        # An attached client blocks GPU resets, MIG changes and driver upgrades, which are done on an empty node.
        if not self._monitors:
            self.interrupt()
        elif self._driver is self._idle:
            self._driver = self._backend.open_reader(self._on_change, None)
        return self._driver.read(read_timeout(self._settings.sampling.interval))

    def _covered_pods(self) -> dict[str, NodePod]:
        pods = {uid: pod for uid, pod in self._all.pods.items() if pod.may_use_gpus} if self._all else {}
        return {**pods, **(self._selected.pods if self._selected else {})}

    def _runs_here(self, pod: NodePod, processes: ByContainer) -> bool:
        """Whether the pod has processes on this node, and is not the agent's own."""
        containers = [processes[key] for key in pod.containers if key in processes]
        return bool(containers) and not any(self._procfs.own_pid() in pids for pids in containers)

    def _with_handover(self, pod: NodePod, processes: ByContainer) -> NodePod:
        """Take over the GPUs of a pod whose sidecar has found that it cannot reach them."""
        sidecar = [pid for key, name in pod.containers.items() if name == SIDECAR for pid in processes.get(key, ())]
        handed_over = pod.duty is NodeDuty.NOTHING and sidecar and is_handed_over(self._procfs, sidecar[0])
        return pod._replace(duty=NodeDuty.GPU) if handed_over else pod

    def _remove_state_except(self, pods: Mapping[str, NodePod]) -> None:
        with suppress(OSError):
            for entry in os.listdir(self._state) if self._state else ():
                if entry.startswith(_STATE_PREFIX) and entry.removeprefix(_STATE_PREFIX) not in pods:
                    shutil.rmtree(f"{self._state}/{entry}")
