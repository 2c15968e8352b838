"""Tables that could be misread. Each is read rightly, refused with the option that settles it, or not called stable."""

import json
import random

import pytest
from click.testing import CliRunner

from memslope.cli.analyze import analyze as analyze_command
from memslope.importers.table.layout import MAX_COLUMNS, find_layout
from memslope.importers.trace import MAX_SERIES, TraceError
from tests.importers.test_tables import RATE, ROWS, check, notes, table
from tests.support.live import GIB, MIB, memslope, the


def durations(header, duration):
    rng = random.Random(1)
    return table(header, lambda row, mib, **_: f"{row},{duration(row, rng):.2f},{mib}")


def test_a_header_that_does_not_line_up_is_not_shifted_onto_the_rows(analyze):
    content = table("limit used spare", "ram: 16384 {mib} 7")
    with pytest.raises(TraceError, match=r'header "limit used spare" does not line up.*--column'):
        analyze(content, interval=60, unit=MIB)
    check(the(analyze(content, interval=60, unit=MIB, column=("3",))["series"]))


def test_a_decimal_comma_between_commas_does_not_line_up(analyze):
    with pytest.raises(TraceError, match="does not line up"):
        analyze(table("seconds,rss_mib", "{s},{mib},5"))


def test_a_title_above_rows_without_a_header(analyze):
    check(the(analyze(table("Memory log", "{at}, {mib} MiB, 81920 MiB"))["series"]))


def test_a_size_and_its_limit_stay_one_cell_between_spaces(analyze):
    series = the(analyze(table("", "{unix} trainer {mib}MiB / 16GiB"))["series"])
    check(series)
    assert series["limit_bytes"] == 16 * GIB


@pytest.mark.parametrize(
    "content",
    [
        durations("epoch,time,rss_mib", lambda row, _: 30 + row / 100),
        durations("epoch,seconds,rss_mib", lambda row, rng: 30 + rng.random() if row else 400),
        durations("epoch,time,rss_mib", lambda row, _: 30 + (row % 9 == 0)),
        durations("epoch,cpu_time,rss_mib", lambda row, _: 240 * row),
        durations("epoch,eta_seconds,rss_mib", lambda row, _: 9000 - 70 * row),
        table("cputime,rss_mib", lambda row, mib, **_: f"{row // 15:02}:{row % 15 * 4:02}:00,{mib}"),
        table("started,rss_mib", "2025-03-13 23:10:00,{mib}"),
    ],
    ids=["slowing", "slow first epoch", "whole seconds", "CPU seconds", "time left", "CPU time", "constant"],
)
def test_durations_are_no_clock(analyze, content):
    with pytest.raises(TraceError, match=r"--time-column.*--interval"):
        analyze(content)
    check(the(analyze(content, interval=60)["series"]))


def test_the_interval_replaces_a_bare_time_which_may_be_cpu_time(analyze):
    report = analyze(table("TIME,rss_mib", lambda s, mib, **_: f"{4 * s},{mib}"), interval=60)
    check(the(report["series"]))
    assert '--interval is used in place of "TIME"' in notes(report)


def test_the_date_is_the_clock_wherever_it_stands(analyze):
    content = table("TIME,when,rss_mib", lambda row, at, mib, **_: f"{row // 15:02}:{row % 15 * 4:02}:00,{at},{mib}")
    check(the(analyze(content)["series"]))


@pytest.mark.parametrize(
    ("header", "line", "hints"),
    [
        ("used_mib", "{mib}\n20000", {"interval": 60}),
        ("used_mib", "900\n900\n900\n{mib}", {"interval": 60}),
        ("time,used_mib", "{unix},{mib}\n{unix},20000", {}),
        ("time,used_mib", "{unix}.001,{mib}\n{unix}.004,20000", {}),
        ("step,used_mib", "{row},{mib}\n{row},20000", {"interval": 60}),
        ("time,used_mib", "{unix}.0,{mib}\n{unix}.9,20000", {}),
    ],
    ids=["no clock", "four", "same time", "a burst", "same step", "a second apart"],
)
def test_series_that_take_turns_are_not_read_as_one(analyze, header, line, hints):
    with pytest.raises(TraceError, match="--series-count"):
        analyze(table(header, line), **hints)
    count = line.count("\n") + 1
    series = analyze(table(header, line), series_count=count, **hints)["series"]
    assert len(series) == count
    check(the(series, verdict="leaking"))
    assert len(analyze(table(header, line), series_count=1, **hints)["series"]) == 1


