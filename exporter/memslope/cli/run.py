"""`memslope run`."""

import os
import shutil
import signal
import time
from typing import Any

import click

from memslope.agent.loop import Loop
from memslope.agent.monitor import Settings, Watcher
from memslope.agent.supervisor import Job
from memslope.analysis.analyzer import Analyzer
from memslope.cli import options
from memslope.cli.destinations import check_report_path, write_report
from memslope.cli.watching import Watch, open_port, own_pid, usual_listeners
from memslope.collectors.gpu.vendors.nvidia.reader import Nvml
from memslope.collectors.kernel.cgroup import count_oom_kills
from memslope.collectors.kernel.procfs import Procfs
from memslope.collectors.platform import Platform
from memslope.collectors.probe.collector import MISSING
from memslope.collectors.process.table import Target
from memslope.console import BackgroundConsole, Console
from memslope.detector.assessment import Verdict
from memslope.model.samples import Basis
from memslope.reports.summary import print_summary
from memslope.units import format_duration

_NOT_FOUND, _NOT_EXECUTABLE, _BY_SIGNAL = 127, 126, 128
_FIRST_NVML_SECONDS = 2.0
_PROBE_PATH = os.path.join(os.path.dirname(os.path.dirname(__file__)), "probe", "boot")
_PROBE_ADVICE = (
    "It needs CPython 3.9 or later, started without -I, -E or -S, and with the PYTHONPATH that it was given."
)


@click.command(context_settings={"allow_interspersed_args": False}, options_metavar="[OPTIONS] --")
@options.watch_options(interval="1s", listen=None)
@options.option("--probe", is_flag=True, help="Look inside the job's Python processes, to name what leaks.")
@options.report_option
@options.fail_on_leak_option
@click.argument("command", nargs=-1, metavar="COMMAND...")
def run(
    command: tuple[str, ...],
    listen: tuple[str, int] | None,
    record: str | None,
    probe: bool,
    report: str | None,
    fail_on_leak: bool,
    **settings: Any,
) -> int:
    """Run a command and watch its memory.

    The command keeps its input, output, signals and exit status. memslope writes only to standard error.
    """
    if not command:
        raise click.UsageError("no command to run. Try: memslope run -- python train.py")
    if report:
        check_report_path(report)
        if record and os.path.realpath(record) == os.path.realpath(report):
            raise click.UsageError("--record and --report name the same file")
    _check_runnable(command[0])
    target = Target(own_pid(), with_root=False)
    job = Job(_PROBE_PATH if probe else None)
    watch, analyzer = _prepare(
        target, job, Settings(**settings), Platform(Procfs(), _PROBE_ADVICE if probe else None), listen, record
    )
    kills_before, started = count_oom_kills(Procfs()), time.monotonic()
    try:
        job.start(command)
    except OSError as error:
        watch.stop()
        raise _cannot_run(command[0], error.strerror, missing=isinstance(error, FileNotFoundError)) from None
    try:
        watch.start()
    finally:
        status = job.wait()
    length = format_duration(time.monotonic() - started)
    watch.stop()

    findings, console = analyzer.finish(), Console(shared=True)
    oom_killed = (count_oom_kills(Procfs()) or 0) > (kills_before or 0)
    # The count may be of a neighbour in the same cgroup. It is believed of a job that has its own, or that failed.
    oom_killed &= bool(status) or any(finding.reading.basis == Basis.CGROUP for finding in findings.shown)
    left_behind = ", leaving processes behind" if job.has_survivors() else ""
    outcome = _outcome(status, length, oom_killed=oom_killed) + left_behind
    saved = not report or write_report(report, [(None, findings)], console, outcome)
    print_summary(console, findings, outcome)
    if probe and findings.verdict is not Verdict.UNKNOWN and not any(f.probe.has_probe for f in findings.shown):
        console.say(f"{MISSING} {_PROBE_ADVICE}", "yellow")
    job.die_if_interrupted(status)
    if status:
        return _BY_SIGNAL - status if status < 0 else status
    if not saved:
        return click.UsageError.exit_code
    return options.LEAK_STATUS if fail_on_leak and findings.verdict is Verdict.LEAKING else 0


def _prepare(
    target: Target,
    job: Job,
    settings: Settings,
    platform: Platform,
    listen: tuple[str, int] | None,
    record: str | None,
) -> tuple[Watch, Analyzer]:
    console, loop = BackgroundConsole(shared=True), Loop(settings.interval)
    serve = open_port(listen, console) if listen else None
    listeners = usual_listeners(record, settings, console)
    sampler = settings.new_sampler(Nvml(loop.wake_if_slow), target, platform)
    sampler.ignore(job.helper_pids)
    sampler.note_gpus_in_use(_FIRST_NVML_SECONDS)
    analyzer = settings.new_analyzer(will_finish=True)
    watcher = Watcher(loop, sampler, analyzer)
    watcher.listeners += listeners
    return Watch(watcher, console, serve), analyzer


def _check_runnable(program: str) -> None:
    if shutil.which(program):
        return
    if os.sep in program and os.path.exists(program):
        raise _cannot_run(program, "it is not executable", missing=False)
    hint = f". Did you mean `python {program}` or `./{program}`?" if os.path.isfile(program) else ""
    raise _cannot_run(program or "''", f"command not found{hint}", missing=True)


def _cannot_run(program: str, cause: str | None, *, missing: bool) -> click.ClickException:
    class CannotRun(click.ClickException):
        exit_code = _NOT_FOUND if missing else _NOT_EXECUTABLE

    return CannotRun(f"cannot run {program}: {cause}")


def _outcome(status: int, length: str, *, oom_killed: bool) -> str:
    if status in (-signal.SIGKILL, _BY_SIGNAL + signal.SIGKILL) and oom_killed:
        return f"the job was OOM-killed after {length}"
    if status < 0:
        name = next((known.name for known in signal.Signals if known == -status), f"signal {-status}")
        return f"the job was killed by {name} after {length}"
    meanwhile = ", and the kernel OOM-killed a process meanwhile" if oom_killed else ""
    return f"the job exited with status {status} after {length}{meanwhile}"
