"""What a job's monitor keeps through a change of its settings, and through a restart."""

import json
import shutil
import threading
from types import SimpleNamespace

import pytest

from memslope.agent import loop as sampling_loop
from memslope.agent import state
from memslope.agent.monitor import JobMonitor
from memslope.agent.settings import Settings
from memslope.agent.state import StateStore
from memslope.collectors.sampler import Clock, SamplerSettings
from memslope.kube.sidecar_history import analyze_history
from memslope.model.events import Events, KillScope, OomKills
from memslope.model.samples import Sample
from memslope.reports.tense import Tense, tense_of
from tests.support import shapes
from tests.support.findings import GIB, MIB, device, figures, finding, process, total
from tests.support.live import wait_for

SETTINGS = Settings(SamplerSettings(5), sustain=600)


class GivenSamples:
    sources, next = (), None

    def __init__(self):
        self.clock = Clock()

    def take(self):
        return self.next

    def retune(self, settings):
        pass

    def plan_snapshots(self, findings, sustain):
        pass


def start(directory, settings=SETTINGS):
    monitor = JobMonitor(GivenSamples(), settings)
    monitor.keep_state(StateStore(str(directory), settings))
    return monitor


def run(monitor, times, readings_at, **fields):
    for time in times:
        monitor.sampler.next = Sample(float(time), readings_at(time), **fields)
        monitor.step()
    return monitor.status.findings


def leak(time):
    return [total(GIB + time * MIB), process(7, GIB + time * MIB)]


def test_deaths_peaks_and_the_diagnosis_outlast_other_settings(tmp_path):
    monitor = start(tmp_path)
    run(monitor, range(0, 1005, 5), leak)
    run(monitor, [1005], lambda _: [total(9 * GIB), process(7, 9 * GIB)])
    run(monitor, range(1010, 1500, 5), leak)
    before = run(monitor, [1500], leak, events=Events(kills=(OomKills("host", 1, KillScope.OWN),)))
    told = monitor.status.deaths
    assert told
    assert finding(before, "host").diagnosis
    monitor.retune(SETTINGS._replace(sustain=300))
    after = run(monitor, [1505], leak)
    assert (after.sustain, monitor.status.deaths, finding(after, "host").peak) == (300, told, 9 * GIB)
    assert finding(after, "host").diagnosis.likely == finding(before, "host").diagnosis.likely


def test_a_report_from_the_history_has_the_latest_settings(tmp_path):
    monitor = start(tmp_path)
    run(monitor, range(0, 3000, 25), leak)
    monitor.retune(SETTINGS._replace(expect_growth=8 * GIB))
    run(monitor, [3000], leak)
    assert analyze_history(path.read_text() for path in sorted(tmp_path.iterdir())).verdict == "growing"


def test_a_report_from_the_history_is_in_the_present_for_what_still_runs(tmp_path):
    run(start(tmp_path), range(0, 3000, 25), lambda time: [*leak(time), *[process(99, GIB)] * (time < 2000)])
    findings = analyze_history(path.read_text() for path in sorted(tmp_path.iterdir()))
    assert [tense_of(finding(findings, key)) for key in ("host", "99/None")] == [Tense.PRESENT, Tense.PAST]


def test_a_gpu_that_is_declared_the_jobs_own_keeps_its_history(tmp_path):
    monitor = start(tmp_path)
    assert run(monitor, range(0, 1500, 25), lambda time: [device(time * MIB, own=False)]).verdict == "unknown"
    monitor.retune(SETTINGS._replace(sampling=SamplerSettings(5, own_gpus={"0"})))
    assert run(monitor, [1500], lambda time: [device(time * MIB, own=True)]).verdict == "leaking"


@pytest.mark.parametrize("age", [300, 450])
def test_young_growth_that_pages_goes_on_paging_after_a_restart(tmp_path, age):
    sizes = dict(shapes.sampled(lambda time: max(0, time - 1800) * 10 * MIB, 1860 + age, noise=5 * MIB))

    def near_limit(time):
        return [total(sizes[time], limit=int(max(sizes.values())) + 100 * MIB)]

    before = run(start(tmp_path), range(0, 1800 + age, 5), near_limit)
    assert (before.verdict, before.risk) == ("growing", "critical")
    monitor = start(tmp_path)
    assert {run(monitor, [time], near_limit).risk for time in range(1800 + age, 1860 + age, 5)} == {"critical"}


def test_a_leak_that_began_late_goes_on_paging_after_a_restart(tmp_path):
    def late_leak(time):
        return [total(8 * GIB + max(0, time - 4000) * MIB, limit=11 * GIB)]

    assert run(start(tmp_path), range(0, 6000, 5), late_leak).risk == "critical"
    monitor = start(tmp_path)
    assert {run(monitor, [time], late_leak).risk for time in range(6000, 6100, 5)} == {"critical"}


def test_a_leak_inside_a_pool_is_not_cleared_before_the_probe_has_answered(tmp_path):
    def without_probe(_):
        return [process(7, 60 * GIB, gpu="0")]

    assert run(start(tmp_path), range(0, 1500, 25), in_a_pool).verdict == "leaking"
    monitor, abandoned = start(tmp_path), start(tmp_path)
    assert not run(monitor, [1500], without_probe).shown
    assert run(abandoned, [1500, 1505, 1510], without_probe).verdict == "stable"
    assert run(monitor, [1501], in_a_pool).verdict == "leaking"


@pytest.fixture
def _small_history(monkeypatch):
    monkeypatch.setattr(state, "_FILE_BYTES", 4096)
    monkeypatch.setattr(state, "_TOTAL_BYTES", 4 * 4096)


