"""What the sidecar knows about its own pod, from the injector, its downward API volume and /proc."""

import os
import re
from contextlib import suppress
from typing import NamedTuple

from memslope.collectors.kernel.cgroup import Cgroup, find_cgroup, read_cgroup_path
from memslope.collectors.kernel.containers import ContainerIndex, PodContainer, find_pod_container
from memslope.collectors.kernel.files import read_bytes
from memslope.collectors.kernel.procfs import Procfs
from memslope.collectors.platform import Platform
from memslope.kube.names import ATTACH_PREFIX, GpuAccess
from memslope.kube.workloads import Workload, find_workload
from memslope.text import printable

_LABEL = re.compile(r'^([^=\n]+)="(.*)"$', re.MULTILINE)


class PodFacts(NamedTuple):
    """What the injector tells a sidecar about its pod."""

    downward_api_dir: str
    container: str | None  # The container whose user the sidecar becomes.
    owner: Workload | None
    gpu_access: GpuAccess
    expect_probe: bool
    host_pid: bool
    host_network: bool
    active_deadline: int | None = None  # Seconds from the pod's start after which it is ended.
    shared_limit: int | None = None  # The pod-level memory limit in its spec.


class SidecarPlatform(Platform):
    """The pod that the sidecar runs in. It offers the processes of the pod's other containers."""

    is_pod = True

    def __init__(
        self,
        procfs: Procfs,
        directory: str,
        probe_advice: str | None = None,
        *,
        host_pids: bool,
        shared_limit: int | None = None,
    ) -> None:
        """`directory` is the downward API volume. Raises OSError if that cannot be read."""
        super().__init__(procfs, probe_advice)
        self._directory, self.host_pids = directory, host_pids
        self.uid, self._name = self._read("uid"), self._read("name")
        self._labels = dict(_LABEL.findall(self._read("labels")))
        self._stated_shared_limit = shared_limit
        self._own_cgroup: Cgroup | None = None
        self._index = ContainerIndex(procfs)
        self._containers: dict[str | None, PodContainer | None] = {}

    def workload(self, controller: Workload | None) -> Workload:
        return Workload(*map(printable, find_workload(self._name, self._labels, controller)))

    def start_time(self) -> float:
        """When the pod started, as Unix time. The kubelet makes its volumes then, before it pulls any image."""
        # The link itself, which stays while the kubelet rewrites the files behind it.
        return os.lstat(os.path.join(self._directory, "uid")).st_mtime

    def pids(self) -> dict[int, int]:
        containers, own_pid = self._index.scan(), self.procfs.own_pid()
        self._containers = {key: self._containers.get(key) or self._find(key, pids) for key, pids in containers.items()}
        members: dict[int, int] = {}
        for container_id, pids in containers.items():
            found = self._containers[container_id]
            # Among the node's processes, only a container's mounts tell its pod. A sandbox such as gVisor hides them.
            in_this_pod = bool(found and found.pod_uid == self.uid) or not self.host_pids
            is_memslope = (container_id and own_pid in pids) or (found and found.name.startswith(ATTACH_PREFIX))
            if in_this_pod and not is_memslope:
                members |= pids
        # In a shared namespace, PID 1 is the pod's pause process, whatever its name.
        members.pop(1, None)
        return members

    def container_name(self, container_id: str, pid: int) -> str | None:
        found = self._containers.get(container_id)
        return found.name if found else None

    def declared_limit(self, container: str) -> int | None:
        # For a container without a limit, the kubelet gives the node's.
        with suppress(OSError, ValueError):
            return int(self._read(f"limits/{container}")) or None
        return None

    def shared_limit(self) -> int | None:
        """The pod-level limit, checked against the sidecar's own cgroup, to which the kubelet copies it.

        A cluster without pod-level resources drops them only after the injector has seen them. The downward API
        volume cannot tell, as it gives the node's memory either way.
        """
        if not (stated := self._stated_shared_limit):
            return None
        with suppress(OSError):
            if not self._own_cgroup and (path := read_cgroup_path(self.procfs, "self")):
                self._own_cgroup = find_cgroup(self.procfs, path, "self")
            if self._own_cgroup:
                _, own = self._own_cgroup.read()
                # A lower limit is the sidecar's own, from a LimitRange. A higher one is the pod's after a resize.
                return max(stated, own.limit) if own and own.limit else None
        return stated

    def _find(self, container_id: str | None, pids: dict[int, int]) -> PodContainer | None:
        # The first process may have ended, or be a zombie, which has no mounts.
        for pid in list(pids)[:4] if container_id else ():
            with suppress(OSError):
                return find_pod_container(self.procfs, pid)
        return None

    def _read(self, name: str) -> str:
        return read_bytes(os.path.join(self._directory, name)).decode(errors="replace").strip()
