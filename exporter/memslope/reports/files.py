"""Writes the file of --report. Its path is checked before a job starts, not after it has run for a day."""

import errno
import os
import stat
import time
from collections.abc import Iterable
from contextlib import suppress

from memslope.console import Console
from memslope.importers.recording import is_recording
from memslope.reports.json_report import Runs, build_report, render_report

_HTML = (".html", ".htm")
_MAX_LINKS = 40  # As in the kernel.
_READER_SECONDS = 10.0  # How long a FIFO may be without a reader.
# Such as a file in another user's directory, or one that is mounted into a container on its own.
_NOT_REPLACEABLE = (errno.EACCES, errno.EPERM, errno.EROFS, errno.EBUSY)


def check_report_path(path: str, inputs: Iterable[str] = ()) -> None:
    """Raise OSError, with a message for the user, if a report cannot or must not be written there."""
    directory = os.path.dirname(os.path.realpath(path))
    if not path.lower().endswith((".json", *_HTML)):
        problem = "its name must end in .html or .json"
    elif os.path.isdir(path):
        problem = "it is a directory"
    elif os.path.realpath(path) in map(os.path.realpath, inputs):
        problem = "it is also an input, which would be lost"
    elif descriptor_named_by(path) is not None:
        return
    elif not os.path.isdir(directory):
        problem = "its directory does not exist"
    elif not os.access(directory, os.W_OK) and not os.access(path, os.W_OK):
        problem = "its directory is not writable"
    elif os.path.isfile(path) and os.access(path, os.R_OK) and is_recording(path):
        problem = "it is a recording, which would be lost"
    else:
        return
    raise OSError(f"cannot write the report {path}: {problem}")


def descriptor_named_by(path: str) -> int | None:
    """The open descriptor of this process that a path or its links lead to, as /dev/stdout does to 1."""
    for _ in range(_MAX_LINKS):
        if not os.path.islink(path):
            break
        directory, name = os.path.split(path)
        if os.path.realpath(directory) == os.path.realpath("/proc/self/fd"):
            return int(name)
        path = os.path.join(directory, os.readlink(path))
    return None


def is_html(path: str) -> bool:
    return path.lower().endswith(_HTML)


def write_report(path: str, runs: Runs, console: Console, outcome: str | None = None) -> bool:
    """Write HTML or JSON, by the suffix, and return whether that worked."""
    if is_html(path):
        from memslope.reports.html_report import render_page

        text = render_page(runs, outcome)
    else:
        text = render_report(build_report(runs))
    return save_report(path, text, console)


def save_report(path: str, text: str, console: Console) -> bool:
    """Returns whether that worked. If it did not, an earlier report is as it was, and no new file is left."""
    data, had_report = text.encode(errors="replace"), False
    try:
        if (descriptor := descriptor_named_by(path)) is not None:
            _write_stream(os.dup(descriptor), data)
        elif os.path.exists(path) and not os.path.isfile(path):
            _write_stream(_open_fifo_or_device(path), data)
        else:
            had_report = os.path.exists(path)
            _write_file(os.path.realpath(path), data)
    except OSError as error:
        kept = ". The file there is still the earlier one." if had_report else ""
        console.print_line(f"cannot write the report {path}: {error.strerror}{kept}", "red")
        return False
    return True


def _write_stream(descriptor: int, data: bytes) -> None:
    with open(descriptor, "wb") as stream:
        stream.write(data)


def _open_fifo_or_device(path: str) -> int:
    """A plain open would wait for ever for a FIFO's reader, and a job that has ended would seem to hang."""
    deadline = time.monotonic() + _READER_SECONDS
    while True:
        try:
            descriptor = os.open(path, os.O_WRONLY | os.O_NONBLOCK | os.O_NOCTTY)
        except OSError as error:
            if error.errno != errno.ENXIO:
                raise
            if time.monotonic() >= deadline:
                raise OSError(error.errno, "no process reads from it") from None
            time.sleep(0.05)
        else:
            os.set_blocking(descriptor, True)
            return descriptor


def _write_file(path: str, data: bytes) -> None:
    try:
        _replace(path, data)
    except OSError as error:
        if error.errno not in _NOT_REPLACEABLE or not os.path.exists(path):
            raise
        _overwrite(path, data)


def _replace(path: str, data: bytes) -> None:
    """Write a new file with the mode and the owner of the old one, and give it that name once it is whole."""
    temporary = os.path.join(os.path.dirname(path), f".memslope-{os.urandom(6).hex()}.tmp")
    try:
        with open(temporary, "xb") as file:
            with suppress(OSError):  # There may be no old file, and not every user or file system can do this.
                old = os.stat(path)
                os.fchmod(file.fileno(), stat.S_IMODE(old.st_mode))
                os.fchown(file.fileno(), -1, old.st_gid)
                os.fchown(file.fileno(), old.st_uid, -1)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())  # NFS and quotas may tell of a full disk only now.
        os.replace(temporary, path)
    finally:
        with suppress(OSError):
            os.unlink(temporary)


def _overwrite(path: str, data: bytes) -> None:
    """Write in place, once the room for it is reserved."""
    with open(path, "r+b") as file:
        size = os.fstat(file.fileno()).st_size
        try:
            os.posix_fallocate(file.fileno(), 0, len(data))
        except OSError:
            file.truncate(size)
            raise
        file.write(data)
        file.truncate()
        os.fsync(file.fileno())
