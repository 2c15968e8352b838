"""Findings in words, shared by the terminal and the reports."""

from collections.abc import Iterable

from memslope.detector.assessment import VERDICT_RANK, Verdict
from memslope.detector.replay_buffer import LeakInterval
from memslope.model.findings import Diagnosis, Finding, Findings
from memslope.model.issues import SourceIssue
from memslope.model.samples import BYTES_PER_PERCENT, Basis, Reading, Resource, Role, Scope, Subject
from memslope.units import MIB, format_duration, format_rate, format_size

MEMORY = {Resource.HOST: "host memory", Resource.GPU: "GPU memory", Resource.SHM: "/dev/shm"}
_SPECIFIC_FIRST = {Scope.PROCESS: 0, Scope.GROUP: 0, Scope.DEVICE: 1, Scope.CONTAINER: 2}
_HEADLINES = {
    Verdict.UNKNOWN: "unknown, as there were fewer than six samples",
    Verdict.STABLE: "stable, no leak found",
    Verdict.GROWING: "growing, but too briefly or too unevenly to call it a leak",
    Verdict.LEAKING: "leaking",
}
_CAVEATS: dict[str | None, str] = {
    Basis.UPPER_BOUND: "an upper bound: pages that these processes share count once for each",
    Basis.MACHINE: "the machine's /dev/shm, which other programs can fill too",
    Basis.PROBE: "the framework's own figure, without the CUDA context and other libraries' memory",
    Basis.PERCENT: "the file gives only a percentage, so sizes are unknown",
}


def blind_spots(findings: Findings) -> list[SourceIssue]:
    """The gaps in which a leak could hide."""
    return [issue for issue in findings.issues if issue.is_blind_spot]


def headline(findings: Findings) -> str:
    if findings.verdict is Verdict.STABLE and blind_spots(findings):
        return "stable as far as seen, but not all was seen"
    if findings.verdict is Verdict.STABLE and any((leak := former_leak(f)) and leak.released for f in findings.shown):
        return "stable at the end, after growth that was released"
    if findings.verdict is Verdict.GROWING and any(
        finding.assessment.within_expected_growth for finding in findings.shown
    ):
        return "growing, but not by more than was expected"
    return _HEADLINES[findings.verdict]


def is_telling(finding: Finding) -> bool:
    """A worker's RSS is mostly its parent's, so its group speaks for it unless it leaks."""
    if finding.reading.member_of:
        return finding.assessment.verdict is Verdict.LEAKING
    cells = finding.run_summary.downsampled.cells() if finding.run_summary else []
    return finding.reading.subject.resource is not Resource.SHM or any(cell.high >= MIB for cell in cells)


def former_leak(finding: Finding) -> LeakInterval | None:
    over = finding.run_summary and finding.reading.own and finding.assessment.verdict is not Verdict.LEAKING
    return finding.run_summary.longest_leak if finding.run_summary and over else None


def history(finding: Finding) -> str | None:
    """Of a series that was called leaking, and no longer is."""
    if leak := former_leak(finding):
        then = finding._replace(assessment=leak.last.assessment)
        ending = "fell back, as at a restart or the end of an epoch" if leak.released else "levelled off"
        growth = f"{rate(then)} for {format_duration(leak.length)} to {amount(finding, leak.last.value)}"
        return f"grew like a leak, at {growth}, and {ending} {format_duration(leak.last.time)} into the run"
    when = finding.assessment.first_leaking
    if when is None or finding.assessment.verdict is Verdict.LEAKING:
        return None
    return f"was called leaking {format_duration(when)} into the run, but no longer is"


def who(reading: Reading) -> str:
    subject = reading.subject
    rank = "" if subject.rank is None else f" rank {subject.rank}"
    if reading.basis in (Basis.FILE, Basis.PERCENT):
        return f"{subject.name}{rank}" + ("" if subject.pid is None else f" (pid {subject.pid})")
    if reading.basis == Basis.MACHINE:
        return "any program on this machine"
    if subject.scope is Scope.DEVICE:
        return "whole device"
    if subject.scope is Scope.CONTAINER:
        return f"container {subject.container}" if subject.container else "whole job"
    return name_process(subject)


def name_process(subject: Subject) -> str:
    """Such as `train.py rank 3 (pid 7)`, or for a group `train.py workers (of pid 7)`."""
    rank = "" if subject.rank is None else f" rank {subject.rank}"
    if subject.group:
        return f"{subject.name}{rank} {subject.group} (of pid {subject.pid})"
    return f"{subject.name}{rank}{' worker' if subject.role is Role.WORKER else ''} (pid {subject.pid})"


def which_memory(subject: Subject) -> str:
    return name_memory(subject.resource, subject.gpu)


def name_memory(resource: Resource, gpu: str | None) -> str:
    return f"GPU {gpu} memory" if gpu else MEMORY[resource]


def amount(finding: Finding, size: float) -> str:
    return f"{size / BYTES_PER_PERCENT:.3g}%" if finding.reading.basis == Basis.PERCENT else format_size(size)


def size(finding: Finding) -> str:
    return ("at most " if finding.reading.basis == Basis.UPPER_BOUND else "") + amount(finding, finding.reading.bytes)


