"""What memslope inherited from its parent and owes to the job: environment, ignored signals and file descriptors."""

import os
import signal
import stat
from collections.abc import Collection
from contextlib import suppress

from memslope.collectors.kernel.files import read_bytes
from memslope.collectors.kernel.procfs import Procfs

IGNORED_BY_PYTHON = frozenset({signal.SIGPIPE, signal.SIGXFSZ})
# These leave a child the signals that they ignore. Python, Node.js, uv, sshd and others ignore SIGPIPE for themselves.
_PASSING_PARENTS = frozenset("sh ash bash busybox dash ksh ksh93 mksh zsh flock time timeout xargs".split())  # noqa: SIM905
_STDOUT, _STDERR = 1, 2


def original_environment() -> dict[bytes, bytes]:
    """The environment that we were started with. Python may since have set LC_CTYPE in ours."""
    entries = (entry.partition(b"=") for entry in read_bytes("/proc/self/environ", limit=2**30).split(b"\0"))
    return {name: value for name, equals, value in entries if name and equals}


def originally_ignored() -> set[int]:
    """Which of IGNORED_BY_PYTHON were ignored already when we were started, as far as our parent shows.

    CPython overwrites both before any Python code runs, and neither it nor the kernel keeps what they were.
    """
    procfs = Procfs()
    with suppress(OSError):
        parent = procfs.stat(procfs.own_pid()).parent
        program = os.path.basename(os.readlink(procfs.path(parent, "exe"))).removesuffix(" (deleted)")
        if program in _PASSING_PARENTS:
            return (procfs.signals(parent, b"SigIgn") or set()) & IGNORED_BY_PYTHON
    return set()


def reserve_standard_descriptors() -> None:
    """Keep our own files off a closed descriptor 0, 1 or 2, where messages would go. The job still finds it closed."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= _STDERR:
        pass
    os.close(descriptor)


class InheritedDescriptors:
    """Our copies of the job's descriptors. While we hold one, its other end sees no end of file and no broken pipe."""

    def __init__(self, needed: Collection[int]) -> None:
        """`needed` are those that memslope will write to, besides standard error."""
        opened = map(int, os.listdir("/proc/self/fd"))
        self._unneeded = [number for number in opened if _is_inherited(number) and number not in (_STDERR, *needed)]
        output = os.fstat(_STDERR)
        is_pipe = stat.S_ISFIFO(output.st_mode) or stat.S_ISSOCK(output.st_mode)
        is_merged = is_pipe and _STDOUT in self._unneeded and os.path.sameopenfile(_STDOUT, _STDERR)
        self._merged_output = output if is_merged else None
        self._seemed_closed = False

    @property
    def holds_merged_output(self) -> bool:
        """Whether our standard error is the pipe of the job's standard output, as after `2>&1 |`."""
        return self._merged_output is not None

    def release(self) -> None:
        """Call it once the job has its own copies."""
        for number in self._unneeded:
            _release(number)

    def has_job_closed_merged_output(self, pid: int) -> bool:
        """True from the second call in a row that finds it closed, as many programs close it just before they exit."""
        seemed_closed, self._seemed_closed = self._seemed_closed, False
        with suppress(OSError):
            opened = {int(name): os.stat(f"/proc/{pid}/fd/{name}") for name in os.listdir(f"/proc/{pid}/fd")}
            holds_it = self._merged_output and any(os.path.samestat(self._merged_output, s) for s in opened.values())
            # A job that has only redirected its output has a reader who waits for the summary.
            self._seemed_closed = _STDERR not in opened and not holds_it and has_memory(pid)
        return seemed_closed and self._seemed_closed

    def release_merged_output(self) -> None:
        self._merged_output = None
        _release(_STDERR)


def has_memory(pid: int) -> bool:
    """False for a process that is exiting or has exited. Raises OSError once it has been reaped."""
    return read_bytes(f"/proc/{pid}/statm").split()[1] != b"0"


def _is_inherited(descriptor: int) -> bool:
    """Python opens all of its own with close-on-exec."""
    try:
        return os.get_inheritable(descriptor)
    except OSError:
        return False


def _release(descriptor: int) -> None:
    if descriptor > _STDERR:
        os.close(descriptor)
    else:
        with open(os.devnull, "r+b") as null:
            os.dup2(null.fileno(), descriptor)
