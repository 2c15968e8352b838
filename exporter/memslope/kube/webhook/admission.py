"""Answers one AdmissionReview, after checking the pod against its cluster. Whatever goes wrong, the pod is admitted."""

import base64
import json
import logging
import re
from collections.abc import Sequence
from enum import StrEnum
from typing import Any, NamedTuple

from memslope.kube.injection.options import JobDeadline
from memslope.kube.injection.patch import Injection, MalformedPodError, inject
from memslope.kube.injection.sidecar import SidecarSettings
from memslope.kube.names import INJECT_LABEL, SYSTEM_PREFIXES, env_var_for
from memslope.kube.pods import Json, dig, find_sidecar
from memslope.kube.webhook import kueue, left_out
from memslope.kube.webhook.constraints import NamespaceChecker, NamespaceConstraints
from memslope.kube.webhook.jobs import JobLookup
from memslope.kube.webhook.quota.check import NewPod, QuotaCheck
from memslope.kube.webhook.quota.refusals import Refusals
from memslope.kube.webhook.runtime_class import RuntimeClassCheck
from memslope.logs import internal_errors
from memslope.text import printable

_MAX_WARNING_LENGTH = 256
_UID = re.compile(rb'"request"\s*:\s*\{\s*"uid"\s*:\s*"([\w-]{1,64})"')

log = logging.getLogger(__name__)


class Lookups(NamedTuple):
    """The parts of admission that ask the API server. An injector outside a cluster has none."""

    namespaces: NamespaceChecker | None = None
    jobs: JobLookup | None = None
    quotas: QuotaCheck | None = None
    refusals: Refusals | None = None
    runtime_classes: RuntimeClassCheck | None = None


class AdmissionOutcome(StrEnum):
    """What became of a pod. The values are the `outcome` label of memslope_injector_admissions_total."""

    INJECTED = "injected"
    UNCHANGED = "unchanged"  # It did not ask for the sidecar, or already has it.
    LEFT_OUT = "left-out"  # It asked for the sidecar, and cannot have it.
    ERROR = "error"


class Admission(NamedTuple):
    """The result of one review."""

    outcome: AdmissionOutcome
    response: bytes  # The AdmissionReview for the API server.


def review(body: bytes, settings: SidecarSettings, lookups: Lookups | None, *, namespace_opted_in: bool) -> Admission:
    """Admit the pod in the AdmissionReview `body`, with the sidecar if it opted in and can have it."""
    uid, subject = "", "a request"
    try:
        request = json.loads(body)["request"]
        uid, pod, namespace = str(request["uid"]), dig(request, "object"), request.get("namespace") or ""
        metadata, dry_run = dig(pod, "metadata"), " (dry run)" if request.get("dryRun") else ""
        subject = f"{namespace}/{metadata.get('name') or metadata.get('generateName')}{dry_run}"[:320]
        is_new_pod = request.get("operation") == "CREATE" and dig(request, "kind").get("kind") == "Pod"
        opted_in = namespace_opted_in or INJECT_LABEL in dig(metadata, "labels")
        is_eligible = is_new_pod and opted_in and not namespace.startswith(SYSTEM_PREFIXES)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        return admit_after_error(body, f"cannot be read: {type(error).__name__}: {error}", uid, subject)
    try:
        injection = (
            _decide(pod, namespace, settings, lookups or Lookups(), bool(dry_run)) if is_eligible else Injection()
        )
        patch = [addition.operation() for addition in injection.patch]
        if injection.skip_reason:
            patch += left_out.withdraw(pod) + left_out.mark(pod, injection.skip_code or "other", injection.skip_reason)
        elif is_eligible:
            patch += left_out.unmark(pod)
    except MalformedPodError as error:
        return admit_after_error(body, f"cannot be read: {error}", uid, subject)
    except Exception as error:
        internal_errors.report(log, f"{subject} is admitted without a sidecar", error)
        return admit_after_error(body, f"met an internal error: {type(error).__name__}", uid, subject)
    if injection.skip_reason:
        # Without a patch it is marked already, and was counted then.
        outcome = AdmissionOutcome.LEFT_OUT if patch else AdmissionOutcome.UNCHANGED
        return _admit_without_sidecar(outcome, uid, subject, injection.skip_reason, patch)
    outcome = AdmissionOutcome.INJECTED if injection.patch else AdmissionOutcome.UNCHANGED
    level = logging.INFO if injection.patch else logging.DEBUG
    log.log(level, "%s: %s", subject, "; ".join([outcome, *injection.warnings]))
    return Admission(outcome, _encode(uid, patch, injection.warnings))


