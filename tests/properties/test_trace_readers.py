"""What another tool wrote comes back. Anything else gives a report or a TraceError."""

import csv
import gzip
import json
from itertools import accumulate

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from memslope.importers.files import FileFormat, open_input, read_json
from memslope.importers.mprof import read_mprof
from memslope.importers.prometheus import matrix_of, parse_series
from memslope.importers.recording import Recorder, Recording, RecordingHeader
from memslope.importers.replay import replay_file
from memslope.importers.settings import AnalysisSettings
from memslope.importers.table.reader import read_table
from memslope.importers.trace import ReadOptions, TraceError
from memslope.importers.wandb import read_wandb_binary, read_wandb_lines, read_wandb_list
from memslope.model.samples import Sample
from memslope.reports.json_report import build_report
from tests.importers.test_tables import SPELLINGS
from tests.properties import writers
from tests.properties.damage import damaged, misshapen
from tests.properties.writers import MIB, as_json, as_lines
from tests.support.findings import process

START = 1_741_907_400
SERIES = st.lists(st.tuples(st.integers(1, 40_000), st.integers(1, 2**20)), min_size=3, max_size=12).map(
    lambda rows: [(START + t, size) for t, (_, size) in zip(accumulate(step for step, _ in rows), rows, strict=True)]
)
LEAK = [(START + 10 * row, 1024 + 90 * row) for row in range(24)]
READERS = {
    FileFormat.TABLE: lambda opened: read_table(opened.text(), ReadOptions()),
    FileFormat.MPROF: lambda opened: read_mprof(opened.text()),
    FileFormat.PROMETHEUS: lambda opened: parse_series(matrix_of(read_json(opened.text())), ReadOptions()),
    FileFormat.WANDB_LINES: lambda opened: read_wandb_lines(opened.text()),
    FileFormat.WANDB_LIST: lambda opened: read_wandb_list(opened.text()),
    FileFormat.WANDB_BINARY: lambda opened: read_wandb_binary(opened.binary),
}
WRITERS = {
    "table": writers.table,
    "nvidia-smi": writers.nvidia_smi,
    "process table": writers.process_table,
    "mprof": writers.mprof,
    "prometheus": lambda series: as_json(writers.prometheus_answer(series)),
    "wandb lines": lambda series: as_lines(writers.wandb_events(series)),
    "wandb list": lambda series: as_json(writers.wandb_events(series)),
    "wandb binary": lambda series: writers.leveldb_log(writers.wandb_records(series)),
}
DOCUMENTS = {
    "prometheus": (writers.prometheus_answer(LEAK[:4]), as_json),
    "wandb lines": (writers.wandb_events(LEAK[:3], gpu=True), as_lines),
    "wandb list": (writers.wandb_events(LEAK[:3], gpu=True), as_json),
    "recording": (writers.recording_lines(LEAK), as_lines),
}


def check_comes_back(saved, content, series):
    saved.write_bytes(content)
    with open_input(str(saved)) as opened:
        [trace] = READERS[opened.format](opened).traces
    assert [time - trace.times[0] for time in trace.times] == [time - series[0][0] for time, _ in series]
    assert list(trace.values) == [size * MIB for _, size in series]


def check_report_or_error(saved, content):
    saved.write_bytes(content)
    try:
        with open_input(str(saved)) as opened:
            report = build_report([("saved", replay_file(opened, AnalysisSettings(), ReadOptions()))])
    except TraceError as error:
        message = str(error)
    else:
        message = json.dumps(report, allow_nan=False)[:100]
    assert 0 < len(message) < 1000


@pytest.mark.parametrize("kind", WRITERS)
@settings(max_examples=30)
@given(series=SERIES, pack=st.sampled_from([bytes, gzip.compress]))
def test_a_series_comes_back(saved, kind, series, pack):
    check_comes_back(saved, pack(WRITERS[kind](series)), series)


