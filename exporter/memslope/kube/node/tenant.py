"""One pod as the node agent watches it: with a sampler, a judge and a cap of its own, as if it had a sidecar."""

import logging
import time

from memslope.agent.last_findings import LastFindings
from memslope.agent.loop import OnError
from memslope.agent.monitor import Listener, Settings, Snapshot, tell, with_gaps_of
from memslope.agent.state import StateStore
from memslope.collectors.clock import Clock
from memslope.collectors.containers import ByContainer
from memslope.collectors.gpu.state import as_unreachable
from memslope.collectors.gpu.vendors.nvidia.reader import GpuSource
from memslope.collectors.kernel.procfs import Procfs
from memslope.collectors.platform import Platform
from memslope.collectors.process.table import Target
from memslope.console import Console
from memslope.kube.names import SIDECAR
from memslope.kube.node.coverage import NodePod, Share
from memslope.model.samples import Sample
from memslope.reports.notices import Announcer

_REACH_GPUS = "Set the chart's node.runtimeClassName, or mount the driver's library into the agent."


class _Members(Platform):
    is_pod = host_pids = True

    def __init__(self, procfs: Procfs, pod: NodePod) -> None:
        super().__init__(procfs)
        self.pod, self.measures_host = pod, pod.share is not Share.GPU
        self.residents: ByContainer = {}

    def pids(self) -> dict[int, int]:
        own = SIDECAR if self.pod.share is not Share.ALL else None
        watched = (identifier for identifier, name in self.pod.containers.items() if name != own)
        return {pid: inode for identifier in watched for pid, inode in self.residents.get(identifier, {}).items()}

    def container_name(self, identifier: str, pid: int) -> str | None:
        return self.pod.containers.get(identifier)

    def stated_limit(self, container: str) -> int | None:
        return self.pod.limits.get(container)


class Tenant:
    def __init__(
        self, procfs: Procfs, pod: NodePod, gpus: GpuSource, settings: Settings, console: Console, history: str | None
    ) -> None:
        self._members, clock = _Members(procfs, pod), Clock()
        self._gpu_only = pod.share is Share.GPU
        self._sampler = settings.new_sampler(gpus, Target(), self._members, clock)
        self._judge = settings.new_analyzer()
        name = f"{pod.namespace}/{pod.name}"
        self._console, self._name, self._announcer = console, name, Announcer()
        self._last_findings = LastFindings(logging.getLogger(name), settings.interval, None)
        self._listeners: list[Listener] = [self._last_findings]
        self._journal = StateStore(history, settings, lambda text: console.say(f"{name}: {text}")) if history else None
        if self._journal:
            self._journal.restore(self._judge, clock)
            self._listeners.append(self._journal)

    def sample(self, pod: NodePod, residents: ByContainer, on_error: OnError) -> Snapshot:
        self._members.pod, self._members.residents = pod, residents
        sample = with_gaps_of(self._listeners, self._own_share(self._sampler.take(), pod))
        findings = self._judge.add(sample)
        for notice in self._announcer.notices(findings):
            self._console.say(f"{self._name}: {notice.text}", notice.colour)
        tell(self._listeners, sample, findings, on_error)
        self._sampler.follow(findings, self._judge.sustain_so_far())
        sources = ("nvml",) if self._gpu_only else ("procfs", "cgroup", "nvml")
        return Snapshot(findings, time.time(), False, pod.labels, sources, pod_uid=pod.uid)

    def close(self) -> None:
        self._last_findings.close()
        self._sampler.close()
        if self._journal:
            self._journal.close()

    def _own_share(self, sample: Sample, pod: NodePod) -> Sample:
        issues = [
            as_unreachable(issue, "the node agent", _REACH_GPUS) if pod.requests_gpus else issue
            for issue in sample.issues
        ]
        return sample._replace(issues=tuple(issue for issue in issues if issue.source == "nvml" or not self._gpu_only))
