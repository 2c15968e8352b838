"""The agent's prometheus-client collector. It builds every series at scrape time, so none outlives its process."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import lru_cache
from math import inf

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric, Sample
from prometheus_client.registry import Collector

from memslope.agent.monitor import MonitorStatus
from memslope.detector.assessment import VERDICT_RANK, Verdict
from memslope.logs import internal_errors
from memslope.model.deaths import DeathSummary
from memslope.model.findings import RISK_RANK, Diagnosis, Finding, Findings
from memslope.model.issues import AGENT_ERROR, Source, SourceIssue
from memslope.model.samples import BYTES_PER_DESCRIPTOR, Attribution, Basis, Reading, Resource, Scope, Subject
from memslope.reports.death_summaries import to_labels
from memslope.reports.diagnosis import next_step, stable_evidence

_OF_EVERY_SCOPE = {
    "memory_bytes": "Memory that cannot be reclaimed. The verdict is about this figure.",
    "slope_bytes_per_second": "Rate of growth.",
    "leaking": "1 if growth has lasted for --sustain and is not levelling off.",
    "verdict": "0 unknown, 1 stable, 2 growing, 3 leaking.",
    "growth_onset_timestamp_seconds": "When the present growth began.",
    "time_to_limit_seconds": "Forecast time until the limit is reached, while memory grows.",
    "slope_error_bytes_per_second": "The margin of error of the slope, while memory grows.",
    "time_to_limit_soonest_seconds": "The near end of the forecast's interval.",
    "time_to_limit_latest_seconds": "The far end of the forecast's interval, unless that is never.",
    "cause": "1, with the cause of sustained growth, if the evidence shows one.",
}
HELP = {
    **{f"{scope}_{name}": text for scope in Scope for name, text in _OF_EVERY_SCOPE.items()},
    "process_memory_kind_bytes": "Host memory by kind. The verdict ignores file-backed memory.",
    "process_open_fds": "Open file descriptors.",
    "process_allocator_bytes": "A framework's own count of what it has allocated or reserved.",
    "process_allocator_slope_bytes_per_second": "Rate of growth of that counter.",
    "process_allocator_leaking": "1 if that counter grows like a leak.",
    "process_allocator_retries_total": "Times that the allocator had to empty its cache to find room.",
    "container_diagnosis_info": "The evidence for the cause or else the likely ones, and the next step.",
    "container_suspect_slope_bytes_per_second": "The process or group that is most to blame for growth, and its rate.",
    "container_risk": "0 none, 1 warning as it leaks, 2 critical as the evidence says that the job will soon die.",
    "container_forecast_trusted": "1 if the evidence supports that the limit will be reached, however far it is.",
    "container_bytes_per_step": "Growth per training step, while memory grows and the run's progress is known.",
    "container_open_fds": "Open file descriptors of the process whose descriptors grow most dangerously.",
    "container_max_fds": "That process's limit on open file descriptors.",
    "container_fds_slope_per_second": "Rate of growth of that process's open file descriptors.",
    "group_processes": "Processes in the group.",
    "group_upper_bound": "1 if shared pages count once for each member.",
    "container_limit_bytes": "The limit that the forecast is made against.",
    "container_headroom_bytes": "What is left under the limit, after the use of all who share it.",
    "container_memory_kind_bytes": "The cgroup's host memory by kind. The verdict ignores file-backed memory.",
    "container_memory_basis": "Where the total comes from: cgroup, processes or upper-bound.",
    "container_start_time_seconds": "When the container started. It changes at a restart.",
    "container_processes": "Watched processes.",
    "container_oom_kills_total": "Processes that the kernel has killed in the cgroup for lack of memory.",
    "container_peak_bytes": "The highest use so far, between samples too where the kernel tells it.",
    "container_close_peaks_total": "Peaks of host memory within 5% of the limit that the container came back from.",
    "container_death_timestamp_seconds": "When a process died of memory, with the pattern and the next step.",
    "container_death_limit_bytes": "The limit of the memory that ran out then.",
    "process_allocator_ooms_total": "Allocations that have failed, whether or not the job caught the error.",
    "device_limit_bytes": "The device's total memory.",
    "device_headroom_bytes": "The device's free memory.",
    "device_unexplained_bytes": "The part of the device's use that no watched process is known to hold.",
    "device_attribution": "How far the driver attributes memory to processes: exact, presence or none.",
    "device_attribution_exact": "1 if the driver tells each watched process's bytes.",
    "device_own": "1 if the job has the device to itself, so that its growth counts as the job's.",
    "device_info": "The device's UUID and model.",
    "folded_processes": "Processes without series of their own.",
    "progress_step": "Training steps done.",
    "progress_total_steps": "Training steps of the whole run.",
    "job_end_timestamp_seconds": "When the job will end: the earlier of its deadline and its last step.",
    "source_up": "1 if the source works.",
    "source_gap": "What a source cannot see, with the reason and how much it matters.",
    "last_sample_timestamp_seconds": "When the sample that is served was taken.",
    "pod_info": "The UID of the watched pod, which tells it from an earlier one of its name.",
    "collector_duration_seconds": "How long a collector took in the last sample.",
}
SUBJECT_LABELS = ("resource", "pid", "process", "role", "rank", "container", "gpu", "group")

log = logging.getLogger(__name__)


class AgentCollector(Collector):
    """Exports the latest findings of a job, or of each pod on a node."""

    def __init__(self, get_status: Callable[[], MonitorStatus]) -> None:
        self._get_status = get_status

    def collect(self) -> Iterable[Metric]:
        status = self._get_status()
        families: dict[str, Metric] = {}
        for job in (status, *status.pods):
            writer = _SeriesWriter(families, "", dict(job.labels))
            try:
                add_deaths(families, dict(job.labels), job.deaths)
                _add_job(writer, job, stalled=status.stalled)
            except Exception as error:
                internal_errors.report(log, "Some of a job's series are missing from /metrics", error)
                if AGENT_ERROR not in job.findings.issues:
                    _add_issue(writer, AGENT_ERROR)
        return families.values()


def add_deaths(families: dict[str, Metric], labels: dict[str, str], deaths: Iterable[DeathSummary]) -> None:
    """Add the series of one job's deaths. Of those that would have the same labels, the latest stands."""
    series = _SeriesWriter(families, "container_death_", labels)
    latest = {tuple(to_labels(death).items()): death for death in sorted(deaths, key=lambda death: death.time)}
    for own_labels, death in latest.items():
        series.add("timestamp_seconds", round(death.time, 1), **dict(own_labels))
    for (container, kind), limit in {(d.container, d.kind): d.limit_bytes for d in latest.values()}.items():
        series.add("limit_bytes", limit, kind=kind, **({"container": container} if container else {}))


