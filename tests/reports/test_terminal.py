import logging
import re

import pytest

from memslope.analysis.analyzer import Analyzer
from memslope.console import Console
from memslope.detector.replay_buffer import DownsampledSeries
from memslope.model.issues import Severity, SourceIssue
from memslope.model.samples import Schedule
from memslope.reports.html_report import render_page
from memslope.reports.json_report import build_report
from memslope.reports.notices import Announcer
from memslope.reports.summary import print_summary, sparkline
from tests.support.findings import GIB, MIB, device, group, play, process, total, with_descriptors, worker


class Transcript(Console):
    def __init__(self):
        super().__init__()
        self.encoding, self.lines, self.first_at, self.samples = "utf-8", [], {}, 0

    def write(self, lines):
        for text, _ in lines:
            self.lines.append(text.removeprefix("memslope: "))
            self.first_at.setdefault(self.lines[-1].split(":")[0], self.samples)
        self.samples += 1


def announce(seconds, readings, sustain=30, **settings):
    console, announcer = Transcript(), Announcer()
    history = play(Analyzer(sustain), seconds, readings, **settings)
    for findings in history:
        console.write([(notice.text, notice.colour) for notice in announcer.notices(findings)])
    return console, history


def test_a_leak_is_announced_at_the_sample_that_finds_it_and_so_is_its_end():
    console, history = announce(200, lambda t: [process(7, GIB + min(t, 100) * MIB, rank=3)])
    assert console.first_at["leaking"] == [findings.verdict for findings in history].index("leaking")
    leak, cause, *rest = console.lines[-5:]
    assert leak.startswith("leaking: train.py rank 3 (pid 7): host memory 1.0 GiB, +1.0 MiB/s since the")
    assert cause.startswith("train.py rank 3 (pid 7), host memory. Cause: not known. Likely: ")
    assert [line.split(":")[0] for line in rest] == ["Next", "no longer leaking", "stable"]


def test_a_leak_that_turns_out_to_be_expected_is_not_said_to_become_one():
    announcer, said = Announcer(), []
    for analyzer in Analyzer(30), Analyzer(30, expected_growth=8 * GIB):
        history = play(analyzer, 200, lambda t: [total(GIB + t * MIB)])
        said = [notice.text for findings in history[100:] for notice in announcer.notices(findings)]
    assert [text.partition(":")[0] for text in said if text.startswith("growing")] == [
        "growing (by no more than expected)"
    ]


def test_a_runaway_is_warned_of_long_before_its_verdict():
    console, _ = announce(27, lambda t: [total(t * 600e6), process(7, t * 600e6)], sustain=600)
    assert console.first_at["growing (a leak if it keeps up for 10 min)"] <= 15
    assert console.first_at["limit near"] <= 22
    warnings = [line for line in console.lines if line.startswith("limit near")]
    assert 1 <= len(warnings) <= 3
    assert "limit of 16.0 GiB in" in warnings[0]
    assert "fastest is train.py (pid 7)" in warnings[0]


@pytest.mark.parametrize("size", [lambda t: min(t, 10) * 300 * MIB, lambda t: 15.9 * GIB])
def test_loading_a_model_or_sitting_near_the_limit_is_no_warning(size):
    console, _ = announce(900, lambda t: [total(size(t))], sustain=600)
    assert console.first_at.keys() & {"limit near", "leaking"} == set()


def kinds(console):
    return [re.match(r"[a-z ]+[a-z]", line)[0] for line in console.lines if line[0].islower() and "Cause" not in line]


def test_nothing_is_said_of_imports_and_the_all_clear_waits_for_their_end():
    console, _ = announce(400, lambda t: [total(min(t, 90) * 10 * MIB)], sustain=600)
    assert console.lines == ["stable: no memory is growing"]
    assert console.first_at["stable"] >= 120


def test_nothing_is_said_of_growth_in_a_declared_warm_up():
    console, _ = announce(500, lambda t: [total(t * 30 * MIB)], sustain=600, schedule=Schedule(warmup=600))
    assert console.lines == []


