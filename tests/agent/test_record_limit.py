"""--record-limit: a recording is thinned while it is written, and gives the same findings afterwards."""

import errno
import os
import random
import threading

import click
import pytest

from memslope.agent.recorder import RecordingWriter
from memslope.agent.settings import Settings
from memslope.analysis.analyzer import Analyzer
from memslope.cli.agent import agent
from memslope.cli.watch_options import take_settings
from memslope.collectors.sampler import SamplerSettings
from memslope.importers.files import open_input
from memslope.importers.recording import Recording
from memslope.importers.recording_replay import replay_recording
from memslope.importers.recording_thinning import ThinningPlan, thin
from memslope.importers.settings import AnalysisSettings
from memslope.model.events import NO_EVENTS, Events, OomKills, ProcessExit
from memslope.model.findings import Findings
from memslope.model.samples import ProbeResult, Sample
from memslope.reports.json_report import build_report
from tests.support.findings import GIB, MIB, figures, process, total
from tests.support.live import the

LIMIT = 64 * 1024


def writer_for(path, limit=LIMIT, interval=1):
    return RecordingWriter(str(path), Settings(SamplerSettings(interval), 600, record_limit=limit))


def sample(time):
    """Its lines are long, so that the limit is reached before the readings count."""
    details = figures(anonymous=GIB + time, file=GIB + time, shared=GIB + time, swap=GIB + time, kernel=GIB + time)
    return Sample(float(time), [total(GIB + time)._replace(details=details)])


def write(writer, times):
    for time in times:
        writer(sample(time), Findings())


def write_until_it_thins(writer, folder):
    for time in range(1000):
        write(writer, [time])
        if list(folder.glob(".*.thinning")):
            return time + 1
    raise AssertionError("it never thins")


def analyze(path):
    with open_input(str(path)) as opened:
        return build_report([(None, replay_recording(opened, AnalysisSettings()))])


def read(path):
    with path.open() as file:
        recording = Recording(file)
        samples = list(recording.samples())
    assert not recording.damage.lost_lines
    return samples


def test_the_file_stays_within_its_limit_and_is_whole_at_every_moment(tmp_path):
    writer = writer_for(path := tmp_path / "run.jsonl")
    for time in range(1200):
        write(writer, [time])
        sizes = [each.stat().st_size for each in tmp_path.iterdir()]
        assert max(sizes) <= LIMIT
        assert sum(sizes) <= 1.5 * LIMIT
        if time % 100 == 99 or (len(sizes) > 1 and time % 8 == 0):
            samples = read(path)
            assert samples == [sample(round(each.time)) for each in samples]
            assert [samples[0], *samples[-10:]] == [sample(0), *map(sample, range(time - 9, time + 1))]
    assert writer.issue is None


def test_findings_survive_thinning(tmp_path):
    """A leak ends in a kill early in the run, and a slower one follows. Another process has one brief spike."""
    noise, live = random.Random(0), Analyzer(600, will_finish=True)
    writer = writer_for(path := tmp_path / "run.jsonl", limit=600_000, interval=10)
    for time in range(0, 40_000, 10):
        leaked = 10 * GIB * (time - 7200) / 1800 if 7200 < time <= 9000 else max(0, time - 15_000) * 100_000
        readings = [total(6 * GIB + leaked + noise.gauss(0, 5 * MIB)), process(2, (3 if time == 12_340 else 1) * GIB)]
        events = Events(kills=(OomKills("host", at_limit=True),)) if time == 9010 else NO_EVENTS
        taken = Sample(float(time), readings, events=events)
        writer(taken, live.add(taken))
    expected, report = build_report([(None, live.finish())]), analyze(path)
    assert len(read(path)) < 2000
    assert "thinned" in report["notes"][0]["message"]
    assert [(death["pattern"], death["seconds"]) for death in report["deaths"]] == [("leak", 9010)]
    assert the(report["series"], pid=2, verdict="stable")["peak_bytes"] == 3 * GIB
    found, wanted = (the(each["series"], scope="container", verdict="leaking") for each in (report, expected))
    assert found["slope_bytes_per_second"] == pytest.approx(100_000, rel=0.02)
    assert found["onset_seconds"] == pytest.approx(15_000, abs=300)
    assert found["first_critical_seconds"] == pytest.approx(wanted["first_critical_seconds"], abs=60)


@pytest.mark.parametrize(("is_thinned", "pages"), [(False, True), (True, False)])
def test_thinned_samples_that_lie_far_apart_do_not_show_that_a_risk_has_held(is_thinned, pages):
    analyzer = Analyzer(600)
    if is_thinned:
        analyzer.note_thinning()
    [*_, last] = (analyzer.add(Sample(time, [total(8 * GIB + time * 200_000)])) for time in range(0, 40_000, 400))
    assert (last.risk, last.shown[0].risk.first_critical is not None) == ("critical", pages)


