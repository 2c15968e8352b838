"""The layout of Slurm's `sstat`, in fixed widths or with -p or -P. It has no clock: AveCPU is CPU time."""

import re

from memslope.importers.tools.layout import Column, Layout, Row, on_request
from memslope.model.samples import Resource, Scope, Subject
from memslope.text import short_text

_TITLE = re.compile(
    r"JobID|NTasks|Nodelist|Pids|AllocTRES|(Ave|Max|Min)(RSS|VM|CPU|Pages|Disk)[\w+]*|(ReqCPU|Consumed|TRESUsage)[\w+]*"
)
_STEP = re.compile(r"\d[\w.+]*")
_TOTAL = "TRESUsageInTot"
_PEAK = "MaxRSS is the most that a task has held so far, so it does not show memory that is freed"
_COLUMNS = [
    Column("AveRSS", 0, "AveRSS", note="AveRSS is the mean of a step's tasks, so a --limit must be that of one task"),
    Column(_TOTAL, 1, "mem", ("mem",)),
    Column(_TOTAL, 0, "gpumem", ("gres/gpumem",), resource=Resource.GPU),
    # The mean of many tasks hides a leak in one.
    Column("MaxRSS", 2, "MaxRSS", also_if_faster=True, note=_PEAK),
    *on_request("AveVMSize", "MaxVMSize"),
]


def recognize(header: str) -> Layout | None:
    parsable = "|" in header
    titles = header.strip().removesuffix("|").split("|") if parsable else header.split()
    if titles in ([], ["JobID"]) or not all(map(_TITLE.fullmatch, titles)):
        return None
    spans: list[tuple[int, int]] = []  # Of the dashes below the titles.

    def split(line: str) -> list[str]:
        if parsable:
            return line.strip().removesuffix("|" if header.rstrip().endswith("|") else "").split("|")
        if len(words := line.split()) == len(titles):
            return words
        # Some cells are blank, so only their places tell the others apart.
        if any(line[end : end + 1].strip() for _, end in spans):
            raise ValueError(line)
        return [line[start:end].strip() for start, end in spans]

    def parse(line: str) -> Row | None:
        if not line.strip("- "):
            spans[:] = [dashes.span() for dashes in re.finditer("-+", line)]
            return None
        cells = {title: cell for title, cell in zip(titles, split(line), strict=True) if cell}
        step = cells.get("JobID", "")
        if "JobID" in titles and not _STEP.fullmatch(step):
            raise ValueError(line)
        if not step and not any(cell[0].isdigit() or "=" in cell for cell in cells.values()):
            raise ValueError(line)
        # A cell that is too wide ends in a plus sign, which here spoils only its last pair.
        pairs = (pair.partition("=") for pair in cells.get(_TOTAL, "").split(",") if not pair.endswith("+"))
        cells |= {name: size for name, _, size in pairs if size not in ("", "0")}
        subject = Subject(Scope.CONTAINER, Resource.HOST, short_text(step) or "step")
        return Row(step, subject, cells, identified=bool(step) and not step.endswith("+"))

    return Layout(
        "sstat",
        titles,
        [column for column in _COLUMNS if column.title in titles],
        parse,
        unit=1,
        naming_titles=["JobID"],
        rows_start_with_time=titles[0] in ("AveCPU", "MinCPU"),
        advice="Add AveRSS and MaxRSS to its --format",
    )
