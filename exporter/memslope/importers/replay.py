"""Picks the reader for a saved file, and hands what it reads to analysis as a finished run."""

from collections.abc import Sequence
from itertools import chain, islice

from memslope.analysis.imported import ImportedSeries, ImportSettings, analyze_imported
from memslope.analysis.stored_deaths import with_history
from memslope.detector.detector import DEFAULT_SUSTAIN
from memslope.importers.files import FileFormat, InputFile, read_json, read_lines
from memslope.importers.mprof import read_mprof
from memslope.importers.prometheus import matrix_of, parse_series
from memslope.importers.prometheus_diagnoses import notes_on_ended_growth
from memslope.importers.recording_replay import replay_recording
from memslope.importers.settings import AnalysisSettings
from memslope.importers.table.reader import read_table
from memslope.importers.tools.registry import find_tool_reader
from memslope.importers.trace import ImportedRun, ReadOptions, TraceError, describe_brief, quote_names
from memslope.importers.wandb import read_wandb_binary, read_wandb_lines, read_wandb_list
from memslope.model.findings import Findings
from memslope.model.history import JobHistory
from memslope.model.issues import Reason, Severity, Source, SourceIssue
from memslope.model.samples import Schedule

_MIN_SAMPLES = 6  # The detector gives no verdict on fewer.
_HEAD_LINES = 200  # A tool's header is looked for in this many lines.


def replay_file(opened: InputFile, analysis: AnalysisSettings, options: ReadOptions) -> Findings:
    """The findings for a file in any known format."""
    match opened.format:
        case FileFormat.RECORDING:
            return replay_recording(opened, analysis)._replace(unused_options=options.given())
        case FileFormat.REPORT:
            raise TraceError("it is a report, which has no samples. `memslope compare` reads reports")
        case FileFormat.PROMETHEUS:
            run = parse_series(matrix_of(read_json(opened.text())), options)
        case FileFormat.WANDB_LINES:
            run = read_wandb_lines(opened.text())
        case FileFormat.WANDB_LIST:
            run = read_wandb_list(opened.text())
        case FileFormat.WANDB_BINARY:
            run = read_wandb_binary(opened.binary)
        case FileFormat.MPROF:
            run = read_mprof(opened.text())
        case FileFormat.TABLE:
            run = _read_text(opened, options)
    findings = replay_run(run._replace(notes=[*opened.notes, *run.notes]), analysis, options)
    return findings._replace(issues=(*findings.issues, *opened.issues))


def _read_text(opened: InputFile, options: ReadOptions) -> ImportedRun:
    """Read a known tool's log with its own reader, and anything else as a table."""
    lines = read_lines(opened.text())
    head = list(islice(lines, _HEAD_LINES))
    run = (find_tool_reader(head) or read_table)(chain(head, lines), options)
    # Pods that each die within a few samples must not leave the verdict to a small one beside them.
    largest = max(run.traces, key=lambda trace: max(trace.values, default=0), default=None)
    if largest and len(largest.values) < _MIN_SAMPLES <= max(len(trace.values) for trace in run.traces):
        brief = describe_brief(largest.subject.name, len(largest.values))
        return run._replace(unread=[*run.unread, brief])
    return run


def replay_run(run: ImportedRun, analysis: AnalysisSettings, options: ReadOptions) -> Findings:
    """The findings for another tool's series, with a note for each repair that their rows needed."""
    traces, notes = [trace for trace in run.traces if trace.values], list(run.notes)
    if not traces:
        raise TraceError("it has no samples")
    if run.timeless and (analysis.sustain or analysis.warmup or analysis.deadline):
        raise TraceError(
            "it has steps but no times, which --sustain, --warmup and --deadline need. Give --interval too"
        )
    if spliced := [trace.subject.name for trace in traces if trace.splice_restarts()]:
        notes.append(
            f"the time of {quote_names(spliced)} goes back, as after a restart or a change of the clock, and is taken "
            "to go on. If the rows from there are another series, name their column with --series-column"
        )
    if conflicts := sum(trace.sort_by_time() for trace in traces):
        notes.append(
            f"{conflicts:,} rows have the time of another but not its value, and the largest is kept. "
            "If they are different series, name their column with --series-column"
        )
    if idle := [trace.subject.name for trace in traces if trace.drop_idle_end()]:
        notes.append(f"{quote_names(idle)}: the samples after memory was freed are taken to be after the job's end")
    series = [
        ImportedSeries(
            t.subject, t.times, t.values, t.percent, t.limit, t.times if run.timeless else t.steps, t.diagnoses, t.peak
        )
        for t in traces
    ]
    sustain, expected = analysis.sustain or DEFAULT_SUSTAIN, analysis.expect_growth or 0
    settings = ImportSettings(sustain, analysis.limit, expected, analysis.schedule(Schedule()), run.timeless)
    findings = analyze_imported(series, settings)
    unused = options.given() - run.obeyed
    sizes = {name for name in ("limit", "expect_growth") if getattr(analysis, name)}
    percentages = [trace.subject.name for trace in traces if trace.percent]
    if len(percentages) == len(traces):
        unused |= sizes
    elif sizes and percentages:
        notes.append(f"--limit and --expect-growth do not apply to {quote_names(percentages)}, which is in percent")
    return findings._replace(
        notes=(*notes, *notes_on_ended_growth(traces, findings.shown)),
        issues=(_not_analyzed(run, options),) if run.left_out or run.unread else (),
        unused_options=unused,
    )


def _not_analyzed(run: ImportedRun, options: ReadOptions) -> SourceIssue:
    """The user who picks columns is told what else there was. Otherwise the run cannot be called stable."""
    things = [quote_names(list(run.left_out), 3)] * bool(run.left_out) + list(run.unread)
    verb = "was" if len(run.left_out) == 1 and not run.unread else "were"
    message = f"{' and '.join(things)} may be memory, and {verb} left out."
    if options.column and not run.unread:
        return SourceIssue(Source.FILE, Reason.NOT_ANALYZED, Severity.LIMITED, message)
    fix = "Say what to analyze with --column, and give --unit for bare numbers."
    if run.unread:
        fix = "Log each source to a file of its own, and often enough for six samples of each series."
    return SourceIssue(Source.FILE, Reason.NOT_ANALYZED, Severity.FAILING, message, fix)


def replay_stored_run(
    run: ImportedRun, jobs: Sequence[JobHistory], analysis: AnalysisSettings, options: ReadOptions
) -> Findings:
    """The findings for a run from Prometheus, with the deaths and the suggested limit from its jobs' history."""
    if not run.traces:
        return with_history(Findings(notes=tuple(run.notes)), jobs, None)
    findings = replay_run(run, analysis, options)
    return with_history(findings, jobs, min(trace.times[0] for trace in run.traces if trace.values))
