"""`memslope compare`."""

import json
from typing import Any

import click

from memslope.cli import options
from memslope.cli.saved import reading, saved_run_options, say_notes, split_settings
from memslope.console import Console
from memslope.importers.files import FileFormat, open_input
from memslope.importers.replay import Terms, replay_file
from memslope.importers.trace import ReadOptions, TraceError
from memslope.reports.comparison import ComparisonError, Report, compare_reports, comparison_lines
from memslope.reports.json_report import SCHEMA, build_report, render_report

_COLOURS = {"fixed": "green", "improved": "yellow", "worse": "red"}


@click.command()
@saved_run_options
@options.fail_on_leak_option
@click.argument("before")
@click.argument("after")
def compare(before: str, after: str, as_json: bool, fail_on_leak: bool, **settings: Any) -> int:
    """Say whether a change fixed a leak.

    BEFORE and AFTER are any files that `analyze` reads, or JSON reports.
    """
    terms, hints = split_settings(settings)
    reports = [_load(path, terms, hints) for path in (before, after)]
    try:
        result = compare_reports(*reports)
        first, *rest = comparison_lines(result)
    except ComparisonError as error:
        raise click.UsageError(f"cannot compare: {error}") from None
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError):
        raise click.UsageError("cannot compare: a report is damaged, or was not written by memslope") from None
    if as_json:
        click.echo(render_report(result), nl=False)
    else:
        Console(1, strict=True).write([(first, _COLOURS.get(result["outcome"])), *((line, None) for line in rest)])
    return options.LEAK_STATUS if fail_on_leak and result["after"]["verdict"] == "leaking" else 0


def _load(path: str, terms: Terms, hints: ReadOptions) -> Report:
    with reading(path), open_input(path) as opened:
        if opened.format is not FileFormat.REPORT:
            findings = replay_file(opened, terms, hints)
            say_notes(path, findings)
            return build_report([(path, findings)])
        try:
            report = dict(json.load(opened.text()))
        except (ValueError, TypeError, RecursionError) as error:
            raise TraceError(f"its JSON is damaged or cut off: {error}") from None
        if report.get("schema") != SCHEMA:
            raise TraceError(f"it is not a report of schema {SCHEMA}")
        return report
