"""Reads small kernel files, without the cost of Python's buffered I/O."""

import os
import re

_CHUNK = 16384
_COUNTER = re.compile(rb"^([\w()]+):?[ \t]+(\d+)", re.MULTILINE)


def read_bytes(path: str, limit: int = 4 * 2**20) -> bytes:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        chunks, size = [], 0
        while size < limit and (chunk := os.read(descriptor, _CHUNK)):
            chunks.append(chunk)
            size += len(chunk)
        return b"".join(chunks)
    finally:
        os.close(descriptor)


def read_counters(path: str) -> dict[bytes, int]:
    """A file of `name 123` or `Name: 123 kB` lines. Units are left to the caller."""
    return {name: int(value) for name, value in _COUNTER.findall(read_bytes(path))}
