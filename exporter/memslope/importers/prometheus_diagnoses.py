"""Reads the diagnoses that an agent exported and Prometheus stored, and finds the series of memory that each is of.

Only a container's diagnosis is stored whole. Of a process, a group or a device there is just the cause.
"""

import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, cast

from memslope.analysis.stored_diagnoses import StoredDiagnosis, best_diagnosis
from memslope.importers.trace import Trace, quote_names
from memslope.model.evidence import StoredText
from memslope.model.findings import Cause, Diagnosis, Finding
from memslope.model.heap import Location
from memslope.model.samples import CHILDREN, WORKERS, Resource, Role, Scope
from memslope.text import printable, short_text

DIAGNOSIS_METRICS = "memslope_(container_diagnosis_info|(process|group|container|device)_cause)"
_TEXTS = ("cause", "evidence", "likely", "next_step", "holder", "code_location")
TEXT_LABELS = frozenset(prefix + name for name in _TEXTS for prefix in ("", "exported_"))
_PART_LABELS = ("pid", "process", "role", "rank", "group", "container")
_LOCATION = re.compile(r"(.+?):(\d{1,9})(?: in (.+))?", re.ASCII)
_KNOWN_CAUSES = {cause.value: cause for cause in Cause}
_GROUP_OF_ROLE: dict[str, str] = {Role.WORKER: WORKERS, Role.OTHER: CHILDREN}
_MAX_LIKELY = 5
_MAX_LABEL_LENGTH, _MAX_TEXT_LENGTH = 100, 600
_MAX_NOTES = 3
_MIN_RISE_SAMPLES = 12

_Labels = frozenset[tuple[str, str]]


class Series(NamedTuple):
    """One series of a query's result."""

    metric: str
    labels: dict[str, str]
    trace: Trace

    def label(self, name: str) -> str:
        """A scrape renames the agent's labels that collide with its own."""
        return self.labels.get(f"exported_{name}") or self.labels.get(name, "")


class _Part(NamedTuple):
    """A process or a group, and the times at which it had its container's cause."""

    series: Series
    times: list[float]

    @property
    def group(self) -> str | None:
        """Which kind of group it is, if any."""
        return self.series.label("group") if self.series.trace.subject.scope is Scope.GROUP else None

    @property
    def member_of(self) -> str | None:
        """The kind of group that stands for a process of its role, where there is one."""
        return None if self.group else _GROUP_OF_ROLE.get(self.series.label("role"))


def attach_diagnoses(memory: Sequence[Series], stored: Iterable[Series]) -> list[str]:
    """Give each trace the diagnoses that are of it. Returns notes on those of descriptors, which have no trace."""
    own = [series for series in memory if re.fullmatch(r"memslope_[a-z]+_memory_bytes", series.metric)]
    # A label of the scrape's or the user's may have the name of one of the texts. It is then on every series.
    foreign = {pair for series in own for pair in series.labels.items() if pair[0] in TEXT_LABELS}
    traces = {_identity(series): series.trace for series in own}
    parts: dict[_Labels, list[Series]] = defaultdict(list)
    for series in own:
        if series.trace.subject.scope is not Scope.CONTAINER:
            parts[_place(series)].append(series)
    whole: list[tuple[Series, StoredDiagnosis]] = []
    descriptors: dict[str, list[StoredDiagnosis]] = defaultdict(list)
    for series in stored:
        labels = {name: value for name, value in series.labels.items() if (name, value) not in foreign}
        if not (found := _read(series._replace(labels=labels))):
            continue
        if trace := traces.get(_identity(series)):
            trace.diagnoses.append(found)
        if series.label("resource") == Resource.FDS:
            descriptors[series.trace.subject.name].append(found)
        elif series.metric.endswith("_info"):
            whole.append((series, found))
    # All shares are worked out before any is added, as they go by the parts' own causes.
    shares = [share for series, found in whole for share in _shares(series, found, parts[_place(series)])]
    for trace, found in shares:
        trace.diagnoses.append(found)
    named = [(name, each) for name, told in descriptors.items() if (each := best_diagnosis(told)) and each.cause]
    what = "its open file descriptors, which are not analyzed"
    return [_note(name, what, diagnosis) for name, diagnosis in named[:_MAX_NOTES]]


def notes_on_ended_growth(traces: Sequence[Trace], findings: Sequence[Finding]) -> list[str]:
    """Name the stored causes that no finding carries, as an alert may have named them."""
    told = {(f.diagnosis.cause, f.diagnosis.holder) for f in findings if f.diagnosis}
    notes = []
    for trace in sorted(traces, key=lambda trace: trace.subject.scope is not Scope.CONTAINER):
        others = [each for each in trace.diagnoses if not _is_among(each.diagnosis, told)]
        if (diagnosis := best_diagnosis(others)) and diagnosis.cause:
            told.add((diagnosis.cause, diagnosis.holder))
            memory = f"GPU {trace.subject.gpu}" if trace.subject.gpu else trace.subject.resource
            notes.append(_note(trace.subject.name, f"its {memory} memory at another time", diagnosis))
    return notes[:_MAX_NOTES]


def _is_among(diagnosis: Diagnosis, told: set[tuple[Cause | None, str | None]]) -> bool:
    return any(diagnosis.cause == cause and diagnosis.holder in (holder, None) for cause, holder in told)


