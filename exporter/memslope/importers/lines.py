"""Lines of a text file, of bounded length."""

from collections.abc import Iterator
from functools import partial
from typing import TextIO

from memslope.importers.trace import TraceError
from memslope.units import MIB

_LONGEST = MIB


def read_lines(file: TextIO) -> Iterator[str]:
    for line in iter(partial(file.readline, _LONGEST), ""):
        if line[-1] != "\n":
            # A machine that loses power can leave zeros at the end of a file, and DOS a Ctrl-Z.
            line = line.rstrip("\0\x1a")
            if len(line) == _LONGEST:
                raise TraceError("it has a line that is longer than 1 MiB")
        yield line
