"""The node agent's --state directory: each pod's history, and the recent deaths. The next agent goes on from it."""

import logging
import os
import shutil
from collections.abc import Collection, Iterable
from contextlib import suppress

from memslope.collectors.kernel.containers import ByContainer, find_pod_container
from memslope.collectors.kernel.procfs import Procfs
from memslope.kube.node.pods import NodePod

_POD_PREFIX, _DEATHS = "pod-", "deaths.json"
_PRIVATE = 0o700  # It may be on the node's disk, and has the names of every tenant's processes.
_FALLBACK = "/dev/shm"  # A pod can write here whatever its user, and with a read-only root file system.

log = logging.getLogger(__name__)


def usable_directory(stated: str | None, node: str) -> str | None:
    """The stated directory, or else one in the agent's own pod. A changed annotation needs the history too."""
    if stated and _can_write(stated):
        return stated
    if stated:
        log.warning("%s cannot be written, so the history is kept in %s and ends with this pod", stated, _FALLBACK)
    fallback = os.path.join(_FALLBACK, f"memslope-{node.replace('/', '-')}")
    return fallback if _can_write(fallback) else stated


def _can_write(directory: str) -> bool:
    with suppress(OSError):
        os.makedirs(directory, _PRIVATE, exist_ok=True)
    return os.path.isdir(directory) and os.access(directory, os.W_OK | os.X_OK)


class NodeState:
    """Nothing here raises OSError. A pod's StateStore reports a directory that cannot be written."""

    def __init__(self, directory: str) -> None:
        self._directory = directory
        self.deaths_file = os.path.join(directory, _DEATHS)

    def pod_directory(self, uid: str) -> str:
        path = os.path.join(self._directory, _POD_PREFIX + uid)
        with suppress(OSError):
            os.makedirs(path, _PRIVATE)
        return path

    def remove_pods_except(self, uids: Collection[str]) -> None:
        with suppress(OSError):
            for entry in os.listdir(self._directory):
                if entry.startswith(_POD_PREFIX) and entry.removeprefix(_POD_PREFIX) not in uids:
                    shutil.rmtree(os.path.join(self._directory, entry), ignore_errors=True)

    def take_over(self, procfs: Procfs, pods: Collection[NodePod], processes: ByContainer) -> None:
        """Copy the state of the agent that this one replaces, if that still runs and keeps it elsewhere.

        Release 0.1.0 keeps it in an emptyDir, which goes with its pod.
        """
        for pod in _predecessors(procfs, pods):
            for pid in (pid for container in pod.containers for pid in processes.get(container, ())):
                source = procfs.path(pid, f"root{os.path.abspath(self._directory)}")
                try:
                    if not os.path.samefile(source, self._directory):
                        self._copy(source)
                        log.info("took over the history of %s", pod.name)
                    return
                except FileNotFoundError:
                    continue  # The process has ended, or is of another container.
                except OSError as error:
                    log.warning("the history of %s cannot be taken over: %s", pod.name, error.strerror)
                    return

    def _copy(self, source: str) -> None:
        for entry in os.listdir(source):
            # The other agent goes on rotating its files, and removing those of ended pods.
            with suppress(FileNotFoundError):
                if entry == _DEATHS:
                    shutil.copyfile(os.path.join(source, entry), self.deaths_file)
                elif entry.startswith(_POD_PREFIX):
                    names = os.listdir(os.path.join(source, entry))
                    shutil.rmtree(os.path.join(self._directory, entry), ignore_errors=True)
                    target = self.pod_directory(entry.removeprefix(_POD_PREFIX))
                    for name in names:
                        with suppress(FileNotFoundError):
                            shutil.copyfile(os.path.join(source, entry, name), os.path.join(target, name))


def _predecessors(procfs: Procfs, pods: Collection[NodePod]) -> Iterable[NodePod]:
    """The node's other pods of the agent's own DaemonSet. Any pod can name that owner, but not in its namespace."""
    container = None
    with suppress(OSError):
        container = find_pod_container(procfs, procfs.own_pid())
    own = next((pod for pod in pods if container and pod.uid == container.pod_uid and pod.owner_uid), None)
    if not own:
        return ()
    return (pod for pod in pods if (pod.namespace, pod.owner_uid) == (own.namespace, own.owner_uid) and pod is not own)
