"""The JSON report, for files and for /report. docs/formats.md describes it."""

import json
from collections.abc import Sequence
from typing import Any

from memslope.analysis.descriptors import descriptor_key
from memslope.detector.assessment import Assessment, Verdict, worst
from memslope.model.findings import RISK_RANK, Diagnosis, Finding, Findings, Risk, RunProgress
from memslope.model.samples import BYTES_PER_DESCRIPTOR, BYTES_PER_PERCENT, Basis, Details, Resource, Scope
from memslope.reports.diagnosis import likely_tests, next_step
from memslope.reports.json_deaths import describe_death
from memslope.reports.limit_phrases import limit_fields
from memslope.reports.ordering import worst_first
from memslope.reports.phrases import former_leak, issue_message
from memslope.reports.risk_phrases import evidence

SCHEMA = 1

Runs = Sequence[tuple[str | None, Findings]]  # Each with the file or pod that it comes from, or None.


def build_report(runs: Runs) -> dict[str, Any]:
    """The report as JSON data. `devices` has the series whose growth could be another job's."""
    shown = [(f, _describe(f, source, findings)) for source, findings in runs for f in _listed(findings)]
    progress = runs[0][1].progress if len(runs) == 1 else None
    suggestions = (findings.suggested_limit for _, findings in runs if findings.suggested_limit)
    issues = (issue._replace(message=issue_message(issue, run)) for _, run in runs for issue in run.issues)
    return {
        "schema": SCHEMA,
        "verdict": worst(findings.verdict for _, findings in runs),
        "risk": max((findings.risk for _, findings in runs), key=RISK_RANK.__getitem__, default=Risk.NONE),
        "progress": progress and _progress(progress),
        "deaths": [describe_death(death, source) for source, findings in runs for death in findings.deaths],
        "caught_gpu_errors": sum(findings.caught_gpu_errors for _, findings in runs),
        **limit_fields(max(suggestions, key=lambda suggestion: suggestion.bytes, default=None)),
        "series": [entry for finding, entry in shown if finding.reading.own],
        "devices": [entry for finding, entry in shown if not finding.reading.own],
        "series_left_out": sum(len(findings.folded) for _, findings in runs),
        "gaps": [issue._asdict() for issue in dict.fromkeys(issues)],
        "notes": [{"source": source, "message": note} for source, findings in runs for note in findings.notes],
    }


def render_report(report: dict[str, Any]) -> str:
    return json.dumps(report, indent=2) + "\n"


def _listed(findings: Findings) -> list[Finding]:
    """The series of memory. Descriptors are part of their process's entry."""
    return worst_first(finding for finding in findings.shown if not finding.counts_descriptors)


def _progress(progress: RunProgress) -> dict[str, Any]:
    return {"step": progress.step, "total": progress.total, "seconds_left": _rounded(progress.seconds_left)}


def _describe(finding: Finding, source: str | None, findings: Findings) -> dict[str, Any]:
    reading, assessment = finding.reading, finding.assessment
    subject, steps, forecast = reading.subject, assessment.steps, finding.forecast
    described: dict[str, Any] = {
        "source": source,
        "scope": subject.scope,
        "name": f"{subject.name} {subject.group}" if subject.group else subject.name,
        "pid": None if subject.group else subject.pid,
        "owner_pid": subject.pid if subject.group else None,
        "role": subject.role,
        "rank": subject.rank,
        "container": subject.container,
        "gpu": subject.gpu,
        "resource": subject.resource,
        "verdict": assessment.verdict,
        **_risk(finding),
        "bytes": reading.bytes,
        "peak_bytes": finding.peak,
        "basis": reading.basis,
        **_slope(assessment),
        "bytes_per_step": _rounded(finding.bytes_per_step),
        "onset_seconds": _rounded(assessment.onset),
        "first_leaking_seconds": _rounded(assessment.first_leaking),
        "limit_bytes": finding.limit,
        "seconds_to_limit": _rounded(finding.seconds_to_limit),
        "seconds_to_limit_interval": forecast and [_rounded(forecast.soonest), _rounded(forecast.latest)],
        "step_at_limit": finding.step_at_limit,
        "step_bytes": steps and round(steps.size),
        "step_period_seconds": steps and _rounded(steps.period),
        "last_seconds": finding.run_summary and _rounded(finding.run_summary.assessed_at),
        "former_leak": _former_leak(finding),
        **_diagnosis(finding),
        "allocators": [_describe_counter(*key, counter, reading.details) for key, counter in finding.counters.items()],
        "open_fds": None,
    }
    if subject.matches(Scope.PROCESS, Resource.HOST) and not finding.is_imported:
        growing = (f for f in findings.shown if f.counts_descriptors and f.reading.key == descriptor_key(reading.key))
        described |= _with_descriptors(finding, next(growing, None))
    if reading.basis == Basis.PERCENT:
        described = _in_percent(described)
    return _without_times(described) if finding.timeless else described


