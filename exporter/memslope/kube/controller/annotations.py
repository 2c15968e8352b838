"""The record of a leak, and how it is written to and read from a pod's annotations."""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import NamedTuple, TypeVar

from memslope.kube.controller.objects import MAX_TIME, display_time, format_time, parse_time
from memslope.kube.names import PREFIX
from memslope.model.findings import Risk
from memslope.model.samples import Resource
from memslope.reports.phrases import name_memory
from memslope.text import printable, short_text
from memslope.units import format_rate, format_size

_EXPLANATION_NAMES = ("cause", "evidence", "likely-causes", "next-step", "holder", "location")  # As in LeakExplanation.

T = TypeVar("T")


class PodMemory(NamedTuple):
    """One of a pod's memories: the host memory, /dev/shm, one GPU or the open descriptors of one container."""

    resource: Resource
    container: str | None = None
    gpu: str | None = None

    @property
    def is_descriptors(self) -> bool:
        return self.resource is Resource.FDS

    def __str__(self) -> str:
        return "open file descriptors" if self.is_descriptors else name_memory(self.resource, self.gpu)


class NamedSuspect(NamedTuple):
    """The process or group that the agent blames for a leak. A group has the name, PID and rank of its owner."""

    process: str
    pid: int | None = None
    rank: int | None = None
    group: str | None = None

    def __str__(self) -> str:
        rank = None if self.rank is None else f"rank {self.rank}"
        pid = None if self.pid is None else f"({'of ' if self.group else ''}pid {self.pid})"
        return " ".join(filter(None, [self.process, rank, self.group, pid]))


class LeakExplanation(NamedTuple):
    """Why it leaks, in the agent's words. The fields are the labels of memslope_container_diagnosis_info."""

    cause: str | None = None
    evidence: str | None = None
    likely: str | None = None
    next_step: str | None = None
    holder: str | None = None
    code_location: str | None = None

    def agrees_with(self, other: "LeakExplanation") -> bool:
        """Equal, apart from the order of the likely causes and the advice for the first, which can waver."""
        same_text = (self.cause, self.evidence, self.code_location) == (
            other.cause,
            other.evidence,
            other.code_location,
        )
        return same_text and bool(self.next_step) == bool(other.next_step)


class LeakRecord(NamedTuple):
    """What a pod's annotations say of one growing memory. Times are Unix times."""

    memory: PodMemory
    rate: float  # Bytes, or descriptors, per second.
    since: float
    limit: float | None = None
    expected_oom: float | None = None
    suspect: NamedSuspect | None = None
    explanation: LeakExplanation = LeakExplanation()
    risk: Risk | None = None  # None from a sidecar of release 0.1.0.

    def summary(self) -> str:
        """One line. It gives times of day and no durations, so that it stays true until it is rewritten."""
        cause = f" ({self.explanation.cause})" if self.explanation.cause else ""
        text = f"{self.memory} {self.hourly_rate}{cause} since {display_time(self.since)}"
        if self.expected_oom is not None:
            limit = f"limit of {self.limit_text}" if self.limit else "limit"
            text += f", {limit} at about {display_time(self.expected_oom)}"
        where = [f"fastest in {self.suspect}"] if self.suspect else []
        where += [f"container {self.memory.container}"] if self.memory.container else []
        return f"{text}; {', '.join(where)}" if where else text

    def full_text(self) -> str:
        """The summary and the explanation, for an Event."""
        why = self.explanation
        parts = {"Evidence": why.evidence, "Likely causes": why.likely, "Next": why.next_step}
        return ". ".join([self.summary(), *(f"{name}: {text}" for name, text in parts.items() if text)])

    @property
    def hourly_rate(self) -> str:
        """The rate, always per hour so that jobs and Events can be compared."""
        return f"+{_per_hour(self.rate)}/h" if self.memory.is_descriptors else format_rate(self.rate, like=1)

    @property
    def limit_text(self) -> str | None:
        if not self.limit:
            return None
        return f"{self.limit:.0f}" if self.memory.is_descriptors else format_size(self.limit)

    @property
    def urgency(self) -> tuple[float, ...]:
        """A sort key: the soonest to reach its limit first, but mere warnings after the rest. Then the fastest."""
        if self.expected_oom is None:
            return True, math.inf, -self.rate
        return self.risk is Risk.WARNING, self.expected_oom, -self.rate


def to_annotations(leak: LeakRecord | None) -> dict[str, str | None]:
    """A merge patch of all of a leak's annotations. It removes those that are unknown, and without a leak all."""
    in_bytes, counted = (None, leak) if leak and leak.memory.is_descriptors else (leak, None)
    values = {
        "summary": leak and leak.summary(),
        "risk": leak and leak.risk,
        "resource": leak and leak.memory.resource,
        "leaking-container": leak and leak.memory.container,
        "gpu": leak and leak.memory.gpu,
        "rate": in_bytes and round(in_bytes.rate),
        "fds-per-hour": counted and _per_hour(counted.rate),
        "since": leak and format_time(leak.since),
        "limit": in_bytes and in_bytes.limit and round(in_bytes.limit),
        "fds-limit": counted and counted.limit and round(counted.limit),
        "expected-oom": None if not leak or leak.expected_oom is None else format_time(leak.expected_oom),
        **(leak.suspect._asdict() if leak and leak.suspect else dict.fromkeys(NamedSuspect._fields)),
        **dict(zip(_EXPLANATION_NAMES, leak.explanation if leak else LeakExplanation(), strict=True)),
    }
    return {PREFIX + name: None if value is None else str(value) for name, value in values.items()}


def from_annotations(annotations: Mapping[str, str]) -> LeakRecord | None:
    """The leak that annotations describe. Whoever may edit the pod can write there, so bad values are dropped."""

    def read(name: str, parse: Callable[[str], T]) -> T | None:
        with suppress(KeyError, ValueError, OverflowError):
            return parse(annotations[PREFIX + name])
        return None

    resource, since = read("resource", Resource), read("since", _time)
    rate: float | None
    if resource is Resource.FDS:
        rate, limit = (hourly := read("fds-per-hour", _number)) and hourly / 3600, read("fds-limit", _number)
    else:
        rate, limit = read("rate", _number), read("limit", _number)
    if resource is None or rate is None or since is None:
        return None
    process, group = read("process", short_text), read("group", short_text)
    return LeakRecord(
        memory=PodMemory(resource, read("leaking-container", short_text), read("gpu", short_text)),
        rate=rate,
        since=since,
        limit=limit,
        expected_oom=read("expected-oom", _time),
        suspect=NamedSuspect(process, read("pid", _number), read("rank", _number), group) if process else None,
        explanation=LeakExplanation(*(read(name, short_sentence) for name in _EXPLANATION_NAMES)),
        risk=read("risk", Risk),
    )


def short_sentence(text: str) -> str:
    return printable(text[:300])


def _per_hour(descriptors_per_second: float) -> int:
    return max(1, round(3600 * descriptors_per_second))


def _number(text: str) -> int | None:
    return number if abs(number := int(text)) <= 2**63 else None


def _time(text: str) -> float | None:
    return seconds if 0 <= (seconds := parse_time(text)) <= MAX_TIME else None