def _decide(pod: Json, namespace: str, settings: SidecarSettings, lookups: Lookups, is_dry_run: bool) -> Injection:
    """The injection for a new pod that opted in. A left-out label on it counts for nothing, as it may be a copy's."""
    constraints = lookups.namespaces.constraints(namespace) if lookups.namespaces else NamespaceConstraints()
    settings = settings._replace(resources=settings.resources.for_agent(settings.variables))
    injection = inject(pod, settings, constraints.limit_ranges)
    if lookups.refusals and constraints.quotas and not is_dry_run:
        lookups.refusals.note_admission(namespace, pod, constraints.quotas)
    # A patch that only repairs an existing sidecar goes through in any namespace.
    if sidecar := find_sidecar(pod["spec"]):
        # At a reinvocation, later webhooks may have made the pod too large for its job to fit with sidecars.
        if lookups.quotas and constraints.quotas and _is_from_webhook(sidecar):
            new = NewPod(namespace, pod, (), settings.resources, constraints, is_dry_run)
            if reason := lookups.quotas.skip_reason(new):
                return injection._replace(skip_reason=reason, skip_code="quota")
        return injection
    if not injection.patch:
        return injection
    if constraints.skip:
        return constraints.skip

    settings, warnings = _fit_runtime_class(pod, injection, kueue.fit_settings(pod, settings), lookups.runtime_classes)
    injection = inject(pod, settings, constraints.limit_ranges)
    if injection.skip_reason:
        return injection
    added = _added_containers(injection)
    if reason := kueue.skip_reason(pod, added):
        return Injection(skip_reason=reason, skip_code="kueue")
    new = NewPod(namespace, pod, added, settings.resources, constraints, is_dry_run)
    if lookups.quotas and constraints.quotas and (reason := lookups.quotas.skip_reason(new)):
        return Injection(skip_reason=reason, skip_code="quota")
    # Only now, so that a pod that gets no sidecar waits for no lookup.
    if lookups.jobs and (end_time := lookups.jobs.end_time(dig(pod, "metadata"), namespace)):
        injection = inject(pod, settings, constraints.limit_ranges, JobDeadline(end_time=end_time))
    return injection._replace(warnings=(*injection.warnings, *warnings))


def _is_from_webhook(sidecar: Json) -> bool:
    """Whether the webhook gave it to a job's pod. `memslope inject` sees a template, and cannot name its owner."""
    return any(entry.get("name") == env_var_for("owner") for entry in sidecar.get("env") or ())


def _fit_runtime_class(
    pod: Json, injection: Injection, settings: SidecarSettings, check: RuntimeClassCheck | None
) -> tuple[SidecarSettings, list[str]]:
    """The settings without their RuntimeClass and a warning, if the injection names it and should not."""
    name = next((addition.value for addition in injection.patch if addition.path == ("spec", "runtimeClassName")), None)
    if not name:
        return settings, []
    if not check:
        return settings, [f"RuntimeClass {name} must exist. Without --own-pod, that cannot be checked"]
    if not (problem := check.problem(name, pod["spec"])):
        return settings, []
    warning = f"the sidecar may not see the pod's GPUs. RuntimeClass {name} is not used, as {problem}"
    return settings._replace(runtime_class=None), [warning]


def _added_containers(injection: Injection) -> list[Json]:
    """The init containers that a patch adds, as a whole list or one by one."""
    added: list[Json] = []
    for addition in injection.patch:
        if addition.path == ("spec", "initContainers"):
            added += addition.value
        elif addition.path[:-1] == ("spec", "initContainers"):
            added.append(addition.value)
    return added


def admit_after_error(body: bytes, problem: str, uid: str = "", subject: str = "a request") -> Admission:
    """Admit a pod as it is. `body` may be only the start of the request, and `problem` continues "the request"."""
    # The API server accepts no response without the request's UID, which it writes first.
    if not uid and (found := _UID.search(body)):
        uid = found[1].decode()
    return _admit_without_sidecar(AdmissionOutcome.ERROR, uid, subject, f"the request {problem}")


def _admit_without_sidecar(
    outcome: AdmissionOutcome, uid: str, subject: str, reason: str, patch: Sequence[left_out.Operation] = ()
) -> Admission:
    log.warning("%s: no sidecar, as %s", subject, reason)
    return Admission(outcome, _encode(uid, patch, [f"no sidecar, as {reason}"]))


def _encode(uid: str, patch: Sequence[left_out.Operation], warnings: Sequence[str]) -> bytes:
    response: dict[str, Any] = {"uid": uid, "allowed": True}
    if patch:
        response |= {"patchType": "JSONPatch", "patch": base64.b64encode(json.dumps(patch).encode()).decode()}
    if warnings:
        response["warnings"] = [printable(f"memslope: {text}"[:_MAX_WARNING_LENGTH]) for text in warnings]
    return json.dumps({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}).encode()
