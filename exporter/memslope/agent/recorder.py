"""Writes the --record file, and keeps that going through a full disk and through changes to the file."""

import errno
import itertools
import logging
import os

from memslope.agent.listener import Listener
from memslope.agent.settings import Settings
from memslope.importers.recording import Recorder, is_recording
from memslope.model.findings import Findings
from memslope.model.issues import Source
from memslope.model.samples import Sample

log = logging.getLogger(__name__)


class RecordingWriter(Listener):
    """Appends each sample to a recording. It never overwrites a file: an earlier recording is moved aside."""

    def __init__(self, path: str, settings: Settings) -> None:
        self._path, self._settings = path, settings
        self._recorder: Recorder | None = None
        self._changed_file: os.stat_result | None = None  # Its own file, once that was found changed.

    def begin(self, now: float) -> Recorder:
        """Start a new file, `now` seconds after the first sample. Raises OSError."""
        if os.path.isfile(self._path) and os.path.getsize(self._path):
            aside = self._move_aside()
            log.info("the earlier recording is now %s", aside)
        self._recorder, self._changed_file = Recorder(self._path, self._settings.recording_header(now)), None
        return self._recorder

    def __call__(self, sample: Sample, _: Findings) -> None:
        if self._recorder and not self._recorder.is_intact():
            log.warning("%s was changed or removed, so a new recording begins", self._path)
            self._changed_file = self._recorder.status()
            self._recorder.close()
            self._recorder = None
        try:
            (self._recorder or self.begin(sample.time)).add(sample)
        except OSError as error:
            message = f"cannot record to {self._path}: {error.strerror}. What it holds is kept, and it is tried again."
            self._write_failed(log, Source.RECORD, message)
        else:
            self._write_succeeded(log, f"recording to {self._path} goes on")

    def add_last_events(self, sample: Sample, findings: Findings) -> None:
        self(sample, findings)

    def _move_aside(self) -> str:
        """Rename the file. A job that is restarted after an OOM kill must not erase the recording of that kill."""
        path, changed = self._path, self._changed_file
        if not is_recording(path) and not (changed and changed.st_nlink and os.path.samestat(changed, os.stat(path))):
            raise OSError(errno.EEXIST, "it exists and is not a recording")
        path = os.path.realpath(path) if os.path.islink(path) else path
        stem, suffix = os.path.splitext(path)
        aside = next(name for number in itertools.count(1) if not os.path.lexists(name := f"{stem}.{number}{suffix}"))
        os.rename(path, aside)
        return aside
