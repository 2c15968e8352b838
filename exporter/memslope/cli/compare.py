"""The options of `memslope compare`."""

from typing import Any

import click

from memslope.cli import options
from memslope.cli.analyze import saved_run_options, split_settings, typed_options
from memslope.console import Console
from memslope.importers.trace import TraceError
from memslope.reports.json_report import render_report
from memslope.reports.saved_runs import compare_files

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
    try:
        result, (first, *rest) = compare_files((before, after), *split_settings(settings), typed_options())
    except TraceError as error:
        raise click.UsageError(str(error)) from None
    if as_json:
        click.echo(render_report(result), nl=False)
    else:
        Console(1, strict=True).write([(first, _COLOURS.get(result["outcome"])), *((line, None) for line in rest)])
    return options.LEAK_STATUS if fail_on_leak and result["after"]["verdict"] == "leaking" else 0
