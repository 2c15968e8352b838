"""Turns a job's events into deaths. A death is claimed only on evidence, and marked where that is not certain."""

import signal
from collections.abc import Iterable
from dataclasses import dataclass
from math import inf

from memslope.analysis.deaths.exhaustion import ending_signal, is_failure, ran_out
from memslope.analysis.deaths.job_state import JobState, best_diagnosis
from memslope.analysis.deaths.patterns import END_SECONDS, Circumstances, explain
from memslope.analysis.series import Series
from memslope.model.deaths import RESOURCES, Death, Pattern
from memslope.model.events import AllocationError, DeathKind, Events, JobExit, KillScope, OomKills, ProcessExit
from memslope.model.findings import Finding
from memslope.model.samples import TOTAL_NAME, Reading, Resource, Role, Scope, Subject

MAX_DEATHS = 32  # The latest are kept.
_AFTERMATH_SECONDS = 30.0  # Failures this soon after a death, in the same container, follow from it.
_SAME_KILL_SECONDS = 2.0  # The kernel counts the victims of a group's kill one by one.
_MAX_CAUGHT = 64
_RIVAL_SHARE = 0.5  # A process of this share of the largest one's size could as well have been the victim.
_CONTEXT_BYTES = 2**30  # What a process may hold on a GPU beyond its allocator's reserve.


@dataclass
class _Case:
    """A death, with what it takes to judge it anew when the job's own exit becomes known."""

    death: Death
    facts: Circumstances
    kills: OomKills | None = None
    stands: bool = True  # False while the victim may as well have been another program's.
    victim_size: int = 0  # At its last sample.


