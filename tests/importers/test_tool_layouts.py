"""Each tool's layouts: which figure is memory in use, whose it is, and its limit."""

import os
import subprocess

import pytest

from memslope.importers.tools.registry import find_tool_reader
from memslope.importers.trace import PERCENT, TraceError
from memslope.model.samples import Resource, Scope, Subject
from tests.importers.tool_logs import (
    DATE,
    DMON_ROWS,
    DMON_TITLES,
    DOCKER,
    FREE,
    KUBECTL,
    PS,
    PSRECORD_ROW,
    PSRECORD_TITLES,
    SAMPLES,
    SSTAT,
    TOP_ROW,
    TOP_SUMMARY,
    TOP_TITLES,
    by_name,
    check_leak,
    log,
    read,
)
from tests.support.live import GIB, MIB, the

MINUTE = {"interval": 60}
IN_MIB = {"interval": 60, "unit": MIB}


def total(name, resource=Resource.HOST):
    return Subject(Scope.CONTAINER, resource, name)


def process(name, pid=4242):
    return Subject(Scope.PROCESS, Resource.HOST, name, pid)


def old_free(mib, **_):
    return f"  total used free shared buffers cached\nMem: 16000 {mib + 9000} 5 0 1000 8000\n"


def streamed_twice(**_):
    return "\x1b[H" + DOCKER + "\x1b[H" + DOCKER.replace("\n", " \x1b[K\n") + " \x1b[K\n\x1b[J"


def top_in_german(gib, **_):
    return TOP_SUMMARY + TOP_TITLES + TOP_ROW.replace("{kib}", f"{gib:.3f}g").replace(".", ",")


def top_threads(n, **_):
    rows = [TOP_ROW.replace("4242", str(4242 + (n + place) % 3)) for place in range(3)]
    return TOP_SUMMARY.replace("Tasks", "Threads") + TOP_TITLES + "".join(rows)


