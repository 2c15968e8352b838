"""The options of `memslope status`, which is also `kubectl memslope`."""

from typing import Any

import click

from memslope.cli import options
from memslope.cli.options import option
from memslope.cli.sidecar_options import object_name
from memslope.console import Console
from memslope.kube.api import ApiError, KubeApi, from_kubeconfig
from memslope.kube.attach.messages import HTML, JSON
from memslope.kube.attach.plugin import PodAttachment
from memslope.kube.pods import Json
from memslope.kube.sidecar_history import fetch_findings
from memslope.kube.status import find_pod, print_status
from memslope.reports import phrases
from memslope.reports.files import check_report_path, is_html, save_report, write_report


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
# These two have no variable: one that was set for another command must not change what this one does.
@click.option("--attach", is_flag=True, help="Look inside the running POD, through an ephemeral container.")
@click.option("--report", metavar="FILE", help="Save POD's report, from its sidecar or --attach, as .html or .json.")
@options.duration_option
@option("--container", "-c", metavar="NAME", help="With --attach: by default, the one that leaks or trains.")
@option("--image", metavar="IMAGE", help="With --attach: memslope's image. By default, the one that runs here.")
@click.argument("pod", type=_pod_name, required=False)
def status(pod: str | None, namespace: str | None, all_namespaces: bool, report: str | None, **values: Any) -> int:
    """List the jobs that leak or have died of memory, or show one POD's findings.

    It reads what the controller has written on pods, and says so if no controller is at work.
    --attach and --report need no controller.
    """
    if pod and all_namespaces:
        raise click.UsageError("a pod cannot be found by its name in all namespaces. Give --namespace")
    _check_pod_options(pod, report, attach=values["attach"])
    as_json = values["output"] == "json"
    try:
        api, default_namespace = from_kubeconfig(values["kubeconfig"], values["context"], retry_delays=(0.5,))
        namespace = None if all_namespaces else namespace or default_namespace
        if pod and values["attach"]:
            attachment = PodAttachment(api, find_pod(api, namespace, pod), values["container"], values["image"])
            return _attach(attachment, values["duration"], report, as_json=as_json)
        if pod and report:
            return _save_sidecar_report(api, find_pod(api, namespace, pod), report)
        print_status(api, namespace, pod, as_json=as_json)
    except ApiError as error:
        raise click.UsageError(str(error)) from None
    return 0


def _check_pod_options(pod: str | None, report: str | None, *, attach: bool) -> None:
    if not pod and (attach or report):
        raise click.UsageError(f"{'--attach' if attach else '--report'} needs a POD")
    for name in "duration", "container", "image":
        source = click.get_current_context().get_parameter_source(name)
        if not attach and source is click.core.ParameterSource.COMMANDLINE:
            raise click.UsageError(f"--{name} needs --attach")
    if report:
        check_report_path(report)


def _attach(attachment: PodAttachment, duration: float, report: str | None, *, as_json: bool) -> int:
    saved_as = report and (HTML if is_html(report) else JSON)
    result = attachment.run(duration, [name for name in (saved_as, as_json and JSON) if name])
    saved = not (report and saved_as) or save_report(report, result.reports[saved_as], Console())
    lines = [(line, None) for line in result.reports[JSON].splitlines()] if as_json else result.summary
    Console(1, strict=True).write(list(lines))
    return 0 if saved else click.UsageError.exit_code


def _save_sidecar_report(api: KubeApi, pod: Json, report: str) -> int:
    findings, name = fetch_findings(api, pod), "{namespace}/{name}".format_map(pod["metadata"])
    if not write_report(report, [(name, findings)], Console()):
        return click.UsageError.exit_code
    Console().print_line(f"wrote {report}. Verdict: {phrases.headline(findings)}.")
    return 0
