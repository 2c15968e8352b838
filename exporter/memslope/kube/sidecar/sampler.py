"""Samples of the sidecar's pod. What the sidecar may read depends on what it finds, so it adapts as it goes."""

from collections.abc import Callable

from memslope.agent.loop import Loop
from memslope.agent.monitor import Settings
from memslope.collectors.clock import Clock
from memslope.collectors.gpu.grant import Grant, device_nodes
from memslope.collectors.gpu.ownership import given_devices
from memslope.collectors.gpu.state import GpuState, as_unreachable
from memslope.collectors.gpu.vendors.nvidia.reader import GpuSource, Nvml, Relayed
from memslope.collectors.host.accounting import SCOPE_ADVICE
from memslope.collectors.platform import RIGHTS_ADVICE
from memslope.collectors.process.process import Process
from memslope.collectors.process.table import Target
from memslope.collectors.sampler import Sampler
from memslope.kube.names import CONTAINER_ANNOTATION, GpuAccess
from memslope.kube.sidecar.identity import Change, Identity
from memslope.kube.sidecar.pod import OwnPod
from memslope.model.findings import Findings
from memslope.model.issues import Reason, Severity, SourceIssue
from memslope.model.samples import Sample

_WITHOUT_GPUS = {
    GpuAccess.NONE: SourceIssue(
        "nvml", Reason.OFF, Severity.ABSENT, "The pod asks for no GPU, so only host memory is watched."
    ),
    GpuAccess.NODE: SourceIssue(
        "nvml", Reason.LEFT_TO_NODE, Severity.ABSENT, "The pod's GPUs are left to the node agent."
    ),
}
_CHOOSE = f"The annotation {CONTAINER_ANNOTATION} chooses another container."
_REACH_GPUS = "Enable the node agent, or for new pods set the chart's agent.runtimeClassName if the cluster needs one."


class PodSampler:
    def __init__(
        self,
        pod: OwnPod,
        settings: Settings,
        loop: Loop,
        clock: Clock,
        *,
        container: str | None,
        access: GpuAccess,
        say: Callable[[str], None],
    ) -> None:
        """`container` is the one whose identity it takes."""
        self._pod, self._settings, self._loop, self._clock = pod, settings, loop, clock
        self._container, self._access, self._say = container, access, say
        self._identity = Identity(pod.procfs)
        self._grant: Grant | None = None
        """None until the job has begun. Before that, NVML would attach to every GPU of the node."""
        self._sampler = self._new_sampler()

    def take(self) -> Sample:
        sample = self._sampler.take()
        # The second look has the rights to see which GPUs the job has, and the third has them.
        for _ in range(2):
            if not self._adapt():
                break
            sample = self._sampler.take()
        return sample._replace(issues=tuple(map(self._explain, sample.issues)))

    def follow(self, findings: Findings, sustain: float) -> None:
        self._sampler.follow(findings, sustain)

    def interrupt(self) -> None:
        self._sampler.interrupt()

    def close(self) -> None:
        self._sampler.close()

    def _adapt(self) -> bool:
        processes = list(self._sampler.processes.values())
        named = any(process.container == self._container for process in processes)
        # Under a sandbox that hides containers' names, all the processes stand for the watched container.
        job = [p for p in processes if p.container == self._container or not (named or self._is_named(p))]
        change = self._identity.plan(job)
        grant = self._grant if change or not job else self._find_grant(processes)
        if not change and grant == self._grant:
            return False
        # Another user could not stop root's NVML helper.
        self._sampler.interrupt()
        self._sampler.close()
        if change:
            self._become(change)
        self._grant = grant
        self._sampler = self._new_sampler()
        return True

    def _is_named(self, process: Process) -> bool:
        return bool(self._container and self._pod.container_name(process.container_id or "", process.pid))

    def _become(self, change: Change) -> None:
        try:
            self._identity.apply(change)
        except OSError as error:
            self._say(f"cannot become the job's user {change.owner}: {error.strerror}")
        else:
            self._say(f"running as the job's user {change.owner}")

    def _find_grant(self, processes: list[Process]) -> Grant | None:
        if not self._access.reaches_gpus:
            return None
        known = self._grant or Grant()
        if uuids := known.uuids | given_devices(processes):
            return Grant(uuids)
        readable = (process for process in reversed(processes) if process.identity.traits.variables is not None)
        one_of_each = {process.container_id: process.pid for process in readable}
        return Grant(minors=known.minors.union(*(device_nodes(self._pod.procfs, pid) for pid in one_of_each.values())))

    def _new_sampler(self) -> Sampler:
        gpus: GpuSource
        if not self._access.reaches_gpus:
            gpus = Relayed(GpuState(issues=(_WITHOUT_GPUS[self._access],)))
        elif self._grant is None or self._loop.stopping:
            gpus = Relayed()
        elif self._access is GpuAccess.CLAIM:
            gpus = Nvml(self._loop.wake_if_slow, Grant(all_in_sight=True))
        else:
            gpus = Nvml(self._loop.wake_if_slow, self._grant)
        return self._settings.new_sampler(gpus, Target(), self._pod, self._clock)

    def _explain(self, issue: SourceIssue) -> SourceIssue:
        """In the terms of a pod."""
        if self._access is GpuAccess.TOOLKIT or (self._grant and self._grant.names_gpus):
            issue = as_unreachable(issue, "the sidecar", _REACH_GPUS)
        if issue.fix not in (RIGHTS_ADVICE, SCOPE_ADVICE):
            return issue
        job, own = self._identity.job, self._identity.own
        if job and job != own:
            fix = f"The job runs as {job} and the sidecar as {own}. State the job's runAsUser and runAsGroup."
        else:
            fix = f"The sidecar has the rights of {self._container}, unless that is privileged. {_CHOOSE}"
        return issue._replace(fix=fix)
