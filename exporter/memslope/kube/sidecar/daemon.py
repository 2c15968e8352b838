"""`memslope agent --sidecar`: puts the sidecar together and runs it."""

import logging
import signal

from memslope.agent.daemon import JobFiles, run_daemon
from memslope.agent.loop import SamplingLoop
from memslope.agent.monitor import JobMonitor
from memslope.agent.settings import Settings
from memslope.collectors.kernel.procfs import Procfs
from memslope.kube.deadlines import earliest
from memslope.kube.handover import Handover
from memslope.kube.injection.probe import PROBE_PATH_ADVICE
from memslope.kube.sidecar.platform import PodFacts, SidecarPlatform
from memslope.kube.sidecar.port import PodPort
from memslope.kube.sidecar.sampler import SidecarSampler
from memslope.signals import STOP_SIGNALS
from memslope.web.server import Address, Tls

log = logging.getLogger(__name__)


def run_sidecar(facts: PodFacts, settings: Settings, files: JobFiles, address: Address, tls: Tls | None) -> None:
    """Watch the sidecar's pod until a signal comes. Raises OSError if the downward API volume cannot be read."""
    probe_advice = PROBE_PATH_ADVICE if facts.expect_probe else None
    pod = SidecarPlatform(
        Procfs(), facts.downward_api_dir, probe_advice, host_pids=facts.host_pid, shared_limit=facts.shared_limit
    )
    if facts.active_deadline:
        end_time = earliest(settings.sampling.end_time, pod.start_time() + facts.active_deadline)
        settings = settings._replace(sampling=settings.sampling._replace(end_time=end_time))
        log.debug("activeDeadlineSeconds ends the pod at Unix time %d", end_time)
    loop, shared = SamplingLoop(settings.sampling.interval), facts.host_network
    sampler = SidecarSampler(pod, settings.sampling, facts, loop)
    settings = settings._replace(labels=(*settings.labels, *pod.workload(facts.owner).labels()))
    # The history for a summary takes memory from the pod's quota, so it is kept only for --report.
    monitor = JobMonitor(sampler, settings._replace(will_finish=bool(files.report)), pod_uid=pod.uid)
    files.attach(monitor, settings, any_user=True)
    if files.state and facts.gpu_access.reaches_gpus:
        monitor.listeners.append(Handover(files.state))
    if files.report:
        from memslope.agent.job_end import JobEnd

        monitor.listeners.append(JobEnd(monitor, loop, None, files.report))
    run_daemon(loop, monitor, lambda routes: PodPort(pod.uid, routes, shared=shared).open(address, tls))


def ignore_job_signals() -> None:
    """The job sees this process, and may signal every process in sight to have its own write a checkpoint."""
    for number in signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2:
        signal.signal(number, signal.SIG_IGN)


def stand_by(cause: str) -> None:
    """Serve nothing until a signal comes, and so show as down. To exit would keep the job from starting."""
    signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    log.error("cannot start: %s. Nothing is watched, and the job goes on.", cause)
    signal.sigwait(STOP_SIGNALS)
