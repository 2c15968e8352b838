"""Durations and sizes, as people type and read them."""

import re

KIB, MIB, GIB, TIB = 2**10, 2**20, 2**30, 2**40
DAY = 86400

_NUMBER = r"(\d{1,20}(?:\.\d{0,20})?|\.\d{1,20})"
_SECONDS = {"ms": 0.001, "s": 1, "min": 60, "m": 60, "h": 3600, "d": DAY, "w": 7 * DAY}
_DURATION_PART = re.compile(rf"{_NUMBER} ?({'|'.join(_SECONDS)}) ?", re.ASCII)
_SIZE = re.compile(rf"{_NUMBER} ?(?:([kmgtp])(i?))?b?", re.ASCII | re.IGNORECASE)


def parse_duration(text: str) -> float:
    """Seconds from `0.2`, `30s`, `10m` or `1h30m`."""
    text = text.strip()
    if re.fullmatch(_NUMBER, text, re.ASCII):
        return float(text)
    if not text or _DURATION_PART.sub("", text):
        raise ValueError(f"{text!r} is not a duration such as 0.5, 30s, 10m or 2h")
    return sum(float(number) * _SECONDS[unit] for number, unit in _DURATION_PART.findall(text))


def parse_size(text: str) -> int:
    """Bytes from `1048576`, `16Gi`, `16GiB` or `500MB`. As in Kubernetes, G is 10^9 and Gi is 2^30."""
    match = _SIZE.fullmatch(text.strip())
    if not match:
        raise ValueError(f"{text!r} is not a size such as 16Gi, 16GiB or 500MB")
    number, prefix, binary = match.groups()
    scale: int = (1024 if binary else 1000) ** ("kmgtp".index(prefix.lower()) + 1) if prefix else 1
    return int(number) * scale if number.isdigit() else round(float(number) * scale)


def format_size(size: float) -> str:
    for unit, scale in ("TiB", TIB), ("GiB", GIB), ("MiB", MIB), ("KiB", KIB):
        if abs(size) >= scale:
            return f"{size / scale:.{1 if abs(size) < 100 * scale else 0}f} {unit}"
    return f"{size:.0f} B"


def format_rate(bytes_per_second: float, like: float | None = None) -> str:
    """Per second when fast and per hour when slow. The ends of an interval are given `like` its middle."""
    unit, seconds = ("s", 1) if abs(like or bytes_per_second) >= MIB else ("h", 3600)
    return f"{'-' if bytes_per_second < 0 else '+'}{format_size(abs(bytes_per_second) * seconds)}/{unit}"


def format_duration(seconds: float) -> str:
    for unit, scale, start in ("d", DAY, 2 * DAY), ("h", 3600, 5400), ("min", 60, 120):
        if seconds >= start:
            return f"{_few_digits(seconds / scale)} {unit}"
    return f"{_few_digits(seconds)} s"


def _few_digits(number: float) -> str:
    return f"{number:.0f}" if number >= 9.95 else f"{number:.2g}"
