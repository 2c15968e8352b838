"""Passes the signals that `run` receives on to the job, so that each arrives once."""

import ctypes
import os
import select
import signal
import time
from collections.abc import Iterator
from contextlib import suppress

from memslope.agent.inheritance import IGNORED_BY_PYTHON
from memslope.collectors.kernel.procfs import Procfs

CATCHABLE = frozenset(signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP})
_STOPS = frozenset({signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU})
_JOB_CONTROL = _STOPS | {signal.SIGCONT}
_FROM_TERMINAL = _STOPS | {signal.SIGINT, signal.SIGQUIT, signal.SIGWINCH}
_SI_QUEUE, _SI_KERNEL = -1, 0x80
_GROUP_DELIVERY_SECONDS = 0.05
_MAX_WATCHER_REPLACEMENTS = 16  # So that a flood of signals cannot hold up the others.
_WATCHER_CHECK_MILLISECONDS = 250
# How long a job may take to obey a stop signal. SIGSTOP is mostly another's doing, such as a profiler's.
_OBEY_SECONDS, _OBEY_BY_SIGSTOP_SECONDS = 10.0, 0.5
_SIGSET_BYTES = 128


class SignalRelay:
    """Forwards signals to the job, but not those that it got too: a second Ctrl-C often means "quit without saving".

    Every thread must have all of CATCHABLE blocked.
    """

    def __init__(self) -> None:
        self.group_interrupted = False  # SIGINT was sent to the whole process group, as by Ctrl-C.
        self._job = 0
        self._stop_request: int | None = None  # A stop signal that we received, and that the job has yet to obey.
        self._stop_requested_at = 0.0
        self._watcher = _GroupSignalWatcher()
        # Python's sigtimedwait may return an invented signal if this process is stopped for longer than the timeout.
        self._arrivals = select.poll()
        self._arrivals.register(ctypes.CDLL(None).signalfd(-1, b"\xff" * _SIGSET_BYTES, os.O_CLOEXEC), select.POLLIN)

    @property
    def watcher_pid(self) -> int | None:
        return self._watcher.pid

    def begin(self, job: int) -> None:
        """Forward what came before the job existed. It has not reached the job, whatever the watcher saw."""
        self._job = job
        if signal.sigpending() or self._watcher.pending():
            received, seen = self._take_signals([])
            self.group_interrupted |= signal.SIGINT in (seen or ())
            for info in received:
                self._deliver(info, to_group=False)

    def forward_next(self) -> None:
        """Wait for a signal, and handle it and those that follow it closely.

        One that only the watcher got, as from `pkill -P`, is dropped, or a later one would pass for the group's.
        """
        while not self._arrivals.poll(_WATCHER_CHECK_MILLISECONDS) and not self._watcher.pending():
            pass
        taken = list(_take_pending())
        if not taken and not self._watcher.pending():
            return
        # Slurm, systemd and `timeout` signal the processes one after another.
        time.sleep(_GROUP_DELIVERY_SECONDS)
        received, seen = self._take_signals(taken)
        if seen is None:
            seen = {info.si_signo for info in received if info.si_code == _SI_KERNEL} & _FROM_TERMINAL
        # A stop signal and SIGCONT erase each other where they are pending, so the watcher shows only the last.
        job_control = [info.si_signo for info in received if info.si_signo in _JOB_CONTROL]
        if job_control and job_control[-1] in seen:
            seen.update(job_control)
        self.group_interrupted |= signal.SIGINT in seen & {info.si_signo for info in received}
        for info in received:
            self._deliver(info, to_group=info.si_signo in seen)

    def stop_with_job(self) -> None:
        """If job control has stopped the job, stop too until SIGCONT, so that a shell takes the terminal back.

        A job that was stopped by its own PID will be continued that way too, and nobody would continue us.
        """
        stopped_by = self._job_stopped_by()
        time_to_obey = _OBEY_BY_SIGSTOP_SECONDS if stopped_by == signal.SIGSTOP else _OBEY_SECONDS
        number = self._stop_request if time.monotonic() - self._stop_requested_at <= time_to_obey else None
        if number is None and stopped_by == signal.SIGTSTP and _is_in_foreground():
            number = stopped_by  # A program that reads Ctrl-Z as a key stops itself.
        if not number or not stopped_by or signal.sigpending() & _JOB_CONTROL:
            return
        self._stop_request = None
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)
        # From here on a SIGCONT cancels our stop. One that came just before shows in the job.
        if self._job_stopped_by():
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
            signal.pthread_sigmask(signal.SIG_BLOCK, [number])
        else:
            signal.sigtimedwait([number], 0)

    def note_reaped(self, pid: int) -> None:
        """Forget the watcher if it was that child, as its PID may now be reused."""
        if pid == self._watcher.pid:
            self._watcher.pid = None
            self._watcher.close()

    def close(self) -> None:
        self.group_interrupted |= signal.SIGINT in (self._watcher.pending() or ())
        self._watcher.close()

    def _job_stopped_by(self) -> int | None:
        state = os.waitid(os.P_PID, self._job, os.WSTOPPED | os.WEXITED | os.WNOHANG | os.WNOWAIT)
        return state.si_status if state and state.si_code == os.CLD_STOPPED else None

    def _deliver(self, info: signal.struct_siginfo, *, to_group: bool) -> None:
        number = info.si_signo
        if number in _JOB_CONTROL:
            self._stop_request, self._stop_requested_at = number if number in _STOPS else None, time.monotonic()
        with suppress(OSError):
            if info.si_code == _SI_QUEUE:
                # The value that was sent along lies where SIGCHLD has its status.
                ctypes.CDLL(None).sigqueue(self._job, number, ctypes.c_void_p(info.si_status))
            elif not (to_group and os.getpgid(self._job) == os.getpgrp()):
                os.kill(self._job, number)

    def _take_signals(self, taken: list[signal.struct_siginfo]) -> tuple[list[signal.struct_siginfo], set[int] | None]:
        """`taken` and our pending signals, and those that were sent to the group, or None if that is unknown.

        A watcher cannot be cleared, so it is replaced. That is repeated until no signal has arrived meanwhile, as only
        then does the new watcher hold none that has been taken here, and lack none that has not.
        """
        seen: set[int] | None = set()
        for _ in range(_MAX_WATCHER_REPLACEMENTS):
            old, self._watcher = self._watcher, _GroupSignalWatcher()
            taken = [*taken, *_take_pending()]
            pending = old.pending()
            old.close()
            seen = None if seen is None or pending is None else seen | pending
            if not self._watcher.pending():
                break
        # As in the kernel, real-time signals queue up, and the repeats of any other merge.
        last = {info.si_signo: info for info in taken}
        return [info for info in taken if info.si_signo >= signal.SIGRTMIN or info is last[info.si_signo]], seen


