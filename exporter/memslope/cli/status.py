"""`memslope status`, which is also `kubectl memslope`."""

import json
import time

import click

from memslope.cli.options import option
from memslope.cli.sidecar_options import object_name
from memslope.console import Console
from memslope.kube.api import Api, ApiError
from memslope.kube.controller.objects import pods_path, read_pod
from memslope.kube.kubeconfig import from_kubeconfig
from memslope.kube.status import views
from memslope.kube.status.survey import find_oversight, leaking_jobs, mark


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
def status(
    pod: str | None,
    namespace: str | None,
    all_namespaces: bool,
    context: str | None,
    kubeconfig: str | None,
    output: str,
) -> int:
    """List leaking jobs, the soonest to die first, or show one POD's finding.

    It reads what the controller has written on pods, and says so if no controller is at work.
    """
    if pod and all_namespaces:
        raise click.UsageError("a pod cannot be found by its name in all namespaces. Give --namespace")
    try:
        api, usual = from_kubeconfig(kubeconfig, context, waits=(0.5,))
        _show(api, None if all_namespaces else namespace or usual, pod, as_json=output == "json")
    except ApiError as error:
        raise click.UsageError(str(error)) from None
    return 0


def _show(api: Api, namespace: str | None, pod: str | None, *, as_json: bool) -> None:
    now = time.time()
    # A list, so that one right is enough.
    named = api.get(pods_path(namespace), {"fieldSelector": f"metadata.name={pod}"})["items"] if pod else [None]
    if not named:
        raise click.UsageError(f"there is no pod {pod} in namespace {namespace}")
    found = named[0]
    jobs = [[mark(read_pod(found))]] if found else leaking_jobs(api, namespace)
    oversight = find_oversight(api, namespace, now)
    if as_json:
        lines = json.dumps(views.document(jobs, oversight, now), indent=2).splitlines()
    elif found:
        lines = views.page(jobs[0][0], found, now)
    else:
        lines = views.table(jobs, now, with_namespace=namespace is None) if jobs else []
    Console(1, strict=True).write([(line, None) for line in lines])
    if not jobs and not as_json:
        Console().say(f"no job is marked as leaking in {f'namespace {namespace}' if namespace else 'any namespace'}.")
    if oversight.message:
        Console().say(f"{oversight.message}.", "yellow")
