"""Deaths, their patterns and the suggested limit, for jobs that run for hours."""

import gzip
import random

import pytest

from memslope.analysis.analyzer import Analyzer
from memslope.importers.recording import Recorder, Recording, RecordingHeader
from memslope.model.events import AllocationError, DeathKind, Events, JobExit, KillScope, OomKills, ProcessExit
from memslope.model.heap import Location
from memslope.model.samples import (
    AllocatorUsage,
    Basis,
    Details,
    Progress,
    Reading,
    Resource,
    Role,
    Sample,
    Schedule,
    Scope,
    Subject,
)
from memslope.reports.death_phrases import summarize
from memslope.reports.death_summaries import from_lines, to_line
from memslope.reports.json_report import build_report
from tests.support.live import GIB, MIB, ROOT

HOUR, INTERVAL, LIMIT, CARD = 3600, 5, 64 * GIB, 80 * GIB
RANK = Subject(Scope.PROCESS, Resource.HOST, "train.py", 7, Role.RANK, 0)
KILLED = Events((ProcessExit("7.1", after_kill=True),), (OomKills("host/", at_limit=True),))


def host(size, others=0, peak=None):
    details = Details(peak=peak, own_limit=LIMIT)
    total = Subject.of_container(Resource.HOST, None)
    return [
        Reading("host/", total, size, details, limit=LIMIT, occupied=size + others, basis=Basis.CGROUP),
        Reading("7.1", RANK, size, part_of="host/"),
    ]


def gpu(size, others=0, peak=None, ooms=None):
    details = Details(allocators=(AllocatorUsage("pytorch", size - 2 * GIB, size - GIB, ooms=ooms),))
    device = Subject(Scope.DEVICE, Resource.GPU, "H100", gpu="0")
    return [
        *host(GIB),
        Reading("d/7.1", RANK._replace(resource=Resource.GPU, gpu="0"), size, details, part_of="d"),
        Reading("d/in/", Subject.of_container(Resource.GPU, None, "0"), size, part_of="d"),
        Reading("d", device, size + others, limit=CARD, occupied=size + others, own=False),
    ]


def samples(seconds, gibibytes, events, readings=host, others=lambda t: 0, extra=lambda t: {}):
    noise = random.Random(1)
    for time in range(0, seconds, INTERVAL):
        size = round(gibibytes(time) * GIB + noise.gauss(0, 20 * MIB))
        yield Sample(time, readings(max(size, 3 * GIB), round(others(time) * GIB)), **extra(time))
    yield Sample(seconds, [], events=events, events_only=True)


def finish(all_samples):
    analyzer = Analyzer(600, will_finish=True)
    for sample in all_samples:
        analyzer.feed(sample)
    return analyzer.finish()


def death_of(*arguments, **settings):
    [death] = finish(samples(*arguments, **settings)).deaths
    return summarize(death)


def level(time):
    return min(41, 3 + time / 2)


def spiking(time):
    return 61 if time > 600 and time % 1200 < 15 else level(time)


