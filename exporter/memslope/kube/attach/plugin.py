"""The plugin's side: adds the ephemeral container with the user's own rights, and relays what it prints.

Everything here raises ApiError.
"""

import time
from collections.abc import Sequence
from http import HTTPStatus

from memslope.console import Console
from memslope.kube.api import ApiError, KubeApi, core_path
from memslope.kube.attach.image import find_image
from memslope.kube.attach.messages import Result
from memslope.kube.attach.spec import Rights, build_container, first_rights
from memslope.kube.controller.annotations import from_annotations
from memslope.kube.injection.patch import choose_container
from memslope.kube.names import PROBE_ANNOTATION
from memslope.kube.pods import Json, container_status, dig, long_running_containers

_MAX_TRIES = 3  # As the pod says, as the job's real user, and with SYS_PTRACE.
_START_SECONDS, _END_SECONDS = 300.0, 120.0  # The first includes pulling the image.
_POLLS, _MIN_POLL_SECONDS = 120, 1.0
_STARTING = ("ContainerCreating", "PodInitializing", None)
_GIVE_IMAGE = "Name a memslope image that the pod can pull with --image."
_NEXT_RUN = f'give the job\'s next run the annotation {PROBE_ANNOTATION}: "true"'


class PodAttachment:
    """One `kubectl memslope POD --attach`."""

    def __init__(self, api: KubeApi, pod: Json, container: str | None, image: str | None) -> None:
        """Check the pod, and choose the container to watch and the image. That changes nothing."""
        self._api, self._pod, self._console = api, pod, Console()
        self._namespace, self._name = pod["metadata"]["namespace"], pod["metadata"]["name"]
        self._path = core_path("pods", self._namespace, self._name)
        self._watched = _choose_watched(pod, container)
        if "running" not in dig(container_status(pod, self._watched["name"]), "state"):
            raise ApiError(f"container {self._watched['name']} of pod {self._name} is not running")
        if not (found := {"image": image} if image else find_image(api, pod)):
            raise ApiError(f"the pod has no sidecar, and you cannot see which image memslope runs here. {_GIVE_IMAGE}")
        self._image = found

    def run(self, duration: float, formats: Sequence[str]) -> Result:
        """The findings. Only the node knows some of the rights that it takes, so it may need another container."""
        rights, tried, reason = first_rights(self._pod, self._watched), list[Rights](), "its container is privileged"
        while rights not in tried and len(tried) < _MAX_TRIES:
            tried.append(rights)
            container = build_container(self._pod, self._watched, self._image, rights, duration, formats)
            self._add(container, reason if rights.ptrace else None)
            result = self._follow(container["name"], duration)
            if not result.refusal:
                if not result.summary or not result.reports.keys() >= set(formats):
                    raise ApiError(f"the result of container {container['name']} is incomplete")
                return result
            reason = result.refusal
            if result.needs_user:
                uid, gid = result.needs_user
                rights = Rights((uid, gid)) if Rights((uid, gid)) not in tried else Rights(ptrace=True)
            elif result.needs_ptrace:
                rights = Rights(ptrace=True)
        raise ApiError(reason)

    def _add(self, container: Json, why_ptrace: str | None) -> None:
        user = container["securityContext"].get("runAsUser")
        rights = "with SYS_PTRACE" if why_ptrace else "with the job's own rights" if user is None else f"as user {user}"
        order = [{"name": each["name"]} for each in (*self._pod["spec"].get("ephemeralContainers", ()), container)]
        spec = {"ephemeralContainers": [container], "$setElementOrder/ephemeralContainers": order}
        # The UID keeps a new pod of the same name from getting it.
        patch = {"metadata": {"uid": self._pod["metadata"]["uid"]}, "spec": spec}
        try:
            self._pod = self._api.with_retry_delays(()).merge(f"{self._path}/ephemeralcontainers", patch)
        except ApiError as error:
            raise self._explain(error, why_ptrace) from None
        self._console.print_line(f"added the ephemeral container {container['name']} ({container['image']}), {rights}.")

    def _explain(self, error: ApiError, why_ptrace: str | None) -> ApiError:
        """The API has no field that tells Pod Security's refusal from RBAC's, so the text must."""
        if error.status != HTTPStatus.FORBIDDEN:
            return error
        if "violates PodSecurity" in str(error) and why_ptrace:
            return ApiError(
                f"Pod Security in namespace {self._namespace} refuses SYS_PTRACE, which this job takes "
                f"({why_ptrace.rstrip('.')[:160]}). Have an administrator allow it, or {_NEXT_RUN}"
            )
        if "pods/ephemeralcontainers" in str(error):
            return ApiError(
                f"you may not add ephemeral containers in namespace {self._namespace}. That takes the right to patch "
                f"pods/ephemeralcontainers, as `kubectl debug` does. Ask an administrator for it, or {_NEXT_RUN}"
            )
        return ApiError(f"the cluster refuses the ephemeral container: {error}")

    def _follow(self, container: str, duration: float) -> Result:
        """Relay the container's log up to its result."""
        try:
            self._wait_for_start(container)
            give_up, relayed = time.monotonic() + duration + _END_SECONDS, 0
            while time.monotonic() < give_up:
                ended = self._state(container).get("terminated")
                lines = self._api.get_text(f"{self._path}/log", {"container": container}).split("\n")[:-1]
                if result := self._relay(lines[relayed:]):
                    return result
                if ended:
                    raise _ended_early(container, ended, lines)
                relayed = len(lines)
                time.sleep(max(_MIN_POLL_SECONDS, duration / _POLLS) if relayed > 1 else _MIN_POLL_SECONDS)
        except KeyboardInterrupt:
            logs = f"kubectl logs -n {self._namespace} {self._name} -c {container}"
            self._console.print_line(f"the container ends by itself. Its findings will be in: {logs}")
            raise
        raise ApiError(f"container {container} has given no result in time")

    def _relay(self, lines: list[str]) -> Result | None:
        for line in lines:
            try:
                if result := Result.parse(line):
                    return result
            except ValueError as error:
                raise ApiError(f"cannot read the container's result: {error}. Use the plugin of its release") from None
            self._console.write([(line, None)])
        return None

    def _wait_for_start(self, container: str) -> None:
        give_up = time.monotonic() + _START_SECONDS
        while not (state := self._state(container)).keys() & {"running", "terminated"}:
            waiting = dig(state, "waiting")
            if waiting.get("reason") not in _STARTING:
                advice = f" {_GIVE_IMAGE}" if "Image" in waiting["reason"] else ""
                raise ApiError(f"{container} cannot start ({waiting['reason']}).{advice} {waiting.get('message', '')}")
            if time.monotonic() > give_up:
                raise ApiError(f"container {container} has not started. `kubectl describe pod` may say why")
            time.sleep(_MIN_POLL_SECONDS / 2)

    def _state(self, container: str) -> Json:
        pod = self._api.find(self._path)
        if not pod or pod["metadata"]["uid"] != self._pod["metadata"]["uid"]:
            raise ApiError(f"pod {self._name} has been deleted")
        state = dig(container_status(pod, container), "state")
        if dig(pod, "status").get("phase") in ("Succeeded", "Failed") and "terminated" not in state:
            raise ApiError(f"pod {self._name} has ended")
        return state


def _choose_watched(pod: Json, named: str | None) -> Json:
    """The container that is named, or else the one that is known to leak, or else the likeliest trainer."""
    spec, annotations = pod["spec"], dig(pod, "metadata", "annotations")
    containers = {container["name"]: container for container in long_running_containers(spec)}
    if named and named not in containers:
        raise ApiError(f"the pod has no container {named}, only {', '.join(containers)}")
    leak = from_annotations(annotations)
    return containers.get(named or (leak and leak.memory.container)) or choose_container(spec, annotations)[0]


def _ended_early(container: str, ended: Json, lines: list[str]) -> ApiError:
    if any("No such command" in line for line in lines):
        return ApiError(f"that image is of a memslope without `attach`. {_GIVE_IMAGE}")
    how = ended.get("message") or f"{ended.get('reason')}, with status {ended.get('exitCode')}"
    return ApiError(f"container {container} ended without a result ({how}), as it does if the job ends first")
