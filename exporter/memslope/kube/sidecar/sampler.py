"""The sidecar's sampler. What it can read depends on the job's user and GPUs, so it adopts those once seen."""

import logging
import os
from collections.abc import Collection
from contextlib import suppress
from typing import NamedTuple

from memslope.agent.loop import SamplingLoop
from memslope.collectors.gpu.backend import GpuReader, Grant, as_unreachable, finds_no_gpu, unsupported_issue
from memslope.collectors.gpu.ownership import extend_grant
from memslope.collectors.kernel.procfs import ProcessOwner, Procfs
from memslope.collectors.process.collector import Target
from memslope.collectors.process.process import Process
from memslope.collectors.sampler import Sampler, SamplerSettings
from memslope.kube.names import CONTAINER_ANNOTATION, UNSUPPORTED_GPU_VARIABLE, GpuAccess
from memslope.kube.sidecar.platform import PodFacts, SidecarPlatform
from memslope.model.issues import Reason, Severity, SourceIssue
from memslope.model.samples import Sample

_REACH_GPUS = "Enable the node agent. docs/gpu-access.md says what it needs under GPU Operator, GKE and Bottlerocket."
_FOR_LACK_OF_RIGHTS = {Reason.REFUSED, Reason.ENVIRONMENT_REFUSED, Reason.SHM_UNREADABLE, Reason.UPPER_BOUND}
_FOR_LACK_OF_RIGHTS |= {Reason.LAGGING, Reason.SHARED, Reason.SHM_MACHINE_WIDE}
"""In a pod, these come from the sidecar's rights, and the fixes for a plain machine do not apply."""
_ROOT = 0

log = logging.getLogger(__name__)


class SidecarSampler(Sampler):
    """Samples the sidecar's pod, and starts over with new collectors when it changes user or finds the pod's GPUs."""

    def __init__(self, pod: SidecarPlatform, settings: SamplerSettings, facts: PodFacts, loop: SamplingLoop) -> None:
        self._loop, self._user = loop, UserSwitcher(pod.procfs)
        self._pod, self._container, self._access = pod, facts.container, facts.gpu_access
        self._accelerator = os.environ.get(UNSUPPORTED_GPU_VARIABLE)
        self._grant: Grant | None = None  # None until the job has begun, or the driver would attach to every GPU.
        super().__init__(pod, Target(), self._open_gpus(), settings)

    def take(self) -> Sample:
        sample = super().take()
        # The second try has the rights to see which GPUs the job has, and the third reads those.
        for _ in range(2):
            if not self._adapt():
                break
            again = super().take()
            sample = again._replace(events=sample.events.then(again.events))
        return sample._replace(issues=tuple(map(self._in_terms_of_the_pod, sample.issues)))

    def _adapt(self) -> bool:
        """Become the job's user, or take on its GPUs. Returns whether anything has changed."""
        processes = list(self._process.processes.values())
        named = any(process.container == self._container for process in processes)
        # Under a sandbox that hides containers' names, all the processes stand for the watched container.
        job = [p for p in processes if p.container == self._container or not (named or self._has_container_name(p))]
        switch, grant = self._user.plan(job), self._grant
        if job and not switch and self._access.reaches_gpus:
            grant = extend_grant(grant or Grant(), self._pod, processes)
        if not switch and grant == self._grant:
            return False
        # First, because another user could not stop root's GPU helper.
        self.interrupt()
        self.close()
        if switch:
            self._user.apply(switch)
        self._grant = grant
        self._open_collectors(self._open_gpus())
        return True

    def _has_container_name(self, process: Process) -> bool:
        return bool(self._container and self._pod.container_name(process.container_id or "", process.pid))

    def _open_gpus(self) -> GpuReader:
        backend = self._pod.gpu_backend
        if self._access is GpuAccess.NONE:
            return backend.no_reader(Reason.OFF, "The pod asks for no GPU, so only host memory is watched.")
        if self._access is GpuAccess.NODE:
            return backend.no_reader(Reason.LEFT_TO_NODE, "The pod's GPUs are left to the node agent.")
        if self._grant is None or self._loop.stopping:
            return backend.no_reader(Reason.STARTING, "GPUs are not read until the job has started.")
        grant = Grant(all_visible=True) if self._access is GpuAccess.CLAIM else self._grant
        log.debug("reading the pod's GPUs: %s", grant)
        return backend.open_reader(self._loop.sample_soon, grant)

    def _in_terms_of_the_pod(self, issue: SourceIssue) -> SourceIssue:
        backend = self._pod.gpu_backend
        if self._accelerator and issue.source == backend.source and (issue.reason is Reason.OFF or finds_no_gpu(issue)):
            return unsupported_issue(backend, self._accelerator)
        if self._access is GpuAccess.TOOLKIT or (self._grant and (self._grant.uuids or self._grant.minors)):
            issue = as_unreachable(issue, "the sidecar", _REACH_GPUS)
        if issue.reason not in _FOR_LACK_OF_RIGHTS or issue.severity is Severity.FAILING:
            return issue
        job, own = self._user.job, self._user.own
        if job and job != own:
            fix = f"The job runs as {job} and the sidecar as {own}. State the job's runAsUser and runAsGroup."
        else:
            fix = f"The sidecar has the rights of {self._container}, unless that is privileged."
            fix += f" The annotation {CONTAINER_ANNOTATION} chooses another container."
        return issue._replace(fix=fix)


class UserSwitch(NamedTuple):
    owner: ProcessOwner
    permanent: bool  # No process of the job is root, so none can become it, and the agent need not keep a way back.


class UserSwitcher:
    """Follows the user of the job's largest process."""

    def __init__(self, procfs: Procfs) -> None:
        self._procfs = procfs
        self._refused = False
        self._main: Process | None = None
        self.job: ProcessOwner | None = None

    @property
    def own(self) -> ProcessOwner:
        return ProcessOwner(os.geteuid(), os.getegid())

    def plan(self, processes: Collection[Process]) -> UserSwitch | None:
        """The switch that is due, if any. The container's entry point may run as root, and its trainer not."""
        largest = max(processes, key=lambda process: process.memory.held, default=None)
        main = self._main
        # Two of like size must not have the agent change back and forth.
        if largest and not (main and main in processes and 2 * main.memory.held > largest.memory.held):
            main = self._main = largest
        if not largest or not main:
            return None
        try:
            owner = self.job = self._procfs.owner(main.pid)
        except OSError:
            return None
        if self._refused or _ROOT not in os.getresuid() or owner == self.own:
            return None
        return UserSwitch(owner, owner.uid != _ROOT and not any(map(self._is_root, processes)))

    def apply(self, switch: UserSwitch) -> None:
        """Switch user. If that is refused, as where the pod drops SETUID and SETGID, it is not tried again."""
        (uid, gid), kept = switch.owner, switch.owner.uid if switch.permanent else _ROOT
        try:
            os.setresuid(_ROOT, _ROOT, _ROOT)
            # The image's root may be in groups of its own. The pod's, such as its fsGroup, are the job's too.
            os.setgroups([group for group in os.getgroups() if group != _ROOT or gid == _ROOT])
            os.setresgid(gid, gid, gid)
            os.setresuid(uid, uid, kept)
        except OSError as error:
            self._refused = True
            log.warning("cannot become the job's user %s: %s", switch.owner, error.strerror)
        else:
            log.info("running as the job's user %s", switch.owner)

    def _is_root(self, process: Process) -> bool:
        with suppress(OSError):
            return self._procfs.owner(process.pid).uid == _ROOT
        return False
