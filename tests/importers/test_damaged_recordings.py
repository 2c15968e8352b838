"""A damaged line or a cut gzip costs only what is damaged, with a note."""

import gzip
import io
import json
import re

import pytest

from memslope.importers.files import open_input
from memslope.importers.recording import Recorder, Recording, RecordingHeader
from memslope.importers.trace import TraceError
from memslope.model.samples import Progress, Sample
from tests.support.findings import GIB, MIB, device, process, total
from tests.support.live import the

COUNT = 120


def trainer(time, rate):
    return process(7, GIB + rate * time + time % 2 * 4096)._replace(key="7.100", part_of="host/")


def run(rate, count=COUNT):
    """A process comes at 50 s and goes at 70 s, and the limit and the progress change once."""
    return [
        Sample(
            float(time),
            [
                total(2 * GIB + rate * time + time % 2 * 4096, limit=(16 if time < 60 else 32) * GIB)._replace(
                    key="host/"
                ),
                trainer(time, rate),
                *([process(8, GIB + time % 3 * 4096, name="eval.py")._replace(key="8.100")] if 50 <= time < 70 else []),
            ],
            progress=Progress(1 if time < 60 else 2),
        )
        for time in range(count)
    ]


def record(path, samples):
    """The lines of a recording. The sample at `t` seconds is at the index t + 1, and in line t + 2."""
    recorder = Recorder(str(path), RecordingHeader(0, 1, 30))
    for sample in samples:
        recorder.add(sample)
    recorder.close()
    return path.read_bytes().splitlines(keepends=True)


@pytest.fixture(scope="module")
def leak(tmp_path_factory):
    return record(tmp_path_factory.mktemp("leak") / "run.jsonl", run(MIB))


@pytest.fixture(scope="module")
def flat(tmp_path_factory):
    return record(tmp_path_factory.mktemp("flat") / "run.jsonl", run(0))


def as_released(lines):
    """Release 0.1.0 wrote no sample in full."""
    return [re.sub(rb',"full":.*\}\n', b"}\n", line) for line in lines]


def changed(lines, changes):
    return b"".join(changes[number](line) if number in changes else line for number, line in enumerate(lines, 1))


def read(data):
    recording = Recording(io.TextIOWrapper(io.BytesIO(data), "utf-8", errors="replace"))
    return list(recording.samples()), recording.damage


def notes(report):
    return " ".join(note["message"] for note in report["notes"])


def garbage(line):
    return b"\x9c\xfe garbage\n"


def with_time(text):
    return lambda line: re.sub(rb'"t":[\d.]+', b'"t":' + text, line)


