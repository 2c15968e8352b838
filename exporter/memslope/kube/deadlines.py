"""When `activeDeadlineSeconds` ends a pod or its job. In doubt an answer is late, as an early one could hide a page."""

from datetime import datetime
from typing import NamedTuple
from urllib.parse import quote

from memslope.kube.pods import Json, dig
from memslope.kube.workloads import KUBEFLOW_FRAMEWORKS, controlling_reference
from memslope.units import DAY

# Not MPIJob's v2beta1: its deadline is that of its launcher's Job, which may start long after the workers.
KUBEFLOW_API = "kubeflow.org/v1"
JOB_KINDS = (("batch/v1", "Job"), *((KUBEFLOW_API, f"{framework}Job") for framework in KUBEFLOW_FRAMEWORKS))
_MAX_SECONDS = 365 * DAY  # A longer deadline stands for none, and its end might not fit in a date.
RESUME_SECONDS = 60  # A resumed Job's clock starts once its first pods are made: up to 500, at 20 a second.


class JobRef(NamedTuple):
    """The Job or Kubeflow job that owns a pod."""

    path: str  # In the API.
    uid: str

    def names(self, job: Json) -> bool:
        """Whether this is that job, and not a later one of the same name."""
        return bool(job["metadata"]["uid"] == self.uid)


def job_of(metadata: Json, namespace: str) -> JobRef | None:
    """The pod's owner, if its kind can have a deadline. The pods of a CronJob or a JobSet are owned by a Job."""
    owner = controlling_reference(metadata)
    if not owner or (owner.get("apiVersion"), owner["kind"]) not in JOB_KINDS:
        return None
    steps = "namespaces", namespace, f"{owner['kind'].lower()}s", owner["name"]
    return JobRef(f"/apis/{owner['apiVersion']}/" + "/".join(quote(step, safe="") for step in steps), owner["uid"])


def active_seconds(spec: Json) -> int | None:
    """The activeDeadlineSeconds in the spec of a pod, a Job or a Kubeflow job."""
    seconds = spec.get("activeDeadlineSeconds") or dig(spec, "runPolicy").get("activeDeadlineSeconds")
    is_number = isinstance(seconds, int) and not isinstance(seconds, bool)
    return int(seconds) if is_number and seconds and 0 < seconds <= _MAX_SECONDS else None


def deadline_of(found: Json) -> float | None:
    """The Unix time at which a pod or a job is ended. None if it has no deadline, or its clock does not run yet."""
    seconds, started = active_seconds(found["spec"]), dig(found, "status").get("startTime")
    if not seconds or not started or _is_suspended(found):
        return None
    return datetime.fromisoformat(started).timestamp() + seconds


def deadline_at_admission(job: Json, now: float) -> float | None:
    """The latest that a job's deadline can be, given that it is making a pod now.

    A job makes its first pods before it writes its start time. One that is resumed still shows its earlier start.
    """
    if not (seconds := active_seconds(job["spec"])):
        return None
    return deadline_of(job) or now + seconds + (RESUME_SECONDS if _is_suspended(job) else 0)


def earliest(*times: float | None) -> float | None:
    return min(filter(None, times), default=None)


def _is_suspended(job: Json) -> bool:
    """Whether a job is suspended, or its status has not yet caught up with its resumption."""
    conditions = dig(job, "status").get("conditions") or ()
    in_status = any(entry.get("type") == "Suspended" and entry.get("status") == "True" for entry in conditions)
    return bool(in_status or job["spec"].get("suspend") or dig(job, "spec", "runPolicy").get("suspend"))
