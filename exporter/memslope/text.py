"""Text that comes from a job, made safe to show."""

NAME_LIMIT = 64


def printable(text: str) -> str:
    """Replace what a terminal would obey and what UTF-8 cannot encode."""
    return text if text.isprintable() else "".join(c if c.isprintable() else "?" for c in text)


def short_name(raw: bytes) -> str:
    return printable(raw.decode(errors="surrogateescape")[:NAME_LIMIT])
