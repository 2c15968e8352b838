"""The deadlines of the jobs that own a node's pods, which a thread looks up so that no sample waits for them."""

import logging
import threading
import time
from collections.abc import Mapping

from memslope.kube.api import ApiError, KubeApi
from memslope.kube.deadlines import JobRef, active_seconds, deadline_of
from memslope.logs import internal_errors

_API_TIMEOUT = 5.0
# Seconds until a job is read again: as its deadline may be changed, after a failure, and until its clock runs.
_REFRESH, _RETRY, _STARTING = 300.0, 60.0, 5.0

log = logging.getLogger(__name__)


class JobDeadlines:
    """Keeps a deadline for each pod and not each job, since the new pods of a resumed job have a new one."""

    def __init__(self, api: KubeApi) -> None:
        self._api, self._changed = api, threading.Event()
        self._jobs: Mapping[str, JobRef] = {}
        self._due: dict[str, float] = {}
        self._failing = False
        self.end_times: Mapping[str, float | None] = {}  # By pod UID. It is replaced, and outlasts an outage.
        threading.Thread(target=self._run, name="memslope-jobs", daemon=True).start()

    def follow(self, jobs: Mapping[str, JobRef]) -> None:
        """Name the jobs to look up from now on, by the UIDs of their pods."""
        if jobs != self._jobs:
            self._jobs = jobs
            self._changed.set()

    def _run(self) -> None:
        while True:
            self._changed.wait(min(self._due.values()) - time.monotonic() if self._due else None)
            self._changed.clear()
            jobs = self._jobs
            self._due = {uid: self._due.get(uid, 0.0) for uid in jobs}
            self.end_times = {uid: end for uid, end in self.end_times.items() if uid in jobs}
            for uid, reference in jobs.items():
                if self._due[uid] <= time.monotonic():
                    wait = _RETRY
                    with internal_errors.caught(log, "A job's deadline is unknown"):
                        wait = self._look_up(uid, reference)
                    self._due[uid] = time.monotonic() + wait

    def _look_up(self, pod_uid: str, reference: JobRef) -> float:
        """Read one pod's job. Returns the seconds until that is due again."""
        try:
            job = self._api.find(reference.path, timeout=_API_TIMEOUT)
        except ApiError as error:
            level, self._failing = logging.DEBUG if self._failing else logging.WARNING, True
            log.log(level, "a job's deadline is unknown, as %s cannot be read: %s", reference.path, error)
            return _RETRY
        self._failing, job = False, job if job and reference.names(job) else None
        end = deadline_of(job) if job else None
        self.end_times = {**self.end_times, pod_uid: end}
        return _STARTING if job and not end and active_seconds(job["spec"]) else _REFRESH