class _SeriesWriter:
    """Adds series that share a name prefix and some labels to the metric families of one scrape."""

    def __init__(self, families: dict[str, Metric], prefix: str, labels: dict[str, str]) -> None:
        self._families, self._prefix, self._labels = families, prefix, labels

    def about(self, scope: Scope, subject: Subject) -> "_SeriesWriter":
        """A writer for the series of one subject, whose names begin with `scope`."""
        return _SeriesWriter(self._families, f"{scope}_", self._labels | _subject_labels(subject))

    def add(self, suffix: str, value: float | None, **more_labels: str) -> None:
        """Add one series. An unknown value is left out, so that it is never taken for zero."""
        if value is None:
            return
        name = self._prefix + suffix
        family = self._families.get(name)
        if family is None:
            family_type = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
            family = self._families[name] = family_type(f"memslope_{name}", HELP[name])
        # `add_metric` wants the same label names on each series, and ours leave out those that do not apply.
        labels = self._labels | more_labels if more_labels else self._labels
        family.samples.append(Sample(f"memslope_{name}", labels, value))


@lru_cache(maxsize=256)
def _subject_labels(subject: Subject) -> dict[str, str]:
    labels = subject._asdict() | {"process": None if subject.pid is None else subject.name}
    return {name: str(value) for name in SUBJECT_LABELS if (value := labels[name]) is not None}


