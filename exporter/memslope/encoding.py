"""Finds the encoding of a text file that a user supplies."""

import chardet

# What editors, shells and spreadsheets save. Among all encodings, a few bytes of Windows-1252 fit too many.
_CANDIDATES = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")


def find_encoding(head: bytes) -> str:
    """The codec for a file that starts with `head`, which may end in mid-character."""
    # A power loss can leave runs of zeros in a file or at its end, which would pass for UTF-16 or for binary.
    text = head.replace(bytes(8), b"").rstrip(b"\0")
    if 0 in text[:4]:
        text += bytes(-len(text) % 4)  # UTF-32 is recognized only in whole characters.
    found = chardet.detect(text, max_bytes=len(text) + 1, include_encodings=_CANDIDATES)["encoding"]
    # An ASCII head says nothing about the rest of the file.
    return "utf-8" if found in ("ascii", None) else found