def in_a_pool(time):
    pool = figures(jax_allocated=GIB + time * MIB, jax_limit=60 * GIB)
    return [process(7, 60 * GIB, gpu="0")._replace(details=pool)]


def verdict_and_onset(findings):
    return findings.verdict, pytest.approx(findings.shown[0].assessment.onset, abs=1)


@pytest.mark.usefixtures("_small_history")
@pytest.mark.parametrize(
    ("readings", "expected", "verdict", "is_annotated_late"),
    [
        (leak, 0, "leaking", False),
        (leak, 18 * GIB, "leaking", False),
        (leak, 24 * GIB, "growing", True),
        (in_a_pool, 18 * GIB, "leaking", True),
    ],
)
def test_growth_counts_from_its_start_after_that_has_left_the_history(
    tmp_path, readings, expected, verdict, is_annotated_late
):
    def after_a_level(time):
        return readings(max(0, time - 2000))

    settings = SETTINGS._replace(expect_growth=expected)
    monitor = start(tmp_path, SETTINGS._replace(expect_growth=GIB) if is_annotated_late else settings)
    onset = run(monitor, range(0, 22_000, 25), after_a_level).shown[0].assessment.onset
    assert next(StateStore(str(tmp_path), settings).samples()).time > 10_000
    monitor.retune(settings)
    assert verdict_and_onset(run(monitor, [22_000], after_a_level)) == (verdict, onset)
    for begin in 22_025, 32_025:  # The second agent drops every file that the first has written.
        monitor = start(tmp_path, settings)
        assert verdict_and_onset(run(monitor, [begin], after_a_level)) == (verdict, onset)
        texts = [path.read_text() for path in sorted(tmp_path.iterdir(), key=lambda path: (len(path.name), path))]
        assert verdict_and_onset(analyze_history(texts)) == (verdict, onset)
        if begin == 22_025:
            run(monitor, range(begin + 25, begin + 10_000, 25), after_a_level)
            verdict = "leaking"


@pytest.mark.usefixtures("_small_history")
def test_a_later_leak_keeps_its_own_onset(tmp_path):
    def twice(time):
        return leak(min(time, 3000) + max(0, time - 18_000))

    before = run(start(tmp_path), range(0, 20_000, 25), twice).shown[0].assessment.onset
    after = run(start(tmp_path), [20_000], twice).shown[0].assessment.onset
    assert (before, after) == pytest.approx((18_000, 18_000), abs=100)


@pytest.mark.parametrize("starts", [7, {"host": 7}, {"host": {"t": "x", "bytes": 1, "onset": 1, "as_of": 1}}])
def test_damaged_growth_starts_cost_no_samples(tmp_path, starts):
    run(start(tmp_path), range(0, 1500, 25), leak)
    header, rest = (tmp_path / "history-1.jsonl").read_text().split("\n", 1)
    (tmp_path / "history-1.jsonl").write_text(json.dumps(json.loads(header) | {"growth_starts": starts}) + "\n" + rest)
    assert run(start(tmp_path), [1500], leak).verdict == "leaking"


def dying(time):
    return [total(8 * GIB + time * MIB, limit=11 * GIB)]


@pytest.fixture(params=["never kept", "unwritable", "writable too late", "removed", "damaged"])
def paging_without_history(request, tmp_path):
    directory, loss = tmp_path / "state", request.param
    if "writable" in loss:
        directory.touch()
    monitor = JobMonitor(GivenSamples(), SETTINGS) if loss == "never kept" else start(directory)
    run(monitor, range(0, 1900, 5), dying)
    if loss == "writable too late":
        directory.unlink()
    if loss == "damaged":
        monitor.listeners[0].close()
        (directory / "history-1.jsonl").write_text("damaged")
    assert run(monitor, range(1900, 2000, 5), dying).risk == "critical"
    if loss == "removed":
        shutil.rmtree(directory)
    return monitor


def test_without_history_a_changed_sustain_waits_for_the_growth_to_end(paging_without_history):
    monitor = paging_without_history
    monitor.retune(SETTINGS._replace(sustain=599))
    assert {run(monitor, [time], dying).risk for time in range(2000, 2200, 5)} == {"critical"}
    assert not monitor.is_catching_up
    assert run(monitor, range(2200, 3000, 5), lambda _: dying(2200)).sustain == 599


@pytest.mark.parametrize(("expected", "found"), [(GIB, ("leaking", "critical")), (4 * GIB, ("growing", "none"))])
def test_without_history_expected_growth_and_its_removal_still_hold(paging_without_history, expected, found):
    monitor = paging_without_history
    monitor.retune(SETTINGS._replace(expect_growth=expected))
    run(monitor, [2000], dying)
    assert {(f.verdict, f.risk) for f in (run(monitor, [time], dying) for time in range(2005, 2200, 5))} == {found}
    monitor.retune(SETTINGS)
    after = run(monitor, range(2200, 2300, 5), dying)
    assert (after.verdict, after.risk) == ("leaking", "critical")


def test_a_long_interval_is_cut_short_for_a_change_and_is_no_stall(monkeypatch):
    monkeypatch.setattr(sampling_loop, "_POLL_SECONDS", 0.01)
    monkeypatch.setattr(sampling_loop, "_SHORT_REST_SECONDS", 0.01)
    loop, changed, issues = sampling_loop.SamplingLoop(3600), threading.Event(), []

    def follow_change():
        if is_new := changed.is_set():
            changed.clear()
            loop._sampled_at -= 1800
            loop.set_interval(0.01)
        return is_new

    loop.between_steps = follow_change
    loop.start(SimpleNamespace(step=issues.append, interrupt=lambda: None, close=lambda: None))
    wait_for(lambda: issues)
    changed.set()
    wait_for(lambda: len(issues) > 5)
    loop.stop()
    assert not any(issues)
