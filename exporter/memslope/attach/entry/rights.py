"""Checks that a process may be entered now, and explains the kernel's refusal if it may not."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from memslope.attach.refusal import RESTART_WITH_PROBE, AttachRefusedError, Obstacle, unsupported
from memslope.collectors.kernel.procfs import ProcessOwner, read_status

YAMA_SCOPE = Path("/proc/sys/kernel/yama/ptrace_scope")
_YAMA_NO_ATTACH = 3
_CAP_SYS_PTRACE = 1 << 19
_AS_ROOT = "Run it with sudo. In a container, root needs the capability SYS_PTRACE."


def check_state(pid: int) -> None:
    """Raise AttachRefusedError if a debugger has the process, or it is stopped."""
    status = read_status(pid)
    if (tracer := status.get("TracerPid", "0")) != "0" or status["State"].startswith("t"):
        # A tracer in an outer PID namespace has no number here.
        who = "another process" if tracer == "0" else f"process {tracer}"
        raise AttachRefusedError(
            Obstacle.STATE, f"{who} is tracing it already", "Detach that debugger or tracer, and try again."
        )
    if status["State"].startswith("T"):
        raise stopped(pid)


@contextmanager
def explaining_denial(pid: int) -> Iterator[None]:
    """Around a call that takes the right to trace the process."""
    try:
        yield
    except PermissionError:
        check_state(pid)  # ptrace gives the same error for a process that has a tracer.
        raise explain_denial(pid) from None


def stopped(pid: int) -> AttachRefusedError:
    return AttachRefusedError(Obstacle.STATE, "it is stopped", f"Let it go on with `kill -CONT {pid}`, and try again.")


def explain_denial(pid: int) -> AttachRefusedError:
    """Why the kernel has denied access to a process, in the order of its own checks. Raises OSError."""
    own, target, yama = read_status("self"), read_status(pid), _yama_scope()
    if yama == _YAMA_NO_ATTACH:
        return unsupported("Yama forbids all tracing until the next boot (kernel.yama.ptrace_scope is 3)")
    if int(own["CapEff"], 16) & _CAP_SYS_PTRACE:
        reason = "a security policy, such as AppArmor, SELinux or seccomp, forbids tracing it"
        return unsupported(reason, f"Ask an administrator to allow ptrace. {RESTART_WITH_PROBE}")
    # The real, effective and saved IDs must all be ours.
    users, groups = ({int(number) for number in target[field].split()[:3]} for field in ("Uid", "Gid"))
    if (users, groups) != ({os.geteuid()}, {os.getegid()}) and len(users) == len(groups) == 1:
        owner, ours = ProcessOwner(*users, *groups), ProcessOwner(os.geteuid(), os.getegid())
        reason = f"it runs as another user or group ({owner}) than memslope ({ours})"
        return AttachRefusedError(Obstacle.USER, reason, "Run memslope as that user, or with sudo.", owner)
    if int(target["CapPrm"], 16) & ~int(own["CapEff"], 16):
        return AttachRefusedError(Obstacle.RIGHTS, "it has capabilities that memslope lacks", _AS_ROOT)
    if yama:
        reason = f"Yama lets only root trace it (kernel.yama.ptrace_scope is {yama})"
        fix = f"{_AS_ROOT} Or allow it until the next boot: sudo sysctl kernel.yama.ptrace_scope=0."
        return AttachRefusedError(Obstacle.RIGHTS, reason, fix)
    reason = "the kernel lets only root trace it, as after a change of user or under a security policy"
    return AttachRefusedError(Obstacle.RIGHTS, reason, _AS_ROOT)


def _yama_scope() -> int:
    with suppress(OSError, ValueError):
        return int(YAMA_SCOPE.read_text())
    return 0