class _GroupSignalWatcher:
    """An idle process in our group with signals blocked. What is pending there was sent to the whole group."""

    def __init__(self) -> None:
        self.pid: int | None = None
        source, sink = os.pipe()
        self._pipe = os.fdopen(sink, "wb")  # The process ends when this is closed, and so also if we are killed.
        quiet = [(os.POSIX_SPAWN_OPEN, stream, os.devnull, os.O_WRONLY, 0) for stream in (1, 2)]
        closed = [(os.POSIX_SPAWN_CLOSE, int(name)) for name in os.listdir("/proc/self/fd") if int(name) > 2]
        actions = [(os.POSIX_SPAWN_DUP2, source, 0), *quiet, *closed]
        with suppress(OSError):
            self.pid = os.posix_spawnp("cat", ["cat"], {}, file_actions=actions, setsigmask=CATCHABLE)
        os.close(source)

    def pending(self) -> set[int] | None:
        """The signals that were sent to the group, or None if the process is not running."""
        with suppress(OSError):
            return Procfs().signals(self.pid, b"ShdPnd") if self.pid else None
        return None

    def close(self) -> None:
        self._pipe.close()
        if self.pid:
            os.kill(self.pid, signal.SIGKILL)  # It may be stopped.
            os.waitpid(self.pid, 0)
            self.pid = None


def _is_our_own(info: signal.struct_siginfo) -> bool:
    """Whether the kernel sent it about this process: a child's change, our CPU time, or a write of ours that failed."""
    if info.si_signo in (signal.SIGCHLD, signal.SIGXCPU):
        return info.si_code > 0
    return info.si_signo in IGNORED_BY_PYTHON and info.si_pid == os.getpid()


def _take_pending() -> Iterator[signal.struct_siginfo]:
    while info := signal.sigtimedwait(CATCHABLE, 0):
        if not _is_our_own(info):
            yield info


def _is_in_foreground() -> bool:
    with suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False
