"""One leak, written down in many ways: 1 GiB at first, and 90 MiB more each minute for two hours across a midnight."""

import gzip
from datetime import datetime, timedelta

import pytest

from memslope.importers import files, trace
from memslope.importers.trace import TraceError
from tests.support.live import GIB, MIB, the

START, ROWS = datetime(2025, 3, 13, 23, 10), 120
RATE, LAST = 1.5 * MIB, GIB + (ROWS - 1) * 90 * MIB


def rows(line, start=START):
    def fields(row):
        mib = 1024 + 90 * row
        at = start + timedelta(minutes=row)
        return {
            "s": 60 * row,
            "at": at,
            "unix": 1741907400 + 60 * row,
            "b": mib * MIB,
            "mib": mib,
            "gib": mib / 1024,
            "row": row,
        }

    return [line(**fields(row)) if callable(line) else line.format(**fields(row)) for row in range(ROWS)]


def table(header, line, **settings):
    return "\n".join([*filter(None, [header]), *rows(line, **settings)]) + "\n"


def check(series, tolerance=0.002):
    assert series["verdict"] == "leaking"
    assert series["slope_bytes_per_second"] == pytest.approx(RATE, rel=tolerance)
    assert series["bytes"] == pytest.approx(LAST, rel=tolerance)
    assert series["last_seconds"] == pytest.approx(60 * (ROWS - 1), abs=1)


def notes(report):
    return " ".join(note["message"] for note in report["notes"])


