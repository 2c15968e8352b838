"""Analyses series that another tool measured. How they relate to each other is unknown, so each is taken alone."""

import logging
from collections.abc import Sequence
from math import inf
from typing import NamedTuple

from memslope.analysis.causes.diagnosis import diagnose
from memslope.analysis.overrides import AT_LIMIT_SHARE, rewind_to_fatal_leak
from memslope.analysis.series import final_finding, log_verdict
from memslope.detector.detector import Detector, Expectation
from memslope.detector.replay_buffer import ReplayBuffer, fitted_sustain
from memslope.model.findings import Finding, Findings
from memslope.model.samples import BYTES_PER_PERCENT, Basis, Reading, Subject

log = logging.getLogger(__name__)


class ImportedSeries(NamedTuple):
    """A whole series, with at least one sample and in order of time."""

    subject: Subject
    times: Sequence[float]
    values: Sequence[float]
    percent: bool  # The values are percentages, not bytes.
    limit: int | None  # As the file gives it.


def analyze_imported(run: Sequence[ImportedSeries], sustain: float, limit: int | None, expected: int) -> Findings:
    """The findings of a finished run. `limit` replaces the file's, and `expected` is growth that is no leak."""
    start = min(series.times[0] for series in run)
    length = max(series.times[-1] for series in run) - start
    findings = []
    for number, series in enumerate(run):
        reading = Reading(str(number), series.subject, 0, limit=limit or series.limit or None, basis=Basis.FILE)
        if series.percent:
            reading = reading._replace(limit=100 * BYTES_PER_PERCENT, basis=Basis.PERCENT)
        # A series that got to its limit probably ended there, as a run of its own.
        hit_limit = series.limit and max(series.values) > AT_LIMIT_SHARE * series.limit
        own_sustain = fitted_sustain(sustain, series.times[-1] - series.times[0] if hit_limit else length)
        alone = [_assess(series, reading, start, max(own_sustain, 1e-6), expected)]
        diagnose(alone, length, fitted_sustain(sustain, length))
        log_verdict(log, reading, alone[0].assessment)
        findings += alone
    return Findings(length, findings, sustain=fitted_sustain(sustain, length))


def _assess(series: ImportedSeries, reading: Reading, start: float, sustain: float, expected_growth: int) -> Finding:
    scale, expected = (BYTES_PER_PERCENT, Expectation()) if series.percent else (1, Expectation(growth=expected_growth))
    detector, buffer = Detector(sustain, expected), ReplayBuffer(sustain, expected)
    for time, value in zip(series.times, series.values, strict=True):
        time, value = time - start, value * scale
        buffer.add(time, value, reading.limit, detector.add(time, value))
    # The sustain fits the run already, and an endless run keeps it as it is.
    finding, _ = final_finding(reading, reading.limit, buffer, inf)
    return rewind_to_fatal_leak(finding)
