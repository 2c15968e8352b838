"""`memslope agent --node`: samples each covered pod in turn, from one scan of /proc and one query of the GPU driver."""

import logging
import os
import shutil
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from memslope.agent.last_findings import LastFindings
from memslope.agent.loop import SamplingLoop
from memslope.agent.monitor import JobMonitor, MonitorStatus, log_notices
from memslope.agent.settings import Settings
from memslope.agent.state import StateStore
from memslope.collectors.gpu.backend import GpuReader, GpuState, as_unreachable
from memslope.collectors.gpu.collector import read_timeout
from memslope.collectors.gpu.registry import find_backend
from memslope.collectors.kernel.containers import ByContainer, ContainerIndex
from memslope.collectors.kernel.procfs import Procfs
from memslope.collectors.platform import Platform
from memslope.collectors.process.collector import Target
from memslope.collectors.sampler import Clock, Sampler
from memslope.kube.api import KubeApi
from memslope.kube.deadlines import earliest
from memslope.kube.handover import is_handed_over
from memslope.kube.names import SIDECAR, SIDECAR_LABEL
from memslope.kube.node.deaths import NodeDeaths
from memslope.kube.node.jobs import JobDeadlines
from memslope.kube.node.pods import NodeDuty, NodePod, PodWatch
from memslope.kube.node.settings import pod_settings
from memslope.kube.tuning import Tunable
from memslope.logs import PrefixedLog, internal_errors
from memslope.model.findings import Findings
from memslope.model.issues import Reason, Severity, Source, SourceIssue
from memslope.model.samples import Sample
from memslope.reports.notices import Announcer
from memslope.text import printable

_STATE_PREFIX = "pod-"
_MAX_WARNING_LENGTH = 256
_REACH_GPUS = "Set the chart's node.runtimeClassName, or mount the driver's library into the agent."

log = logging.getLogger(__name__)


class NodeOptions(NamedTuple):
    """Which pods a node agent covers, where it keeps their history, and what they may set."""

    node: str
    gpu_pods: bool  # Those that ask for GPUs.
    selector: str | None  # Further pods, by their labels.
    state: str | None
    tunable: Tunable


class NodeMonitor:
    """Keeps one PodMonitor for each covered pod that runs on this node."""

    def __init__(self, api: KubeApi, options: NodeOptions, settings: Settings, loop: SamplingLoop) -> None:
        self._settings, self._state, self._loop = settings, options.state, loop
        self._procfs, self._clock, self._backend, self._announcer = Procfs(), Clock(), find_backend(), Announcer()
        self._index = ContainerIndex(self._procfs)
        self._idle = self._backend.no_reader(Reason.STARTING, "GPUs are not read until there is a pod to watch.")
        self._driver, self._shared_gpus = self._idle, GpuReader(GpuState())
        self._deaths = NodeDeaths(settings.labels)

        def watch(selector: str | None, is_watched: Callable[[NodePod], bool] = lambda pod: True) -> PodWatch:
            def on_delete(pod: NodePod) -> None:
                if is_watched(pod):
                    self._deaths.deleted.append(pod)

            return PodWatch(api, options.node, selector, loop.sample_soon, on_delete)

        # The API server applies the selector, so that it means just what it means to kubectl.
        self._all = watch(None, lambda pod: pod.may_use_gpus or pod.has_sidecar) if options.gpu_pods else None
        self._selected = watch(options.selector) if options.selector else None
        self._with_sidecars = self._all or watch(SIDECAR_LABEL)  # For their deaths, which a sidecar cannot outlast.
        self._jobs, self._tunable = JobDeadlines(api), options.tunable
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
        watches = self._with_sidecars, self._selected
        api_issues = {watch.issue.key: watch.issue for watch in watches if watch and watch.issue}
        covered = self._covered_pods()
        local = (self._with_handover(pod, processes) for pod in covered.values() if self._runs_here(pod, processes))
        running = {pod.uid: pod for pod in local if pod.duty is not NodeDuty.NOTHING}
        # Pending pods too, so that a deadline is usually known by the first sample.
        wanted = (pod for pod in covered.values() if pod.duty is not NodeDuty.NOTHING or pod.uid in running)
        self._jobs.follow({pod.uid: pod.job for pod in wanted if pod.job})
        for uid in self._monitors.keys() - running.keys():
            ended = self._monitors.pop(uid)
            ended.close()
            self._deaths.add(uid, ended.status.deaths)
            ended.sampler.close()
        if not api_issues:
            self._remove_state_except(covered)
        pods = [self._step_pod(pod, processes) for pod in running.values()]
        with internal_errors.caught(log, "Deaths are missing from /metrics"):
            with_sidecars = {uid: pod for uid, pod in self._with_sidecars.pods.items() if pod.has_sidecar}
            pods += self._deaths.statuses(with_sidecars | covered, time.time())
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
            monitor = self._monitor_of(pod)
            monitor.update(pod, processes)
            monitor.step()
        except Exception as error:
            internal_errors.report(log, f"A sample of pod {pod.namespace}/{pod.name} failed", error)
            message = printable(f"Watching this pod failed: {error!r}.")
            findings = Findings(issues=(SourceIssue(Source.PROCFS, Reason.ERROR, Severity.FAILING, message),))
            sources = Source.PROCFS, Source.CGROUP, self._backend.source
            return MonitorStatus(findings, None, sources, (*self._settings.labels, *pod.labels))
        self._deaths.add(pod.uid, monitor.status.deaths)
        return monitor.status._replace(deaths=())

    def _monitor_of(self, pod: NodePod) -> "PodMonitor":
        """The pod's monitor. When the pod's settings change, a new one goes on from the history that was kept."""
        monitor = self._monitors.get(pod.uid)
        declared = pod.annotations, earliest(pod.end_time, self._jobs.end_times.get(pod.uid))
        if monitor and monitor.declared == declared:
            return monitor
        settings, warnings = pod_settings(self._settings, self._tunable, *declared)
        for warning in (warning for warning in warnings if not monitor or warning not in monitor.warnings):
            log.warning("%s/%s: %s", pod.namespace, pod.name, printable(warning[:_MAX_WARNING_LENGTH]))
        if not monitor or monitor.settings != settings:
            log.debug("watching pod %s/%s with %s", pod.namespace, pod.name, settings)
            if monitor:
                self._monitors.pop(pod.uid).give_way()
                self._deaths.add(pod.uid, monitor.status.deaths)
            state = self._state and os.path.join(self._state, _STATE_PREFIX + pod.uid)
            monitor = self._monitors[pod.uid] = PodMonitor(self._procfs, pod, self._shared_gpus, settings, state)
        monitor.declared, monitor.warnings = declared, warnings
        return monitor

    def _read_gpus(self) -> GpuState:
        # An attached client blocks GPU resets, MIG changes and driver upgrades, which are done on an empty node.
        if not self._monitors or self._loop.stopping:
            self.interrupt()
        elif self._driver is self._idle:
            self._driver = self._backend.open_reader(self._loop.sample_soon, None)
        return self._driver.read(read_timeout(self._settings.sampling.interval))

    def _covered_pods(self) -> dict[str, NodePod]:
        pods = {uid: p for uid, p in self._all.pods.items() if p.may_use_gpus} if self._all else {}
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


