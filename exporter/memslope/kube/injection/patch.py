"""From a pod, or a template of one, to the JSON patch that gives it the sidecar."""

import itertools
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from memslope.kube import names
from memslope.kube.injection import probe
from memslope.kube.injection.resources import NoRoomError, sidecar_resources
from memslope.kube.injection.security import is_forbidden_root, security_context
from memslope.kube.injection.settings import SidecarSettings
from memslope.kube.injection.sidecar import build_sidecar
from memslope.kube.names import variable_of
from memslope.kube.pods import Json, all_containers, dig, find_sidecar, lasting_containers, limit, may_use_gpus, request
from memslope.units import MIB

_DEFAULT_CONTAINER = "kubectl.kubernetes.io/default-container"
_APPARMOR = "container.apparmor.security.beta.kubernetes.io/"
_HELPER = re.compile(r"(^|-)(proxy|sidecar|exporter)$|^vault-agent$")
_TELLING_BYTES = 512 * MIB

Path = tuple[str | int, ...]
APPEND = "-"


class Addition(NamedTuple):
    path: Path
    """Its last step is a key, or APPEND."""
    value: Any

    def operation(self) -> dict[str, Any]:
        pointer = "".join("/" + str(step).replace("~", "~0").replace("/", "~1") for step in self.path)
        return {"op": "add", "path": pointer, "value": self.value}


class Injection(NamedTuple):
    patch: tuple[Addition, ...] = ()
    warnings: tuple[str, ...] = ()
    obstacle: str | None = None
    """Why a pod that did not opt out goes without the sidecar."""


class MalformedPodError(ValueError):
    pass


