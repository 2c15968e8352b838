"""Merges the accounts that several sources give of one death, and keeps apart deaths that only look alike."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from memslope.model.deaths import DeathSummary
from memslope.model.history import Container, Job, PastDeath

_SKEW_SECONDS = 20.0  # Between exporters, which notice a death at different moments and have different clocks.
_REVISION_SECONDS = 3.0  # One exporter may put a death into new words. A container cannot die again so soon.


class DeathReport(NamedTuple):
    """One source's account of a death."""

    death: PastDeath
    source: str
    lag: float = 0.0  # The most seconds by which its time may be late.
    inferred: bool = False  # It is from a counter or a status, which tell only that there was an OOM kill.


def in_watched_jobs(reports: Sequence[DeathReport], watched: Iterable[Container]) -> list[DeathReport]:
    """Put each death under the job that its pod's memory is under. The controller may name a pod's job differently."""
    jobs: dict[tuple[str, str, str], set[Job]] = {_pod(report.death.container): set() for report in reports}
    for container in watched:
        jobs.get(_pod(container), set()).add(container.job)

    def moved(report: DeathReport) -> DeathReport:
        container = report.death.container
        if not container.pod or len(own := jobs[_pod(container)]) != 1:
            return report
        return report._replace(death=report.death._replace(container=container._replace(job=min(own))))

    return list(map(moved, reports))


def _pod(container: Container) -> tuple[str, str, str]:
    return container.job.cluster, container.job.namespace, container.pod


def merge_reports(reports: Iterable[DeathReport]) -> list[DeathReport]:
    """One for each death. A source tells of a death once, so two of its reports are two deaths however close."""
    by_pod = defaultdict[object, list[DeathReport]](list)
    for report in dict.fromkeys(reports):
        container = report.death.container
        by_pod[container.job, container.pod, report.death.summary.kind].append(report)
    return [_combine(alike) for own in by_pod.values() for alike in _match(own)]


def _match(reports: list[DeathReport]) -> list[list[DeathReport]]:
    by_source = defaultdict[str, list[list[DeathReport]]](list)
    for report in sorted(reports, key=lambda report: (report.lag, report.death.summary.time)):
        accounts = by_source[report.source]
        if revised := next((each for each in accounts[-64:] if _is_revision(report, each[0])), None):
            revised.append(report)
        else:
            accounts.append([report])
    deaths: list[list[DeathReport]] = []
    # The most exact source comes first, so each death's first report has its best time.
    for accounts in by_source.values():
        pairs = sorted(_candidates(accounts, deaths))
        unmatched, taken = dict(enumerate(accounts)), set()
        for _, new, old in pairs:
            if new in unmatched and old not in taken:
                deaths[old] += unmatched.pop(new)
                taken.add(old)
        deaths += unmatched.values()
    return deaths


def _candidates(
    accounts: list[list[DeathReport]], deaths: list[list[DeathReport]]
) -> Iterator[tuple[tuple[bool, float], int, int]]:
    """Each distance, with the positions of its account and its death. A crash loop has thousands of both."""
    times = sorted((death[0].death.summary.time, old) for old, death in enumerate(deaths))
    for new, report in enumerate(account[0] for account in accounts):
        time, reach = report.death.summary.time, report.lag + _SKEW_SECONDS
        for _, old in times[bisect_left(times, (time - reach,)) : bisect_left(times, (time + reach, len(times)))]:
            if distance := _distance(report, deaths[old][0]):
                yield distance, new, old


def _differ(first: DeathSummary, second: DeathSummary, *fields: str) -> bool:
    pairs = ((getattr(first, field), getattr(second, field)) for field in fields)
    return any(None not in pair and pair[0] != pair[1] for pair in pairs)


def _is_revision(report: DeathReport, earlier: DeathReport) -> bool:
    new, old = report.death.summary, earlier.death.summary
    return new.time - old.time <= _REVISION_SECONDS and not _differ(new, old, "container", "pid", "rank", "gpu")


def _distance(report: DeathReport, known: DeathReport) -> tuple[bool, float] | None:
    """How unlike two reports are, or None if they cannot be of one death. A node agent has the node's PIDs."""
    new, old = report.death.summary, known.death.summary
    late = new.time - old.time
    if not -known.lag - _SKEW_SECONDS <= late <= report.lag + _SKEW_SECONDS:
        return None
    return None if _differ(new, old, "container", "rank", "gpu") else (_differ(new, old, "pid"), abs(late))


def _combine(reports: list[DeathReport]) -> DeathReport:
    """The fullest account, with what only the others know."""

    def fullness(report: DeathReport) -> tuple[bool, ...]:
        summary = report.death.summary
        return bool(summary.pattern), bool(summary.explanation), not report.inferred, not report.lag, summary.certain

    best, *others = sorted(reports, key=fullness, reverse=True)
    fields = best.death.summary._asdict()
    for other in others:
        known = other.death.summary._asdict()
        fields |= {name: known[name] for name, value in fields.items() if value is None}
    fields["certain"] = any(report.death.summary.certain for report in reports)
    container = best.death.container._replace(name=fields["container"] or "")
    return best._replace(death=best.death._replace(container=container, summary=DeathSummary(**fields)))
