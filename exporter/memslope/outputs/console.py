"""memslope's own lines, on a standard error that it may share with a job."""

import os
import sys
from contextlib import suppress

from memslope.text import printable

_COLOURS = {"red": "1;31", "yellow": "33", "green": "32"}


class Console:
    def __init__(self, descriptor: int = 2, *, shared: bool = False) -> None:
        """With `shared`, a job's progress bar may have left the cursor in mid-line."""
        self._descriptor, self._shared = descriptor, shared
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

    def write(self, lines: list[tuple[str, str | None]]) -> None:
        """One write, so that it cannot interleave with the job's. A closed or full stream is no error."""
        text = "".join(f"{self._paint(printable(line), colour)}\n" for line, colour in lines)
        data = (self._fresh_line() + text).encode(self.encoding, "replace") if lines else b""
        with suppress(OSError):
            while data:
                data = data[os.write(self._descriptor, data) :]

    def _fresh_line(self) -> str:
        if not self._shared:
            return ""
        # A row of spaces wraps only if the line already holds something, which then stays as it is.
        return " " * width + "\r\x1b[K" if self._terminal and (width := self.width) else "\n"

    def _paint(self, line: str, colour: str | None) -> str:
        if colour and self._terminal and not os.environ.get("NO_COLOR"):
            return f"\x1b[{_COLOURS[colour]}m{line}\x1b[0m"
        return line