def thinned(samples):
    plan = ThinningPlan(0, samples[-1].time, [], 100, interval=1, sustain=600)
    return [each for ready in thin(samples, plan) for each in ready]


def test_a_cycle_keeps_its_floor_and_its_peak():
    """Every n-th sample of it would be a slow ramp."""
    samples = thinned([Sample(float(time), [total(GIB + time % 99 * MIB)]) for time in range(5000)])
    assert {each.readings[0].bytes for each in samples if 2000 < each.time < 3000} == {GIB, GIB + 98 * MIB}


def test_what_a_probe_found_is_kept():
    samples = [Sample(float(time), [process(1, GIB)]) for time in range(5000)]
    samples[2345] = samples[2345]._replace(probes={"1/None": ProbeResult("python", has_probe=True)})
    assert [each.probes for each in thinned(samples) if each.probes] == [samples[2345].probes]


def test_each_death_keeps_its_sample_though_there_is_no_room_around_it():
    deaths, events = [4100.0, 3300.0, 2500.0, 1700.0, 900.0], Events(exits=(ProcessExit("1/None", -9, True),))
    samples = [Sample(float(t), [total(GIB)], events=events if t in deaths else NO_EVENTS) for t in range(5000)]
    plan = ThinningPlan(0, 4999, deaths, 100, interval=1, sustain=600)
    assert [each.time for ready in thin(samples, plan) for each in ready if each.events == events] == deaths[::-1]


def test_earlier_recordings_that_outgrow_the_limit_are_announced(tmp_path, caplog):
    warnings = []
    for _ in range(3):
        write(writer_for(tmp_path / "run.jsonl"), range(220))
        warnings.append([each.getMessage()[:20] for each in caplog.records if each.levelname == "WARNING"])
    assert warnings == [[], [], ["2 earlier recordings"]]


def test_a_job_that_ends_meanwhile_leaves_no_copy(tmp_path):
    writer = writer_for(path := tmp_path / "run.jsonl")
    count = write_until_it_thins(writer, tmp_path)
    writer.close()
    assert (list(tmp_path.iterdir()), read(path)) == ([path], list(map(sample, range(count))))


def test_a_run_that_takes_over_the_path_keeps_its_own_recording(tmp_path):
    first = writer_for(path := tmp_path / "run.jsonl")
    count = write_until_it_thins(first, tmp_path)
    write(writer_for(path), [0])
    assert not list(tmp_path.glob(".*"))
    write(first, range(count, 1500))
    assert (read(path), read(tmp_path / "run.1.jsonl")[-1]) == ([sample(0)], sample(1499))


def test_a_link_and_the_file_s_mode_stay(tmp_path):
    (target := tmp_path / "target.jsonl").touch(0o640)
    (link := tmp_path / "run.jsonl").symlink_to(target)
    write(writer_for(link), range(600))
    assert (link.is_symlink(), target.stat().st_mode & 0o777) == (True, 0o640)
    assert len(read(target)) < 600


def test_without_room_for_a_copy_it_stops_at_the_limit_until_there_is(tmp_path, monkeypatch):
    def full_disk(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    writer = writer_for(path := tmp_path / "run.jsonl")
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full_disk)
        write(writer, range(600))
    assert (list(tmp_path.iterdir()), path.stat().st_size <= LIMIT) == ([path], True)
    assert "reached its limit of 64.0 KiB" in writer.issue.message
    assert analyze(path)["verdict"] == "unknown"
    write(writer, range(600, 1100))
    assert (writer.issue, read(path)[-1]) == (None, sample(1099))


def test_a_pipe_gets_every_sample(tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    received = []

    def receive():
        with path.open() as file:
            received.extend(file.readline() for _ in range(601))

    reader = threading.Thread(target=receive, daemon=True)
    reader.start()
    write(writer_for(path), range(600))
    reader.join(60)
    assert (len(received), list(tmp_path.iterdir())) == (601, [path])
    assert sum(map(len, received)) > LIMIT


def test_the_limit_is_an_option_with_a_variable(monkeypatch):
    monkeypatch.setenv("MEMSLOPE_RECORD_LIMIT", "2MiB")
    assert take_settings(agent.make_context("agent", []).params).record_limit == 2 * MIB
    with pytest.raises(click.UsageError, match="under 64 KiB"):
        agent.make_context("agent", ["--record-limit=100"])
