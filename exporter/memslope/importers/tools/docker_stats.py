"""The layout of `docker stats` and `podman stats`, with the default columns or those of `--format "table ..."`."""

import re

from memslope.importers.tools.layout import Column, Layout, Row
from memslope.model.samples import Resource, Scope, Subject
from memslope.text import short_text

_SEPARATOR = r"[\s,;|:]++"
_WORD = r"[^\s,;|:]++"
_SIZE = r"(?:[\d.]++(?:e\+\d+)? ?[kKMGTP]?i?B|--)"
_PAIR = rf"{_SIZE} ?/ ?{_SIZE}|--"
_USAGE = "MEM USAGE / LIMIT"
_NAMING = ("NAME", "CONTAINER", "CONTAINER ID", "ID")  # The best name first.
# A title comes before any shorter one that it starts with.
_CELLS = {
    **dict.fromkeys((_USAGE, "NET I/O", "BLOCK I/O", "NET IO", "BLOCK IO"), _PAIR),
    **dict.fromkeys(("CPU %", "MEM %", "AVG CPU %"), r"[\d.]++%|--"),
    **dict.fromkeys(("CONTAINER ID", "CONTAINER", "NAME", "ID", "PIDS", "CPU TIME"), _WORD),
}
_TITLE = re.compile("|".join(_CELLS))
_HEADER = re.compile(rf"(?:(?:{_TITLE.pattern})(?:{_SEPARATOR}|$)){{1,16}}")


def recognize(header: str) -> Layout | None:
    if not _HEADER.fullmatch(header.strip()):
        return None
    titles = _TITLE.findall(header)
    if _USAGE not in titles and not {"MEM %", "CPU %"} <= set(titles) and titles[1:] != ["MEM %"]:
        return None
    pattern = re.compile(_SEPARATOR.join(f"({_CELLS[title]})" for title in titles))
    naming = [title for title in _NAMING if title in titles]

    def parse(line: str) -> Row | None:
        match = pattern.fullmatch(line.strip())
        if not match:
            raise ValueError(line)
        cells = dict(zip(titles, match.groups(), strict=True))
        if _USAGE in cells:
            cells[_USAGE], _, cells["limit"] = cells[_USAGE].replace(" ", "").partition("/")
        if cells.get(_USAGE, cells.get("MEM %")) in ("--", "0B"):  # It has stopped, or gave no answer.
            return None
        names = [cells[title] for title in naming if cells[title] != "--"]
        subject = Subject(Scope.CONTAINER, Resource.HOST, short_text(names[0]) if names else "container")
        return Row(" ".join(names), subject, cells, identified=bool(names))

    columns = [Column(_USAGE, 0, limit="limit"), Column("MEM %", 1, percent=True)]
    return Layout("docker stats", titles, [c for c in columns if c.title in titles], parse, naming_titles=naming)
