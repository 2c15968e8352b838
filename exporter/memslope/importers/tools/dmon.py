"""The layout of `nvidia-smi dmon`. Its `fb` is memory in use, in MiB. Its `mem` is how busy the memory bus is."""

import re

from memslope.importers.tools.layout import Column, Layout, Row, on_request
from memslope.model.samples import Resource, Scope, Subject
from memslope.units import MIB

_HEADER = re.compile(r"(Date )?(Time )?gpu( [a-z0-9_]+)+")
_OWN_TITLES = frozenset({"pwr", "gtemp", "sm", "enc", "dec", "mclk", "pclk", "fb", "bar1", "rxpci", "txpci"})
_ADVICE = "Its `mem` is utilization and not an amount. Log with `nvidia-smi dmon -s m -o DT`, which has `fb`"


def recognize(header: str) -> Layout | None:
    titles = header.replace("#", " ").replace(",", " ").split()
    is_dmon = header.lstrip().startswith("#") and len(_OWN_TITLES.intersection(titles)) > 1
    if not is_dmon or "pid" in titles or not _HEADER.fullmatch(" ".join(titles)):  # With a PID it is pmon.
        return None

    def parse(line: str) -> Row | None:
        if line.lstrip().startswith("#") and "Idx" in line:  # The row of units.
            return None
        words = line.replace(",", " ").split()
        cells = {title: cell for title, cell in zip(titles, words, strict=True) if cell != "-"}
        gpu, time = str(int(cells.get("gpu", ""))), cells.get("Time")
        if time and (date := cells.get("Date")):
            time = f"{date[:4]}-{date[4:6]}-{date[6:]} {time}"
        return Row(gpu, Subject(Scope.DEVICE, Resource.GPU, "GPU", gpu=gpu), cells, time)

    return Layout(
        "nvidia-smi dmon",
        titles,
        [column for column in (Column("fb", 0), *on_request("bar1", "ccpm")) if column.title in titles],
        parse,
        MIB,
        time_titles=["Date", "Time"] if "Time" in titles else [],
        naming_titles=["gpu"],
        header_starts_sample=False,
        rows_start_with_time=titles[0] != "gpu",
        advice=_ADVICE,
    )
