"""The JSON report. docs/formats.md describes it."""

import json
from collections.abc import Iterable
from typing import Any

from memslope.outputs.phrases import evidence, worst_first
from memslope.trend.assessment import worst
from memslope.watch.findings import Finding, Findings

SCHEMA = 1


def build_report(runs: Iterable[tuple[str | None, Findings]]) -> dict[str, Any]:
    """Each run comes with the file that it was read from, or None."""
    runs = list(runs)
    described = [
        (f.reading.own, _describe(f, source)) for source, findings in runs for f in worst_first(findings.shown)
    ]
    gaps = dict.fromkeys(gap for _, findings in runs for gap in findings.gaps)
    return {
        "schema": SCHEMA,
        "verdict": worst(findings.verdict for _, findings in runs),
        "series": [series for own, series in described if own],
        "devices": [series for own, series in described if not own],
        "series_left_out": sum(len(findings.folded) for _, findings in runs),
        "gaps": [gap._asdict() for gap in gaps],
    }


def render_report(report: dict[str, Any]) -> str:
    return json.dumps(report, indent=2) + "\n"


def _describe(finding: Finding, source: str | None) -> dict[str, Any]:
    reading, assessment = finding.reading, finding.assessment
    subject = reading.subject
    return {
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
        "slope_bytes_per_second": _rounded(assessment.slope),
        "onset_seconds": _rounded(assessment.onset),
        "first_leaking_seconds": _rounded(assessment.first_leaking),
        "limit_bytes": finding.limit,
        "seconds_to_limit": _rounded(finding.seconds_to_limit),
        "cause": None,
        "evidence": evidence(finding),
    }


def _rounded(number: float | None) -> float | None:
    return None if number is None else round(number, 3)
