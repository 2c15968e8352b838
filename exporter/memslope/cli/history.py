"""The options of `memslope history`."""

import gc
from typing import Any

import click

from memslope.cli.analyze import header_option, since_option, time_span, until_option
from memslope.cli.options import option
from memslope.console import Console
from memslope.importers.history.store import MAX_SPAN, Selection
from memslope.importers.trace import TraceError
from memslope.reports.history_json import render_history
from memslope.reports.history_text import history_lines
from memslope.reports.saved_runs import fetch_history
from memslope.text import KUBERNETES_NAME
from memslope.units import format_duration


def _namespace(text: str) -> str:
    if not KUBERNETES_NAME.fullmatch(text):
        raise ValueError(f"{text[:80]!r} is not the name of a namespace")
    return text


@click.command()
@option("--prometheus", required=True, metavar="URL", help="The Prometheus that scrapes memslope.")
@option("--namespace", "-n", type=_namespace, metavar="NAME", help="Only this namespace.")
@option("--all-namespaces", "-A", is_flag=True, help="Every namespace, which is the default.")
@since_option("7d")
@until_option
@header_option
@option("--top", type=click.IntRange(0), default=10, metavar="N", help="Jobs to list in each section, or 0 for all.")
@option("--json", "as_json", is_flag=True, help="Print JSON, with every job, in place of the summary.")
def history(namespace: str | None, all_namespaces: bool, top: int, as_json: bool, **settings: Any) -> int:
    """Tell what died of memory and what leaked, by job.

    It reads Prometheus alone, so the pods may be long gone. It also suggests a host memory limit for each job.
    """
    if all_namespaces and namespace:
        raise click.UsageError("give either --namespace or --all-namespaces")
    selection = Selection(namespace)
    start, end = time_span(settings["since"], settings["until"], "7d")
    if end - start > MAX_SPAN:
        raise click.UsageError(f"--since may be at most {format_duration(MAX_SPAN)} before --until")
    # A large fleet's answer is millions of objects without cycles, and looking for those would double the time.
    gc.disable()
    try:
        found = fetch_history(settings["prometheus"], dict(settings["header"]), selection, start, end)
    except TraceError as error:
        raise click.UsageError(str(error)) from None
    if as_json:
        print(render_history(found), end="", flush=True)
    else:
        console = Console(1, strict=True)
        place = f"namespace {selection.namespace}" if selection.namespace else "all namespaces"
        console.write(history_lines(found, place, console.width, top or None))
    gc.freeze()  # Python would look once more at its exit.
    return 0
