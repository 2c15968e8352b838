"""Looks up the moment before each death: the job's GPUs, and for a bare kill the container's limit and verdict."""

from collections import defaultdict
from collections.abc import Sequence

from memslope.analysis.death_reports import DeathReport
from memslope.importers.history.store import HOST, STEP, Lookup, Store, container_of, selector
from memslope.importers.trace import MAX_SIZE
from memslope.model.deaths import Pattern
from memslope.model.events import DeathKind
from memslope.model.history import GpuRun, PastDeath
from memslope.web.query_api import QueryRow, any_of

_LEAD_SECONDS = 10  # A death is noticed at the next sample, by which the series of its container are gone.
_VERDICT_SECONDS = 300
_LEAKED = "It was leaking until then."
_FIX_LEAK = "Fix the leak. A higher limit only buys time."
_MEMORY, _STARTED = "container_memory_bytes", "container_start_time_seconds"
_LIMIT, _LEAKING = "container_limit_bytes", "container_leaking"


def _named(*names: str) -> str:
    return any_of("__name__", (f"memslope_{name}" for name in names))


def _of_job(death: PastDeath, rows: list[QueryRow]) -> list[QueryRow]:
    return [row for row in rows if container_of(row.labels).job == death.container.job]


def with_gpu_runs(store: Store, deaths: Sequence[PastDeath]) -> list[PastDeath]:
    """The GPUs are those of all the job's pods, also where only one pod is selected."""

    def lookup(death: PastDeath) -> Lookup:
        job, pod = death.container.job, death.container.pod
        has_workload = job.kind or pod not in (job.name, "")
        named = any_of("workload", [job.name]) if has_workload else any_of("pod", [pod])
        at = death.summary.time - (2 * STEP if death.approximate else _LEAD_SECONDS)
        return Lookup(at, selector("", _named(_MEMORY, _STARTED), any_of("namespace", [job.namespace]), named))

    found = zip(deaths, store.look_up(list(map(lookup, deaths))), strict=True)
    return [death._replace(gpu_runs=_gpu_runs(death, _of_job(death, rows))) for death, rows in found]


def _gpu_runs(death: PastDeath, rows: list[QueryRow]) -> list[GpuRun]:
    """None at all if a pod's start is unknown, as a part of the sum would pass for the whole."""
    gpus, users = defaultdict[str, set[str]](set), defaultdict[str, set[str]](set)
    for row in rows:
        if row.name == _MEMORY and row.labels.get("resource") == "gpu":
            container = container_of(row.labels)
            gpus[container.pod].add(row.labels.get("gpu", ""))
            users[container.pod].add(container.name)
    starts = defaultdict[str, list[float]](list)
    for row in rows:
        container = container_of(row.labels)
        # A GPU has no container where the driver gives no figures by process.
        if row.name == _STARTED and users[container.pod] & {container.name, ""} and 0 < row.value <= death.summary.time:
            starts[container.pod].append(row.value)
    if gpus.keys() - starts.keys():
        return []
    return [GpuRun(pod, max(starts[pod]), len(own)) for pod, own in gpus.items()]


def _is_bare(death: PastDeath) -> bool:
    summary = death.summary
    return summary.kind is DeathKind.OOM_KILL and not summary.pattern and not summary.explanation


def with_state_before(store: Store, reports: Sequence[DeathReport]) -> list[DeathReport]:
    """Give bare kills their limit, and the pattern `leak` if that was the verdict until then.

    One that was inferred is dropped if its container was not being watched, as when another pod had that name.
    """
    bare, kept = [r for r in reports if _is_bare(r.death)], [r for r in reports if not _is_bare(r.death)]

    def lookups(report: DeathReport) -> tuple[Lookup, Lookup]:
        """The second is from before the restart that may have followed a kill whose time is late."""
        container, at = report.death.container, report.death.summary.time
        named = HOST, any_of("pod", [container.pod]), any_of("container", [container.name])
        figures = selector("", _named(_MEMORY, _LIMIT, _LEAKING), *named)
        return Lookup(at - _LEAD_SECONDS, figures, _VERDICT_SECONDS + report.lag), Lookup(at - 2 * STEP, figures, STEP)

    found = store.look_up([lookup for report in bare for lookup in lookups(report)])
    for report, last, earlier in zip(bare, found[::2], found[1::2], strict=True):
        summary, rows = report.death.summary, _of_job(report.death, last + earlier)
        if limits := [round(row.value) for row in rows if row.name == _LIMIT and 0 < row.value < MAX_SIZE]:
            summary = summary._replace(limit_bytes=summary.limit_bytes or limits[0])
        if any(row.name == _LEAKING and row.value == 1 for row in rows):
            summary = summary._replace(pattern=Pattern.LEAK, explanation=_LEAKED, next_step=_FIX_LEAK)
        if rows or not report.inferred:
            kept.append(report._replace(death=report.death._replace(summary=summary)))
    return kept
