"""The layout of `kubectl top pod` and `kubectl top node`. Its memory is the working set."""

import re

from memslope.importers.tools.layout import Column, Layout, Row
from memslope.model.samples import Resource, Scope, Subject
from memslope.text import printable

_MEMORY, _SWAP = "MEMORY(bytes)", "SWAP(bytes)"
_HEADER = re.compile(
    r"((?:NAMESPACE )?(?:POD )?NAME) CPU\(cores\) (CPU\(?%\)? )?MEMORY\(bytes\)( MEMORY\(?%\)?)?"
    r"( SWAP\(bytes\)( SWAP\(%\))?)?"
)
_SUM = re.compile(r"[\s_]*|\s*\d+m(\s+\d+Mi)+\s*")  # The two lines that --sum adds.
_MIN_PERCENT = 10  # From here on, a whole percentage gives the node's size to within 5%.


def recognize(header: str) -> Layout | None:
    titles = header.split()
    match = _HEADER.fullmatch(" ".join(titles))
    if not match:
        return None
    naming, percent_title = match[1].split(), (match[3] or "").strip()

    def parse(line: str) -> Row | None:
        if _SUM.fullmatch(line):
            return None
        cells = dict(zip(titles, line.split(), strict=True))
        cells = {title: cell for title, cell in cells.items() if cell != "<unknown>"}
        if _MEMORY not in cells:
            return None
        if not cells[_MEMORY].endswith(("Ki", "Mi", "Gi")):
            raise ValueError(line)
        percent = int(cells.get(percent_title, "0").removesuffix("%"))
        if percent >= _MIN_PERCENT:  # kubectl rounds it down.
            cells["limit"] = f"{float(cells[_MEMORY][:-2]) * 100 / (percent + 0.5):.3f}{cells[_MEMORY][-2:]}"
        name = "/".join(cells.get(title, "") for title in naming)
        return Row(name, Subject(Scope.CONTAINER, Resource.HOST, printable(name[:200])), cells)

    note = "a node's limit is worked out from its percentage, to within 5%" if percent_title else ""
    columns = [Column(_MEMORY, 0, limit="limit", note=note), Column(_SWAP, 0, "swap", only_if_changing=True)]
    return Layout("kubectl top", titles, [c for c in columns if c.title in titles], parse, naming_titles=naming)
