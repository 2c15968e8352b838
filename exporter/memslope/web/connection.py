"""One client's socket, and whether that client keeps the server waiting."""

import socket
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from ssl import SSLContext

T = TypeVar("T")

_CLIENT_SECONDS = 10.0
_LEAST_WAIT_SHARE = 0.1
CHUNK_BYTES = 16384


class Connection:
    """Reads and writes raise OSError."""

    def __init__(self, plain: socket.socket, patience: float, on_slow: Callable[[], None]) -> None:
        self._plain = self._socket = plain
        self._patience, self._on_slow = patience, on_slow
        self.begin_phase()

    def begin_phase(self) -> None:
        """The time so far was not the client's."""
        self.slow, self._began = False, time.monotonic()

    def secure(self, context: "SSLContext") -> None:
        # A copy is wrapped, so that the original can still be shut down to make room.
        self._socket = secure = context.wrap_socket(self._plain.dup(), server_side=True, do_handshake_on_connect=False)
        self._wait_for(secure.do_handshake)

    def receive(self, most: int = CHUNK_BYTES) -> bytes:
        if time.monotonic() - self._began > _CLIENT_SECONDS:
            raise TimeoutError
        if data := self._wait_for(lambda: self._socket.recv(most)):
            return data
        raise ConnectionResetError

    def send(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            rest = rest[self._wait_for(lambda: self._socket.send(rest)) :]  # noqa: B023

    def hear_out(self) -> None:
        """To close with a request half read resets the connection, and the client may lose the answer."""
        self._plain.shutdown(socket.SHUT_WR)
        self._socket, secure = self._plain, self._socket
        if secure is not self._plain:
            secure.close()
        self._mark_slow()
        while True:
            self.receive()

    def evict(self) -> None:
        with suppress(OSError):
            self._plain.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self._socket.close()
        self._plain.close()

    def _wait_for(self, call: Callable[[], T]) -> T:
        """The time so far may have been a busy server's, so only a wait that runs out marks the client as slow."""
        if not self.slow:
            left = self._began + self._patience - time.monotonic()
            self._socket.settimeout(max(_LEAST_WAIT_SHARE * self._patience, left))
            try:
                return call()
            except TimeoutError:
                self._mark_slow()
        self._socket.settimeout(_CLIENT_SECONDS)
        return call()

    def _mark_slow(self) -> None:
        self.slow = True
        self._on_slow()
