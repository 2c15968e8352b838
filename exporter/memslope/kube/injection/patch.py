"""Decides whether a pod or a pod template can have the sidecar, and builds the JSON patch that adds it."""

import itertools
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from memslope.kube import names, pods
from memslope.kube.injection import pid_one, probe, runtime_class
from memslope.kube.injection.options import JobDeadline, option_variables
from memslope.kube.injection.resources import LimitRangeError, sidecar_resources
from memslope.kube.injection.sidecar import SidecarSettings, build_sidecar, is_forbidden_root, security_context
from memslope.kube.pods import Json, dig
from memslope.kube.tuning import read_tuning
from memslope.units import MIB

_DEFAULT_CONTAINER = "kubectl.kubernetes.io/default-container"
APPARMOR_PREFIX = "container.apparmor.security.beta.kubernetes.io/"
_HELPER_NAME = re.compile(r"(^|-)(proxy|sidecar|exporter)$|^vault-agent$")
_MIN_TRAINER_BYTES = 512 * MIB

JsonPath = tuple[str | int, ...]
APPEND = "-"


def json_pointer(path: JsonPath) -> str:
    return "".join("/" + str(step).replace("~", "~0").replace("/", "~1") for step in path)


class Addition(NamedTuple):
    """One `add` operation of a JSON patch."""

    path: JsonPath  # Its last step is a key, the position to insert at, or APPEND.
    value: Any

    def operation(self) -> dict[str, Any]:
        return {"op": "add", "path": json_pointer(self.path), "value": self.value}


class Injection(NamedTuple):
    """The changes to one pod, and what its owner should be told."""

    patch: tuple[Addition, ...] = ()
    warnings: tuple[str, ...] = ()
    skip_reason: str | None = None  # Why a pod that did not opt out goes without the sidecar.
    skip_code: str | None = None  # The same in a word or two, fit to be a label's value.


NO_DEADLINE = JobDeadline()


class MalformedPodError(ValueError):
    """The object is not a valid pod."""


