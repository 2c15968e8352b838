"""Feeds a recording's samples to analysis, as a finished run."""

from collections.abc import Iterator

from memslope.analysis.analyzer import Analyzer
from memslope.importers.files import InputFile, unread_part
from memslope.importers.recording import Recording
from memslope.importers.recording_damage import Damage
from memslope.importers.settings import AnalysisSettings
from memslope.importers.trace import TraceError
from memslope.model.findings import Findings
from memslope.model.issues import Reason, SourceIssue
from memslope.model.samples import Reading, Resource, Scope
from memslope.units import format_duration

_MAX_LOST_SHARE = 0.25
_THINNED = "its older samples were thinned to keep it within --record-limit, so times in that part are less exact"


def replay_recording(opened: InputFile, analysis: AnalysisSettings) -> Findings:
    recording = Recording(opened.text(), needs_header=False)
    header = recording.header
    expected = analysis.expect_growth or round(header.expect_growth)
    sustain = analysis.sustain or header.sustain
    analyzer = Analyzer(sustain, expected_growth=expected, will_finish=True)
    if header.thinned:
        analyzer.note_thinning()
    has_samples = False
    for sample in recording.samples():
        if analysis.limit:
            sample = sample._replace(readings=[_with_limit(reading, analysis.limit) for reading in sample.readings])
        if analysis.warmup is not None or analysis.deadline:
            sample = sample._replace(schedule=analysis.schedule(sample.schedule))
        analyzer.feed(sample)
        has_samples = True
    damage, findings = recording.damage, analyzer.finish()
    if not has_samples and (damage.header_is_lost or damage.lost_lines):
        raise TraceError("it is damaged, and none of its samples can be read")
    notes = (*opened.notes, *_notes(damage, sustain), *([_THINNED] if header.thinned else []))
    issues = (*findings.issues, *opened.issues, *_issues(damage))
    # The gap of a recording that stopped at its limit is in one sample, but stands for all that are missing.
    seconds = {key: length for key, length in findings.issue_seconds.items() if key[1] != Reason.NOT_ANALYZED}
    return findings._replace(notes=notes, issues=issues, issue_seconds=seconds)


def _notes(damage: Damage, sustain: float) -> Iterator[str]:
    if damage.header_is_lost:
        assumed = f"the sustain is taken to be {format_duration(sustain)}"
        yield f"its header is damaged or missing, so {assumed}. Give the run's --sustain and --expect-growth, if any"
    if damage.lost_lines:
        yield f"{damage.describe_lost_lines()}, and what cannot be read there is left out"
    if damage.unnamed_series:
        yield f"the names and limits of {damage.unnamed_series:,} series were in a line that is lost"
    if damage.is_cut_off:
        yield "its last line was cut off, and is left out. If a full disk or a copy cut it, the run's end is missing"
    if damage.final_zeros:
        yield "it ends in zeros, as after a power loss, so its last samples may be missing"


def _issues(damage: Damage) -> Iterator[SourceIssue]:
    """Damage that could hide a leak."""
    if damage.lost_share > _MAX_LOST_SHARE:
        yield unread_part(f"{damage.lost_share:.0%} of the recording is damaged.")
    elif damage.unread_series:
        yield unread_part(f"{damage.unread_series:,} of the recording's series began in a line that is lost.")


def _with_limit(reading: Reading, limit: int) -> Reading:
    """If it is a container's host memory, the reading as if the container had this limit all to itself."""
    is_total = reading.subject.matches(Scope.CONTAINER, Resource.HOST)
    return reading._replace(limit=limit, occupied=reading.bytes - reading.doubtful) if is_total else reading
