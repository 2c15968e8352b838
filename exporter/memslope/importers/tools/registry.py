"""Finds the reader for a tool's log from its first lines."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from memslope.importers.tools.reader import read_tool_log
from memslope.importers.tools.scanner import Header, Other, scan
from memslope.importers.trace import ImportedRun, ReadOptions

Reader = Callable[[Iterator[str], ReadOptions], ImportedRun]


def find_tool_reader(head: Sequence[str]) -> Reader | None:
    """None unless a tool's header comes again or explains most lines: a table may quote one in its title."""
    contents = [line.content for line in scan(head)]
    headers = Counter(content.layout.tool for content in contents if isinstance(content, Header))
    unexplained = sum(isinstance(content, Other) and not content.is_error for content in contents)
    is_log = headers and (max(headers.values()) > 1 or unexplained <= len(head) / 2)
    return read_tool_log if is_log else None
