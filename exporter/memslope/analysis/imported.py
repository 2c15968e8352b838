"""Analyses series that another tool measured. How they relate to each other is unknown, so each is taken alone."""

import logging
from collections.abc import Sequence
from itertools import pairwise
from math import inf
from statistics import median
from typing import NamedTuple

from memslope.analysis.causes.diagnosis import diagnose
from memslope.analysis.outlook import Outlook
from memslope.analysis.overrides import AT_LIMIT_SHARE, fatal_leak
from memslope.analysis.risk import RiskTracker
from memslope.analysis.series import final_finding, log_verdict
from memslope.analysis.stored_diagnoses import StoredDiagnosis, with_stored_diagnosis
from memslope.detector.detector import Detector, Expectation
from memslope.detector.replay_buffer import ReplayBuffer, fitted_sustain
from memslope.model.findings import Finding, Findings
from memslope.model.samples import BYTES_PER_PERCENT, Basis, Progress, Reading, Schedule, Subject

_TIMELESS_SUSTAINS, _MIN_ROWS_PER_SUSTAIN = 12, 12  # A table of steps lasts this many sustains, if it has the rows.

log = logging.getLogger(__name__)


class ImportedSeries(NamedTuple):
    """A whole series, with at least one sample and in order of time."""

    subject: Subject
    times: Sequence[float]
    values: Sequence[float]
    percent: bool  # The values are percentages, not bytes.
    limit: int | None  # As the file gives it.
    steps: Sequence[float] | None = None  # The training step of each sample.
    diagnoses: Sequence[StoredDiagnosis] = ()  # What an agent said of it while it ran.
    peak: int | None = None  # Its highest size between samples too, if an agent told it.


class ImportSettings(NamedTuple):
    """How to analyze imported series."""

    sustain: float
    limit: int | None  # It replaces the file's.
    expected_growth: int
    schedule: Schedule
    timeless: bool = False  # The times are steps.


def analyze_imported(run: Sequence[ImportedSeries], settings: ImportSettings) -> Findings:
    """The findings of a finished run, one for each series and in their order."""
    first, last = min(series.times[0] for series in run), max(series.times[-1] for series in run)
    start = 0.0 if settings.timeless else first  # Steps keep their numbers.
    if settings.timeless:
        settings = settings._replace(sustain=_sustain_in_steps(run, last - first))
    findings, sustain, end = [], fitted_sustain(settings.sustain, last - first), last - start
    for number, series in enumerate(run):
        reading = Reading(
            str(number), series.subject, 0, limit=settings.limit or series.limit or None, basis=Basis.FILE
        )
        if series.percent:
            reading = reading._replace(limit=100 * BYTES_PER_PERCENT, basis=Basis.PERCENT)
        # A series that got to its limit probably ended there, as a run of its own.
        hit_limit = series.limit and max(series.values) > AT_LIMIT_SHARE * series.limit
        own_sustain = fitted_sustain(settings.sustain, series.times[-1] - series.times[0]) if hit_limit else sustain
        alone = [_assess(series, reading, start, max(own_sustain, 1e-6), settings)]
        diagnose(alone, end, sustain)
        log_verdict(log, reading, alone[0].assessment)
        findings.append(with_stored_diagnosis(alone[0], series.diagnoses, start))
    progress = max((finding.progress for finding in findings if finding.progress), key=lambda p: p.step, default=None)
    return Findings(end, findings, sustain=sustain, progress=progress)


def _sustain_in_steps(run: Sequence[ImportedSeries], length: float) -> float:
    spacing = median((series.times[-1] - series.times[0]) / len(series.times) for series in run)
    return max(length / _TIMELESS_SUSTAINS, _MIN_ROWS_PER_SUSTAIN * spacing, 1e-6)


def _begins_again(steps: Sequence[float]) -> bool:
    """Whether the steps count within each epoch, and so say nothing of the run. A resumed run goes back less far."""
    return any(later < earlier / 2 for earlier, later in pairwise(steps))


def _assess(
    series: ImportedSeries, reading: Reading, start: float, sustain: float, settings: ImportSettings
) -> Finding:
    """`sustain` is the one that fits the run's length."""
    scale, expected = 1, Expectation(growth=settings.expected_growth)
    if series.percent:
        scale, expected = BYTES_PER_PERCENT, Expectation()
    detector, buffer, limit = Detector(sustain, expected), ReplayBuffer(sustain, expected), reading.limit
    # An agent would not have known how long the run was to be, so pages follow a detector with the whole sustain.
    live = detector if sustain == settings.sustain else Detector(settings.sustain, expected)
    outlook = Outlook(settings.schedule)
    risk, grew = RiskTracker(live, outlook, timeless=settings.timeless), False
    steps = series.steps if series.steps and not _begins_again(series.steps) else None
    for position, (time, value) in enumerate(zip(series.times, series.values, strict=True)):
        time, value = time - start, value * scale
        buffer.add(time, value, limit, detector.add(time, value))
        if steps:
            outlook.add_progress(time, Progress(int(steps[position])))
        grows = (live.assessment if live is detector else live.add(time, value)).onset is not None
        if grows or grew:
            risk.update(time, value, limit, limit)
        grew = grows
    # The sustain fits the run already, and an endless run keeps it as it is.
    finding = final_finding(reading, limit, buffer, buffer.finish(inf), risk)
    if leak := fatal_leak(finding):
        buffer.longest_leak = None
        finding = final_finding(reading, limit, buffer, leak.last, risk)
    peak = None if series.percent else max(series.peak or 0, round(max(series.values)))
    return finding._replace(timeless=settings.timeless, peak=peak)
