"""Made-up samples, for what comes after sampling."""

from memslope.watch.sample import Reading, Resource, Role, Sample, Scope, Subject

MIB, GIB = 2**20, 2**30


def process(pid, size, name="train.py", gpu=None, role=Role.MAIN, rank=None, member_of=None):
    subject = Subject(Scope.PROCESS, Resource.GPU if gpu else Resource.HOST, name, pid, role, rank, gpu=gpu)
    part_of = f"device/{gpu}" if gpu else "host"
    return Reading(f"{pid}/{gpu}", subject, int(size), part_of=part_of, member_of=member_of)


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
    return Reading("device/0", subject, size, {"unexplained": size}, None, None, 80 * GIB, size, "none", own)


def play(judge, seconds, readings_at, listener=None, gaps_at=lambda time: ()):
    """One sample a second. Returns the findings after each."""
    history = []
    for time in range(seconds):
        sample = Sample(float(time), readings_at(time), gaps_at(time))
        history.append(judge.add(sample))
        if listener:
            listener(sample, history[-1])
    return history


def finding(findings, key):
    [found] = [finding for finding in findings.shown if finding.reading.key == key]
    return found
