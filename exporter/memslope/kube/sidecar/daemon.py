"""`memslope agent --sidecar`: puts the sidecar together and runs it."""

import logging
import signal
from collections.abc import Callable
from contextlib import suppress

from memslope.agent.daemon import JobFiles, run_daemon
from memslope.agent.loop import SamplingLoop
from memslope.agent.monitor import JobMonitor
from memslope.agent.settings import Settings
from memslope.collectors.kernel.procfs import Procfs
from memslope.kube.deadlines import earliest
from memslope.kube.handover import Handover
from memslope.kube.injection.probe import PROBE_PATH_ADVICE
from memslope.kube.pod_settings import PodSettings
from memslope.kube.sidecar.annotations import read_annotations
from memslope.kube.sidecar.platform import PodFacts, SidecarPlatform
from memslope.kube.sidecar.port import PodPort
from memslope.kube.sidecar.sampler import SidecarSampler
from memslope.kube.tuning import Tunable
from memslope.signals import STOP_SIGNALS
from memslope.web.server import Address, Tls

log = logging.getLogger(__name__)


def run_sidecar(
    facts: PodFacts,
    settings: Settings,
    tunable: Tunable,
    open_files: Callable[[Settings], JobFiles],
    address: Address,
    tls: Tls | None,
) -> None:
    """Watch the sidecar's pod until a signal comes. Raises OSError if the downward API volume cannot be read.

    The pod's annotations change those of the `settings` that are `tunable`.
    """
    probe_advice = PROBE_PATH_ADVICE if facts.expect_probe else None
    pod = SidecarPlatform(
        Procfs(), facts.downward_api_dir, probe_advice, host_pids=facts.host_pid, shared_limit=facts.shared_limit
    )
    if facts.active_deadline:
        end_time = earliest(settings.sampling.end_time, pod.start_time() + facts.active_deadline)
        settings = settings._replace(sampling=settings.sampling._replace(end_time=end_time))
        log.debug("activeDeadlineSeconds ends the pod at Unix time %d", end_time)
    labels, shared = (*settings.labels, *pod.workload(facts.owner).labels()), facts.host_network
    pod_settings = PodSettings(settings._replace(labels=labels), tunable, log)

    def read_settings() -> Settings:
        # A read can fail while the kubelet replaces the files.
        with suppress(OSError):
            pod_settings.update(read_annotations(facts.downward_api_dir, tunable))
        return pod_settings.current

    def follow_annotations() -> bool:
        if has_changed := read_settings() != monitor.settings:
            monitor.retune(pod_settings.current)
            loop.set_interval(monitor.settings.sampling.interval)
        return has_changed or monitor.is_catching_up

    settings = read_settings()
    loop, files = SamplingLoop(settings.sampling.interval), open_files(settings)
    monitor = JobMonitor(SidecarSampler(pod, settings.sampling, facts, loop), settings, pod_uid=pod.uid)
    loop.between_steps = follow_annotations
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