DAMAGE = {
    "garbage": garbage,
    "zeros": lambda line: bytes(len(line) - 1) + b"\n",
    "zeros up to the next": lambda line: bytes(len(line)),
    "half glued to the next": lambda line: line[: len(line) // 2],
    "another kind of JSON": lambda line: b"[1, 2]\n",
    "deep JSON": lambda line: b'{"t":' + b"[" * 100_000 + b"\n",
    "a wrong type": lambda line: re.sub(rb'"set":.*\}', b'"set":7}', line),
    "no time": with_time(b"NaN"),
    "a time in words": with_time(b'"noon"'),
    "an early time": with_time(b"3.0"),
    "a late time": with_time(b"9000.0"),
    "an absurd time": with_time(b"1e300"),
    "too long": lambda line: b"x" * (2**24 + 1) + line[20:],
}


@pytest.mark.parametrize("kind", DAMAGE)
def test_a_damaged_line_costs_its_own_sample(leak, kind):
    samples, damage = read(changed(as_released(leak), {22: DAMAGE[kind]}))
    assert samples == [sample for sample in run(MIB) if sample.time != 20]
    assert damage.describe_lost_lines() == "line 22 is damaged"


def test_damage_in_several_places_is_listed(leak, analyze):
    late = with_time(b"9000.0")
    report = analyze(changed(leak, {12: garbage, 20: late, 21: late, 22: garbage, 121: with_time(b"1e9")}))
    assert "lines 12, 20 to 22 and 121 are damaged" in notes(report)
    assert the(report["series"], pid=7)["slope_bytes_per_second"] == pytest.approx(MIB, rel=0.01)


def test_a_lost_line_end_loses_nothing(leak):
    samples, damage = read(changed(leak, {22: bytes.rstrip}))
    assert (samples, damage.lost_lines) == (run(MIB), 0)


def test_a_size_that_is_no_number_costs_only_its_series(leak):
    samples, damage = read(changed(leak, {22: lambda line: re.sub(rb'"bytes":\d+', b'"bytes":"x"', line, count=1)}))
    assert ([reading.stale for reading in samples[20].readings], damage.lost_lines) == ([True, False], 1)
    assert samples[21:] == run(MIB)[21:]


@pytest.mark.parametrize("loss", [garbage, lambda line: b""], ids=["damaged", "deleted"])
@pytest.mark.parametrize("time", [0, 50, 70])
def test_what_a_lost_line_began_or_ended_is_recovered(tmp_path, loss, time):
    longer = run(MIB, 300)
    samples, damage = read(changed(record(tmp_path / "run.jsonl", longer), {time + 2: loss}))
    assert (samples[-1], damage.unnamed_series) == (longer[-1], 0)
    assert time or samples == longer[1:]


def test_a_process_whose_end_is_lost_is_not_judged_after_it(leak):
    samples, _ = read(changed(as_released(leak), {72: garbage}))
    assert {reading.stale for sample in samples[70:] for reading in sample.readings if reading.key == "8.100"} == {True}


def test_a_released_recording_without_its_first_sample_still_shows_the_leak(leak, analyze):
    report = analyze(changed(as_released(leak), {2: garbage}))
    assert the(report["series"], pid=7, verdict="leaking")["bytes"] == trainer(COUNT - 1, MIB).bytes
    assert "names and limits of 2 series" in notes(report)


def test_a_series_that_cannot_be_recovered_rules_out_stable(tmp_path, analyze):
    samples = [s._replace(readings=[*s.readings, device(GIB + s.time * MIB, own=True)]) for s in run(0)]
    report = analyze(changed(as_released(record(tmp_path / "run.jsonl", samples)), {2: garbage}))
    assert (report["verdict"], the(report["gaps"], source="file")["reason"]) == ("unknown", "not-analyzed")


@pytest.mark.parametrize(("lost", "verdict"), [(range(40, 45), "stable"), (range(40, 110), "unknown")])
def test_much_damage_rules_out_stable(flat, analyze, lost, verdict):
    assert analyze(changed(flat, dict.fromkeys(lost, lambda line: b"x\n")))["verdict"] == verdict


@pytest.mark.parametrize(
    "loss", [garbage, DAMAGE["zeros up to the next"], lambda line: b"", lambda line: line[:60], lambda line: b"{}\n"]
)
def test_a_lost_header_costs_the_settings(leak, analyze, loss):
    report = analyze(changed(leak, {1: loss}))
    assert the(report["series"], name="train.py")["verdict"] == "leaking"
    assert "header is damaged or missing, so the sustain is taken to be 10 min" in notes(report)


def test_a_damaged_header_keeps_its_other_settings(leak, analyze):
    report = analyze(changed(leak, {1: lambda line: line.replace(b'"started":0', b'"started":null')}))
    assert "the sustain is taken to be 30 s" in notes(report)


def test_text_before_the_header_costs_nothing(leak):
    assert read(b"Epoch 1\n" + b"".join(leak))[0] == run(MIB)


@pytest.mark.parametrize(("share", "verdict"), [(0.1, "stable"), (2, "unknown")])
def test_zeros_at_the_end_may_stand_for_samples(flat, analyze, share, verdict):
    data = b"".join(flat)
    report = analyze(data + bytes(round(share * len(data))))
    assert (report["verdict"], "ends in zeros" in notes(report)) == (verdict, True)


def test_joined_recordings_are_refused(leak):
    other = json.dumps(json.loads(leak[0]) | {"started": 5}).encode() + b"\n"
    with pytest.raises(TraceError, match=f"another recording begins at line {COUNT + 2}"):
        read(b"".join([*leak, other, *leak[1:]]))


def test_a_cut_gzip_of_a_recording(leak, analyze):
    report = analyze(gzip.compress(b"".join(leak))[:-200])
    assert (report["verdict"], notes(report)) == ("leaking", "it is compressed and cut off, and is read up to the cut")


def test_a_gzip_with_a_wrong_checksum_is_not_stable(flat, analyze):
    packed = gzip.compress(b"".join(flat), compresslevel=0)
    report = analyze(packed.replace(b"1073745920", b"1073745921", 1))
    assert (report["verdict"], the(report["series"], pid=7)["verdict"]) == ("unknown", "stable")


@pytest.mark.parametrize("codec", ["utf-8", "utf-16-le", "utf-16-be", "utf-32"])
def test_a_cut_gzip_gives_whole_lines(tmp_path, codec):
    text = "seconds,MiB\n" + "".join(f"{time},1024\n" for time in range(100))
    for cut in range(9, 17):
        (tmp_path / "cut.gz").write_bytes(gzip.compress(text.encode(codec), compresslevel=0)[:-cut])
        with open_input(str(tmp_path / "cut.gz")) as opened:
            assert opened.text().read().rstrip("\n") in (text.removesuffix("\n99,1024\n"), text.rstrip("\n"))
            assert opened.notes
