"""The layout of psrecord's log, plain or CSV. Its MB are MiB."""

import re

from memslope.importers.tools.layout import Column, Layout, Row, on_request
from memslope.model.samples import Resource, Scope, Subject
from memslope.units import MIB

_PLAIN = ["Elapsed time", "CPU (%)", "Real (MB)", "Virtual (MB)"]
_PLAIN_IO = ["Read count", "Write count", "Read bytes", "Write bytes"]
_CSV = ["elapsed_time", "nproc", "cpu", "mem_real", "mem_virtual"]
_CSV_IO = ["read_count", "write_count", "read_bytes", "write_bytes"]
_HEADERS = {"".join(titles).replace(" ", ""): titles for titles in (_PLAIN, _PLAIN + _PLAIN_IO, _CSV, _CSV + _CSV_IO)}
_PROCESS = Subject(Scope.PROCESS, Resource.HOST, "process")


def recognize(header: str) -> Layout | None:
    titles = _HEADERS.get(re.sub(r'[\s#,;"]', "", header))
    if titles is None:
        return None
    real, virtual = _PLAIN[2:] if titles[0] == _PLAIN[0] else _CSV[3:]
    # A spreadsheet may have saved the CSV again, with semicolons and decimal commas.
    separator = next((mark for mark in ";," if mark in header), None)

    def parse(line: str) -> Row | None:
        if line.startswith("Process finished"):
            return None
        cells = dict(zip(titles, (cell.strip(' "') for cell in line.split(separator)), strict=True))
        return Row("", _PROCESS, cells, time=float(cells[titles[0]].replace(",", ".")))

    columns = [Column(real, 0), *on_request(virtual)]
    return Layout("psrecord", titles, columns, parse, MIB, time_titles=titles[:1], header_starts_sample=False)