def test_a_coarse_clock_does_not_make_several_series(analyze):
    check(the(analyze(table("time,rss_mib", lambda unix, mib, **_: f"{unix},{mib - 3}\n{unix},{mib}"))["series"]))


@pytest.mark.parametrize("title", ["kv_cache_mib", "replay_buffer_mib", "gpu_cached_mib", "total_mib", "cpu_mem_mib"])
def test_memory_is_found_under_a_word_that_can_mean_something_else(analyze, title):
    check(the(analyze(table(f"seconds,rss_mib,{title}", "{s},500,{mib}"))["series"], name=title))


@pytest.mark.parametrize(
    "title", ["read_bytes", "disk_mib", "tokens", "cached_mib", "vms_mib", "net_rx_mib", "accuracy"]
)
def test_what_is_not_memory_in_use_is_no_leak_and_no_doubt(analyze, title):
    report = analyze(table(f"seconds,rss_mib,{title}", "{s},500,{b}" if title != "accuracy" else "{s},500,0.{row:03}"))
    assert (report["verdict"], [series["name"] for series in report["series"]]) == ("stable", ["rss_mib"])


def test_a_percentage_is_analyzed_unless_it_repeats_a_size(analyze):
    def content(rss):
        return table("seconds,rss_mib,memory_percent", lambda s, mib, **_: f"{s},{rss(mib)},{mib / 160:.1f}")

    assert the(analyze(content(lambda mib: mib))["series"])["name"] == "rss_mib"
    leak = the(analyze(content(lambda _: 500))["series"], verdict="leaking")
    assert leak["slope_percent_per_hour"] == pytest.approx(90 * 60 / 160, rel=0.01)


@pytest.mark.parametrize(
    ("title", "cell"),
    [
        ("gpu0", "{mib}"),
        ("trainer", "{b}"),
        ("gpu_free_mib", "{mib}"),
        ("gpu_memory", "{mib} of 81920"),
        ("workers", "{mib}"),
        ("gpu", "{mib}"),
    ],
)
def test_what_may_be_memory_and_is_left_out_rules_out_stable(analyze, title, cell):
    report = analyze(table(f"seconds,rss_mib,{title}", "{s},500," + cell))
    assert (report["verdict"], the(report["series"])["verdict"]) == ("unknown", "stable")
    assert the(report["gaps"])["message"] == f'"{title}" may be memory, and was left out.'


def test_the_verdict_line_names_what_was_left_out(tmp_path):
    (path := tmp_path / "log.csv").write_text(table("seconds,rss_mib,gpu0,heap_mib", "{s},500,{mib},9"))
    assert (
        memslope("analyze", path)
        .stdout.splitlines()[0]
        .endswith('Verdict: unknown, as "gpu0" may be memory, and was left out.')
    )
    assert (
        memslope("analyze", path, "--column", "rss_mib")
        .stdout.splitlines()[0]
        .endswith('Verdict: stable in what was analyzed, but "heap_mib", "gpu0" may be memory, and were left out.')
    )


def test_bare_columns_in_different_units_are_refused(analyze):
    content = table("seconds,rss,gpu_mem", "{s},2147483648,{mib}")
    with pytest.raises(TraceError, match=r'"gpu_mem", which cannot be bytes.*--column'):
        analyze(content)
    check(the(analyze(content, column=("gpu_mem",), unit=MIB)["series"]))


def test_the_unit_option_leaves_a_stated_unit_alone_beside_bare_numbers(analyze):
    series = analyze(table("seconds,rss_gib,gpu_mem", "{s},{gib},{mib}"), unit=MIB)["series"]
    assert [entry["slope_bytes_per_second"] for entry in series] == pytest.approx([RATE, RATE])


