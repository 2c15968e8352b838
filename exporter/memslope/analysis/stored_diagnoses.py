"""Picks, among the diagnoses that an agent gave a series over time, the one that explains its last growth."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from typing import NamedTuple

from memslope.model.evidence import StoredText
from memslope.model.findings import Diagnosis, Finding


class StoredDiagnosis(NamedTuple):
    """A diagnosis that an agent exported, and the times at which it was stored, in order and at least one."""

    diagnosis: Diagnosis
    times: Sequence[float]


def with_stored_diagnosis(finding: Finding, stored: Sequence[StoredDiagnosis], start: float) -> Finding:
    """The finding with the agent's diagnosis of its growth, if there is one. Its own times count from `start`."""
    onset, summary = finding.assessment.onset, finding.run_summary
    if onset is None or summary is None or finding.assessment.within_expected_growth:
        return finding
    # What the agent made of the teardown, or of a later start, does not count.
    began, ended = start + onset, start + summary.assessed_at
    during = (_until(each, ended) for each in stored)
    diagnosis = best_diagnosis([each for each in during if _is_of_growth(each.times, began, ended)])
    return finding._replace(diagnosis=diagnosis) if diagnosis else finding


def best_diagnosis(stored: Sequence[StoredDiagnosis]) -> Diagnosis | None:
    """The latest that has a cause, or else the latest. If it lacks its line, an earlier one that agrees may have it."""
    ordered = sorted(
        stored, key=lambda each: (bool(each.diagnosis.cause), each.times[-1], _detail(each.diagnosis), each.times[0])
    )
    latest_first = [each.diagnosis for each in reversed(ordered)]
    if not latest_first:
        return None
    latest = latest_first[0]
    agreeing = (each for each in latest_first if each.cause == latest.cause and latest.holder in (each.holder, None))
    return max(agreeing, key=_detail)


def _detail(diagnosis: Diagnosis) -> tuple[bool, bool, bool]:
    has_evidence = any(isinstance(item, StoredText) and item.evidence for item in diagnosis.evidence)
    return bool(diagnosis.location), bool(diagnosis.holder), has_evidence


def _until(stored: StoredDiagnosis, end: float) -> StoredDiagnosis:
    return stored._replace(times=stored.times[: bisect_right(stored.times, end + 1e-3)])  # Prometheus counts in ms.


def _is_of_growth(times: Sequence[float], began: float, ended: float) -> bool:
    """An agent takes a while to see that growth has ended, so a diagnosis from before must last well into this one."""
    return bool(times) and (times[0] >= began or bisect_left(times, (began + ended) / 2) < len(times))
