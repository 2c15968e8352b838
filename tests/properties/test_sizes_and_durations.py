from decimal import Decimal
from math import isfinite

import pytest
from hypothesis import given
from hypothesis import strategies as st

from memslope.units import format_duration, format_size, parse_duration, parse_size

SCALES = {"": 1, "k": 10**3, "M": 10**6, "G": 10**9, "T": 10**12, "Ki": 2**10, "Mi": 2**20, "Gi": 2**30, "Pi": 2**50}
SECONDS = {"d": 86400, "h": 3600, "min": 60, "m": 60, "s": 1, "ms": Decimal("0.001")}
NUMBERS = st.integers(0, 10**19) | st.decimals(0, 10**6, places=3)
SPACES = st.sampled_from(["", " "])


@given(NUMBERS, SPACES, st.sampled_from(list(SCALES)), st.sampled_from(["", "B"]), st.sampled_from([str, str.lower]))
def test_a_size_is_its_number_times_its_unit(number, space, prefix, suffix, case):
    size, exact = parse_size(case(f"{number}{space}{prefix}{suffix}")), number * SCALES[prefix]
    assert size == (exact if isinstance(number, int) else pytest.approx(float(exact), rel=1e-12, abs=0.501))


@given(st.lists(st.tuples(NUMBERS, st.sampled_from(list(SECONDS))), min_size=1, max_size=4), SPACES)
def test_a_duration_is_the_sum_of_its_parts(parts, space):
    text = space.join(f"{number}{space}{unit}" for number, unit in parts)
    assert parse_duration(text) == pytest.approx(float(sum(number * SECONDS[unit] for number, unit in parts)))


@given(st.integers(0, 2**60), st.floats(0.001, 1e9))
def test_what_is_shown_can_be_typed_back(size, seconds):
    assert parse_size(format_size(size)) == pytest.approx(size, rel=0.051)
    assert parse_duration(format_duration(seconds)) == pytest.approx(seconds, rel=0.051)


@pytest.mark.parametrize("parse", [parse_size, parse_duration])
@given(text=st.text() | st.text("0123456789. -ehmsinkKGB\u212a\u017f٣", max_size=12))
def test_any_text_gives_a_number_or_an_example(parse, text):
    try:
        outcome = parse(text)
    except ValueError as error:
        outcome = str(error)
    assert "such as" in outcome if isinstance(outcome, str) else isfinite(outcome) and outcome >= 0


@given(st.integers(1, 999), st.integers(1, 99))
def test_a_number_with_two_points_is_no_duration(whole, part):
    with pytest.raises(ValueError, match="such as"):
        parse_duration(f"{whole}.{part}.{part}s")
