"""The options of `memslope injector`."""

import signal
from typing import Any

import click

from memslope.cli import options
from memslope.cli.options import option
from memslope.cli.serving import bind, find_tls
from memslope.cli.sidecar_options import object_name, sidecar_options, sidecar_settings
from memslope.kube.api import ApiError
from memslope.kube.webhook.injector import LIMITS, Injector
from memslope.signals import STOP_SIGNALS

_MANAGE = "In place of --tls-cert: keep a certificate for the Service, Secret and webhook configuration of this name."
_OWN_POD = "Inject the image that this pod runs, and check pods against quotas, LimitRanges and their jobs."
_COUNT = "With --own-pod: export the opted-in pods that run without the sidecar, in namespaces with these labels."


@click.command()
@option("--listen", type=options.address, default=":9443", metavar="HOST:PORT", help="The webhook's port.")
@options.tls_options("the webhook")
@option("--manage-certificate", type=object_name, metavar="NAME", help=_MANAGE)
@option("--own-pod", metavar="NAMESPACE/NAME", help=_OWN_POD)
@option("--count-missed-in", metavar="SELECTOR", help=_COUNT)
@option("--status-listen", type=options.address, metavar="HOST:PORT", help="Serve /metrics and probes here.")
@option("--status-tls-cert", metavar="FILE", help="Serve those over TLS.")
@option("--status-tls-key", metavar="FILE", help="The key of --status-tls-cert.")
@options.owner_label_option
@sidecar_options()
@options.log_options
def injector(own_pod: str | None, manage_certificate: str | None, count_missed_in: str | None, **values: Any) -> int:
    """Serve the admission webhook that injects the sidecar.

    The Helm chart runs this. It admits every pod, with the sidecar or without.
    """
    options.start_logging(values["log_level"], values["log_format"])
    settings = sidecar_settings(values)
    signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    daemon = Injector(settings, find_tls(values["tls_cert"], values["tls_key"]))
    if own_pod:
        try:
            daemon.join_cluster(own_pod, manage_certificate, count_missed_in, values["owner_label"])
        except ApiError as error:
            raise click.UsageError(f"cannot read the pod {own_pod}: {error}") from None
    if not daemon.tls:
        raise click.UsageError("it needs --tls-cert and --tls-key, or --manage-certificate and --own-pod")
    webhook, status = bind(values["listen"], daemon.tls, LIMITS), None
    if values["status_listen"]:
        status = bind(values["status_listen"], find_tls(values["status_tls_cert"], values["status_tls_key"]))
    daemon.run(webhook, status)
    return 0
