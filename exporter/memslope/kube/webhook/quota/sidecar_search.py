"""Finds out cheaply whether a namespace has any sidecar. Without one, its waiting jobs are not memslope's concern."""

import logging
import time
from collections.abc import Mapping, Sequence

from memslope.kube.api import ApiError, KubeApi, core_path
from memslope.kube.names import SIDECAR_LABEL
from memslope.kube.pods import dig, find_sidecar
from memslope.kube.webhook.quota.blocked import API_TIMEOUT, MAX_READS, known_workload
from memslope.kube.webhook.quota.job_size import read_job
from memslope.kube.webhook.quota.refusals import Owner, Refusal
from memslope.kube.webhook.quota.usage import Usage
from memslope.logs import internal_errors

_RELIST_SECONDS = 30.0
_CHARGED_SIDECARS = {"labelSelector": SIDECAR_LABEL, "fieldSelector": "status.phase!=Succeeded,status.phase!=Failed"}

log = logging.getLogger(__name__)


class SidecarSearch:
    """Looks in one namespace's refusals, its pods and the manifests of its refused jobs."""

    def __init__(self, api: KubeApi, namespace: str) -> None:
        self._api, self._namespace = api, namespace
        self._in_pods, self._next_list = False, 0.0
        # What each job's pod was refused when its manifest was read, and whether that had a sidecar.
        self._manifests: dict[Owner, tuple[Mapping[str, Usage], bool]] = {}

    def finds_any(self, refusals: Sequence[Refusal]) -> bool:
        """Raises ApiError."""
        if any(refusal.sidecar for refusal in refusals):
            return True
        if (now := time.monotonic()) >= self._next_list:
            self._in_pods = bool(self._api.list_metadata(core_path("pods", self._namespace), _CHARGED_SIDECARS))
            self._next_list = now + _RELIST_SECONDS
        return self._in_pods or self._in_manifests(refusals)

    def _in_manifests(self, refusals: Sequence[Refusal]) -> bool:
        """Only its object shows that `memslope inject` wrote a job without pods. It is read again if it asks anew."""
        requested = {refusal.owner: refusal.requested for refusal in refusals if known_workload(refusal.owner)}
        self._manifests = {owner: read for owner, read in self._manifests.items() if read[0] == requested.get(owner)}
        if not any(has_one for _, has_one in self._manifests.values()):
            for owner in [owner for owner in requested if owner not in self._manifests][:MAX_READS]:
                self._manifests[owner] = requested[owner], self._has_sidecar(owner)
        return any(has_one for _, has_one in self._manifests.values())

    def _has_sidecar(self, owner: Owner) -> bool:
        try:
            workload = known_workload(owner)
            job = read_job(self._api, self._namespace, workload, API_TIMEOUT) if workload else None
            return bool(job and any(find_sidecar(dig(role.template, "spec")) for role in job.roles))
        except ApiError:
            raise
        except Exception as error:  # One job that cannot be understood must not hide the others.
            internal_errors.report(log, f"Cannot tell whether {owner.name} has a sidecar", error)
            return False
