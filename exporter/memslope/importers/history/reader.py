"""Puts together the history of the selected jobs."""

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from memslope.analysis.death_reports import DeathReport, in_watched_jobs, merge_reports
from memslope.analysis.job_limits import group_by_job
from memslope.importers.history.circumstances import with_gpu_runs, with_state_before
from memslope.importers.history.coverage import find_data_start, find_retention
from memslope.importers.history.inferred_kills import KillFinder
from memslope.importers.history.leaks import LeakReader
from memslope.importers.history.peaks import PeakReader
from memslope.importers.history.reported_deaths import ParseDeath, read_reported_deaths
from memslope.importers.history.store import HOST, Store
from memslope.model.history import Container, History, JobHistory, PastDeath
from memslope.units import DAY

MAX_SCAN_SECONDS = 300 * 7 * DAY
"""Containers times the span, up to which all samples are read: 12 million of a metric that is scraped every 15 s."""
_NODE_METRICS = "machine_memory_bytes|node_memory_MemTotal_bytes|kube_node_status_(capacity|allocatable)"
_NODE_SIZES = f'{{__name__=~"{_NODE_METRICS}",resource=~"memory|"}}'


def read_history(store: Store, parse: ParseDeath) -> History:
    """Raises TraceError."""
    jobs, data_start = read_jobs(store, parse), find_data_start(store)
    retention = find_retention(store) if data_start or not jobs else None
    is_short = retention and retention < time.time() - store.start
    return History(store.start, store.end, jobs, data_start, retention if is_short else None, store.server.notes)


def read_jobs(store: Store, parse: ParseDeath) -> Sequence[JobHistory]:
    """The parts run side by side, so that Prometheus has work while an answer is parsed."""
    with ThreadPoolExecutor() as pool:
        try:
            series = pool.submit(store.series, store.select("memory_bytes", HOST))
            reported, scan = pool.submit(read_reported_deaths, store, parse), _is_small(store)
            leaks = pool.submit(LeakReader(store, scan=scan).read)
            peak_reader = PeakReader(store, scan=scan)
            node_sizes = frozenset(row.value for row in store.query(_NODE_SIZES))
            peaks, watched = peak_reader.read(series, node_sizes), peak_reader.watched
            deaths = _deaths(store, reported.result(), watched, peak_reader.sampled)
            return group_by_job(watched, deaths, leaks.result(), peaks, node_sizes)
        except BaseException:
            store.cancel()
            raise


def _is_small(store: Store) -> bool:
    """Whether all samples can be read, by the most containers at a few moments."""
    count, length = f"count({store.select('memory_bytes', HOST)})", store.end - store.start
    rows = (row for share in (0, 0.3, 0.6) for row in store.query(count, store.end - share * length))
    return all(row.value * length <= MAX_SCAN_SECONDS for row in rows)


def _deaths(
    store: Store, reported: list[DeathReport], watched: set[Container], released: set[Container]
) -> list[PastDeath]:
    reported = in_watched_jobs(reported, watched)
    inferred = KillFinder(store, watched, (report.death for report in reported)).find(released)
    merged = with_state_before(store, merge_reports([*reported, *inferred]))
    return with_gpu_runs(store, [report.death for report in merged])
