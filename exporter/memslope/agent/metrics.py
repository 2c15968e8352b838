"""The Prometheus metrics, built afresh from one snapshot so that no series outlives its process."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from memslope import __version__
from memslope.agent.exposition import Exposition, Put
from memslope.agent.monitor import Labels, Snapshot
from memslope.detector.assessment import VERDICT_RANK, Verdict
from memslope.model.findings import ALLOCATED, Diagnosis, Finding
from memslope.model.issues import Source
from memslope.model.samples import Attribution, Basis, Reading, Resource, Scope, Subject
from memslope.reports.diagnosis import next_step, stable_evidence

_KINDS = {kind: (("kind", kind),) for kind in ("anonymous", "shared", "file", "swap", "kernel")}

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

_Owner = tuple[str, Subject | None, Labels]
"""The first half of its series' names, whose they are, and the labels of its job."""
_Page = Exposition[_Owner]


class MetricsPage:
    def __init__(self) -> None:
        self._last: _Page | None = None

    def render(self, snapshot: Snapshot) -> bytes:
        page = Exposition(_describe, self._last)
        page.of(("build", None, snapshot.labels))("info", 1, (("version", __version__),))
        for part in (snapshot, *snapshot.pods):
            _add_job(page, part, stalled=snapshot.stalled)
        text, self._last = page.finish(), page
        return text


def _add_job(page: _Page, snapshot: Snapshot, *, stalled: bool) -> None:
    findings, taken, sources, labels = snapshot.findings, snapshot.taken, snapshot.sources, snapshot.labels
    sources += (Source.PROBE,) * (findings.probed and "procfs" in sources)
    put = page.of(("", None, labels))
    if snapshot.pod_uid:
        put("pod_info", 1, (("uid", snapshot.pod_uid),))
    blind = (
        set(sources)
        if stalled or taken is None
        else {issue.source for issue in findings.issues if issue.source_is_down}
    )
    for source in sources:
        put("source_up", source not in blind, (("source", source),))
    for issue in findings.issues:
        put("source_gap", 1, (("source", issue.source), ("reason", issue.reason), ("severity", issue.severity)))
    put("last_sample_timestamp_seconds", taken)
    # Figures from a sampler that is stuck would pass for health.
    if taken is not None and not stalled:
        _add_findings(page, findings.shown, labels, started=taken - findings.time)
        _add_folded(page, findings.folded, labels)


def _add_findings(page: _Page, findings: Sequence[Finding], labels: Labels, started: float) -> None:
    for finding in findings:
        reading = finding.reading
        subject = reading.subject
        put = page.of((subject.scope, subject, labels))
        _put_trend(put, subject.scope, finding, started)
        _put_details(put, reading)
        if finding.counters:
            _put_counters(page.of((Scope.PROCESS, subject, labels)), finding)
        if finding.stands_in_for_container:
            _put_trend(page.of((Scope.CONTAINER, subject, labels)), Scope.CONTAINER, finding, started)


def _put_trend(put: Put, scope: Scope, finding: Finding, started: float) -> None:
    reading, assessment = finding.reading, finding.assessment
    put("memory_bytes", reading.bytes)
    put("verdict", VERDICT_RANK[assessment.verdict])
    if line := assessment.trend:
        put("slope_bytes_per_second", line.slope)
        put("leaking", assessment.verdict is Verdict.LEAKING)
        if assessment.onset is not None:
            put("growth_onset_timestamp_seconds", round(started + assessment.onset, 1))
            put("slope_error_bytes_per_second", line.error)
    if forecast := finding.forecast:
        put("time_to_limit_seconds", forecast.likely)
        put("time_to_limit_soonest_seconds", forecast.soonest)
        put("time_to_limit_latest_seconds", forecast.latest)
    if reading.subject.pid is None:
        put("limit_bytes", finding.limit)
        if reading.limit and reading.occupied is not None:
            put("headroom_bytes", max(0, reading.limit - reading.occupied))
    if finding.diagnosis:
        _put_diagnosis(put, scope, finding.diagnosis)


def _put_diagnosis(put: Put, scope: Scope, diagnosis: Diagnosis) -> None:
    if diagnosis.cause:
        put("cause", 1, (("cause", diagnosis.cause),))
    if scope is Scope.CONTAINER:
        words = {
            "cause": diagnosis.cause,
            "evidence": stable_evidence(diagnosis),
            "likely": ", ".join(lead.cause for lead in diagnosis.likely),
            "next_step": next_step(diagnosis),
        }
        put("diagnosis_info", 1, tuple((name, text) for name, text in words.items() if text))


def _put_counters(put: Put, finding: Finding) -> None:
    for counter in finding.counters:
        labels, line = (("framework", counter.framework), ("counter", counter.name)), counter.assessment.trend
        put("allocator_bytes", counter.bytes, labels)
        if line:
            put("allocator_slope_bytes_per_second", line.slope, labels)
            put("allocator_leaking", counter.assessment.verdict is Verdict.LEAKING, labels)
        if counter.name == ALLOCATED:
            usage = finding.reading.details.allocator(counter.framework)
            put("allocator_retries_total", usage and usage.retries, labels[:1])


def _put_details(put: Put, reading: Reading) -> None:
    subject = reading.subject
    for name, value in reading.details._asdict().items():
        if kind := _KINDS.get(name):
            put("memory_kind_bytes", value, kind)
        elif name in _METRIC_OF_DETAIL:
            put(_METRIC_OF_DETAIL[name], value)
    if subject.scope is Scope.GROUP:
        put("upper_bound", reading.basis == Basis.UPPER_BOUND)
    elif subject.scope is Scope.CONTAINER and reading.basis:
        put("memory_basis", 1, (("basis", reading.basis),))
    elif subject.scope is Scope.DEVICE:
        put("own", reading.own)
        put("attribution", 1, (("level", str(reading.basis)),))
        put("attribution_exact", reading.basis == Attribution.EXACT)
        put("info", 1, (("uuid", subject.uuid or ""), ("model", subject.name)))


def _add_folded(page: _Page, folded: Iterable[Finding], labels: Labels) -> None:
    processes = [finding.reading for finding in folded if finding.reading.subject.scope is Scope.PROCESS]
    page.of(("folded", None, labels))("processes", len({reading.subject.pid for reading in processes}))
    rest: dict[tuple[Resource, str | None, str | None], int] = defaultdict(int)
    for reading in processes:
        if reading.member_of is None:
            rest[reading.subject.resource, reading.subject.container, reading.subject.gpu] += reading.bytes
    for (resource, container, gpu), size in rest.items():
        subject = Subject(Scope.GROUP, resource, "", container=container, gpu=gpu, group="rest")
        page.of((Scope.GROUP, subject, labels))("memory_bytes", size)


def _describe(owner: _Owner, name: str) -> tuple[str, str, dict[str, str]]:
    prefix, subject, of_job = owner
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
    known = {label: str(value) for label, value in (*(labels or {}).items(), *of_job) if value is not None}
    name = f"{prefix}_{name}" if prefix else name
    return f"memslope_{name}", HELP[name], known
