"""The JSON report, for files and for /report. docs/formats.md describes it."""

import json
from collections.abc import Sequence
from typing import Any

from memslope.detector.assessment import Assessment, worst
from memslope.model.findings import Diagnosis, Finding, Findings
from memslope.model.samples import BYTES_PER_PERCENT, Basis
from memslope.reports.diagnosis import likely_tests, next_step
from memslope.reports.ordering import worst_first
from memslope.reports.phrases import evidence, former_leak, issue_message

SCHEMA = 1

Runs = Sequence[tuple[str | None, Findings]]  # Each with the file or pod that it comes from, or None.


def build_report(runs: Runs) -> dict[str, Any]:
    """The report as JSON data. `devices` has the series whose growth could be another job's."""
    shown = [(finding, source) for source, findings in runs for finding in worst_first(findings.shown)]
    issues = (issue._replace(message=issue_message(issue, run)) for _, run in runs for issue in run.issues)
    return {
        "schema": SCHEMA,
        "verdict": worst(findings.verdict for _, findings in runs),
        "series": [_describe(finding, source) for finding, source in shown if finding.reading.own],
        "devices": [_describe(finding, source) for finding, source in shown if not finding.reading.own],
        "series_left_out": sum(len(findings.folded) for _, findings in runs),
        "gaps": [issue._asdict() for issue in dict.fromkeys(issues)],
        "notes": [{"source": source, "message": note} for source, findings in runs for note in findings.notes],
    }


def render_report(report: dict[str, Any]) -> str:
    return json.dumps(report, indent=2) + "\n"


def _describe(finding: Finding, source: str | None) -> dict[str, Any]:
    reading, assessment = finding.reading, finding.assessment
    subject, steps, forecast = reading.subject, assessment.steps, finding.forecast
    diagnosis = finding.diagnosis or Diagnosis()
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
        "bytes": reading.bytes,
        "basis": reading.basis,
        **_slope(assessment),
        "onset_seconds": _rounded(assessment.onset),
        "first_leaking_seconds": _rounded(assessment.first_leaking),
        "limit_bytes": finding.limit,
        "seconds_to_limit": _rounded(finding.seconds_to_limit),
        "seconds_to_limit_interval": forecast and [_rounded(forecast.soonest), _rounded(forecast.latest)],
        "step_bytes": steps and round(steps.size),
        "step_period_seconds": steps and _rounded(steps.period),
        "last_seconds": finding.run_summary and _rounded(finding.run_summary.assessed_at),
        "former_leak": _former_leak(finding),
        "cause": diagnosis.cause,
        "evidence": evidence(finding),
        "next_step": finding.diagnosis and next_step(diagnosis),
        "likely_causes": [{"cause": cause, "test": test} for cause, test in likely_tests(diagnosis).items()],
        "allocators": [_describe_counter(*key, counter) for key, counter in finding.counters.items()],
    }
    return _in_percent(described) if reading.basis == Basis.PERCENT else described


def _describe_counter(framework: str, name: str, counter: Finding) -> dict[str, Any]:
    return {
        "framework": framework,
        "counter": name,
        "verdict": counter.assessment.verdict,
        "bytes": counter.reading.bytes,
        "slope_bytes_per_second": _rounded(counter.assessment.slope),
        "limit_bytes": counter.limit,
        "seconds_to_limit": _rounded(counter.seconds_to_limit),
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