@pytest.mark.parametrize(
    ("seconds", "size", "pattern", "words"),
    [
        (9 * HOUR, lambda t: level(t) + 12 + 1.2 * t / HOUR, "leak", "grown by 1.2 GiB/h for "),
        (2 * HOUR + 100, lambda t: min(63.9, level(t) + 11.5 * t / HOUR), "leak", "to 64.0 GiB of 64.0 GiB"),
        (3 * HOUR, lambda t: level(t) + 2.4 * (t // 1200), "leak", " GiB/h for "),
        (59, lambda t: 16 + 6.5 * (t // 8), "leak", " MiB/s for "),
        (3 * HOUR, lambda t: spiking(t) - 6 + 3 * t / HOUR, "leak", "a spike on top of the leak was fatal"),
        (60, lambda t: 3 + t, "leak", "a load that does not fit would look the same"),
        (3 * HOUR, level, "spike", "level at 41.0 GiB, and met the limit of 64.0 GiB within 5 s. Not a leak."),
        (3 * HOUR, spiking, "spike", "Like spikes came every 20 min, the last to 61.0 GiB. Not a leak."),
        (HOUR, lambda t: level(t) + max(0, t - 3540) / 3, "spike", "Not a leak."),
        (3 * HOUR, lambda t: level(t) + 0.5 * t / HOUR, "spike", "It had also grown by 5"),
        (6 * HOUR, lambda t: min(60, level(t) + t / 200), "spike", "level at 60.0 GiB"),
        (HOUR, lambda t: 25 + t % 300 / 10, "spike", "Not a leak."),
        (10, lambda t: 3 + 4 * t, "too-small", "never levelled off"),
        (100, lambda t: 3 if t < 90 else 30, "too-small", "still starting, at an age of 100 s"),
        (120, lambda t: 3 if t < 30 else 20 if t < 75 else 45, "too-small", "The limit was 64.0 GiB"),
    ],
    ids=(
        *("leak", "leak that stalls at the limit", "staircase", "short staircase", "leak under spikes", "fast leak"),
        *("level", "regular spikes", "a minute's rise", "small leak", "old ramp", "sawtooth"),
        *("at once", "after a wait", "in stages"),
    ),
)
def test_the_pattern_of_a_kill(seconds, size, pattern, words):
    death = death_of(seconds, size, KILLED)
    assert (death.kind, death.pattern, death.rank, death.certain) == ("oom-kill", pattern, 0, True)
    assert words in death.explanation
    assert from_lines(f"some words\n{to_line(death)}\n{to_line(death)[:-9]}") == [death]


def test_a_spike_that_takes_as_long_as_the_level_before_it_is_no_start_up():
    history = [Sample(tick / 10, host(round((16 + 1.2 * max(0, tick - 38)) * GIB))) for tick in range(76)]
    [death] = finish([*history, Sample(7.6, [], events=KILLED, events_only=True)]).deaths
    assert (death.pattern, death.course.level) == ("spike", 16 * GIB)


def test_steps_and_a_declared_warm_up_tell_whether_it_was_starting():
    loading = 300, lambda t: 3 + t / 5, KILLED
    assert death_of(*loading, extra=lambda t: {"schedule": Schedule(warmup=900)}).pattern == "too-small"
    assert death_of(*loading, extra=lambda t: {"progress": Progress(0, 1000)}).pattern == "too-small"
    assert death_of(*loading, extra=lambda t: {"progress": Progress(t, 1000)}).pattern == "leak"


@pytest.mark.parametrize(
    ("kills", "others", "pattern"),
    [
        (OomKills("host/", at_limit=False), 0, "neighbour"),
        (OomKills("host/", at_limit=False, peak=60 * GIB), 0, "spike"),
        (OomKills("host/", scope=KillScope.SHARED), 22, "neighbour"),
        (OomKills("host/", scope=KillScope.SHARED), 0, None),
    ],
)
def test_a_level_job_is_blamed_only_if_it_is_known_to_have_risen(kills, others, pattern):
    events = KILLED._replace(kills=(kills,))
    assert death_of(HOUR, level, events, others=lambda t: others * (t > HOUR - 60)).pattern == pattern


@pytest.mark.parametrize(("status", "deaths"), [(-9, [False]), (None, [False]), (0, []), (1, []), (-15, [])])
def test_a_kill_somewhere_on_the_machine_is_at_most_likely(status, deaths):
    events = Events((ProcessExit("7.1", status),), (OomKills("host/", scope=KillScope.MACHINE),))
    assert [death.certain for death in finish(samples(HOUR, level, events)).deaths] == deaths


def gpu_error(**figures):
    error = AllocationError(DeathKind.GPU_OOM, "7.1", location=Location("/w/train.py", 88, "step"), gpu="0")
    return error._replace(capacity=CARD, **{name: round(size * GIB) for name, size in figures.items()})


@pytest.mark.parametrize(
    ("figures", "pattern", "words"),
    [
        ({"requested": 8, "allocated": 74, "reserved": 75, "free": 4}, "spike", "Cap the size of a batch"),
        ({"requested": 8, "allocated": 50, "reserved": 75, "free": 4}, "spike", "expandable_segments"),
        ({"requested": 50, "allocated": 39, "reserved": 40, "free": 39}, "spike", "Cap the size of a batch"),
        ({"requested": 1, "allocated": 39, "reserved": 40, "free": 0.5}, "neighbour", "other users"),
    ],
)
def test_a_gpu_error_has_its_figures_and_its_line(figures, pattern, words):
    death = death_of(HOUR, level, Events(errors=(gpu_error(**figures),)), gpu)
    assert (death.kind, death.pattern, death.gpu, death.certain) == ("gpu-oom", pattern, "0", True)
    asked = "asked for {requested}.0 GiB at train.py:88 in step, with {allocated}.0 GiB allocated of {reserved}.0 GiB"
    assert asked.format(**figures) in death.explanation
    assert words in death.next_step


def ends(status):
    return Events((ProcessExit("7.1"),), job_exit=JobExit(status, 7))


@pytest.mark.parametrize(("status", "deaths"), [(0, []), (-9, []), (1, [("gpu-oom", False)])])
def test_a_caught_gpu_error_is_counted_and_is_a_death_only_if_the_job_then_fails(status, deaths):
    caught = Events(errors=(gpu_error(requested=50)._replace(fatal=False),))
    findings = finish(samples(HOUR, level, caught.then(ends(status)), lambda size, others: gpu(size, ooms=3)))
    assert [(death.kind, death.certain) for death in findings.deaths] == deaths
    assert build_report([(None, findings)])["caught_gpu_errors"] == 3


@pytest.mark.parametrize(
    ("size", "status", "patterns"),
    [
        (lambda t: level(t) + 38.5 * t / HOUR, 1, ["leak"]),
        (lambda t: level(t) + 38.5 * t / HOUR, 0, []),
        (lambda t: level(t) + 38.5 * t / HOUR, 143, []),
        (lambda t: 79.5 if t > HOUR - 8 else level(t), 1, ["spike"]),
        (lambda t: min(79.8, 3 + t), 1, []),
        (level, 1, []),
    ],
    ids=["leak", "success", "preempted", "spike", "always full", "ordinary error"],
)
def test_without_a_probe_a_gpu_death_is_likely_only_if_the_gpu_has_just_filled(size, status, patterns):
    deaths = finish(samples(HOUR, size, ends(status), gpu)).deaths
    assert [(death.kind, death.pattern, death.certain) for death in deaths] == [("gpu-oom", p, False) for p in patterns]


def test_a_recorded_leak_on_a_real_gpu():
    with gzip.open(ROOT / "tests/traces/gpu/oom.jsonl.gz", "rt") as file:
        recorded = list(Recording(file).samples())
    while not any(r.subject.matches(Scope.PROCESS, Resource.GPU) for r in recorded[-1].readings):
        recorded.pop()
    [process] = [r for r in recorded[-1].readings if r.subject.matches(Scope.PROCESS, Resource.HOST)]
    events = Events((ProcessExit(process.key),), job_exit=JobExit(1, process.subject.pid))
    [death] = finish([*recorded, Sample(recorded[-1].time + 0.2, [], events=events, events_only=True)]).deaths
    assert (death.kind, death.pattern) == ("gpu-oom", "leak")


def test_events_are_read_back_from_a_recording(tmp_path):
    events = KILLED.then(Events((), (), (gpu_error(requested=1, free=0),), JobExit(-9, 7, GIB, MIB, 5), ("7.1",)))
    written = list(samples(20, level, events))
    recorder = Recorder(tmp_path / "r.jsonl", RecordingHeader(0, INTERVAL, 600))
    for sample in written:
        recorder.add(sample)
    recorder.close()
    with (tmp_path / "r.jsonl").open() as file:
        assert list(Recording(file).samples()) == written


def suggestion(*arguments, **settings):
    report = build_report([(None, finish(samples(*arguments, **settings)))])
    return report["suggested_limit_bytes"] / GIB, report["suggested_limit"]


def test_the_limit_for_a_level_job_is_its_peak_and_a_fifth():
    limit, about = suggestion(HOUR, level, ends(0))
    assert (limit, about["basis"], about["oversized"], about["close_peaks"]) == (50, "peak", False, 0)
    assert suggestion(HOUR, lambda t: 4, ends(0))[1]["oversized"]
    assert not suggestion(HOUR, lambda t: 4, ends(1))[1]["oversized"]


def test_recurring_peaks_near_the_limit_are_pointed_out():
    limit, about = suggestion(HOUR + 60, lambda t: spiking(t) + 1, ends(0))
    assert limit == 75
    assert "3 peaks came within 5% of the limit of 64.0 GiB." in about["text"]


def test_the_limit_for_a_killed_leak_reaches_the_end_if_that_is_known():
    leak = 2 * HOUR, lambda t: level(t) + 11.5 * t / HOUR, KILLED
    limit, about = suggestion(*leak)
    assert (limit, about["basis"]) == (77, "more-than")
    limit, about = suggestion(*leak, extra=lambda t: {"progress": Progress(t, 4 * HOUR)})
    assert about["basis"] == "leak-to-end"
    assert limit == pytest.approx(1.2 * (64 + 23), abs=1.5)


def shm(size, others=0):
    subject = Subject(Scope.CONTAINER, Resource.SHM, "/dev/shm")
    return [*host(GIB), Reading("shm/", subject, size, limit=LIMIT, occupied=size)]


@pytest.mark.parametrize(
    ("size", "events", "is_death"),
    [
        (lambda t: 57 if t >= 595 else 3, ends(1), True),
        (lambda t: 3 + t / 10, ends(1), True),
        (lambda t: 3 + t / 10, Events(ordinary_errors=("7.1",)).then(ends(1)), False),
        (lambda t: 63, ends(1), False),
        (lambda t: 40 if t % 10 else 3, ends(1), False),
        (lambda t: 40, ends(-7), False),
        (lambda t: 40 if t >= 595 else 3, ends(-7), True),
    ],
    ids=["large batch", "leak", "the probe saw a bug", "always full", "usual swing", "old half", "bus error"],
)
def test_a_failure_is_put_down_to_dev_shm_only_if_that_has_just_filled(size, events, is_death):
    assert [death.kind for death in finish(samples(600, size, events, shm)).deaths] == ["shm-full"] * is_death


def test_a_child_that_no_sample_saw_comes_on_top_of_its_parent():
    def readings(size, others):
        return [reading._replace(basis=Basis.PROCESSES) for reading in host(size)]

    def need(touched):
        job_exit = JobExit(0, 7, peak=10 * GIB, children_touched=touched)
        return suggestion(600, lambda t: 4, Events(job_exit=job_exit), readings)[1]

    assert [round(need(touched)["need_bytes"] / GIB) for touched in (MIB, 10 * GIB)] == [10, 14]
    assert "is rough" in need(0)["text"]


def with_events(events_at, last):
    """A level job in a cgroup that it shares, with a worker, and events by the time of their sample."""
    worker = Reading("8.1", RANK._replace(pid=8, role=Role.WORKER), 30 * GIB, part_of="host/")

    def extra(time):
        return {"events": events_at.get(time, Events())}

    return finish(samples(600, level, last, lambda size, others: [*host(size), worker], extra=extra)).deaths


def test_a_neighbours_kill_does_not_make_a_later_kill_9_a_death():
    assert with_events({595: Events(kills=(OomKills("host/", scope=KillScope.SHARED),))}, ends(-9)) == ()


def test_many_kills_of_neighbours_do_not_push_out_the_jobs_own():
    elsewhere = Events(kills=(OomKills("host/", scope=KillScope.SHARED),))
    own = Events((ProcessExit("8.1", -9),)).then(elsewhere)
    deaths = with_events(dict.fromkeys(range(0, 600, 5), elsewhere) | {100: own}, ends(0))
    assert [(death.time, death.subject.pid, death.certain) for death in deaths] == [(100, 8, True)]