PLAIN = table("seconds,bytes", "{s},{b}")
LINES = PLAIN.splitlines()
SPELLINGS = {
    "plain": PLAIN,
    "tabs": table("seconds\tRSS (MiB)", "{s}\t{mib}"),
    "markdown": "| seconds | MiB |\n|---|---|\n" + table("", "| {s} | {mib} |"),
    "spaces": table("# date time rss", "{at:%Y-%m-%d %H:%M:%S}   {mib} MiB"),
    "decimal comma": table("Zeit (min);Speicher [GiB]", lambda row, gib, **_: f"{row},0;{gib:.4f}".replace(".", ",")),
    "quoted decimal comma": table(
        "seconds,mem GiB", lambda s, gib, **_: '{},"{}"'.format(s, f"{gib:.4f}".replace(".", ","))
    ),
    "thousands commas": table("seconds,bytes", '{s},"{b:,}"'),
    "thousands points": table("seconds;bytes", lambda s, b, **_: f"{s};{b:,}".replace(",", ".")),
    "thousands spaces": table("seconds;bytes", lambda s, b, **_: f"{s};{b:,}".replace(",", "\u202f")),
    "scientific": table("seconds,bytes", "{s},{b:.5E}"),
    "sep line": "sep=;\n" + table("seconds;bytes", "{s};{b}"),
    "title rows": "Memory of run 12, node 4\nExported,2025-03-14\n,\n\n" + PLAIN,
    "unit row": "elapsed,memory\nmin,GiB\n" + table("", "{row},{gib}"),
    "units change in cells": table(
        "Time,trainer", lambda unix, mib, gib, **_: f"{unix},{mib} MiB" if mib < 2000 else f"{unix},{gib:.4f} GiB"
    ),
    "decimal units": table("elapsed_ms,memory_mb", lambda s, b, **_: f"{s * 1000},{b / 1e6}"),
    "camel case": table("timestamp,usedMemoryKiB", lambda unix, b, **_: f"{unix},{b // 1024}"),
    "no header": table("", "{unix},{b}"),
    "row numbers and other columns": table(",step,seconds,loss,cpu %,rss_bytes", "{row},{row},{s},0.5,99,{b}"),
    "value first": table("bytes,time", "{b},{unix}000"),
    "trailing separators": table("seconds,bytes,", "{s},{b},"),
    "reversed": "\n".join([LINES[0], *LINES[:0:-1]]) + "\n",
    "repeated rows": "\n".join(LINES + LINES[40:60]) + "\n",
    "repeated header": "\n".join([*LINES[:50], LINES[0], *LINES[50:]]) + "\n",
    "empty cells": table(
        "seconds,bytes",
        lambda s, b, row, **_: f"{s},{['', 'null', '#NUM!'][row % 3] if row % 7 == 3 else b}",
    ),
    "no final newline": PLAIN.rstrip(),
    "CRLF and BOM": "\ufeff" + PLAIN.replace("\n", "\r\n"),
    "CR": PLAIN.replace("\n", "\r"),
    "UTF-16": PLAIN.encode("utf-16"),
    "UTF-16 without BOM": PLAIN.encode("utf-16-be"),
    "Windows-1252": table("seconds,mémoire (MiB)", "{s},{mib}").encode("cp1252"),
    "gzip": gzip.compress(PLAIN.encode()),
    "spreadsheet days": table("Date,MiB", lambda row, mib, **_: f"{45729.9 + row / 1440:.8f},{mib}"),
    "date and time apart": table("Date,Time,MiB", "{at:%d/%m/%Y},{at:%H:%M},{mib}"),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_spellings(analyze, spelling):
    report = analyze(SPELLINGS[spelling])
    check(the(report["series"]))
    assert "could not be read" not in notes(report)


@pytest.mark.parametrize(
    "pattern",
    [
        "%Y-%m-%dT%H:%M:%SZ", "%Y-%m-%d %H:%M:%S.%f+01:00", "%Y/%m/%d %H:%M:%S", "%d.%m.%Y %H:%M", "%d/%m/%y %H:%M:%S",
        "%m/%d/%Y %I:%M:%S %p", "%a %b %d %H:%M:%S UTC %Y", "%d-%b-%Y %H:%M", "%B %d, %Y %I:%M %p", "%b %d %H:%M:%S",
        "%H:%M:%S", "%Y%m%d_%H%M%S", "%a, %d %b %Y %H:%M:%S GMT", "[%Y-%m-%d %H:%M:%S,000]",
    ],
)  # fmt: skip
def test_dates(analyze, pattern):
    check(the(analyze(table("when,MiB", lambda at, mib, **_: f'"{at:{pattern}}",{mib}'))["series"]))


def test_a_change_of_time_zone_is_no_jump(analyze):
    def line(at, mib, row, **_):
        return f"{at + timedelta(hours=row > 50):%Y-%m-%dT%H:%M:%S}+0{1 + (row > 50)}:00,{mib}"

    check(the(analyze(table("Time,MiB", line))["series"]))


@pytest.mark.parametrize("cut", range(1, 16))
def test_a_last_line_cut_anywhere_is_left_out(analyze, cut):
    report = analyze(PLAIN + f"7200,{LAST + 90 * MIB}"[:cut])
    check(the(report["series"]))
    assert "cut off" in notes(report)


@pytest.mark.parametrize(
    ("content", "option", "hints"),
    [
        (table("seconds,memory", "{s},{mib}"), "--unit", {"unit": MIB}),
        (table("seconds,a,b", "{s},{mib},7"), "--column", {"column": ("a",), "unit": MIB}),
        (table("", "{unix},{b},17179869184"), "--column", {"column": ("2",)}),
        (table("bytes", "{b}"), "--interval", {"interval": 60}),
        (table("n,x,bytes", "{row},{s},{b}"), "--time-column", {"time_column": "x"}),
        (table("seconds;MiB", "{s};{mib:,}"), "--decimal", {"decimal": "."}),
        (
            table("Time,MiB", "{at:%d/%m/%Y %H:%M},{mib}", start=START.replace(day=4)),
            "--date-order",
            {"date_order": "dmy"},
        ),
    ],
    ids=range(7),
)
def test_what_is_ambiguous_names_the_option_that_settles_it(analyze, content, option, hints):
    with pytest.raises(TraceError, match=option):
        analyze(content)
    check(the(analyze(content, **hints)["series"]))


def test_a_table_whose_gzip_fails_its_checksum_is_not_called_stable(analyze):
    packed = gzip.compress(table("seconds,MiB", "{s},500").encode())
    assert analyze(packed)["verdict"] == "stable"
    assert analyze(packed[:-8] + bytes(4) + packed[-4:])["verdict"] == "unknown"


def test_the_date_order_does_not_matter_within_one_day(analyze):
    check(the(analyze(table("Time,MiB", "{at:%d/%m/%Y %H:%M},{mib}", start=datetime(2025, 3, 4, 8)))["series"]))


def test_what_is_assumed_is_said(analyze):
    said = notes(analyze(table("time,trainer", "{s},{b}") + "oops,oops\n60,5\n"))
    assert [words for words in ("--unit", "--time-unit", "line 122", "--series-column") if words not in said] == []


def test_a_total_is_the_limit_and_free_memory_is_no_series(analyze):
    header = "Time,RAM Total,RAM Used,RAM Free,RAM Cache,Swap Total,Swap Used,GPU 1 used,GPU 1 total,GPU util %"
    report = analyze(
        table(
            header,
            lambda unix, b, **_: f"{unix},{16 * GIB},{b},{16 * GIB - b},{b},{GIB},0,{GIB},{80 * GIB},{unix % 100}",
        )
    )
    found = {s["name"]: (s["resource"], s["limit_bytes"]) for s in report["series"]}
    assert found == {"RAM Used": ("host", 16 * GIB), "Swap Used": ("host", GIB), "GPU 1 used": ("gpu", 80 * GIB)}
    assert the(report["series"], name="RAM Used")["seconds_to_limit"] == pytest.approx(
        (16 * GIB - LAST) / RATE, rel=0.01
    )


def test_pods_side_by_side_whatever_their_names(analyze):
    report = analyze(
        table(
            "Time,cpu-worker-0,mem-test,late",
            lambda unix, b, row, **_: f"{unix}000,{b},{GIB},{'' if row < 60 else GIB}",
        )
    )
    assert {s["name"]: s["verdict"] for s in report["series"]} == {
        "cpu-worker-0": "leaking",
        "mem-test": "stable",
        "late": "stable",
    }


def test_series_one_below_another(analyze):
    report = analyze(table("Series;Time;Value", "a;{at:%Y-%m-%d %H:%M};{b}\nb;{at:%Y-%m-%d %H:%M};4294967296"))
    check(the(report["series"], name="a"))
    assert the(report["series"], name="b")["verdict"] == "stable"


def test_docker_stats_has_its_limit_in_the_cell(analyze):
    series = the(analyze(table("time,MEM USAGE / LIMIT,MEM %", "{unix},{gib:.4f}GiB / 16GiB,3.1%"))["series"])
    check(series)
    assert series["limit_bytes"] == 16 * GIB


def test_the_option_overrides_the_files_limit(analyze):
    assert (
        the(analyze(table("seconds,used MiB,total MiB", "{s},{mib},16384"), limit=20 * GIB)["series"])["limit_bytes"]
        == 20 * GIB
    )


NVIDIA_TIME = "{at:%Y/%m/%d %H:%M:%S}"


@pytest.mark.parametrize("index", [True, False])
@pytest.mark.parametrize("unit", [" MiB", ""])
def test_nvidia_smi_query_gpu(analyze, index, unit):
    header = f"timestamp, {'index, ' * index}name, utilization.memory [%], "
    header += "memory.total [MiB], memory.used [MiB], memory.free [MiB]"
    first = f"{NVIDIA_TIME}.100, {'0, ' * index}NVIDIA A100, 70, 40960{unit}, 500{unit}, 9{unit}"
    second = f"{NVIDIA_TIME}.103, {'1, ' * index}NVIDIA A100, [N/A], 81920{unit}, {{mib}}{unit}, 9{unit}"
    series = analyze(table(header, f"{first}\n{second}"))["series"]
    found = [(s["gpu"], s["scope"], s["resource"], s["verdict"], s["limit_bytes"]) for s in series]
    assert found == [("1", "device", "gpu", "leaking", 80 * GIB), ("0", "device", "gpu", "stable", 40 * GIB)]
    check(series[0])


def test_nvidia_smi_query_compute_apps(analyze):
    lines = f"{NVIDIA_TIME}.1, 41, /opt/conda/bin/python, {{mib}} MiB\n{NVIDIA_TIME}.1, 42, ./serve, 900 MiB"
    series = analyze(table("timestamp, pid, process_name, used_gpu_memory [MiB]", lines))["series"]
    assert [(s["scope"], s["name"], s["pid"]) for s in series] == [("process", "python", 41), ("process", "serve", 42)]
    check(series[0])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "empty"),
        ("seconds,bytes\n", "no rows of numbers"),
        ("Dear diary,\nno numbers today.\n", "no rows of numbers"),
        (b"PK\x03\x04...", "Save it as CSV"),
        (bytes(range(256)) * 4, "binary"),
        ('{"a": 1}', "JSON, but not"),
        ("x" * 2**21, "longer than 1 MiB"),
        (table("seconds,free MiB,util %", "{s},{mib},3"), "no column is clearly memory in use"),
        (PLAIN + "1,two\n" * 50, "50 of its rows cannot be read, first line 122"),
    ],
    ids=range(9),
)
def test_refusals(analyze, content, cause):
    with pytest.raises(TraceError, match=cause):
        analyze(content)