def test_an_all_clear_never_stands_while_memory_grows_however_often_that_changes():
    def size(t):
        return GIB + (t // 200 * 60 + min(t % 200, 60)) * 10 * MIB * (t > 400)

    announcer, last, stale = Announcer(), "", 0
    for findings in play(Analyzer(600), 4000, lambda t: [total(size(t), limit=1024 * GIB)]):
        last = next((notice.text for notice in reversed(announcer.notices(findings))), last)
        stale = stale + 1 if last.startswith("stable") and findings.verdict != "stable" else 0
        assert stale <= 11
    assert last.startswith(("growing", "leaking", "Next"))


def test_a_load_to_seven_tenths_of_the_limit_is_never_called_near_it():
    console, _ = announce(1500, lambda t: [total(min(t, 1200) / 1200 * 11.2 * GIB)], sustain=600)
    assert kinds(console) == ["growing", "leaking", "no longer leaking", "stable"]


def test_the_end_of_a_critical_risk_is_announced():
    console, _ = announce(300, lambda t: [total(min(t, 100) * 150 * MIB)])
    assert kinds(console)[-4:] == ["limit near", "no longer leaking", "no longer critical", "stable"]


@pytest.mark.parametrize(
    ("last_step", "outlook"),
    [
        (50_000, "+1.0 MiB a step; would have met its limit near step 15,000 of 50,000."),
        (6_144, "+1.0 MiB a step; had room to finish with 9.0 GiB to spare."),
        (None, "+1.0 MiB a step; would have met its limit near step 15,000."),
    ],
)
def test_the_summary_says_whether_the_run_will_finish(last_step, outlook):
    lines = summarise(lambda t: [total(GIB + 4 * t * MIB)], progress_at=lambda t: (4 * t, last_step))
    assert lines[2].endswith(outlook)


def test_a_job_that_goes_on_is_spoken_of_in_the_present():
    analyzer, console = Analyzer(600, will_finish=True), Transcript()
    live = play(analyzer, 90, lambda t: [total(GIB + 4 * t * MIB)], progress_at=lambda t: (4 * t, 50_000))[-1]
    assert "limit of 16.0 GiB in 63 min" in build_report([(None, live)])["series"][0]["evidence"]
    print_summary(console, watched := analyzer.finish_brief_look(), "watched it")
    assert console.lines[2].endswith("GiB in 63 min; +1.0 MiB a step; meets its limit near step 15,000 of 50,000.")
    assert "leaks host memory at 4.0 MiB/s throughout, and at that rate would meet" in render_page([(None, watched)])


def test_descriptors_are_counted_and_not_weighed():
    lines = summarise(lambda t: [total(GIB), with_descriptors(process(1, GIB), 10 * t)])
    assert lines[0].endswith("Verdict: leaking.")
    assert lines[1].split()[3::2] == ["fds", "890", "leaking"]
    assert lines[4].endswith("descriptors reached 890, +10/s from the start, and was 13 s short of the limit of 1,024.")
    assert lines[6].startswith("  Risk: critical")
    assert "ulimit -n" in lines[7]


def test_many_ranks_make_few_lines():
    console, _ = announce(60, lambda t: [process(pid, GIB + t * MIB) for pid in range(1, 31)])
    assert console.lines[-3] == "and 27 more like these"
    assert len(console.lines) <= 8


def test_a_restless_healthy_job_stays_quiet():
    console, _ = announce(3600, lambda t: [total(GIB + t % 40 * 20 * MIB)], sustain=600)
    assert len(console.lines) <= 10


def test_no_driver_is_said_once_and_a_failure_with_its_recovery():
    absent, hang = (
        SourceIssue("x", "no-driver", Severity.ABSENT, "No driver."),
        SourceIssue("nvml", "hang", Severity.FAILING, "Hung."),
    )
    console, _ = announce(5, lambda t: [], issues_at=lambda t: (absent, hang) if t in (1, 2) else (absent,))
    assert console.lines == ["No driver.", "Hung.", "Reading nvml works again."]


def summarise(readings, encoding="utf-8", **settings):
    analyzer, console = Analyzer(600, will_finish=True), Transcript()
    console.encoding = encoding
    play(analyzer, 90, readings, **settings)
    print_summary(console, analyzer.finish(), "the job ended")
    return console.lines


def test_the_summary_leads_with_the_leak():
    def readings(t):
        return [total(5 * GIB + t * MIB), process(1, 4 * GIB), group(GIB + t * MIB), worker(2, 4 * GIB)]

    assert summarise(readings)[:-5] == [
        "the job ended. Verdict: leaking.",
        "  train.py workers (of pid 1)  host  ▁▁▂▂▂▃▃▄▄▄▅▅▅▆▆▇▇▇██  1.1 GiB  +1.0 MiB/s  leaking",
        "  whole job                    host  ▁▁▁▁▁▂▂▂▂▂▂▂▂▃▃▃▃▃▃▃  5.1 GiB  +1.0 MiB/s  leaking",
        "  train.py (pid 1)             host  ▁▁▁▁▁▁▁▁▁▁▁▁▁▁▁▁▁▁▁▁  4.0 GiB              stable",
        "  train.py workers (of pid 1): host memory reached 1.1 GiB, +1.0 MiB/s from the start, "
        "and was 3.1 h short of the limit of 16.0 GiB.",
        "    (rate between +1022 KiB/s and +1.0 MiB/s)",
        "  whole job: host memory reached 5.1 GiB, +1.0 MiB/s from the start, "
        "and was 3.1 h short of the limit of 16.0 GiB.",
        "  Risk: warning. It was not critical, as much of the limit was still free, and it might have levelled off.",
        "  Cause: not known. Likely ones, and a test for each:",
    ]


def test_the_summary_stays_short_and_counts_the_rest():
    lines = summarise(lambda t: [total(GIB), *(process(pid, GIB) for pid in range(1, 101))], encoding="ascii")
    assert (len(lines), lines[-2]) == (15, "  and 89 more stable")
    assert "".join(lines).isascii()


def test_a_filling_gpu_of_unknown_owner_is_mentioned_but_not_blamed():
    lines = summarise(lambda t: [total(GIB), device(t * 100 * MIB, own=False)])
    assert "stable" in lines[0]
    assert lines[-2].endswith("pass --own-gpus 0.")


def test_a_sparkline_sits_where_its_series_lived():
    downsampled = DownsampledSeries()
    for time in range(5000, 10000):
        downsampled.add(time, GIB * (time == 7700))
    assert sparkline(downsampled, 10000) == " " * 10 + "▁" * 5 + "█" + "▁" * 4


@pytest.mark.parametrize(("reason", "severity"), [("hang", Severity.FAILING), ("upper-bound", Severity.LIMITED)])
def test_a_run_that_was_partly_unseen_gets_no_all_clear(reason, severity):
    issue = SourceIssue("nvml", reason, severity, "Blind.", "Do this.")
    lines = summarise(lambda t: [total(GIB)], issues_at=lambda t: (issue,) * (20 <= t < 50))
    assert lines[0].endswith("but some measurements are missing or inexact.")
    assert lines[-1] == ("  Blind. This lasted 30 s. Do this." if severity is Severity.FAILING else "  Blind. Do this.")


@pytest.mark.parametrize(("sustain", "told"), [(600, True), (10, False)])
def test_a_verdict_from_a_shortened_sustain_says_so(capfd, sustain, told):
    analyzer = Analyzer(sustain, will_finish=True)
    play(analyzer, 61, lambda t: [total(GIB + t * 10 * MIB)])
    print_summary(Console(), analyzer.finish(), "it ended")
    said = capfd.readouterr().err
    assert ("Verdict: leaking" in said, "20 s of growth counts as a leak" in said) == (True, told)


def test_notices_have_the_level_that_a_daemon_logs_them_at():
    announcer = Announcer()
    history = play(Analyzer(30), 200, lambda t: [total(GIB + min(t, 100) * 150 * MIB)])
    levels = {notice.text.split(":")[0]: notice.level for findings in history for notice in announcer.notices(findings)}
    assert [levels[kind] for kind in ("leaking", "limit near", "Next")] == [logging.WARNING] * 3
    assert [levels[kind] for kind in ("no longer leaking", "stable")] == [logging.INFO] * 2


@pytest.mark.parametrize(("unexplained", "blamed"), [(0, "train.py (pid 1)"), (99, "whole job")])
def test_the_summary_and_the_page_blame_whom_analysis_does(unexplained, blamed):
    def readings(t):
        return [total(GIB + (1 + unexplained) * t * MIB), process(1, GIB + t * MIB)]

    assert summarise(readings)[3].startswith(f"  {blamed}: host memory")
    play(analyzer := Analyzer(600, will_finish=True), 90, readings)
    assert f"<h1>{blamed} leaked host memory" in render_page([(None, analyzer.finish())])


@pytest.mark.parametrize(("load", "is_said"), [(20, True), (8, False)])
def test_the_summary_says_when_most_of_a_run_was_taken_for_its_start_up(load, is_said):
    analyzer, console = Analyzer(600, will_finish=True), Transcript()
    play(analyzer, 25, lambda t: [total(min(t, load) * 50 * MIB)])
    print_summary(console, analyzer.finish(), "it ended")
    assert "Verdict: stable" in console.lines[0]
    assert ("taken for its start-up" in console.lines[-2]) == is_said