MEM, TRAINER, STEP = total("Mem used"), total("trainer"), total("12345.0 AveRSS")
LAYOUTS = {
    "free -m -s": (log(FREE + "\n"), IN_MIB, MEM, 16000 * MIB),
    "free -hwtl": (
        log(
            "  total used free shared buffers cache available\nMem: 16Gi {gib:.3f}Gi 1Gi 13Mi 71Mi 1.1Gi 1Gi\n"
            "Low: 16Gi 9Gi 7Gi\nHigh: 0B 0B 0B\nSwap: 0B 0B 0B\nTotal: 16Gi 9Gi 7Gi\n"
        ),
        MINUTE, MEM, 16 * GIB,
    ),
    "free -h of procps 3.3.10": (
        log(FREE.splitlines(True)[0][1:] + "Mem: 16G {mib}M 1G 13M 1G 1G\n"),
        MINUTE, MEM, 16 * GIB,
    ),
    "free -h --si": (
        log(lambda mib, **_: FREE.splitlines(True)[0] + f"Mem: 16G {mib * MIB / 1e9:.3f}G 1G 13M 1G 1G\n"),
        MINUTE, MEM, 16 * 10**9,
    ),
    "old free": (log(lambda **f: old_free(**f) + "-/+ buffers/cache: {mib} {rest}\n"), IN_MIB, MEM, 16000 * MIB),
    "old free -o": (log(old_free), IN_MIB, MEM, 16000 * MIB),
    "docker": (log(DOCKER), MINUTE, TRAINER, 16 * GIB),
    "docker streaming": (log("\x1b[2J\x1b[H" + DOCKER), MINUTE, TRAINER, 16 * GIB),
    "docker 28 streaming": (log(streamed_twice), MINUTE, TRAINER, 16 * GIB),
    "docker --all": (
        log(
            DOCKER + "0123456789ab   old   0.00%   0B / 0B   0.00%   0B / 0B   0B / 0B   0\n"
            "123456789abc   --   --   -- / --   --   --   --   --\n"
        ),
        MINUTE, TRAINER, 16 * GIB,
    ),
    "docker --format": (log("MEM USAGE / LIMIT,NAME\n{mib}MiB / 16GiB,trainer\n"), MINUTE, TRAINER, 16 * GIB),
    "podman": (
        log(
            lambda mib, **_: "ID  NAME  CPU %  MEM USAGE / LIMIT  MEM %  NET IO  BLOCK IO  PIDS  CPU TIME  AVG CPU %\n"
            f"a9f807ffaacd  trainer  --  {mib * MIB / 1e9:.4g}GB / 16.7GB  6.1%  -- / --  0B / 0B  2  1m2.5s  99.10%\n"
        ),
        MINUTE, TRAINER, 16_700_000_000,
    ),
    "ps aux": (log(PS), MINUTE, process("train.py"), None),
    "ps auxfe": (log(PS.replace("/usr/bin/python3 -u", " |   \\_ python TOKEN=x")), MINUTE, process("python"), None),
    "ps -o cmd,rss,lstart,pid": (
        log(
            "CMD                           RSS                  STARTED     PID\n"
            "python train.py --epochs 12 {kib} Thu Mar 13 23:39:48 2025    4242\n"
        ),
        MINUTE, process("train.py"), None,
    ),
    "ps -o pid,comm,rss,args": (
        log("    PID COMMAND           RSS COMMAND\n   4242 worker 1        {kib} python train.py 7 8\n"),
        MINUTE, process("train.py"), None,
    ),
    "ps -o time,rss": (log("    TIME   RSS\n{n:02}:00:00 {kib}\n"), MINUTE, process("process", None), None),
    "ps -o pid,etime,rss": (
        "    PID     ELAPSED   RSS\n" + log("   4242 1-00:{n:02}:07 {kib}\n"), {}, process("process"), None,
    ),
    "ps -L": (
        log("    PID     LWP   RSS COMMAND\n   4242    4242 {kib} python\n   4242    4243 {kib} pt_autograd_0\n"),
        MINUTE, process("python"), None,
    ),
    "ps through awk": (log("PID RSS CMD\n4242 {mib} python\n"), IN_MIB, process("python"), None),
    "top": (log(TOP_SUMMARY + TOP_TITLES + TOP_ROW), {}, process("python"), None),
    "top -c": (log(TOP_SUMMARY + TOP_TITLES + TOP_ROW[:-1] + " train.py 12 SECRET\n"), {}, process("train.py"), None),
    "top with decimal commas": (log(top_in_german), {}, process("python"), None),
    "top -H": (log(top_threads), {}, process("python"), None),
    "top without its summary": (log(TOP_TITLES + TOP_ROW), MINUTE, process("python"), None),
    "top's summary alone": (log(TOP_SUMMARY), {}, MEM, 16000 * MIB),
    "kubectl top pod --sum": (
        log(KUBECTL + "          ________     ________\n          3980m        {mib}Mi\n"),
        MINUTE, total("train-0"), None,
    ),
    "kubectl top pod -A --containers": (
        log("NAMESPACE   POD   NAME   CPU(cores)   MEMORY(bytes)\nml   train-0   main   3980m   {mib}Mi\n"),
        MINUTE, total("ml/train-0/main"), None,
    ),
    "kubectl top node": (
        log(
            lambda mib, **_: "NAME   CPU(cores)   CPU(%)   MEMORY(bytes)   MEMORY(%)\n"
            f"n1   3980m   49%   {mib}Mi   {mib * 100 // 16384}%\nn2   <unknown>   <unknown>   <unknown>   <unknown>\n"
        ),
        MINUTE, total("n1"), pytest.approx(16 * GIB, rel=0.02),
    ),
    "sstat -P": (log(SSTAT), MINUTE, STEP, None),
    "sstat -p": (log(SSTAT.replace("\n", "|\n")), MINUTE, STEP, None),
    "sstat with a blank cell": (
        log(
            "JobID            AveRSS MaxRSSNode     AveCPU \n------------ ---------- ---------- ---------- \n"
            "12345678.ba+ {mib:9}M             00:00.000 \n"
        ),
        MINUTE, total("12345678.ba+ AveRSS"), None,
    ),
    "sstat's MaxRSS alone": (log("JobID|MaxRSS\n12345.0|{kib}K\n"), MINUTE, total("12345.0 MaxRSS"), None),
    "sstat's TRES": (
        log("JobID|TRESUsageInTot\n12345.0|cpu=00:00:17,fs/disk={unix},gres/gpumem=0,mem={kib}K,vmem=90G\n"),
        MINUTE, total("12345.0 mem"), None,
    ),
    "psrecord": (
        "Attaching to process 4242\n" + PSRECORD_TITLES + log(PSRECORD_ROW) + "Process finished (2340.10 seconds)\n",
        {}, process("process", None), None,
    ),
    "psrecord's CSV with I/O": (
        "elapsed_time,nproc,cpu,mem_real,mem_virtual,read_count,write_count,read_bytes,write_bytes\n"
        + log("{s}.0,1,398.0,{mib}.0,20000.0,63,0,{unix},0\n"),
        {"unit": MIB, "column": ("mem_real",), "time_column": "elapsed_time", "time_unit": 1},
        process("process", None), None,
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", LAYOUTS)
def test_layouts(name):
    text, options, subject, limit = LAYOUTS[name]
    run = read(text, **options)
    [trace] = run.traces
    check_leak(trace)
    assert (trace.subject, trace.limit, list(run.left_out)) == (subject, limit, [])
    assert "left out" not in " ".join(run.notes)


@pytest.mark.parametrize(
    ("titles", "prefix", "options"),
    [("#", "", MINUTE), ("#Time ", " {at:%H:%M:%S}", {}), ("#Date Time ", " {at:%Y%m%d   %H:%M:%S}", {})],
)
def test_dmon(titles, prefix, options):
    header = DMON_TITLES.replace("#", titles, 1)
    rows = "".join(prefix + row for row in DMON_ROWS.splitlines(keepends=True))
    run = read(log(lambda n, **_: (header if n % 3 == 0 else "") + rows), **options)
    assert [trace.subject for trace in run.traces] == [Subject(Scope.DEVICE, Resource.GPU, "GPU", gpu=n) for n in "01"]
    check_leak(run.traces[0])
    assert (list(run.traces[1].values), run.notes) == ([6000 * MIB] * SAMPLES, [])


def test_swap_and_shared_memory_get_a_series_if_they_change():
    sample = FREE.replace("{mib:5}", "15000").replace(" 13 ", " {mib} ").replace(" 0 ", " {mib} ")
    found = by_name(read(log(sample), **IN_MIB))
    check_leak(found["Swap used"])
    check_leak(found["Mem shared"])
    assert (found["Swap used"].limit, found["Mem shared"].subject.resource) == (8191 * MIB, Resource.SHM)


def test_a_leak_in_one_of_many_tasks_shows_in_sstats_peak():
    found = by_name(read(log("JobID|MaxRSS|AveRSS\n1.extern|900K|900K\n1.0|{kib}K|1000M\n"), **MINUTE))
    assert list(found) == ["1.extern AveRSS", "1.0 AveRSS", "1.0 MaxRSS"]
    check_leak(found["1.0 MaxRSS"])


def test_sstat_has_gpu_memory_too():
    found = by_name(read(log("JobID|AveRSS|TRESUsageInTot\n1.0|1G|gres/gpumem={mib}M,mem=8G\n"), **MINUTE))
    assert [trace.subject for trace in found.values()] == [total("1.0 AveRSS"), total("1.0 gpumem", Resource.GPU)]
    check_leak(found["1.0 gpumem"])


def test_a_percentage_counts_where_there_is_no_size():
    [trace] = read(log("    PID %MEM COMMAND\n   4242 {n:2}.5 python\n"), unit=PERCENT, **MINUTE).traces
    assert (trace.percent, trace.values[-1]) == (True, SAMPLES - 0.5)


@pytest.mark.parametrize(
    ("text", "options", "name"),
    [
        (log(FREE.replace("{mib:5}", "500")), {"column": ("available",), "unit": MIB}, "Mem total less available"),
        (log(PS.replace("99999999 {kib}", "{kib} 500")), {"column": ("vsz",)}, "train.py VSZ"),
        (log(KUBECTL), {"column": ("MEMORY",), "series_column": ("NAME",)}, "train-0"),
        (log(PS), {"column": ("6",), "unit": 1024}, "train.py"),
    ],
    ids=range(4),
)
def test_column_picks_another_figure(text, options, name):
    check_leak(by_name(read(text, **options, **MINUTE))[name])


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        (log(FREE), MINUTE, "no unit. Give it with --unit"),
        (log("PID RSS CMD\n4242 {mib} python\n"), MINUTE, "--unit"),
        (log(FREE), {"column": ("total",), **IN_MIB}, '--column takes "used"'),
        (log(SSTAT), {}, "--interval"),
        ("# gpu  pwr  sm  mem\n# Idx  W  %  %\n" + log("  0  300  99  {n}\n"), MINUTE, "dmon -s m"),
        (log("    PID TTY          TIME CMD\n   4242 pts/0    00:00:00 python\n"), MINUTE, "Log RSS"),
        (log("  RSS COMMAND\n{kib} python\n9000000 python\n"), MINUTE, "cannot be told apart"),
        (log("JobID|AveRSS\n1234567890.+|{kib}K\n1234567890.+|9G\n"), MINUTE, "cannot be told apart"),
    ],
    ids=range(8),
)
def test_refusals(text, options, cause):
    with pytest.raises(TraceError, match=cause):
        read(text, **options)


