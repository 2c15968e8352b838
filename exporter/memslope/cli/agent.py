"""`memslope agent`."""

import signal
import sys
from typing import Any

import click

from memslope.agent.monitor import Settings
from memslope.cli import options
from memslope.cli.agent_modes import Choices, as_node_agent, as_plain_agent, as_sidecar
from memslope.cli.serving import STOP_SIGNALS
from memslope.console import BackgroundConsole, Console
from memslope.kube.names import PORT, GpuAccess
from memslope.kube.workloads import Workload


class _Agent(click.Command):
    def make_context(self, info_name: str | None, args: list[str], *further: Any, **extra: Any) -> click.Context:
        in_pod = any(argument.partition("=")[0] == "--sidecar" for argument in args)
        try:
            return super().make_context(info_name, args, *further, **extra)
        except click.UsageError as error:
            if in_pod:
                sys.exit(_stand_by(error))
            raise


def _owner(text: str) -> Workload:
    kind, _, name = text.partition("/")
    if not kind or not name:
        raise ValueError(f"{text!r} is not KIND/NAME")
    return Workload(kind, name)


@click.command(cls=_Agent)
@options.watch_options(interval="5s", listen=f":{PORT}")
@options.pid_option
@options.tls_options("the routes")
@options.option("--state", metavar="DIRECTORY", help="Keep history here, and go on with it after a restart.")
@options.option("--termination-log", metavar="FILE", help="Keep the last findings in this file.")
@options.option("--node", is_flag=True, help="Watch the pods of a Kubernetes node, from its PID namespace.")
@options.option("--node-name", metavar="NAME", help="With --node: the node's name.")
@options.option("--gpu-pods", type=bool, default=True, help="With --node: watch the pods that ask for GPUs.")
@options.option("--pod-selector", metavar="SELECTOR", help="With --node: also watch the pods with these labels.")
@options.option("--sidecar", metavar="DIRECTORY", help="Run as an injected sidecar, with this downward API volume.")
@options.option("--container", metavar="NAME", hidden=True)
@options.option("--owner", type=_owner, hidden=True)
@options.option("--gpu-access", type=GpuAccess, default=GpuAccess.NONE.value, hidden=True)
@options.option("--expect-probe", is_flag=True, hidden=True)
@options.option("--host-pid", is_flag=True, hidden=True)
@options.option("--host-network", is_flag=True, hidden=True)
def agent(**values: Any) -> int:
    """Watch running processes and serve their metrics.

    It watches every process in its PID namespace but its own, and runs until it gets SIGTERM or SIGINT.
    """
    settings = Settings(**{name: values.pop(name) for name in Settings._fields})
    choices = Choices(**values)
    signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    options.start_logging("info", "text")
    assemble = as_node_agent if choices.node else as_sidecar if choices.sidecar else as_plain_agent
    try:
        if bool(choices.pid) + choices.node + bool(choices.sidecar) > 1:
            raise click.UsageError("--pid, --node and --sidecar exclude each other")
        watch = assemble(choices, settings, BackgroundConsole())
    except Exception as error:
        if choices.sidecar:
            return _stand_by(error)
        raise
    watch.start()
    signal.sigwait(STOP_SIGNALS)
    watch.stop()
    return 0


def _stand_by(error: Exception) -> int:
    """A sidecar that exits at once keeps its job from starting. This one serves nothing, and so is seen to be down."""
    signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    cause = error.format_message() if isinstance(error, click.ClickException) else repr(error)
    Console().say(f"cannot start: {cause}. Nothing is watched, and the job goes on.", "red")
    signal.sigwait(STOP_SIGNALS)
    return 0
