"""Runs the user's command as if memslope were not there: same streams, environment, process group and signals."""

import ctypes
import errno
import os
import re
import resource
import shutil
import signal
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress

from memslope.collectors.kernel.files import read_bytes, read_counters
from memslope.collectors.process.collector import SNAPSHOT_PROCESS
from memslope.units import KIB

_FORWARDED: set[int] = {signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2}
_FORWARDED |= {signal.SIGALRM, signal.SIGPWR, *range(signal.SIGRTMIN, signal.SIGRTMAX + 1)}
_AWAITED = _FORWARDED | {signal.SIGCHLD}
_IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)
_PR_SET_CHILD_SUBREAPER = 36
_CHILDREN_FAULTS = 8  # The position of cminflt in /proc/PID/stat, after the name.
_SI_KERNEL = 0x80
_GROUP_DELIVERY_SECONDS = 0.05
_MAX_WATCHER_REPLACEMENTS = 16  # So that a flood of signals cannot hold up the others.
_PENDING = re.compile(rb"\nShdPnd:\s+([0-9a-f]+)")


class CannotRunError(Exception):
    """The command cannot be started. `exit_status` is what a shell would exit with."""

    def __init__(self, program: str, cause: str | None, *, missing: bool) -> None:
        super().__init__(f"cannot run {program}: {cause}")
        self.exit_status = 127 if missing else 126


def check_runnable(program: str) -> None:
    """Raise CannotRunError for a program that is missing or not executable, before anything else is set up."""
    if shutil.which(program):
        return
    if os.sep in program and os.path.exists(program):
        raise CannotRunError(program, "it is not executable", missing=False)
    hint = f". Did you mean `python {program}` or `./{program}`?" if os.path.isfile(program) else ""
    raise CannotRunError(program or "''", f"command not found{hint}", missing=True)