def test_a_row_for_each_metric(analyze):
    lines = "{unix},disk_used_bytes,{b}\n{unix},rss_mib,{mib}\n{unix},gpu_mem_gib,3\n{unix},cpu_percent,{row}"
    series = analyze(table("time,name,value", lines))["series"]
    assert [(entry["name"], entry["resource"], entry["bytes"]) for entry in series[1:]] == [
        ("gpu_mem_gib", "gpu", 3 * GIB)
    ]
    check(series[0])


@pytest.mark.parametrize("name", ["batch", "cache", "io_worker", "ml/disk-writer-0", "gpu-worker-1", "cpu-limit-test"])
def test_a_pods_name_is_no_title(analyze, name):
    leak = the(analyze(table(f"Time,trainer,{name}", "{at},2 GiB,{mib} MiB"))["series"], name=name)
    check(leak)
    assert leak["resource"] == "host"


def test_a_rows_label_is_no_title_beside_a_title_of_memory(analyze):
    content = table("time,kind,rss_mib", "{unix},main,500\n{unix},io_worker,{mib}")
    check(the(analyze(content, series_column=("kind",))["series"], name="io_worker"))


def test_one_series_can_be_asked_for_whatever_the_rows_are_called(analyze):
    content = table("time,name,rss_mib", lambda unix, row, mib, **_: f"{unix},epoch_{row // 5},{mib}")
    check(the(analyze(content, series_count=1)["series"]))


@pytest.mark.parametrize("other", ["swap_used_mib", "rss_mib"])
def test_available_memory_that_falls_by_itself_rules_out_stable(analyze, other):
    content = table(f"seconds,mem_available_mib,{other}", lambda s, mib, **_: f"{s},{16000 - mib},500")
    assert analyze(content)["verdict"] == "unknown"


def test_the_unit_option_does_not_make_any_column_memory(analyze):
    with pytest.raises(TraceError, match="--column"):
        analyze(table("time,MemAvailable,Shmem", "{unix},{mib},1000"), unit=1024)


def test_series_that_are_too_brief_do_not_leave_the_verdict_to_a_small_one(analyze):
    content = table(
        "time,pod,rss_mib", lambda unix, row, **_: f"{unix},redis,200\n{unix},t{row // 4},{2000 << row % 4}"
    )
    assert analyze(content)["verdict"] == "unknown"


@pytest.mark.parametrize(
    ("header", "limit"),
    [
        ("memory.current,memory.max", 16 * GIB),
        ("trainer_bytes,trainer_limit_bytes", 16 * GIB),
        ("rss_bytes,model_total_bytes", None),
        ("allocated_bytes,mem_total_bytes", None),
    ],
)
def test_a_limit_is_only_for_its_own_memory(analyze, header, limit):
    assert the(analyze(table(f"seconds,{header}", f"{{s}},{{b}},{16 * GIB}"))["series"])["limit_bytes"] == limit


def test_pytorchs_sums_since_the_start_are_no_leak(analyze):
    header = "step,allocated_bytes.all.current,allocated_bytes.all.allocated,active.all.allocated"
    series = the(analyze(table(header, "{row},5000000,{b},{b}"))["series"])
    assert (series["verdict"], series["resource"], series["bytes"]) == ("stable", "gpu", 5_000_000)


@pytest.mark.parametrize("date", ["{at:%a %b %e %H:%M:%S UTC %Y}", "{unix}", "=== {at:%F %T} ==="])
@pytest.mark.parametrize(
    ("sample", "hints"),
    [
        ("index, memory.used [MiB]\n0, 500 MiB\n1, {mib} MiB", {}),
        ("memory.used [MiB]\n500 MiB\n{mib} MiB", {}),
        ("{mib} MiB", {}),
        ("db 9m 500Mi\ntrainer 990m {mib}Mi", {"column": ("3",), "series_column": ("1",)}),
    ],
    ids=["nvidia-smi", "no index", "a size alone", "no header"],
)
def test_a_loop_that_prints_the_date_before_each_sample(analyze, date, sample, hints):
    report = analyze(table("", f"{date}\n{sample}"), **hints)
    check(the(report["series"], verdict="leaking"))
    assert "could not be read" not in notes(report)


