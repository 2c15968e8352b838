"""Feeds a recording's samples to analysis, as a finished run."""

from memslope.analysis.analyzer import Analyzer
from memslope.importers.files import InputFile
from memslope.importers.recording import Recording
from memslope.importers.settings import AnalysisSettings
from memslope.model.findings import Findings
from memslope.model.samples import Reading, Resource, Scope


def replay_recording(opened: InputFile, analysis: AnalysisSettings) -> Findings:
    recording = Recording(opened.text())
    header = recording.header
    expected = analysis.expect_growth or round(header.expect_growth)
    analyzer = Analyzer(analysis.sustain or header.sustain, expected_growth=expected, will_finish=True)
    for sample in recording.samples():
        if analysis.limit:
            sample = sample._replace(readings=[_with_limit(reading, analysis.limit) for reading in sample.readings])
        if analysis.warmup is not None or analysis.deadline:
            sample = sample._replace(schedule=analysis.schedule(sample.schedule))
        analyzer.feed(sample)
    notes = ("its last line was cut off, and is left out",) if recording.truncated else ()
    return analyzer.finish()._replace(notes=notes)


def _with_limit(reading: Reading, limit: int) -> Reading:
    """If it is a container's host memory, the reading as if the container had this limit all to itself."""
    is_total = reading.subject.matches(Scope.CONTAINER, Resource.HOST)
    return reading._replace(limit=limit, occupied=reading.bytes - reading.doubtful) if is_total else reading
