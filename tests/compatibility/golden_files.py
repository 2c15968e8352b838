"""Reads the golden files, and compares today's results with them."""

import gzip
import json
import math
from pathlib import Path

from tests.support.live import memslope

GOLDEN = Path(__file__).with_name("golden")

PROSE = {"evidence", "fix", "message", "next_step", "notes", "summary", "test", "memslope.io/summary"}
"""Keys whose English may be reworded."""


def read_text(path):
    data = path.read_bytes()
    return (gzip.decompress(data) if path.suffix == ".gz" else data).decode()


def load(name):
    return json.loads(read_text(GOLDEN / name))


def json_lines(path):
    return [json.loads(line) for line in read_text(path).splitlines()]


def cli_json(*arguments, cwd=GOLDEN):
    result = memslope(*arguments, cwd=cwd)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def same_number(actual, released):
    """Sums of floats differ in their last digits between Python versions, and reports round to three decimals."""
    if type(actual) is type(released) is int:
        return actual == released
    return math.isclose(actual, released, rel_tol=1e-9, abs_tol=0.0015)


def assert_compatible(actual, released, prose=PROSE):
    """Every released key must have the same value. Keys may be added. Prose must keep its type, and stay non-empty."""
    found = list(_differences(actual, released, prose, "$"))
    assert not found, "\n".join([f"{len(found)} differences from the release:", *found[:20]])


def _differences(actual, released, prose, path):
    if isinstance(released, dict) and isinstance(actual, dict):
        for key, value in released.items():
            if key not in actual:
                yield f"{path}.{key} is missing"
            elif key in prose and _is_text(value):
                if (type(actual[key]), bool(actual[key])) != (type(value), bool(value)) or not _is_text(actual[key]):
                    yield f"{path}.{key} is {actual[key]!r}, and was {value!r}"
            else:
                yield from _differences(actual[key], value, prose, f"{path}.{key}")
    elif isinstance(released, list) and isinstance(actual, list):
        if len(actual) != len(released):
            yield f"{path} has {len(actual)} entries, and had {len(released)}"
        for index, pair in enumerate(zip(actual, released, strict=False)):
            yield from _differences(*pair, prose, f"{path}[{index}]")
    elif not _same_scalar(actual, released):
        yield f"{path} is {actual!r}, and was {released!r}"


def _same_scalar(actual, released):
    if {type(actual), type(released)} <= {int, float}:
        return same_number(actual, released)
    return type(actual) is type(released) and actual == released


def _is_text(value):
    return isinstance(value, str) or (isinstance(value, list) and all(isinstance(entry, str) for entry in value))
