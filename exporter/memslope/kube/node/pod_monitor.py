"""One pod as the node agent watches it: with a sampler, an analyzer and a cap of its own, as if it had a sidecar."""

import logging

from memslope.agent.last_findings import LastFindings
from memslope.agent.monitor import JobMonitor
from memslope.agent.settings import Settings
from memslope.agent.state import StateStore
from memslope.collectors.gpu.backend import GpuReader, as_unreachable
from memslope.collectors.kernel.container_index import ByContainer
from memslope.collectors.kernel.procfs import Procfs
from memslope.collectors.platform import Platform
from memslope.collectors.process.collector import Target
from memslope.collectors.sampler import Sampler
from memslope.kube.names import SIDECAR
from memslope.kube.node.pod import NodeDuty, NodePod
from memslope.logs import PrefixedLog
from memslope.model.samples import Sample

_REACH_GPUS = "Set the chart's node.runtimeClassName, or mount the driver's library into the agent."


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
        self._platform, self._user_labels = _PodPlatform(procfs, pod), settings.labels
        sampler = _PodSampler(self._platform, Target(), gpus, settings.sampling)
        super().__init__(sampler, settings, pod_uid=pod.uid, log=log)
        self.listeners.append(LastFindings(log, settings.sampling.interval, None))
        if state:
            self.keep_state(StateStore(state, settings, log=log))

    def update(self, pod: NodePod, node_processes: ByContainer) -> None:
        """Take the pod's latest description and the node's processes, before a step."""
        self._platform.pod, self._platform.node_processes = pod, node_processes
        self.status = self.status._replace(labels=(*self._user_labels, *pod.labels))
