"""A made-up recording of four ranks with checkpoints, in which rank 2 starts to leak host memory after an hour."""

import random

from memslope.importers.recording import Recorder, RecordingHeader
from memslope.model.samples import Reading, Resource, Role, Sample, Scope, Subject
from tests.support.findings import GIB, MIB, process, total


def record_ranks(path, name="train.py"):
    recorder, rng = Recorder(str(path), RecordingHeader(0, 15, 600)), random.Random(0)
    for time in range(0, 5 * 3600 - 200, 15):
        readings = []
        for rank in range(4):
            host = (5 + rank / 4) * GIB * min(1, 0.1 + time / 120) + rng.gauss(0, 25 * MIB)
            host += (rank == 0) * (time % 2400 > 2310) * 3 * GIB + (rank == 2) * max(0, time - 3600) * 2.5 * GIB / 3600
            gpu = int((58 + rank + 3 * (time > 600) + 2 * (time > 2500)) * GIB * min(1, time / 90))
            whole = Subject(Scope.CONTAINER, Resource.GPU, "total", gpu=str(rank))
            readings += [
                process(40 + rank, host, name, role=Role.RANK, rank=rank),
                process(40 + rank, gpu, name, gpu=str(rank), role=Role.RANK, rank=rank),
                Reading(f"device/{rank}", whole, gpu, limit=80 * GIB, occupied=gpu),
            ]
        size = sum(reading.bytes for reading in readings[::3])
        recorder.add(Sample(time, [total(size, limit=48 * GIB), *readings]))
    return path
