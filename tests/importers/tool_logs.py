"""Logs in the layouts of common tools. One series starts at 1 GiB and gains 90 MiB each minute, across a midnight."""

from datetime import UTC, datetime, timedelta

import pytest

from memslope.importers.tools.registry import find_tool_reader
from memslope.importers.trace import ReadOptions
from tests.support.live import MIB

START, SAMPLES = datetime(2025, 3, 13, 23, 40, tzinfo=UTC), 40
SIZES = [1024 + 90 * sample for sample in range(SAMPLES)]  # In MiB.
DATE = "{at:%a %b %d %H:%M:%S UTC %Y}\n"

FREE = """\
               total        used        free      shared  buff/cache   available
Mem:           16000       {mib:5}       {rest:5}          13        1000       {rest:5}
Swap:           8191           0        8191
"""
DOCKER = """\
CONTAINER ID   NAME      CPU %     MEM USAGE / LIMIT   MEM %     NET I/O      BLOCK I/O   PIDS
3f2a9c1d8e7b   trainer   398.20%   {gib:.4g}GiB / 16GiB     6.10%     1.2kB / 0B   {n}GB / 0B   42
"""
PS = """\
USER         PID %CPU %MEM    VSZ   RSS TTY      STAT START   TIME COMMAND
root           2  0.0  0.0      0     0 ?        S    Mar01   0:00 [kthreadd]
ada         4242  398  6.1 99999999 {kib} pts/0 Sl+  23:39 {n}:00 /usr/bin/python3 -u train.py --token SECRET 12 34
"""
TOP_SUMMARY = """\
top - {at:%H:%M:%S} up  3:32,  0 user,  load average: 3.71, 1.11, 1.04
Tasks:   1 total,   0 running,   1 sleeping,   0 stopped,   0 zombie
%Cpu(s):100.0 us,  0.0 sy,  0.0 ni,  0.0 id,  0.0 wa,  0.0 hi,  0.0 si,  0.0 st
MiB Mem :  16000.0 total,  {rest}.0 free,   {mib}.0 used,   1232.2 buff/cache
MiB Swap:      0.0 total,      0.0 free,      0.0 used.  18608.9 avail Mem

"""
TOP_TITLES = "    PID USER      PR  NI    VIRT    RES    SHR S  %CPU  %MEM     TIME+ COMMAND\n"
TOP_ROW = "   4242 ada       20   0   95.4g {kib}   5908 S 398.0   6.1   {n}:00.01 python\n"
KUBECTL = "NAME      CPU(cores)   MEMORY(bytes)   \ntrain-0   3980m        {mib}Mi          \n"
SSTAT = "JobID|MaxRSS|AveRSS|AveCPU\n12345.0|{kib}K|{kib}K|{n:02}:00:00\n"
PSRECORD_TITLES = "# Elapsed time   CPU (%)     Real (MB)   Virtual (MB)\n"
PSRECORD_ROW = "{s:12.3f}      398.000 {mib:12.3f}    20000.000\n"
DMON_TITLES = "# gpu     sm    mem     fb   bar1   ccpm \n# Idx      %      %     MB     MB     MB \n"
DMON_ROWS = "    0     99     40  {mib:5}      5      - \n    1      -  {n:5}   6000      5      0 \n"


def log(sample, samples=SAMPLES):
    """The text of a loop that prints `sample`, a template or a function of the same fields, once a minute."""
    parts = []
    for n in range(samples):
        at, mib = START + timedelta(minutes=n), 1024 + 90 * n
        fields = {"n": n, "s": 60 * n, "at": at, "unix": int(at.timestamp())}
        fields |= {"mib": mib, "kib": mib * 1024, "gib": mib / 1024, "rest": 16000 - mib}
        parts.append((sample(**fields) if callable(sample) else sample).format(**fields))
    return "".join(parts)


def each_line(prefix, sample):
    return "".join(prefix + line for line in sample.splitlines(keepends=True))


def read(text, **options):
    """What the tools' reader makes of a log. It must have obeyed all the options."""
    lines = text.splitlines(keepends=True)
    run = find_tool_reader(lines[:200])(iter(lines), ReadOptions(**options))
    assert run.obeyed >= options.keys()
    return run


def by_name(run):
    traces = {trace.subject.name: trace for trace in run.traces}
    assert len(traces) == len(run.traces)
    return traces


def check_leak(trace, tolerance=0.001):
    assert [time - trace.times[0] for time in trace.times] == [60 * sample for sample in range(SAMPLES)]
    assert [value / MIB for value in trace.values] == pytest.approx(SIZES, rel=tolerance)
