"""Finds the reader for a tool's log from its first lines."""

from collections.abc import Callable, Iterator, Sequence

from memslope.importers.trace import ImportedRun, ReadOptions

Reader = Callable[[Iterator[str], ReadOptions], ImportedRun]

_READERS: list[tuple[Callable[[Sequence[str]], bool], Reader]] = []


def find_tool_reader(head: Sequence[str]) -> Reader | None:
    return next((read for recognizes, read in _READERS if recognizes(head)), None)
