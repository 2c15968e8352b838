"""Writes and reads memslope's own recordings: a header, then a line of JSON per sample. See docs/formats.md.

A line holds only what changed. It goes out in one write, so a kill can cut only the last line. Some lines also hold
their sample in full, from which a reader recovers what a damaged line had changed.
"""

import errno
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import chain, islice
from math import inf
from typing import NamedTuple, TextIO

from memslope import __version__
from memslope.detector.detector import DEFAULT_SUSTAIN, GrowthStart
from memslope.importers.recorded_changes import NO_SAMPLE, SampleDecoder, encode_changes
from memslope.importers.recorded_events import encode_events
from memslope.importers.recorded_fields import (
    DECODING_ERRORS,
    MAX_NUMBER,
    Fields,
    decode_growth_start,
    encode_growth_start,
    parse_number,
)
from memslope.importers.recording_damage import Damage, Line, in_time_order, parse_lines
from memslope.importers.trace import TraceError
from memslope.model.events import NO_EVENTS
from memslope.model.samples import Sample
from memslope.text import printable, short_text

FORMAT, VERSION = "memslope-recording", 1
_MAX_HEADER_BYTES = 4096
_HEADER_KEYS = ("started", "interval", "sustain", "expect_growth")
_MIN_SUSTAIN = 0.001
_EARLY_FULL_SAMPLES = (2, 8, 32)  # A job's first lines introduce most of its series.
_FULL_SHARE = 0.05  # After those, samples in full take about this share of the file.


class RecordingHeader(NamedTuple):
    """When a recording began, and the settings that it was made with."""

    started: float  # Unix time.
    interval: float
    sustain: float
    expect_growth: float = 0
    thinned: bool = False  # Samples were left out to keep it within its size limit.


class ClockOrigin(NamedTuple):
    """When the first sample was taken by the monotonic clock, which holds for one boot and cannot be set."""

    boot: str
    uptime: float


class SizeLimitError(OSError):
    """A sample was not recorded, as the file would have become too large."""


