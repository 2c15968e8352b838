"""Pods whose readings follow a script. The agent's own analysis judges them, and its collector exports them."""

import random
from collections.abc import Callable
from dataclasses import dataclass

from memslope.agent.metrics import AgentCollector, add_deaths
from memslope.analysis.analyzer import Analyzer
from memslope.model.events import Events, OomKills, ProcessExit
from memslope.model.heap import HeapDiff, HolderGrowth, Inspection
from memslope.model.issues import SourceIssue
from memslope.model.samples import (
    AllocatorUsage,
    Details,
    ProbeResult,
    Progress,
    Reading,
    Resource,
    Role,
    Sample,
    Scope,
    Subject,
)
from memslope.reports.death_phrases import summarize
from tests.support import agent
from tests.support.findings import GIB, MIB

HOUR = 3600
NOW = 1_772_431_200
"""2026-03-02 06:00 UTC."""
INTERVAL = 60
"""Between samples, and between scrapes."""
SUSTAIN, WORKERS, STEP_SECONDS = 600, 2, 2
DEATH_EXPORTED_FOR = 900
ADDED_SINCE_RELEASE = ("risk", "forecast_trusted", "suspect", "peak", "death", "per_step", "progress", "job_end")


@dataclass(frozen=True)
class Growth:
    """What grows in a pod. `gibibytes` gives the gain after so many hours."""

    memory: str  # host, workers or gpu
    gibibytes: Callable[[float], float]
    ranks: range = range(1)  # Counted within the pod.
    holder: HolderGrowth | None = None  # What the probe finds. Its sizes are filled in.


@dataclass(frozen=True)
class Pod:
    namespace: str
    workload: str
    team: str
    node: str
    index: int = 0
    kind: str = "Job"
    gpus: int = 1  # With several, each has a rank.
    limit: int = 64 * GIB
    age: float = 6 * HOUR
    growth: Growth | None = None
    total_steps: int | None = None  # A pod that has them has the probe.
    issues: tuple[SourceIssue, ...] = ()
    down_for: float = 0  # The last seconds, in which its sidecar cannot be scraped.
    is_released: bool = False  # Its sidecar is of release 0.1.0, and so lacks the newer metrics.

    @property
    def target(self):
        """The labels that service discovery gives its sidecar."""
        name = f"{self.workload}-{self.index}"
        place = {"namespace": self.namespace, "pod": name, "node": self.node, "team": self.team}
        return place | {"job": "memslope-sidecar", "instance": f"{name}:9847"}


