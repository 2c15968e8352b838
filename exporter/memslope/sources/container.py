"""Which container a process is in, without asking any runtime."""

import re

from memslope.sources.mounts import read_mounts
from memslope.sources.procfs import Procfs

_ID = re.compile(r"(?<![0-9a-f])(?<!conmon-)[0-9a-f]{64}(?![0-9a-f])")
_TERMINATION_LOG = re.compile(r"/pods/[^/]+/containers/([a-z0-9-]{1,63})/[^/]+$")


def container_id(cgroup_path: str) -> str | None:
    """The innermost one, where containers run in containers."""
    found: list[str] = _ID.findall(cgroup_path)
    return found[-1] if found else None


def kubernetes_name(procfs: Procfs, pid: int) -> str | None:
    """The kubelet mounts a termination log into each container, from a path that holds its name."""
    matches = (_TERMINATION_LOG.search(mount.root) for mount in read_mounts(procfs, pid))
    return next((match[1] for match in matches if match), None)