class _PodPlatform(Platform):
    """A pod as the API server describes it, seen from the node's PID namespace."""

    is_pod = host_pids = True

    def __init__(self, procfs: Procfs, pod: NodePod) -> None:
        super().__init__(procfs)
        self.pod, self.measures_host = pod, pod.duty is not NodeDuty.GPU
        self.node_processes: ByContainer = {}

    def pids(self) -> dict[int, int]:
        sidecar = SIDECAR if self.pod.duty is not NodeDuty.ALL else None
        watched = (self.node_processes.get(key, {}) for key, name in self.pod.containers.items() if name != sidecar)
        return {pid: inode for pids in watched for pid, inode in pids.items()}

    def container_name(self, container_id: str, pid: int) -> str | None:
        return self.pod.containers.get(container_id)

    def declared_limit(self, container: str) -> int | None:
        return self.pod.limits.get(container)

    def shared_limit(self) -> int | None:
        return self.pod.shared_limit


class _PodSampler(Sampler):
    """Reports only the issues that are the node agent's to report, in the terms of a pod."""

    _platform: _PodPlatform

    def take(self) -> Sample:
        sample, pod = super().take(), self._platform.pod
        issues = [issue for issue in sample.issues if self._platform.measures_host or issue.source in self.sources]
        if pod.requests_gpus:
            issues = [as_unreachable(issue, "the node agent", _REACH_GPUS) for issue in issues]
        return sample._replace(issues=tuple(issues))


class PodMonitor(JobMonitor):
    """The monitor of one of the node's pods. The node's one GPU reader serves them all."""

    def __init__(self, procfs: Procfs, pod: NodePod, gpus: GpuReader, settings: Settings, state: str | None) -> None:
        log = PrefixedLog(logging.getLogger(__name__), f"{pod.namespace}/{pod.name}")
        self._platform, self.settings = _PodPlatform(procfs, pod), settings
        self.declared: tuple[Mapping[str, str], float | None] | None = (
            None  # The annotations and end behind `settings`.
        )
        self.warnings: Sequence[str] = ()  # Of those annotations.
        sampler = _PodSampler(self._platform, Target(), gpus, settings.sampling)
        super().__init__(sampler, settings, pod_uid=pod.uid, log=log)
        self._last_findings = LastFindings(log, settings.sampling.interval, None)
        self.listeners.append(self._last_findings)
        if state:
            self.keep_state(StateStore(state, settings, log=log))

    def update(self, pod: NodePod, node_processes: ByContainer) -> None:
        """Take the pod's latest description and the node's processes, before a step."""
        self._platform.pod, self._platform.node_processes = pod, node_processes
        self.status = self.status._replace(labels=(*self.settings.labels, *pod.labels))

    def give_way(self) -> None:
        """Close for a successor. The pod runs on, so these are not its last findings."""
        self.listeners.remove(self._last_findings)
        self.close()
        self.sampler.close()
