"""The three places in which an agent runs, each put together from the same parts."""

import logging
import signal
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import click

from memslope.agent.last_findings import LastFindings
from memslope.agent.loop import Loop
from memslope.agent.monitor import Labels, Listener, SampleSource, Settings, Snapshot, Watcher
from memslope.agent.routes import AgentRoutes
from memslope.agent.state import StateStore
from memslope.cli.serving import find_tls
from memslope.cli.watching import Serve, Watch, find_target, open_port, own_pid, usual_listeners
from memslope.collectors.clock import Clock
from memslope.collectors.gpu.vendors.nvidia.reader import Nvml
from memslope.collectors.kernel.procfs import Procfs
from memslope.collectors.platform import Platform
from memslope.console import BackgroundConsole, Console
from memslope.kube.names import GpuAccess
from memslope.kube.workloads import Workload
from memslope.model.findings import Findings
from memslope.model.issues import Reason
from memslope.model.samples import Sample
from memslope.web.server import Address


class Choices(NamedTuple):
    """The options of `agent` beyond its Settings."""

    listen: tuple[str, int]
    record: str | None
    pid: int | None
    tls_cert: str | None
    tls_key: str | None
    state: str | None
    termination_log: str | None
    node: bool
    node_name: str | None
    gpu_pods: bool
    pod_selector: str | None
    sidecar: str | None
    container: str | None
    owner: Workload | None
    gpu_access: GpuAccess
    expect_probe: bool
    host_pid: bool
    host_network: bool


class _Job(NamedTuple):
    new_sampler: Callable[[Loop, Clock], SampleSource]
    labels: Labels = ()
    listeners: tuple[Listener, ...] = ()
    pod_uid: str | None = None


def as_plain_agent(choices: Choices, settings: Settings, console: BackgroundConsole) -> Watch:
    target = find_target(choices.pid)
    serve = open_port(choices.listen, console, choices.tls_cert, choices.tls_key)

    def new_sampler(loop: Loop, clock: Clock) -> SampleSource:
        return settings.new_sampler(Nvml(loop.wake_if_slow), target, Platform(Procfs()), clock)

    listeners = (_say_when_gone(choices.pid, console),) if choices.pid else ()
    return _watch_job(_Job(new_sampler, listeners=listeners), choices, settings, console, serve)


def as_sidecar(choices: Choices, settings: Settings, console: BackgroundConsole) -> Watch:
    from memslope.kube.handover import Handover
    from memslope.kube.injection.probe import STATE_THE_PATH
    from memslope.kube.sidecar.pod import OwnPod
    from memslope.kube.sidecar.port import PodPort
    from memslope.kube.sidecar.sampler import PodSampler

    # The job sees this process, and may signal every process in sight to have its own write a checkpoint.
    for number in signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2:
        signal.signal(number, signal.SIG_IGN)
    try:
        pod = OwnPod(
            Procfs(),
            choices.sidecar or "",
            STATE_THE_PATH if choices.expect_probe else None,
            host_pids=choices.host_pid,
        )
    except OSError as error:
        raise click.UsageError(f"cannot read {error.filename}: {error.strerror}") from None
    tls = find_tls(choices.tls_cert, choices.tls_key, may_come_later=True)

    def serve(snapshot: Callable[[], Snapshot]) -> None:
        port = PodPort(pod.uid, AgentRoutes(snapshot), shared=choices.host_network)
        port.open(Address(*choices.listen), tls)

    sampler = partial(
        PodSampler, pod, settings, container=choices.container, access=choices.gpu_access, say=console.say
    )
    listeners = (Handover(choices.state),) if choices.state and choices.gpu_access.reaches_gpus else ()
    job = _Job(sampler, pod.workload(choices.owner).labels(), listeners, pod.uid)
    return _watch_job(job, choices, settings, console, serve)


def as_node_agent(choices: Choices, settings: Settings, console: BackgroundConsole) -> Watch:
    from memslope.kube.api import Api, ApiError
    from memslope.kube.node.watcher import Covered, NodeWatcher

    own_pid()
    if not choices.node_name:
        raise click.UsageError("--node needs --node-name")
    if not choices.gpu_pods and not choices.pod_selector:
        raise click.UsageError("no pod would be watched. Give --pod-selector, or leave --gpu-pods on")
    if choices.record or choices.termination_log:
        raise click.UsageError("--record and --termination-log are for one job, and do not go with --node")
    try:
        api = Api.in_cluster()
    except ApiError as error:
        raise click.UsageError(f"--node needs the Kubernetes API, but {error}") from None
    serve = open_port(choices.listen, console, choices.tls_cert, choices.tls_key)
    covered = Covered(choices.node_name, choices.gpu_pods, choices.pod_selector)
    return Watch(NodeWatcher(api, covered, settings, console, choices.state), console, serve)


def _watch_job(job: _Job, choices: Choices, settings: Settings, console: BackgroundConsole, serve: Serve) -> Watch:
    listeners = usual_listeners(choices.record, settings, console, patient=True)
    loop, clock, analyzer = Loop(settings.interval), Clock(), settings.new_analyzer()
    watcher = Watcher(loop, job.new_sampler(loop, clock), analyzer, job.labels, job.pod_uid)
    watcher.listeners += [*listeners, *job.listeners]
    watch = Watch(watcher, console, serve)
    if choices.state:
        journal = StateStore(choices.state, settings, console.say, any_user=bool(choices.sidecar))
        watcher.preparations.append(partial(journal.restore, analyzer, clock))
        watcher.listeners.append(journal)
    if choices.termination_log:
        last_findings = LastFindings(logging.getLogger(__name__), settings.interval, choices.termination_log)
        watcher.listeners.append(last_findings)
        watch.closings.append(last_findings.close)
    return watch


def _say_when_gone(pid: int, console: Console) -> Listener:
    """The agent stays up: in a pod, its exit would count as a restart."""
    said = False

    def listen(sample: Sample, _: Findings) -> None:
        nonlocal said
        if not said and any(issue.reason == Reason.NO_PROCESSES for issue in sample.issues):
            said = True
            console.say(f"process {pid} and its descendants have ended. There is nothing left to watch.")

    return listen
