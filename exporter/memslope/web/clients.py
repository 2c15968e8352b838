"""What keeps slow clients from using up the server: deadlines on their sockets, and eviction when it is full."""

import io
import math
import socket
import ssl
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

T = TypeVar("T")

_MIN_WAIT_GRACES, _MAX_TRICKLE_GRACES = 0.1, 4  # Multiples of the grace period.
_RECHECK_SECONDS = 0.02


class ClientSocket(io.RawIOBase):
    """An accepted connection, as a stream with a deadline. I/O raises OSError, also at the end of input."""

    def __init__(self, accepted: socket.socket, grace_seconds: float) -> None:
        self.socket, self._grace = accepted, grace_seconds
        self.start_timer(0)

    def start_timer(self, timeout: float, *, idle: bool = False) -> None:
        """Give the client `timeout` seconds in all for its next step. `idle` is the wait between two requests."""
        self._started, self._timeout, self.idle = time.monotonic(), timeout, idle
        self.evictable_at = self._started + self._grace if idle else math.inf

    def start_tls(self, context: ssl.SSLContext) -> None:
        self.socket = secure = context.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        self._wait_for(secure.do_handshake)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if count := self._wait_for(self.socket.recv_into, buffer):
            return count
        # http.server would take the end of input for the end of the headers, and answer half a request.
        raise ConnectionResetError("the client has closed the connection")

    def send(self, data: bytes) -> None:
        unsent = memoryview(data)
        while unsent:
            unsent = unsent[self._wait_for(self.socket.send, unsent) :]

    def drain(self) -> None:
        """Discard input until the client closes. To close with input unread would reset it, and lose the response."""
        self.socket.shutdown(socket.SHUT_WR)
        self.evictable_at = self._started
        while True:
            self.read(io.DEFAULT_BUFFER_SIZE)

    def evict(self) -> None:
        """Make the connection's own thread fail in its I/O."""
        with suppress(OSError):
            # SSLSocket's own method would drop the TLS state while that thread uses it.
            socket.socket.shutdown(self.socket, socket.SHUT_RDWR)

    def _wait_for(self, operation: Callable[..., T], *arguments: object) -> T:
        """Do one blocking operation before the deadline, and make the client evictable if it is slow."""
        # Elapsed time may be a busy server's fault. So slow means a wait that runs out, or a long trickle of bytes.
        elapsed = time.monotonic() - self._started
        if self.evictable_at == math.inf and elapsed < _MAX_TRICKLE_GRACES * self._grace:
            self.socket.settimeout(max(self._grace - elapsed, _MIN_WAIT_GRACES * self._grace))
            with suppress(TimeoutError):
                return operation(*arguments)
        if not self.idle:
            self.evictable_at = self._started
        if (remaining := self._started + self._timeout - time.monotonic()) <= 0:
            raise TimeoutError("the deadline has passed")
        self.socket.settimeout(remaining)
        return operation(*arguments)


class ClientLimiter:
    """Shares out a capacity, such as connections or bytes. When it runs out, slow and idle clients are evicted."""

    def __init__(self, capacity: int, on_slow_eviction: Callable[[], None]) -> None:
        self.is_contended = False  # Whether a client is waiting for its share.
        self._free, self._on_slow_eviction = capacity, on_slow_eviction
        self._shares: dict[ClientSocket, int] = {}
        self._released = threading.Condition()

    def acquire(self, client: ClientSocket, share: int = 1, timeout: float = math.inf) -> bool:
        """Wait for a share, and return whether it came in time. A client that is being served is never evicted."""
        deadline = time.monotonic() + timeout
        with self._released:
            while share > self._free and time.monotonic() < deadline:
                self.is_contended = True
                oldest = min(self._shares, key=lambda other: other.evictable_at)
                if oldest.evictable_at <= time.monotonic():
                    oldest.evict()
                    if not oldest.idle:
                        self._on_slow_eviction()
                self._released.wait(_RECHECK_SECONDS)
            self.is_contended = False
            if share > self._free:
                return False
            self._free -= share
            self._shares[client] = share
            return True

    def release(self, client: ClientSocket) -> None:
        with self._released:
            self._free += self._shares.pop(client, 0)
            self._released.notify_all()
