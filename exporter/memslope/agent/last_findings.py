"""What each container's memory was doing at its end, for the log and for the pod's termination message."""

import logging
import os
import threading
from typing import NamedTuple

from memslope.detector.assessment import VERDICT_RANK, Verdict
from memslope.model.findings import Finding, Findings
from memslope.model.samples import Resource, Sample, Scope
from memslope.reports import phrases

_TEARDOWN_SECONDS = 30.0
_TEARDOWN_SAMPLES = 3
_TEARDOWN_SHARE = 0.9
_MAX_PARTS = 3
_MAX_ENDED = 3
_WRITE_SECONDS = 10.0
_MESSAGE_BYTES = 4096
"""The kubelet keeps no more, and cuts a longer message from its start."""


class _Picture(NamedTuple):
    """One container at one moment."""

    time: float
    total: Finding
    findings: Findings

    @property
    def severity(self) -> int:
        return VERDICT_RANK[self.findings.verdict]

    def lines(self, when: str) -> list[str]:
        total, findings = self.total, self.findings
        rising = [f for f in phrases.worst_first(findings.shown) if f.assessment.onset is not None and f is not total]
        keys = {finding.reading.key for finding in rising}
        parts = [finding for finding in rising if finding.reading.member_of not in keys][:_MAX_PARTS]
        limit = f", of a limit of {phrases.amount(total, total.limit)}" if total.limit and not total.forecast else ""
        return [
            f"{phrases.who(total.reading)}, {when}: {phrases.headline(findings)}.",
            *(f"  {phrases.growth(finding)}." for finding in parts),
            f"  {phrases.growth(total)}{limit}.",
            *(
                f"  {line}"
                for _, told in phrases.diagnosed(findings.shown)[:1]
                if told.cause
                for line in phrases.explanation(told)
            ),
            *(f"  {issue.message}" for issue in phrases.blind_spots(findings)),
        ]


class LastFindings:
    def __init__(
        self, log: "logging.Logger | logging.LoggerAdapter[logging.Logger]", interval: float, message_file: str | None
    ) -> None:
        self._log, self._file = log, message_file
        self._teardown = max(_TEARDOWN_SECONDS, _TEARDOWN_SAMPLES * interval)
        self._running: dict[str, _Picture] = {}
        self._kills: dict[str, int] = {}
        self._ends: list[tuple[_Picture, str]] = []
        self._write_at = 0.0
        self._unwritable = False
        self._lock = threading.Lock()

    def __call__(self, _: Sample, findings: Findings) -> None:
        with self._lock:
            before, self._running = self._running, {}
            kills, self._kills = self._kills, {}
            ends = []
            for total in _totals(findings):
                key, picture = total.reading.key, _picture(total, findings)
                old, count = before.pop(key, None), total.reading.details.oom_kills or kills.get(key, 0)
                if old and count > kills[key]:
                    ends.append((old, "before the kernel OOM-killed one of its processes"))
                    old = None
                self._running[key], self._kills[key] = self._more_telling(old, picture), count
            ends += [(picture, "before it ended") for picture in before.values()]
            for picture, when in ends:
                self._log_picture(picture, when)
            # Of many, a debugger's short visit must not push out the trainer's end.
            self._ends = sorted([*ends, *self._ends], key=lambda end: -end[0].severity)[:_MAX_ENDED]
            if ends or findings.time >= self._write_at:
                self._write_at = findings.time + _WRITE_SECONDS
                self._write()

    def close(self) -> None:
        """The kubelet stops a sidecar as soon as the job has ended, often before the next sample."""
        with self._lock:
            for picture in self._running.values():
                self._log_picture(picture, "when last seen")
            self._write()

    def _more_telling(self, old: _Picture | None, new: _Picture) -> _Picture:
        """A dying job frees its memory and stops growing. What it was doing just before is what explains its death."""
        if old is None or new.time - old.time > self._teardown:
            return new
        shrank = new.total.reading.bytes < _TEARDOWN_SHARE * old.total.reading.bytes
        calmed = old.findings.verdict is Verdict.LEAKING and new.severity < old.severity
        return old if shrank or calmed else new

    def _log_picture(self, picture: _Picture, when: str) -> None:
        level = logging.WARNING if picture.findings.verdict is Verdict.LEAKING else logging.INFO
        self._log.log(level, "%s", " ".join(line.strip() for line in picture.lines(when)))

    def _write(self) -> None:
        pictures = [*self._ends, *((picture, "when last seen") for picture in self._running.values())]
        if not self._file or not pictures:
            return
        pictures.sort(key=lambda entry: (-entry[0].severity, -entry[0].time))
        text = "".join(f"{line}\n" for picture, when in pictures for line in picture.lines(when)).encode()
        # The kubelet mounts this very file, so it cannot be replaced by a rename.
        # It is cut only after the write: a full disk would not give back the room of one that was emptied first.
        try:
            with open(os.open(self._file, os.O_WRONLY | os.O_CREAT, 0o666), "wb") as file:
                file.write(text[: text.rfind(b"\n", 0, _MESSAGE_BYTES) + 1])
                file.truncate()
        except OSError as error:
            if not self._unwritable:
                self._log.warning(
                    "cannot keep the last findings in %s: %s. It is tried again.", self._file, error.strerror
                )
            self._unwritable = True
        else:
            self._unwritable = False


def _totals(findings: Findings) -> list[Finding]:
    """One for each container: of its host memory, or of a GPU where host memory is another agent's to watch."""
    totals: dict[str | None, Finding] = {}
    for resource in Resource.HOST, Resource.GPU:
        for finding in findings.shown:
            if finding.reading.subject.matches(Scope.CONTAINER, resource):
                totals.setdefault(finding.reading.subject.container, finding)
    return list(totals.values())


def _picture(total: Finding, findings: Findings) -> _Picture:
    container = total.reading.subject.container
    own = [f for f in findings.shown if f.reading.own and f.reading.subject.container in (container, None)]
    return _Picture(findings.time, total, Findings(findings.time, own, issues=findings.issues))
