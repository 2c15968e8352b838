"""The history of past jobs as JSON. docs/history.md describes its fields."""

import json
from typing import Any

from memslope import __version__
from memslope.model.history import ContainerLimit, History, JobHistory, PastDeath, PastLeak, gpu_hours
from memslope.model.samples import Resource
from memslope.reports.diagnosis import next_step, stable_evidence
from memslope.reports.history_text import caveats
from memslope.reports.limit_phrases import limit_fields

SCHEMA = 1


def render_history(history: History) -> str:
    """Each job is on one line, as Python indents tens of thousands of them too slowly."""
    head = {
        "schema": SCHEMA,
        "version": __version__,
        "start": round(history.start, 1),
        "end": round(history.end, 1),
        "data_start": _rounded(history.data_start),
        "retention_seconds": history.retention,
        "pods_watched": sum(job.pods for job in history.jobs),
        "notes": caveats(history),
    }
    jobs = ",".join(f"\n    {json.dumps(_job(job))}" for job in history.jobs)
    return json.dumps(head, indent=2).removesuffix("\n}") + f',\n  "jobs": [{jobs}\n  ]\n}}\n'


def _job(history: JobHistory) -> dict[str, Any]:
    job, limits = history.job, history.limits
    return {
        "cluster": job.cluster or None,
        "namespace": job.namespace or None,
        "workload": job.name,
        "workload_kind": job.kind or None,
        "pods": history.pods,
        "deaths": [_death(death) for death in history.deaths],
        "gpu_hours": _rounded(gpu_hours(history.deaths), 3),
        "leaks": [_leak(leak) for leak in history.leaks],
        "peak_bytes": limits[0].peak.bytes if limits else None,
        "suggested_limit_bytes": limits[0].suggestion.bytes if limits else None,
        "containers": [_container(limit) for limit in limits],
    }


def _death(death: PastDeath) -> dict[str, Any]:
    summary = death.summary
    return {
        "time": round(summary.time, 1),
        "time_is_approximate": death.approximate,
        "kind": summary.kind,
        "pattern": summary.pattern,
        "certain": summary.certain,
        "pod": death.container.pod or None,
        "container": summary.container,
        "name": summary.process,
        "pid": summary.pid,
        "rank": summary.rank,
        "gpu": summary.gpu,
        "explanation": summary.explanation or None,
        "next_step": summary.next_step or None,
        "limit_bytes": summary.limit_bytes,
        "gpus": death.gpus,
        "gpu_hours": _rounded(death.gpu_hours, 3),
    }


def _leak(leak: PastLeak) -> dict[str, Any]:
    diagnosis, counts_descriptors = leak.diagnosis, leak.resource is Resource.FDS
    return {
        "resource": leak.resource,
        "pod": leak.container.pod or None,
        "container": leak.container.name or None,
        "gpu": leak.gpu,
        "pods": leak.pods,
        "onset": leak.onset,
        "last_seen": round(leak.last_seen, 1),
        "outcome": leak.outcome,
        "slope_bytes_per_second": None if counts_descriptors else leak.slope,
        "fds_per_second": leak.slope if counts_descriptors else None,
        "cause": diagnosis and diagnosis.cause,
        "likely": diagnosis.likely if diagnosis else [],
        "evidence": (diagnosis and stable_evidence(diagnosis)) or None,
        "holder": diagnosis and diagnosis.holder,
        "location": diagnosis.location._asdict() if diagnosis and diagnosis.location else None,
        "next_step": (diagnosis and next_step(diagnosis)) or None,
    }


def _container(limit: ContainerLimit) -> dict[str, Any]:
    peak = limit.peak
    named = {"container": peak.container.name or None, "pod": peak.container.pod or None}
    return named | {"peak_bytes": peak.bytes, "peak_is_sampled": peak.sampled} | limit_fields(limit.suggestion)


def _rounded(number: float | None, digits: int = 1) -> float | None:
    return None if number is None else round(number, digits)