class DeathTracker:
    """The deaths of one job. It must get a sample's events before the series get its readings."""

    def __init__(self) -> None:
        self.deaths: tuple[Death, ...] = ()
        self._cases: list[_Case] = []
        self._caught: dict[str, tuple[float, AllocationError]] = {}  # The latest of each process.
        self._failures: dict[tuple[int | None, str | None], int] = {}  # By process and GPU, of those that had any.
        self._times_caught: dict[str, int] = {}  # By process. A probe sees these, where the allocator counts none.
        self._ordinary_errors: dict[str | None, float] = {}  # When each container had its last.

    @property
    def caught_gpu_errors(self) -> int:
        return max(sum(self._failures.values()), sum(self._times_caught.values()))

    def count_failures(self, reading: Reading) -> None:
        """Take a reading that has allocators. What they count after their process's fatal error includes that."""
        subject, count = reading.subject, sum(usage.ooms or 0 for usage in reading.details.allocators)
        if count and not any(death.subject.pid == subject.pid and death.error for death in self.deaths):
            self._failures[subject.pid, subject.gpu] = count

    def add(self, time: float, events: Events, job: JobState) -> None:
        exits = [each for each in events.exits if each.process in job.series]
        if job_exit := events.job_exit:
            is_root = {each.process: job.series[each.process].reading.subject.pid == job_exit.pid for each in exits}
            exits = [each._replace(status=job_exit.status) if is_root[each.process] else each for each in exits]
        for process in filter(None, map(job.series.get, events.ordinary_errors)):
            self._ordinary_errors[process.reading.subject.container] = time
        for error in events.errors:
            self._add_error(time, error, job)
        for kills in events.kills:
            self._add_kills(time, kills, exits, job)
        for ended in exits:
            self._add_exit(time, ended, exits, job, job_exit)
        if job_exit:
            self._add_job_exit(time, job_exit, job)
        self._cases = [c for c in self._cases if c.stands or time - c.death.time <= END_SECONDS][-MAX_DEATHS:]
        self.deaths = tuple(case.death for case in self._cases if case.stands)

    def _add_error(self, time: float, error: AllocationError, job: JobState, *, certain: bool = True) -> None:
        if certain and not error.fatal:
            self._caught[error.process] = time, error
            if error.kind is DeathKind.GPU_OOM:
                self._times_caught[error.process] = error.times
            if len(self._caught) > _MAX_CAUGHT:
                del self._caught[next(iter(self._caught))]
            return
        if error.process in self._times_caught and not certain:
            self._times_caught[error.process] = error.times - 1
        process = job.series.get(error.process)
        subject = _subject_of(process, error.process)._replace(gpu=error.gpu)
        if error.kind is DeathKind.GPU_OOM and error.gpu is None:
            subject = subject._replace(gpu=next(iter(job.gpus_of(subject)), None))
        # A worker's error is raised again in its parent, and ranks on one GPU fail together.
        for case in self._recent(time, _AFTERMATH_SECONDS, subject.container):
            if case.death.kind is error.kind and case.death.subject.gpu == subject.gpu:
                if case.death.certain:
                    return
                self._cases.remove(case)
        series = job.find(error.kind, process, subject, subject.gpu)
        facts = job.circumstances(time, series)
        if series and error.kind is DeathKind.GPU_OOM:
            facts = _with_gpu_error(facts, error, series, job)
        elif error.kind is DeathKind.TOO_MANY_FILES:
            facts = facts._replace(is_at_fault=True)
        self._open(Death(error.kind, time, subject, certain=certain, error=error), facts, job)

    def _add_kills(self, time: float, kills: OomKills, exits: list[ProcessExit], job: JobState) -> None:
        total = job.series.get(kills.container)
        container = total.reading.subject if total else Subject.of_container(Resource.HOST, None)
        if any(case.kills and case.stands for case in self._recent(time, _SAME_KILL_SECONDS, container.container)):
            return
        victim, is_guess = _find_victim(kills, exits, job)
        process = job.series[victim.process] if victim else None
        was_killed = bool(victim and victim.status is not None)
        if kills.scope is KillScope.OWN:
            # With no victim in sight, a neighbour may have joined the cgroup since the last sample.
            stands, certain = True, bool(victim or container.container)
        else:
            stands = was_killed or bool(process and _is_among_largest(process, job))
            certain = was_killed and kills.scope is KillScope.SHARED
        # A job that no sample has seen has no exits either.
        if not (stands or victim or total is None):
            return
        facts = job.circumstances(time, total)
        reached = facts.limit - round(facts.last_others) if kills.at_limit and facts.limit else kills.peak
        facts = facts._replace(reached=reached, is_at_fault=kills.at_limit)
        subject = process.reading.subject if process else container
        case = self._open(Death(DeathKind.OOM_KILL, time, subject, certain=certain, is_guess=is_guess), facts, job)
        case.kills, case.stands, case.victim_size = kills, stands, process.reading.bytes if process else 0

    def _add_exit(
        self, time: float, ended: ProcessExit, exits: list[ProcessExit], job: JobState, job_exit: JobExit | None
    ) -> None:
        """Add a likely death, if a process may have failed and something of its was full."""
        process, status = job.series[ended.process], ended.status
        subject, caught = process.reading.subject, self._caught.pop(ended.process, None)
        if status is None and job_exit:
            status = job_exit.status
        if status is not None and not is_failure(status):
            return
        if any(case.stands for case in self._recent(time, _AFTERMATH_SECONDS, subject.container)):
            return
        if time - self._ordinary_errors.get(subject.container, -inf) <= _AFTERMATH_SECONDS:
            return
        if caught and status is not None and time - caught[0] <= _AFTERMATH_SECONDS:
            self._add_error(time, caught[1], job, certain=False)
            return
        suspects: list[tuple[DeathKind, str | None]] = [(DeathKind.TOO_MANY_FILES, None)]
        if subject.role is not Role.LAUNCHER:
            suspects += [(DeathKind.GPU_OOM, gpu) for gpu in job.gpus_of(subject) if _uses_gpu(process, exits, job)]
        # Workers end with each epoch, and all processes share /dev/shm.
        if status is not None or _ends_container(process, exits, job):
            suspects.append((DeathKind.SHM_FULL, None))
        for kind, gpu in suspects:
            facts = job.circumstances(time, job.find(kind, process, subject, gpu))
            if kind is DeathKind.SHM_FULL and job_exit and job_exit.full_shm and job_exit.full_shm == facts.limit:
                facts = facts._replace(reached=job_exit.full_shm - round(facts.last_others))
            if ran_out(kind, facts, status):
                if kind is DeathKind.SHM_FULL and status != -signal.SIGBUS:
                    subject = _largest(job, exits, subject.container).reading.subject
                self._open(Death(kind, time, subject._replace(gpu=gpu), certain=False), facts, job)
                return

    def _add_job_exit(self, time: float, job_exit: JobExit, job: JobState) -> None:
        """Confirm or drop what was only likely. The job's status and true peak come after its processes have gone."""
        was_killed = ending_signal(job_exit.status) == signal.SIGKILL
        for case in [case for case in self._cases if time - case.death.time <= END_SECONDS]:
            if case.kills is None:
                case.stands = case.death.certain or is_failure(job_exit.status)
                continue
            if case.kills.scope is not KillScope.OWN:
                is_root = case.death.subject.pid == job_exit.pid
                is_confirmed = was_killed and (case.stands or is_root or time - case.death.time <= _SAME_KILL_SECONDS)
                case.stands = is_confirmed or (case.stands and job_exit.status != 0 and not is_root)
            if was_killed and case.kills.scope is not KillScope.MACHINE:
                case.death = case.death._replace(certain=True)
            if was_killed and case.facts.is_at_fault is None and case.facts.cells:
                # The kernel tells a parent the peak of its child, so a spike of the job's own would show.
                others = case.facts.cells[-1].last - case.victim_size
                reached = job_exit.peak and round(max(0, others) + job_exit.peak)
                case.facts = case.facts._replace(reached=reached or case.facts.reached, is_at_fault=False)
                case.death = _explained(case.death, case.facts, job)

    def _open(self, death: Death, facts: Circumstances, job: JobState) -> _Case:
        death = death._replace(subject=death.subject._replace(resource=RESOURCES[death.kind]))
        earlier = (case.death for case in self._cases if case.stands and case.death.kind is death.kind)
        facts = facts._replace(earlier_deaths=tuple(each.time for each in earlier))
        case = _Case(_explained(death, facts, job), facts)
        self._cases.append(case)
        return case

    def _recent(self, time: float, seconds: float, container: str | None) -> list[_Case]:
        cases = (case for case in self._cases if case.death.subject.container == container)
        return [case for case in cases if time - case.death.time <= seconds]


