"""Runs the user's command as if memslope were not there: same streams, environment, process group and signals."""

import ctypes
import os
import re
import signal
import time
from collections.abc import Sequence
from contextlib import suppress

from memslope.sources.files import read_bytes

_PASSED_ON = frozenset(
    {
        *(signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2),
        *(signal.SIGALRM, signal.SIGPWR, *range(signal.SIGRTMIN, signal.SIGRTMAX + 1)),
    }
)
_AWAITED = _PASSED_ON | {signal.SIGCHLD}
_IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)
_PR_SET_CHILD_SUBREAPER = 36
_SI_KERNEL = 0x80
_GROUP_DELIVERY_SECONDS = 0.05
_PENDING = re.compile(rb"\nShdPnd:\s+([0-9a-f]+)")


class Job:
    def __init__(self) -> None:
        """Make it before any thread, so that every thread leaves the signals to `wait`."""
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        self._mask = signal.pthread_sigmask(signal.SIG_BLOCK, _AWAITED | {signal.SIGTTOU})
        # The job's orphans then come to us, and so stay in sight.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        self._pid = 0
        self._witness = _Witness()

    def start(self, command: Sequence[str]) -> None:
        """Raises OSError if it cannot be run."""
        self._pid = os.posix_spawnp(
            command[0], list(command), _original_environment(), setsigmask=self._mask, setsigdef=_IGNORED_BY_PYTHON
        )
        # A signal from before the job existed has not reached it, whatever the witness saw.
        for number in signal.sigpending() & _PASSED_ON:
            signal.sigwait([number])
            os.kill(self._pid, number)
            self._witness.replace()

    def wait(self) -> int:
        """The exit status, or minus the signal that killed it."""
        while True:
            received = signal.sigwaitinfo(_AWAITED)
            if received.si_signo != signal.SIGCHLD:
                self._pass_on(received)
            elif (status := self._reap()) is not None:
                self._witness.close()
                return status

    def helper_pids(self) -> set[int]:
        return self._witness.pids()

    def _reap(self) -> int | None:
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self._pid:
                    return os.waitstatus_to_exitcode(ended[1])
        return None

    def _pass_on(self, received: signal.struct_siginfo) -> None:
        """Unless the job has it already. To many programs a second Ctrl-C means "quit without saving"."""
        number = received.si_signo
        to_group = self._witness.saw(number)
        if to_group is None:
            to_group = received.si_code == _SI_KERNEL and number != signal.SIGHUP
        with suppress(OSError):
            if not (to_group and os.getpgid(self._pid) == os.getpgrp()):
                os.kill(self._pid, number)


class _Witness:
    """An idle process in our group with signals blocked. What is pending there was sent to the whole group."""

    def __init__(self) -> None:
        self._pid: int | None = None
        self._pipe: int | None = None
        self.replace()

    def pids(self) -> set[int]:
        return {self._pid} if self._pid else set()

    def saw(self, number: int) -> bool | None:
        """None if there is no witness to ask."""
        if self._pid is None:
            return None
        # Slurm, systemd and `timeout` signal the processes one after another.
        time.sleep(_GROUP_DELIVERY_SECONDS)
        try:
            pending = _PENDING.search(read_bytes(f"/proc/{self._pid}/status"))
        except OSError:
            pending = None
        if pending and not int(pending[1], 16) >> (number - 1) & 1:
            return False
        self.replace()
        # The copy that came with the group's must not be passed on later.
        signal.sigtimedwait([number], 0)
        return True if pending else None

    def replace(self) -> None:
        self.close()
        source, self._pipe = os.pipe()
        actions = [
            (os.POSIX_SPAWN_DUP2, source, 0),
            *((os.POSIX_SPAWN_OPEN, n, os.devnull, os.O_WRONLY, 0) for n in (1, 2)),
        ]
        with suppress(OSError):
            self._pid = os.posix_spawnp("cat", ["cat"], {}, file_actions=actions, setsigmask=_PASSED_ON)
        os.close(source)

    def close(self) -> None:
        """It ends at the end of its input, as it does if we are killed."""
        if self._pipe is not None:
            os.close(self._pipe)
        self._pid = self._pipe = None


def _original_environment() -> dict[bytes, bytes]:
    """Python may have set LC_CTYPE in ours."""
    entries = (entry.partition(b"=") for entry in read_bytes("/proc/self/environ", limit=2**30).split(b"\0"))
    return {name: value for name, equals, value in entries if name and equals}
