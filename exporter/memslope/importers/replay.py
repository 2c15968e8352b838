"""From a saved file, or from series that another tool measured, to the findings of a finished run."""

from typing import NamedTuple

from memslope.analysis.analyzer import Analyzer
from memslope.analysis.causes.diagnosis import diagnose
from memslope.detector.detector import DEFAULT_SUSTAIN, Detector, Expectation
from memslope.detector.replay_buffer import ReplayBuffer, fitted_sustain
from memslope.importers.files import FileFormat, InputFile
from memslope.importers.mprof import read_mprof
from memslope.importers.prometheus import read_prometheus
from memslope.importers.recording import Recording
from memslope.importers.table.reader import read_table
from memslope.importers.trace import ImportedRun, ReadOptions, Trace, TraceError, quote_names
from memslope.importers.wandb import read_wandb_binary, read_wandb_lines, read_wandb_list
from memslope.model.findings import Finding, Findings, RunSummary
from memslope.model.samples import BYTES_PER_PERCENT, Basis, Reading, Resource, Sample, Scope

_AT_LIMIT = 0.9


class Terms(NamedTuple):
    """How to judge. None leaves it to the file, or to the default."""

    sustain: float | None = None
    limit: int | None = None
    expect_growth: int | None = None


def replay_file(opened: InputFile, terms: Terms, hints: ReadOptions) -> Findings:
    match opened.format:
        case FileFormat.RECORDING:
            return _replay_recording(Recording(opened.text()), terms)
        case FileFormat.REPORT:
            raise TraceError("it is a report, which has no samples. `memslope compare` reads reports")
        case FileFormat.PROMETHEUS:
            run = read_prometheus(opened.text(), hints)
        case FileFormat.WANDB_LINES:
            run = read_wandb_lines(opened.text())
        case FileFormat.WANDB_LIST:
            run = read_wandb_list(opened.text())
        case FileFormat.WANDB_BINARY:
            run = read_wandb_binary(opened.binary)
        case FileFormat.MPROF:
            run = read_mprof(opened.text())
        case FileFormat.TABLE:
            run = read_table(opened.text(), hints)
    return replay_run(run, terms)


def replay_run(run: ImportedRun, terms: Terms) -> Findings:
    traces, notes = [trace for trace in run.traces if trace.values], list(run.notes)
    if not traces:
        raise TraceError("it has no samples")
    if unfolded := [trace.subject.name for trace in traces if trace.splice_restarts()]:
        notes.append(
            f"the time of {quote_names(unfolded)} goes back, as after a restart or a change of the clock, and is taken "
            "to go on. If the rows from there are another series, name their column with --series-column"
        )
    if conflicts := sum(trace.sort_by_time() for trace in traces):
        notes.append(
            f"{conflicts:,} rows have the time of another but not its value, and the largest is kept. "
            "If they are different series, name their column with --series-column"
        )
    if idle := [trace.subject.name for trace in traces if trace.drop_idle_end()]:
        notes.append(f"{quote_names(idle)}: the samples after memory was freed are taken to be after the job's end")
    start = min(trace.times[0] for trace in traces)
    length = max(trace.times[-1] for trace in traces) - start
    sustain = terms.sustain or DEFAULT_SUSTAIN
    findings = [_judge(str(number), trace, start, length, terms) for number, trace in enumerate(traces)]
    # Another tool's series have no parts, so each is taken alone.
    findings = [diagnose([finding], length, fitted_sustain(sustain, length))[0] for finding in findings]
    return Findings(length, findings, sustain=fitted_sustain(sustain, length), notes=tuple(notes))


def _judge(key: str, trace: Trace, start: float, length: float, terms: Terms) -> Finding:
    # A series that got to its limit probably ended there, as a run of its own.
    if trace.limit and max(trace.values) > _AT_LIMIT * trace.limit:
        length = trace.times[-1] - trace.times[0]
    sustain = max(fitted_sustain(terms.sustain or DEFAULT_SUSTAIN, length), 1e-6)
    scale, limit = (BYTES_PER_PERCENT, 100 * BYTES_PER_PERCENT) if trace.percent else (1, terms.limit or trace.limit)
    expected = Expectation(growth=0 if trace.percent else terms.expect_growth or 0)
    trend, tape = Detector(sustain, expected), ReplayBuffer(sustain, expected)
    for time, value in zip(trace.times, trace.values, strict=True):
        time, value = time - start, value * scale
        tape.add(time, value, limit, trend.add(time, value))
    time, value, _, assessment = tape.last_moment()
    # A leak that ran into its limit and was then released has killed the job, whatever a restart did afterwards.
    leak = tape.longest_leak
    if leak and leak.released and limit and leak.last.value > _AT_LIMIT * limit and not assessment.peaks:
        (time, value, _, assessment), leak = leak.last, None
    reading = Reading(
        key, trace.subject, round(value), limit=limit, basis=Basis.PERCENT if trace.percent else Basis.FILE
    )
    forecast = assessment.forecast(limit, time, value) if limit else None
    return Finding(reading, assessment, limit, forecast, RunSummary(tape.downsampled, time, limit, leak))


def _replay_recording(recording: Recording, terms: Terms) -> Findings:
    header = recording.header
    expected = terms.expect_growth or round(header.expect_growth)
    analyzer = Analyzer(terms.sustain or header.sustain, expected_growth=expected, will_finish=True)
    for sample in recording.samples():
        analyzer.feed(_with_limit(sample, terms.limit) if terms.limit else sample)
    return analyzer.finish()._replace(notes=("its last line was cut off, and is left out",) * recording.truncated)


def _with_limit(sample: Sample, limit: int) -> Sample:
    readings = [
        reading._replace(limit=limit, occupied=reading.bytes - reading.doubtful)
        if reading.subject.matches(Scope.CONTAINER, Resource.HOST)
        else reading
        for reading in sample.readings
    ]
    return sample._replace(readings=readings)
