"""The options of `memslope controller`."""

import signal
from collections.abc import Callable, Sequence
from typing import Any

import click

from memslope.cli import options
from memslope.cli.options import Command, duration, option
from memslope.cli.prometheus_options import open_prometheus, prometheus_options
from memslope.cli.serving import bind, find_tls
from memslope.cli.sidecar_options import object_name
from memslope.kube.api import BACKOFF, ApiError
from memslope.kube.controller.daemon import STOP_SIGNALS, Controller
from memslope.kube.controller.fleet import FleetReader
from memslope.kube.controller.ledger import RETENTION_SECONDS
from memslope.kube.controller.policy import RestartRules
from memslope.kube.kubeconfig import KubeContext, from_kubeconfig, from_pod
from memslope.kube.names import CONTROLLER, PORT
from memslope.units import DAY

_COUNT, _SHARE = click.IntRange(1), click.FloatRange(0, 1)


def _seconds(flag: str, default: str, text: str, low: float = 0, high: float = 7 * DAY) -> Callable[[Command], Command]:
    return option(flag, type=duration(low, high), default=default, metavar="DURATION", help=text)


@click.command()
@prometheus_options
@_seconds("--interval", "30s", "Time between passes.", low=0.1, high=3600)
@_seconds("--max-age", "2m", "Older metrics are not acted on.", low=1, high=300)
@option("--watch-namespace", type=object_name, multiple=True, metavar="NAME", help="Watch only these namespaces.")
@option("--restart", "enabled", is_flag=True, help="Evict leaking pods that ask for it, before their limit kills them.")
@option("--dry-run", is_flag=True, help="Decide on restarts and record that, but evict nothing.")
@_seconds("--min-leak-age", "30m", "How long a leak must have lasted for a restart.")
@_seconds("--horizon", "30m", "Restart when the limit is nearer than this.", low=1)
@_seconds("--cooldown", "30m", "Time between restarts in one job.", high=RETENTION_SECONDS)
@option("--max-per-job", type=_COUNT, default=3, metavar="N", help="Restarts in one job in 24 h.")
@option("--max-per-hour", type=click.IntRange(1, 30), default=5, metavar="N", help="Restarts in all jobs in an hour.")
@option("--breaker-jobs", type=_COUNT, default=10, metavar="N", help="Restart none while this many jobs are due.")
@option("--breaker-share", type=_SHARE, default=0.1, metavar="SHARE", help="They must also be this share of all jobs.")
@option("--name", type=object_name, default=CONTROLLER, metavar="NAME", help="The name of its Lease and ConfigMap.")
@option("--own-namespace", type=object_name, metavar="NAME", help="Their namespace, if not the pod's or the context's.")
@option("--kubeconfig", metavar="FILE", help="Outside a cluster, this or --context is needed.")
@option("--context", metavar="NAME", help="The kubeconfig's context.")
@option("--listen", type=options.address, default=f":{PORT}", metavar="HOST:PORT", help="Serve /metrics and /healthz.")
@options.tls_options("those")
@options.log_options
def controller(interval: float, watch_namespace: Sequence[str], name: str, **values: Any) -> int:
    """Label leaking pods, and restart those that ask for it.

    The Helm chart runs this. It reads the agents' metrics from Prometheus. Of several replicas, one acts.
    """
    values["enabled"] |= values["dry_run"]
    rules = RestartRules(**{field: values[field] for field in RestartRules._fields})
    fleet = FleetReader(open_prometheus(values, watch_namespace), rules.max_age)
    home = _connect(values["kubeconfig"], values["context"])
    home = home._replace(namespace=values["own_namespace"] or home.namespace)
    signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    options.start_logging(values["log_level"], values["log_format"])
    server = bind(values["listen"], find_tls(values["tls_cert"], values["tls_key"]))
    Controller(home, name, fleet, rules, watch_namespace).run(server, interval)
    return 0


def _connect(kubeconfig: str | None, context: str | None) -> KubeContext:
    """The cluster that the options name, or the pod's. As it evicts pods, it never just takes the current context."""
    try:
        return from_kubeconfig(kubeconfig, context, BACKOFF) if kubeconfig or context else from_pod(BACKOFF)
    except ApiError as error:
        advice = "" if kubeconfig or context else " Outside a cluster, give --context or --kubeconfig"
        raise click.UsageError(f"{error}{advice}") from None
