"""Findings in words, shared by the terminal and the report."""

from collections.abc import Iterable

from memslope.trend.assessment import SEVERITY, Verdict
from memslope.units import format_duration, format_rate, format_size
from memslope.watch.findings import Finding
from memslope.watch.sample import Basis, Resource, Role, Scope, Subject

MEMORY = {Resource.HOST: "host memory", Resource.GPU: "GPU memory", Resource.SHM: "/dev/shm"}
_SPECIFIC_FIRST = {Scope.PROCESS: 0, Scope.GROUP: 0, Scope.DEVICE: 1, Scope.CONTAINER: 2}


def who(subject: Subject) -> str:
    if subject.scope is Scope.DEVICE:
        return "whole device"
    if subject.scope is Scope.CONTAINER:
        return f"container {subject.container}" if subject.container else "whole job"
    rank = "" if subject.rank is None else f" rank {subject.rank}"
    if subject.group:
        return f"{subject.name}{rank} {subject.group} (of pid {subject.pid})"
    return f"{subject.name}{rank}{' worker' if subject.role is Role.WORKER else ''} (pid {subject.pid})"


def which_memory(subject: Subject) -> str:
    return f"GPU {subject.gpu} memory" if subject.gpu else MEMORY[subject.resource]


def size(finding: Finding) -> str:
    return ("at most " if finding.reading.basis == Basis.UPPER_BOUND else "") + format_size(finding.reading.bytes)


def since(finding: Finding) -> str:
    onset = finding.assessment.onset
    return "since the start" if not onset or onset < 1 else f"since {format_duration(onset)} into the run"


def forecast(finding: Finding) -> str | None:
    if finding.seconds_to_limit is None or finding.limit is None:
        return None
    limit = f"limit of {format_size(finding.limit)}"
    return (
        f"at its {limit}"
        if finding.seconds_to_limit < 0.5
        else f"{limit} in {format_duration(finding.seconds_to_limit)}"
    )


def growth(finding: Finding) -> str:
    """Such as `train.py (pid 41): host memory 8.5 GiB, +1.2 GiB/h since the start, limit of 16 GiB in 6 h`."""
    subject = finding.reading.subject
    parts = [f"{who(subject)}: {which_memory(subject)} {size(finding)}"]
    if finding.assessment.onset is not None:
        parts.append(f"{format_rate(finding.assessment.slope or 0)} {since(finding)}")
    return ", ".join(filter(None, [*parts, forecast(finding)]))


def evidence(finding: Finding) -> list[str]:
    reading, assessment = finding.reading, finding.assessment
    lines = []
    if assessment.onset is not None:
        lines.append(f"{which_memory(reading.subject)} {format_rate(assessment.slope or 0)} {since(finding)}")
    if prediction := forecast(finding):
        lines.append(prediction)
    if assessment.first_leaking is not None and assessment.verdict is not Verdict.LEAKING:
        lines.append(f"was called leaking {format_duration(assessment.first_leaking)} into the run, but no longer is")
    if reading.basis == Basis.UPPER_BOUND:
        lines.append("an upper bound: pages that these processes share count once for each")
    if reading.subject.scope is Scope.DEVICE:
        lines.append("judged whole, as the job's own GPU" if reading.own else "may hold other jobs' memory")
    return lines


def worst_first(findings: Iterable[Finding]) -> list[Finding]:
    """Among equals, the process comes before its total, and the fastest or else the largest first."""

    def order(finding: Finding) -> tuple[int, int, bool, float]:
        assessment, reading = finding.assessment, finding.reading
        weight = assessment.slope if assessment.onset is not None else reading.bytes
        scope = _SPECIFIC_FIRST[reading.subject.scope]
        return -SEVERITY[assessment.verdict], scope, reading.member_of is not None, -(weight or 0)

    return sorted(findings, key=order)
