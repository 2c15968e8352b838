"""What one sample could and could not see, source by source."""

import textwrap

from memslope.console import Console
from memslope.model.issues import Severity
from memslope.model.samples import Attribution, Basis, Reading, Resource, Sample, Scope
from memslope.units import format_size

_MAX_TOTALS = 8
_INDENT = 11
_TITLES = {"procfs": "Processes (procfs)", "cgroup": "Totals and limits (cgroup)", "nvml": "GPUs (NVML)"}
_COLOURS = {"ok": "green", Severity.LIMITED: "yellow", Severity.FAILING: "red"}
_BASES: dict[str | None, str] = {
    Basis.CGROUP: "from its cgroup",
    Basis.PROCESSES: "from its processes",
    Basis.UPPER_BOUND: "an upper bound from its processes",
    Attribution.EXACT: "each process's memory is known",
    Attribution.PRESENCE: "its processes are known, but not their memory",
    Attribution.NONE: "its processes are not known",
}


def print_checkup(console: Console, sample: Sample, driver: str) -> None:
    seen = {"procfs": _processes(sample), "cgroup": _totals(sample), "nvml": _devices(sample, driver)}
    width = max(40, min(console.width or 100, 120) - _INDENT)
    lines: list[tuple[str, str | None]] = []
    for source in ("procfs", "cgroup", "nvml"):
        lines.append((_TITLES[source], None))
        entries = [("ok", text) for text in seen[source]]
        for issue in sample.issues:
            if issue.source == source:
                entries += [(issue.severity, issue.message), *([("", f"Fix: {issue.fix}")] if issue.fix else [])]
        for state, text in entries:
            for number, part in enumerate(textwrap.wrap(text, width, break_on_hyphens=False)):
                lines.append((f"  {'' if number else state}".ljust(_INDENT) + part, _COLOURS.get(state)))
    console.write(lines)


def _select(sample: Sample, scope: Scope, resource: Resource) -> list[Reading]:
    return [reading for reading in sample.readings if reading.subject.matches(scope, resource)]


def _processes(sample: Sample) -> list[str]:
    processes = _select(sample, Scope.PROCESS, Resource.HOST)
    ranks = {reading.subject.rank for reading in processes} - {None}
    counted = sum(reading.details.descriptors is not None for reading in processes)
    lines = [f"Processes: {len(processes)}. Ranks: {len(ranks)}. With a descriptor count: {counted}."] * bool(processes)
    return lines + [
        f"/dev/shm{_where(r)}: {_use(r)}." for r in _select(sample, Scope.CONTAINER, Resource.SHM)[:_MAX_TOTALS]
    ]


def _totals(sample: Sample) -> list[str]:
    totals = _select(sample, Scope.CONTAINER, Resource.HOST)
    lines = [f"Host memory{_where(r)}: {_use(r)}, {_BASES[r.basis]}." for r in totals[:_MAX_TOTALS]]
    return lines + [f"And {len(totals) - _MAX_TOTALS} more containers."] * (len(totals) > _MAX_TOTALS)


def _devices(sample: Sample, driver: str) -> list[str]:
    lines = [f"Driver {driver}."] if driver else []
    for reading in _select(sample, Scope.DEVICE, Resource.GPU):
        judged = ""
        if reading.own:
            judged = " It is judged whole, as the job's own."
        elif reading.basis != Attribution.EXACT:
            judged = " It is not known to be the job's own, so it does not set the verdict."
        lines.append(
            f"GPU {reading.subject.gpu}, {reading.subject.name}: {_use(reading)}; {_BASES[reading.basis]}.{judged}"
        )
    return lines


def _where(reading: Reading) -> str:
    return f" of container {reading.subject.container}" if reading.subject.container else ""


def _use(reading: Reading) -> str:
    return format_size(reading.bytes) + (f" of {format_size(reading.limit)}" if reading.limit else ", limit unknown")
