"""The node agent's monitor of one pod."""

import logging

from memslope.agent.last_findings import LastFindings
from memslope.agent.monitor import JobMonitor
from memslope.agent.settings import Settings
from memslope.agent.state import StateStore
from memslope.collectors.gpu.backend import GpuReader, as_unreachable, unsupported_issue
from memslope.collectors.gpu.ownership import ALL
from memslope.collectors.kernel.containers import ByContainer
from memslope.collectors.kernel.procfs import Procfs
from memslope.collectors.platform import Platform
from memslope.collectors.process.collector import Target
from memslope.collectors.sampler import Sampler
from memslope.kube.deadlines import earliest
from memslope.kube.names import SIDECAR
from memslope.kube.node.pods import NodeDuty, NodePod
from memslope.kube.node.rights import refusal_advice
from memslope.kube.pod_settings import PodSettings
from memslope.kube.tuning import Tunable
from memslope.logs import PrefixedLog
from memslope.model.issues import Reason
from memslope.model.samples import Resource, Sample

_REACH_GPUS = (
    "Under GPU Operator set the chart's node.runtimeClassName, or with its NRI plugin node.podAnnotations. "
    "Elsewhere mount the driver's library. See docs/gpu-access.md."
)
_REFUSALS = {Reason.REFUSED, Reason.ENVIRONMENT_REFUSED, Reason.SHM_UNREADABLE, Reason.UNREADABLE}


def tunable_on_a_node(tunable: Tunable) -> Tunable:
    """The options that a pod may set for the node agent. All pods are sampled together, so `interval` is not one."""

    def own_gpus(text: str) -> frozenset[str]:
        names: frozenset[str] = tunable["own-gpus"](text)
        # A pod may see only its own GPUs, numbered from 0. Here those words would mean its neighbours' too.
        if any(name == ALL or name[0].isdigit() for name in names):
            raise ValueError("the node agent sees all of the node's GPUs, and so takes only auto, none or UUIDs")
        return names

    return {option: parse for option, parse in tunable.items() if option != "interval"} | {"own-gpus": own_gpus}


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
        sample, platform = super().take(), self._platform
        pod, backend = platform.pod, platform.gpu_backend
        issues = [issue for issue in sample.issues if platform.measures_host or issue.source in self.sources]
        if pod.requests_gpus:
            issues = [as_unreachable(issue, "the node agent", _REACH_GPUS) for issue in issues]
        elif pod.unsupported_gpu and all(reading.subject.resource is not Resource.GPU for reading in sample.readings):
            issues = [issue for issue in issues if issue.source != backend.source]
            issues.append(unsupported_issue(backend, pod.unsupported_gpu))
        if any(issue.reason in _REFUSALS for issue in issues):
            fix = refusal_advice(platform.procfs, platform.pids())
            issues = [i._replace(fix=fix) if i.reason in (*_REFUSALS, Reason.UPPER_BOUND) else i for i in issues]
        return sample._replace(issues=tuple(issues))


class PodMonitor(JobMonitor):
    """The monitor of one of the node's pods. The node's one GPU reader serves them all."""

    def __init__(
        self, procfs: Procfs, pod: NodePod, gpus: GpuReader, defaults: Settings, tunable: Tunable, state: str | None
    ) -> None:
        log = PrefixedLog(logging.getLogger(__name__), f"{pod.namespace}/{pod.name}")
        self._platform, self._pod_settings = _PodPlatform(procfs, pod), PodSettings(defaults, tunable, log)
        settings = self._pod_settings.update(pod.annotations)
        sampler = _PodSampler(self._platform, Target(), gpus, settings.sampling)
        super().__init__(sampler, settings, pod_uid=pod.uid, log=log)
        self.listeners.append(LastFindings(log, settings.sampling.interval, None))
        if state:
            self.keep_state(StateStore(state, settings, log=log))

    def update(self, pod: NodePod, node_processes: ByContainer, job_end_time: float | None) -> None:
        """Take the pod's latest description, the node's processes and the deadline of the pod's job, before a step."""
        self._platform.pod, self._platform.node_processes = pod, node_processes
        settings = self._pod_settings.update(pod.annotations)
        end_time = earliest(pod.end_time, job_end_time, settings.sampling.end_time)
        settings = settings._replace(sampling=settings.sampling._replace(end_time=end_time))
        if settings != self.settings:
            self.retune(settings)
        self.status = self.status._replace(labels=(*settings.labels, *pod.labels))
