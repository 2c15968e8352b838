"""Opens an input file, whatever its compression and encoding, and detects its format from its content."""

import gzip
import io
import json
import mmap
import os
import re
import sys
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from enum import Enum, auto
from functools import partial
from typing import Any, BinaryIO, NamedTuple, TextIO

from memslope.encoding import find_encoding
from memslope.importers.recording import FORMAT
from memslope.importers.trace import TraceError
from memslope.model.issues import Reason, Severity, Source, SourceIssue
from memslope.units import GIB, MIB, format_size

MAX_JSON_BYTES = 256 * MIB
MAX_BYTES = 2 * GIB  # Recordings are streamed, and have no limit.
_HEAD_BYTES = 256 * 1024
_GZIP_CHUNK_BYTES = 4096  # An error takes the chunk that it is in with it.
_GZIP_MAGIC = b"\x1f\x8b"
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
    issues: tuple[SourceIssue, ...] = ()  # Those of its losses that could hide a leak.

    def text(self) -> TextIO:
        return io.TextIOWrapper(self.binary, self.encoding, errors="replace")


@contextmanager
def open_input(path: str) -> Iterator[InputFile]:
    """Open a file, or standard input for `-`. Raises TraceError, also for a failed read while it is open."""
    try:
        with ExitStack() as stack:
            file = sys.stdin.buffer if path == "-" else stack.enter_context(open(path, "rb"))
            if not file.seekable():
                file = _spool(iter(partial(file.read, MIB), b""), stack)
            damage = None
            if _read_head(file).startswith(_GZIP_MAGIC):
                file, damage = _decompress(file, stack)
            head = _read_head(file)
            encoding = find_encoding(head)
            found = _detect_format(head, encoding)
            _check_length(os.fstat(file.fileno()).st_size, found)
            opened = InputFile(found, file, encoding)
            yield _with_gzip_damage(opened, damage) if damage else opened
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


def unread_part(message: str) -> SourceIssue:
    """The issue of a file that has lost so much that it must not be called stable."""
    fix = "Analyze an undamaged copy, if there is one."
    return SourceIssue(Source.FILE, Reason.NOT_ANALYZED, Severity.FAILING, message, fix)


def _decompress(file: BinaryIO, stack: ExitStack) -> tuple[BinaryIO, Exception | None]:
    """A temporary file with all that can be read of a gzip file, and the error that came after that."""
    errors: list[Exception] = []

    def chunks() -> Iterator[bytes]:
        try:
            yield from iter(partial(gzip.GzipFile(fileobj=file).read1, _GZIP_CHUNK_BYTES), b"")
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            errors.append(error)

    copy = _spool(chunks(), stack)
    if errors and b"\n" not in _read_head(copy):
        raise TraceError("it is compressed, and damaged or cut off before the end of its first line")
    return copy, next(iter(errors), None)


def _with_gzip_damage(opened: InputFile, error: Exception) -> InputFile:
    """Drop the line that was cut, in which 1024 could have become 10, and say what is lost."""
    file = opened.binary
    if opened.format is not FileFormat.WANDB_BINARY:
        with mmap.mmap(file.fileno(), 0) as content:
            end = content.rfind(b"\n") + 1
        character_bytes = len("\n\n".encode(opened.encoding)) - len("\n".encode(opened.encoding))
        file.truncate(end + -end % character_bytes)
    if isinstance(error, EOFError):
        return opened._replace(notes=("it is compressed and cut off, and is read up to the cut",))
    # Only the checksum at its end vouches for what comes before.
    issue = unread_part("The compressed file is damaged, so its last part may be missing or wrong.")
    return opened._replace(notes=("it is compressed and damaged, and is read as far as possible",), issues=(issue,))


def _spool(chunks: Iterator[bytes], stack: ExitStack) -> BinaryIO:
    """Copy a stream that cannot seek to a temporary file."""
    copy = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    for chunk in chunks:
        copy.write(chunk)
        _check_length(copy.tell(), FileFormat.TABLE)
    copy.seek(0)
    return copy


def _read_head(file: BinaryIO) -> bytes:
    """The first lines of a file, which is left at its start."""
    head = file.read(_HEAD_BYTES) + file.readline(_HEAD_BYTES)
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
    # A recording is known by its samples too, in case its first lines are damaged.
    if re.search(rf'^\{{[^\n]{{0,1000}}"{FORMAT}"|\{{"t":[\d.]+,"set":\{{"', text, re.MULTILINE):
        return FileFormat.RECORDING
    if "\0" in text[:1000]:
        raise TraceError("it is a binary file of a kind that memslope does not read")
    if re.match(r'(\[\s*)?\{\s*["}]', text):
        return _detect_json_format(text)
    if re.search(r'^\{\s*"', text[:1000], re.MULTILINE):
        raise TraceError("it has other text before its JSON. Remove that")
    return FileFormat.MPROF if re.search(r"^MEM [\d.]+ [\d.]+", text, re.MULTILINE) else FileFormat.TABLE


def _detect_json_format(text: str) -> FileFormat:
    if re.search(r'"schema"\s*:', text) and re.search(r'"series"\s*:', text):
        return FileFormat.REPORT
    if re.search(r'"(resultType|errorType|metric)"\s*:', text):
        return FileFormat.PROMETHEUS
    if re.search(r'"(system[./]|_runtime"|_timestamp")', text):
        return FileFormat.WANDB_LIST if text.startswith("[") else FileFormat.WANDB_LINES
    raise TraceError("it is JSON, but not a recording, a Prometheus range query or Weights & Biases system metrics")
