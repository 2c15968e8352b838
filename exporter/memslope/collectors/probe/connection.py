"""A connection to one process's probe. Nothing here waits: an answer is picked up at a later sample."""

import os
import socket
import struct

from memslope.collectors.probe.messages import MAX_BYTES, Answer, read_answer

_CREDENTIALS = struct.Struct("iII")


class Link:
    def __init__(self, pid: int) -> None:
        """Raises OSError if that process has no probe, as nearly all have not."""
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK)
        try:
            self._socket.connect(f"\0memslope-probe/{os.readlink('/proc/self/ns/pid')}/{pid}")
            # Any process can take any such name.
            peer = self._socket.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
            if _CREDENTIALS.unpack(peer)[0] != pid:
                raise ConnectionRefusedError
        except OSError:
            self._socket.close()
            raise
        self.waiting_for: str | None = None

    def ask(self, request: str) -> None:
        """Raises OSError."""
        self._socket.send(request.encode(), socket.MSG_NOSIGNAL)
        self.waiting_for = request

    def receive(self) -> Answer | None:
        """Raises OSError and MessageError."""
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
