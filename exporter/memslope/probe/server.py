"""The probe's one thread. It sleeps until an agent asks, and so costs nothing where there is none.

A request is one word, and its answer one JSON object. docs/probe.md has both.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import _socket
import atexit
import os
from _thread import allocate_lock, start_new_thread
from json import dumps
from select import POLLIN, poll

from .census import Inquiry
from .counters import Counters
from .stillness import Stillness
from .training.tracker import ProgressTracker, may_read_stacks

VERSION = 1
_MOST_AGENTS = 4
_IMAGE_USER = 65532
"""A sidecar that may not be root runs as this."""
_EXIT_SECONDS = 3.0


def start() -> None:
    """Raises OSError, as it does if the process has a probe already."""
    listener = _Socket(_socket.socket(_socket.AF_UNIX, _socket.SOCK_SEQPACKET))
    try:
        # Pods on the host's network share these names, and their PIDs are alike.
        listener.raw.bind(f"\0memslope-probe/{os.readlink('/proc/self/ns/pid')}/{os.getpid()}")
        listener.raw.listen(_MOST_AGENTS)
    except OSError:
        listener.close()
        raise
    server = _Server(listener)
    os.register_at_fork(after_in_child=server.abandon)
    atexit.register(server.stop)
    # A signal that the job blocks, so as to wait for it, would otherwise come to this thread and end the process.
    mask = _signal.pthread_sigmask(_signal.SIG_BLOCK, _signal.valid_signals())
    try:
        start_new_thread(server.run, ())
    finally:
        _signal.pthread_sigmask(_signal.SIG_SETMASK, mask)


class _Socket:
    """A job may close all descriptors, and get this one's number for a file of its own."""

    def __init__(self, raw: _socket.socket) -> None:
        raw.setblocking(False)
        self.raw, self.number, self._inode = raw, raw.fileno(), os.fstat(raw.fileno()).st_ino

    def is_ours(self) -> bool:
        try:
            return os.fstat(self.number).st_ino == self._inode
        except OSError:
            return False

    def close(self) -> None:
        if self.is_ours():
            self.raw.close()
        else:
            self.raw.detach()


class _Server:
    def __init__(self, listener: _Socket) -> None:
        self._listener, self._poll = listener, poll()
        self._agents: dict[int, _Socket] = {}
        self._stillness, self._counters = Stillness(), Counters()
        self._progress = ProgressTracker()
        self._inquiry = Inquiry(self._stillness)
        self._inquirer: _Socket | None = None
        self._answering = allocate_lock()
        self._poll.register(listener.number, POLLIN)

    def run(self) -> None:
        try:
            while True:
                for number, _ in self._poll.poll():
                    if not self._listener.is_ours():
                        return
                    with self._answering:
                        if number == self._listener.number:
                            self._accept()
                        else:
                            self._serve(self._agents[number])
        except BaseException:
            # Anything else would be printed into the job's log.
            pass
        finally:
            self._close()

    def stop(self) -> None:
        """A thread that is inside a framework's C++ when the interpreter ends aborts the process."""
        self._answering.acquire(timeout=_EXIT_SECONDS)
        self._close()

    def abandon(self) -> None:
        """A fork has no such thread, and is left alone."""
        self._answering = allocate_lock()
        self._stillness.release()
        self._close()

    def _close(self) -> None:
        for open_socket in (self._listener, *self._agents.values()):
            open_socket.close()

    def _accept(self) -> None:
        try:
            number = self._listener.raw._accept()[0]  # type: ignore[attr-defined]
        except (BlockingIOError, ConnectionError):
            return
        agent = _Socket(_socket.socket(fileno=number))
        pid, user, _ = memoryview(agent.raw.getsockopt(_socket.SOL_SOCKET, _socket.SO_PEERCRED, 12)).cast("I")
        # A peer outside this PID namespace has the PID 0.
        if pid and user in (0, os.geteuid(), _IMAGE_USER) and len(self._agents) < _MOST_AGENTS:
            self._agents[number] = agent
            self._poll.register(number, POLLIN)
        else:
            agent.close()

    def _serve(self, agent: _Socket) -> None:
        try:
            request = agent.raw.recv(64) if agent.is_ours() else b""
            if request:
                with self._stillness.without_collections(allocates_much=may_read_stacks()):
                    answer = dumps(self._answer(agent, request)).encode()
                agent.raw.send(answer, _socket.MSG_NOSIGNAL)
                return
        except OSError:
            pass
        self._poll.unregister(agent.number)
        del self._agents[agent.number]
        agent.close()
        if self._inquirer is agent:
            self._inquirer = None
            self._inquiry.end()

    def _answer(self, agent: _Socket, request: bytes) -> dict[str, object]:
        answer: dict[str, object] = {"version": VERSION, "progress": self._progress.read()}
        answer["pools"] = self._counters.read()
        word, _, mode = request.partition(b" ")
        if word in (b"first", b"next", b"last") and self._inquirer in (None, agent):
            try:
                census = self._inquiry.take(first=word == b"first", shared=mode == b"shared")
            except Exception:
                census = None
            answer["census"] = census
            self._inquirer = agent if census is not None and word != b"last" else None
            if self._inquirer is None:
                self._inquiry.end()
        elif self._inquirer is agent:
            self._inquiry.note_heap()
        return answer
