"""Reports the jobs that sidecars keep from making their pods, with an Event and a metric. It changes no job."""

import hashlib
import logging
import time
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from http import HTTPStatus
from typing import NamedTuple

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from memslope.kube.api import ApiError, KubeApi, core_path
from memslope.kube.names import INJECT_LABEL
from memslope.kube.pods import Json
from memslope.kube.webhook.constraints import list_limit_ranges, list_quotas
from memslope.kube.webhook.quota.blocked import API_TIMEOUT, MAX_READS, NamespaceUse, Shortfall, WaitingJob, waiting_job
from memslope.kube.webhook.quota.job_pods import list_pods
from memslope.kube.webhook.quota.refusals import EVENT_REASON, Owner, Refusal, Refusals
from memslope.kube.webhook.quota.sidecar_search import SidecarSearch
from memslope.kube.webhook.quota.usage import describe
from memslope.kube.workloads import OwnerLabels, Workload, owner_label_values
from memslope.logs import internal_errors

_EVENT_SECONDS = 600.0  # An Event is written again after this, so that it does not expire.
_RELIST_SECONDS = 60.0  # A namespace's pods are listed again when its quotas change, or after this.
_REST_FACTOR = 5  # A namespace is left alone for this many times as long as its last check took.
_MAX_SERIES = 1000

log = logging.getLogger(__name__)

_Key = tuple[Workload, str]  # A job, and a quota that blocks it.


class _Checked(NamedTuple):
    """The result of a namespace's last check."""

    use: NamespaceUse
    listed_at: float
    next_check: float
    waiting: dict[Owner, WaitingJob]  # The one that was read longest ago comes first.
    fitting: set[Workload]  # Those that would fit without sidecars.
    suspected: set[_Key]
    blocked: dict[_Key, WaitingJob]  # Those that were suspected in the check before too, as a status can lag.


