"""HTTP with one request to a connection. http.server would hold 6 MiB of headers for each client."""

import re
import time
from http import HTTPStatus
from typing import NamedTuple

from memslope.web.connection import CHUNK_BYTES, Connection

_HEAD_BYTES = 32768
_END_OF_HEAD = re.compile(rb"\n\r?\n")
_REQUEST_LINE = re.compile(rb"\s*([A-Z]+) +(\S+) +HTTP/1\.\d\r?\n")
_LENGTH = re.compile(rb"^content-length:[ \t]*(\d{1,18})[ \t]*\r?$", re.IGNORECASE | re.MULTILINE)


class RefusalError(Exception):
    def __init__(self, status: HTTPStatus, message: str) -> None:
        super().__init__(message)
        self.status = status


class Head(NamedTuple):
    method: str
    target: str
    length: int | None
    start_of_body: bytes


def read_head(connection: Connection) -> Head:
    """Raises OSError and RefusalError."""
    data, searched = b"", 0
    while not (end := _END_OF_HEAD.search(data, searched)):
        if len(data) >= _HEAD_BYTES:
            raise RefusalError(HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE, f"the limit is {_HEAD_BYTES} bytes")
        searched = max(0, len(data) - 2)
        data += connection.receive(min(CHUNK_BYTES, _HEAD_BYTES - len(data)))
    line, length = _REQUEST_LINE.match(data), _LENGTH.search(data, 0, end.end())
    if not line:
        raise RefusalError(HTTPStatus.BAD_REQUEST, "this is not HTTP/1")
    target = re.sub("^/+", "/", line[2].decode("latin-1"))
    return Head(line[1].decode(), target, int(length[1]) if length else None, data[end.end() :])


def read_body(connection: Connection, head: Head, keep: int) -> bytes:
    """All of it is read, and the first `keep` bytes are given."""
    body, left = bytearray(head.start_of_body), (head.length or 0) - len(head.start_of_body)
    while left > 0:
        chunk = connection.receive(min(left, CHUNK_BYTES))
        left -= len(chunk)
        if len(body) < keep:
            body += chunk
    del body[keep:]
    return bytes(body)


def write_head(status: int, content_type: str, length: int) -> bytes:
    weekday, month, day, clock, year = time.asctime(time.gmtime()).split()
    return (
        f"HTTP/1.0 {status:d} {HTTPStatus(status).phrase}\r\nServer: memslope\r\n"
        f"Date: {weekday}, {day:0>2} {month} {year} {clock} GMT\r\n"
        f"Content-Type: {content_type}\r\nContent-Length: {length}\r\n\r\n"
    ).encode("latin-1")
