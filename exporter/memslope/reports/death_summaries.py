"""A DeathSummary as a sentence, as labels, and as the line of a termination message that the controller reads."""

import json
from collections.abc import Mapping
from contextlib import suppress

from memslope.model.deaths import DeathSummary, Pattern
from memslope.model.events import DeathKind
from memslope.text import printable, short_text

LABELS = ("kind", "pattern", "certain", "container", "process", "pid", "rank", "gpu", "explanation", "next_step")
_FLAGS = ("may_be_load", "from_kubelet")  # Each is a label only if it is true.
LINE_PREFIX = "memslope-death/1 "  # The number is the version of the line's format.
_MAX_TEXT_LENGTH, _MAX_DIGITS, _MAX_TIME, _MAX_BYTES = 600, 10, 2**36, 2**62
_VERBS = {
    DeathKind.OOM_KILL: ("was OOM-killed", "was probably OOM-killed"),
    DeathKind.GPU_OOM: ("ran out of GPU memory", "probably ran out of GPU memory"),
    DeathKind.SHM_FULL: ("died of a full /dev/shm", "probably died of a full /dev/shm"),
    DeathKind.TOO_MANY_FILES: ("died of too many open files", "probably died of too many open files"),
}


def headline(death: DeathSummary) -> str:
    """Such as `train.py (rank 0, pid 12) in container trainer was OOM-killed`."""
    numbers = (f"{name} {value}" for name, value in (("rank", death.rank), ("pid", death.pid)) if value is not None)
    who = death.process or "a process"
    if about := ", ".join(numbers):
        who += f" ({about})"
    if death.container:
        who += f" in container {death.container}"
    certainly, probably = _VERBS[death.kind]
    where = "" if death.gpu is None else f" on GPU {death.gpu}"
    return f"{who} {certainly if death.certain else probably}{where}"


def sentences(death: DeathSummary) -> str:
    """The headline with its pattern, what the memory had been doing, and what to do."""
    pattern = f" ({death.pattern})" if death.pattern else ""
    return " ".join(filter(None, (f"{headline(death)}{pattern}.", death.explanation, death.next_step)))


def to_labels(death: DeathSummary) -> dict[str, str]:
    """All fields but the time and the limit. What is unknown is left out."""
    fields = death._asdict() | {"certain": "true" if death.certain else "false"}
    labels = {name: str(fields[name])[:_MAX_TEXT_LENGTH] for name in LABELS if fields[name] not in (None, "")}
    return labels | {name: "true" for name in _FLAGS if fields[name]}


def from_labels(labels: Mapping[str, str], time: float, limit_bytes: float | None = None) -> DeathSummary | None:
    """The reverse of `to_labels`, for text that a job may have written. None if the kind or the time makes no sense."""
    if labels.get("kind") not in set(DeathKind) or not 0 < time < _MAX_TIME:
        return None

    def name(key: str) -> str | None:
        return short_text(labels.get(key, "")) or None

    def number(key: str) -> int | None:
        text = labels.get(key, "")
        return int(text) if text.isascii() and text.isdigit() and len(text) <= _MAX_DIGITS else None

    return DeathSummary(
        time,
        DeathKind(labels["kind"]),
        Pattern(labels["pattern"]) if labels.get("pattern") in set(Pattern) else None,
        certain=labels.get("certain") != "false",
        container=name("container"),
        process=name("process"),
        pid=number("pid"),
        rank=number("rank"),
        gpu=name("gpu"),
        explanation=printable(labels.get("explanation", "")[:_MAX_TEXT_LENGTH]),
        next_step=printable(labels.get("next_step", "")[:_MAX_TEXT_LENGTH]),
        limit_bytes=int(limit_bytes) if limit_bytes and 0 < limit_bytes < _MAX_BYTES else None,
        **{name: labels.get(name) == "true" for name in _FLAGS},
    )


def to_line(death: DeathSummary) -> str:
    fields = {"time": round(death.time, 1), "limit_bytes": death.limit_bytes, **to_labels(death)}
    return LINE_PREFIX + json.dumps(fields, separators=(",", ":"), ensure_ascii=False)


def from_lines(message: str) -> list[DeathSummary]:
    """The deaths in a termination message. Other lines, and damaged ones, are left out."""
    deaths = []
    for line in message.split("\n"):
        if line.startswith(LINE_PREFIX):
            with suppress(ValueError, TypeError, LookupError, AttributeError, RecursionError):
                fields = json.loads(line.removeprefix(LINE_PREFIX))
                labels = {name: value for name, value in fields.items() if isinstance(value, str)}
                if death := from_labels(labels, fields["time"], fields.get("limit_bytes")):
                    deaths.append(death)
    return deaths
