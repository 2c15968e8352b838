"""The options of `memslope doctor`."""

import click

from memslope.agent.doctor import check_sources
from memslope.cli import options
from memslope.cli.watch_options import find_target


@click.command()
@options.pid_option
@options.own_gpus_option
def doctor(pid: int | None, own_gpus: frozenset[str]) -> int:
    """Say what can and cannot be measured from here.

    It takes one sample as `agent` would, and gives the fix for each gap. It exits with 1 if a source that should
    work does not.
    """
    return 0 if check_sources(find_target(pid), own_gpus) else 1
