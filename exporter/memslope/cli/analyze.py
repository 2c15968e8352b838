"""`memslope analyze`."""

import re
import time
from datetime import datetime
from typing import Any

import click

from memslope.cli import options
from memslope.cli.destinations import check_report_path, write_report
from memslope.cli.options import option
from memslope.cli.saved import reading, saved_run_options, say_notes, split_settings
from memslope.console import Console
from memslope.detector.assessment import Verdict, worst
from memslope.importers.files import open_input
from memslope.importers.replay import Terms, replay_file, replay_run
from memslope.importers.trace import ReadOptions
from memslope.model.findings import Findings
from memslope.reports.json_report import build_report, render_report
from memslope.reports.summary import print_summary
from memslope.units import format_duration, parse_duration


def _moment(text: str) -> float:
    if re.fullmatch(r"\d{9,10}(\.\d+)?", text):
        return float(text)
    try:
        return datetime.fromisoformat(text).timestamp()
    except (ValueError, OverflowError):
        pass
    try:
        return time.time() - parse_duration(text)
    except ValueError:
        raise ValueError(f"{text!r} is not a time such as 2026-03-01T14:00Z, or a duration ago such as 6h") from None


def _header(text: str) -> tuple[str, str]:
    match = re.fullmatch(r"([\w-]+):\s*([ -~]*)", text.strip(), re.ASCII)
    if not match:
        raise ValueError("it must look like `Name: value`")
    return match[1], match[2]


class _Header(click.types.FuncParamType):  # type: ignore[type-arg, unused-ignore]
    envvar_list_splitter = "\n"


@click.command()
@saved_run_options
@options.report_option
@options.fail_on_leak_option
@option("--prometheus", metavar="URL", help="Read from this Prometheus, with --pod or --query.")
@option("--pod", metavar="[NAMESPACE/]POD", help="A pod, from memslope's, cAdvisor's or dcgm-exporter's metrics.")
@option("--query", metavar="PROMQL", help="A query whose series are memory in use.")
@option("--since", type=_moment, default="24h", metavar="TIME", help="A time, or a duration ago.")
@option("--until", type=_moment, metavar="TIME", help="Likewise. By default, now.")
@option(
    "--header",
    type=_Header(_header),
    multiple=True,
    metavar="'NAME: VALUE'",
    help="For Prometheus, such as Authorization.",
)
@click.argument("files", nargs=-1, metavar="FILE...")
def analyze(files: tuple[str, ...], as_json: bool, report: str | None, fail_on_leak: bool, **settings: Any) -> int:
    """Judge past runs, from files or from Prometheus.

    It reads recordings, CSV, nvidia-smi logs, mprof files, Prometheus JSON and Weights & Biases system metrics, and
    tells them apart by their content. FILE may be - for standard input.
    """
    asked = [name for name in ("pod", "query") if settings[name]]
    if asked and not settings["prometheus"]:
        raise click.UsageError(f"--{asked[0]} needs --prometheus URL")
    if len(asked) > 1 or not (asked or files):
        raise click.UsageError("give a FILE, or --prometheus URL with one of --pod and --query")
    if report:
        check_report_path(report, inputs=files)
    terms, hints = split_settings(settings)
    runs = [_ask_prometheus(settings, terms, hints)] if asked else []
    for path in files:
        with reading(path), open_input(path) as opened:
            runs.append((path, replay_file(opened, terms, hints)))
    for source, findings in runs:
        say_notes(source, findings)
        if not as_json:
            print_summary(Console(1, strict=True), findings, f"{source} covers {format_duration(findings.time)}")
    if as_json:
        click.echo(render_report(build_report(runs)), nl=False)
    if report and not write_report(report, runs, Console()):
        return click.UsageError.exit_code
    leaking = worst(findings.verdict for _, findings in runs) is Verdict.LEAKING
    return options.LEAK_STATUS if fail_on_leak and leaking else 0


def _ask_prometheus(settings: dict[str, Any], terms: Terms, hints: ReadOptions) -> tuple[str, Findings]:
    from memslope.importers.prometheus_api import PrometheusReader

    start, end = settings["since"], settings["until"] or time.time()
    if start >= end:
        raise click.UsageError("--since must be before --until. By default it is 24h ago")
    with reading("--prometheus"):
        server = PrometheusReader(settings["prometheus"], dict(settings["header"]))
    with reading(server.url):
        pod, query = settings["pod"], settings["query"]
        run = server.pod(pod, start, end, hints) if pod else server.query(query, start, end, hints)
        return pod or query, replay_run(run, terms)
