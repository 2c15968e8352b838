"""Strict parsers for single fields of a probe's answer. Only bounded numbers and plain names are taken."""

import re
from collections.abc import Callable
from typing import Any, TypeVar

_MAX_NUMBER = 2**53
_MAX_NAME_LENGTH = 160
_UNSAFE_CHARACTER = re.compile(r"[^\w.:()\[\]* ]")

T = TypeVar("T")


class MessageError(ValueError):
    """An answer is not valid. The message says why."""


def name(value: Any) -> str:
    """A name or a path of names. Of a long one, the end says most."""
    if type(value) is not str or not value:
        raise MessageError("a name is not text")
    text = value if len(value) <= _MAX_NAME_LENGTH else f"...{value[3 - _MAX_NAME_LENGTH :]}"
    return _UNSAFE_CHARACTER.sub("?", text)


def list_of(read: Callable[[Any], T], values: Any, max_length: int) -> tuple[T, ...]:
    if type(values) is not list:
        raise MessageError("a field that must be a list is not")
    return tuple(map(read, values[:max_length]))


def optional(read: Callable[[Any], T], value: Any) -> T | None:
    return None if value is None else read(value)


def number(value: Any) -> float:
    if type(value) not in (int, float) or not -_MAX_NUMBER < value < _MAX_NUMBER:
        raise MessageError("a number is out of range")
    return float(value)


def count(value: Any) -> int:
    if number(value) < 0:
        raise MessageError("a size is negative")
    return int(value)


def gpu_uuid(value: Any) -> str | None:
    """Without its prefix. None if it does not look like one."""
    match = re.fullmatch(r"(?:GPU-|MIG-)?([0-9a-f-]{8,40})", value) if value else None
    return match[1] if match else None
