"""Logs what each container's memory was doing at its end, and keeps that and its deaths in the termination message."""

import logging
import os
import threading
from typing import NamedTuple

from memslope.agent.listener import Listener
from memslope.agent.settings import Settings
from memslope.detector.assessment import VERDICT_RANK, Verdict
from memslope.logs import Log
from memslope.model.deaths import Death, DeathSummary
from memslope.model.findings import Finding, Findings
from memslope.model.samples import Resource, Sample, Scope
from memslope.reports import ordering, phrases, risk_phrases
from memslope.reports.death_phrases import summarize_once
from memslope.reports.death_summaries import sentences, to_line
from memslope.reports.diagnosis import explanation

_TEARDOWN_SECONDS, _TEARDOWN_SAMPLES = 30.0, 3  # A teardown may take the longer of these.
_TEARDOWN_SHARE = 0.9  # A container that shrinks below this share of its size may be ending.
_MAX_PARTS, _MAX_ENDED, _MAX_DEATHS = 3, 3, 2
_WRITE_SECONDS = 10.0
_MAX_MESSAGE_BYTES = 4096  # The kubelet keeps no more, and cuts a longer message from its start.


class _ContainerFindings(NamedTuple):
    """The findings for one container at one moment."""

    total: Finding
    findings: Findings
    when: str = "when last seen"

    @property
    def rank(self) -> int:
        return VERDICT_RANK[self.findings.verdict]

    def lines(self) -> list[str]:
        """A headline, and below it the growing parts, the total, the cause and the blind spots."""
        total, findings = self.total, self.findings
        growing = [f for f in ordering.suspects_first(findings.shown) if f.grows and f is not total]
        lines = [f"{risk_phrases.growth_and_outlook(part)}." for part in ordering.without_members(growing)[:_MAX_PARTS]]
        limit = f", of a limit of {phrases.amount(total, total.limit)}" if total.limit and not total.forecast else ""
        lines.append(f"{phrases.growth(total)}{limit}.")
        lines += next((explanation(found) for _, found in ordering.diagnosed(findings.shown) if found.cause), [])
        lines += [issue.message for issue in findings.blind_spots]
        return [f"{phrases.owner(total)}, {self.when}: {phrases.headline(findings)}.", *lines]


