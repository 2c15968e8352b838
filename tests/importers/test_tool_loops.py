"""The loops that people put around a tool: their times, their other output, and what comes and goes in them."""

import pytest

from memslope.importers import trace as limits
from memslope.importers.tools import reader, series
from memslope.importers.tools.registry import find_tool_reader
from memslope.importers.trace import ReadOptions, TraceError
from tests.importers.tool_logs import (
    DATE,
    DOCKER,
    FREE,
    KUBECTL,
    PS,
    SAMPLES,
    SIZES,
    SSTAT,
    TOP_ROW,
    TOP_SUMMARY,
    TOP_TITLES,
    by_name,
    check_leak,
    each_line,
    log,
    read,
)
from tests.support.live import MIB

TOOLS = {"free": FREE, "docker": DOCKER, "ps": PS, "kubectl": KUBECTL, "sstat": SSTAT, "top": TOP_TITLES + TOP_ROW}
TIMES = [
    "{at:%a %b %d %H:%M:%S UTC %Y}", "{at:%a %b %d %I:%M:%S %p PDT %Y}", "{at:%a %d %b %Y %I:%M:%S %p CET}",
    "{at:%a %d %b %H:%M:%S GMT %Y}", "{at:%a, %d %b %Y %H:%M:%S +0000}", "{unix}", "{unix}.123456789", "{unix}000",
    "{at:%Y-%m-%dT%H:%M:%S+00:00}", "{at:%F %T}", "{at:%T}", "{at:%b %d %T}", "[{at:%d/%m/%Y %T}]",
    "{at:%I:%M:%S}\u202f{at:%p}",
]  # fmt: skip
PS_TITLES = "    PID   RSS COMMAND\n"


def only_trace(text, **options):
    run = read(text, **options, **({"unit": MIB} if "Swap:" in text else {}))
    assert not run.unread
    [trace] = run.traces
    return trace


@pytest.mark.parametrize("time", TIMES)
def test_times(time):
    check_leak(only_trace(log(f"{time}\n{KUBECTL}")))
    check_leak(only_trace(log(f"\n===== {time} =====\n{PS}")))
    check_leak(only_trace(log(each_line(f"{time} ", SSTAT))))


@pytest.mark.parametrize("line", ["--- Sample {n} at {at:%T} ---", "Time: {unix}", "{at:%Y%m%d_%H%M%S}", "{at:%F %R}"])
def test_lines_with_a_time(line):
    check_leak(only_trace(log(f"{line}\n{DOCKER}")))


@pytest.mark.parametrize("tool", TOOLS)
def test_loops(tool):
    sample = TOOLS[tool]
    header, rows = sample.split("\n", 1)
    check_leak(only_trace(log(DATE + sample)))
    check_leak(only_trace(log(DATE + sample), interval=62))
    check_leak(only_trace(log("{at:%T} " + sample)))
    check_leak(only_trace(log(each_line("{at:%b %d %T} ", sample))))
    check_leak(only_trace(f"{header}\n" + log(DATE + rows)))
    check_leak(only_trace(f"{header}\n" + log(each_line("{unix},", rows))))
    check_leak(only_trace(f"{header}\n" + log(rows), interval=60))


def test_a_date_in_the_title_is_no_clock():
    title = log("Started " + DATE, 1)
    with pytest.raises(TraceError, match="--interval"):
        read(title + log(DOCKER))
    check_leak(only_trace(title + log(DOCKER), interval=60))
    check_leak(only_trace(title + log("{at:%T}\n" + DOCKER)))


@pytest.mark.parametrize("label", ["", "rss "])
def test_a_size_in_bytes_is_no_unix_time(label):
    check_leak(only_trace(log(lambda n, **_: f"{label}{(1500 + n) * MIB}\n{DOCKER}"), interval=60))


def test_a_date_after_each_sample_costs_only_the_first():
    run = read(log(DOCKER + DATE))
    assert (len(run.traces[0].times), run.notes) == (SAMPLES - 1, ["the rows before its first time are left out"])


def test_an_interval_that_the_clock_contradicts_is_refused():
    with pytest.raises(TraceError, match="Leave out --interval"):
        read(log(DATE + DOCKER), interval=30)


@pytest.mark.parametrize("option", [{"unit": MIB}, {"time_column": "TIME"}, {"series_column": ("USER",)}])
def test_an_option_that_does_not_fit_is_not_claimed(option):
    lines = log(DATE + PS).splitlines(keepends=True)
    run = find_tool_reader(lines)(iter(lines), ReadOptions(**option))
    check_leak(run.traces[0])
    assert not run.obeyed & option.keys()


