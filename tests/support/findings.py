"""Made-up samples, for what comes after sampling."""

from memslope.model.samples import (
    FRAMEWORKS,
    AllocatorUsage,
    Details,
    Progress,
    Reading,
    Resource,
    Role,
    Sample,
    Scope,
    Subject,
)

MIB, GIB = 2**20, 2**30


def figures(**values):
    """A reading's details, with an allocator's given as `jax_allocated=1`."""
    allocators = []
    for framework in FRAMEWORKS:
        names = [name for name in values if name.startswith(framework)]
        if own := {name.partition("_")[2]: values.pop(name) for name in names}:
            allocators.append(AllocatorUsage(framework, **own))
    return Details(**values, allocators=tuple(allocators))


def process(pid, size, name="train.py", gpu=None, role=Role.MAIN, rank=None, member_of=None):
    subject = Subject(Scope.PROCESS, Resource.GPU if gpu else Resource.HOST, name, pid, role, rank, gpu=gpu)
    part_of = f"device/{gpu}" if gpu else "host"
    return Reading(f"{pid}/{gpu}", subject, int(size), part_of=part_of, member_of=member_of)


def with_descriptors(reading, count, limit=1024):
    return reading._replace(details=reading.details._replace(descriptors=int(count), descriptor_limit=limit))


def worker(pid, size):
    return process(pid, size, role=Role.WORKER, member_of="workers")


def group(size, owner=1):
    subject = Subject(Scope.GROUP, Resource.HOST, "train.py", owner, group="workers")
    return Reading("workers", subject, int(size), part_of="host", basis="processes")


def total(size, limit=16 * GIB, occupied=None):
    subject = Subject(Scope.CONTAINER, Resource.HOST, "total")
    return Reading("host", subject, int(size), limit=limit, occupied=int(occupied or size), basis="cgroup")


def device(size, own):
    subject = Subject(Scope.DEVICE, Resource.GPU, "H100", gpu="0", uuid="GPU-0")
    size = int(size)
    return Reading("device/0", subject, size, Details(unexplained=size), None, None, 80 * GIB, size, "none", own)


def play(analyzer, seconds, readings_at, listener=None, issues_at=lambda time: (), progress_at=None, **fields):
    """One sample a second. Returns the findings after each. `progress_at` gives (step, total) or None."""
    history = []
    for time in range(seconds):
        progress = progress_at and progress_at(time)
        sample = Sample(
            float(time), readings_at(time), issues_at(time), progress=progress and Progress(*progress), **fields
        )
        history.append(analyzer.add(sample))
        if listener:
            listener(sample, history[-1])
    return history


def finding(findings, key):
    [found] = [finding for finding in findings.shown if finding.reading.key == key]
    return found
