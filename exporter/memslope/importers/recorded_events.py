"""A sample's events as a recording has them. The keys are a stored format, which docs/formats.md describes."""

from collections.abc import Callable
from typing import Any

from memslope.model.events import AllocationError, DeathKind, Events, JobExit, KillScope, OomKills, ProcessExit
from memslope.model.heap import Location
from memslope.text import printable

_MAX_NUMBER, _MAX_TEXT_LENGTH = 2**63, 500

_Fields = dict[str, Any]
_Parsers = dict[str, Callable[[Any], Any]]


def _integer(value: Any) -> int:
    if type(value) is not int or abs(value) >= _MAX_NUMBER:
        raise ValueError(f"{str(value)[:40]!r} is not a whole number")
    return value


def _text(value: Any) -> str:
    return printable(str(value)[:_MAX_TEXT_LENGTH])


def _location(value: Any) -> Location:
    file, line, function = value
    return Location(_text(file), _integer(line), _text(function))


_EXIT: _Parsers = {"process": str, "status": _integer, "after_kill": bool}
_KILLS: _Parsers = {"container": str, "victims": _integer, "scope": KillScope, "at_limit": bool, "peak": _integer}
_ERROR: _Parsers = {"kind": DeathKind, "process": str, "fatal": bool, "location": _location, "gpu": _text}
_ERROR |= dict.fromkeys(("requested", "allocated", "reserved", "free", "capacity", "times"), _integer)
_JOB_EXIT: _Parsers = dict.fromkeys(("status", "pid", "peak", "full_shm", "children_touched"), _integer)


def encode_events(events: Events) -> _Fields:
    def encode(record: object, keys: _Parsers) -> _Fields:
        return {key: value for key in keys if (value := getattr(record, key)) is not None}

    fields = {
        "exits": [encode(each, _EXIT) for each in events.exits],
        "kills": [encode(each, _KILLS) for each in events.kills],
        "errors": [encode(each, _ERROR) for each in events.errors],
        "job_exit": events.job_exit and encode(events.job_exit, _JOB_EXIT),
        "ordinary_errors": events.ordinary_errors,
    }
    return {key: value for key, value in fields.items() if value}


def decode_events(fields: _Fields) -> Events:
    """Raises ValueError, TypeError or AttributeError. An error of a kind that a later release has added is left out."""

    def decode(stored: _Fields, parsers: _Parsers) -> _Fields:
        return {key: parse(stored[key]) for key, parse in parsers.items() if stored.get(key) is not None}

    errors = (each for each in fields.get("errors", ()) if each.get("kind") in set(DeathKind))
    return Events(
        tuple(ProcessExit(**decode(each, _EXIT)) for each in fields.get("exits", ())),
        tuple(OomKills(**decode(each, _KILLS)) for each in fields.get("kills", ())),
        tuple(AllocationError(**decode(each, _ERROR)) for each in errors),
        JobExit(**decode(fields["job_exit"], _JOB_EXIT)) if "job_exit" in fields else None,
        tuple(map(str, fields.get("ordinary_errors", ()))),
    )
