"""Finds which container a process is in, from /proc alone and without asking the container runtime."""

import re
from typing import NamedTuple

from memslope.collectors.kernel.mounts import read_mounts
from memslope.collectors.kernel.procfs import Procfs

_ID = re.compile(r"(?<![0-9a-f])(?<!conmon-)[0-9a-f]{64}(?![0-9a-f])")
_TERMINATION_LOG = re.compile(r"/pods/([^/]+)/containers/([a-z0-9-]{1,63})/[^/]+$")


class PodContainer(NamedTuple):
    pod_uid: str
    name: str


def container_id(cgroup_path: str) -> str | None:
    """The container ID in a cgroup's path. Where containers run in containers, it is the innermost."""
    found: list[str] = _ID.findall(cgroup_path)
    return found[-1] if found else None


def find_pod_container(procfs: Procfs, pid: int) -> PodContainer | None:
    """A process's pod and container name, from the path of the termination log that the kubelet mounts for it."""
    matches = (_TERMINATION_LOG.search(mount.root) for mount in read_mounts(procfs, pid))
    return next((PodContainer(match[1], match[2]) for match in matches if match), None)
