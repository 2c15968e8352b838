"""`memslope analyze`."""

import click

from memslope.cli import options
from memslope.cli.destinations import check_report_path, write_report
from memslope.outputs.console import Console
from memslope.outputs.report import build_report, render_report
from memslope.outputs.summary import print_summary
from memslope.traces.recording import Recording, RecordingError
from memslope.trend.assessment import Verdict
from memslope.units import format_duration
from memslope.watch.findings import Findings
from memslope.watch.judge import Judge
from memslope.watch.sample import Resource, Sample, Scope


@click.command()
@options.sustain_option(None, " By default, as recorded.")
@options.limit_option
@options.option("--json", "as_json", is_flag=True, help="Print the JSON report in place of the summary.")
@options.report_option
@options.fail_on_leak_option
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
def analyze(
    files: tuple[str, ...],
    sustain: float | None,
    limit: int | None,
    as_json: bool,
    report: str | None,
    fail_on_leak: bool,
) -> int:
    """Judge runs that were saved with --record."""
    if report:
        check_report_path(report)
    runs = [(path, _replay(path, sustain, limit)) for path in files]
    result = build_report(runs)
    if as_json:
        click.echo(render_report(result), nl=False)
    else:
        for path, findings in runs:
            print_summary(Console(1), findings, f"{path} covers {format_duration(findings.time)}")
    if report and not write_report(report, result, Console()):
        return click.UsageError.exit_code
    return options.LEAK_STATUS if fail_on_leak and result["verdict"] is Verdict.LEAKING else 0


def _replay(path: str, sustain: float | None, limit: int | None) -> Findings:
    try:
        with open(path, "rb") as file:
            recording = Recording(file)
            judge = Judge(sustain or recording.header.sustain, will_finish=True)
            for sample in recording.samples():
                judge.add(_with_limit(sample, limit) if limit else sample)
    except OSError as error:
        raise click.UsageError(f"cannot read {path}: {error.strerror}") from None
    except RecordingError as error:
        raise click.UsageError(f"cannot read {path}: {error}") from None
    if recording.cut_short:
        Console().say(f"the last line of {path} was cut off, and is left out")
    return judge.finish()


def _with_limit(sample: Sample, limit: int) -> Sample:
    readings = [
        reading._replace(limit=limit, occupied=reading.bytes)
        if reading.subject[:2] == (Scope.CONTAINER, Resource.HOST)
        else reading
        for reading in sample.readings
    ]
    return sample._replace(readings=readings)
