"""Runs the user's command as if memslope were not there: same streams, environment, process group and signals."""

import ctypes
import errno
import os
import resource
import shutil
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress

from memslope.agent import inheritance
from memslope.agent.signal_relay import CATCHABLE, SignalRelay
from memslope.collectors.kernel.files import read_bytes, read_counters
from memslope.collectors.process.collector import SNAPSHOT_PROCESS
from memslope.units import KIB

_PR_SET_CHILD_SUBREAPER = 36
_CHILDREN_FAULTS = 8  # The position of cminflt in /proc/PID/stat, after the name.
_OUTPUT_POLL_SECONDS = 0.25
_ENDING_SIGNALS = signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM
_EXIT_GRACE_SECONDS = 10.0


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

    def __init__(self, python_path: str | None = None, kept_descriptors: Collection[int] = ()) -> None:
        """Create it before any thread, as it blocks signals for `wait`.

        `python_path` goes first in the job's PYTHONPATH. `kept_descriptors` are inherited ones that memslope writes to.
        """
        self._python_path = python_path
        self._mask = signal.pthread_sigmask(signal.SIG_BLOCK, CATCHABLE)
        ignored = {number for number in CATCHABLE if signal.getsignal(number) is signal.SIG_IGN}
        self._ignored = (ignored - inheritance.IGNORED_BY_PYTHON) | inheritance.originally_ignored()
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # While it is ignored, the kernel discards exit statuses.
        # The job's orphans then come to us, and so stay in sight.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        self.pid = 0
        self.peak: int | None = None  # The highest RSS of any process of the job that has been waited for.
        self.children_touched = 0  # Bytes that the children of the job's first process have faulted in.
        self.before_closing_stderr: Callable[[], None] = lambda: None
        self._descriptors = inheritance.InheritedDescriptors(kept_descriptors)
        self._relay = SignalRelay()

    def start(self, command: Sequence[str]) -> None:
        """Raises CannotRunError."""
        try:
            self._spawn(command)
        except OSError as error:
            path = shutil.which(command[0], os.R_OK | os.X_OK)
            # As in a shell, a text file without a #! line is a shell script.
            if error.errno != errno.ENOEXEC or not path or b"\0" in read_bytes(path, limit=1):
                raise CannotRunError(command[0], error.strerror, missing=isinstance(error, FileNotFoundError)) from None
            self._spawn(["/bin/sh", path, *command[1:]])
        self._relay.begin(self.pid)
        self._descriptors.release()

    def wait(self) -> int:
        """Wait for the job's end. Returns its exit status, or minus the signal that killed it."""
        if self._descriptors.holds_merged_output:
            _in_background(self._close_output_with_job)
        while (status := self._reap()) is None:
            self._relay.stop_with_job()
            self._relay.forward_next()
        self._job.returncode = status
        self._relay.close()
        return status

    def helper_pids(self) -> set[int]:
        return {pid} if (pid := self._relay.watcher_pid) else set()

    def has_survivors(self) -> bool:
        """Whether processes that the job started are still running. They are our children by now."""
        with suppress(OSError, ValueError):
            for pid in map(int, read_bytes(f"/proc/self/task/{os.getpid()}/children").split()):
                if read_bytes(f"/proc/{pid}/comm").strip() != SNAPSHOT_PROCESS and inheritance.has_memory(pid):
                    return True
        return False

    def exit_if_told_to(self, status: int) -> None:
        """Once the job has ended, let a signal end memslope after a while, should its last output be blocked."""

        def wait_and_exit() -> None:
            signal.sigwait(_ENDING_SIGNALS)
            time.sleep(_EXIT_GRACE_SECONDS)
            os._exit(status)

        _in_background(wait_and_exit)

    def die_if_interrupted(self) -> None:
        """Die of SIGINT if Ctrl-C killed the job. Only then does a shell that got it too end its loop."""
        if self._job.returncode == -signal.SIGINT and self._relay.group_interrupted:
            signal.signal(signal.SIGINT, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
            signal.raise_signal(signal.SIGINT)

    def _spawn(self, command: Sequence[str]) -> None:
        variables = inheritance.original_environment()
        if self._python_path:
            # An empty entry would mean the working directory.
            entries = os.fsencode(self._python_path), variables.get(b"PYTHONPATH")
            variables[b"PYTHONPATH"] = b":".join(filter(None, entries))
        # posix_spawn cannot have the job ignore SIGCHLD, and glibc's leaves two signals of its own ignored.
        self._job = subprocess.Popen(
            command, env=variables, close_fds=False, restore_signals=False, preexec_fn=self._restore_signals
        )
        self.pid = self._job.pid

    def _restore_signals(self) -> None:
        """Runs in the job's process, just before exec."""
        for number in CATCHABLE:
            signal.signal(number, signal.SIG_IGN if number in self._ignored else signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, self._mask)

    def _close_output_with_job(self) -> None:
        while self._job.returncode is None:
            if self._descriptors.has_job_closed_merged_output(self.pid):
                self.before_closing_stderr()
                self._descriptors.release_merged_output()
                return
            time.sleep(_OUTPUT_POLL_SECONDS)

    def _reap(self) -> int | None:
        # wait4 adds up a process and its children. Until then, /proc tells them apart.
        with suppress(OSError, IndexError, ValueError):
            faults = int(read_bytes(f"/proc/{self.pid}/stat").rpartition(b") ")[2].split()[_CHILDREN_FAULTS])
            self.children_touched = faults * resource.getpagesize()
        with suppress(ChildProcessError):
            while (ended := os.wait4(-1, os.WNOHANG))[0]:
                self._relay.note_reaped(ended[0])
                if ended[0] == self.pid:
                    # A child starts out with its parent's high-water mark, so only a higher one is its own.
                    peak = ended[2].ru_maxrss
                    self.peak = peak * KIB if peak > _own_high_water_mark() else None
                    return os.waitstatus_to_exitcode(ended[1])
        return None


def _own_high_water_mark() -> int:
    """In KiB. Our own ru_maxrss would not do, as it started out with our parent's."""
    with suppress(OSError):
        return read_counters("/proc/self/status").get(b"VmHWM", 0)
    return 0


def _in_background(task: Callable[[], None]) -> None:
    """The job and its exit status do not depend on these tasks, so one is left out if no thread can be started."""
    with suppress(RuntimeError):
        threading.Thread(target=task, name="memslope-supervisor", daemon=True).start()
