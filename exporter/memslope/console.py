"""memslope's own lines, on a standard error that it may share with a job."""

import os
import stat
import sys
import threading
from contextlib import suppress
from queue import Full, Queue

from memslope.text import printable

Line = tuple[str, str | None]
"""Text and its colour."""

_BACKLOG = 64
_COLOURS = {"red": "1;31", "yellow": "33", "green": "32"}


class Console:
    def __init__(self, descriptor: int = 2, *, shared: bool = False, strict: bool = False) -> None:
        """With `shared`, a job's progress bar may have left the cursor in mid-line. `strict` raises errors."""
        self._descriptor, self._shared = descriptor, shared
        self._ignored = BrokenPipeError if strict else OSError
        self._terminal = os.isatty(descriptor) and os.environ.get("TERM") != "dumb"
        self.encoding = getattr(sys.stderr, "encoding", None) or "utf-8"

    @property
    def width(self) -> int:
        """0 where lines do not wrap."""
        try:
            return os.get_terminal_size(self._descriptor).columns
        except OSError:
            return 0

    def say(self, message: str, colour: str | None = None) -> None:
        self.write([(f"memslope: {message}", colour)])

    def write(self, lines: list[Line]) -> None:
        """One write, so that it cannot interleave with the job's."""
        text = "".join(f"{self._paint(printable(line), colour)}\n" for line, colour in lines)
        data = (self._fresh_line() + text).encode(self.encoding, "replace") if lines else b""
        with suppress(self._ignored):
            while data:
                data = data[os.write(self._descriptor, data) :]

    def _fresh_line(self) -> str:
        if not self._shared:
            return ""
        # A row of spaces wraps only if the line already holds something, which then stays as it is.
        if self._terminal and (width := self.width):
            return " " * width + "\r\x1b[K"
        # Only a file can be asked how it ends.
        with suppress(OSError):
            if stat.S_ISREG(os.fstat(self._descriptor).st_mode):
                with open(f"/proc/self/fd/{self._descriptor}", "rb") as file:
                    file.seek(max(0, file.seek(0, os.SEEK_END) - 1))
                    return "" if file.read(1) in b"\n" else "\n"
        return "\n"

    def _paint(self, line: str, colour: str | None) -> str:
        if colour and self._terminal and not os.environ.get("NO_COLOR"):
            return f"\x1b[{_COLOURS[colour]}m{line}\x1b[0m"
        return line


class BackgroundConsole(Console):
    """For the sampling thread, which must not wait for a pager or a stalled log shipper."""

    def __init__(self, *, shared: bool = False) -> None:
        super().__init__(shared=shared)
        self._backlog: Queue[list[Line] | None] = Queue(_BACKLOG)
        self._writer = threading.Thread(target=self._drain, name="memslope-console", daemon=True)
        self._writer.start()

    def write(self, lines: list[Line]) -> None:
        if lines:
            with suppress(Full):
                self._backlog.put_nowait(lines)

    def close(self, patience: float) -> None:
        with suppress(Full):
            self._backlog.put(None, timeout=patience)
            self._writer.join(patience)

    def flush(self, timeout: float) -> None:
        """Wait until all that was queued has been written, but no longer than `timeout`."""
        with self._backlog.all_tasks_done:
            self._backlog.all_tasks_done.wait_for(lambda: not self._backlog.unfinished_tasks, timeout)

    def _drain(self) -> None:
        while lines := self._backlog.get():
            super().write(lines)
            self._backlog.task_done()
        self._backlog.task_done()