@pytest.mark.parametrize(
    ("module", "name", "cause"), [(files, "MAX_BYTES", "larger than"), (trace, "MAX_VALUES", "values")]
)
def test_input_past_a_limit_is_refused(analyze, monkeypatch, module, name, cause):
    monkeypatch.setattr(module, name, 1000)
    with pytest.raises(TraceError, match=cause):
        analyze("seconds,bytes\n" + "".join(f"{second},{GIB}\n" for second in range(5000)))


@pytest.mark.parametrize(
    ("header", "line"),
    [
        ("Time,go_memstats_heap_inuse_bytes", "{unix},{b}"),
        ("Time,feature-cache-0,mo-bert-1", "{unix},{b},2147483648"),
        ('Time,"container_memory_rss{image=""ghcr.io/a""}"', "{unix},{b}"),
        ('Time,"DCGM_FI_DEV_FB_USED{gpu=""0""}"', "{unix},{mib}"),
        ("seconds,total_rss_mib,main_rss_mib", "{s},{mib},500"),
        ("TIME NAME CPU(cores) MEMORY(bytes)", "{unix} train-0 {mib}m {mib}Mi"),
        ("seconds,RES", "{s},{gib:.4f}g"),
        ("seconds,worker,mib", "{s},0,{mib}\n{s}.2,1,90000"),
        ("time,metric,value_mib", "{unix},used,{mib}\n{unix},cache,{mib}\n{unix},total,16384"),
        ("_runtime,system.proc.memory.rssMB,_timestamp,system.gpu.0.memory", "{s},{mib},{unix},{row}"),
        ("timestamp, pid, used_gpu_memory [MiB]", f"{NVIDIA_TIME}, 41, {{mib}} MiB\n{NVIDIA_TIME}, 41, 70000 MiB"),
        ("", "{at:%Y/%m/%d %H:%M:%S}, {mib} MiB, 81920 MiB"),
    ],
    ids=range(12),
)
def test_a_leak_is_found_once_whatever_stands_beside_it(analyze, header, line):
    series = analyze(table(header, line))["series"]
    check(the(series, verdict="leaking"))
    assert max(entry["bytes"] for entry in series) < 100 * GIB


