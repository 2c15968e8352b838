import io
import json
from pathlib import Path

import pytest

from memslope.importers.recording import Recorder, Recording, RecordingHeader
from memslope.importers.trace import TraceError
from memslope.model.issues import Severity, SourceIssue
from memslope.model.samples import Sample
from tests.support.findings import GIB, MIB, device, figures, group, process, total, worker
from tests.support.live import memslope, the

HEADER = RecordingHeader(1_700_000_000.0, 1.0, 600.0)
SAMPLES = [
    Sample(0.0, [total(GIB), process(1, GIB, name='é "x"', rank=0)._replace(details=figures(descriptors=4))]),
    Sample(1.0, [total(GIB, limit=None), process(1, GIB + MIB), group(0), worker(2, MIB)]),
    Sample(
        2.0,
        [total(GIB), group(0), device(GIB, own=False)],
        (SourceIssue("nvml", "hang", Severity.FAILING, "Hung.", "Fix."),),
    ),
    Sample(3.0, []),
]


@pytest.fixture
def saved(tmp_path):
    recorder = Recorder(str(tmp_path / "run.jsonl"), HEADER)
    for sample in SAMPLES:
        recorder.add(sample)
    return (tmp_path / "run.jsonl").read_bytes()


def read(data):
    return list(Recording(io.TextIOWrapper(io.BytesIO(data), "utf-8-sig")).samples())


def test_samples_come_back_as_they_went_in(saved):
    assert (Recording(io.StringIO(saved.decode())).header, read(saved)) == (HEADER, SAMPLES)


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
        (b'{"t":1.0', b'{"t:1.0', "line 3 is damaged"),
        (b'{"t":1.0', b'{"t":0.0', "line 3 is damaged: its time"),
        (b'{"t":1.0', b'{"t":NaN', "line 3 is damaged: 'nan' is not"),
        (b'"bytes":1074790400', b'"bytes":"many"', "line 3 is damaged: 'many' is not"),
        (b'{"t":1.0', b" " * 2**24 + b'{"t":1.0', "line 3 is longer than 16 MiB"),
    ],
    ids=range(8),
)
def test_damage_is_named(saved, old, new, message):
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
