"""The options of `memslope agent`, in its three modes: plain, as a sidecar, and on a node."""

import json
import logging
import signal
import sys
from functools import partial
from typing import Any

import click

from memslope.agent.daemon import JobFiles, run_agent
from memslope.agent.routes import serve_on
from memslope.agent.settings import Settings
from memslope.cli import options
from memslope.cli.serving import bind, find_tls
from memslope.cli.watch_options import (
    RESERVED_LABELS,
    check_is_not_report,
    find_target,
    open_recording,
    take_settings,
    watch_options,
)
from memslope.kube.names import PORT, GpuAccess
from memslope.kube.sidecar.annotations import mounted_options
from memslope.kube.sidecar.daemon import ignore_job_signals, run_sidecar, stand_by
from memslope.kube.sidecar.platform import PodFacts
from memslope.kube.tuning import Tunable
from memslope.kube.workloads import Workload
from memslope.logs import internal_errors
from memslope.signals import STOP_SIGNALS
from memslope.web.server import Address

_WORKLOAD_LABELS = ("workload", "workload_kind")

log = logging.getLogger(__name__)


class _AgentCommand(click.Command):
    """A command that does not exit on a bad option if it is a sidecar, as that would keep its job from starting."""

    def make_context(self, info_name: str | None, args: list[str], *further: Any, **extra: Any) -> click.Context:
        if not any(argument.partition("=")[0] == "--sidecar" for argument in args):
            return super().make_context(info_name, args, *further, **extra)
        ignore_job_signals()
        try:
            return super().make_context(info_name, list(args), *further, **extra)
        except click.UsageError as error:
            extra["resilient_parsing"] = True
            valid = super().make_context(info_name, args, *further, **extra).params
            options.start_logging("info", "json" if valid.get("log_format") == "json" else "text")
            stand_by(error.format_message())
            sys.exit(0)


def _owner(text: str) -> Workload:
    kind, _, name = text.partition("/")
    if not kind or not name:
        raise ValueError(f"{text!r} is not KIND/NAME")
    return Workload(kind, name)


@click.command(cls=_AgentCommand)
@watch_options(interval="5s", listen=f":{PORT}")
@options.pid_option
@options.report_option
@options.tls_options("the routes")
@options.option("--state", metavar="DIRECTORY", help="Keep history here, and go on with it after a restart.")
@options.option("--termination-log", metavar="FILE", help="Keep the last findings in this file.")
@options.option("--node", is_flag=True, help="Watch the pods of a Kubernetes node, from its PID namespace.")
@options.option("--node-name", metavar="NAME", help="With --node: the node's name.")
@options.option("--gpu-pods", type=bool, default=True, help="With --node: watch the pods that ask for GPUs.")
@options.option("--pod-selector", metavar="SELECTOR", help="With --node: also watch the pods with these labels.")
@options.owner_label_option
@options.option("--sidecar", metavar="DIRECTORY", help="Run as an injected sidecar, with this downward API volume.")
@options.log_options
@options.option("--container", metavar="NAME", hidden=True)
@options.option("--owner", type=_owner, hidden=True)
@options.option("--gpu-access", type=GpuAccess, default=GpuAccess.NONE.value, hidden=True)
@options.option("--expect-probe", is_flag=True, hidden=True)
@options.option("--active-deadline", type=click.IntRange(1), hidden=True)
@options.option("--shared-limit", type=click.IntRange(1), hidden=True)
@options.option("--without-annotations", hidden=True)
@options.option("--host-pid", is_flag=True, hidden=True)
@options.option("--host-network", is_flag=True, hidden=True)
def agent(log_level: str, log_format: str, **values: Any) -> int:
    """Watch running processes and serve their metrics.

    It watches every process in its PID namespace but its own, and runs until it gets SIGTERM or SIGINT. It prints
    a summary when those processes have ended, or else when it stops.
    """
    signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    options.start_logging(log_level, log_format)
    try:
        if sum(bool(values[mode]) for mode in ("pid", "node", "sidecar")) > 1:
            raise click.UsageError("--pid, --node and --sidecar exclude each other")
        if values["node"]:
            _on_node(values)
        elif values["sidecar"]:
            _as_sidecar(values)
        else:
            return _plain(values)
    except Exception as error:
        if not values["sidecar"]:
            raise
        if not isinstance(error, click.ClickException | OSError):
            internal_errors.report(log, "The sidecar failed", error)
        stand_by(error.format_message() if isinstance(error, click.ClickException) else str(error))
    return 0