def rate(finding: Finding, offset: float = 0.0) -> str:
    slope = finding.assessment.slope or 0
    if finding.reading.basis == Basis.PERCENT:
        return f"{(slope + offset) / BYTES_PER_PERCENT * 3600:+.3g}%/h"
    return format_rate(slope + offset, like=slope)


def since(finding: Finding) -> str:
    onset, trend = finding.assessment.onset, finding.assessment.trend
    at_start = not onset or not trend or onset < 0.05 * trend.time
    return "since the start" if at_start else f"since {format_duration(onset or 0)} into the run"


def forecast(finding: Finding) -> str | None:
    if finding.forecast is None or finding.limit is None:
        return None
    limit, left = f"limit of {amount(finding, finding.limit)}", finding.forecast.likely
    if left < 0.5:
        return f"at {'their' if finding.inside_pool else 'its'} {limit}"
    return f"{'their ' * finding.inside_pool}{limit} in {format_duration(left)}"


def growth(finding: Finding) -> str:
    """Such as `train.py (pid 41): host memory 8.5 GiB, +1.2 GiB/h since the start, limit of 16 GiB in 6 h`."""
    parts = [f"{who(finding.reading)}: {which_memory(finding.reading.subject)} {size(finding)}"]
    if finding.assessment.onset is not None:
        parts.append(f"{'live tensors ' * finding.inside_pool}{rate(finding)} {since(finding)}")
    return ", ".join(filter(None, [*parts, forecast(finding)]))


def details(finding: Finding) -> list[str]:
    """The intervals, and the shape."""
    line, steps, predicted = finding.assessment.trend, finding.assessment.steps, finding.forecast
    lines = []
    if line and finding.assessment.onset is not None:
        low, high = rate(finding, -line.error), rate(finding, line.error)
        lines.append(f"rate good to {line.error / line.slope:.1%}" if low == high else f"rate between {low} and {high}")
    if predicted and predicted.likely >= 0.5:
        soonest = format_duration(predicted.soonest)
        latest = "never" if predicted.latest is None else format_duration(predicted.latest)
        lines += [f"time left between {soonest} and {latest}"] * (soonest != latest)
    if steps:
        lines.append(f"steps of {amount(finding, steps.size)} about every {format_duration(steps.period)}")
    if finding.inside_pool:
        lines.append("live tensors grow inside a pool that is already reserved, where the driver cannot see them")
    if finding.assessment.within_expected_growth:
        lines.append("not called a leak, as it is within the growth that was expected")
    return lines


def evidence(finding: Finding) -> list[str]:
    reading, assessment = finding.reading, finding.assessment
    lines = []
    if assessment.onset is not None:
        what = "live tensors" if finding.inside_pool else which_memory(reading.subject)
        lines.append(f"{what} {rate(finding)} {since(finding)}")
    lines += filter(None, [forecast(finding), *details(finding), history(finding), _CAVEATS.get(reading.basis)])
    if reading.subject.scope is Scope.DEVICE and reading.basis not in (Basis.FILE, Basis.PERCENT):
        lines.append("judged whole, as the job's own GPU" if reading.own else "may hold other jobs' memory")
    return [*lines, *(finding.diagnosis.evidence if finding.diagnosis else ())]


def explanation(diagnosis: Diagnosis, *, briefly: bool = False) -> list[str]:
    """The cause and what to do, or the likely ones and how to tell."""
    evidence = "; ".join(diagnosis.evidence)
    if diagnosis.cause:
        return [f"Cause: {diagnosis.cause}: {evidence}.", f"Next: {diagnosis.next_step}"]
    unknown = f"Cause: not known{f'; {evidence}' if evidence else ''}."
    if briefly:
        return [
            f"{unknown} Likely: {', '.join(lead.cause for lead in diagnosis.likely)}.",
            f"Next: {diagnosis.next_step}",
        ]
    lines = [f"{unknown} Likely ones, and a test for each:"]
    lines += [f"  {lead.cause}: {lead.test}" for lead in diagnosis.likely]
    is_new = all(diagnosis.next_step != lead.test for lead in diagnosis.likely)
    return lines + [f"Next: {diagnosis.next_step}"] * is_new


def diagnosed(findings: Iterable[Finding]) -> list[tuple[Finding, Diagnosis]]:
    """The worst first, and each diagnosis once. Those without a cause are told only where none has one."""
    found = [(f, f.diagnosis) for f in worst_first(findings) if f.diagnosis and f.reading.own]
    # A group speaks for its members.
    keys = {finding.reading.key for finding, _ in found}
    found = [entry for entry in found if entry[0].reading.member_of not in keys]
    distinct: dict[tuple[str, str], tuple[Finding, Diagnosis]] = {}
    for finding, diagnosis in found:
        if diagnosis.cause:
            distinct.setdefault((diagnosis.cause, diagnosis.gist), (finding, diagnosis))
    return list(distinct.values()) or found[:1]


def worst_first(findings: Iterable[Finding]) -> list[Finding]:
    """Among equals, the process comes before its total, and the fastest or else the largest first."""

    def order(finding: Finding) -> tuple[int, int, bool, float]:
        assessment, reading = finding.assessment, finding.reading
        weight = assessment.slope if assessment.onset is not None else reading.bytes
        scope = _SPECIFIC_FIRST[reading.subject.scope]
        return -VERDICT_RANK[assessment.verdict], scope, reading.member_of is not None, -(weight or 0)

    return sorted(findings, key=order)