@given(
    SERIES,
    st.sampled_from(",;\t"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from([None, "%Y-%m-%dT%H:%M:%SZ", "%d.%m.%Y %H:%M:%S", "%b %d, %Y %I:%M:%S %p"]),
    st.sampled_from([("{}", "rss (MiB)"), ("{} MiB", "memory"), ("{:.2f}", "used_mib")]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-be"]),
)
def test_a_table_comes_back_in_any_dialect(saved, series, delimiter, quoting, clock, column, encoding):
    content = writers.table(series, delimiter, quoting, clock, *column)
    check_comes_back(saved, content.decode().encode(encoding), series)


@settings(max_examples=30)
@given(SERIES)
def test_a_recording_that_was_written_by_its_description_comes_back(saved, series):
    saved.write_bytes(as_lines(writers.recording_lines(series)))
    with open_input(str(saved)) as opened:
        found = [(sample.time, sample.readings[1].bytes) for sample in Recording(opened.text()).samples()]
    assert found == [(time - series[0][0], size * MIB) for time, size in series]


@settings(max_examples=50)
@given(st.lists(st.dictionaries(st.integers(1, 3), st.tuples(st.integers(0, 2**60), st.none() | st.integers(0, 2)))))
def test_series_that_come_change_and_go_are_recorded_as_they_were(saved, moments):
    samples = [
        Sample(float(time), [process(pid, size, rank=rank) for pid, (size, rank) in moment.items()])
        for time, moment in enumerate(moments)
    ]
    saved.write_bytes(b"")
    recorder = Recorder(str(saved), RecordingHeader(START, 1, 60))
    for sample in samples:
        recorder.add(sample)
    recorder.close()
    with saved.open() as file:
        found = [(sample.time, sorted(sample.readings)) for sample in Recording(file).samples()]
    assert found == [(sample.time, sorted(sample.readings)) for sample in samples]


@pytest.mark.parametrize("kind", [*WRITERS, "recording"])
@settings(max_examples=60)
@given(data=st.data())
def test_damaged_bytes(saved, kind, data):
    content = WRITERS[kind](LEAK) if kind in WRITERS else as_lines(writers.recording_lines(LEAK))
    check_report_or_error(saved, data.draw(damaged(content)))


@settings(max_examples=300)
@given(st.sampled_from(list(SPELLINGS)), st.data())
def test_damaged_tables(saved, spelling, data):
    content = SPELLINGS[spelling]
    check_report_or_error(saved, data.draw(damaged(content[:900].encode() if isinstance(content, str) else content)))


@pytest.mark.parametrize("kind", DOCUMENTS)
@given(data=st.data())
def test_json_of_another_shape(saved, kind, data):
    document, write = DOCUMENTS[kind]
    check_report_or_error(saved, write(data.draw(misshapen(document))))


@given(st.data())
def test_wandb_records_that_are_damaged_under_a_good_checksum(saved, data):
    records = list(writers.wandb_records([(START, 7), (START + 1, 14)]))
    check_report_or_error(saved, writers.leveldb_log([records[0], data.draw(damaged(records[1]))]))


@given(st.sampled_from([b"", b"\x1f\x8b", b":W&B", b"\xff\xfe", b'{"metric":', b"MEM 1 1\n", b"s,B\n"]), st.binary())
def test_any_bytes(saved, start, rest):
    check_report_or_error(saved, start + rest)


@pytest.mark.parametrize(
    "content",
    [
        b"Date,0.5,1024\n457",
        as_lines(event | {"system.gpu.0.memoryAllocated": 1e-320} for event in writers.wandb_events(LEAK, gpu=True)),
        as_lines(writers.recording_lines(LEAK)).replace(b'allocated": 5', b'allocated": ' + b"9" * 400),
    ],
    ids=["only-a-header", "tiny-share", "huge-counter"],
)
def test_damage_that_chance_seldom_finds(saved, content):
    check_report_or_error(saved, content)


@given(st.sampled_from(["", "max", "mem", "gpu", "num", "rss", "tot", "used"]), SERIES)
@settings(max_examples=30)
def test_a_word_before_bytes_is_no_prefix(saved, word, series):
    content = writers.table([(time, size * MIB) for time, size in series], header=f"memory {word}bytes")
    check_comes_back(saved, content, series)