class Supervisor:
    """Starts the job, forwards signals to it, and reaps it and its orphans."""

    def __init__(self, python_path: str | None = None) -> None:
        """Create it before any thread, as it blocks signals for `wait`. `python_path` goes first in PYTHONPATH."""
        self._python_path = python_path
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        self._mask = signal.pthread_sigmask(signal.SIG_BLOCK, _AWAITED | {signal.SIGTTOU})
        # The job's orphans then come to us, and so stay in sight.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        self.pid = self._status = 0
        self.peak: int | None = None  # The highest RSS of any process of the job that has been waited for.
        self.children_touched = 0  # Bytes that the children of the job's first process have faulted in.
        self._group_interrupted = False
        self._watcher = _GroupSignalWatcher()

    def start(self, command: Sequence[str]) -> None:
        """Raises CannotRunError."""
        try:
            self._spawn(list(command))
        except OSError as error:
            path = shutil.which(command[0], os.R_OK | os.X_OK)
            # As in a shell, a text file without a #! line is a shell script.
            if error.errno != errno.ENOEXEC or not path or b"\0" in read_bytes(path, limit=1):
                raise CannotRunError(command[0], error.strerror, missing=isinstance(error, FileNotFoundError)) from None
            self._spawn(["/bin/sh", path, *command[1:]])
        # A signal from before the job existed has not reached it, whatever the watcher saw.
        for info in _take_pending():
            self._group_interrupted |= signal.SIGINT in (self._watcher.pending() or ())
            os.kill(self.pid, info.si_signo)
            self._replace_watcher()

    def wait(self) -> int:
        """Wait for the job's end. Returns its exit status, or minus the signal that killed it."""
        while True:
            received = signal.sigwaitinfo(_AWAITED)
            if received.si_signo != signal.SIGCHLD:
                self._forward(received)
            elif (status := self._reap()) is not None:
                self._status = status
                self._group_interrupted |= signal.SIGINT in (self._watcher.pending() or ())
                self._watcher.close()
                return status

    def helper_pids(self) -> set[int]:
        return {pid} if (pid := self._watcher.pid) else set()

    def has_survivors(self) -> bool:
        """Whether processes that the job started are still running. They are our children by now."""
        with suppress(OSError, ValueError):
            for pid in map(int, read_bytes(f"/proc/self/task/{os.getpid()}/children").split()):
                is_ours = pid == self._watcher.pid or read_bytes(f"/proc/{pid}/comm").strip() == SNAPSHOT_PROCESS
                if not is_ours and read_bytes(f"/proc/{pid}/statm").split()[1] != b"0":
                    return True
        return False

    def die_if_interrupted(self) -> None:
        """Die of SIGINT if Ctrl-C killed the job. Only then does a shell that got it too end its loop."""
        if self._status == -signal.SIGINT and self._group_interrupted:
            signal.signal(signal.SIGINT, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
            signal.raise_signal(signal.SIGINT)

    def _spawn(self, command: list[str]) -> None:
        variables = _original_environment()
        if self._python_path:
            # An empty entry would mean the working directory.
            entries = os.fsencode(self._python_path), variables.get(b"PYTHONPATH")
            variables[b"PYTHONPATH"] = b":".join(filter(None, entries))
        self.pid = os.posix_spawnp(command[0], command, variables, setsigmask=self._mask, setsigdef=_IGNORED_BY_PYTHON)

    def _reap(self) -> int | None:
        # wait4 adds up a process and its children. Until then, /proc tells them apart.
        with suppress(OSError, IndexError, ValueError):
            faults = int(read_bytes(f"/proc/{self.pid}/stat").rpartition(b") ")[2].split()[_CHILDREN_FAULTS])
            self.children_touched = faults * resource.getpagesize()
        with suppress(ChildProcessError):
            while (ended := os.wait4(-1, os.WNOHANG))[0]:
                if ended[0] == self.pid:
                    # A child starts out with its parent's high-water mark, so only a higher one is its own.
                    peak = ended[2].ru_maxrss
                    self.peak = peak * KIB if peak > _own_high_water_mark() else None
                    return os.waitstatus_to_exitcode(ended[1])
        return None

    def _forward(self, first: signal.struct_siginfo) -> None:
        """Forward signals, but not those that the job got too: a second Ctrl-C often means "quit without saving"."""
        # Slurm, systemd and `timeout` signal the processes one after another.
        time.sleep(_GROUP_DELIVERY_SECONDS)
        received, seen = self._take_signals()
        for number, info in ({first.si_signo: first} | received).items():
            from_keyboard = info.si_code == _SI_KERNEL and number != signal.SIGHUP
            to_group = from_keyboard if seen is None else number in seen
            self._group_interrupted |= to_group and number == signal.SIGINT
            with suppress(OSError):
                if not (to_group and os.getpgid(self.pid) == os.getpgrp()):
                    os.kill(self.pid, number)

    def _take_signals(self) -> tuple[dict[int, signal.struct_siginfo], set[int] | None]:
        """Our pending signals, and those that were sent to the group, or None if that is unknown.

        A watcher cannot be cleared, so it is replaced. That is repeated until no signal has arrived meanwhile, as only
        then does the new watcher hold none that has been taken here, and lack none that has not.
        """
        received: dict[int, signal.struct_siginfo] = {}
        seen: set[int] | None = set()
        for _ in range(_MAX_WATCHER_REPLACEMENTS):
            old, self._watcher = self._watcher, _GroupSignalWatcher()
            received |= {info.si_signo: info for info in _take_pending()}
            pending = old.pending()
            old.close()
            seen = None if seen is None or pending is None else seen | pending
            if not self._watcher.pending():
                break
        return received, seen

    def _replace_watcher(self) -> None:
        self._watcher.close()
        self._watcher = _GroupSignalWatcher()


class _GroupSignalWatcher:
    """An idle process in our group with signals blocked. What is pending there was sent to the whole group."""

    def __init__(self) -> None:
        self.pid: int | None = None
        source, self._pipe = os.pipe()
        quiet = [(os.POSIX_SPAWN_OPEN, stream, os.devnull, os.O_WRONLY, 0) for stream in (1, 2)]
        actions = [(os.POSIX_SPAWN_DUP2, source, 0), *quiet]
        with suppress(OSError):
            self.pid = os.posix_spawnp("cat", ["cat"], {}, file_actions=actions, setsigmask=_FORWARDED)
        os.close(source)

    def pending(self) -> set[int] | None:
        """The signals that were sent to the group, or None if the process could not be started."""
        with suppress(OSError):
            if self.pid and (mask := _PENDING.search(read_bytes(f"/proc/{self.pid}/status"))):
                return {number for number in _FORWARDED if int(mask[1], 16) >> (number - 1) & 1}
        return None

    def close(self) -> None:
        """End the process by closing its input, as also happens if we are killed."""
        os.close(self._pipe)


def _own_high_water_mark() -> int:
    """In KiB. Our own ru_maxrss would not do, as it started out with our parent's."""
    with suppress(OSError):
        return read_counters("/proc/self/status").get(b"VmHWM", 0)
    return 0


def _take_pending() -> Iterator[signal.struct_siginfo]:
    while info := signal.sigtimedwait(_FORWARDED, 0):
        yield info


def _original_environment() -> dict[bytes, bytes]:
    """The environment that we were started with. Python may since have set LC_CTYPE in ours."""
    entries = (entry.partition(b"=") for entry in read_bytes("/proc/self/environ", limit=2**30).split(b"\0"))
    return {name: value for name, equals, value in entries if name and equals}
