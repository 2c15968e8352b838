"""A death as the JSON report has it. docs/formats.md describes the keys."""

from typing import Any

from memslope.model.deaths import Course, Death
from memslope.model.events import DeathKind
from memslope.reports.death_phrases import doubt, summarize


def describe_death(death: Death, source: str | None) -> dict[str, Any]:
    summary, error = summarize(death), death.error
    # Descriptors are no bytes, and the explanation has their numbers.
    course = Course() if death.kind is DeathKind.TOO_MANY_FILES else death.course
    growth, spikes = death.course.growth, course.spikes
    location = (error and error.location) or (growth and growth.location)
    return {
        "source": source,
        "kind": death.kind,
        "pattern": death.pattern,
        "certain": death.certain,
        "doubt": doubt(death),
        "name": summary.process,
        "pid": summary.pid,
        "role": death.subject.role,
        "rank": summary.rank,
        "container": summary.container,
        "gpu": summary.gpu,
        "seconds": round(death.time, 3),
        "explanation": summary.explanation,
        "next_step": summary.next_step,
        "limit_bytes": summary.limit_bytes,
        "level_bytes": course.level,
        "peak_bytes": course.peak,
        "slope_bytes_per_second": course.growth and round(course.growth.slope, 3),
        "earlier_spikes": spikes and spikes.number,
        "spike_period_seconds": spikes and spikes.period and round(spikes.period, 3),
        "cause": growth and growth.cause,
        "holder": growth and growth.holder,
        "location": location._asdict() if location else None,
        "requested_bytes": error and error.requested,
        "allocated_bytes": error and error.allocated,
        "reserved_bytes": error and error.reserved,
    }