class BlockedJobsReporter(Collector):
    """Checks the namespaces in which a quota has refused a pod. While there is none, it makes no request."""

    def __init__(self, api: KubeApi, refusals: Refusals, owner_labels: OwnerLabels = ()) -> None:
        self._api, self._refusals, self._owner_labels = api, refusals, owner_labels
        self._checked: dict[str, _Checked] = {}
        self._searches: dict[str, SidecarSearch] = {}
        self._written: dict[str, tuple[float, str]] = {}  # When each Event was written, and its message.

    def refresh(self) -> None:
        """Check again. Raises the last ApiError, after the other namespaces are checked."""
        checked, failure, now = {}, None, time.monotonic()
        self._written = {name: entry for name, entry in self._written.items() if now < entry[0] + _EVENT_SECONDS}
        refused = self._refusals.by_namespace()
        self._searches = {name: self._searches.get(name) or SidecarSearch(self._api, name) for name in refused}
        for namespace, refusals in refused.items():
            last = self._checked.get(namespace)
            try:
                if last and time.monotonic() < last.next_check:
                    checked[namespace] = last
                elif self._searches[namespace].finds_any(refusals):
                    checked[namespace] = self._check(namespace, refusals, last)
            except ApiError as error:
                failure = error
                if last:  # So that an alert is not resolved by a failed check.
                    checked[namespace] = last
        self._checked = checked
        if failure:
            raise failure

    def collect(self) -> Iterator[Metric]:
        text = "1 while a job cannot make its pods because sidecars take up a ResourceQuota."
        family = GaugeMetricFamily("memslope_injector_blocked_jobs", text)
        for namespace, checked in self._checked.items():
            for (workload, quota), job in checked.blocked.items():
                labels = {"pod_namespace": namespace, **dict(workload.labels()), "quota": quota}
                family.add_sample(family.name, dict(owner_label_values(job.labels, self._owner_labels)) | labels, 1)
        del family.samples[_MAX_SERIES:]
        yield family

    def _check(self, namespace: str, refusals: Sequence[Refusal], last: _Checked | None) -> _Checked:
        start, quotas = time.monotonic(), list_quotas(self._api, namespace, API_TIMEOUT)
        # A pod may have taken another's place and left the quotas as they were, so a new report needs a new list.
        is_settled = last and last.use.quotas == quotas and last.suspected <= last.blocked.keys()
        if last and is_settled and start < last.listed_at + _RELIST_SECONDS:
            use, listed_at = last.use, last.listed_at
        else:
            pods = list_pods(self._api, namespace, "", API_TIMEOUT) if quotas else []
            use, listed_at = NamespaceUse(quotas, list_limit_ranges(self._api, namespace, API_TIMEOUT), pods), start
        waiting = self._read_jobs(refusals, use, last)
        fitting = use.fitting_without_sidecars(waiting.values())
        suspected, blocked = set(), {}
        for job in fitting:
            for shortfall in use.shortfalls(job, fitting):
                suspected.add(key := (job.workload, shortfall.quota))
                if last and key in last.suspected:
                    blocked[key] = job
                    self._write_event(namespace, job, shortfall)
        end = time.monotonic()
        next_check = end + _REST_FACTOR * (end - start)
        return _Checked(use, listed_at, next_check, waiting, {job.workload for job in fitting}, suspected, blocked)

    def _read_jobs(
        self, refusals: Sequence[Refusal], use: NamespaceUse, last: _Checked | None
    ) -> dict[Owner, WaitingJob]:
        """The waiting jobs, of which MAX_READS are read now: those that may be reported, new ones, then the others."""
        by_owner = {refusal.owner: refusal for refusal in refusals}
        waiting = {owner: job for owner, job in last.waiting.items() if owner in by_owner} if last else {}
        urgent = [owner for owner, job in waiting.items() if last and job.workload in last.fitting][: MAX_READS // 2]
        unread = [owner for owner in by_owner if owner not in waiting]
        for owner in list(dict.fromkeys([*urgent, *unread, *waiting]))[:MAX_READS]:
            waiting.pop(owner, None)
            if use.quotas and (job := self._waiting_job(by_owner[owner], use)):
                waiting[owner] = job
            else:
                self._refusals.forget(by_owner[owner])
        return waiting

    def _waiting_job(self, refusal: Refusal, use: NamespaceUse) -> WaitingJob | None:
        try:
            return waiting_job(self._api, refusal, use)
        except ApiError:
            raise
        except Exception as error:  # One job that cannot be understood must not hide the others.
            internal_errors.report(log, f"Cannot tell whether sidecars block {refusal.owner.name}", error)
            return None

    def _write_event(self, namespace: str, job: WaitingJob, shortfall: Shortfall) -> None:
        # Both replicas choose the same name, so the API server keeps one.
        name = "memslope." + hashlib.sha256(f"{namespace} {job.subject} {shortfall.quota}".encode()).hexdigest()[:32]
        message, about = _message(job, shortfall), job.subject
        if name in self._written and self._written[name][1] == message:
            return
        log.warning("%s/%s: %s", namespace, about.name, message)
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        reference = {"apiVersion": about.api_version, "kind": about.kind, "name": about.name, "uid": about.uid}
        event = {
            "metadata": {"name": name, "namespace": namespace},
            "involvedObject": reference | {"namespace": namespace},
            "type": "Warning",
            "reason": EVENT_REASON,
            "message": message,
            "source": {"component": "memslope"},
            "reportingComponent": "memslope.io/injector",
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        try:
            self._create_or_update(event)
        except ApiError as error:
            log.warning("an Event in namespace %s cannot be recorded: %s", namespace, error)
            if error.is_transient:
                return
        self._written[name] = time.monotonic(), message

    def _create_or_update(self, event: Json) -> None:
        namespace, name = event["metadata"]["namespace"], event["metadata"]["name"]
        try:
            self._api.create(core_path("events", namespace), event)
        except ApiError as error:
            if error.status != HTTPStatus.CONFLICT:
                raise
            patch = {key: event[key] for key in ("message", "lastTimestamp")}
            self._api.merge(core_path("events", namespace, name), patch)


def _message(job: WaitingJob, shortfall: Shortfall) -> str:
    amount = describe(shortfall.sidecars)
    if job.created is None:
        pods, outcome = "its next pod", "that pod would fit. The job's size is unknown, so it may need more room"
    else:
        pods, outcome = "1 pod" if job.missing == 1 else f"{job.missing} pods", "it would fit"
    return (
        f"memslope's sidecars keep this job from making {pods}: they take {amount} of "
        f"ResourceQuota {shortfall.quota}, and without them {outcome}. Raise that quota by "
        f"{amount}, or recreate jobs in this namespace without the sidecar: with the pod label "
        f"{INJECT_LABEL}=false, from manifests that `memslope inject` has not changed."
    )
