"""`memslope injector`."""

import signal
from typing import Any

import click

from memslope.cli import options
from memslope.cli.serving import STOP_SIGNALS, bind, find_tls
from memslope.cli.sidecar_options import object_name, sidecar_options, sidecar_settings
from memslope.console import BackgroundConsole, Console
from memslope.kube.api import Api, ApiError
from memslope.kube.injection.settings import SidecarSettings
from memslope.kube.webhook.admission import Admission
from memslope.kube.webhook.census import Census
from memslope.kube.webhook.certificate import ManagedCertificate
from memslope.kube.webhook.cluster import Namespaces, running_image
from memslope.kube.webhook.routes import LIMITS, InjectorRoutes

_DRAIN_SECONDS = 5.0


@click.command()
@options.option("--listen", type=options.address, default=":9443", metavar="HOST:PORT", help="The webhook's port.")
@options.tls_options("the webhook")
@options.option(
    "--manage-certificate",
    type=object_name,
    metavar="NAME",
    help="In place of --tls-cert: keep a certificate for the Service, Secret and webhook configuration of this name.",
)
@options.option(
    "--own-pod", metavar="NAMESPACE/NAME", help="Inject the image that this pod runs, and check namespaces."
)
@options.option(
    "--count-missed-in",
    metavar="SELECTOR",
    help="With --own-pod: export the opted-in pods that run without the sidecar, in namespaces with these labels.",
)
@options.option("--status-listen", type=options.address, metavar="HOST:PORT", help="Serve /metrics and probes here.")
@options.option("--status-tls-cert", metavar="FILE", help="Serve those over TLS.")
@options.option("--status-tls-key", metavar="FILE", help="The key of --status-tls-cert.")
@sidecar_options()
def injector(
    listen: tuple[str, int],
    status_listen: tuple[str, int] | None,
    manage_certificate: str | None,
    own_pod: str | None,
    **values: Any,
) -> int:
    """Serve the admission webhook that injects the sidecar.

    The Helm chart runs this. It admits every pod, with the sidecar or without.
    """
    settings = sidecar_settings(values)
    signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    console = BackgroundConsole()
    tls = find_tls(values["tls_cert"], values["tls_key"])
    admission, api = Admission(settings), None
    if own_pod:
        namespace, _, name = own_pod.partition("/")
        api, admission = _look_at_cluster(namespace, name, settings, console)
        if manage_certificate and not tls:
            managed = ManagedCertificate(api, namespace, manage_certificate, console.say)
            managed.start()
            tls = managed.context
    if not tls:
        raise click.UsageError("it needs --tls-cert and --tls-key, or --manage-certificate and --own-pod")
    routes = InjectorRoutes(admission, lambda: tls() is not None, console.say)
    if api and values["count_missed_in"]:
        census = Census(api, values["count_missed_in"], console.say)
        routes.registry.register(census)
        census.start()
    server = bind(listen, tls, LIMITS)
    if status_listen:
        status = bind(status_listen, find_tls(values["status_tls_cert"], values["status_tls_key"]))
        status.start(routes.status)
        console.say(f"serving {status.url}/metrics")
    server.start(routes.webhook)
    console.say(f"injecting {admission.settings.image} at {server.url}/inject")
    signal.sigwait(STOP_SIGNALS)
    if own_pod:
        # The Service sends requests for a moment more, and a pod that gets no answer goes without its sidecar.
        signal.sigtimedwait(STOP_SIGNALS, _DRAIN_SECONDS)
    console.close(1.0)
    return 0


def _look_at_cluster(namespace: str, pod: str, settings: SidecarSettings, console: Console) -> tuple[Api, Admission]:
    try:
        api = Api.in_cluster()
        image = running_image(api, namespace, pod)
    except ApiError as error:
        raise click.UsageError(f"cannot read the pod {namespace}/{pod}: {error}") from None
    if image != settings.image:
        console.say(f"this pod runs {image}, which is injected in place of {settings.image}")
    return api, Admission(settings._replace(image=image), Namespaces(api, namespace, settings.pull_secrets).conditions)
