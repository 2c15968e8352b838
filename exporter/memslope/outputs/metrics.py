"""The Prometheus metrics, built afresh from one snapshot so that no series outlives its process."""

from collections import Counter
from collections.abc import Iterable, Iterator

from prometheus_client import Metric, generate_latest
from prometheus_client.registry import Collector

from memslope import __version__
from memslope.sources.gap import SOURCES
from memslope.sources.nvml.driver import Attribution
from memslope.trend.assessment import SEVERITY, Verdict
from memslope.watch.findings import Finding
from memslope.watch.sample import Basis, Scope, Subject
from memslope.watch.watcher import Snapshot

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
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
}
HELP = {
    **{f"{scope}_{name}": text for scope in Scope for name, text in _OF_EVERY_SCOPE.items()},
    "process_memory_kind_bytes": "Host memory by kind. File-backed memory is not judged.",
    "process_open_fds": "Open file descriptors.",
    "group_processes": "Processes in the group.",
    "group_upper_bound": "1 if shared pages count once for each member.",
    "container_limit_bytes": "The limit that the forecast is made against.",
    "container_headroom_bytes": "What is left under the limit, after the use of all who share it.",
    "container_memory_kind_bytes": "Host memory by kind, from the cgroup. File-backed memory is not judged.",
    "container_memory_basis": "Where the total comes from: cgroup, processes or upper-bound.",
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
    "build_info": "The version of memslope.",
}
_METRIC_OF_DETAIL = {
    "descriptors": "open_fds",
    "oom_kills": "oom_kills_total",
    "processes": "processes",
    "unexplained": "unexplained_bytes",
}

Labels = dict[str, str]


def render_metrics(snapshot: Snapshot) -> bytes:
    return generate_latest(SnapshotCollector(snapshot))  # type: ignore[arg-type, unused-ignore]


class SnapshotCollector(Collector):
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._families: dict[str, Metric] = {}

    def collect(self) -> Iterator[Metric]:
        self._families = {}
        findings, taken, stalled = self._snapshot
        self._put("build_info", {"version": __version__}, 1)
        self._add_sources()
        if taken is not None:
            self._put("last_sample_timestamp_seconds", {}, taken)
        # Figures from a sampler that is stuck would pass for health.
        if taken is not None and not stalled:
            self._add_findings(list(findings.shown), started=taken - findings.time)
            self._add_folded(findings.folded)
        yield from self._families.values()

    def _put(self, name: str, labels: Labels, value: float | None) -> None:
        if value is None:
            return
        full_name = f"memslope_{name}"
        family = self._families.get(name)
        if family is None:
            kind = "counter" if name.endswith("_total") else "gauge"
            family = self._families[name] = Metric(full_name.removesuffix("_total"), HELP[name], kind)
        family.add_sample(full_name, labels, value)

    def _add_sources(self) -> None:
        findings, taken, stalled = self._snapshot
        blind = set(SOURCES) if stalled or taken is None else {gap.source for gap in findings.gaps if gap.blinds}
        for source in SOURCES:
            self._put("source_up", {"source": source}, source not in blind)
        for gap in findings.gaps:
            self._put("source_gap", {"source": gap.source, "reason": gap.reason, "severity": gap.severity}, 1)

    def _add_findings(self, findings: list[Finding], started: float) -> None:
        attributed = {f.reading.subject.gpu for f in findings if f.reading.subject.scope is Scope.CONTAINER}
        for finding in findings:
            reading = finding.reading
            scope, labels = reading.subject.scope, _labels(reading.subject)
            self._add_trend(scope, labels, finding, started)
            self._add_details(scope, labels, finding)
            if scope is Scope.DEVICE:
                self._add_device(labels, finding)
                # Alerts read the container's series, so the job's own device stands in where there is none.
                if reading.own and reading.subject.gpu not in attributed:
                    self._add_trend(Scope.CONTAINER, labels, finding, started)

    def _add_trend(self, scope: Scope, labels: Labels, finding: Finding, started: float) -> None:
        reading, assessment = finding.reading, finding.assessment
        self._put(f"{scope}_memory_bytes", labels, reading.bytes)
        self._put(f"{scope}_verdict", labels, SEVERITY[assessment.verdict])
        if assessment.verdict is not Verdict.UNKNOWN:
            self._put(f"{scope}_slope_bytes_per_second", labels, assessment.slope)
            self._put(f"{scope}_leaking", labels, assessment.verdict is Verdict.LEAKING)
        if assessment.onset is not None and assessment.trend:
            self._put(f"{scope}_growth_onset_timestamp_seconds", labels, round(started + assessment.onset, 1))
            self._put(f"{scope}_slope_error_bytes_per_second", labels, assessment.trend.error)
        if forecast := finding.forecast:
            self._put(f"{scope}_time_to_limit_seconds", labels, forecast.likely)
            self._put(f"{scope}_time_to_limit_soonest_seconds", labels, forecast.soonest)
            self._put(f"{scope}_time_to_limit_latest_seconds", labels, forecast.latest)
        if scope in (Scope.CONTAINER, Scope.DEVICE):
            self._put(f"{scope}_limit_bytes", labels, finding.limit)
            if reading.limit and reading.occupied is not None:
                self._put(f"{scope}_headroom_bytes", labels, max(0, reading.limit - reading.occupied))

    def _add_details(self, scope: Scope, labels: Labels, finding: Finding) -> None:
        reading = finding.reading
        for name, value in reading.details.items():
            if name in _KINDS:
                self._put(f"{scope}_memory_kind_bytes", {**labels, "kind": name}, value)
            else:
                self._put(f"{scope}_{_METRIC_OF_DETAIL[name]}", labels, value)
        if scope is Scope.GROUP:
            self._put("group_upper_bound", labels, reading.basis == Basis.UPPER_BOUND)
        elif scope is Scope.CONTAINER and reading.basis:
            self._put("container_memory_basis", {**labels, "basis": reading.basis}, 1)

    def _add_device(self, labels: Labels, finding: Finding) -> None:
        reading = finding.reading
        self._put("device_own", labels, reading.own)
        self._put("device_attribution", {**labels, "level": str(reading.basis)}, 1)
        self._put("device_attribution_exact", labels, reading.basis == Attribution.EXACT)
        self._put("device_info", {**labels, "uuid": reading.subject.uuid or "", "model": reading.subject.name}, 1)

    def _add_folded(self, folded: Iterable[Finding]) -> None:
        processes = [finding.reading for finding in folded if finding.reading.subject.scope is Scope.PROCESS]
        self._put("folded_processes", {}, len({reading.subject.pid for reading in processes}))
        rest: Counter[Subject] = Counter()
        for reading in processes:
            if reading.member_of is None:
                rest[reading.subject._replace(name="", pid=None, role=None, rank=None, group="rest")] += reading.bytes
        for subject, size in rest.items():
            self._put("group_memory_bytes", _labels(subject), size)


def _labels(subject: Subject) -> Labels:
    labels = {
        "resource": subject.resource,
        "pid": subject.pid,
        "process": None if subject.pid is None else subject.name,
        "role": subject.role,
        "rank": subject.rank,
        "container": subject.container,
        "gpu": subject.gpu,
        "group": subject.group,
    }
    return {name: str(value) for name, value in labels.items() if value is not None}
