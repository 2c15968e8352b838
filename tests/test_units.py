import pytest
from hypothesis import given
from hypothesis import strategies as st

from memslope.text import short_name
from memslope.units import format_duration, format_rate, format_size, parse_duration, parse_size


@pytest.mark.parametrize(
    ("text", "seconds"), [("0.2", 0.2), ("30s", 30), ("10m", 600), ("1h30m", 5400), ("250ms", 0.25), (" 2d ", 172800)]
)
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("4096", 4096),
        ("16Gi", 2**34),
        ("16GiB", 2**34),
        ("500MB", 5 * 10**8),
        ("1.5 gib", 3 * 2**29),
        ("2G", 2 * 10**9),
    ],
)
def test_sizes(text, size):
    assert parse_size(text) == size


@pytest.mark.parametrize("parse", [parse_duration, parse_size])
@pytest.mark.parametrize("text", ["", "-1", "nan", "inf", "1e3", "ten", "5x", "1,5", "٣", "9" * 400])
def test_nonsense_is_refused_with_an_example(parse, text):
    with pytest.raises(ValueError, match="such as"):
        parse(text)


def test_figures_read_as_people_say_them():
    assert format_size(1.25 * 2**30) == "1.2 GiB"
    assert format_size(512 * 2**20) == "512 MiB"
    assert format_rate(2**30 / 3600) == "+1.0 GiB/h"
    assert format_rate(-5 * 2**20) == "-5.0 MiB/s"
    assert [format_duration(s) for s in (0.25, 45, 600, 10800, 400000)] == ["0.25 s", "45 s", "10 min", "3 h", "4.6 d"]


@given(st.binary())
def test_any_bytes_make_a_short_printable_name(raw):
    name = short_name(raw)
    assert name.isprintable()
    assert len(name.encode().decode()) <= 64