def inject(
    pod: Json,
    settings: SidecarSettings,
    limit_ranges: Sequence[Json] = (),
    job: JobDeadline = NO_DEADLINE,
    *,
    command_is_final: bool = True,
    containers_are_final: bool = True,
) -> Injection:
    """The injection for a pod that opted in, given its namespace's LimitRange entries. Raises MalformedPodError.

    `command_is_final` is false for a template whose operator may build another command from the container's,
    and `containers_are_final` for one whose operator may add containers.
    """
    try:
        return _inject(pod, settings, limit_ranges, job, command_is_final, containers_are_final)
    except LimitRangeError as error:
        return _skip("limit-range", str(error))
    except (AttributeError, LookupError, TypeError, ArithmeticError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else "a field has the wrong type"
        raise MalformedPodError(f"it is not a valid pod: {cause}") from None
    except ValueError as error:
        raise MalformedPodError(str(error)) from None


def _inject(
    pod: Json,
    settings: SidecarSettings,
    limit_ranges: Sequence[Json],
    job: JobDeadline,
    command_is_final: bool,
    containers_are_final: bool,
) -> Injection:
    spec, labels, annotations = pod["spec"], dig(pod, "metadata", "labels"), dig(pod, "metadata", "annotations")
    if labels.get(names.INJECT_LABEL, "true") not in ("true", True):
        return Injection()
    if pods.find_sidecar(spec):
        withdrawal = _withdraw_runtime_class(pod)
        return withdrawal._replace(patch=(*_repair(pod), *withdrawal.patch))
    port = _free_port(spec, settings.port)
    if skipped := _skipped(pod, settings, port):
        return skipped
    watched, container_warnings = choose_container(spec, annotations)
    tuning = read_tuning(annotations, settings.tunable)
    variables = option_variables(spec, tuning, job, settings.variables)
    if wants_probe := annotations.get(names.PROBE_ANNOTATION) in ("true", True):
        variables[names.EXPECT_PROBE_VARIABLE] = "1"
    resources = sidecar_resources(spec, settings.resources.for_agent(settings.variables), limit_ranges)
    settings, gpu_warnings = _settle_runtime_class(spec, settings, containers_are_final)
    sidecar = build_sidecar(pod, watched, port, resources, variables, settings)
    if taken := {v["name"] for v in spec.get("volumes") or ()} & {v["name"] for v in sidecar.volumes}:
        return _skip("volume-name", f"it already has a volume named {min(taken)}")

    new_annotations = {names.PORT_ANNOTATION: str(port)} if spec.get("hostNetwork") else {}
    new_annotations |= {names.SCHEME_ANNOTATION: "https"} if settings.tls_secret else {}
    new_annotations |= {names.RUNTIME_CLASS_ANNOTATION: settings.runtime_class} if settings.runtime_class else {}
    if profile := annotations.get(APPARMOR_PREFIX + watched["name"]):
        new_annotations[APPARMOR_PREFIX + names.SIDECAR] = profile
    secrets = {secret.get("name") for secret in spec.get("imagePullSecrets") or ()}
    probe_injection, containers, volumes = Injection(), [sidecar.container], sidecar.volumes
    if wants_probe and (probe_injection := _add_probe(spec, watched, command_is_final)).patch:
        containers, volumes = [probe.installer(sidecar.container), *containers], [*volumes, probe.VOLUME]
    patch = [
        *probe_injection.patch,
        *add_metadata(pod, {"labels": {names.SIDECAR_LABEL: "true"}, "annotations": new_annotations}),
        # Last, so that the pod's own init containers run as they did.
        *_append(spec, "initContainers", containers),
        *_append(spec, "volumes", volumes),
        *_append(spec, "imagePullSecrets", [{"name": name} for name in settings.pull_secrets if name not in secrets]),
    ]
    if not spec.get("hostPID") and not spec.get("shareProcessNamespace"):
        patch.append(Addition(("spec", "shareProcessNamespace"), True))
    if settings.runtime_class:
        patch.append(Addition(("spec", "runtimeClassName"), settings.runtime_class))
    return Injection(tuple(patch), (*container_warnings, *tuning.warnings, *gpu_warnings, *probe_injection.warnings))


def _settle_runtime_class(
    spec: Json, settings: SidecarSettings, containers_are_final: bool
) -> tuple[SidecarSettings, list[str]]:
    """The settings for this pod, which have a RuntimeClass only if it is to be named, and warnings."""
    if not (settings.runtime_class and settings.use_toolkit and runtime_class.is_needed(spec)):
        return settings._replace(runtime_class=None), []
    if hazard := runtime_class.hazard(spec, containers_are_final=containers_are_final):
        warning = _left_to_node(settings.runtime_class, hazard)
        return settings._replace(runtime_class=None, use_toolkit=False), [warning]
    return settings, []


def _left_to_node(class_name: str, hazard: str) -> str:
    return f"its GPUs are left to the node agent, as RuntimeClass {class_name} {hazard}"


def _add_probe(spec: Json, watched: Json, command_is_final: bool) -> Injection:
    """The changes to the watched container that load the probe."""
    if reason := probe.skip_reason(spec, watched, command_is_final=command_is_final):
        return Injection(warnings=(f"no probe, as {reason}",))
    parent = "spec", "containers", spec["containers"].index(watched)
    if stated := probe.stated_python_path(watched):
        position, python_path = stated
        changes = [Addition((*parent, "env", position, "value"), python_path)]
    else:
        # Word by word, so that a manifest keeps the comments and quotes of its own words.
        changes = [Addition((*parent, "command", i), word) for i, word in enumerate(probe.command_prefix(watched))]
    return Injection((*changes, *_append(watched, "volumeMounts", [probe.MOUNT], parent)))


def _withdraw_runtime_class(pod: Json) -> Injection:
    """Take back the RuntimeClass that injection named, if a later webhook has added a container that it endangers."""
    spec, named = pod["spec"], dig(pod, "metadata", "annotations").get(names.RUNTIME_CLASS_ANNOTATION)
    if named and spec.get("runtimeClassName") == named and (hazard := runtime_class.hazard(spec)):
        # The sidecar then finds no driver, and hands the GPUs over.
        return Injection((Addition(("spec", "runtimeClassName"), None),), (_left_to_node(named, hazard),))
    return Injection()


def _repair(pod: Json) -> tuple[Addition, ...]:
    """Undo what a later webhook did to an injected sidecar, where that would keep the job from starting."""
    spec, patch = pod["spec"], []
    was_injected = names.SIDECAR_LABEL in dig(pod, "metadata", "labels")
    for position, container in enumerate(spec.get("initContainers") or ()):
        if was_injected and container["name"] == names.SIDECAR:
            # A webhook that predates native sidecars drops this, and the job would wait for the agent's end.
            if not container.get("restartPolicy"):
                patch.append(Addition(("spec", "initContainers", position, "restartPolicy"), "Always"))
            if is_forbidden_root(spec, container):
                watched, _ = choose_container(spec, dig(pod, "metadata", "annotations"))
                context = security_context(spec, watched, non_root=True)
                patch.append(Addition(("spec", "initContainers", position, "securityContext"), context))
    return tuple(patch)


def _skip(code: str, reason: str) -> Injection:
    return Injection(skip_reason=reason, skip_code=code)


def _skipped(pod: Json, settings: SidecarSettings, port: int) -> Injection | None:
    spec = pod["spec"]
    if "windows" in (dig(spec, "os").get("name"), dig(spec, "nodeSelector").get("kubernetes.io/os")):
        return _skip("windows", "it runs on Windows")
    if "kubernetes.io/config.mirror" in dig(pod, "metadata", "annotations"):
        return _skip("static-pod", "it mirrors a static pod")
    if not spec["containers"]:
        return _skip("no-containers", "it has no containers")
    if reliance := pid_one.find_reliance(pod):
        advice = "Leave it to the node agent, or state shareProcessNamespace: true to override this"
        return _skip(reliance.code, f"{reliance.evidence}, and a shared process namespace breaks that. {advice}")
    # Its program may need to be PID 1, and whoever labelled the namespace did not look at this pod.
    unshared = spec.get("shareProcessNamespace") is False and not spec.get("hostPID")
    if unshared and names.INJECT_LABEL not in dig(pod, "metadata", "labels"):
        reason = f"it sets shareProcessNamespace to false. Label it {names.INJECT_LABEL}=true to override that"
        return _skip("unshared", reason)
    if spec.get("hostNetwork") and port != settings.port:
        return _skip("host-port", f"it uses port {settings.port} of the host's network")
    return None


def _free_port(spec: Json, wanted: int) -> int:
    """The first port from `wanted` on that no container declares. The sidecar starts first, and would take it."""
    taken = {port.get("containerPort") for c in pods.all_containers(spec) for port in c.get("ports") or ()}
    return next(port for port in itertools.count(wanted) if port not in taken)


def choose_container(spec: Json, annotations: Json) -> tuple[Json, list[str]]:
    """The container whose user the sidecar takes, and warnings. It watches the others as far as that user can."""
    named, default = annotations.get(names.CONTAINER_ANNOTATION), annotations.get(_DEFAULT_CONTAINER)
    if chosen := next((c for c in pods.long_running_containers(spec) if c["name"] == named), None):
        return chosen, []

    def likelihood(container: Json) -> tuple[object, ...]:
        name, size = container["name"], max(pods.limit(container, "memory"), pods.request(container, "memory"))
        # A trainer may well state no memory where a small helper beside it does.
        counted_size = size if all_sized or size >= _MIN_TRAINER_BYTES else 0
        may_use_gpus = bool(
            pods.requested_gpu_backend(container) or pods.unsupported_resource(container) or pods.claims(container)
        )
        return may_use_gpus, name == default, not _HELPER_NAME.search(name), counted_size

    all_sized = all(pods.request(container, "memory") for container in spec["containers"])
    chosen = max(spec["containers"], key=likelihood)
    ignored = f"{names.CONTAINER_ANNOTATION} names no container of this pod, so {chosen['name']} is watched"
    return chosen, [ignored] if named else []


def add_metadata(pod: Json, additions: Mapping[str, dict[str, str]]) -> list[Addition]:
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


def _append(owner: Json, key: str, entries: list[Any], parent: JsonPath = ("spec",)) -> list[Addition]:
    """Append to the list `owner[key]`, or create it. `parent` is the path of `owner`."""
    if owner.get(key) is None:
        return [Addition((*parent, key), entries)] if entries else []
    return [Addition((*parent, key, APPEND), entry) for entry in entries]
