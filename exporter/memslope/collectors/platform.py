"""What the collectors know about where they run. A scheduler such as Kubernetes subclasses this to add its facts."""

from contextlib import suppress

from memslope.collectors.gpu.registry import find_backend
from memslope.collectors.kernel.containers import find_pod_container
from memslope.collectors.kernel.procfs import Procfs

RIGHTS_ADVICE = "Run memslope with the job's user, group and capabilities."
CGROUP_ADVICE = "Give the job a cgroup of its own: systemd-run --user --scope memslope run -- COMMAND."


class Platform:
    """A plain Linux machine or container, of which nothing is known beforehand."""

    is_pod = False  # Each container has a cgroup to itself, and the GPUs that the pod does not use are other pods'.
    host_pids = False  # The visible PIDs are the node's.
    measures_host = True  # False where another agent measures host memory.

    def __init__(self, procfs: Procfs, probe_advice: str | None = None) -> None:
        """With `probe_advice`, the job should have a probe, and that is what to tell the user if it has none."""
        self.procfs, self.probe_advice = procfs, probe_advice
        self.gpu_backend = find_backend()

    def pids(self) -> dict[int, int]:
        """The processes that may be watched, each with the inode of its /proc directory."""
        return self.procfs.pids()

    def container_name(self, container_id: str, pid: int) -> str | None:
        with suppress(OSError):
            if found := find_pod_container(self.procfs, pid):
                return found.name
        return None

    def declared_limit(self, container: str) -> int | None:
        """The memory limit in a container's specification, for when its cgroup is unreadable or shows none."""
        return None

    def shared_limit(self) -> int | None:
        """The memory limit that all of the pod's containers share."""
        return None
