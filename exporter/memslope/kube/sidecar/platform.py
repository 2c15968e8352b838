"""What the sidecar knows about its own pod, from the injector, its downward API volume and /proc."""

import os
import re
from contextlib import suppress
from typing import NamedTuple

from memslope.collectors.kernel.containers import ContainerIndex, PodContainer, find_pod_container
from memslope.collectors.kernel.files import read_bytes
from memslope.collectors.kernel.procfs import Procfs
from memslope.collectors.platform import Platform
from memslope.kube.names import GpuAccess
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


class SidecarPlatform(Platform):
    """The pod that the sidecar runs in. It offers the processes of the pod's other containers."""

    is_pod = True

    def __init__(self, procfs: Procfs, directory: str, probe_advice: str | None = None, *, host_pids: bool) -> None:
        """`directory` is the downward API volume. Raises OSError if that cannot be read."""
        super().__init__(procfs, probe_advice)
        self._directory, self.host_pids = directory, host_pids
        self.uid, self._name = self._read("uid"), self._read("name")
        self._labels = dict(_LABEL.findall(self._read("labels")))
        self._index = ContainerIndex(procfs)
        self._containers: dict[str | None, PodContainer | None] = {}

    def workload(self, controller: Workload | None) -> Workload:
        return Workload(*map(printable, find_workload(self._name, self._labels, controller)))

    def pids(self) -> dict[int, int]:
        containers, own_pid = self._index.scan(), self.procfs.own_pid()
        self._containers = {key: self._containers.get(key) or self._find(key, pids) for key, pids in containers.items()}
        members: dict[int, int] = {}
        for container_id, pids in containers.items():
            found = self._containers[container_id]
            # Among the node's processes, only a container's mounts tell its pod. A sandbox such as gVisor hides them.
            in_this_pod = bool(found and found.pod_uid == self.uid) or not self.host_pids
            if in_this_pod and not (container_id and own_pid in pids):
                members |= pids
        # In a shared namespace, PID 1 is the pod's pause process, whatever its name.
        members.pop(1, None)
        return members

    def container_name(self, container_id: str, pid: int) -> str | None:
        found = self._containers.get(container_id)
        return found.name if found else None

    def declared_limit(self, container: str) -> int | None:
        # For a container without a limit, the kubelet gives the pod's or the node's.
        with suppress(OSError, ValueError):
            return int(self._read(f"limits/{container}")) or None
        return None

    def _find(self, container_id: str | None, pids: dict[int, int]) -> PodContainer | None:
        # The first process may have ended, or be a zombie, which has no mounts.
        for pid in list(pids)[:4] if container_id else ():
            with suppress(OSError):
                return find_pod_container(self.procfs, pid)
        return None

    def _read(self, name: str) -> str:
        return read_bytes(os.path.join(self._directory, name)).decode(errors="replace").strip()
