"""The Prometheus metrics, built afresh from one snapshot so that no series outlives its process."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from memslope import __version__
from memslope.outputs.exposition import Exposition
from memslope.sources.gap import PROBE
from memslope.sources.nvml.driver import Attribution
from memslope.trend.assessment import SEVERITY, Verdict
from memslope.watch.findings import ALLOCATED, Diagnosis, Finding
from memslope.watch.sample import Basis, Reading, Resource, Scope, Subject
from memslope.watch.watcher import Labels, Snapshot

_KINDS = ("anonymous", "shared", "file", "swap", "kernel")

_OF_EVERY_SCOPE = {
    "memory_bytes": "Memory that cannot be reclaimed: the figure that is judged.",
    "slope_bytes_per_second": "Rate of growth.",
    "leaking": "1 if growth has lasted the sustain and is not levelling off.",
    "verdict": "0 unknown, 1 stable, 2 growing, 3 leaking.",
    "growth_onset_timestamp_seconds": "When the present growth began.",
    "time_to_limit_seconds": "Forecast time until the limit is reached, while memory grows.",
    "slope_error_bytes_per_second": "The slope is good to within this much either way, while memory grows.",
    "time_to_limit_soonest_seconds": "The near end of the forecast's interval.",
    "time_to_limit_latest_seconds": "The far end of the forecast's interval, unless that is never.",
    "cause": "1, with the cause of growth that has lasted, where the evidence decides.",
}
HELP = {
    **{f"{scope}_{name}": text for scope in Scope for name, text in _OF_EVERY_SCOPE.items()},
    "process_memory_kind_bytes": "Host memory by kind. File-backed memory is not judged.",
    "process_open_fds": "Open file descriptors.",
    "process_allocator_bytes": "A framework's own count of what it has allocated or reserved.",
    "process_allocator_slope_bytes_per_second": "Rate of growth of that counter.",
    "process_allocator_leaking": "1 if that counter's growth has lasted the sustain and is not levelling off.",
    "process_allocator_retries_total": "Times that the allocator had to empty its cache to find room.",
    "container_diagnosis_info": "The evidence for the cause or else the likely ones, and the next step.",
    "group_processes": "Processes in the group.",
    "group_upper_bound": "1 if shared pages count once for each member.",
    "container_limit_bytes": "The limit that the forecast is made against.",
    "container_headroom_bytes": "What is left under the limit, after the use of all who share it.",
    "container_memory_kind_bytes": "Host memory by kind, from the cgroup. File-backed memory is not judged.",
    "container_memory_basis": "Where the total comes from: cgroup, processes or upper-bound.",
    "container_start_time_seconds": "When the container started. It changes at a restart.",
    "container_processes": "Watched processes.",
    "container_oom_kills_total": "Processes that the kernel has killed in the cgroup for lack of memory.",
    "device_limit_bytes": "The device's total memory.",
    "device_headroom_bytes": "The device's free memory.",
    "device_unexplained_bytes": "The part of the device's use that no watched process is known to hold.",
    "device_attribution": "How well use can be put down to processes: exact, presence or none.",
    "device_attribution_exact": "1 if the driver tells each watched process's bytes.",
    "device_own": "1 if the device is judged whole, as the job's own.",
    "device_info": "The device's UUID and model.",
    "folded_processes": "Processes without series of their own.",
    "source_up": "1 if the source works.",
    "source_gap": "What a source cannot see, with the reason and how much it matters.",
    "last_sample_timestamp_seconds": "When the sample that is served was taken.",
    "pod_info": "The UID of the watched pod, which tells it from an earlier one of its name.",
    "build_info": "The version of memslope.",
}
_METRIC_OF_DETAIL = {
    "descriptors": "open_fds",
    "oom_kills": "oom_kills_total",
    "processes": "processes",
    "started": "start_time_seconds",
    "unexplained": "unexplained_bytes",
}

Series = tuple[str, str, Subject | None, Labels]
"""The two halves of its name, whose it is, and its further labels."""
Values = Iterator[tuple[Series, float]]


class MetricsPage:
    def __init__(self) -> None:
        self._exposition = Exposition(_describe)

    def render(self, snapshot: Snapshot) -> bytes:
        return self._exposition.render(_values(snapshot))


def _values(snapshot: Snapshot) -> Values:
    yield ("build", "info", None, (("version", __version__), *snapshot.labels)), 1
    for part in (snapshot, *snapshot.pods):
        values = _of_job(part._replace(stalled=snapshot.stalled))
        yield from _labelled(values, part.labels) if part.labels else values


def _labelled(values: Values, labels: Labels) -> Values:
    for (prefix, name, subject, further), value in values:
        yield (prefix, name, subject, further + labels), value


def _of_job(snapshot: Snapshot) -> Values:
    findings, taken, stalled, sources = snapshot.findings, snapshot.taken, snapshot.stalled, snapshot.sources
    sources += (PROBE,) * (findings.probed and "procfs" in sources)
    if snapshot.pod_uid:
        yield ("pod", "info", None, (("uid", snapshot.pod_uid),)), 1
    blind = set(sources) if stalled or taken is None else {gap.source for gap in findings.gaps if gap.blinds}
    for source in sources:
        yield ("source", "up", None, (("source", source),)), source not in blind
    for gap in findings.gaps:
        yield ("source", "gap", None, (("source", gap.source), ("reason", gap.reason), ("severity", gap.severity))), 1
    if taken is None:
        return
    yield ("last_sample", "timestamp_seconds", None, ()), taken
    # Figures from a sampler that is stuck would pass for health.
    if not stalled:
        yield from _of_findings(findings.shown, started=taken - findings.time)
        yield from _of_folded(findings.folded)


def _of_findings(findings: Sequence[Finding], started: float) -> Values:
    attributed = {f.reading.subject.gpu for f in findings if f.reading.subject.scope is Scope.CONTAINER}
    for finding in findings:
        reading = finding.reading
        scope = reading.subject.scope
        yield from _of_trend(scope, finding, started)
        yield from _of_details(scope, reading)
        if finding.counters:
            yield from _of_counters(finding)
        # Alerts read the container's series, so the job's own device stands in where there is none.
        if scope is Scope.DEVICE and reading.own and reading.subject.gpu not in attributed:
            yield from _of_trend(Scope.CONTAINER, finding, started)


def _of_trend(scope: Scope, finding: Finding, started: float) -> Values:
    reading, assessment, forecast = finding.reading, finding.assessment, finding.forecast
    figures: dict[str, float | None] = {"memory_bytes": reading.bytes, "verdict": SEVERITY[assessment.verdict]}
    if line := assessment.trend:
        figures["slope_bytes_per_second"] = line.slope
        figures["leaking"] = assessment.verdict is Verdict.LEAKING
        if assessment.onset is not None:
            figures["growth_onset_timestamp_seconds"] = round(started + assessment.onset, 1)
            figures["slope_error_bytes_per_second"] = line.error
    if forecast:
        figures["time_to_limit_seconds"] = forecast.likely
        figures["time_to_limit_soonest_seconds"] = forecast.soonest
        figures["time_to_limit_latest_seconds"] = forecast.latest
    if reading.subject.pid is None:
        figures["limit_bytes"] = finding.limit
        if reading.limit and reading.occupied is not None:
            figures["headroom_bytes"] = max(0, reading.limit - reading.occupied)
    for name, value in figures.items():
        if value is not None:
            yield (scope, name, reading.subject, ()), value
    if finding.diagnosis:
        yield from _of_diagnosis(scope, reading.subject, finding.diagnosis)


def _of_diagnosis(scope: Scope, subject: Subject, diagnosis: Diagnosis) -> Values:
    if diagnosis.cause:
        yield (scope, "cause", subject, (("cause", diagnosis.cause),)), 1
    if scope is Scope.CONTAINER:
        likely = ", ".join(lead.cause for lead in diagnosis.likely)
        words = {
            "cause": diagnosis.cause,
            "evidence": diagnosis.gist,
            "likely": likely,
            "next_step": diagnosis.next_step,
        }
        yield (scope, "diagnosis_info", subject, tuple((name, text) for name, text in words.items() if text)), 1


def _of_counters(finding: Finding) -> Values:
    subject = finding.reading.subject
    for counter in finding.counters:
        labels, line = (("framework", counter.framework), ("counter", counter.name)), counter.assessment.trend
        yield (Scope.PROCESS, "allocator_bytes", subject, labels), counter.bytes
        if line:
            yield (Scope.PROCESS, "allocator_slope_bytes_per_second", subject, labels), line.slope
            yield (Scope.PROCESS, "allocator_leaking", subject, labels), counter.assessment.verdict is Verdict.LEAKING
        if (
            counter.name == ALLOCATED
            and (retries := finding.reading.details.get(f"{counter.framework}_retries")) is not None
        ):
            yield (Scope.PROCESS, "allocator_retries_total", subject, labels[:1]), retries


def _of_details(scope: Scope, reading: Reading) -> Values:
    subject = reading.subject
    for name, value in reading.details.items():
        if name in _KINDS:
            yield (scope, "memory_kind_bytes", subject, (("kind", name),)), value
        elif name in _METRIC_OF_DETAIL:
            yield (scope, _METRIC_OF_DETAIL[name], subject, ()), value
    if scope is Scope.GROUP:
        yield (scope, "upper_bound", subject, ()), reading.basis == Basis.UPPER_BOUND
    elif scope is Scope.CONTAINER and reading.basis:
        yield (scope, "memory_basis", subject, (("basis", reading.basis),)), 1
    elif scope is Scope.DEVICE:
        yield (scope, "own", subject, ()), reading.own
        yield (scope, "attribution", subject, (("level", str(reading.basis)),)), 1
        yield (scope, "attribution_exact", subject, ()), reading.basis == Attribution.EXACT
        yield (scope, "info", subject, (("uuid", subject.uuid or ""), ("model", subject.name))), 1


def _of_folded(folded: Iterable[Finding]) -> Values:
    processes = [finding.reading for finding in folded if finding.reading.subject.scope is Scope.PROCESS]
    yield ("folded", "processes", None, ()), len({reading.subject.pid for reading in processes})
    rest: Counter[tuple[Resource, str | None, str | None]] = Counter()
    for reading in processes:
        if reading.member_of is None:
            rest[reading.subject.resource, reading.subject.container, reading.subject.gpu] += reading.bytes
    for (resource, container, gpu), size in rest.items():
        subject = Subject(Scope.GROUP, resource, "", container=container, gpu=gpu, group="rest")
        yield (Scope.GROUP, "memory_bytes", subject, ()), size


def _describe(series: Series) -> tuple[str, str, dict[str, str]]:
    prefix, name, subject, further = series
    labels = subject and {
        "resource": subject.resource,
        "pid": subject.pid,
        "process": None if subject.pid is None else subject.name,
        "role": subject.role,
        "rank": subject.rank,
        "container": subject.container,
        "gpu": subject.gpu,
        "group": subject.group,
    }
    known = {label: str(value) for label, value in (*(labels or {}).items(), *further) if value is not None}
    return f"memslope_{prefix}_{name}", HELP[f"{prefix}_{name}"], known
