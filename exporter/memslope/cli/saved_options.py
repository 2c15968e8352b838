"""The options that `analyze` and `compare` share, for reading and analyzing saved runs."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from memslope.cli import options
from memslope.cli.options import Command, option
from memslope.importers.replay import AnalysisSettings
from memslope.importers.table.columns import SECONDS_PER
from memslope.importers.trace import PERCENT, ReadOptions, TraceError
from memslope.units import parse_size

_DECIMAL_MARKS = {"point": ".", "comma": ","}


def _unit(text: str) -> int:
    if text in ("%", "percent"):
        return PERCENT
    try:
        size = 1 if text.lower() in ("byte", "bytes") else parse_size(text if text[:1].isdigit() else f"1{text}")
    except ValueError:
        size = 0
    if not size:
        raise ValueError(f"{text!r} is not a unit such as B, KiB, MB, GiB or %")
    return size


class _ColumnName(click.types.StringParamType):
    envvar_list_splitter = ","


def saved_run_options(command: Command) -> Command:
    times, orders = click.Choice(["ns", "us", "ms", "s", "min", "h", "days"]), click.Choice(["dmy", "mdy", "ymd"])
    names: dict[str, Any] = {"type": _ColumnName(), "multiple": True, "metavar": "NAME"}
    return options.together(
        options.sustain_option(None, " By default 10m, or as recorded."),
        options.limit_option,
        options.expect_growth_option,
        option("--json", "as_json", is_flag=True, help="Print JSON in place of the summary."),
        option("--unit", type=_unit, metavar="UNIT", help="The unit of bare numbers, such as MiB."),
        option("--column", **names, help="A column to analyze, by name or number."),
        option("--time-column", metavar="NAME", help="The column of times."),
        option("--series-column", **names, help="A column that tells series apart."),
        option("--time-unit", type=times, help="The unit of times that are bare numbers."),
        options.interval_option(None, "Time between rows that have no times, or between the points of --query."),
        option("--date-order", type=orders, help="How to read dates such as 03/04/25."),
        option("--decimal", type=click.Choice(list(_DECIMAL_MARKS)), help="The decimal mark in numbers such as 1,234."),
    )(command)


def split_settings(settings: dict[str, Any]) -> tuple[AnalysisSettings, ReadOptions]:
    """The values of these options, as the two records that take them."""
    given = {name: settings[name] for name in ReadOptions._fields}
    given |= {"time_unit": SECONDS_PER.get(settings["time_unit"]), "decimal": _DECIMAL_MARKS.get(settings["decimal"])}
    return AnalysisSettings(**{name: settings[name] for name in AnalysisSettings._fields}), ReadOptions(**given)


@contextmanager
def as_usage_error() -> Iterator[None]:
    try:
        yield
    except TraceError as error:
        raise click.UsageError(str(error)) from None