def test_minutes_and_seconds_are_not_taken_for_hours_and_minutes(analyze):
    content = table("elapsed,MiB", lambda row, mib, **_: f"{row // 6:02}:{row % 6}0,{mib}")
    with pytest.raises(TraceError, match="--time-unit"):
        analyze(content)
    assert the(analyze(content, time_unit=1)["series"])["last_seconds"] == 1190
    check(the(analyze(table("timestamp,MiB", "{at:%M:%S}.5,{mib}"))["series"]))


def test_a_clock_that_goes_back_does_not_shuffle_the_rows(analyze):
    report = analyze(table("Time,MiB", lambda at, mib, row, **_: f"{at - timedelta(hours=row > 70)},{mib}"))
    check(the(report["series"]))
    assert "goes back" in notes(report)


@pytest.mark.parametrize(
    ("content", "option"),
    [
        (table("n,time,rss_mib", lambda row, mib, **_: f"{row},{30 + row * 7 % 10 / 10},{mib}"), "--time-column"),
        (table("seconds,rss", lambda s, row, **_: f"{s},{10**8 + 4 * row}"), "--unit"),
    ],
    ids=["durations", "KiB"],
)
def test_what_only_looks_like_a_clock_or_like_bytes(analyze, content, option):
    with pytest.raises(TraceError, match=option):
        analyze(content)


def test_a_log_that_runs_on_after_the_job_died(analyze):
    check(the(analyze(PLAIN + "".join(f"{second},3145728\n" for second in range(7200, 10800, 60)))["series"]))


@pytest.mark.parametrize(("limit", "verdict"), [(12 * GIB, "leaking"), (64 * GIB, "stable")])
def test_a_leak_that_was_released_counts_only_if_it_got_to_the_limit(analyze, limit, verdict):
    series = the(analyze(PLAIN + "".join(f"{second},{GIB}\n" for second in range(7200, 10800, 60)), limit)["series"])
    leak = series if verdict == "leaking" else series["former_leak"]
    assert (series["verdict"], leak["bytes"], leak["slope_bytes_per_second"]) == (verdict, LAST, pytest.approx(RATE))


@pytest.mark.parametrize("spoilt", ["#VALUE!,1024", "about 0,1024"])
def test_a_spoilt_first_row_does_not_cost_the_header(analyze, spoilt):
    found = the(analyze("\n".join(["seconds,used_MiB", spoilt, *rows("{s},{mib}")[1:]]))["series"])
    assert (found["bytes"], found["slope_bytes_per_second"]) == (LAST, pytest.approx(RATE))
