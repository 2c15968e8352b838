"""`memslope doctor`: takes one sample, and prints what each source could and could not measure."""

import textwrap
from collections.abc import Collection

from memslope.collectors.kernel.procfs import Procfs
from memslope.collectors.platform import Platform
from memslope.collectors.process.collector import Target
from memslope.collectors.sampler import Sampler, SamplerSettings
from memslope.console import Console
from memslope.model.issues import Severity, Source
from memslope.model.samples import Attribution, Basis, Reading, Resource, Sample, Scope
from memslope.units import format_size

_INTERVAL = 250.0  # It takes only one sample, so that may spend the PSS budget of a long interval.
_GPU_TIMEOUT = 16.0  # Long enough for a driver that hangs to be reported as such.
_MAX_TOTALS = 8
_INDENT = 11
_COLOURS = {"ok": "green", Severity.LIMITED: "yellow", Severity.FAILING: "red"}
_BASES: dict[str | None, str] = {
    Basis.CGROUP: "from its cgroup",
    Basis.PROCESSES: "from its processes",
    Basis.UPPER_BOUND: "an upper bound from its processes",
    Attribution.EXACT: "each process's memory is known",
    Attribution.PRESENCE: "its processes are known, but not their memory",
    Attribution.NONE: "its processes are not known",
}


def check_sources(target: Target, own_gpus: Collection[str]) -> bool:
    """Print the state of each source. Returns whether all that should work do."""
    platform = Platform(Procfs())
    gpus = platform.gpu_backend.open_reader(lambda: None, None)
    try:
        driver = gpus.read(_GPU_TIMEOUT).driver
        sample = Sampler(platform, target, gpus, SamplerSettings(_INTERVAL, own_gpus=own_gpus)).take()
    finally:
        gpus.close()
    gpu_source, console = platform.gpu_backend.source, Console(1)
    sections = [
        (Source.PROCFS, "Processes (procfs)", _processes(sample)),
        (Source.CGROUP, "Totals and limits (cgroup)", _totals(sample)),
        (gpu_source, f"GPUs ({gpu_source.upper()})", _devices(sample, driver)),
    ]
    width = max(40, min(console.width or 100, 120) - _INDENT)
    lines: list[tuple[str, str | None]] = []
    for source, title, measured in sections:
        lines.append((title, None))
        entries = [("ok", text) for text in measured]
        for issue in sample.issues:
            if issue.source == source:
                entries += [(issue.severity, issue.message), *([("", f"Fix: {issue.fix}")] if issue.fix else [])]
        for state, text in entries:
            for number, part in enumerate(textwrap.wrap(text, width, break_on_hyphens=False)):
                lines.append((f"  {'' if number else state}".ljust(_INDENT) + part, _COLOURS.get(state)))
    console.write(lines)
    return not any(issue.severity is Severity.FAILING for issue in sample.issues)


def _select(sample: Sample, scope: Scope, resource: Resource) -> list[Reading]:
    return [reading for reading in sample.readings if reading.subject.matches(scope, resource)]


def _processes(sample: Sample) -> list[str]:
    processes = _select(sample, Scope.PROCESS, Resource.HOST)
    ranks = {reading.subject.rank for reading in processes} - {None}
    counted = sum(reading.details.descriptors is not None for reading in processes)
    counts = f"Processes: {len(processes)}. Ranks: {len(ranks)}. With a descriptor count: {counted}."
    mounts = [reading for reading in _select(sample, Scope.CONTAINER, Resource.SHM) if reading.own]
    shm = [f"/dev/shm{_where(reading)}: {_use(reading)}." for reading in mounts[:_MAX_TOTALS]]
    return [counts, *shm] if processes else shm


def _totals(sample: Sample) -> list[str]:
    totals = _select(sample, Scope.CONTAINER, Resource.HOST)
    lines = [f"Host memory{_where(r)}: {_use(r)}, {_BASES[r.basis]}." for r in totals[:_MAX_TOTALS]]
    return [*lines, f"And {len(totals) - _MAX_TOTALS} more containers."] if len(totals) > _MAX_TOTALS else lines


def _devices(sample: Sample, driver: str) -> list[str]:
    lines = [f"Driver {driver}."] if driver else []
    for reading in _select(sample, Scope.DEVICE, Resource.GPU):
        ownership = ""
        if reading.own:
            ownership = " It is the job's own, so all its growth counts."
        elif reading.basis != Attribution.EXACT:
            ownership = " It is not known to be the job's own, so it does not set the verdict."
        name = f"GPU {reading.subject.gpu}, {reading.subject.name}"
        lines.append(f"{name}: {_use(reading)}; {_BASES[reading.basis]}.{ownership}")
    return lines


def _where(reading: Reading) -> str:
    return f" of container {reading.subject.container}" if reading.subject.container else ""


def _use(reading: Reading) -> str:
    return format_size(reading.bytes) + (f" of {format_size(reading.limit)}" if reading.limit else ", limit unknown")
