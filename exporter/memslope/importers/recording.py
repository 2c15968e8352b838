"""Writes and reads memslope's own recordings: a header, then a line of JSON per sample. See docs/formats.md.

A line holds only what changed. It goes out in one write, so a kill can cut only the last line, which is then ignored.
"""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple, TextIO

from memslope import __version__
from memslope.collectors.probe.messages import MessageError
from memslope.importers import recording_fields as codec
from memslope.importers.recording_fields import MAX_NUMBER, Fields, parse_number
from memslope.importers.trace import TraceError
from memslope.model.issues import SourceIssue
from memslope.model.samples import Reading, Sample
from memslope.text import printable, short_text

FORMAT, VERSION = "memslope-recording", 1
_MAX_HEADER_BYTES, _MAX_LINE_BYTES = 4096, 16 * 2**20
_HEADER_KEYS = ("started", "interval", "sustain", "expect_growth")


class RecordingHeader(NamedTuple):
    """When a recording began, and the settings that it was made with."""

    started: float  # Unix time.
    interval: float
    sustain: float
    expect_growth: float = 0


class ClockOrigin(NamedTuple):
    """When the first sample was taken by the monotonic clock, which holds for one boot and cannot be set."""

    boot: str
    uptime: float


class Recorder:
    """Appends samples to a file that must be new or empty. Creating one raises OSError."""

    def __init__(self, path: str, header: RecordingHeader, origin: ClockOrigin | None = None) -> None:
        self._descriptor: int | None = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
        self._last, self._last_series = Sample(0.0, []), dict[str, Fields]()
        self._unwritten, self.size = b"", 0
        fields = {key: getattr(header, key) for key in _HEADER_KEYS}
        fields |= {"boot": origin.boot, "uptime": origin.uptime} if origin else {}
        try:
            self._write({"format": FORMAT, "version": VERSION, "memslope": __version__, **fields})
        except OSError:
            # Half a header would pass for someone else's file.
            with suppress(OSError):
                os.ftruncate(self._descriptor, 0)
            self.close()
            raise
        # A pipe has no size, and a file system over an object store may report a write only later.
        self._checkable = self._is_as_written() and not _is_standard_stream(self._descriptor)

    def status(self) -> os.stat_result | None:
        with suppress(OSError):
            return None if self._descriptor is None else os.fstat(self._descriptor)
        return None

    def is_intact(self) -> bool:
        """Whether nobody has removed or changed the file, after which new lines would be lost or unreadable."""
        return not self._checkable or self._is_as_written()

    def add(self, sample: Sample) -> None:
        """Record a sample. Raises OSError, and then drops samples until the failed line can be finished."""
        if self._descriptor is None:
            return
        self._flush()
        series = {reading.key: codec.encode_reading(reading) for reading in sample.readings}
        last, last_series = self._last, self._last_series
        line: Fields = {"t": sample.time}
        if changed := [key for key, fields in series.items() if fields != last_series.get(key)]:
            line["set"] = {key: _changed_fields(last_series.get(key, {}), series[key]) for key in changed}
        if gone := [key for key in last_series if key not in series]:
            line["gone"] = gone
        if sample.issues != last.issues:
            line["gaps"] = list(map(codec.encode_issue, sample.issues))
        if changed := [key for key, result in sample.probes.items() if result != last.probes.get(key)]:
            line["clues"] = {key: codec.encode_probe(sample.probes[key]) for key in changed}
        if sample.probed != last.probed:
            line["probed"] = sample.probed
        self._last, self._last_series = sample, series
        self._write(line)

    def close(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            # NFS may report a failed write here. The descriptor is closed all the same.
            with suppress(OSError):
                os.close(descriptor)

    def _is_as_written(self) -> bool:
        found = self.status()
        return found is not None and found.st_nlink > 0 and found.st_size == self.size

    def _write(self, line: Fields) -> None:
        self._unwritten = json.dumps(line, separators=(",", ":")).encode() + b"\n"
        self._flush()

    def _flush(self) -> None:
        assert self._descriptor is not None
        while self._unwritten:
            count = os.write(self._descriptor, self._unwritten)
            self._unwritten, self.size = self._unwritten[count:], self.size + count


def _is_standard_stream(descriptor: int) -> bool:
    """Whether this is standard output or error, to which the job writes too."""
    with suppress(OSError):
        return any(os.path.sameopenfile(descriptor, stream) for stream in (1, 2))
    return False


def _changed_fields(old: Fields, new: Fields) -> Fields:
    removed = {key: None for key in old if key not in new}
    return {key: value for key, value in new.items() if old.get(key) != value} | removed


def is_recording(path: str) -> bool:
    with open(path, "rb") as file:
        return f'"{FORMAT}"'.encode() in file.readline(_MAX_HEADER_BYTES)


class Recording:
    """Reads a recording in one pass, in constant memory. Raises TraceError."""

    def __init__(self, file: TextIO) -> None:
        self._file, self._line_number = file, 0
        self.origin: ClockOrigin | None = None
        self.header = self._read_header()
        self.truncated = False  # Whether `samples` found the last line cut off.

    def samples(self) -> Iterator[Sample]:
        fields: dict[str, Fields] = {}
        readings: dict[str, Reading] = {}
        issues: tuple[SourceIssue, ...] = ()
        last_time, probed = -1.0, False
        while text := self._next_line():
            try:
                line = json.loads(text)
                time = parse_number(line["t"])
                if time <= last_time:
                    raise ValueError("its time is not after the last sample's")
                for key in line.get("gone", ()):
                    del fields[key], readings[key]
                for key, change in line.get("set", {}).items():
                    readings[key] = codec.decode_reading(key, fields.setdefault(key, {}), change, readings.get(key))
                issues = tuple(map(codec.decode_issue, line["gaps"])) if "gaps" in line else issues
                probes = {key: codec.decode_probe(entry) for key, entry in line.get("clues", {}).items()}
                probed = line.get("probed", probed) is True
            except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
                number = self._line_number
                if isinstance(error, json.JSONDecodeError) and not self._next_line():
                    self.truncated = True
                    return
                raise TraceError(f"line {number} is damaged: {_describe_damage(error)}") from None
            last_time = time
            yield Sample(time, list(readings.values()), issues, probes, probed)

    def _read_header(self) -> RecordingHeader:
        if not (text := self._next_line()):
            raise TraceError("it is empty")
        try:
            header = json.loads(text)
            known = header["format"] == FORMAT
        except (ValueError, LookupError, TypeError, RecursionError):
            known = False
        if not known:
            raise TraceError("it is not a recording made with --record")
        if header.get("version") != VERSION:
            version = printable(repr(header.get("version"))[:20])
            raise TraceError(f"its format version is {version}, and this memslope reads version {VERSION}")
        try:
            stored = {"expect_growth": 0} | header
            found = RecordingHeader(**{key: parse_number(stored[key]) for key in _HEADER_KEYS})
        except (ValueError, LookupError) as error:
            raise TraceError(f"its header is damaged: {_describe_damage(error)}") from None
        if found.sustain < 0.001:
            raise TraceError("its header is damaged: `sustain` is zero")
        boot, uptime = header.get("boot"), header.get("uptime")
        if type(boot) is str and type(uptime) is float and abs(uptime) < MAX_NUMBER:
            self.origin = ClockOrigin(boot, uptime)
        return found

    def _next_line(self) -> str:
        """The next line that is not blank, or "" at the end of the file."""
        while text := self._file.readline(_MAX_LINE_BYTES + 1):
            self._line_number += 1
            if len(text) > _MAX_LINE_BYTES:
                raise TraceError(f"line {self._line_number} is longer than {_MAX_LINE_BYTES // 2**20} MiB")
            # A machine that loses power can leave zeros at the end of a file.
            if text := text.strip(" \t\r\n\0"):
                return text
        return ""


def _describe_damage(error: Exception) -> str:
    if isinstance(error, KeyError):
        return f"{short_text(str(error))} is missing"
    plain = type(error) in (ValueError, MessageError)
    return printable(str(error)[:200]) if plain else "it is not the JSON of a sample"