class _Script:
    """The samples of one pod."""

    def __init__(self, pod):
        self._pod, self._random = pod, random.Random(pod.target["pod"])
        self._total = Subject.of_container(Resource.HOST, "trainer")
        self._baselines = [self._random.uniform(0.96, 1.04) for _ in range(max(1, pod.gpus))]

    def sample(self, second):
        pod = self._pod
        parts = [reading for rank in range(max(1, pod.gpus)) for reading in self._rank(rank, second)]
        sizes = [part.bytes for part in parts if part.subject.matches(Scope.PROCESS, Resource.HOST)]
        held, files = sum(sizes), self._size(0.5)
        kinds = {"anonymous": held - files, "shared": files, "file": 6 * GIB, "swap": 0, "kernel": 90 * MIB}
        details = Details(**kinds, processes=len(sizes), oom_kills=0, started=int(NOW - pod.age), own_limit=pod.limit)
        shm = self._total._replace(resource=Resource.SHM, name="/dev/shm")
        totals = [
            Reading("host", self._total, held, details, limit=pod.limit, occupied=held, basis="cgroup"),
            Reading("shm", shm, files, limit=8 * GIB, occupied=files),
        ]
        probed = pod.total_steps is not None
        progress = Progress(second // STEP_SECONDS, pod.total_steps) if probed else None
        return Sample(second, totals + parts, pod.issues, self._probes(second), probed, progress=progress)

    def _size(self, gibibytes):
        return int(gibibytes * GIB * (1 + self._random.gauss(0, 0.002)))

    def _gain(self, memory, rank, second):
        growth = self._pod.growth
        return growth.gibibytes(second / HOUR) if growth and growth.memory == memory and rank in growth.ranks else 0

    def _rank(self, rank, second):
        pod, pid, baseline = self._pod, 100 + 10 * rank, self._baselines[rank]
        role, number = (Role.RANK, pod.index * pod.gpus + rank) if pod.gpus > 1 else (Role.MAIN, None)
        owner = Subject(Scope.PROCESS, Resource.HOST, "train.py", pid, role, number, "trainer")
        size = self._size(5 * baseline + self._gain("host", rank, second))
        yield Reading(str(pid), owner, size, Details(size, 0, GIB, 0, descriptors=60 + rank), "host")
        key, share = f"workers/{pid}", self._gain("workers", rank, second) / WORKERS
        sizes = {pid + 1 + n: self._size(baseline + share) for n in range(WORKERS)}
        for worker, size in sizes.items():
            subject = owner._replace(pid=worker, role=Role.WORKER)
            yield Reading(str(worker), subject, size, Details(size, 0, GIB, 0, descriptors=30), "host", key)
        group = owner._replace(scope=Scope.GROUP, role=None, group="workers")
        yield Reading(key, group, sum(sizes.values()), Details(processes=WORKERS), "host", basis="processes")
        if pod.gpus and not pod.issues:
            size = int((52 * baseline + self._gain("gpu", rank, second)) * GIB)
            yield from self._gpu(owner._replace(resource=Resource.GPU, gpu=str(rank)), size)

    def _gpu(self, owner, size):
        key, total = f"device/{owner.gpu}", Subject.of_container(Resource.GPU, "trainer", owner.gpu)
        counters = (AllocatorUsage("pytorch", size - 4 * GIB, size - GIB),) if self._pod.total_steps else ()
        yield Reading(f"{key}/{owner.pid}", owner, size, Details(allocators=counters), key)
        yield Reading(f"{key}/in", total, size, part_of=key)
        device = Subject(Scope.DEVICE, Resource.GPU, "NVIDIA H100 80GB HBM3", gpu=owner.gpu, uuid=f"GPU-{owner.gpu}")
        yield Reading(key, device, size, Details(unexplained=0), limit=80 * GIB, occupied=size, basis="exact")

    def _probes(self, second):
        growth, probes = self._pod.growth, {}
        for rank in range(max(1, self._pod.gpus)):
            inspections = self._inspections(rank, second) if growth and growth.holder else ()
            probes[str(100 + 10 * rank)] = ProbeResult("python", self._pod.total_steps is not None, inspections)
        return probes

    def _inspections(self, rank, second):
        """The probe looks at a process that grows every half hour."""
        growth, time = self._pod.growth, second // 1800 * 1800
        gained = int(GIB * (self._gain(growth.memory, rank, time) - self._gain(growth.memory, rank, time - INTERVAL)))
        if not time or not gained:
            return ()
        host, gpu = (0, gained) if growth.memory == "gpu" else (gained, 0)
        holder = growth.holder._replace(host=host, gpu=gpu, in_tensors=gained)
        return (Inspection((HeapDiff(INTERVAL, True, True, 0, None, (holder,), None, {}),) * 2, time, host),)


def scrapes(pod):
    """What Prometheus gets of a pod until NOW, as (name, labels, value, time). A pod at its limit is OOM-killed."""
    script, analyzer, began = _Script(pod), Analyzer(SUSTAIN), NOW - pod.age
    labels = ("workload", pod.workload), ("workload_kind", pod.kind)
    sources = ("procfs", "cgroup", *(["nvml"] if pod.gpus else []))
    for second in range(0, int(pod.age) + 1, INTERVAL):
        sample, time = script.sample(second), began + second
        if sample.readings[0].bytes >= pod.limit:
            yield from _death(pod, analyzer, second, dict(labels))
            return
        status = agent.status(analyzer.add(sample), time, sources, labels=labels)
        is_up = time <= NOW - pod.down_for
        yield "up", pod.target, is_up, time
        for family in AgentCollector(lambda status=status: status).collect() if is_up else ():
            if not (pod.is_released and any(part in family.name for part in ADDED_SINCE_RELEASE)):
                yield from ((one.name, one.labels | pod.target, one.value, time) for one in family.samples)


def _death(pod, analyzer, second, labels):
    """The sidecar ends with its job, and the controller exports its account of the death."""
    killed = Events((ProcessExit("100", after_kill=True),), (OomKills("host", at_limit=True),))
    analyzer.feed(Sample(second, [], events=killed, events_only=True))
    families, began = {}, NOW - pod.age
    labels |= pod.target | {"job": "memslope-controller", "instance": "controller:9847"}
    add_deaths(families, labels, [summarize(death, began) for death in analyzer.deaths])
    for time in range(int(began + second), min(NOW, int(began + second + DEATH_EXPORTED_FOR)) + 1, INTERVAL):
        yield from ((one.name, one.labels, one.value, time) for family in families.values() for one in family.samples)