def _diagnosis(finding: Finding) -> dict[str, Any]:
    diagnosis = finding.diagnosis or Diagnosis()
    return {
        "cause": diagnosis.cause,
        "holder": diagnosis.holder,
        "location": diagnosis.location and diagnosis.location._asdict(),
        "evidence": evidence(finding),
        "next_step": finding.diagnosis and next_step(diagnosis),
        "likely_causes": [{"cause": cause, "test": test} for cause, test in likely_tests(diagnosis).items()],
    }


def _risk(finding: Finding) -> dict[str, Any]:
    risk = finding.risk
    return {"risk": risk.level, "forecast_doubt": risk.doubt, "first_critical_seconds": _rounded(risk.first_critical)}


def _with_descriptors(process: Finding, growing: Finding | None) -> dict[str, Any]:
    """A process's `open_fds`. They can kill it too, so they lend it their risk and cause if it has less."""
    details = process.reading.details
    known = details.descriptors is not None and process.assessment.verdict is not Verdict.UNKNOWN
    open_fds: dict[str, Any] = {"count": details.descriptors, "limit": details.descriptor_limit}
    if growing is None:
        verdict = Verdict.STABLE if known else Verdict.UNKNOWN
        return {"open_fds": open_fds | {"verdict": verdict, "slope_per_second": None, "seconds_to_limit": None}}
    open_fds |= {
        "count": growing.reading.bytes // BYTES_PER_DESCRIPTOR,
        "verdict": growing.assessment.verdict,
        "slope_per_second": round(growing.slope / BYTES_PER_DESCRIPTOR, 6),
        "seconds_to_limit": _rounded(growing.seconds_to_limit),
    }
    worse = RISK_RANK[growing.risk.level] > RISK_RANK[process.risk.level]
    explains = growing.diagnosis and not (process.diagnosis and process.diagnosis.cause)
    return {"open_fds": open_fds, **(_risk(growing) if worse else {}), **(_diagnosis(growing) if explains else {})}


def _without_times(series: dict[str, Any]) -> dict[str, Any]:
    """The entry for a series from a table of steps: whatever is in seconds or hours is null."""
    timed = {name: None for name in series if "second" in name or "hour" in name}
    return series | timed | {"former_leak": None}


def _describe_counter(framework: str, name: str, counter: Finding, details: Details) -> dict[str, Any]:
    usage = details.allocator(framework)
    return {
        "framework": framework,
        "counter": name,
        "verdict": counter.assessment.verdict,
        "bytes": counter.reading.bytes,
        "slope_bytes_per_second": _rounded(counter.assessment.slope),
        "limit_bytes": counter.limit,
        "seconds_to_limit": _rounded(counter.seconds_to_limit),
        "ooms": usage and usage.ooms,
    }


def _former_leak(finding: Finding) -> dict[str, Any] | None:
    leak = former_leak(finding)
    if leak is None or finding.reading.basis == Basis.PERCENT:
        return None
    return {
        "onset_seconds": _rounded(leak.onset),
        "last_seconds": _rounded(leak.last.time),
        "bytes": round(leak.last.value),
        **_slope(leak.last.assessment),
        "released": leak.released,
    }


def _slope(assessment: Assessment) -> dict[str, Any]:
    line = assessment.trend
    interval = line and [_rounded(line.slope - line.error), _rounded(line.slope + line.error)]
    return {"slope_bytes_per_second": _rounded(assessment.slope), "slope_interval_bytes_per_second": interval}


def _in_percent(series: dict[str, Any]) -> dict[str, Any]:
    """The entry for a series that has only percentages: its sizes are null, and it gains three keys."""

    def per_hour(slope: float | None) -> float | None:
        return None if slope is None else round(slope * 3600 / BYTES_PER_PERCENT, 6)

    interval = series["slope_interval_bytes_per_second"]
    return {name: None if "bytes" in name else value for name, value in series.items()} | {
        "percent": _rounded(series["bytes"] / BYTES_PER_PERCENT),
        "slope_percent_per_hour": per_hour(series["slope_bytes_per_second"]),
        "slope_interval_percent_per_hour": interval and list(map(per_hour, interval)),
    }


def _rounded(number: float | None) -> float | None:
    return None if number is None else round(number, 3)
