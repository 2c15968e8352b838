"""Answers one AdmissionReview. Whatever goes wrong, the pod is admitted."""

import base64
import json
import logging
import re
from enum import StrEnum
from typing import Any, NamedTuple

from memslope.kube.injection.patch import Injection, MalformedPodError, inject
from memslope.kube.injection.settings import SidecarSettings
from memslope.kube.names import INJECT_LABEL, SYSTEM_PREFIXES
from memslope.kube.pods import Json, dig, find_sidecar
from memslope.kube.webhook.namespaces import NamespaceChecker, NamespaceConstraints
from memslope.logs import internal_errors
from memslope.text import printable

_MAX_WARNING_LENGTH = 256
_UID = re.compile(rb'"request"\s*:\s*\{\s*"uid"\s*:\s*"([\w-]{1,64})"')

log = logging.getLogger(__name__)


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


def review(
    body: bytes, settings: SidecarSettings, namespaces: NamespaceChecker | None, *, namespace_opted_in: bool
) -> Admission:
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
        constraints = namespaces.constraints(namespace) if namespaces and is_eligible else NamespaceConstraints()
        injection = _inject(pod, settings, constraints) if is_eligible else Injection()
    except MalformedPodError as error:
        return admit_after_error(body, f"cannot be read: {error}", uid, subject)
    except Exception as error:
        internal_errors.report(log, f"{subject} is admitted without a sidecar", error)
        return admit_after_error(body, f"met an internal error: {type(error).__name__}", uid, subject)
    if injection.skip_reason:
        return _admit_without_sidecar(AdmissionOutcome.LEFT_OUT, uid, subject, injection.skip_reason)
    outcome = AdmissionOutcome.INJECTED if injection.patch else AdmissionOutcome.UNCHANGED
    level = logging.INFO if injection.patch else logging.DEBUG
    log.log(level, "%s: %s", subject, "; ".join([outcome, *injection.warnings]))
    return Admission(outcome, _encode(uid, injection))


def admit_after_error(body: bytes, problem: str, uid: str = "", subject: str = "a request") -> Admission:
    """Admit a pod as it is. `body` may be only the start of the request, and `problem` continues "the request"."""
    # The API server accepts no response without the request's UID, which it writes first.
    if not uid and (found := _UID.search(body)):
        uid = found[1].decode()
    return _admit_without_sidecar(AdmissionOutcome.ERROR, uid, subject, f"the request {problem}")


def _inject(pod: Json, settings: SidecarSettings, constraints: NamespaceConstraints) -> Injection:
    injection = inject(pod, settings, constraints.limit_ranges)
    # A patch that only repairs an existing sidecar goes through in any namespace.
    if constraints.skip_reason and injection.patch and not find_sidecar(pod["spec"]):
        return Injection(skip_reason=constraints.skip_reason)
    return injection


def _admit_without_sidecar(outcome: AdmissionOutcome, uid: str, subject: str, reason: str) -> Admission:
    log.warning("%s: no sidecar, as %s", subject, reason)
    return Admission(outcome, _encode(uid, Injection(warnings=(f"no sidecar, as {reason}",))))


def _encode(uid: str, injection: Injection) -> bytes:
    response: dict[str, Any] = {"uid": uid, "allowed": True}
    if injection.patch:
        patch = json.dumps([addition.operation() for addition in injection.patch]).encode()
        response |= {"patchType": "JSONPatch", "patch": base64.b64encode(patch).decode()}
    if injection.warnings:
        response["warnings"] = [printable(f"memslope: {text}"[:_MAX_WARNING_LENGTH]) for text in injection.warnings]
    return json.dumps({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}).encode()
