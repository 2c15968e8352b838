"""An agent's history, kept so that its successor can go on with it: a few short, thinned-out recordings."""

import errno
import os
import re
import time
from collections.abc import Callable
from contextlib import suppress

from memslope.agent.monitor import Settings
from memslope.analysis.analyzer import Analyzer
from memslope.collectors.clock import Clock
from memslope.importers.recording import ClockOrigin, Recorder, Recording, RecordingHeader
from memslope.importers.trace import TraceError
from memslope.model.findings import Findings
from memslope.model.issues import Reason, Severity, Source, SourceIssue
from memslope.model.samples import Sample
from memslope.units import MIB

_SAMPLES_PER_SUSTAIN = 24
"""Two to each of the detector's buckets."""
_FILE_BYTES = MIB
_TOTAL_BYTES = 4 * MIB
_MAX_FILES = 64
_LONGEST_ABSENCE = 2.0**32
_LATEST_TIME = 2.0**36
"""Beyond this a time is damage, and one that went on from it would be too coarse to tell samples apart."""
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT)
_NAME = re.compile(r"history-(\d{1,18})\.jsonl", re.ASCII)


class StateStore:
    def __init__(
        self, directory: str, settings: Settings, say: Callable[[str], None], *, any_user: bool = False
    ) -> None:
        """`any_user` is for an agent that may become another user, and must still be able to delete old files."""
        self._directory, self._settings, self._say, self._any_user = directory, settings, say, any_user
        self._recorder: Recorder | None = None
        self._due = 0.0
        self.issue: SourceIssue | None = None

    def restore(self, analyzer: Analyzer, clock: Clock) -> None:
        """Feed the judge what was kept, and set the clock to go on from there. What cannot be read is left out."""
        last, latest = -1.0, None
        with suppress(OSError):
            self._make_directory()
        for path in self._files().values():
            try:
                with open(path, encoding="utf-8", errors="replace", opener=_open_at_once) as file:
                    recording = Recording(file)
                    for sample in recording.samples():
                        if sample.time > _LATEST_TIME:
                            raise TraceError("a time in it is out of range")
                        if sample.time > last:
                            last, latest = sample.time, recording
                            analyzer.feed(sample)
            # Whatever it is, the clock must still be set, or the judge would take new samples for old ones.
            except Exception as error:
                cause = error.strerror if isinstance(error, OSError) else error
                self._say(f"part of the history is lost, as {path} cannot be read: {cause}")
        if latest:
            clock.resume(max(min(_age(latest), last + _LONGEST_ABSENCE), last + self._settings.interval))
            self._say("going on with the history that was kept")

    def __call__(self, sample: Sample, findings: Findings) -> None:
        if sample.time < self._due or not findings.shown:
            return
        self._due = sample.time + self._settings.sustain / _SAMPLES_PER_SUSTAIN - self._settings.interval / 2
        try:
            if self._recorder is None or self._recorder.size >= _FILE_BYTES or not self._recorder.is_intact():
                self._begin_file(sample.time)
            assert self._recorder
            probes = {f.reading.key: f.probe for f in findings.shown if f.reading.key in sample.probes}
            self._recorder.add(Sample(sample.time, [finding.reading for finding in findings.shown], probes=probes))
        except OSError as error:
            # A new file would find no more room, and would push out an old one.
            if error.errno not in _NO_ROOM:
                self.close()
            message = f"cannot keep history in {self._directory}: {error.strerror}. A restart would lose it."
            if not self.issue:
                self._say(message)
            self.issue = SourceIssue(Source.STATE, Reason.UNWRITABLE, Severity.LIMITED, message)
        else:
            if self.issue:
                self._say(f"history is kept in {self._directory} again")
            self.issue = None

    def close(self) -> None:
        if self._recorder:
            self._recorder.close()
            self._recorder = None

    def _make_directory(self) -> None:
        if not os.path.exists(self._directory):
            os.makedirs(self._directory)
            if self._any_user:
                os.chmod(self._directory, 0o777)

    def _begin_file(self, now: float) -> None:
        self.close()
        self._make_directory()
        files = self._files()
        paths = list(filter(os.path.isfile, files.values()))
        sizes = list(map(os.path.getsize, paths))
        while len(sizes) >= _MAX_FILES or (len(sizes) > 1 and sum(sizes) > _TOTAL_BYTES - _FILE_BYTES * 0.9):
            os.unlink(paths.pop(0))
            sizes.pop(0)
        settings = self._settings
        header = RecordingHeader(
            round(time.time() - now, 3), settings.interval, settings.sustain, settings.expect_growth or 0
        )
        path = os.path.join(self._directory, f"history-{max(files, default=0) + 1}.jsonl")
        try:
            self._recorder = Recorder(path, header, ClockOrigin(_boot(), round(time.monotonic() - now, 3)))
        except OSError:
            # On a full disk, empty files would push out those that hold something.
            with suppress(OSError):
                os.unlink(path)
            raise

    def _files(self) -> dict[int, str]:
        """By number, oldest first."""
        try:
            names = [match for match in map(_NAME.fullmatch, os.listdir(self._directory)) if match]
        except OSError:
            return {}
        return dict(sorted((int(name[1]), os.path.join(self._directory, name[0])) for name in names))


def _open_at_once(path: str, flags: int) -> int:
    """A FIFO would wait for a writer."""
    return os.open(path, flags | os.O_NONBLOCK)


def _boot() -> str:
    with suppress(OSError), open("/proc/sys/kernel/random/boot_id") as file:
        return file.read().strip()
    return ""


def _age(recording: Recording) -> float:
    """Of its first sample. The wall clock may have been set since, so it serves only after a reboot."""
    origin = recording.origin
    if origin and origin.boot and origin.boot == _boot():
        return time.monotonic() - origin.uptime
    return time.time() - recording.header.started
