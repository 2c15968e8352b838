"""The --state directory: a job's recent history as a few thinned recordings, from which a restarted agent continues."""

import errno
import logging
import os
import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from math import inf
from typing import TextIO

from memslope.agent.listener import Listener
from memslope.agent.settings import Settings
from memslope.analysis.risk import HOLD_SECONDS, IMMINENT_SECONDS
from memslope.collectors.sampler import Clock
from memslope.detector.detector import GrowthStart
from memslope.importers.recording import ClockOrigin, Recorder, Recording
from memslope.importers.trace import TraceError
from memslope.logs import Log
from memslope.model.deaths import Death
from memslope.model.findings import Findings
from memslope.model.issues import Source
from memslope.model.samples import Sample
from memslope.units import MIB

_SAMPLES_PER_SUSTAIN = 24  # Two for each of the detector's buckets.
_FILE_BYTES = MIB
_TOTAL_BYTES = 4 * MIB
_MAX_FILES = 64
_MAX_DOWNTIME = 2.0**32
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT)
_NAME = re.compile(r"history-(\d{1,18})\.jsonl", re.ASCII)

_log = logging.getLogger(__name__)


class StateStore(Listener):
    """Saves every few samples in files of bounded size, and restores them."""

    def __init__(self, directory: str, settings: Settings, *, log: Log = _log, any_user: bool = False) -> None:
        """`any_user` opens the directory to all users, for an agent that changes user and must still delete files."""
        self._directory, self._settings, self._log, self._any_user = directory, settings, log, any_user
        self._recorder: Recorder | None = None
        self._due = 0.0
        self._deaths: tuple[Death, ...] = ()
        self._latest = self._lost_until = -inf  # The times of the latest sample, and of the last that may be lost.
        self._damaged: set[str] = set()
        # Gives each new file's header what must outlast the older files, for the series with these keys.
        self.find_growth_starts: Callable[[Iterable[str]], Mapping[str, GrowthStart]] = lambda keys: {}

    def growth_starts(self) -> dict[str, GrowthStart]:
        """Where the series began to grow, by the latest header that tells. Those samples may have been dropped."""
        starts: dict[str, GrowthStart] = {}
        for path in self._files().values():
            with suppress(OSError, TraceError), _open(path) as file:
                starts |= Recording(file).growth_starts
        return starts

    def is_whole_since(self, time: float) -> bool:
        """Whether nothing from `time` on has been lost to a failed write, a removal or damage under this agent."""
        self._note_removal()
        return self._lost_until < time

    def resume(self, clock: Clock) -> Iterator[Sample]:
        """Yield the samples that were kept, and then set the clock to go on from them."""
        with suppress(OSError):
            self._make_directory()
        last = None
        for last in self._read():
            yield last[1]
        if last:
            recording, sample = last
            age = min(_age(recording), sample.time + _MAX_DOWNTIME)
            clock.resume(age if age > sample.time else sample.time + self._settings.sampling.interval)
            self._log.info("going on with the history that was kept")

    def samples(self) -> Iterator[Sample]:
        """The samples that were kept, oldest first."""
        return (sample for _, sample in self._read())

    def _read(self) -> Iterator[tuple[Recording, Sample]]:
        """What cannot be read is left out. So is the time that two files share, as when two agents have overlapped."""
        last = -1.0
        for path in self._files().values():
            try:
                with _open(path) as file:
                    recording = Recording(file)
                    for sample in recording.samples():
                        if sample.time > last:
                            last = sample.time
                            yield recording, sample
                if recording.damage.lost_lines:
                    self._note_damage(path, recording.damage.describe_lost_lines())
            # Whatever it is, the clock must still be set, or the analyzer would take new samples for old ones.
            except Exception as error:
                if isinstance(error, FileNotFoundError):
                    self._damaged.add(path)  # It has been rotated out meanwhile, which is no loss.
                self._note_damage(path, error.strerror if isinstance(error, OSError) else error)

    def _note_damage(self, path: str, cause: object) -> None:
        self._log.warning("part of the history is lost, as %s cannot be read whole: %s", path, cause)
        if path not in self._damaged:
            self._damaged.add(path)
            self._lost_until = self._latest

    def retune(self, settings: Settings) -> None:
        # A file's header has these, so a change needs another file.
        if (settings.sustain, settings.expect_growth) != (self._settings.sustain, self._settings.expect_growth):
            self.close()
        self._settings, self._due = settings, 0.0

    def __call__(self, sample: Sample, findings: Findings) -> None:
        has_evidence = bool(sample.events.kills or sample.events.errors) or findings.deaths != self._deaths
        self._deaths, self._latest = findings.deaths, sample.time
        is_urgent = _may_page_before_it_leaks(findings)
        if not has_evidence and not is_urgent and (sample.time < self._due or not findings.shown):
            return
        self._due = sample.time + self._settings.sustain / _SAMPLES_PER_SUSTAIN - self._settings.sampling.interval / 2
        try:
            if self._recorder is None or self._recorder.size >= _FILE_BYTES or not self._recorder.is_intact():
                self._begin_file(sample.time, self.find_growth_starts(f.reading.key for f in findings.shown))
            assert self._recorder
            probes = {f.reading.key: f.probe for f in findings.shown if f.reading.key in sample.probes}
            # Descriptors are among the details of their process.
            readings = [finding.reading for finding in findings.shown if not finding.counts_descriptors]
            self._recorder.add(sample._replace(readings=readings, probes=probes))
        except OSError as error:
            self._lost_until = sample.time
            # A new file would find no more room, and would push out an old one.
            if error.errno not in _NO_ROOM:
                self.close()
            message = f"cannot keep history in {self._directory}: {error.strerror}. A restart would lose it."
            self._write_failed(self._log, Source.STATE, message)
        else:
            self._write_succeeded(self._log, f"history is kept in {self._directory} again")

    def add_last_events(self, sample: Sample, findings: Findings) -> None:
        self(sample, findings)

    def close(self) -> None:
        self._note_removal()
        if self._recorder:
            self._recorder.close()
            self._recorder = None

    def _note_removal(self) -> None:
        if self._recorder and not self._recorder.is_intact():
            self._lost_until = self._latest

    def _make_directory(self) -> None:
        if not os.path.exists(self._directory):
            os.makedirs(self._directory)
            if self._any_user:
                os.chmod(self._directory, 0o777)

    def _begin_file(self, now: float, growth_starts: Mapping[str, GrowthStart]) -> None:
        self.close()
        self._make_directory()
        files = self._files()
        paths = list(filter(os.path.isfile, files.values()))
        sizes = list(map(os.path.getsize, paths))
        while len(sizes) >= _MAX_FILES or (len(sizes) > 1 and sum(sizes) > _TOTAL_BYTES - _FILE_BYTES * 0.9):
            os.unlink(paths.pop(0))
            sizes.pop(0)
        header = self._settings.recording_header(now)
        path = os.path.join(self._directory, f"history-{max(files, default=0) + 1}.jsonl")
        try:
            self._recorder = Recorder(
                path, header, ClockOrigin(_boot_id(), round(time.monotonic() - now, 3)), growth_starts
            )
        except OSError:
            # On a full disk, empty files would push out those that hold something.
            with suppress(OSError):
                os.unlink(path)
            raise

    def _files(self) -> dict[int, str]:
        """The paths of the history's files by their number, oldest first."""
        try:
            names = [match for match in map(_NAME.fullmatch, os.listdir(self._directory)) if match]
        except OSError:
            return {}
        return dict(sorted((int(name[1]), os.path.join(self._directory, name[0])) for name in names))


def _may_page_before_it_leaks(findings: Findings) -> bool:
    """Whether young growth is near its limit. A replay needs all of its samples to come to the same risk."""
    if (findings.sustain or 0) < HOLD_SECONDS:
        return False  # It is a leak by the time that an alert fires.
    return any(not f.leaks and f.forecast and f.forecast.likely < 3 * IMMINENT_SECONDS for f in findings.shown)


def _open(path: str) -> TextIO:
    """Open without waiting, as a FIFO in a file's place would for a writer."""
    return open(
        path, encoding="utf-8", errors="replace", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)
    )


def _boot_id() -> str:
    with suppress(OSError), open("/proc/sys/kernel/random/boot_id") as file:
        return file.read().strip()
    return ""


def _age(recording: Recording) -> float:
    """Seconds since a recording's first sample. The wall clock may have been set, so it is used only after a reboot."""
    origin = recording.origin
    if origin and origin.boot and origin.boot == _boot_id():
        return time.monotonic() - origin.uptime
    return time.time() - recording.header.started