@pytest.mark.parametrize(("date", "options"), [(DATE, {}), ("", {"interval": 60})])
def test_several_tools_in_one_loop(date, options):
    found = by_name(read(log(date + FREE + PS + KUBECTL), unit=MIB, **options))
    assert found.keys() == {"Mem used", "train.py", "train-0"}
    for trace in found.values():
        check_leak(trace)


def test_errors_between_samples_are_left_out_unquoted():
    error = "E0313 09:00:00.123456 77 memcache.go:265] couldn't get SECRET\nerror: Metrics not available\n"
    run = read(log(lambda n, **_: DATE + (error if n % 4 == 1 else KUBECTL)))
    assert [time - run.traces[0].times[0] for time in run.traces[0].times[:3]] == [0, 120, 180]
    assert (run.notes, run.unread) == (["lines that are not samples are left out: 20, first line 5"], [])


@pytest.mark.parametrize(
    "sample",
    [DOCKER + "| N/A   45C    P0    70W / 400W |   {mib}MiB / 81920MiB |\n", KUBECTL.replace("{mib}", "500") + KUBECTL],
    ids=["another tool", "another machine"],
)
def test_figures_that_are_not_analyzed_are_named(sample):
    assert read(log(DATE + sample)).unread


@pytest.mark.parametrize("sample", [PS_TITLES + "   4242 {kib} python\n", "JobID|AveRSS\n1.0|{kib}K\n", FREE, DOCKER])
def test_a_last_sample_cut_anywhere_adds_no_wrong_value(sample):
    whole, longer = log(DATE + sample, 4), log(DATE + sample, 5)
    for end in range(len(whole) - 1, len(longer)):
        values = [value / MIB for value in only_trace(longer[:end]).values]
        assert values == pytest.approx(SIZES[: max(4, len(values))], rel=0.001)


def test_processes_come_and_go():
    def sample(n, **_):
        brief = "".join(f"{10_000 + 100 * n + place:7}  3000 sleep\n" for place in range(100))
        return PS_TITLES + (f"     77  9000 {'early' if n < 10 else 'late'}\n" if n < 10 or n > 29 else "") + brief

    run = read(log(lambda **fields: sample(**fields) + "   4242 {kib} python\n"), interval=60)
    found = by_name(run)
    check_leak(found["python"])
    assert (found["late"].times[0] - found["early"].times[0], len(found)) == (30 * 60, 3)
    assert (run.notes, run.unread) == (["processes with too few samples are left out: 4,000"], [])


def test_a_brief_process_that_is_the_largest_is_named():
    text = log(lambda n, **_: PS_TITLES + "   1  9000 bash\n" + ("   4242 {kib} python\n" if n < 5 else ""))
    assert read(text, interval=60).unread[0].endswith('samples of "python"')


def test_processes_of_different_ages_share_one_clock():
    late = "   4300 {s:7} 9000 late\n"
    text = log(lambda n, s, **_: "    PID ELAPSED RSS CMD\n" + f"   4242 {s + 5000} {{kib}} python\n" + late * (n > 9))
    found = by_name(read(text))
    check_leak(found["python"])
    assert found["late"].times == found["python"].times[10:]


def test_threads_of_two_processes_stay_two_series():
    other = TOP_ROW.replace("{kib}", "9000").replace("python", "bash")
    rows = TOP_ROW + TOP_ROW.replace("4242", "4243") + other.replace("4242", "77") + other.replace("4242", "78")
    run = read(log(TOP_SUMMARY.replace("Tasks", "Threads") + TOP_TITLES + rows))
    assert [(trace.subject.pid, len(trace.values)) for trace in run.traces] == [(77, SAMPLES), (4242, SAMPLES)]


def test_coarse_sizes_are_said_to_be():
    assert "rounded to as much as 1.0 GiB" in read(log(FREE), unit=2**30, interval=60).notes[0]


@pytest.mark.parametrize(("module", "name"), [(limits, "MAX_VALUES"), (reader, "MAX_SEEN")])
def test_a_log_past_a_limit_is_refused(monkeypatch, module, name):
    monkeypatch.setattr(module, name, 10)
    with pytest.raises(TraceError, match="more than 10 "):
        read(log(PS_TITLES + "{n:7} 9000 sleep\n"), interval=60)


def test_of_too_many_processes_the_longest_lived_are_analyzed(monkeypatch):
    for module in (reader, series):
        monkeypatch.setattr(module, "MAX_SERIES", 1)
    run = read(log(lambda n, **_: PS_TITLES + "   1  9000 bash\n" * (n < 20) + "   4242 {kib} python\n"), interval=60)
    assert (list(by_name(run)), run.unread) == (["python"], ['the 20 samples of "bash"'])
