"""The socket to one process's probe. Nothing here waits: an answer is picked up at a later sample."""

import os
import socket
import struct

from memslope.collectors.probe.messages import MAX_BYTES, Answer, read_answer

_CREDENTIALS = struct.Struct("iII")


class ProbeConnection:
    def __init__(self, pid: int) -> None:
        """Connect to a process's probe. Raises OSError if it has none, which is usual."""
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK)
        try:
            self._socket.connect(f"\0memslope-probe/{os.readlink('/proc/self/ns/pid')}/{pid}")
            # Any process can bind any abstract name, so check who did.
            peer = self._socket.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
            peer_pid, _, _ = _CREDENTIALS.unpack(peer)
            if peer_pid != pid:
                raise ConnectionRefusedError
        except OSError:
            self._socket.close()
            raise
        self.waiting_for: str | None = None

    def send(self, request: str) -> None:
        """Raises OSError."""
        self._socket.send(request.encode(), socket.MSG_NOSIGNAL)
        self.waiting_for = request

    def receive(self) -> Answer | None:
        """The answer, or None if it has not come yet. Raises OSError and MessageError."""
        try:
            data = self._socket.recv(MAX_BYTES + 1)
        except BlockingIOError:
            return None
        if not data:
            raise ConnectionResetError
        self.waiting_for = None
        return read_answer(data)

    def close(self) -> None:
        self._socket.close()