def inject(pod: Json, settings: SidecarSettings, ranges: Sequence[Json] = ()) -> Injection:
    """The caller has decided that the pod opted in. `ranges` are the entries of its namespace's LimitRanges.

    Raises MalformedPodError.
    """
    try:
        return _inject(pod, settings, ranges)
    except NoRoomError as error:
        return Injection(obstacle=str(error))
    except (AttributeError, LookupError, TypeError, ArithmeticError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else "a field has the wrong type"
        raise MalformedPodError(f"it is not a valid pod: {cause}") from None
    except ValueError as error:
        raise MalformedPodError(str(error)) from None


def _inject(pod: Json, settings: SidecarSettings, ranges: Sequence[Json]) -> Injection:
    spec, labels, annotations = pod["spec"], dig(pod, "metadata", "labels"), dig(pod, "metadata", "annotations")
    if labels.get(names.INJECT_LABEL, "true") not in ("true", True):
        return Injection()
    if find_sidecar(spec):
        return Injection(_repair(pod))
    port = _free_port(spec, settings.port)
    if obstacle := _obstacle(pod, settings, port):
        return Injection(obstacle=obstacle)
    watched, warnings = _watched_container(spec, annotations)
    tuning, complaints = _tuning(annotations, settings)
    sizes = sidecar_resources(spec, settings.resources, ranges)
    wants_probe = probe.is_wanted(annotations)
    sidecar = build_sidecar(
        pod, watched, port, sizes, tuning | {names.EXPECT_PROBE_VARIABLE: "1"} if wants_probe else tuning, settings
    )
    if taken := {v["name"] for v in spec.get("volumes") or ()} & {v["name"] for v in sidecar.volumes}:
        return Injection(obstacle=f"it already has a volume named {min(taken)}")

    marks = {names.PORT_ANNOTATION: str(port)} if spec.get("hostNetwork") else {}
    marks |= {names.SCHEME_ANNOTATION: "https"} if settings.tls_secret else {}
    if profile := annotations.get(_APPARMOR + watched["name"]):
        marks[_APPARMOR + names.SIDECAR] = profile
    present = {secret.get("name") for secret in spec.get("imagePullSecrets") or ()}
    probed, containers, volumes = Injection(), [sidecar.container], sidecar.volumes
    if wants_probe and (probed := _add_probe(spec, watched)).patch:
        containers, volumes = [probe.installer(sidecar.container), *containers], [*volumes, probe.VOLUME]
    patch = [
        *probed.patch,
        *_describe(pod, {"labels": {names.SIDECAR_LABEL: "true"}, "annotations": marks}),
        # Last, so that the pod's own init containers run as they did.
        *_append(spec, "initContainers", containers),
        *_append(spec, "volumes", volumes),
        *_append(spec, "imagePullSecrets", [{"name": name} for name in settings.pull_secrets if name not in present]),
    ]
    if not spec.get("hostPID") and not spec.get("shareProcessNamespace"):
        patch.append(Addition(("spec", "shareProcessNamespace"), True))
    if sidecar.gpu_access is names.GpuAccess.TOOLKIT and settings.runtime_class and not spec.get("runtimeClassName"):
        patch.append(Addition(("spec", "runtimeClassName"), settings.runtime_class))
    return Injection(tuple(patch), (*warnings, *complaints, *probed.warnings))


def _add_probe(spec: Json, watched: Json) -> Injection:
    path = probe.python_path(watched)
    if probe.NAME in {entry["name"] for entry in (*all_containers(spec), *(spec.get("volumes") or ()))}:
        path = f"no probe, as the name {probe.NAME} is taken"
    elif watched not in spec["containers"]:
        path = f"no probe, as {watched['name']} is an init container"
    if isinstance(path, str):
        return Injection(warnings=(path,))
    place = "spec", "containers", spec["containers"].index(watched)
    mount = _append(watched, "volumeMounts", [probe.MOUNT], place)
    return Injection((Addition((*place, "env", path.position, "value"), path.value), *mount))


def _repair(pod: Json) -> tuple[Addition, ...]:
    """A later webhook may leave the sidecar in a state that keeps the job from starting."""
    spec, patch = pod["spec"], []
    ours = names.SIDECAR_LABEL in dig(pod, "metadata", "labels")
    for position, container in enumerate(spec.get("initContainers") or ()):
        if ours and container["name"] == names.SIDECAR:
            # One that predates native sidecars drops this, and the job would wait for the agent's end.
            if not container.get("restartPolicy"):
                patch.append(Addition(("spec", "initContainers", position, "restartPolicy"), "Always"))
            if is_forbidden_root(spec, container):
                watched, _ = _watched_container(spec, dig(pod, "metadata", "annotations"))
                context = security_context(spec, watched, non_root=True)
                patch.append(Addition(("spec", "initContainers", position, "securityContext"), context))
    return tuple(patch)


def _obstacle(pod: Json, settings: SidecarSettings, port: int) -> str | None:
    spec = pod["spec"]
    if "windows" in (dig(spec, "os").get("name"), dig(spec, "nodeSelector").get("kubernetes.io/os")):
        return "it runs on Windows"
    if "kubernetes.io/config.mirror" in dig(pod, "metadata", "annotations"):
        return "it mirrors a static pod"
    if not spec["containers"]:
        return "it has no containers"
    # Its program may need to be PID 1, and whoever labelled the namespace did not look at this pod.
    unshared = spec.get("shareProcessNamespace") is False and not spec.get("hostPID")
    if unshared and names.INJECT_LABEL not in dig(pod, "metadata", "labels"):
        return f"it sets shareProcessNamespace to false. Label it {names.INJECT_LABEL}=true to override that"
    if spec.get("hostNetwork") and port != settings.port:
        return f"it uses port {settings.port} of the host's network"
    return None


def _free_port(spec: Json, wanted: int) -> int:
    """The sidecar starts first, and would take a port from the job."""
    taken = {port.get("containerPort") for container in all_containers(spec) for port in container.get("ports") or ()}
    return next(port for port in itertools.count(wanted) if port not in taken)


def _watched_container(spec: Json, annotations: Json) -> tuple[Json, list[str]]:
    """The one whose identity the sidecar takes. It watches the others too, as far as that identity can."""
    named, default = annotations.get(names.CONTAINER_ANNOTATION), annotations.get(_DEFAULT_CONTAINER)
    if chosen := next((container for container in lasting_containers(spec) if container["name"] == named), None):
        return chosen, []

    def likelihood(container: Json) -> tuple[object, ...]:
        name, size = container["name"], max(limit(container, "memory"), request(container, "memory"))
        # A trainer may well state no memory where a small helper beside it does.
        telling = sized or size >= _TELLING_BYTES
        return may_use_gpus(container), name == default, not _HELPER.search(name), size if telling else 0

    sized = all(request(container, "memory") for container in spec["containers"])
    chosen = max(spec["containers"], key=likelihood)
    ignored = f"{names.CONTAINER_ANNOTATION} names no container of this pod, so {chosen['name']} is watched"
    return chosen, [ignored] if named else []


def _tuning(annotations: Json, settings: SidecarSettings) -> tuple[dict[str, str], list[str]]:
    """A bad value is left out, since the agent could not start with it."""
    variables, complaints = {}, []
    for option, check in settings.tunable.items():
        if (value := annotations.get(names.PREFIX + option)) is not None:
            try:
                check(str(value))
            except ValueError as error:
                complaints.append(f"{names.PREFIX}{option} is ignored: {error}")
            else:
                variables[variable_of(option)] = str(value).replace("$", "$$")
    return variables, complaints


def _describe(pod: Json, additions: Mapping[str, dict[str, str]]) -> list[Addition]:
    additions = {kind: entries for kind, entries in additions.items() if entries}
    if pod.get("metadata") is None:
        return [Addition(("metadata",), additions)]
    patch = []
    for kind, entries in additions.items():
        if pod["metadata"].get(kind) is None:
            patch.append(Addition(("metadata", kind), entries))
        else:
            patch += [Addition(("metadata", kind, key), value) for key, value in entries.items()]
    return patch


def _append(spec: Json, key: str, entries: list[Any], place: Path = ("spec",)) -> list[Addition]:
    if spec.get(key) is None:
        return [Addition((*place, key), entries)] if entries else []
    return [Addition((*place, key, APPEND), entry) for entry in entries]
