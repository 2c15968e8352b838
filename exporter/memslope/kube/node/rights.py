"""What to tell the user when the node agent is refused a read of a pod's processes."""

from collections.abc import Iterable
from contextlib import suppress

from memslope.collectors.kernel.files import read_bytes
from memslope.collectors.kernel.procfs import Procfs

_CAPABILITIES = (
    "Run the node agent as root with SYS_PTRACE and DAC_READ_SEARCH, as node.securityContext does by default."
)
_APPARMOR = (
    "The node agent's AppArmor profile may keep it from processes outside that profile, such as a privileged pod's. "
    "Set node.securityContext.appArmorProfile.type=Unconfined, or on Kubernetes 1.29 the AppArmor annotation."
)


def refusal_advice(procfs: Procfs, pids: Iterable[int]) -> str:
    """The default profiles of container runtimes allow such reads only between processes that have the same one."""
    own = _apparmor_label(procfs, procfs.own_pid())
    is_confined = own is not None and own.endswith(b" (enforce)")
    differs = is_confined and any(_apparmor_label(procfs, pid) not in (own, None) for pid in pids)
    return _APPARMOR if differs else _CAPABILITIES


def _apparmor_label(procfs: Procfs, pid: int) -> bytes | None:
    # The second file is the only one before Linux 5.8. Under SELinux it has a label of another form.
    for name in "attr/apparmor/current", "attr/current":
        with suppress(OSError):
            return read_bytes(procfs.path(pid, name)).strip()
    return None
