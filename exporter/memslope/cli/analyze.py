"""The options of `memslope analyze`, with those for reading saved runs that `compare` takes too."""

import re
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import click

from memslope import logs
from memslope.cli import options
from memslope.cli.options import Command, option
from memslope.console import Console
from memslope.detector.assessment import Verdict, worst
from memslope.importers.prometheus_runs import PrometheusQuery
from memslope.importers.settings import AnalysisSettings
from memslope.importers.table.clock import SECONDS_PER
from memslope.importers.trace import MAX_SERIES, PERCENT, ReadOptions, TraceError
from memslope.reports.files import check_report_path, write_report
from memslope.reports.saved_runs import analyze_file, analyze_prometheus, print_option_notes, print_runs
from memslope.units import parse_duration, parse_size

_JOB_SINCE = "7d"
_DECIMAL_MARKS = {"point": ".", "comma": ","}


def _parse_unit(text: str) -> int:
    if text in ("%", "percent"):
        return PERCENT
    if text.lower() in ("byte", "bytes"):
        return 1
    with suppress(ValueError):
        if size := parse_size(text if text[:1].isdigit() else f"1{text}"):
            return size
    raise ValueError(f"{text!r} is not a unit such as B, KiB, MB, GiB or %")


class _ColumnName(click.types.StringParamType):
    envvar_list_splitter = ","


def saved_run_options(command: Command) -> Command:
    times, orders = click.Choice(["ns", "us", "ms", "s", "min", "h", "days"]), click.Choice(["dmy", "mdy", "ymd"])
    counts = click.IntRange(1, MAX_SERIES)
    names: dict[str, Any] = {"type": _ColumnName(), "multiple": True, "metavar": "NAME"}
    return options.together(
        options.sustain_option(None, " By default 10m, or as recorded."),
        options.limit_option,
        options.expect_growth_option,
        options.schedule_options,
        option("--json", "as_json", is_flag=True, help="Print JSON in place of the summary."),
        option("--unit", type=_parse_unit, metavar="UNIT", help="The unit of bare numbers, such as MiB."),
        option("--column", **names, help="A column to analyze, by name or number."),
        option("--time-column", metavar="NAME", help="The column of times."),
        option("--series-column", **names, help="A column that tells series apart."),
        option("--series-count", type=counts, metavar="N", help="How many series take turns in unlabelled rows."),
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


def typed_options(names: Iterable[str] = (*AnalysisSettings._fields, *ReadOptions._fields)) -> list[str]:
    """Those of these options that are on the command line."""
    source_of = click.get_current_context().get_parameter_source
    return [name for name in names if source_of(name) is click.core.ParameterSource.COMMANDLINE]


def _parse_time(text: str) -> float:
    with suppress(ValueError):
        return options.parse_moment(text)
    with suppress(ValueError):
        return time.time() - parse_duration(text)
    raise ValueError(f"{text!r} is not a time such as 2026-03-01T14:00Z, or a duration ago such as 6h")


def _parse_header(text: str) -> tuple[str, str]:
    match = re.fullmatch(r"([\w-]+):\s*([ -~]*)", text.strip(), re.ASCII)
    if not match:
        raise ValueError("it must look like `Name: value`")
    return match[1], match[2]


class _HeaderType(click.types.FuncParamType):  # type: ignore[type-arg, unused-ignore]
    envvar_list_splitter = "\n"


def since_option(default: str, note: str = "") -> Callable[[Command], Command]:
    return option(
        "--since", type=_parse_time, default=default, metavar="TIME", help=f"A time, or a duration ago.{note}"
    )


until_option = option("--until", type=_parse_time, metavar="TIME", help="As --since. By default, now.")
_HEADER = _HeaderType(_parse_header)
header_option = option("--header", type=_HEADER, multiple=True, metavar="'NAME: VALUE'", help="Sent to Prometheus.")


def time_span(since: float, until: float | None, default: str) -> tuple[float, float]:
    """The Unix times of --since and --until. `default` is the first one's."""
    end = until or time.time()
    if since >= end:
        raise click.UsageError(f"--since must be before --until. By default it is {default} ago")
    return max(0.0, since), end


@click.command()
@saved_run_options
@options.report_option
@options.fail_on_leak_option
@option("--prometheus", metavar="URL", help="Read from this Prometheus, with --pod, --job or --query.")
@option("--pod", metavar="[NAMESPACE/]POD", help="A pod, from memslope's, cAdvisor's or dcgm-exporter's metrics.")
@option("--job", metavar="NAMESPACE/NAME", help="All pods of a job, from memslope's metrics.")
@option("--query", metavar="PROMQL", help="A query whose series are memory in use.")
@since_option("24h", f" For --job, {_JOB_SINCE} by default.")
@until_option
@header_option
@options.log_level_option
@click.argument("files", nargs=-1, metavar="FILE...")
def analyze(files: tuple[str, ...], as_json: bool, report: str | None, fail_on_leak: bool, **settings: Any) -> int:
    """Look for leaks in past runs, from files or from Prometheus.

    It reads recordings, CSV and other tables, the logs of free, ps, top, docker stats, kubectl top, sstat, psrecord,
    mprof and nvidia-smi, Prometheus JSON, and the exports of Weights & Biases and MLflow. It tells them apart by their
    content. FILE may be - for standard input.
    """
    asked = [name for name in ("pod", "job", "query") if settings[name]]
    if asked and not settings["prometheus"]:
        raise click.UsageError(f"--{asked[0]} needs --prometheus URL")
    if len(asked) > 1 or not (asked or files):
        raise click.UsageError("give a FILE, or --prometheus URL with one of --pod, --job and --query")
    if not asked and (stray := typed_options(["prometheus", "since", "until", "header"])):
        raise click.UsageError(f"--{stray[0]} does not apply to a file. It goes with --pod, --job or --query")
    if report:
        check_report_path(report, inputs=files)
    logs.configure(settings["log_level"], logs.TerminalFormatter(), Console())
    analysis, read_options = split_settings(settings)
    try:
        runs = [(settings[name], analyze_prometheus(_query(settings), analysis, read_options)) for name in asked]
        runs += [(path, analyze_file(path, analysis, read_options)) for path in files]
        print_option_notes(runs, typed_options())
    except TraceError as error:
        raise click.UsageError(str(error)) from None
    print_runs(runs, as_json=as_json)
    if report and not write_report(report, runs, Console()):
        return click.UsageError.exit_code
    leaking = worst(findings.verdict for _, findings in runs) is Verdict.LEAKING
    return options.LEAK_STATUS if fail_on_leak and leaking else 0


def _query(settings: dict[str, Any]) -> PrometheusQuery:
    since, default = settings["since"], _JOB_SINCE if settings["job"] else "24h"
    if click.get_current_context().get_parameter_source("since") is click.core.ParameterSource.DEFAULT:
        since = _parse_time(default)
    start, end = time_span(since, settings["until"], default)
    url, headers = settings["prometheus"], dict(settings["header"])
    return PrometheusQuery(url, headers, start, end, settings["pod"], settings["job"], settings["query"] or "")
