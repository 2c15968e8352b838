"""Strategies that spoil what a reader is given."""

import json
import re

from hypothesis import strategies as st

EXTREMES = [
    *(b"", b"0", b"-1", b"0.5", b"1e-320", b"1e17", b"1e308", b"1e999", b"nan", b"NaN", b"inf", b"-Infinity"),
    *(b"9" * 19, b"9" * 400, b"9" * 5000, "²".encode(), "٣".encode()),
]
_MARKS = [bytes([byte]) for byte in b'\0\xff\n\r\t ,.;:-/"%()[]{}\\e'] + [b"GiB", b"null", b"\\ud800", b"[" * 2000]
_PIECES = st.sampled_from(EXTREMES + _MARKS) | st.binary(max_size=6)
_LEAVES = st.sampled_from([None, True, 0, -1, 1, 0.5, 1e-320, 2**62, 10**400, 1e308, float("nan"), "", "x", "\ud800"])
_VALUES = _LEAVES | st.lists(_LEAVES, max_size=2) | st.dictionaries(st.sampled_from(["", "t"]), _LEAVES, max_size=1)


@st.composite
def damaged(draw, original):
    """A few bytes are replaced, or whole numbers, or the end is cut off."""
    data, chance = original, draw(st.randoms(use_true_random=True))
    for kind in draw(st.lists(st.sampled_from(["number", "number", "bytes", "bytes", "cut"]), min_size=1, max_size=4)):
        start, numbers = chance.randint(0, len(data)), list(re.finditer(rb"\d[\d.]*", data))
        if kind == "number" and numbers:
            number = chance.choice([chance.choice(numbers), numbers[-1]])
            data = data[: number.start()] + chance.choice(EXTREMES) + data[number.end() :]
        elif kind == "cut":
            data = data[:start]
        else:
            data = data[:start] + draw(_PIECES) + data[start + chance.randint(0, 12) :]
    return data


def damaged_by_a_kernel(original):
    """Whose numbers have 20 digits at most."""
    return damaged(original).map(lambda data: re.sub(rb"(\d{20})\d+", rb"\1", data))


@st.composite
def misshapen(draw, original):
    """Still JSON, but with other values in a few places."""
    copy, chance = json.loads(json.dumps(original)), draw(st.randoms(use_true_random=True))
    for value in draw(st.lists(_VALUES, min_size=1, max_size=3)):
        holder, key = chance.choice(list(_places(copy)))
        holder[key] = json.loads(json.dumps(value))
    return copy


def _places(holder):
    for key in holder if isinstance(holder, dict) else range(len(holder)) if isinstance(holder, list) else ():
        yield holder, key
        yield from _places(holder[key])
