"""Moments, as the API and as people read them."""

from datetime import UTC, datetime

LATEST = 4e9
"""A later forecast means never, and could not be written as a date."""


def parse_time(text: str) -> float:
    """Raises ValueError."""
    moment = datetime.fromisoformat(text)
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def format_time(seconds: float, *, precise: bool = False) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime(f"%Y-%m-%dT%H:%M:%S{'.%f' if precise else ''}Z")


def spoken_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%d %H:%M UTC")
