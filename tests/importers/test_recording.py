import gzip
import io
import json
from pathlib import Path

import pytest

from memslope.importers.recording import Recorder, Recording, RecordingHeader
from memslope.importers.trace import TraceError
from memslope.model.issues import Reason, Severity, SourceIssue
from memslope.model.samples import (
    FRAMEWORKS,
    AllocatorUsage,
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
from tests.support.findings import GIB, MIB, device, figures, group, process, total, worker
from tests.support.live import memslope, the

HEADER = RecordingHeader(1_700_000_000.0, 1.0, 600.0)
RELEASED = Path(__file__).parents[1] / "compatibility/golden/recordings"
SAMPLES = [
    Sample(0.0, [total(GIB), process(1, GIB, name='é "x"', rank=0)._replace(details=figures(descriptors=4))]),
    Sample(1.0, [total(GIB, limit=None), process(1, GIB + MIB), group(0), worker(2, MIB)]),
    Sample(
        2.0,
        [total(GIB), group(0), device(GIB, own=False)],
        (SourceIssue("nvml", Reason.HANG, Severity.FAILING, "Hung.", "Fix."),),
    ),
    Sample(3.0, []),
]


def record(path, samples):
    recorder = Recorder(str(path), HEADER)
    for sample in samples:
        recorder.add(sample)
    recorder.close()
    return path.read_bytes()


@pytest.fixture
def saved(tmp_path):
    return record(tmp_path / "run.jsonl", SAMPLES)


def read(data):
    return list(Recording(io.TextIOWrapper(io.BytesIO(data), "utf-8-sig")).samples())


def test_samples_come_back_as_they_went_in(saved):
    assert (Recording(io.StringIO(saved.decode())).header, read(saved)) == (HEADER, SAMPLES)


def test_progress_and_a_schedule_come_back_as_they_change(tmp_path):
    progress = [None, Progress(0), Progress(5, 100), Progress(5, 100), None]
    schedules = [Schedule(), *[Schedule(-30.0, 60.0, 900.0)] * 3, Schedule(-30.0, 60.0)]
    samples = [
        Sample(float(time), [total(GIB)], progress=progress[time], schedule=schedules[time]) for time in range(5)
    ]
    assert read(record(tmp_path / "run.jsonl", samples)) == samples


def test_every_field_of_the_model_is_recorded(tmp_path):
    subject = Subject(Scope.GROUP, Resource.GPU, "train.py", 7, Role.RANK, 1, "main", "0", "workers", "GPU-1")
    counts = range(1, len(AllocatorUsage._fields))
    allocators = tuple(AllocatorUsage(framework, *counts) for framework in FRAMEWORKS)
    details = Details(*range(1, len(Details._fields)), allocators)
    full = Reading("7", subject, GIB, details, "total", "group", 4 * GIB, 2 * GIB, "probe", False, MIB, True)
    assert all(getattr(full, name) != default for name, default in Reading._field_defaults.items())
    assert None not in subject
    grown = details._replace(swap=99, allocators=(allocators[0]._replace(reserved=99), *allocators[1:]))
    readings = [full, full._replace(details=grown), full._replace(details=Details(kernel=-1)), Reading("7", subject, 1)]
    samples = [Sample(float(time), [reading]) for time, reading in enumerate(readings)]
    assert read(record(tmp_path / "run.jsonl", samples)) == samples


@pytest.mark.parametrize(
    "name", ["pod.jsonl.gz", "kept_loss.jsonl.gz", "oom-jax.jsonl.gz", "probe.jsonl", "blind.jsonl"]
)
def test_the_samples_of_a_released_recording_are_written_with_the_same_keys_and_values(tmp_path, name):
    released = (RELEASED / name).read_bytes()
    released = gzip.decompress(released) if name.endswith(".gz") else released
    _, *expected = map(json.loads, released.splitlines())
    _, *written = map(json.loads, record(tmp_path / "run.jsonl", read(released)).splitlines())
    assert [{key: line[key] for key in line if key != "full"} for line in written] == expected


def test_a_later_release_s_reason_and_details_do_not_stop_it(analyze):
    series = {"scope": "process", "resource": "host", "name": "job", "bytes": GIB, "huge_pages": 1, "mlx_allocated": 2}
    gap = {"source": "rocm", "reason": "too-hot", "severity": "failing", "message": "Hot.", "fix": "", "since": 1}
    lines = [
        {"format": "memslope-recording", "version": 1, "started": 0, "interval": 1, "sustain": 600},
        {"t": 0, "set": {"1": series}, "gaps": [gap]},
        *({"t": time, "set": {"1": {"huge_pages": time, "numa": [time]}}} for time in range(1, 30)),
    ]
    report = analyze("".join(json.dumps(line) + "\n" for line in lines))
    assert [gap["reason"] for gap in report["gaps"]] == ["too-hot"]
    assert the(report["series"], name="job")["bytes"] == GIB


def test_a_kill_at_any_byte_loses_only_the_sample_being_written(saved):
    for length in range(saved.index(b"\n"), len(saved)):
        whole = (saved[:length] + saved[length : length + 1] * (saved[length] == ord("\n"))).count(b"\n") - 1
        assert read(saved[:length]) == SAMPLES[:whole]


def test_a_copy_made_on_another_system_reads_the_same(saved):
    assert read(b"\xef\xbb\xbf" + saved.replace(b"\n", b"\r\n\r\n") + b"\0" * 100) == SAMPLES


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b'"version":1', b'"version":2', "format version is 2"),
        (b"memslope-recording", b"other", "not a recording"),
        (b'"sustain":600.0', b'"sustain":0', "header is damaged"),
    ],
    ids=range(3),
)
def test_a_wrong_header_is_named(saved, old, new, message):
    assert old in saved
    with pytest.raises(TraceError, match=message):
        read(saved.replace(old, new))


def test_a_full_disk_is_an_error_for_the_caller():
    with pytest.raises(OSError, match="No space"):
        Recorder("/dev/full", HEADER)


def test_a_stored_version_1_recording_still_opens():
    done = memslope("analyze", "--json", "--fail-on-leak", Path(__file__).parents[1] / "traces/recording-v1.jsonl")
    series = json.loads(done.stdout)["series"]
    assert done.returncode == 3
    assert the(series, name="train_leaky.py")["slope_bytes_per_second"] == pytest.approx(10 * MIB, rel=0.1)
    assert the(series, name="train_healthy.py")["verdict"] == "stable"


def test_analyze_prints_every_debug_record_and_only_when_asked(tmp_path):
    path, pids = tmp_path / "run.jsonl", range(1, 151)
    record(path, [Sample(10.0 * step, [process(pid, GIB) for pid in pids]) for step in range(30)])
    assert memslope("analyze", "--json", path).stderr == ""
    done = memslope("analyze", "--json", "--log-level", "debug", path)
    assert json.loads(done.stdout)["verdict"] == "stable"
    lines = done.stderr.splitlines()
    assert all(line.startswith("memslope: ") for line in lines)
    assert len({line.split(": ")[1] for line in lines if "blocked_by=" in line}) == len(pids)
