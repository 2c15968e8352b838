"""The options of `memslope attach`."""

import os
from typing import Any

import click

from memslope import logs
from memslope.attach.watch import CannotAttachError, Watch, Watched, interval_for, take_over_signals
from memslope.cli import options
from memslope.cli.options import option
from memslope.cli.watch_options import find_target
from memslope.collectors.kernel.procfs import Procfs
from memslope.collectors.platform import Platform
from memslope.collectors.process.collector import Target
from memslope.collectors.sampler import SamplerSettings
from memslope.console import Console
from memslope.detector.assessment import Verdict
from memslope.kube.attach.container import ContainerPlatform, print_refusal, print_result
from memslope.kube.attach.messages import Request
from memslope.reports.files import check_report_path, write_report
from memslope.reports.json_report import build_report, render_report
from memslope.reports.summary import print_summary
from memslope.signals import SIGNAL_STATUS_BASE

_FROM_OUTSIDE = "Load no probe. That needs no rights, and names no holder or line."


@click.command()
@options.duration_option
@option("--json", "as_json", is_flag=True, help="Print JSON in place of the summary.")
@options.report_option
@options.fail_on_leak_option
@option("--from-outside", is_flag=True, help=_FROM_OUTSIDE)
@options.limit_option
@options.own_gpus_option
@options.log_level_option
@option("--pod-request", type=Request.parse, hidden=True)
@click.argument("pid", type=click.IntRange(1, 2**22), required=False, metavar="PID")
def attach(pid: int | None, duration: float, report: str | None, pod_request: Request | None, **values: Any) -> int:
    """Look inside a running job, and name what leaks.

    It watches PID and its descendants for about a minute, and prints the rate, the cause, the holder and the line.
    For that it loads the probe into their Python, which needs nothing installed, and takes it out again.
    """
    logs.configure(values["log_level"], logs.TerminalFormatter(), Console())
    sampling = SamplerSettings(interval_for(duration), values["limit"], values["own_gpus"])
    if pod_request:
        return _in_pod(pod_request, sampling, duration)
    if pid is None:
        raise click.UsageError("no process to attach to. Try: memslope attach PID")
    if report:
        check_report_path(report)
    target, platform = find_target(pid), Platform(Procfs())
    if target.pid == os.getpid():
        raise click.UsageError(f"process {pid} is memslope itself")
    take_over_signals()
    gpus = platform.gpu_backend.open_reader(lambda: None, None)
    watch = Watch(f"pid {target.pid}", platform, target, gpus, sampling, duration, may_enter=not values["from_outside"])
    try:
        watched = watch.run()
    except CannotAttachError as error:
        raise click.UsageError(f"{error} To watch it without looking inside, add --from-outside.") from None
    return _conclude(watched, report, as_json=values["as_json"], fail_on_leak=values["fail_on_leak"])


def _conclude(watched: Watched, report: str | None, *, as_json: bool, fail_on_leak: bool) -> int:
    findings, outcome, ended_by = watched
    saved = not report or write_report(report, [(None, findings)], Console(), outcome)
    if as_json:
        print(render_report(build_report([(None, findings)])), end="", flush=True)
    else:
        print_summary(Console(1, strict=True), findings, outcome)
    if ended_by or not saved:
        return SIGNAL_STATUS_BASE + ended_by if ended_by else click.UsageError.exit_code
    return options.LEAK_STATUS if fail_on_leak and findings.verdict is Verdict.LEAKING else 0


def _in_pod(request: Request, sampling: SamplerSettings, duration: float) -> int:
    """Be the ephemeral container of `kubectl memslope --attach`."""
    take_over_signals()
    platform = ContainerPlatform(Procfs(), request)
    watch = Watch(f"container {request.container}", platform, Target(), platform.gpus(), sampling, duration)
    try:
        print_result(request, watch.run())
    except CannotAttachError as error:
        print_refusal(error)
        return click.UsageError.exit_code
    return 0