class LastFindings(Listener):
    """A listener to each sample's findings. It logs one record when a container ends or has an OOM kill."""

    def __init__(self, log: Log, interval: float, message_file: str | None) -> None:
        self._log, self._interval, self._file = log, interval, message_file
        self._running: dict[str, _ContainerFindings] = {}
        self._oom_kills: dict[str, int] = {}
        self._ended: list[_ContainerFindings] = []
        self._deaths: dict[Death, DeathSummary] = {}
        self._next_write, self._unwritable = 0.0, False
        self._lock = threading.Lock()

    def __call__(self, sample: Sample, findings: Findings) -> None:
        if sample.is_incomplete:
            return
        with self._lock:
            before, self._running = self._running, {}
            kills_before, self._oom_kills = self._oom_kills, {}
            ended, has_new_deaths = [], self._note_deaths(findings, sample.time)
            for new in _by_container(findings):
                key = new.total.reading.key
                old, kills = before.pop(key, None), new.total.reading.details.oom_kills
                kills = kills_before.get(key, 0) if kills is None else kills
                if old and kills > kills_before[key]:
                    ended.append(old._replace(when="before the kernel OOM-killed one of its processes"))
                    old = None
                self._running[key] = old if old and self._may_be_teardown(old, new) else new
                self._oom_kills[key] = kills
            ended += [container._replace(when="before it ended") for container in before.values()]
            self._log_each(ended)
            # The worst are kept, so that a debugger's short visit cannot push out the trainer's end.
            self._ended = sorted([*ended, *self._ended], key=lambda container: -container.rank)[:_MAX_ENDED]
            if ended or has_new_deaths or findings.time >= self._next_write:
                self._next_write = findings.time + _WRITE_SECONDS
                self._write()

    def add_last_events(self, sample: Sample, findings: Findings) -> None:
        with self._lock:
            known = set(self._deaths)
            self._note_deaths(findings, sample.time)
            for death in self._deaths.keys() - known:
                self._log.warning("%s", sentences(self._deaths[death]))

    def retune(self, settings: Settings) -> None:
        self._interval = settings.sampling.interval

    def close(self) -> None:
        """Report the running containers too. The kubelet often stops a sidecar before it samples the job's end."""
        with self._lock:
            self._log_each(list(self._running.values()))
            self._write()

    @property
    def _teardown_seconds(self) -> float:
        return max(_TEARDOWN_SECONDS, _TEARDOWN_SAMPLES * self._interval)

    def _note_deaths(self, findings: Findings, now: float) -> bool:
        """Keep the latest deaths, and return whether they have changed."""
        known, self._deaths = self._deaths, summarize_once(findings.deaths[-_MAX_DEATHS:], self._deaths, now)
        return self._deaths != known

    def _with_deaths(self, container: _ContainerFindings) -> _ContainerFindings:
        """So that its headline does not call a container stable that has just died."""
        name, since = container.total.subject.container, container.findings.time - self._teardown_seconds
        deaths = tuple(death for death in self._deaths if death.subject.container == name and death.time >= since)
        return container._replace(findings=container.findings._replace(deaths=deaths))

    def _may_be_teardown(self, old: _ContainerFindings, new: _ContainerFindings) -> bool:
        """A dying job frees its memory and stops growing. What it was doing just before is what explains its death."""
        shrank = new.total.reading.bytes < _TEARDOWN_SHARE * old.total.reading.bytes
        stopped_leaking = old.findings.verdict is Verdict.LEAKING and new.rank < old.rank
        return new.findings.time - old.findings.time <= self._teardown_seconds and (shrank or stopped_leaking)

    def _log_each(self, containers: list[_ContainerFindings]) -> None:
        for container in containers:
            level = logging.WARNING if container.findings.verdict is Verdict.LEAKING else logging.INFO
            self._log.log(level, " ".join(self._with_deaths(container).lines()))

    def _write(self) -> None:
        containers = sorted([*self._ended, *self._running.values()], key=lambda c: (-c.rank, -c.findings.time))
        if not self._file or not (containers or self._deaths):
            return
        # The latest death comes first, in words and then for the controller, as a long message loses its end.
        lines = [line for death in reversed(self._deaths.values()) for line in (sentences(death), to_line(death))]
        lines += ["\n  ".join(self._with_deaths(container).lines()) for container in containers]
        text = "".join(f"{line}\n" for line in lines).encode()
        # The kubelet mounts this very file, so it cannot be replaced by a rename.
        # It is cut only after the write: a full disk would not give back the room of one that was emptied first.
        try:
            with open(os.open(self._file, os.O_WRONLY | os.O_CREAT, 0o666), "wb") as file:
                file.write(text[: text.rfind(b"\n", 0, _MAX_MESSAGE_BYTES) + 1])
                file.truncate()
        except OSError as error:
            if not self._unwritable:
                problem = f"cannot keep the last findings in {self._file}: {error.strerror}"
                self._log.warning(f"{problem}. It is tried again.")
            self._unwritable = True
        else:
            self._unwritable = False


def _by_container(findings: Findings) -> list[_ContainerFindings]:
    """Each container's total is of its host memory, or of a GPU where another agent watches the host memory."""
    totals = [finding for finding in findings.shown if finding.subject.scope is Scope.CONTAINER]
    containers: dict[str | None, _ContainerFindings] = {}
    for resource in Resource.HOST, Resource.GPU:
        for total in totals:
            if total.subject.resource == resource and (name := total.subject.container) not in containers:
                own = [f for f in findings.shown if f.reading.own and f.subject.container in (name, None)]
                containers[name] = _ContainerFindings(total, Findings(findings.time, own, issues=findings.issues))
    return list(containers.values())
