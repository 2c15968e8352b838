"""The node agent's monitor: samples each covered pod in turn, from one scan of /proc and one query of the driver."""

import logging
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from memslope.agent.loop import SamplingLoop
from memslope.agent.monitor import REPLAY_SECONDS, MonitorStatus, log_notices
from memslope.agent.settings import Settings
from memslope.collectors.gpu.backend import GpuReader, GpuState
from memslope.collectors.gpu.collector import read_timeout
from memslope.collectors.gpu.registry import find_backend
from memslope.collectors.kernel.containers import ByContainer, ContainerIndex
from memslope.collectors.kernel.procfs import Procfs
from memslope.collectors.sampler import Clock
from memslope.kube.api import KubeApi
from memslope.kube.handover import is_handed_over
from memslope.kube.names import SIDECAR
from memslope.kube.node.deaths import NodeDeaths
from memslope.kube.node.jobs import JobDeadlines
from memslope.kube.node.namespaces import IgnoredNamespaces
from memslope.kube.node.pod_monitor import PodMonitor, tunable_on_a_node
from memslope.kube.node.pods import NodeDuty, NodePod, PodWatch
from memslope.kube.node.state import NodeState
from memslope.kube.tuning import Tunable
from memslope.kube.workloads import OwnerLabels
from memslope.logs import internal_errors
from memslope.model.findings import Findings
from memslope.model.issues import Reason, Severity, Source, SourceIssue
from memslope.reports.notices import Announcer
from memslope.text import printable

log = logging.getLogger(__name__)


class NodeOptions(NamedTuple):
    """Which pods a node agent covers, where it keeps their history, what they may set, and who owns them."""

    node: str
    gpu_pods: bool  # Those that ask for GPUs.
    selector: str | None  # Further pods, by their labels.
    state: str | None
    tunable: Tunable
    owner_labels: OwnerLabels = ()


