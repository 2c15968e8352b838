"""`memslope doctor`."""

import click

from memslope.cli import options
from memslope.cli.watching import find_target
from memslope.collectors.gpu.vendors.nvidia.reader import HANG_SECONDS, Nvml
from memslope.collectors.kernel.procfs import Procfs
from memslope.collectors.sampler import Sampler
from memslope.console import Console
from memslope.model.issues import Severity
from memslope.reports.checkup import print_checkup

_GENEROUS_INTERVAL = 250.0
"""It takes one sample, so it can spend the PSS budget of a long interval on it."""


@click.command()
@options.pid_option
@options.own_gpus_option
def doctor(pid: int | None, own_gpus: frozenset[str]) -> int:
    """Say what can and cannot be seen from here.

    It takes one sample as `agent` would, and gives the fix for each gap. It exits with 1 if a source that should
    work does not.
    """
    target = find_target(pid)
    nvml = Nvml()
    try:
        driver = nvml.read(patience=2 * HANG_SECONDS).driver
        sample = Sampler(Procfs(), nvml, target, interval=_GENEROUS_INTERVAL, own_gpus=own_gpus).take()
    finally:
        nvml.close()
    print_checkup(Console(1), sample, driver)
    return int(any(issue.severity is Severity.FAILING for issue in sample.issues))
