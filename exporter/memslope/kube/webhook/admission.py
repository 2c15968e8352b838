"""The answer to one AdmissionReview. Whatever goes wrong, the pod is admitted."""

import base64
import json
import re
from collections.abc import Callable
from enum import StrEnum
from typing import Any, NamedTuple

from memslope.kube.injection.patch import Injection, inject
from memslope.kube.injection.settings import SidecarSettings
from memslope.kube.names import INJECT_LABEL, SYSTEM_PREFIXES
from memslope.kube.pods import Json, dig, find_sidecar
from memslope.kube.webhook.cluster import Conditions
from memslope.text import printable

_WARNING_LENGTH = 256
_UID = re.compile(rb'"request"\s*:\s*\{\s*"uid"\s*:\s*"([\w-]{1,64})"')


class Outcome(StrEnum):
    INJECTED = "injected"
    UNCHANGED = "unchanged"
    """It did not ask for the sidecar, or has it."""
    LEFT_OUT = "left-out"
    """It asked, and cannot have it."""
    ERROR = "error"


class Decision(NamedTuple):
    outcome: Outcome
    answer: dict[str, Any]
    remark: str = ""
    """For the log."""


class Admission(NamedTuple):
    settings: SidecarSettings
    conditions: Callable[[str], Conditions] = lambda namespace: Conditions()

    def decide(self, body: bytes, *, namespace_opted_in: bool) -> Decision:
        uid = name = ""
        try:
            request = json.loads(body)["request"]
            uid = str(request["uid"])
            metadata = dig(request, "object", "metadata")
            name = f"{request.get('namespace')}/{metadata.get('name') or metadata.get('generateName')}"
            name += " (dry run)" * bool(request.get("dryRun"))
            injection = self._inject(request, namespace_opted_in=namespace_opted_in)
        except Exception as error:
            return admit_unread(body, f"cannot be read: {type(error).__name__}: {error}", uid, name)
        if injection.obstacle:
            remark = f"no sidecar, as {injection.obstacle}"
            return Decision(Outcome.LEFT_OUT, _answer(uid, Injection(warnings=(remark,))), _logged(name, remark))
        if not injection.patch:
            return Decision(Outcome.UNCHANGED, _answer(uid, injection))
        remark = "; ".join(["injected", *injection.warnings])
        return Decision(Outcome.INJECTED, _answer(uid, injection), _logged(name, remark))

    def _inject(self, request: Json, *, namespace_opted_in: bool) -> Injection:
        pod, namespace = request.get("object") or {}, request.get("namespace") or ""
        is_new_pod = request.get("operation") == "CREATE" and dig(request, "kind").get("kind") == "Pod"
        opted_in = namespace_opted_in or INJECT_LABEL in dig(pod, "metadata", "labels")
        if not is_new_pod or not opted_in or namespace.startswith(SYSTEM_PREFIXES):
            return Injection()
        ranges, obstacle = self.conditions(namespace)
        injection = inject(pod, self.settings, ranges)
        adds_sidecar = injection.patch and not find_sidecar(pod["spec"])
        return Injection(obstacle=obstacle) if obstacle and adds_sidecar else injection


def admit_unread(body: bytes, trouble: str, uid: str = "", name: str = "") -> Decision:
    """The API server takes no answer without the request's UID, which it writes first."""
    if not uid and (found := _UID.search(body)):
        uid = found[1].decode()
    remark = f"no sidecar, as the request {trouble}"
    return Decision(Outcome.ERROR, _answer(uid, Injection(warnings=(remark,))), _logged(name, remark))


def _answer(uid: str, injection: Injection) -> dict[str, Any]:
    response: dict[str, Any] = {"uid": uid, "allowed": True}
    if injection.patch:
        patch = json.dumps([addition.operation() for addition in injection.patch]).encode()
        response |= {"patchType": "JSONPatch", "patch": base64.b64encode(patch).decode()}
    if injection.warnings:
        response["warnings"] = [printable(f"memslope: {text}"[:_WARNING_LENGTH]) for text in injection.warnings]
    return {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}


def _logged(name: str, remark: str) -> str:
    return f"{name[:320] or 'a request'}: {remark[:1000]}"
