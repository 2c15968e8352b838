"""Keeps --record going, through a full disk and whatever is done to its file."""

import errno
import itertools
import os
import time
from collections.abc import Callable

from memslope.agent.monitor import Settings
from memslope.importers.recording import Recorder, RecordingHeader, is_recording
from memslope.model.findings import Findings
from memslope.model.issues import Reason, Severity, Source, SourceIssue
from memslope.model.samples import Sample


class RecordKeeper:
    def __init__(self, path: str, settings: Settings, say: Callable[[str], None]) -> None:
        self._path, self._settings, self._say = path, settings, say
        self._recorder: Recorder | None = None
        self._remains: os.stat_result | None = None
        """Of its own file, when that was found changed."""
        self.issue: SourceIssue | None = None

    def begin(self, now: float) -> Recorder:
        """Raises OSError."""
        if os.path.isfile(self._path) and os.path.getsize(self._path):
            self._say(f"the earlier recording is now {self._move_aside()}")
        settings = self._settings
        header = RecordingHeader(
            round(time.time() - now, 3), settings.interval, settings.sustain, settings.expect_growth or 0
        )
        self._recorder, self._remains = Recorder(self._path, header), None
        return self._recorder

    def __call__(self, sample: Sample, _: Findings) -> None:
        if self._recorder and not self._recorder.is_intact():
            self._say(f"{self._path} was changed or removed, so a new recording begins")
            self._remains = self._recorder.status()
            self._recorder.close()
            self._recorder = None
        try:
            (self._recorder or self.begin(sample.time)).add(sample)
        except OSError as error:
            message = f"cannot record to {self._path}: {error.strerror}. What it holds is kept, and it is tried again."
            if not self.issue:
                self._say(message)
            self.issue = SourceIssue(Source.RECORD, Reason.UNWRITABLE, Severity.LIMITED, message)
        else:
            if self.issue:
                self._say(f"recording to {self._path} goes on")
            self.issue = None

    def _move_aside(self) -> str:
        """A job that is restarted after an OOM kill must not erase the recording of that kill."""
        path, remains = self._path, self._remains
        if not is_recording(path) and not (remains and remains.st_nlink and os.path.samestat(remains, os.stat(path))):
            raise OSError(errno.EEXIST, "it exists and is not a recording")
        path = os.path.realpath(path) if os.path.islink(path) else path
        stem, suffix = os.path.splitext(path)
        aside = next(name for number in itertools.count(1) if not os.path.lexists(name := f"{stem}.{number}{suffix}"))
        os.rename(path, aside)
        return aside