def _note(name: str, what: str, diagnosis: Diagnosis) -> str:
    evidence = [item.evidence for item in diagnosis.evidence if isinstance(item, StoredText) and item.evidence]
    return ": ".join([quote_names([name]), f"the agent named a cause for {what}", str(diagnosis.cause), *evidence])


def _identity(series: Series) -> tuple[str, _Labels]:
    """What a series of memory has in common with those of its diagnosis: the scope, and all other labels."""
    labels = (pair for pair in series.labels.items() if pair[0] != "__name__" and pair[0] not in TEXT_LABELS)
    return series.metric.split("_")[1], frozenset(labels)


def _place(series: Series) -> _Labels:
    """What a total has in common with its parts: the agent, the pod, the resource and the GPU."""
    return frozenset(pair for pair in _identity(series)[1] if pair[0].removeprefix("exported_") not in _PART_LABELS)


def _read(series: Series) -> StoredDiagnosis | None:
    times = [time for time, value in zip(series.trace.times, series.trace.values, strict=True) if value]
    return diagnosis_of(series.labels, times)


def diagnosis_of(labels: Mapping[str, str], times: Sequence[float]) -> StoredDiagnosis | None:
    """The diagnosis in the labels of a series that was there at these times."""

    def text(name: str) -> str:
        return label_value(name, labels.get(f"exported_{name}") or labels.get(name, ""))

    cause = _cause(text("cause"))
    likely = filter(None, map(_cause, text("likely").split(",")[:_MAX_LIKELY]))
    place = _LOCATION.fullmatch(text("code_location"))
    diagnosis = Diagnosis(
        cause,
        (StoredText(text("evidence"), text("next_step")),),
        likely=() if cause else tuple(likely),
        holder=text("holder") or None,
        location=Location(place[1], int(place[2]), place[3] or "<module>") if place else None,
    )
    return StoredDiagnosis(diagnosis, times) if times and (cause or diagnosis.likely) else None


def label_value(name: str, value: str) -> str:
    """A label's value, cut short and safe to show."""
    if name in TEXT_LABELS:
        return printable(value if len(value) <= _MAX_TEXT_LENGTH else f"{value[: _MAX_TEXT_LENGTH - 3]}...")
    return printable(value[:_MAX_LABEL_LENGTH])


def _cause(text: str) -> Cause | None:
    """A cause that a later release has added stays text, which views show as they do any other."""
    name = short_text(text.strip())
    return _KNOWN_CAUSES.get(name, cast(Cause, name)) or None


def _shares(total: Series, stored: StoredDiagnosis, parts: Iterable[Series]) -> list[tuple[Trace, StoredDiagnosis]]:
    """The parts that a container's diagnosis is also of, each with the times at which it was.

    A container has the diagnosis of one of its fast parts with that cause. Which one is not stored, so the holder and
    the line go to those only if they run the same program. The same holds for a group and its members.
    """
    container, devices, candidates = total.label("container"), [], []
    for part in parts:
        if not (times := _times_in_common(stored, part.trace)):
            continue
        if part.trace.subject.scope is Scope.DEVICE:
            devices.append((part.trace, stored._replace(times=times)))
        elif container in ("", part.label("container")):
            candidates.append(_Part(part, times))
    groups = {WORKERS, *(part.group for part in candidates if part.group)}
    fast = _fast([part for part in candidates if part.member_of not in groups])
    diagnosis = stored.diagnosis
    if not _run_one_program(fast):
        # Likely causes are only things to try, and hold for any of them.
        fast, diagnosis = [] if diagnosis.cause else fast, diagnosis._replace(location=None)
    elif fast and fast[0].group:
        members = _fast([part for part in candidates if part.member_of == fast[0].group])
        fast += members if _run_one_program(members) else []
    return devices + [(part.series.trace, StoredDiagnosis(diagnosis, part.times)) for part in fast]


def _fast(parts: list[_Part]) -> list[_Part]:
    """Those that grew at least half as fast as the fastest."""
    rises = [_rise(part.series.trace, part.times) for part in parts]
    least = max(rises, default=0) / 2
    return [part for part, rise in zip(parts, rises, strict=True) if rise >= least]


def _run_one_program(parts: list[_Part]) -> bool:
    return len({(part.series.label("process"), part.group) for part in parts}) <= 1


def _times_in_common(total: StoredDiagnosis, part: Trace) -> list[float]:
    """When a part had the total's cause or, if there is none, was there. One scrape gives all series one time."""
    cause, first, last = total.diagnosis.cause, total.times[0], total.times[-1]
    own = [each.times for each in part.diagnoses if each.diagnosis.cause == cause] if cause else [part.times]
    during = {time for times in own for time in times[bisect_left(times, first) : bisect_right(times, last)]}
    return sorted(during.intersection(total.times)) if during else []


def _rise(trace: Trace, times: Sequence[float]) -> float:
    """Bytes per second from the start of these times to the peak among them. A short time is extended backwards."""
    end = bisect_right(trace.times, times[-1])
    start = max(0, min(bisect_left(trace.times, times[0]), end - _MIN_RISE_SAMPLES))
    if end - start < 2:
        return 0.0
    return (max(trace.values[start:end]) - trace.values[start]) / (trace.times[end - 1] - trace.times[start])
