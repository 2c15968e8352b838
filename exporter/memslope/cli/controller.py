"""`memslope controller`."""

import secrets
import signal
import socket
import time
from collections.abc import Callable, Sequence
from typing import Any

import click

from memslope.cli import options
from memslope.cli.options import Command, duration, option
from memslope.cli.prometheus_options import open_prometheus, prometheus_options
from memslope.cli.serving import STOP_SIGNALS, bind, find_tls
from memslope.cli.sidecar_options import object_name
from memslope.console import BackgroundConsole, Console
from memslope.kube.api import BACKOFF, ApiError
from memslope.kube.controller.cluster import Cluster
from memslope.kube.controller.findings import Findings
from memslope.kube.controller.heartbeat import Heartbeat
from memslope.kube.controller.lease import Lease
from memslope.kube.controller.ledger import KEPT_SECONDS, LedgerStore
from memslope.kube.controller.metrics import ControllerMetrics
from memslope.kube.controller.passes import Controller
from memslope.kube.controller.policy import Rules
from memslope.kube.kubeconfig import Connection, from_kubeconfig, from_pod
from memslope.kube.names import CONTROLLER, PORT

_TICK_SECONDS = 1.0
_STALL_SECONDS = 600.0
_WEEK = 7 * 86400
_COUNT = click.IntRange(1)


def _span(flag: str, default: str, text: str, least: float = 0, most: float = _WEEK) -> Callable[[Command], Command]:
    return option(flag, type=duration(least, most), default=default, metavar="DURATION", help=text)


@click.command()
@prometheus_options
@_span("--interval", "30s", "Time between passes.", least=0.1, most=3600)
@_span("--max-age", "2m", "Older figures are not acted on.", least=1, most=300)
@option("--watch-namespace", type=object_name, multiple=True, metavar="NAME", help="Only these, in place of all.")
@option("--restart", "enabled", is_flag=True, help="Evict leaking pods that ask for it, before their limit kills them.")
@option("--dry-run", is_flag=True, help="Decide on restarts and record that, but evict nothing.")
@_span("--min-leak-age", "30m", "How long a leak must have lasted for a restart.")
@_span("--horizon", "30m", "Restart when the limit is nearer than this.", least=1)
@_span("--cooldown", "30m", "Time between restarts in one job.", most=KEPT_SECONDS)
@option("--max-per-job", type=_COUNT, default=3, metavar="N", help="Restarts in one job in 24 h.")
@option("--max-per-hour", type=click.IntRange(1, 30), default=5, metavar="N", help="Restarts in all jobs in an hour.")
@option("--breaker-jobs", type=_COUNT, default=10, metavar="N", help="Restart none while this many jobs are due.")
@option(
    "--breaker-share",
    type=click.FloatRange(0, 1),
    default=0.1,
    metavar="SHARE",
    help="If they are also this share of all.",
)
@option("--name", type=object_name, default=CONTROLLER, metavar="NAME", help="Of its Lease and its ConfigMap.")
@option(
    "--own-namespace", type=object_name, metavar="NAME", help="Where those are. By default, the pod's or the context's."
)
@option("--kubeconfig", metavar="FILE", help="Outside a cluster: this or --context is needed.")
@option("--context", metavar="NAME", help="The kubeconfig's context.")
@option(
    "--listen", type=options.address, default=f":{PORT}", metavar="HOST:PORT", help="Serve /metrics and /healthz here."
)
@options.tls_options("those")
def controller(interval: float, watch_namespace: Sequence[str], name: str, dry_run: bool, **values: Any) -> int:
    """Label leaking pods, and restart those that ask for it.

    The Helm chart runs this. It reads the agents' metrics from Prometheus. Of several replicas, one acts.
    """
    rules = Rules(**{field: values[field] for field in Rules._fields})
    rules = rules._replace(enabled=rules.enabled or dry_run)
    findings = Findings(open_prometheus(values, watch_namespace), rules.max_age)
    api, home = _connect(values["kubeconfig"], values["context"])
    home = values["own_namespace"] or home
    signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    console = BackgroundConsole()
    lease = Lease(api, home, name, f"{socket.gethostname()}_{secrets.token_hex(4)}", console.say)
    pace = _Pace(lease)
    metrics = ControllerMetrics(lambda: lease.held, pace.is_alive)
    server = bind(values["listen"], find_tls(values["tls_cert"], values["tls_key"]))
    server.start(metrics.route)
    mode = "in a dry run" if dry_run else "on" if rules.enabled else "off"
    console.say(f"serving {server.url}/metrics. Restarts are {mode}")
    cluster, store = Cluster(api, watch_namespace, pace.may_act), LedgerStore(api, home, name)
    lease.start()
    work = Controller(cluster, findings, store, rules, metrics, console.say, dry_run=dry_run)
    pace.run(work, interval, watch_namespace, console)
    lease.release()
    console.flush()
    return 0


def _connect(kubeconfig: str | None, context: str | None) -> Connection:
    """It evicts pods, so it never just takes whichever context is current."""
    try:
        return from_kubeconfig(kubeconfig, context, BACKOFF) if kubeconfig or context else from_pod(BACKOFF)
    except ApiError as error:
        advice = "" if kubeconfig or context else " Outside a cluster, give --context or --kubeconfig"
        raise click.UsageError(f"{error}{advice}") from None


class _Pace:
    def __init__(self, lease: Lease) -> None:
        self._lease, self._stirred = lease, time.monotonic()

    def is_alive(self) -> bool:
        return time.monotonic() - self._stirred < _STALL_SECONDS

    def may_act(self) -> bool:
        self._stirred = time.monotonic()
        return self._lease.held and not signal.sigpending() & STOP_SIGNALS

    def run(self, work: Controller, interval: float, namespaces: Sequence[str], console: Console) -> None:
        due, said = 0.0, None
        while not signal.sigtimedwait(STOP_SIGNALS, min(_TICK_SECONDS, interval)):
            if not self.may_act():
                due = 0.0
            elif time.monotonic() >= due:
                due = time.monotonic() + interval
                trouble, jobs = work.run_pass()
                self._lease.annotations = Heartbeat(time.time(), interval, namespaces, jobs, trouble).annotations()
                news = trouble or ("watching jobs" if jobs else "Prometheus has no memslope metrics of any job")
                if news != said:
                    console.say(said := news)
            elif work.awaits_outcome:
                work.follow_evictions()