def test_the_output_of_date_before_a_size(analyze):
    check(the(analyze(table("", "{at:%a %b %e %H:%M:%S UTC %Y} {mib} MiB"))["series"]))


def test_sizes_with_as_many_digits_as_a_unix_time_are_no_times(analyze):
    content = table("", lambda row, **_: f"{1_500_000_000 + row * 10**6}\n9000000000")
    with pytest.raises(TraceError, match="--series-count 2"):
        analyze(content, interval=60)


DATED = table("when,rss_mib", "{at},{mib}")


def run_analyze(tmp_path, contents, *options, **settings):
    paths = [tmp_path / f"{number}.csv" for number in range(len(contents))]
    for path, content in zip(paths, contents, strict=True):
        path.write_text(content)
    return CliRunner().invoke(analyze_command, ["--json", *options, *map(str, paths)], **settings)


@pytest.mark.parametrize(
    ("content", "option"),
    [
        (DATED, "--interval=5s"),
        (DATED, "--time-unit=ms"),
        (DATED, "--since=2h"),
        (table("seconds,rss", "{s},{mib} MiB"), "--unit=KiB"),
        (table("seconds,rss_mib,gpu_gib", "{s},{mib},3"), "--unit=KiB"),
        (table("seconds,rss_mib", "{s},{mib}"), "--date-order=dmy"),
        (table("seconds,memory_percent", "{s},{gib}"), "--limit=8Gi"),
        (table("", "MEM {mib} {unix}"), "--column=2"),
        (table("", "MEM {mib} {unix}"), "--series-count=2"),
    ],
    ids=lambda value: value if value.startswith("--") else "",
)
def test_an_option_that_does_not_apply_is_refused(tmp_path, content, option):
    done = run_analyze(tmp_path, [content], option)
    assert (done.exit_code, f"{option.partition('=')[0]} does not apply" in done.stderr) == (2, True)


@pytest.mark.parametrize(
    ("contents", "options", "environment"),
    [
        ([DATED], ["--interval=1m", "--unit=MiB"], {}),
        ([DATED, table("rss_mib", "{mib}")], ["--interval=1m"], {}),
        ([DATED, table("seconds,rss", "{s},{b}")], ["--time-unit=s"], {}),
        ([DATED], [], {"MEMSLOPE_INTERVAL": "5s"}),
    ],
    ids=["agrees", "interval for one file", "unit for one file", "meant for another command"],
)
def test_an_option_that_agrees_or_applies_elsewhere_is_accepted(tmp_path, contents, options, environment):
    series = json.loads(run_analyze(tmp_path, contents, *options, env=environment).stdout)["series"]
    assert len(series) == len(contents)
    for entry in series:
        check(entry)


def test_a_table_that_is_too_wide_is_refused_from_its_header(analyze):
    def lines():
        yield "time," + "a," * MAX_COLUMNS + "\n"
        pytest.fail("it read on")

    with pytest.raises(TraceError, match="more than 10,000 columns"):
        find_layout(lines())
    titles = ",".join(f"rank{number}_mib" for number in range(MAX_SERIES + 1))
    with pytest.raises(TraceError, match="more than 2,000 series"):
        analyze(f"seconds,{titles}\n" + "".join(f"{second}{',1' * (MAX_SERIES + 1)}\n" for second in range(2)))


@pytest.mark.parametrize("filler", [" ", "1", "(", "1.", "a-"])
def test_a_long_line_costs_only_itself(analyze, filler):
    """In quadratic time, this would outlast the test's timeout by hours."""
    report = analyze(table("seconds rss_mib", "{s} {mib}") + f"0{filler * 400_000}x\n")
    assert the(report["series"])["last_seconds"] == 60 * (ROWS - 1)
