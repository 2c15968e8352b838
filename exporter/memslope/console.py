"""Writes memslope's own lines to a terminal, pipe or file that it may share with a job."""

import os
import signal
import stat
import sys
import threading
import time
from contextlib import suppress
from queue import Full, Queue

from memslope.text import printable

Line = tuple[str, str | None]  # Text and its colour.

_MAX_QUEUED = 1024
_FLUSH_SECONDS = 2.0
COLOURS = {"red": "1;31", "yellow": "33", "green": "32"}


class Console:
    """A file descriptor that takes whole lines, made safe to print and coloured on a terminal."""

    def __init__(self, descriptor: int = 2, *, shared: bool = False, strict: bool = False) -> None:
        """`shared` is for writing beside a job: its bar may have left the cursor in mid-line, and a log needs times.

        `strict` raises errors.
        """
        self._descriptor, self._shared = descriptor, shared
        self._ignored = BrokenPipeError if strict else OSError
        self.is_terminal = os.isatty(descriptor) and os.environ.get("TERM") != "dumb"
        self.encoding = getattr(sys.stderr, "encoding", None) or "utf-8"

    @property
    def width(self) -> int:
        """The terminal's width, or 0 where lines do not wrap."""
        try:
            return os.get_terminal_size(self._descriptor).columns
        except OSError:
            return 0

    def print_line(self, message: str, colour: str | None = None) -> None:
        self.write([(f"memslope: {message}", colour)])

    def write(self, lines: list[Line]) -> None:
        """Write the lines in one call, so that they cannot interleave with the job's."""
        self._write(lines, time.time())

    def redraw(self, text: str) -> None:
        """Replace a terminal's present line, and stay on it."""
        line = printable(text)[: (self.width or 80) - 1]
        self._write_text(f"\r{line}\x1b[K")

    def _write(self, lines: list[Line], when: float) -> None:
        if self._shared and not os.isatty(self._descriptor):
            stamp = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(when))
            lines = [(line if line.startswith(" ") else f"{stamp} {line}", colour) for line, colour in lines]
        text = "".join(f"{self._paint(printable(line), colour)}\n" for line, colour in lines)
        self._write_text(self._fresh_line() + text if lines else "")

    def _write_text(self, text: str) -> None:
        data = text.encode(self.encoding, "replace")
        with suppress(self._ignored):
            while data:
                data = data[os.write(self._descriptor, data) :]

    def flush(self) -> None:
        """Wait a moment for all that was written to get out."""

    def _fresh_line(self) -> str:
        """What must be written first to be at the start of a line."""
        if not self._shared:
            return ""
        # A row of spaces wraps only if the line already holds something, which then stays as it is.
        if self.is_terminal and (width := self.width):
            return " " * width + "\r\x1b[K"
        # Only a file can be asked how it ends.
        with suppress(OSError):
            if stat.S_ISREG(os.fstat(self._descriptor).st_mode):
                with open(f"/proc/self/fd/{self._descriptor}", "rb") as file:
                    file.seek(max(0, file.seek(0, os.SEEK_END) - 1))
                    return "" if file.read(1) in b"\n" else "\n"
        return "\n"

    def _paint(self, line: str, colour: str | None) -> str:
        if colour and self.is_terminal and not os.environ.get("NO_COLOR"):
            return f"\x1b[{COLOURS[colour]}m{line}\x1b[0m"
        return line


class BackgroundConsole(Console):
    """Writes on a thread of its own, so that a pager or a stalled log shipper never blocks the caller.

    What is written while the queue is full is dropped. If no thread can be started, it writes as a Console does.
    """

    def __init__(self, *, shared: bool = False) -> None:
        super().__init__(shared=shared)
        self._queue: Queue[tuple[list[Line], float]] = Queue(_MAX_QUEUED)
        # The thread inherits the mask. It must leave every signal to the main thread, whenever that blocks them.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        self._thread = threading.Thread(target=self._drain, name="memslope-console", daemon=True)
        with suppress(RuntimeError):
            self._thread.start()
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def write(self, lines: list[Line]) -> None:
        if not self._thread.is_alive():
            super().write(lines)
        elif lines:
            with suppress(Full):
                self._queue.put_nowait((lines, time.time()))

    def flush(self) -> None:
        with self._queue.all_tasks_done:
            self._queue.all_tasks_done.wait_for(lambda: not self._queue.unfinished_tasks, _FLUSH_SECONDS)

    def _drain(self) -> None:
        while True:
            self._write(*self._queue.get())
            self._queue.task_done()
