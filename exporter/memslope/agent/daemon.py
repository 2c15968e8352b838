"""`memslope agent`: runs a monitor and serves its metrics until a signal comes. Kubernetes's modes build on this."""

import gc
import logging
import signal
from collections.abc import Callable, Iterable
from typing import NamedTuple

from prometheus_client.registry import Collector

from memslope.agent.last_findings import LastFindings
from memslope.agent.loop import Monitor, SamplingLoop
from memslope.agent.monitor import JobMonitor
from memslope.agent.recorder import RecordingWriter
from memslope.agent.routes import AgentRoutes
from memslope.agent.settings import Settings
from memslope.agent.state import StateStore
from memslope.collectors.kernel.procfs import Procfs
from memslope.collectors.platform import Platform
from memslope.collectors.process.collector import Target
from memslope.collectors.sampler import Sampler
from memslope.signals import STOP_SIGNALS
from memslope.web.server import Routes

log = logging.getLogger(__name__)


class JobFiles(NamedTuple):
    """The files that an agent keeps of one job."""

    recording: RecordingWriter | None = None
    state: str | None = None  # A directory.
    termination_log: str | None = None
    report: str | None = None  # It is written at the job's end, by a JobEnd.

    def attach(self, monitor: JobMonitor, settings: Settings, *, any_user: bool = False) -> None:
        if self.recording:
            monitor.listeners.append(self.recording)
        if self.state:
            monitor.keep_state(StateStore(self.state, settings, any_user=any_user))
        if self.termination_log:
            monitor.listeners.append(LastFindings(log, settings.sampling.interval, self.termination_log))


def run_daemon(
    loop: SamplingLoop, monitor: Monitor, serve: Callable[[Routes], None], collectors: Iterable[Collector] = ()
) -> None:
    """Sample and serve until SIGTERM or SIGINT, which the caller has blocked before starting any thread."""
    gc.freeze()  # Imported modules never become garbage, and would be most of each full collection.
    loop.start(monitor)
    serve(AgentRoutes(loop.status, collectors))
    received = signal.sigwait(STOP_SIGNALS)
    log.debug("stopping on %s", signal.Signals(received).name)
    loop.stop()


def run_agent(target: Target, settings: Settings, files: JobFiles, serve: Callable[[Routes], None]) -> bool:
    """Watch processes on a plain machine or in a container. Returns False if the report could not be written."""
    from memslope.agent.job_end import JobEnd  # A sidecar imports this module, and needs that one only for --report.

    loop, platform = SamplingLoop(settings.sampling.interval), Platform(Procfs())
    gpus = platform.gpu_backend.open_reader(loop.sample_soon, None)
    monitor = JobMonitor(Sampler(platform, target, gpus, settings.sampling), settings._replace(will_finish=True))
    files.attach(monitor, settings)
    job_end = JobEnd(monitor, loop, target.pid, files.report)
    monitor.listeners.append(job_end)
    run_daemon(loop, monitor, serve)
    return not job_end.report_failed
