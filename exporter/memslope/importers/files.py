"""Opens an input file, whatever its compression and encoding, and detects its format from its content."""

import gzip
import io
import json
import os
import re
import sys
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from enum import Enum, auto
from typing import Any, BinaryIO, NamedTuple, TextIO, cast

from memslope.encoding import find_encoding
from memslope.importers.recording import FORMAT
from memslope.importers.trace import TraceError
from memslope.units import GIB, MIB, format_size

MAX_JSON_BYTES = 256 * MIB
MAX_BYTES = 2 * GIB  # Recordings are streamed, and have no limit.
_HEAD_BYTES = 256 * 1024
_SPREADSHEET_MAGIC = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


class FileFormat(Enum):
    """The formats that are detected. `replay_file` picks the reader for each."""

    RECORDING = auto()
    REPORT = auto()
    PROMETHEUS = auto()
    WANDB_LINES = auto()
    WANDB_LIST = auto()
    WANDB_BINARY = auto()
    MPROF = auto()
    TABLE = auto()


class InputFile(NamedTuple):
    """An open file, uncompressed and positioned at its start."""

    format: FileFormat
    binary: BinaryIO
    encoding: str
    notes: tuple[str, ...] = ()  # What was lost in opening it, for the user.

    def text(self) -> TextIO:
        return io.TextIOWrapper(self.binary, self.encoding, errors="replace")


@contextmanager
def open_input(path: str) -> Iterator[InputFile]:
    """Open a file, or standard input for `-`. Raises TraceError, also for a failed read while it is open."""
    try:
        with ExitStack() as stack:
            file = sys.stdin.buffer if path == "-" else stack.enter_context(open(path, "rb"))
            if not file.seekable():
                file = _spool(file, stack)
            if _peek(file, 2) == b"\x1f\x8b":
                file = _spool(cast(BinaryIO, gzip.GzipFile(fileobj=file)), stack)
            head = _peek(file, _HEAD_BYTES)
            if not head[-1:].isascii():  # Half of a UTF-8 character would pass for Windows-1252.
                head = _peek(file, _HEAD_BYTES + 4)
            # UTF-32, which has zeros in each character, is detected only in whole characters.
            encoding = find_encoding(head[: len(head) // 4 * 4] if 0 in head[:4] else head)
            found = _detect_format(head, encoding)
            _check_length(os.fstat(file.fileno()).st_size, found)
            yield InputFile(found, file, encoding)
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise TraceError("it is compressed, and damaged or cut off") from None
    except OSError as error:
        raise TraceError(error.strerror or str(error)) from None


def read_lines(file: TextIO) -> Iterator[str]:
    """The lines of a file, with their newlines. Raises TraceError for one that is too long."""
    while line := file.readline(MIB):
        if line[-1] != "\n":
            # A machine that loses power can leave zeros at the end of a file, and DOS a Ctrl-Z.
            line = line.rstrip("\0\x1a")
            if len(line) == MIB:
                raise TraceError("it has a line that is longer than 1 MiB")
        yield line


def read_json(file: TextIO) -> Any:
    try:
        return json.load(file)
    except (ValueError, RecursionError) as error:
        raise TraceError(f"its JSON is damaged or cut off: {error}") from None


def _spool(source: BinaryIO, stack: ExitStack) -> BinaryIO:
    """Copy a stream that cannot seek to a temporary file."""
    copy = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    while chunk := source.read(MIB):
        copy.write(chunk)
        _check_length(copy.tell(), FileFormat.TABLE)
    copy.seek(0)
    return copy


def _peek(file: BinaryIO, size: int) -> bytes:
    head = file.read(size)
    file.seek(0)
    return head


def _check_length(size: int, found: FileFormat) -> None:
    read_whole = found in (FileFormat.PROMETHEUS, FileFormat.REPORT, FileFormat.WANDB_LIST)
    max_bytes = MAX_JSON_BYTES if read_whole else MAX_BYTES
    if size > max_bytes and found is not FileFormat.RECORDING:
        raise TraceError(f"it is larger than {format_size(max_bytes)}. Downsample or split it")


def _detect_format(head: bytes, encoding: str) -> FileFormat:
    if head.startswith(b":W&B"):
        return FileFormat.WANDB_BINARY
    if head.startswith(_SPREADSHEET_MAGIC):
        raise TraceError("it is a spreadsheet or an archive. Save it as CSV")
    text = head.decode(encoding, errors="replace").lstrip().rstrip("\0").replace("\r", "\n")
    if not text:
        raise TraceError("it is empty")
    if "\0" in text[:1000] and f'"{FORMAT}"' not in text[:1000]:
        raise TraceError("it is a binary file of a kind that memslope does not read")
    if re.match(r'(\[\s*)?\{\s*["}]', text):
        return _detect_json_format(text)
    if re.search(r'^\{\s*"', text[:1000], re.MULTILINE):
        raise TraceError("it has other text before its JSON. Remove that")
    return FileFormat.MPROF if re.search(r"^MEM [\d.]+ [\d.]+", text, re.MULTILINE) else FileFormat.TABLE


def _detect_json_format(text: str) -> FileFormat:
    if f'"{FORMAT}"' in text[:1000]:
        return FileFormat.RECORDING
    if re.search(r'"schema"\s*:', text) and re.search(r'"series"\s*:', text):
        return FileFormat.REPORT
    if re.search(r'"(resultType|errorType|metric)"\s*:', text):
        return FileFormat.PROMETHEUS
    if re.search(r'"(system[./]|_runtime"|_timestamp")', text):
        return FileFormat.WANDB_LIST if text.startswith("[") else FileFormat.WANDB_LINES
    raise TraceError("it is JSON, but not a recording, a Prometheus range query or Weights & Biases system metrics")
