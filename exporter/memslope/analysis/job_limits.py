"""Groups what is known of past containers by job, and suggests each job's host memory limits."""

from collections import defaultdict
from collections.abc import Iterable, Sequence, Set

from memslope.analysis.limit_suggestion import HostUse, shows_need, suggest_limit
from memslope.model.deaths import Pattern
from memslope.model.history import Container, ContainerLimit, Job, JobHistory, LeakOutcome, PastDeath, PastLeak, Peak
from memslope.model.samples import Resource
from memslope.units import MIB

_PAGE, _MEGABYTE = 4096, 10**6
_MAX_BYTES = 2**50
_OUTGROWN = 1.02  # A peak of this many times the limit of a kill is from a later run, under a higher limit.


def own_limit(limit: float | None, node_sizes: Set[float]) -> int | None:
    """The limit, unless it is the node's memory, which an agent exports for a container that has none.

    People write limits in Mi or M, which the kernel rounds down to a page. A node's memory is rarely so round.
    """
    if not limit or not 0 < limit < _MAX_BYTES or limit in node_sizes:
        return None
    return round(limit) if limit % MIB == 0 or -limit % _MEGABYTE < _PAGE else None


def group_by_job(
    watched: Iterable[Container],
    deaths: Iterable[PastDeath],
    leaks: Iterable[PastLeak],
    peaks: Iterable[Peak],
    node_sizes: Set[float],
) -> list[JobHistory]:
    """In order of their names."""
    pods = defaultdict[Job, set[str]](set)
    deaths_of, leaks_of = defaultdict[Job, list[PastDeath]](list), defaultdict[Job, list[PastLeak]](list)
    peaks_of = defaultdict[Job, list[Peak]](list)
    for death in sorted(deaths, key=lambda death: death.summary.time):
        deaths_of[death.container.job].append(death)
        pods[death.container.job].add(death.container.pod)
    for leak in sorted(leaks, key=lambda leak: (leak.container, leak.resource)):
        leaks_of[leak.container.job].append(leak)
        pods[leak.container.job].add(leak.container.pod)
    for peak in peaks:
        peaks_of[peak.container.job].append(peak)
    for container in watched:
        pods[container.job].add(container.pod)
    jobs = []
    for job in sorted(pods):
        died, leaked = deaths_of.get(job, ()), leaks_of.get(job, ())
        jobs.append(JobHistory(job, len(pods[job]), died, leaked, _limits(peaks_of[job], died, leaked, node_sizes)))
    return jobs


def _limits(
    peaks: Sequence[Peak], deaths: Sequence[PastDeath], leaks: Sequence[PastLeak], node_sizes: Set[float]
) -> list[ContainerLimit]:
    if not deaths and not leaks:  # As for most jobs.
        return _largest_first(_suggest(peak, _plain_use(peak)) for peak in peaks)
    largest = max(peaks, key=lambda peak: peak.bytes).container.name if peaks else ""
    kills: dict[Peak, list[PastDeath]] = {peak: [] for peak in peaks}
    for death in (death for death in deaths if shows_need(death.summary)):
        limit = own_limit(death.summary.limit_bytes, node_sizes)
        named = [peak for peak in kills if peak.container.name == (death.container.name or largest)]
        own = [peak for peak in named if death.container.pod in peak.pods]
        if found := own or [peak for peak in named if limit in (peak.limit, None)]:
            kills[max(found, key=lambda peak: peak.limit == limit)].append(death)
        elif limit:
            # One that was killed before its first scrape has no series.
            kills[Peak(death.container, limit, limit=limit)] = [death]
    failed = {death.container.pod for death in deaths if not shows_need(death.summary)}

    def suggest(peak: Peak) -> ContainerLimit:
        own = (leak for leak in leaks if leak.container.name == peak.container.name and leak.container.pod in peak.pods)
        use = _use(peak, kills[peak], next((leak for leak in own if leak.resource is Resource.HOST), None), node_sizes)
        return _suggest(peak, use._replace(cut_short=not failed.isdisjoint(peak.pods)))

    return _largest_first(map(suggest, kills))


def _largest_first(limits: Iterable[ContainerLimit]) -> list[ContainerLimit]:
    return sorted(limits, key=lambda limit: limit.suggestion.bytes, reverse=True)


def _suggest(peak: Peak, use: HostUse) -> ContainerLimit:
    suggestion = suggest_limit(use)
    return ContainerLimit(peak, suggestion._replace(oversized=False) if peak.starting else suggestion)


def _plain_use(peak: Peak) -> HostUse:
    return HostUse(peak.bytes, peak.limit, close_peaks=peak.close_peaks if peak.limit else 0)


def _use(peak: Peak, kills: Sequence[PastDeath], leak: PastLeak | None, node_sizes: Set[float]) -> HostUse:
    use = _plain_use(peak)
    if kills:
        limit = max(own_limit(kill.summary.limit_bytes, node_sizes) or 0 for kill in kills) or peak.limit
        if not limit or peak.bytes <= _OUTGROWN * limit:
            use = use._replace(limit=limit, killed=True, leaks=kills[-1].summary.pattern is Pattern.LEAK)
    if leak and leak.outcome is not LeakOutcome.LEVELLED_OFF:
        use = use._replace(leaks=True, size_at_end=_size_at_end(leak))
    return use


def _size_at_end(leak: PastLeak) -> int | None:
    if leak.size is None or leak.slope is None or leak.job_end is None:
        return None
    size = leak.size + max(0, leak.slope) * max(0, leak.job_end - leak.last_seen)
    return round(size) if 0 < size < _MAX_BYTES else None
