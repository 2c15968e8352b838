"""The options of `memslope status`, which is also `kubectl memslope`."""

import click

from memslope.cli.options import option
from memslope.cli.sidecar_options import object_name
from memslope.kube.api import ApiError, from_kubeconfig
from memslope.kube.status import print_status


def _pod_name(text: str) -> str:
    kind, _, name = text.rpartition("/")
    if kind.lower() not in ("", "po", "pod", "pods"):
        raise ValueError(f"{text!r} is not a pod. The table names each job's worst pod")
    return object_name(name)


@click.command()
@option("--namespace", "-n", type=object_name, metavar="NAME", help="By default, the context's.")
@option("--all-namespaces", "-A", is_flag=True, help="The jobs of every namespace.")
@option("--context", metavar="NAME", help="The kubeconfig's context.")
@option("--kubeconfig", metavar="FILE", help="In place of $KUBECONFIG or ~/.kube/config.")
@option("--output", "-o", type=click.Choice(["table", "json"]), default="table", help="The format.")
@click.argument("pod", type=_pod_name, required=False)
def status(pod: str | None, namespace: str | None, all_namespaces: bool, output: str, **cluster: str | None) -> int:
    """List leaking jobs, the soonest to die first, or show one POD's finding.

    It reads what the controller has written on pods, and says so if no controller is at work.
    """
    if pod and all_namespaces:
        raise click.UsageError("a pod cannot be found by its name in all namespaces. Give --namespace")
    try:
        api, default_namespace = from_kubeconfig(cluster["kubeconfig"], cluster["context"], retry_delays=(0.5,))
        print_status(api, None if all_namespaces else namespace or default_namespace, pod, as_json=output == "json")
    except ApiError as error:
        raise click.UsageError(str(error)) from None
    return 0