@pytest.mark.parametrize(
    "text",
    [
        "PID,RSS\n" + log("4242,{kib}\n"),
        "PID\tRSS\n" + log("4242\t{kib}\n"),
        "TIME   PID   RSS   COMMAND\n" + log("{at:%H:%M:%S}   4242   {kib}   python\n"),
        "ELAPSED   RSS\n" + log("{s}   {unix}\n"),
        "NAME   MEMORY\n" + log("train-0   {mib}Mi\n"),
        "TIME NAME CPU(cores) MEMORY(bytes)\n" + log("{s} train-0 5m {mib}Mi\n"),
        "time,MEM USAGE / LIMIT\n" + log("{s},{mib}MiB / 16GiB\n"),
        "Elapsed|JobID|MaxRSS\n" + log("{s}|1.0|{kib}K\n"),
        "# Time gpu mem\n" + log("{s} 0 {mib}\n"),
        log(FREE, 1) + "seconds,MiB\n" + log("{s},{mib}\n"),
    ],
    ids=range(10),
)
def test_a_users_own_table_is_no_tools_log(text):
    assert find_tool_reader(text.splitlines(keepends=True)) is None


@pytest.mark.parametrize("command", ["ps u -p", "ps -F -p", "ps -o cmd,lstart,rss,pid -p", "top -b -n 1 -p"])
def test_the_real_ps_and_top(command):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as idle:
        idle.stdin.write(b"x")
        idle.stdout.read(1)
        text = subprocess.check_output(["sh", "-c", f"date; {command} {idle.pid}"], text=True)
        with open(f"/proc/{idle.pid}/statm") as statm:
            resident = int(statm.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    [trace] = read(text).traces
    assert (trace.subject, list(trace.values)) == (process("cat", idle.pid), [pytest.approx(resident, rel=0.5)])


@pytest.mark.parametrize(("flags", "options"), [("-m", {"unit": MIB}), ("-hwt", {})])
def test_the_real_free(flags, options):
    text = subprocess.check_output(["free", flags], text=True, env={**os.environ, "LC_ALL": "C"})
    [trace] = read(text, **options, **MINUTE).traces
    assert trace.values[0] < trace.limit == pytest.approx(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), 0.1)


def test_a_log_gets_its_verdict_and_forecast(analyze):
    report = analyze(log(DATE + DOCKER + PS))
    assert the(report["series"], name="train.py")["verdict"] == "leaking"
    left = (16 * GIB - (1024 + 90 * (SAMPLES - 1)) * MIB) / (1.5 * MIB)
    assert the(report["series"], name="trainer")["seconds_to_limit"] == pytest.approx(left, rel=0.01)
    assert "SECRET" not in str(report)