def _add_job(job: _SeriesWriter, status: MonitorStatus, *, stalled: bool) -> None:
    findings, taken, sources = status.findings, status.taken, status.sources
    if findings.probed and Source.PROCFS in sources:
        sources += (Source.PROBE,)
    down = set(sources) if stalled or taken is None else {i.source for i in findings.issues if i.source_is_down}
    for source in sources:
        job.add("source_up", source not in down, source=source)
    for issue in findings.issues:
        _add_issue(job, issue)
    if status.pod_uid:
        job.add("pod_info", 1, uid=status.pod_uid)
    job.add("last_sample_timestamp_seconds", taken)
    for collector, seconds in status.durations.items():
        job.add("collector_duration_seconds", seconds, collector=collector)
    # Old figures from a sampler that is stuck would look like a healthy job.
    if taken is None or stalled:
        return
    first_sample, descriptors = taken - findings.time, []
    for finding in findings.shown:
        subject = finding.reading.subject
        if finding.assessment.onset is not None and finding.counts_descriptors:
            descriptors.append(finding)
            continue
        # Alerts read the containers' series, and the rest of a shared /dev/shm is not the job's.
        if not finding.reading.own and subject.scope is Scope.CONTAINER:
            continue
        series = job.about(subject.scope, subject)
        _add_trend(series, subject.scope, finding, first_sample)
        _add_details(series, finding.reading)
        _add_allocators(series, finding)
        if finding.stands_in_for_container:
            _add_trend(job.about(Scope.CONTAINER, subject), Scope.CONTAINER, finding, first_sample)
    _add_descriptors(job, descriptors, first_sample)
    _add_outlook(job, findings, first_sample)
    _add_folded(job, findings.folded)


def _add_issue(job: _SeriesWriter, issue: SourceIssue) -> None:
    job.add("source_gap", 1, source=issue.source, reason=issue.reason, severity=issue.severity)


def _add_trend(series: _SeriesWriter, scope: Scope, finding: Finding, first_sample: float) -> None:
    """Add a finding's size, verdict, forecast and cause. `first_sample` is the Unix time at which its times begin."""
    reading, assessment = finding.reading, finding.assessment
    series.add("memory_bytes", reading.bytes)
    _add_verdict(series, scope, finding, first_sample)
    if trend := assessment.trend:
        series.add("slope_bytes_per_second", trend.slope)
        if assessment.onset is not None:
            series.add("slope_error_bytes_per_second", trend.error)
            if scope is Scope.CONTAINER:
                blamed = finding.suspect.subject if finding.suspect else reading.subject
                slope = finding.suspect.slope if finding.suspect else trend.slope
                labels = _subject_labels(blamed._replace(container=reading.subject.container))
                series.add("suspect_slope_bytes_per_second", slope, **labels)
                series.add("bytes_per_step", finding.bytes_per_step)
    if reading.subject.pid is None:
        series.add("limit_bytes", finding.limit)
        if scope is Scope.CONTAINER:
            series.add("peak_bytes", finding.peak)
        if scope is Scope.CONTAINER and reading.subject.resource is Resource.HOST:
            series.add("close_peaks_total", finding.close_peaks)
        if reading.limit and reading.occupied is not None:
            series.add("headroom_bytes", max(0, reading.limit - reading.occupied))
    _add_diagnosis(series, scope, finding.diagnosis)


def _add_diagnosis(series: _SeriesWriter, scope: Scope, diagnosis: Diagnosis | None) -> None:
    if diagnosis and diagnosis.cause:
        series.add("cause", 1, cause=diagnosis.cause)
    if diagnosis and scope is Scope.CONTAINER:
        texts = {
            "cause": diagnosis.cause,
            "evidence": stable_evidence(diagnosis),
            "likely": ", ".join(diagnosis.likely),
        }
        texts |= {"next_step": next_step(diagnosis), "holder": diagnosis.holder}
        # Plain `location` is a common target label, for a region.
        texts["code_location"] = diagnosis.location and str(diagnosis.location)
        series.add("diagnosis_info", 1, **{label: text for label, text in texts.items() if text})


def _add_verdict(series: _SeriesWriter, scope: Scope, finding: Finding, first_sample: float) -> None:
    """Add the figures that are not in bytes: the verdict, the risk and the forecast."""
    assessment = finding.assessment
    series.add("verdict", VERDICT_RANK[assessment.verdict])
    if assessment.trend:
        series.add("leaking", assessment.verdict is Verdict.LEAKING)
        if scope is Scope.CONTAINER:
            series.add("risk", RISK_RANK[finding.risk.level])
        if assessment.onset is not None:
            series.add("growth_onset_timestamp_seconds", round(first_sample + assessment.onset, 1))
    if forecast := finding.forecast:
        series.add("time_to_limit_seconds", forecast.likely)
        series.add("time_to_limit_soonest_seconds", forecast.soonest)
        series.add("time_to_limit_latest_seconds", forecast.latest)
        if scope is Scope.CONTAINER:
            series.add("forecast_trusted", finding.risk.trusted)


