"""The made-up samples of an eight-rank training job, in which nearly every figure changes at every sample."""

import random
from collections.abc import Callable, Iterator

from memslope.model.events import NO_EVENTS, Events, JobExit, OomKills, ProcessExit
from memslope.model.samples import (
    WORKERS,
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
from memslope.units import GIB, MIB

RANKS, WORKERS_PER_RANK, LEAKING_RANK = 8, 4, 3
ONSET_SHARE = 0.3  # Of the run.
_EPOCH_SECONDS, _CHECKPOINT_SECONDS = 7200, 1800
_HOST_LIMIT, _GPU_LIMIT, _LEAKED = 160 * GIB, 80 * GIB, 90 * GIB
_HOST = "host/"


def samples(seconds: float, interval: float) -> Iterator[Sample]:
    """Workers are replaced each epoch, rank 0 has a spike at each checkpoint, and one rank leaks until it is killed."""
    noise = random.Random(0).getrandbits
    total, shm = Subject.of_container(Resource.HOST, None), Subject(Scope.CONTAINER, Resource.SHM, "/dev/shm")
    launcher = Reading("100.1", Subject(Scope.PROCESS, Resource.HOST, "torchrun", 100, Role.LAUNCHER), 300 * MIB)
    ranks = [_Rank(rank) for rank in range(RANKS)]
    for number in range(round(seconds / interval)):
        time = round(number * interval + noise(3) / 10000, 4)
        leaked = round(_LEAKED * max(0.0, time / seconds - ONSET_SHARE) / (1 - ONSET_SHARE))
        readings, exits = [launcher._replace(part_of=_HOST)], []
        for rank in ranks:
            exits += rank.begin_epoch(int(time // _EPOCH_SECONDS))
            readings += rank.readings(time, leaked if rank.number == LEAKING_RANK else 0, noise)
        shared = 4 * GIB + (noise(14) << 12)
        used = shared + sum(rank.host_bytes for rank in ranks)
        details = Details(used - shared, shared, 20 * GIB + (noise(18) << 12), 0, 300 * MIB + (noise(8) << 12))
        readings.append(Reading(_HOST, total, used, details, None, None, _HOST_LIMIT, used, "cgroup"))
        readings.append(Reading("shm/", shm, shared, limit=64 * GIB, occupied=shared))
        events = Events(exits=tuple(exits)) if exits else NO_EVENTS
        yield Sample(time, readings, probed=True, progress=Progress(round(2 * time)), events=events)
    victim = ProcessExit(ranks[LEAKING_RANK].key, -9, after_kill=True)
    events = Events((victim,), (OomKills(_HOST, at_limit=True),), job_exit=JobExit(1, 100))
    yield Sample(float(seconds), [], events=events, events_only=True)


class _Rank:
    """A trainer with its GPU and its DataLoader workers."""

    def __init__(self, number: int) -> None:
        self.number, self.host_bytes, self._epoch = number, 0, -1
        pid, gpu = 200 + number, str(number)
        self.key, self._group_key = f"{pid}.5001", f"{pid}.5001/workers"
        self._device_key = f"device/GPU-0ccdef22-66a7-339c-5262-fe336c6065a{number}"
        self._process = Subject(Scope.PROCESS, Resource.HOST, "train.py", pid, Role.RANK, number)
        self._group = self._process._replace(scope=Scope.GROUP, role=None, group=WORKERS)
        self._on_gpu = self._process._replace(resource=Resource.GPU, gpu=gpu)
        self._gpu_total = Subject.of_container(Resource.GPU, None, gpu)
        self._device = Subject(Scope.DEVICE, Resource.GPU, "NVIDIA H100 80GB HBM3", gpu=gpu, uuid=self._device_key[7:])
        self._workers: dict[str, Subject] = {}

    def begin_epoch(self, epoch: int) -> list[ProcessExit]:
        if epoch == self._epoch:
            return []
        exits, self._epoch = [ProcessExit(key) for key in self._workers], epoch
        first = 1000 + (epoch * RANKS + self.number) * WORKERS_PER_RANK
        pids = range(first, first + WORKERS_PER_RANK)
        self._workers = {f"{pid}.7001": self._process._replace(pid=pid, role=Role.WORKER) for pid in pids}
        return exits

    def readings(self, time: float, leaked: int, noise: Callable[[int], int]) -> list[Reading]:
        found, workers = [], 0
        for key, subject in self._workers.items():
            size, shared = 500 * MIB + (noise(13) << 12), noise(14) << 12
            details = Details(size - shared, shared, 90 * MIB, 0, None, 40)
            found.append(Reading(key, subject, size, details, _HOST, self._group_key))
            workers += size
        details = Details(processes=WORKERS_PER_RANK, resident=2 * workers, faults=round(1000 * time))
        found.append(Reading(self._group_key, self._group, workers, details, _HOST, basis="processes"))
        spike = 3 * GIB if self.number == 0 and time % _CHECKPOINT_SECONDS > _CHECKPOINT_SECONDS - 20 else 0
        size, shared = 6 * GIB + leaked + spike + (noise(13) << 12), noise(14) << 12
        details = Details(size - shared, shared, 900 * MIB, 0, None, 200 + noise(3), descriptor_limit=65536)
        found.append(Reading(self.key, self._process, size, details, _HOST))
        self.host_bytes = workers + size

        reserved, device = 60 * GIB + noise(4) * 2 * MIB, self._device_key
        held, usage = reserved + GIB, AllocatorUsage("pytorch", 30 * GIB + (noise(25) << 9), reserved)
        found.append(Reading(f"{device}/{self.key}", self._on_gpu, held, Details(allocators=(usage,)), device))
        found.append(Reading(f"{device}/in/", self._gpu_total, held, part_of=device))
        found.append(Reading(device, self._device, held, limit=_GPU_LIMIT, occupied=held, basis="exact", own=False))
        return found
