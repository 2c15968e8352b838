"""The collector of a job's schedule: when it started, and its warm-up and deadline counted from then."""

import time

from memslope.collectors.base import Collector, Container, SampleBuilder
from memslope.collectors.kernel.procfs import age_of
from memslope.model.issues import Source
from memslope.model.samples import Schedule


class ScheduleCollector(Collector):
    """The job starts with its container. Of several containers, the one with the most memory is taken for the job."""

    name, source = "schedule", Source.PROCFS

    def __init__(self, *, one_tree: bool) -> None:
        """`one_tree` says that one process tree is watched. A whole machine's job starts at the first sample."""
        self._one_tree = one_tree
        self._container: str | None = None
        self.declare(0.0, None, None)

    def declare(self, warmup: float, deadline: float | None, end_time: float | None) -> None:
        """Set the job's times, which SamplerSettings explains."""
        self._warmup, self._deadline, self._end_time = warmup, deadline, end_time
        self._schedule: Schedule | None = None

    def collect(self, sample: SampleBuilder) -> None:
        if containers := sample.containers:
            job = containers[0] if len(containers) == 1 else max(containers, key=_anonymous_memory)
            if self._schedule is None or job.id != self._container:
                self._container, self._schedule = job.id, self._find_schedule(job, sample.time)
        if self._schedule:
            sample.schedule = self._schedule

    def _find_schedule(self, job: Container, now: float) -> Schedule:
        age = now
        if job.id or self._one_tree:
            age = age_of(min(process.started for process in job.processes))
        by_end_time = None if self._end_time is None else round(age + self._end_time - time.time(), 1)
        # One that has passed was evidently extended, and must not hide the other.
        deadlines = [deadline for deadline in (self._deadline, by_end_time) if deadline is not None and deadline > age]
        return Schedule(round(now - age, 1), self._warmup, min(deadlines, default=None))


def _anonymous_memory(container: Container) -> int:
    return sum(process.memory.anonymous for process in container.processes)
