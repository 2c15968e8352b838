"""Adds to the findings for a run from Prometheus what its agents knew and its samples do not show."""

from collections.abc import Sequence

from memslope.model.deaths import RESOURCES, Death
from memslope.model.findings import Findings
from memslope.model.history import JobHistory, PastDeath
from memslope.model.samples import Scope, Subject
from memslope.text import short_text

_SAMPLED = "its agent exported no peak, so the suggested limit rests on the highest sample"


def with_history(findings: Findings, jobs: Sequence[JobHistory], start: float | None) -> Findings:
    """`start` is the Unix time from which the findings count, or None if there were no samples."""
    past = sorted((death for job in jobs for death in job.deaths), key=lambda death: death.summary.time)
    origin = past[0].summary.time if start is None else start
    several = sum(job.pods for job in jobs) > 1
    findings = findings._replace(deaths=tuple(_death(death, origin, name_pod=several) for death in past))
    limits = [limit for job in jobs for limit in job.limits]
    if not limits:
        return findings
    peak, suggestion = max(limits, key=lambda limit: limit.suggestion.bytes)
    notes = (*findings.notes, _SAMPLED) if peak.sampled else findings.notes
    return findings._replace(suggested_limit=suggestion, notes=notes)


def _death(death: PastDeath, origin: float, *, name_pod: bool) -> Death:
    """Its subject is named as the imported series of that process or container is."""
    summary, container = death.summary, death.container
    parts = container.job.namespace, container.pod, summary.container, summary.process
    subject = Subject(
        Scope.CONTAINER if summary.pid is None else Scope.PROCESS,
        RESOURCES[summary.kind],
        "/".join(short_text(part) for part in parts if part),
        summary.pid,
        rank=summary.rank,
        container=summary.container,
        gpu=summary.gpu,
    )
    if name_pod:
        summary = summary._replace(explanation=f"In pod {short_text(container.pod)}. {summary.explanation}".rstrip())
    # One that came before the first scrape is put at that.
    time = max(0.0, summary.time - origin)
    return Death(summary.kind, time, subject, summary.pattern, summary.certain, stored=summary)
