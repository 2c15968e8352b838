"""Reads the files of `mprof run`: `MEM MiB time` lines, and `CHLD number MiB time` with --multiprocess."""

from typing import TextIO

from memslope.collectors.process.identity import process_name
from memslope.importers.files import read_lines
from memslope.importers.trace import ImportedRun, Trace, check_size, unix_seconds
from memslope.model.samples import Resource, Scope, Subject
from memslope.units import MIB


def read_mprof(file: TextIO) -> ImportedRun:
    name, damaged = "process", 0
    traces: dict[str, Trace] = {}
    for number, line in enumerate(read_lines(file)):
        kind, *fields = line.split() or [""]
        if kind == "CMDLINE":
            name = process_name([field.encode(errors="replace") for field in fields], b"process")
        elif kind in ("MEM", "CHLD"):
            try:
                child = fields.pop(0) if kind == "CHLD" else ""
                size, time = map(float, fields)
            except (ValueError, IndexError):
                damaged += 1
                continue
            if child not in traces:
                title = f"{name} child {child[:9]}" if child else name
                traces[child] = Trace(Subject(Scope.PROCESS, Resource.HOST, title))
            trace = traces[child]
            # The time is last on its line, so a cut there makes it small.
            if not line.endswith("\n") and trace.times and time < trace.times[-1]:
                damaged += 1
            else:
                trace.add(unix_seconds(time), size * MIB)
            check_size(len(traces), number)
    return ImportedRun(list(traces.values()), [f"damaged or cut-off lines left out: {damaged}"] if damaged else [])
