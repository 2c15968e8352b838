"""Looks up when a new pod's job reaches its deadline. The sidecar cannot, as it has no access to the API server."""

import logging
import time

from memslope.kube.api import ApiError, KubeApi
from memslope.kube.deadlines import deadline_at_admission, job_of
from memslope.kube.pods import Json
from memslope.logs import internal_errors

_API_TIMEOUT = 0.5
_PAUSE_SECONDS = 10.0

log = logging.getLogger(__name__)


class JobLookup:
    """Asks once for each pod, since a job that was suspended and resumed in between has a new deadline."""

    def __init__(self, api: KubeApi) -> None:
        self._api, self._paused_until = api, 0.0

    def end_time(self, metadata: Json, namespace: str) -> float | None:
        """The deadline of the pod's job as a Unix time, or None if that is unknown. It never raises."""
        with internal_errors.caught(log, "A job's deadline is unknown"):
            reference = job_of(metadata, namespace)
            if not reference or time.monotonic() < self._paused_until:
                return None
            try:
                job = self._api.find(reference.path, timeout=_API_TIMEOUT)
            except ApiError as error:
                # So that a slow API server delays one pod, and not each.
                if error.is_transient:
                    self._paused_until = time.monotonic() + _PAUSE_SECONDS
                log.warning(
                    "a sidecar goes without its job's deadline, as %s cannot be read: %s", reference.path, error
                )
                return None
            return deadline_at_admission(job, time.time()) if job and reference.names(job) else None
        return None
