"""Takes a probe's place for up to 90 s, and answers each request with what the named file holds by then."""

import contextlib
import os
import signal
import socket
import sys
from pathlib import Path

signal.alarm(90)
server = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
server.bind(f"\0memslope-probe/{os.readlink('/proc/self/ns/pid')}/{os.getpid()}")
server.listen()
while True:
    with server.accept()[0] as agent, contextlib.suppress(ConnectionError):
        while agent.recv(64):
            agent.send(Path(sys.argv[1]).read_bytes())
