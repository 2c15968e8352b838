"""Writes the --record file, keeps it within its size limit, and goes on through a full disk and changes to the file."""

import errno
import itertools
import logging
import os
import stat
from collections.abc import Generator
from contextlib import suppress
from math import inf

from memslope.agent.key_moments import KeyMoments
from memslope.agent.listener import Listener
from memslope.agent.settings import Settings
from memslope.agent.thinned_copy import remove_copy, replace_by_thinned_copy
from memslope.importers.recording import Recorder, SizeLimitError, is_recording
from memslope.importers.trace import TraceError
from memslope.model.events import NO_EVENTS
from memslope.model.findings import Findings
from memslope.model.issues import Reason, Severity, Source, SourceIssue
from memslope.model.samples import Sample
from memslope.units import format_duration, format_size

_THIN_AT_SHARE, _MAX_COPY_SHARE = 0.85, 0.45  # Of the limit. The copy then gets the lines that were added meanwhile.
_KEPT_SHARE = 0.45  # Of the samples.
_MIN_READING_BYTES = 150  # What a reading counts for, changed or not. It bounds the time that analysis takes.
_MIN_KEPT_SAMPLES = 16
_RESERVED_BYTES = 4096  # For the line which says that the limit is reached, or for the job's end.
_RETRY_SAMPLES = 600  # After thinning has failed.

log = logging.getLogger(__name__)


class RecordingWriter(Listener):
    """Appends each sample to a recording. It never overwrites a file: an earlier recording is moved aside."""

    def __init__(self, path: str, settings: Settings) -> None:
        self._path, self._settings = path, settings
        self._recorder: Recorder | None = None
        self._changed_file: os.stat_result | None = None  # Its own file, once that was found changed.
        self._thinning: Generator[Recorder | None, None, None] | None = None
        self._kept_share, self._samples_until_retry, self._has_warned = _KEPT_SHARE, 0, False
        self._is_at_limit = False
        self._moments = KeyMoments()

    def begin(self, now: float) -> Recorder:
        """Start a new file, `now` seconds after the first sample. Raises OSError."""
        remove_copy(self._path)  # A run that is killed while it thins leaves one.
        if os.path.isfile(self._path) and os.path.getsize(self._path):
            self._move_aside()
        self._recorder, self._changed_file = Recorder(self._path, self._settings.recording_header(now)), None
        self._is_at_limit = False
        return self._recorder

    def __call__(self, sample: Sample, findings: Findings) -> None:
        if self._recorder and not self._recorder.is_intact():
            log.warning("%s was changed or removed, so a new recording begins", self._path)
            self._changed_file = self._recorder.status()
            self._stop_thinning()
            self._recorder.close()
            self._recorder = None
        self._moments.note(findings)
        try:
            self._add(self._recorder or self.begin(sample.time), sample)
        except OSError as error:
            message = f"cannot record to {self._path}: {error.strerror}. What it holds is kept, and it is tried again."
            self._write_failed(log, Source.RECORD, message)
            if not self._is_at_limit:
                self._stop_thinning()  # The recording needs the room more than its copy does.
                return
        else:
            self._write_succeeded(log, f"recording to {self._path} goes on")
        if self._recorder and not sample.events_only:
            self._thin(self._recorder)

    def add_last_events(self, sample: Sample, findings: Findings) -> None:
        self(sample, findings)

    def close(self) -> None:
        # A step that is stuck on the sampling thread is still inside the generator.
        with suppress(ValueError):
            self._stop_thinning()

    def _add(self, recorder: Recorder, sample: Sample) -> None:
        """Record a sample, unless the file could not be thinned and has no room left. A pipe has no limit."""
        limit = self._settings.record_limit if _is_regular_file(recorder) else inf
        if not self._is_at_limit:
            with suppress(SizeLimitError):
                recorder.add(sample, limit if sample.events_only else limit - _RESERVED_BYTES)
                return
            self._is_at_limit = True
            message = f"The recording reached its size limit after {format_duration(sample.time)}, and lacks samples."
            fix = "Record to a file in a writable directory, where it can be thinned, or raise --record-limit."
            issue = SourceIssue(Source.RECORD, Reason.NOT_ANALYZED, Severity.FAILING, message, fix)
            last = recorder.last
            recorder.add(last._replace(time=sample.time, issues=(*last.issues, issue), events=NO_EVENTS), limit)
        raise SizeLimitError(errno.EFBIG, f"it has reached its limit of {format_size(limit)}, and could not be thinned")

    def _thin(self, recorder: Recorder) -> None:
        """Take the next step of thinning, if the file is near its limit."""
        limit = self._settings.record_limit
        if not self._thinning:
            self._samples_until_retry -= 1
            size = max(recorder.size + _RESERVED_BYTES, _MIN_READING_BYTES * recorder.readings)
            is_due = size >= _THIN_AT_SHARE * limit or self._is_at_limit
            if not is_due or not recorder.owns_file or self._samples_until_retry > 0:
                return
            count, max_size = max(1, round(self._kept_share * recorder.samples)), _MAX_COPY_SHARE * limit
            self._thinning = replace_by_thinned_copy(recorder, self._moments.times(), count=count, max_size=max_size)
        thinning, self._thinning = self._thinning, None
        try:
            thinned = next(thinning)
        except (OSError, TraceError) as error:
            if isinstance(error, SizeLimitError) and self._kept_share * recorder.samples > _MIN_KEPT_SAMPLES:
                self._kept_share /= 2
                return
            if not self._has_warned:
                log.warning("cannot thin %s to keep it within its limit: %s", self._path, error)
            self._samples_until_retry, self._has_warned = _RETRY_SAMPLES, True
            return
        if thinned:
            log.debug("%s is thinned from %d to %d samples", self._path, recorder.samples, thinned.samples)
            recorder.close()
            self._recorder, self._has_warned, self._is_at_limit = thinned, False, False
        else:
            self._thinning = thinning

    def _stop_thinning(self) -> None:
        thinning, self._thinning = self._thinning, None
        if thinning:
            thinning.close()

    def _move_aside(self) -> None:
        """Rename the file. A job that is restarted after an OOM kill must not erase the recording of that kill."""
        path, changed = self._path, self._changed_file
        if not is_recording(path) and not (changed and changed.st_nlink and os.path.samestat(changed, os.stat(path))):
            raise OSError(errno.EEXIST, "it exists and is not a recording")
        path = os.path.realpath(path) if os.path.islink(path) else path
        stem, suffix = os.path.splitext(path)
        names = (f"{stem}.{number}{suffix}" for number in itertools.count(1))
        earlier = list(itertools.takewhile(os.path.lexists, names))
        aside = f"{stem}.{len(earlier) + 1}{suffix}"
        os.rename(path, aside)
        log.info("the earlier recording is now %s", aside)
        with suppress(OSError):
            size = sum(os.lstat(name).st_size for name in (*earlier, aside))
            if size > self._settings.record_limit:
                message = "%d earlier recordings, up to %s, take %s. --record-limit does not cover them: remove some"
                log.warning(message, len(earlier) + 1, aside, format_size(size))


def _is_regular_file(recorder: Recorder) -> bool:
    found = recorder.status()
    return found is not None and stat.S_ISREG(found.st_mode)
