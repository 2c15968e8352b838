"""The options of `memslope run`."""

from typing import Any

import click

from memslope import logs
from memslope.agent.inheritance import reserve_standard_descriptors
from memslope.agent.run import WatchedCommand
from memslope.agent.supervisor import CannotRunError, check_runnable
from memslope.cli import options
from memslope.cli.serving import bind
from memslope.cli.watch_options import check_is_not_report, find_target, open_recording, take_settings, watch_options
from memslope.console import BackgroundConsole, Console
from memslope.detector.assessment import Verdict
from memslope.reports.files import check_report_path, descriptor_named_by


@click.command(context_settings={"allow_interspersed_args": False}, options_metavar="[OPTIONS] --")
@watch_options(interval="1s", listen=None)
@options.option("--probe", is_flag=True, help="Look inside the job's Python processes, to name what leaks.")
@options.report_option
@options.fail_on_leak_option
@options.log_level_option
@click.argument("command", nargs=-1, metavar="COMMAND...")
def run(command: tuple[str, ...], record: str | None, report: str | None, fail_on_leak: bool, **values: Any) -> int:
    """Run a command and watch its memory.

    The command keeps its input, output, signals and exit status. memslope writes only to standard error.
    """
    if not command:
        raise click.UsageError("no command to run. Try: memslope run -- python train.py")
    reserve_standard_descriptors()
    if report:
        check_report_path(report)
        check_is_not_report("--record", record, report)
    settings, console = take_settings(values), BackgroundConsole(shared=True)
    logs.configure(values["log_level"], logs.TerminalFormatter(), console)
    if settings.labels and not values["listen"]:
        console.print_line("--label has no effect without --listen, as no metrics are served.", "yellow")
    try:
        check_runnable(command[0])
        find_target(None)
        server = bind(values["listen"]) if values["listen"] else None
        kept = {number for path in (record, report) if path and (number := descriptor_named_by(path)) is not None}
        recording = open_recording(record, settings)
        watched = WatchedCommand(command, settings, console, recording, probe=values["probe"], kept_descriptors=kept)
        finished = watched.run(server)
    except CannotRunError as error:
        Console().print_line(str(error))
        return error.exit_status
    finally:
        console.flush()
    if not watched.conclude(finished, report) or finished.exit_status:
        return finished.exit_status or click.UsageError.exit_code
    is_blind = any(issue.rules_out_stable for issue in finished.findings.issues)
    if fail_on_leak and finished.findings.verdict is Verdict.UNKNOWN and is_blind:
        Console(shared=True).print_line("--fail-on-leak has checked nothing, as the tasks were not seen.", "yellow")
    return options.LEAK_STATUS if fail_on_leak and finished.findings.verdict is Verdict.LEAKING else 0