class NodeMonitor:
    """Keeps one PodMonitor for each covered pod that runs on this node."""

    def __init__(self, api: KubeApi, options: NodeOptions, settings: Settings, loop: SamplingLoop) -> None:
        self._settings, self._loop, self._gpu_pods = settings, loop, options.gpu_pods
        self._procfs, self._clock, self._backend, self._announcer = Procfs(), Clock(), find_backend(), Announcer()
        self._index = ContainerIndex(self._procfs)
        self._idle = self._backend.no_reader(Reason.STARTING, "GPUs are not read until there is a pod to watch.")
        self._driver, self._shared_gpus = self._idle, GpuReader(GpuState())
        self._state = NodeState(options.state) if options.state else None
        self._deaths = NodeDeaths(settings.labels, self._state.deaths_file if self._state else None)

        def watch(selector: str | None, is_watched: Callable[[NodePod], bool]) -> PodWatch:
            def on_delete(pod: NodePod) -> None:
                if is_watched(pod):
                    self._deaths.deleted.append(pod)

            return PodWatch(api, options.node, selector, loop.sample_soon, on_delete, options.owner_labels)

        # Pods with a sidecar count for their deaths, which a sidecar cannot outlast.
        self._all = watch(None, lambda pod: self._is_covered_anyway(pod) or pod.has_sidecar)
        # The API server applies the selector, so that it means just what it means to kubectl.
        self._selected = watch(options.selector, lambda pod: True) if options.selector else None
        self._jobs, self._tunable = JobDeadlines(api), tunable_on_a_node(options.tunable)
        self._monitors: dict[str, PodMonitor] = {}
        self._has_listed = False
        self.namespaces = IgnoredNamespaces(api)
        self.started = threading.Event()  # Is set when `status` first has all the pods, each with its history.
        sources = Source.PROCFS, self._backend.source, Source.KUBERNETES
        self.status = MonitorStatus(Findings(), None, sources, settings.labels)

    @property
    def is_catching_up(self) -> bool:
        """Whether the next step should come soon."""
        is_starting = self._has_listed and not self.namespaces.has_tried_all and not self.started.is_set()
        return is_starting or any(monitor.is_catching_up for monitor in self._monitors.values())

    def step(self, agent_issues: Sequence[SourceIssue] = ()) -> None:
        started = time.perf_counter()
        # The driver goes first, so that every process that it lists is found by the scan.
        self._shared_gpus.state = self._read_gpus()
        gpus_read, processes = time.perf_counter(), self._index.scan()
        durations = {"gpu": gpus_read - started, "process": time.perf_counter() - gpus_read}
        # Before the pods, so that a first list that arrives in between cannot make their state look abandoned.
        api_issues = {w.issue.key: w.issue for w in (self._all, self._selected) if w and w.issue}
        if not self._has_listed and not self._all.issue:
            self._has_listed = True
            self._take_over(processes)
        pods = self._step_pods(processes, knows_all=not api_issues) if self._has_listed else []
        issues = (*self._shared_gpus.state.issues, *api_issues.values(), *agent_issues)
        findings = Findings(self._clock.read(), issues=issues)
        self.status = self.status._replace(findings=findings, taken=time.time(), pods=pods, durations=durations)
        if not api_issues and not self.is_catching_up:
            self.started.set()
        log_notices(log, self._announcer.notices(findings))

    def interrupt(self) -> None:
        driver, self._driver = self._driver, self._idle
        driver.close()

    def close(self) -> None:
        for monitor in list(self._monitors.values()):
            monitor.close()

    def _take_over(self, processes: ByContainer) -> None:
        """Go on from what the node's last agent knew."""
        if self._state:
            self._state.take_over(self._procfs, self._all.pods.values(), processes)
        self._deaths.restore(time.time())

    def _step_pods(self, processes: ByContainer, *, knows_all: bool) -> list[MonitorStatus]:
        covered = {uid: pod for uid, pod in self._all.pods.items() if self._is_covered_anyway(pod)}
        covered |= self._selected.pods if self._selected else {}
        local = (self._with_handover(pod, processes) for pod in covered.values() if self._runs_here(pod, processes))
        running = {pod.uid: pod for pod in local if pod.duty is not NodeDuty.NOTHING}
        # Pending pods too, so that a deadline is usually known by the first sample.
        wanted = (pod for pod in covered.values() if pod.duty is not NodeDuty.NOTHING or pod.uid in running)
        self._jobs.follow({pod.uid: pod.job for pod in wanted if pod.job})
        self._close_monitors_except(running)
        if self._state and knows_all:
            self._state.remove_pods_except({*running, *_unfinished(covered)})
        replay_until = time.monotonic() + REPLAY_SECONDS
        statuses = list(filter(None, (self._step_pod(pod, processes, replay_until) for pod in running.values())))
        watched = {uid: pod for uid, pod in self._all.pods.items() if pod.has_sidecar} | covered
        with internal_errors.caught(log, "Deaths are missing from /metrics"):
            statuses += self._deaths.statuses(watched, time.time())
        exported = (dict(status.labels)["namespace"] for status in statuses)
        self.namespaces.follow({*exported, *(pod.namespace for pod in _unfinished(watched).values())})
        return statuses

    def _close_monitors_except(self, running: Mapping[str, NodePod]) -> None:
        for uid in self._monitors.keys() - running.keys():
            ended = self._monitors.pop(uid)
            ended.close()
            self._deaths.add(uid, ended.status.deaths)
            ended.sampler.close()

    def _step_pod(self, pod: NodePod, processes: ByContainer, replay_until: float) -> MonitorStatus | None:
        """The pod's status, unless its history is still being restored."""
        try:
            if not (monitor := self._monitors.get(pod.uid)):
                state = self._state.pod_directory(pod.uid) if self._state else None
                monitor = PodMonitor(self._procfs, pod, self._shared_gpus, self._settings, self._tunable, state)
                self._monitors[pod.uid] = monitor
            monitor.update(pod, processes, self._jobs.end_times.get(pod.uid))
            monitor.step(replay_until=replay_until)
        except Exception as error:
            internal_errors.report(log, f"A sample of pod {pod.namespace}/{pod.name} failed", error)
            message = printable(f"Watching this pod failed: {error!r}.")
            findings = Findings(issues=(SourceIssue(Source.PROCFS, Reason.ERROR, Severity.FAILING, message),))
            sources = Source.PROCFS, Source.CGROUP, self._backend.source
            return MonitorStatus(findings, None, sources, (*self._settings.labels, *pod.labels))
        self._deaths.add(pod.uid, monitor.status.deaths)
        return None if monitor.status.taken is None else monitor.status._replace(deaths=())

    def _read_gpus(self) -> GpuState:
        # An attached client blocks GPU resets, MIG changes and driver upgrades, which are done on an empty node.
        if not self._monitors or self._loop.stopping:
            self.interrupt()
        elif self._driver is self._idle:
            self._driver = self._backend.open_reader(self._loop.sample_soon, None)
        return self._driver.read(read_timeout(self._settings.sampling.interval))

    def _is_covered_anyway(self, pod: NodePod) -> bool:
        """Whether the pod is covered without the selector."""
        return pod.is_left_out or (self._gpu_pods and pod.may_use_gpus)

    def _runs_here(self, pod: NodePod, processes: ByContainer) -> bool:
        """Whether the pod has processes on this node, and is not the agent's own."""
        containers = [processes[key] for key in pod.containers if key in processes]
        return bool(containers) and not any(self._procfs.own_pid() in pids for pids in containers)

    def _with_handover(self, pod: NodePod, processes: ByContainer) -> NodePod:
        """Take over the GPUs of a pod whose sidecar has found that it cannot reach them."""
        sidecar = [pid for key, name in pod.containers.items() if name == SIDECAR for pid in processes.get(key, ())]
        handed_over = pod.duty is NodeDuty.NOTHING and sidecar and is_handed_over(self._procfs, sidecar[0])
        return pod._replace(duty=NodeDuty.GPU) if handed_over else pod


def _unfinished(pods: Mapping[str, NodePod]) -> dict[str, NodePod]:
    return {uid: pod for uid, pod in pods.items() if not pod.evidence.is_final}
