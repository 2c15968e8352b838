"""The work of `analyze`, `history` and `compare`: from files or Prometheus to reports. Raises TraceError."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager

from memslope.console import Console
from memslope.importers.files import FileFormat, open_input, read_json
from memslope.importers.history.reader import read_history
from memslope.importers.history.store import Selection, Store
from memslope.importers.prometheus_runs import PrometheusQuery, PrometheusReader
from memslope.importers.prometheus_server import PrometheusServer
from memslope.importers.replay import replay_file, replay_stored_run
from memslope.importers.settings import AnalysisSettings
from memslope.importers.trace import ReadOptions, TraceError
from memslope.model.findings import Findings
from memslope.model.history import History
from memslope.reports.comparison import compare_reports, comparison_lines
from memslope.reports.death_summaries import from_labels
from memslope.reports.json_report import SCHEMA, build_report, render_report
from memslope.reports.pairing import Report
from memslope.reports.phrases import run_span
from memslope.reports.summary import print_summary
from memslope.reports.unused_options import check_options


def analyze_file(path: str, analysis: AnalysisSettings, options: ReadOptions) -> Findings:
    with _attempt(f"read {path}"), open_input(path) as opened:
        return replay_file(opened, analysis, options)


def analyze_prometheus(query: PrometheusQuery, analysis: AnalysisSettings, options: ReadOptions) -> Findings:
    with _attempt("read --prometheus"):
        reader = PrometheusReader(query)
    with _attempt(f"read {reader.url}"):
        return replay_stored_run(*reader.read(options, from_labels), analysis, options)


def fetch_history(url: str, headers: dict[str, str], selection: Selection, start: float, end: float) -> History:
    with _attempt("read --prometheus"):
        server = PrometheusServer(url, headers)
    with _attempt(f"read {server.url}"):
        return read_history(Store(server, selection, start, end), from_labels)


def compare_files(
    paths: tuple[str, str], analysis: AnalysisSettings, options: ReadOptions, typed: Collection[str]
) -> tuple[Report, list[str]]:
    """The comparison of two runs or reports, as JSON and as lines of text. `typed` is as for `check_options`."""
    reports, runs = zip(*(_load_report(path, analysis, options) for path in paths), strict=True)
    print_option_notes(list(zip(paths, runs, strict=True)), typed)
    with _attempt("compare"):
        try:
            comparison = compare_reports(*reports)
            return comparison, comparison_lines(comparison)
        except (LookupError, TypeError, ValueError, AttributeError, OverflowError):
            raise TraceError("a report is damaged, or was not written by memslope") from None


def print_option_notes(runs: Sequence[tuple[str, Findings | None]], typed: Collection[str]) -> None:
    for note in check_options(runs, typed):
        Console().print_line(note)


def print_runs(runs: list[tuple[str, Findings]], *, as_json: bool) -> None:
    """Print a summary of each run, or one JSON report of them all."""
    for source, findings in runs:
        _print_notes(source, findings)
        if not as_json:
            print_summary(Console(1, strict=True), findings, f"{source} covers {run_span(findings, findings.time)}")
    if as_json:
        print(render_report(build_report(runs)), end="", flush=True)


def _print_notes(source: str, findings: Findings) -> None:
    for note in findings.notes:
        Console().print_line(f"{source}: {note}")


def _load_report(path: str, analysis: AnalysisSettings, options: ReadOptions) -> tuple[Report, Findings | None]:
    """A file's report, with its findings unless the file is that report."""
    with _attempt(f"read {path}"), open_input(path) as opened:
        if opened.format is not FileFormat.REPORT:
            findings = replay_file(opened, analysis, options)
            if any(finding.timeless for finding in findings.shown):
                raise TraceError("it has steps but no times, and rates are compared by time. Give --interval")
            _print_notes(path, findings)
            return build_report([(path, findings)]), findings
        report = read_json(opened.text())
        if not isinstance(report, dict) or report.get("schema") != SCHEMA:
            raise TraceError(f"it is not a report of schema {SCHEMA}")
        return report, None


@contextmanager
def _attempt(action: str) -> Iterator[None]:
    try:
        yield
    except TraceError as error:
        raise TraceError(f"cannot {action}: {error}") from None