class Recorder:
    """Appends samples to a file that must be new or empty. Creating one raises OSError."""

    def __init__(
        self,
        path: str,
        header: RecordingHeader,
        origin: ClockOrigin | None = None,
        growth_starts: Mapping[str, GrowthStart] | None = None,
    ) -> None:
        self._descriptor: int | None = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
        self.header = header
        self.size = self.samples = self.readings = 0  # Bytes, and what `add` has written.
        self.last, self._unwritten = NO_SAMPLE, b""
        self._full_due = inf  # The size from which the next line has its sample in full.
        fields = {key: getattr(header, key) for key in _HEADER_KEYS}
        fields |= {"thinned": True} if header.thinned else {}
        fields |= {"boot": origin.boot, "uptime": origin.uptime, "keeps_gaps": True} if origin else {}
        if growth_starts:
            fields["growth_starts"] = {key: encode_growth_start(start) for key, start in growth_starts.items()}
        try:
            self.append_lines(_encode_line({"format": FORMAT, "version": VERSION, "memslope": __version__, **fields}))
        except OSError:
            # Half a header would pass for someone else's file.
            with suppress(OSError):
                os.ftruncate(self._descriptor, 0)
            self.close()
            raise
        # A pipe has no size, and a file system over an object store may report a write only later.
        # Only a file of its own can be checked for changes, or be replaced.
        self.owns_file = self._is_as_written() and not _is_standard_stream(self._descriptor)

    def status(self) -> os.stat_result | None:
        with suppress(OSError):
            return None if self._descriptor is None else os.fstat(self._descriptor)
        return None

    def is_intact(self) -> bool:
        """Whether nobody has removed or changed the file, after which new lines would be lost or unreadable."""
        return not self.owns_file or self._is_as_written()

    def add(self, sample: Sample, max_size: float = inf) -> None:
        """Record a sample, or raise SizeLimitError if the file would outgrow `max_size`.

        After any other OSError, samples are dropped until the failed line can be finished.
        """
        if self._descriptor is None:
            return
        self._flush()
        fields: Fields = {"t": sample.time}
        if sample.events != NO_EVENTS:
            fields["events"] = encode_events(sample.events)
        fields |= {"events_only": True} if sample.events_only else encode_changes(self.last, sample)
        line = _encode_line(fields)
        if self.size + len(line) > max_size:
            raise SizeLimitError(errno.EFBIG, "it has reached its size limit")
        if not sample.events_only:
            self.last = sample
            self.samples, self.readings = self.samples + 1, self.readings + len(sample.readings)
            if self.samples in _EARLY_FULL_SAMPLES or self.size >= self._full_due:
                with_full = _encode_line(fields | {"full": encode_changes(NO_SAMPLE, sample)})
                self._full_due = self.size + (len(with_full) - len(line)) / _FULL_SHARE
                line = with_full if self.size + len(with_full) <= max_size else line
        self.append_lines(line)

    def append_lines(self, lines: bytes) -> None:
        """Add text that is encoded already, and that follows on the last sample. Raises OSError."""
        self._unwritten += lines
        self._flush()

    def sync(self) -> None:
        """Wait until the disk has all that was written. Raises OSError."""
        os.fsync(self.fileno())

    def take_over(self, earlier: "Recorder") -> None:
        """Go on where another recorder has stopped, once this one's file ends with the same lines."""
        self.last, self._full_due = earlier.last, 0.0

    def fileno(self) -> int:
        assert self._descriptor is not None
        return self._descriptor

    def close(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            # NFS may report a failed write here. The descriptor is closed all the same.
            with suppress(OSError):
                os.close(descriptor)

    def _is_as_written(self) -> bool:
        found = self.status()
        return found is not None and found.st_nlink > 0 and found.st_size == self.size

    def _flush(self) -> None:
        while self._unwritten:
            count = os.write(self.fileno(), self._unwritten)
            self._unwritten, self.size = self._unwritten[count:], self.size + count


def _encode_line(fields: Fields) -> bytes:
    return json.dumps(fields, separators=(",", ":")).encode() + b"\n"


def _is_standard_stream(descriptor: int) -> bool:
    """Whether this is standard output or error, to which the job writes too."""
    with suppress(OSError):
        return any(os.path.sameopenfile(descriptor, stream) for stream in (1, 2))
    return False


def _salvage_header(damaged: Fields) -> RecordingHeader:
    header = RecordingHeader(0.0, 1.0, DEFAULT_SUSTAIN)
    for key in _HEADER_KEYS:
        with suppress(*DECODING_ERRORS):
            if (value := parse_number(damaged[key])) >= _MIN_SUSTAIN:
                header = header._replace(**{key: value})  # type: ignore[arg-type]
    return header


def is_recording(path: str) -> bool:
    with open(path, "rb") as file:
        return f'"{FORMAT}"'.encode() in file.readline(_MAX_HEADER_BYTES)


class Recording:
    """Reads a recording in one pass, in constant memory. Damaged lines are left out. Raises TraceError."""

    def __init__(self, file: TextIO, *, needs_header: bool = True) -> None:
        """Without `needs_header`, the default settings stand in for those that a damaged header has lost."""
        self.origin: ClockOrigin | None = None
        self.lacks_gaps = False  # It is an agent's state of release 0.1.0, which left them out.
        self.growth_starts: dict[str, GrowthStart] = {}
        self.damage = Damage()  # It is complete once `samples` has ended.
        self._lines = parse_lines(file, self.damage)
        first = list(islice(self._lines, 1))
        self._header_fields = first[0].fields if first and first[0].time is None else {}
        try:
            self.header = self._read_header(self._header_fields)
        except DECODING_ERRORS as error:
            if not first and not self.damage.length:
                raise TraceError("it is empty") from None
            if self._header_fields.get("format") != FORMAT:
                cause = "it is not a recording made with --record"
            elif isinstance(error, KeyError):
                cause = f"its header is damaged: {short_text(str(error))} is missing"
            else:
                cause = f"its header is damaged: {printable(str(error))}"
            if needs_header:
                raise TraceError(cause) from None
            self.header, self.damage.header_is_lost = _salvage_header(self._header_fields), True
            self._lines = chain((line for line in first if line.time is not None), self._lines)

    def samples(self) -> Iterator[Sample]:
        decoder, known_losses = SampleDecoder(self.damage), 0
        for line in in_time_order(filter(self._is_sample, self._lines), self.damage):
            if line.losses_before > known_losses:
                decoder.note_loss()
            known_losses = line.losses_before
            if sample := decoder.decode(line):
                yield sample

    def _is_sample(self, line: Line) -> bool:
        if line.fields.get("format") == FORMAT and line.fields != self._header_fields:
            raise TraceError(f"another recording begins at line {line.number:,}. Give each as a file of its own")
        return line.fields != self._header_fields or not line.fields

    def _read_header(self, header: Fields) -> RecordingHeader:
        if header["format"] != FORMAT:
            raise ValueError("it names another format")
        if header["version"] != VERSION:
            version = printable(repr(header["version"])[:20])
            raise TraceError(f"its format version is {version}, and this memslope reads version {VERSION}")
        stored = {"expect_growth": 0} | header
        started, interval, sustain, expect_growth = (parse_number(stored[key]) for key in _HEADER_KEYS)
        if sustain < _MIN_SUSTAIN:
            raise ValueError("`sustain` is zero")
        boot, uptime = header.get("boot"), header.get("uptime")
        if type(boot) is str and type(uptime) is float and abs(uptime) < MAX_NUMBER:
            self.origin, self.lacks_gaps = ClockOrigin(boot, uptime), not header.get("keeps_gaps")
        # The samples are of use without these.
        with suppress(*DECODING_ERRORS):
            self.growth_starts = {key: decode_growth_start(each) for key, each in header["growth_starts"].items()}
        return RecordingHeader(started, interval, sustain, expect_growth, header.get("thinned") is True)
