"""The options of `memslope controller`."""

import errno
import json
import re
import signal
import ssl
from collections.abc import Callable, Sequence
from typing import Any

import click

from memslope.cli import options
from memslope.cli.options import Command, duration, option
from memslope.cli.serving import bind, find_tls
from memslope.cli.sidecar_options import object_name
from memslope.encoding import find_encoding
from memslope.kube.api import BACKOFF, ApiError, KubeContext, from_kubeconfig, from_pod
from memslope.kube.controller.fleet import FleetReader
from memslope.kube.controller.ledger import RETENTION_SECONDS
from memslope.kube.controller.policy import RestartRules
from memslope.kube.controller.reconciler import Controller
from memslope.kube.names import CONTROLLER, PORT
from memslope.signals import STOP_SIGNALS
from memslope.units import DAY
from memslope.web.query_api import QueryApi, QueryError, StrictPrometheus, any_of, basic_auth

_MAX_SECRET_BYTES = 65536
_COUNT, _SHARE = click.IntRange(1), click.FloatRange(0, 1)


def _matcher(text: str) -> str:
    if not (match := re.fullmatch(r"([A-Za-z_]\w*)=(.*)", text, re.ASCII)):
        raise ValueError(f"{text!r} is not LABEL=VALUE")
    return f"{match[1]}={json.dumps(match[2], ensure_ascii=False)}"


def _header(text: str) -> str:
    if not re.fullmatch(r"[!-9;-~]+", text):
        raise ValueError(f"{text!r} cannot be part of an HTTP header")
    return text


def open_prometheus(values: dict[str, Any], namespaces: Sequence[str] = ()) -> StrictPrometheus:
    """A client made from the options' values. Its queries see only these namespaces, if any are given."""
    token, user, password = (values[f"prometheus_{name}"] for name in ("token_file", "username", "password_file"))
    ca_file, tenant = values["prometheus_ca_file"], values["prometheus_tenant"]
    if bool(user) != bool(password):
        raise click.UsageError("--prometheus-username and --prometheus-password-file go together")
    if token and user:
        raise click.UsageError("give Prometheus a token or a password, not both")

    def headers() -> dict[str, str]:
        sent = {values["prometheus_tenant_header"]: tenant} if tenant else {}
        if token:
            sent["Authorization"] = f"Bearer {_read_secret(token).strip()}"
        elif user:
            sent["Authorization"] = basic_auth(user, _read_secret(password))
        return sent

    try:
        headers()
        tls = ssl.create_default_context(cafile=ca_file) if ca_file else None
        matchers = [*values["prometheus_label"], *([any_of("namespace", namespaces)] if namespaces else [])]
        return StrictPrometheus(QueryApi(values["prometheus_url"], headers, timeout=20, tls=tls), matchers)
    except ssl.SSLError:
        raise click.UsageError(f"{ca_file} holds no certificate in PEM form") from None
    except OSError as error:
        raise click.UsageError(f"cannot read {error.filename or ca_file}: {error.strerror}") from None
    except QueryError as error:
        raise click.UsageError(f"--prometheus-url: {error}") from None


def _read_secret(path: str) -> str:
    with open(path, "rb") as file:
        raw = file.read(_MAX_SECRET_BYTES + 1)
    if len(raw) > _MAX_SECRET_BYTES:
        raise OSError(errno.EFBIG, "it is larger than 64 KiB", path)
    if not (text := raw.decode(find_encoding(raw), "replace").strip("\r\n")):
        raise OSError(errno.ENODATA, "it is empty", path)
    return text


def _seconds(flag: str, default: str, text: str, low: float = 0, high: float = 7 * DAY) -> Callable[[Command], Command]:
    return option(flag, type=duration(low, high), default=default, metavar="DURATION", help=text)


@click.command()
@option("--prometheus-url", required=True, metavar="URL", help="Prometheus, Thanos or Mimir, without /api/v1.")
@option("--prometheus-token-file", metavar="FILE", help="A bearer token. It is read again for each query.")
@option("--prometheus-username", metavar="NAME", help="The user name for basic authentication.")
@option("--prometheus-password-file", metavar="FILE", help="The password of --prometheus-username.")
@option("--prometheus-ca-file", metavar="FILE", help="The CA certificates to trust, in place of the system's.")
@option("--prometheus-tenant", type=_header, metavar="ID", help="The tenant to query.")
@option("--prometheus-tenant-header", type=_header, default="X-Scope-OrgID", metavar="NAME", help="Its header.")
@option("--prometheus-label", type=_matcher, multiple=True, metavar="LABEL=VALUE", help="Read only such series.")
@_seconds("--interval", "30s", "Time between passes.", low=0.1, high=3600)
@_seconds("--max-age", "2m", "Older metrics are not acted on.", low=1, high=300)
@option("--watch-namespace", type=object_name, multiple=True, metavar="NAME", help="Watch only these namespaces.")
@options.owner_label_option
@option("--restart", "enabled", is_flag=True, help="Evict leaking pods that ask for it, before their limit kills them.")
@option("--dry-run", is_flag=True, help="Decide on restarts and record that, but evict nothing.")
@_seconds("--min-leak-age", "30m", "How long a leak must have lasted for a restart.")
@_seconds("--horizon", "30m", "Restart when a trusted forecast puts the limit nearer than this.", low=1)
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
    options.start_logging(values["log_level"], values["log_format"])
    values["enabled"] |= values["dry_run"]
    rules = RestartRules(**{field: values[field] for field in RestartRules._fields})
    fleet = FleetReader(open_prometheus(values, watch_namespace), rules.max_age)
    home = _connect(values["kubeconfig"], values["context"])
    home = home._replace(namespace=values["own_namespace"] or home.namespace)
    signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    server = bind(values["listen"], find_tls(values["tls_cert"], values["tls_key"]))
    Controller(home, name, fleet, rules, watch_namespace, values["owner_label"]).run(server, interval)
    return 0


def _connect(kubeconfig: str | None, context: str | None) -> KubeContext:
    """The cluster that the options name, or the pod's. As it evicts pods, it never just takes the current context."""
    try:
        return from_kubeconfig(kubeconfig, context, BACKOFF) if kubeconfig or context else from_pod(BACKOFF)
    except ApiError as error:
        advice = "" if kubeconfig or context else " Outside a cluster, give --context or --kubeconfig"
        raise click.UsageError(f"{error}{advice}") from None
