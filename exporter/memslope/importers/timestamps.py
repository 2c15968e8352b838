"""Finds the times that a logging loop prints: on a line of their own, or before a tool's line as `ts` does."""

import re
from functools import lru_cache

from memslope.importers.dates import has_clock, is_date

_WORD = r"[^\W\d_]{2,9}\.?"
_DATE = rf"\d{{1,4}}[-/.]\d\d?[-/.]\d{{1,4}}[ T_,-]{{1,3}}|{_WORD} +\d\d?(?:,? \d{{4}})?,? |\d\d?\.? {_WORD} \d{{4}},? "
_CLOCK = r"\d\d?:\d\d:\d\d(?:[.,]\d{1,9})?(?: [AP]M\b)?"
_ZONE = r"Z|[+-]\d\d:?\d\d| [+-]\d{4}| UTC| GMT"
_TIME = (
    rf"{_WORD} {_WORD} +\d\d? {_CLOCK}(?: [A-Z+-][A-Z\d]{{1,4}})? \d{{4}}"  # As `date` prints it.
    rf"|{_WORD},? \d\d?\.? {_WORD} (?:\d{{4}} {_CLOCK}(?: [A-Z+-][A-Z\d]{{1,4}})?|{_CLOCK} [A-Z]{{2,5}} \d{{4}})"
    rf"|(?:{_DATE})?{_CLOCK}(?:{_ZONE})?"
    r"|[12]\d{9}(?:\.\d{1,9}|\d{3}|\d{6}|\d{9})?"  # A Unix time.
)
_PREFIX = re.compile(rf"[-=#*>\[ ]{{0,80}}+({_TIME})(?:\]?(?::| [|-])?\s|\]?[,;|]|\]?:?$|(?=[=*#\]]))")
_LABELLED = re.compile(rf"(?<![\w:.-])({_TIME})(?![\w:])")
_TIME_LABEL = re.compile(r"time|date|epoch|\b(t|ts|at)\b", re.IGNORECASE)
_DECORATION = "-=#*<>[]|_~+ \t"
_MAX_LINE, _MAX_LABEL = 200, 30


def split_timestamp(line: str) -> tuple[str | None, str]:
    """The time with which a line starts, if any, and the rest of the line."""
    match = _PREFIX.match(line)
    return (match[1], line[match.end() :]) if match and _is_time(match[1]) else (None, line)


def find_timestamp(line: str) -> str | None:
    """The time in a line that holds little else, such as `--- Sample 3 at 10:00:00 ---`."""
    text = line.strip(_DECORATION)
    if len(text) > _MAX_LINE:
        return None
    match = _LABELLED.search(text)
    if match and len(text) - len(match[1]) <= _MAX_LABEL and _is_time(match[1]):
        # A size in bytes has as many digits as a Unix time.
        return match[1] if not is_unix_time(match[1]) or _TIME_LABEL.search(text) else None
    return text if has_clock(text) and is_date(text) else None


def is_blank(line: str) -> bool:
    return not line.strip(_DECORATION)


def is_unix_time(time: str) -> bool:
    return time.replace(".", "", 1).isdecimal()


@lru_cache(maxsize=16)  # With `ts`, all lines of a sample have the same.
def _is_time(text: str) -> bool:
    return is_unix_time(text) or is_date(text)