def with_diagnoses(deaths: Iterable[Death], findings: list[Finding]) -> tuple[Death, ...]:
    """Give each death by a leak the cause that these findings have, unless it has one."""

    def diagnosed(death: Death) -> Death:
        growth = death.course.growth
        if not growth or growth.cause or not (found := best_diagnosis(findings, death.subject.resource, death.subject)):
            return death
        growth = growth._replace(cause=found.cause, holder=found.holder, location=found.location)
        return death._replace(course=death.course._replace(growth=growth))

    return tuple(map(diagnosed, deaths))


def _explained(death: Death, facts: Circumstances, job: JobState) -> Death:
    pattern, course = explain(facts)
    # In a cgroup that is not its own, a job that was not seen to rise may not be the one that did.
    is_unseen = facts.is_at_fault is None and (course.peak or 0) - (course.level or 0) < 0.1 * (course.limit or 0)
    if death.kind is DeathKind.OOM_KILL and pattern is Pattern.SPIKE and is_unseen:
        pattern = None
    if (growth := course.growth) and pattern is Pattern.LEAK:
        size_at_end = job.size_at_end(death.time, course.peak or 0, growth.slope)
        course = course._replace(growth=growth._replace(size_at_end=size_at_end))
    death = death._replace(pattern=pattern, course=course)
    return with_diagnoses([death], job.findings)[0] if growth else death


def _with_gpu_error(facts: Circumstances, error: AllocationError, series: Series, job: JobState) -> Circumstances:
    """Add what the framework saw when it failed, which is later than the last sample."""
    last = facts.cells[-1].last
    held = max(last, error.reserved or 0)
    facts = facts._replace(limit=facts.limit or error.capacity, reached=round(held))
    if facts.limit and error.free is not None and series.reading.subject.scope is not Scope.DEVICE:
        unknown = _CONTEXT_BYTES if held > last else 0
        facts = facts._replace(last_others=max(facts.last_others, facts.limit - error.free - held - unknown))
    if pool := job.pool_growth(series):
        # The pool is the limit of what grows in it.
        free = max(0, (facts.limit or 0) - held)
        facts = facts._replace(growths=(*facts.growths, pool), usual_others=max(facts.usual_others, free))
    return facts


def _find_victim(kills: OomKills, exits: list[ProcessExit], job: JobState) -> tuple[ProcessExit | None, bool]:
    """The process that was killed, if it was seen to end, and whether that is a guess."""
    inside = (each for each in exits if job.series[each.process].reading.part_of == kills.container)
    candidates = [each for each in inside if each.status in (None, -signal.SIGKILL)]
    # When one process is killed it is the first to go, and the others fail for lack of it.
    if kills.victims == 1:
        first = [each for each in candidates if each.after_kill]
        candidates = first or [each for each in candidates if each.status is not None] or candidates
    sizes = {each: job.series[each.process].reading.bytes for each in candidates}
    victim = max(sizes, key=sizes.__getitem__, default=None)
    rivals = [each for each, size in sizes.items() if victim and size >= _RIVAL_SHARE * sizes[victim]]
    return victim, len(rivals) > 1


def _processes(job: JobState, container: str | None) -> list[Series]:
    subjects = ((series, series.reading.subject) for series in job.series.values())
    return [s for s, who in subjects if who.matches(Scope.PROCESS, Resource.HOST) and who.container == container]


def _is_among_largest(process: Series, job: JobState) -> bool:
    """The kernel kills the largest process, so a small one that ends meanwhile is no evidence."""
    sizes = (other.reading.bytes for other in _processes(job, process.reading.subject.container))
    return process.reading.bytes >= _RIVAL_SHARE * max(sizes)


def _ends_container(process: Series, exits: list[ProcessExit], job: JobState) -> bool:
    ended = {each.process for each in exits}
    return all(other.reading.key in ended for other in _processes(job, process.reading.subject.container))


def _uses_gpu(process: Series, exits: list[ProcessExit], job: JobState) -> bool:
    return process.reading.subject.role in (Role.MAIN, Role.RANK) or _ends_container(process, exits, job)


def _largest(job: JobState, exits: list[ProcessExit], container: str | None) -> Series:
    ended = (job.series[each.process] for each in exits)
    return max((s for s in ended if s.reading.subject.container == container), key=lambda s: s.reading.bytes)


def _subject_of(process: Series | None, key: str) -> Subject:
    """A node agent that watches only a pod's GPUs has no series for its processes, whose keys begin with their PIDs."""
    if process:
        return process.reading.subject
    pid = key.partition(".")[0]
    return Subject(Scope.CONTAINER, Resource.HOST, TOTAL_NAME, int(pid) if pid.isdecimal() else None)
