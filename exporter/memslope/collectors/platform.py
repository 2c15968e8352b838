"""What a sampler is told about the place that it watches. In Kubernetes, the pod tells more than /proc does."""

from contextlib import suppress

from memslope.collectors.kernel.container import find_pod_container
from memslope.collectors.kernel.procfs import Procfs

RIGHTS_ADVICE = "Run memslope with the job's user, group and capabilities."


class Platform:
    """Anywhere: every process in sight, with nothing known beforehand."""

    is_pod = False
    """Each container has its cgroup to itself, and the GPUs that it does not use are other pods'."""
    host_pids = False
    """The PIDs are the node's."""
    measures_host = True
    """False where another agent measures host memory."""

    def __init__(self, procfs: Procfs, probe_advice: str | None = None) -> None:
        """With `probe_advice`, the job should have a probe, and that is what to do if it has none."""
        self.procfs, self.probe_advice = procfs, probe_advice

    def pids(self) -> dict[int, int]:
        """Those that may be watched, each with the inode of its directory."""
        return self.procfs.pids()

    def container_name(self, identifier: str, pid: int) -> str | None:
        with suppress(OSError):
            if found := find_pod_container(self.procfs, pid):
                return found.name
        return None

    def stated_limit(self, container: str) -> int | None:
        """For where its cgroup cannot be read, or shows no limit."""
        return None
