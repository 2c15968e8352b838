"""`memslope agent`."""

import signal
from typing import Any

import click

from memslope.cli import options
from memslope.cli.watching import Watch, find_target
from memslope.outputs.console import Console
from memslope.watch.findings import Findings
from memslope.watch.sample import Sample
from memslope.watch.watcher import Listener, Settings

_STOP_SIGNALS = {signal.SIGTERM, signal.SIGINT}


@click.command()
@options.watch_options(interval="5s", listen=":9847")
@options.pid_option
def agent(pid: int | None, listen: tuple[str, int], record: str | None, **settings: Any) -> int:
    """Watch running processes and serve their metrics.

    It watches every process in its PID namespace but its own, and runs until it gets SIGTERM or SIGINT.
    """
    target = find_target(pid)
    signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
    watch = Watch(target, Settings(**settings), listen=listen, record=record)
    if pid:
        watch.listeners.append(_say_when_gone(pid, watch.console))
    watch.start()
    signal.sigwait(_STOP_SIGNALS)
    watch.stop()
    return 0


def _say_when_gone(pid: int, console: Console) -> Listener:
    """The agent stays up: in a pod, its exit would count as a restart."""
    said = False

    def listen(sample: Sample, _: Findings) -> None:
        nonlocal said
        if not said and any(gap.reason == "no-processes" for gap in sample.gaps):
            said = True
            console.say(f"process {pid} and its descendants have ended. There is nothing left to watch.")

    return listen
