"""Text that comes from a job, made safe to show."""

import re

NAME_LIMIT = 64
KUBERNETES_NAME = re.compile(r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?")
"""Of an object. One that matches is safe in a query."""


def printable(text: str) -> str:
    """Replace what a terminal would obey and what UTF-8 cannot encode."""
    return text if text.isprintable() else "".join(c if c.isprintable() else "?" for c in text)


def short_text(text: str) -> str:
    return printable(text[:NAME_LIMIT])


def short_name(raw: bytes) -> str:
    return short_text(raw.decode(errors="surrogateescape"))
