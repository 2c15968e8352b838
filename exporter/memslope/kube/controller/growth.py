"""What is said of one growing memory: in a pod's annotations, and in words."""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from memslope.kube.controller.times import LATEST, format_time, parse_time, spoken_time
from memslope.kube.names import PREFIX
from memslope.model.samples import Resource
from memslope.reports.phrases import name_memory
from memslope.text import printable, short_text
from memslope.units import format_rate, format_size

SUMMARY = f"{PREFIX}summary"
RESTART = f"{PREFIX}restart"
"""Why a pod that asks for a restart has not had one."""
OOM_KILLED = f"{PREFIX}oom-killed"
"""It outlasts the label, for a container that is restarted in place."""


class Memory(NamedTuple):
    resource: Resource
    container: str | None = None
    gpu: str | None = None

    def __str__(self) -> str:
        return name_memory(self.resource, self.gpu)


class Suspect(NamedTuple):
    process: str
    pid: int | None = None
    rank: int | None = None
    group: str | None = None

    def __str__(self) -> str:
        rank = None if self.rank is None else f"rank {self.rank}"
        pid = None if self.pid is None else f"({'of ' if self.group else ''}pid {self.pid})"
        return " ".join(filter(None, [self.process, rank, self.group, pid]))


class Why(NamedTuple):
    cause: str | None = None
    evidence: str | None = None
    likely: str | None = None
    next_step: str | None = None

    @property
    def essence(self) -> tuple[object, ...]:
        """The order of the likely causes can waver."""
        return self.cause, self.evidence, bool(self.next_step)


def read_why(labels: Mapping[str, str]) -> Why:
    return Why(*(_sentence(labels.get(name, "")) or None for name in Why._fields))


class Growth(NamedTuple):
    memory: Memory
    rate: float
    since: float
    limit: float | None = None
    expected_oom: float | None = None
    suspect: Suspect | None = None
    why: Why = Why()

    def summary(self) -> str:
        """It has moments and no spans, so that it stays true while it is not rewritten."""
        cause = f" ({self.why.cause})" if self.why.cause else ""
        parts = [f"{self.memory} {self.hourly_rate}{cause} since {spoken_time(self.since)}"]
        if self.expected_oom is not None:
            limit = f"limit of {format_size(self.limit)}" if self.limit else "limit"
            parts.append(f"{limit} at about {spoken_time(self.expected_oom)}")
        where = [f"fastest in {self.suspect}"] if self.suspect else []
        where += [f"container {self.memory.container}"] if self.memory.container else []
        return "; ".join(filter(None, [", ".join(parts), ", ".join(where)]))

    @property
    def hourly_rate(self) -> str:
        """In one unit, so that jobs and Events can be compared."""
        return format_rate(self.rate, like=1)

    def story(self) -> str:
        why = self.why
        parts = {"Evidence": why.evidence, "Likely causes": why.likely, "Next": why.next_step}
        return ". ".join([self.summary(), *(f"{name}: {text}" for name, text in parts.items() if text)])

    @property
    def urgency(self) -> tuple[float, float]:
        """The least is the worst."""
        return math.inf if self.expected_oom is None else self.expected_oom, -self.rate


def to_annotations(growth: Growth | None) -> dict[str, str | None]:
    """None removes an annotation."""
    values: dict[str, object] = dict.fromkeys(_NAMES)
    if growth:
        memory, suspect = growth.memory, growth.suspect
        values |= {"resource": memory.resource, "leaking-container": memory.container, "gpu": memory.gpu}
        values |= suspect._asdict() if suspect else {}
        values |= {"rate": round(growth.rate), "since": format_time(growth.since)}
        values |= dict(zip(_OF_WHY, growth.why, strict=True))
        values["limit"] = growth.limit and round(growth.limit)
        values["expected-oom"] = None if growth.expected_oom is None else format_time(growth.expected_oom)
        values["summary"] = growth.summary()
    return {PREFIX + name: None if value is None else str(value) for name, value in values.items()}


def from_annotations(annotations: Mapping[str, str]) -> Growth | None:
    """Whoever may edit the pod may have written anything there."""
    read: dict[str, Any] = dict.fromkeys(_NAMES)
    for name, parse in _NAMES.items():
        with suppress(KeyError, ValueError, OverflowError):
            read[name] = parse(annotations[PREFIX + name])
    if None in (read["resource"], read["rate"], read["since"]):
        return None
    memory = Memory(read["resource"], read["leaking-container"], read["gpu"])
    suspect = Suspect(*(read[name] for name in Suspect._fields)) if read["process"] else None
    return Growth(
        memory, read["rate"], read["since"], read["limit"], read["expected-oom"], suspect, Why(*map(read.get, _OF_WHY))
    )


def _number(text: str) -> int:
    if abs(number := int(text)) > 2**63:
        raise ValueError(text)
    return number


def _moment(text: str) -> float:
    if not 0 <= (seconds := parse_time(text)) <= LATEST:
        raise ValueError(text)
    return seconds


def _sentence(text: str) -> str:
    return printable(text[:300])


_OF_WHY = ("cause", "evidence", "likely-causes", "next-step")
_NAMES: dict[str, Callable[[str], object]] = {
    "summary": str,
    "resource": Resource,
    **dict.fromkeys(("leaking-container", "gpu", "process", "group"), short_text),
    **dict.fromkeys(_OF_WHY, _sentence),
    **dict.fromkeys(("pid", "rank", "rate", "limit"), _number),
    **dict.fromkeys(("since", "expected-oom"), _moment),
}