def _add_descriptors(job: _SeriesWriter, growing: list[Finding], first_sample: float) -> None:
    """Let the process whose descriptors are worst stand for its container, as alerts read the containers' series."""

    def urgency(finding: Finding) -> tuple[int, bool, float]:
        return RISK_RANK[finding.risk.level], finding.leaks, -finding.forecast.likely if finding.forecast else -inf

    for name, worst in {f.subject.container: f for f in sorted(growing, key=urgency)}.items():
        container = job.about(Scope.CONTAINER, Subject.of_container(Resource.FDS, name))
        _add_verdict(container, Scope.CONTAINER, worst, first_sample)
        _add_diagnosis(container, Scope.CONTAINER, worst.diagnosis)
        process = job.about(Scope.CONTAINER, worst.subject)
        process.add("open_fds", worst.reading.bytes / BYTES_PER_DESCRIPTOR)
        process.add("max_fds", worst.limit and worst.limit / BYTES_PER_DESCRIPTOR)
        process.add("fds_slope_per_second", worst.slope / BYTES_PER_DESCRIPTOR)


def _add_outlook(job: _SeriesWriter, findings: Findings, first_sample: float) -> None:
    if progress := findings.progress:
        job.add("progress_step", progress.step)
        job.add("progress_total_steps", progress.total)
    if findings.ends_at is not None:
        job.add("job_end_timestamp_seconds", round(first_sample + findings.ends_at))


def _add_details(series: _SeriesWriter, reading: Reading) -> None:
    subject, details = reading.subject, reading.details
    series.add("memory_kind_bytes", details.anonymous, kind="anonymous")
    series.add("memory_kind_bytes", details.shared, kind="shared")
    series.add("memory_kind_bytes", details.file, kind="file")
    series.add("memory_kind_bytes", details.swap, kind="swap")
    if subject.scope is Scope.PROCESS:
        series.add("open_fds", details.descriptors)
    elif subject.scope is Scope.GROUP:
        series.add("processes", details.processes)
        series.add("upper_bound", reading.basis == Basis.UPPER_BOUND)
    elif subject.scope is Scope.CONTAINER:
        series.add("memory_kind_bytes", details.kernel, kind="kernel")
        series.add("processes", details.processes)
        series.add("oom_kills_total", details.oom_kills)
        series.add("start_time_seconds", details.started)
        if reading.basis:
            series.add("memory_basis", 1, basis=reading.basis)
    else:
        series.add("unexplained_bytes", details.unexplained)
        series.add("own", reading.own)
        series.add("attribution", 1, level=str(reading.basis))
        series.add("attribution_exact", reading.basis == Attribution.EXACT)
        series.add("info", 1, uuid=subject.uuid or "", model=subject.name)


def _add_allocators(series: _SeriesWriter, finding: Finding) -> None:
    for (framework, name), counter in finding.counters.items():
        labels = {"framework": framework, "counter": name}
        series.add("allocator_bytes", counter.reading.bytes, **labels)
        if trend := counter.assessment.trend:
            series.add("allocator_slope_bytes_per_second", trend.slope, **labels)
            series.add("allocator_leaking", counter.assessment.verdict is Verdict.LEAKING, **labels)
    for usage in finding.reading.details.allocators:
        series.add("allocator_retries_total", usage.retries, framework=usage.framework)
        series.add("allocator_ooms_total", usage.ooms, framework=usage.framework)


def _add_folded(job: _SeriesWriter, folded: Iterable[Finding]) -> None:
    """Count the processes beyond the cap, and add up those that are in no group as the group `rest`."""
    processes = [finding.reading for finding in folded if finding.reading.subject.scope is Scope.PROCESS]
    job.add("folded_processes", len({reading.subject.pid for reading in processes}))
    rest: dict[tuple[Resource, str | None, str | None], int] = defaultdict(int)
    for reading in processes:
        if reading.member_of is None and reading.subject.resource is not Resource.FDS:
            rest[reading.subject.resource, reading.subject.container, reading.subject.gpu] += reading.bytes
    for (resource, container, gpu), size in rest.items():
        subject = Subject(Scope.GROUP, resource, "", container=container, gpu=gpu, group="rest")
        job.about(Scope.GROUP, subject).add("memory_bytes", size)
