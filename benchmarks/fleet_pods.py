"""The pods of benchmarks.fleet. Their readings are made up, and the agent's own code judges and exports them."""

import random
import threading
import time
from typing import NamedTuple

from memslope.analysis.analyzer import Analyzer
from memslope.model.samples import Details, Reading, Resource, Role, Sample, Scope, Subject
from tests.support import agent
from tests.support.findings import GIB, MIB

WORKERS = 4
"""Of each rank."""
LARGE_JOB = 5
"""Pods in a job whose pods have 8 GPUs."""
NAMESPACES = 20
_INTERVAL, _SUSTAIN, _AGE = 5, 600, 1800
_HOUR = 3600


class Leak(NamedTuple):
    resource: Resource
    rate: float
    """Of each worker for host memory, and of each rank for a GPU's."""
    left: float


SLOW = Leak(Resource.HOST, GIB / _HOUR, 30 * _HOUR)
NEAR = Leak(Resource.GPU, 4 * GIB / _HOUR, 660)  # A leak of _AGE pages only for a limit this near.
IMMINENT = Leak(Resource.HOST, 4 * GIB / _HOUR, 300)
_LEAKS = [SLOW] * 3 + [NEAR] + [SLOW] * 4 + [NEAR, IMMINENT]


def _details(size, **more):
    return Details(anonymous=size, shared=0, file=GIB, swap=0, **more)


class Shape:
    """Pods of one shape share an analyzer, as 5,000 analyzers would leave Prometheus no CPU."""

    def __init__(self, ranks, leak):
        self.ranks, self.leak = ranks, leak
        self._analyzer, self._random = Analyzer(_SUSTAIN), random.Random(0)
        self._began, self._next, self._page, self._lock = time.time() - _AGE, 0, b"", threading.Lock()

    def page(self):
        """The present /metrics, with the names of BLANK."""
        with self._lock:
            if seconds := range(self._next, int(time.time() - self._began), _INTERVAL):
                for second in seconds:
                    findings = self._analyzer.add(Sample(float(second), self._readings(second)))
                labels = ("workload", BLANK.workload), ("workload_kind", "Job")
                durations = dict.fromkeys(("process", "host", "shm", "gpu", "probe"), self._random.random() / 1000)
                status = agent.status(
                    findings, self._began + second, labels=labels, pod_uid=BLANK.uid, durations=durations
                )
                self._next, self._page = second + _INTERVAL, agent.render(status)
            return self._page

    def _rate(self, resource):
        return self.leak.rate if self.leak and self.leak.resource is resource else 0

    def _limit(self, resource, size, growing, otherwise):
        """That of a leak moves with it, so that the same alerts fire for the whole run."""
        rate = growing * self._rate(resource)
        return int(size + rate * self.leak.left) if rate else otherwise

    def _readings(self, second):
        def size(base, resource=None):
            return int(base + self._rate(resource) * second + self._random.randrange(256) * 4096)

        def process(subject, held, group=None):
            return Reading(str(subject.pid), subject, held, _details(held, descriptors=64), "host", group)

        total = Subject(Scope.CONTAINER, Resource.HOST, "trainer", container="trainer")
        main = total._replace(scope=Scope.PROCESS, name="train.py")
        parts = [process(main._replace(name="torchrun", pid=7, role=Role.LAUNCHER), size(GIB // 4))] * (self.ranks > 1)
        for rank in range(self.ranks):
            owner, key = main._replace(pid=100 + 10 * rank, role=Role.RANK, rank=rank), f"workers/{rank}"
            workers = [
                process(owner._replace(pid=owner.pid + 1 + n, role=Role.WORKER), size(GIB, Resource.HOST), key)
                for n in range(WORKERS)
            ]
            group = owner._replace(scope=Scope.GROUP, role=None, group="workers")
            held = sum(worker.bytes for worker in workers)
            parts += [Reading(key, group, held, Details(processes=WORKERS), "host", basis="processes")]
            parts += [process(owner, size(4 * GIB)), *workers]
            parts += self._gpu(owner._replace(resource=Resource.GPU, gpu=str(rank)), size(40 * GIB, Resource.GPU))
        sizes = [part.bytes for part in parts if part.subject[:2] == (Scope.PROCESS, Resource.HOST)]
        held = sum(sizes)
        details = _details(held, kernel=MIB, processes=len(sizes), oom_kills=0, started=int(self._began))
        limit = self._limit(Resource.HOST, held, self.ranks * WORKERS, self.ranks * 64 * GIB)
        shm, used = total._replace(resource=Resource.SHM, name="/dev/shm"), size(GIB)
        return [
            Reading("host", total, held, details, limit=limit, occupied=held, basis="cgroup"),
            Reading("shm", shm, used, limit=16 * GIB, occupied=used),
            *parts,
        ]

    def _gpu(self, owner, held):
        key, limit = f"device/{owner.gpu}", self._limit(Resource.GPU, held, 1, 80 * GIB)
        total = Subject(Scope.CONTAINER, Resource.GPU, "trainer", container="trainer", gpu=owner.gpu)
        device = total._replace(scope=Scope.DEVICE, name="NVIDIA H100 80GB HBM3", uuid=f"GPU-{BLANK.uid}-{owner.gpu}")
        return [
            Reading(f"{key}/{owner.pid}", owner, held, part_of=key),
            Reading(f"{key}/in", total, held, part_of=key),
            Reading(key, device, held, Details(unexplained=0), limit=limit, occupied=held, basis="exact"),
        ]


class Names(NamedTuple):
    """Each is as long in every pod, so that it can be replaced in an encoded message."""

    namespace: str
    workload: str
    pod: str
    uid: str
    node: str
    team: str

    def fill(self, blank):
        for old, new in zip(BLANK, self, strict=True):
            blank = blank.replace(old.encode(), new.encode())
        return blank

    @property
    def target(self):
        place = {"namespace": self.namespace, "pod": self.pod, "node": self.node, "team": self.team}
        return {"job": "memslope-sidecar", "instance": self.uid, **place}


BLANK = Names(
    "team-NN", "train-WWWWWW", "train-PPPPPP-P-x7k2p", "UUUUUUUU-0000-4000-8000-000000000000", "node-DDDDD", "owner-OO"
)


class Pod(NamedTuple):
    names: Names
    shape: Shape


def make_pods(count):
    """A tenth have 8 ranks. A tenth of the jobs of either size leak, in all their pods."""
    shapes = {(ranks, leak): Shape(ranks, leak) for ranks in (1, 8) for leak in {None, *_LEAKS}}
    large = count // 10 // LARGE_JOB
    jobs = [(8, LARGE_JOB, n) for n in range(large)] + [(1, 1, n) for n in range(count - large * LARGE_JOB)]
    pods = []
    for job, (ranks, size, number) in enumerate(jobs):
        shape = shapes[ranks, None if number % 10 else _LEAKS[number // 10 % len(_LEAKS)]]
        namespace, workload = f"team-{job // 10 % NAMESPACES:02}", f"train-{job:06}"
        for index in range(size):
            uid = f"{len(pods):08}{BLANK.uid[8:]}"
            node, team = f"node-{len(pods) // 8:05}", f"owner-{namespace[-2:]}"
            pods.append(Pod(Names(namespace, workload, f"{workload}-{index}-x7k2p", uid, node, team), shape))
    return pods
