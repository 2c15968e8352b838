"""Answers one AdmissionReview, after checking the pod's namespace. Whatever goes wrong, the pod is admitted."""

import base64
import json
import logging
import re
import time
from collections.abc import Sequence
from enum import StrEnum
from typing import Any, NamedTuple

from memslope.kube.api import ApiError, KubeApi, core_path
from memslope.kube.injection.options import JobDeadline
from memslope.kube.injection.patch import Injection, MalformedPodError, inject
from memslope.kube.injection.sidecar import SidecarSettings
from memslope.kube.names import INJECT_LABEL, SYSTEM_PREFIXES
from memslope.kube.pods import Json, dig, find_sidecar
from memslope.kube.webhook.jobs import JobLookup
from memslope.logs import internal_errors
from memslope.text import printable

_API_TIMEOUT = 1.5  # The API server waits only a few seconds for the whole admission.
_CACHE_SECONDS = 2.0  # The pods of a job come together, and one lookup serves them all.
_MAX_WARNING_LENGTH = 256
_UID = re.compile(rb'"request"\s*:\s*\{\s*"uid"\s*:\s*"([\w-]{1,64})"')

log = logging.getLogger(__name__)


class NamespaceConstraints(NamedTuple):
    """What one namespace demands of the sidecar."""

    limit_ranges: Sequence[Json] = ()  # The entries of all its LimitRanges.
    skip_reason: str | None = None  # Why none of its pods can have the sidecar now.


class NamespaceChecker:
    """Looks up a namespace's LimitRanges, and whether it has a Secret to pull the sidecar's image with."""

    def __init__(self, api: KubeApi, own_namespace: str, pull_secrets: Sequence[str]) -> None:
        self._api, self._own_namespace, self._pull_secrets = api, own_namespace, pull_secrets
        self._cache: dict[str, tuple[float, NamespaceConstraints]] = {}

    def constraints(self, namespace: str) -> NamespaceConstraints:
        expiry, cached = self._cache.get(namespace, (0.0, NamespaceConstraints()))
        if time.monotonic() < expiry:
            return cached
        try:
            listed = self._api.get(core_path("limitranges", namespace), timeout=_API_TIMEOUT)["items"] or ()
            has_one = any(self._has_secret(namespace, name) for name in self._pull_secrets)
            # The injector runs the same image, so a Secret that its own namespace lacks too is not needed.
            needed = (name for name in self._pull_secrets if self._has_secret(self._own_namespace, name))
            if not has_one and (missing := list(needed)):
                reason = f"namespace {namespace} lacks the image's pull secret {' or '.join(missing)}"
                return NamespaceConstraints(skip_reason=reason)
        except ApiError as error:
            reason = f"its namespace's limits and pull secrets cannot be checked: {error}"
            return NamespaceConstraints(skip_reason=reason)
        found = NamespaceConstraints([entry for item in listed for entry in item["spec"]["limits"] or ()])
        now = time.monotonic()
        # Replaced and not changed, because other threads read it.
        unexpired = {name: (expiry, cached) for name, (expiry, cached) in self._cache.items() if now < expiry}
        self._cache = unexpired | {namespace: (now + _CACHE_SECONDS, found)}
        return found

    def _has_secret(self, namespace: str, name: str) -> bool:
        return self._api.find(core_path("secrets", namespace, name), timeout=_API_TIMEOUT) is not None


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
    body: bytes,
    settings: SidecarSettings,
    namespaces: NamespaceChecker | None,
    jobs: JobLookup | None = None,
    *,
    namespace_opted_in: bool,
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
        injection = inject(pod, settings, constraints.limit_ranges) if is_eligible else Injection()
        # A patch that only repairs an existing sidecar goes through in any namespace.
        if injection.patch and not find_sidecar(pod["spec"]):
            if constraints.skip_reason:
                injection = Injection(skip_reason=constraints.skip_reason)
            # Only now, so that a pod that gets no sidecar waits for no lookup.
            elif jobs and (end_time := jobs.end_time(metadata, namespace)):
                injection = inject(pod, settings, constraints.limit_ranges, JobDeadline(end_time=end_time))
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
