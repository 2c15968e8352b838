"""A recording's line as the difference between two samples: how it is made, and how it is applied."""

import re
from collections import deque

from memslope.importers.recorded_events import decode_events
from memslope.importers.recorded_fields import (
    DECODING_ERRORS,
    Fields,
    apply_change,
    decode_issue,
    decode_probe,
    decode_progress,
    decode_schedule,
    encode_change,
    encode_issue,
    encode_probe,
)
from memslope.importers.recording_damage import Damage, Line
from memslope.model.events import NO_EVENTS
from memslope.model.samples import TOTAL_NAME, Reading, Resource, Sample, Scope, Subject

NO_SAMPLE = Sample(0.0, [])  # What the first line is a change from.

_RECENT_LINES = 3  # A series that changed in so many lines before a lost one has probably changed in that one too.
_PROCESS_KEY = re.compile(r"(?:(?P<device>device/.+)/)?(?P<pid>\d{1,9})\.\d+", re.ASCII)


def encode_changes(old: Sample, new: Sample) -> Fields:
    """The fields of the line that turns one sample into the next, except for its time and its events."""
    line: Fields = {}
    before, after = ({reading.key: reading for reading in sample.readings} for sample in (old, new))
    if changed := [key for key, reading in after.items() if reading != before.get(key)]:
        line["set"] = {key: encode_change(before.get(key), after[key]) for key in changed}
    if gone := [key for key in before if key not in after]:
        line["gone"] = gone
    if new.issues != old.issues:
        line["gaps"] = list(map(encode_issue, new.issues))
    if changed := [key for key, result in new.probes.items() if result != old.probes.get(key)]:
        line["clues"] = {key: encode_probe(new.probes[key]) for key in changed}
    if new.probed != old.probed:
        line["probed"] = new.probed
    if new.progress != old.progress:
        line["progress"] = new.progress and {"step": new.progress.step, "total": new.progress.total}
    if new.schedule != old.schedule:
        line["schedule"] = {key: getattr(new.schedule, key) for key in ("started", "warmup", "deadline")}
    return line


class SampleDecoder:
    """Applies lines in their order. After a lost line, a size that it may have changed is stale until it is set."""

    def __init__(self, damage: Damage) -> None:
        self._damage = damage
        self._last = NO_SAMPLE
        self._readings: dict[str, Reading] = {}
        self._recent_changes: deque[Fields] = deque(maxlen=_RECENT_LINES)
        self._outdated: set[str] = set()
        self._unread: set[str] = set()

    def note_loss(self) -> None:
        """Call it where a line is missing."""
        recent = (key for changes in self._recent_changes for key, change in changes.items() if _is_resize(change))
        self._outdated.update(recent)

    def decode(self, line: Line) -> Sample | None:
        """The next sample, or None if the line is damaged."""
        assert line.time is not None
        fields = line.fields
        try:
            events = decode_events(fields["events"]) if "events" in fields else NO_EVENTS
            if fields.get("events_only") is True:
                return Sample(line.time, [], events=events, events_only=True)
            is_whole = self._apply_in_full(fields["full"]) if "full" in fields else self._apply(fields)
        except DECODING_ERRORS:
            self._damage.add(line.number, line.length)
            self.note_loss()
            return None
        if not is_whole:
            self._damage.add(line.number, line.length)
        readings = list(self._readings.values())
        if self._outdated:
            readings = [each._replace(stale=True) if each.key in self._outdated else each for each in readings]
        return self._last._replace(time=line.time, readings=readings, events=events)

    def _apply_in_full(self, full: Fields) -> bool:
        self._last, self._readings = NO_SAMPLE, {}
        self._outdated, self._unread = set(), set()
        self._damage.unnamed_series = self._damage.unread_series = 0
        return self._apply(full)

    def _apply(self, fields: Fields) -> bool:
        """Returns whether the changes to all series could be read. One that cannot costs only that series' reading."""
        readings, changes, is_whole = self._readings, fields.get("set", {}), True
        for key in fields.get("gone", ()):
            readings.pop(key, None)
            self._outdated.discard(key)
        for key, change in changes.items():
            try:
                if key in readings or "scope" in change:
                    readings[key] = apply_change(key, readings.get(key), change)
                else:
                    self._add_unintroduced(key, change)
            except DECODING_ERRORS:
                self._outdated.add(key)
                is_whole = False
            else:
                if self._outdated and "bytes" in change:
                    self._outdated.discard(key)
        self._recent_changes.append(changes)
        last = self._last
        self._last = Sample(
            last.time,
            [],
            tuple(map(decode_issue, fields["gaps"])) if "gaps" in fields else last.issues,
            {key: decode_probe(entry) for key, entry in fields.get("clues", {}).items()},
            fields.get("probed", last.probed) is True,
            progress=decode_progress(fields["progress"]) if "progress" in fields else last.progress,
            schedule=decode_schedule(fields["schedule"]) if "schedule" in fields else last.schedule,
        )
        return is_whole

    def _add_unintroduced(self, key: str, change: Fields) -> None:
        """Take a change to a series whose first line was lost."""
        if "bytes" in change and (blank := _reading_from_key(key)):
            self._readings[key] = apply_change(key, blank, change)
            self._damage.unnamed_series += 1
            self._unread.discard(key)
        elif "bytes" in change or any(name.endswith("_allocated") for name in change):
            self._unread.add(key)
        self._damage.unread_series = len(self._unread)


def _is_resize(change: object) -> bool:
    """Whether a change gives a new size to a series that existed before."""
    return isinstance(change, dict) and "bytes" in change and "scope" not in change


def _reading_from_key(key: str) -> Reading | None:
    """What a collector's key tells of a process or a host total. It cannot tell whether a device is the job's own."""
    if key.startswith("host/"):
        return Reading(key, Subject(Scope.CONTAINER, Resource.HOST, TOTAL_NAME), 0)
    if match := _PROCESS_KEY.fullmatch(key):
        resource = Resource.GPU if match["device"] else Resource.HOST
        return Reading(key, Subject(Scope.PROCESS, resource, "unknown", int(match["pid"])), 0, part_of=match["device"])
    return None
