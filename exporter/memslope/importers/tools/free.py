"""The layout of `free`, from procps or BusyBox. Only with -h does it state its unit."""

import re

from memslope.importers.tools.layout import Column, Layout, Row, on_request
from memslope.model.samples import Resource, Scope, Subject

_HEADER = re.compile(r"total used free shared (buff/cache available|buffers cache available|buffers( cached)?)")
_OTHER_ROWS = ("Low:", "High:", "Total:", "Comm:")
_MEMORY, _SWAP = (Subject(Scope.CONTAINER, Resource.HOST, name) for name in ("Mem", "Swap"))
# The releases that indent their header so far write Gi for 2^30, and G only with --si.
_NEW_INDENT = " " * 15 + "total"


def recognize(header: str) -> Layout | None:
    titles = header.split()
    if not _HEADER.fullmatch(" ".join(titles)):
        return None
    caches = [title for title in titles if title.startswith(("buff", "cache"))]
    columns = [
        Column("used", 0, "used", limit="total"),
        Column("swap", 0, "used", limit="swap total", only_if_changing=True),
        # Before procps 4, `used` leaves out /dev/shm.
        Column("shared", 0, "shared", resource=Resource.SHM, only_if_changing=True),
        *on_request(*caches),
    ]
    # Without `available` it is an old release, whose `used` includes the caches. A row of its own takes them off.
    is_old = "available" not in titles
    if is_old:
        columns.append(Column("used less caches", 1, "used", ("used with caches", *caches), limit="total"))
    else:
        columns.append(Column("available", None, "total less available", ("total", "available"), limit="total"))
    total = ""

    def parse(line: str) -> Row | None:
        nonlocal total
        label, *sizes = line.split()
        if label == "Mem:":
            cells = dict(zip(titles, sizes, strict=True))
            total = cells["total"]
            if is_old:
                cells["used with caches"] = cells.pop("used")
            return Row("Mem", _MEMORY, cells)
        if label == "-/+" and total:
            _, used, _ = sizes
            return Row("Mem", _MEMORY, {"used": used, "total": total})
        if label == "Swap:":
            swap_total, used, _ = sizes
            return Row("Swap", _SWAP, {"swap": used, "swap total": swap_total})
        if label in _OTHER_ROWS:
            return None
        raise ValueError(line)

    return Layout("free", titles, columns, parse, si=header.startswith(_NEW_INDENT))