def _plain(values: dict[str, Any]) -> int:
    _check_report(values)
    settings, target = take_settings(values), find_target(values["pid"])
    server = bind(values["listen"], find_tls(values["tls_cert"], values["tls_key"]))
    saved = run_agent(target, settings, _job_files(values, settings), partial(serve_on, server))
    return 0 if saved else click.UsageError.exit_code


def _as_sidecar(values: dict[str, Any]) -> None:
    ignore_job_signals()
    try:
        _check_report(values)
    except click.UsageError as error:
        log.error("%s. The pod is watched without a report.", error.format_message())
        values = values | {"report": None}
    tunable = mounted_options(values["sidecar"], options.TUNABLE)
    settings = take_settings(values | _unannotated(values["without_annotations"], tunable), _WORKLOAD_LABELS)
    # The history for a summary takes memory from the pod's quota, so it is kept only for --report.
    settings = settings._replace(will_finish=bool(values["report"]))
    values = values | {"downward_api_dir": values["sidecar"]}
    facts = PodFacts(**{name: values[name] for name in PodFacts._fields})
    tls = find_tls(values["tls_cert"], values["tls_key"], may_come_later=True)
    run_sidecar(facts, settings, tunable, partial(_job_files, values), Address(*values["listen"]), tls)


def _unannotated(replaced: str | None, tunable: Tunable) -> dict[str, Any]:
    """The values that options would have without the annotations that the injector has copied into their variables.

    `replaced` is a JSON object with the chart's text for each such option, or null if the chart has none.
    """
    defaults = {parameter.name: parameter.default for parameter in agent.params}
    found = {}
    try:
        for option, text in json.loads(replaced or "{}").items():
            if option in tunable:
                name = option.replace("-", "_")
                stated = text or defaults[name]
                found[name] = tunable[option](stated) if isinstance(stated, str) else None
    except (ValueError, AttributeError) as error:
        log.warning("an annotation that is removed may stay in effect, as the chart's value is unusable: %s", error)
    return found


def _check_report(values: dict[str, Any]) -> None:
    if not (report := values["report"]):
        return
    from memslope.reports.files import check_report_path  # A sidecar without --report need not load it.

    check_is_not_report("--record", values["record"], report)
    check_is_not_report("--termination-log", values["termination_log"], report)
    try:
        check_report_path(report)
    except OSError as error:
        # A usage error goes through the log, which may be in JSON.
        raise click.UsageError(str(error)) from None


def _job_files(values: dict[str, Any], settings: Settings) -> JobFiles:
    recording = open_recording(values["record"], settings, may_fail=True)
    return JobFiles(recording, values["state"], values["termination_log"], values["report"])


def _on_node(values: dict[str, Any]) -> None:
    # The Kubernetes client takes 24 MiB, which the other modes need not spend.
    from memslope.kube.api import ApiError, KubeApi
    from memslope.kube.node.daemon import run_node_agent
    from memslope.kube.node.monitor import NodeOptions

    find_target(None)
    pod_labels, owner_labels = (*_WORKLOAD_LABELS, "namespace", "pod", "action"), values["owner_label"]
    for name, _ in owner_labels:
        if name in (*pod_labels, *RESERVED_LABELS):
            raise click.UsageError(f"--owner-label {name}: memslope sets that label itself. Give NAME={name}")
    settings = take_settings(values, (*pod_labels, *(name for name, _ in owner_labels)))
    coverage = values["node_name"], values["gpu_pods"], values["pod_selector"]
    node = NodeOptions(*coverage, values["state"], options.TUNABLE, owner_labels)
    if not node.node:
        raise click.UsageError("--node needs --node-name")
    if not node.gpu_pods and not node.selector:
        raise click.UsageError("no pod would be watched. Give --pod-selector, or leave --gpu-pods on")
    if values["record"] or values["termination_log"]:
        raise click.UsageError("--record and --termination-log are for one job, and do not go with --node")
    if values["report"]:
        raise click.UsageError("--report is for one job, and does not go with --node")
    try:
        api = KubeApi.in_cluster()
    except ApiError as error:
        raise click.UsageError(f"--node needs the Kubernetes API, but {error}") from None
    server = bind(values["listen"], find_tls(values["tls_cert"], values["tls_key"]))
    run_node_agent(api, node, settings, server)
