"""Writes the sidecar into every pod and pod template of a YAML or JSON file, and keeps the rest as it was."""

import io
import json
import re
from collections.abc import Iterator, Mapping
from functools import reduce
from itertools import accumulate
from operator import getitem
from typing import IO, Any, NamedTuple
from warnings import catch_warnings

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.constructor import RoundTripConstructor
from ruamel.yaml.error import YAMLError
from ruamel.yaml.scalarstring import DoubleQuotedScalarString

from memslope.encoding import find_encoding
from memslope.kube.deadlines import KUBEFLOW_API, RESUME_SECONDS, active_seconds
from memslope.kube.injection.options import JobDeadline
from memslope.kube.injection.patch import APPEND, Addition, JsonPath, inject
from memslope.kube.injection.sidecar import SidecarSettings
from memslope.kube.names import INJECT_LABEL
from memslope.kube.pods import dig, find_sidecar
from memslope.units import MIB, format_size

_MAX_FILE_BYTES = 8 * MIB
_SEPARATOR = re.compile(r"(^---(?:[ \t]+(?:#.*)?)?(?:\n|\Z))", re.MULTILINE)
_LIST_START = re.compile(r"^( *(?:- )?)\w+: *(?:#.*)?\n(?: *(?:#.*)?\n)*( *)- ", re.MULTILINE)
_NEEDS_NO_QUOTES = re.compile(r"[A-Za-z/-][\w./=:@-]*[\w]", re.ASCII)
_TRUE, _FALSE = ("y", "yes", "on", "true"), ("n", "no", "off", "false")
_KEYWORDS = (*_TRUE, *_FALSE, "null")
_BOOLEAN_FIELDS = ("hostPID", "hostNetwork", "shareProcessNamespace", "runAsNonRoot", "controller")
_ARGO_KINDS = ("Workflow", "WorkflowTemplate", "ClusterWorkflowTemplate", "CronWorkflow")
_ADVICE_BY_KIND = dict.fromkeys(_ARGO_KINDS, "Use the node agent: Argo Workflows relies on each container's PID 1")
_ADVICE_BY_KIND["TrainJob"] = "Inject its TrainingRuntime, or use the webhook"
# Their pods run a template's command word for word. Others may join its words into a script, as KubeRay does.
_KINDS_THAT_KEEP_COMMANDS = (
    *("List", "Pod", "Job", "CronJob", "Deployment", "ReplicaSet", "StatefulSet", "DaemonSet"),
    *("JobSet", "LeaderWorkerSet", "PyTorchJob", "TFJob", "JAXJob", "XGBoostJob"),
)
# They add no container with the job's image. KubeRay does, to wait for the head.
_KINDS_THAT_KEEP_CONTAINERS = (
    *_KINDS_THAT_KEEP_COMMANDS,
    "MPIJob",
    "PaddleJob",
    "TrainingRuntime",
    "ClusterTrainingRuntime",
)
_PULL_SECRETS_WARNING = "with imagePullSecrets of its own, it no longer gets its service account's. List those too"
_KUEUE_LABEL = "kueue.x-k8s.io/queue-name"
_TEMPLATE_KEY = re.compile(r"template|.*Template(Spec)?")
_MAX_NODES, _MAX_DEPTH = 200_000, 64


class ManifestError(Exception):
    """The file cannot be injected. The message is for the user."""


class Document:
    """One object of a file: its original text and its parsed value. This base class is for JSON."""

    def __init__(self, text: str, value: Any) -> None:
        self.text, self.value = text, value

    def add(self, path: JsonPath, value: Any) -> None:
        """Do the `add` operation of a JSON patch."""
        *steps, last = path
        parent = reduce(getitem, steps, self.value)
        if last == APPEND:
            parent.append(value)
        elif isinstance(last, int):
            parent.insert(last, value)
        else:
            parent[last] = value

    def render(self) -> str:
        return json.dumps(self.value, indent=2, ensure_ascii=False) + "\n"


class _Constructor(RoundTripConstructor):
    """Reads a timestamp as a string, as Kubernetes does, so that it keeps its spelling."""


_Constructor.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: DoubleQuotedScalarString(node.value))


class _YamlDocument(Document):
    """A YAML document, which keeps its comments, quotes and indentation."""

    def __init__(self, text: str, first_line: int) -> None:
        self._copies: dict[int, Any] = {}
        self._yaml = yaml = YAML()
        yaml.Constructor, yaml.preserve_quotes, yaml.width = _Constructor, True, 2**16
        indented = any(len(dash) > len(key) for key, dash in _LIST_START.findall(text))
        yaml.indent(mapping=2, sequence=4 if indented else 2, offset=2 if indented else 0)
        try:
            with catch_warnings(action="ignore"):
                super().__init__(text, yaml.load(text))
        except (YAMLError, ValueError, TypeError, RecursionError, AssertionError) as error:
            mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", None)
            where = f"line {first_line + mark.line}" if mark else f"the document at line {first_line}"
            hint = ". Render Helm templates first" if "{{" in text else ""
            raise ManifestError(f"{where} is not valid YAML: {str(problem or error)[:160]}{hint}") from None

    def add(self, path: JsonPath, value: Any) -> None:
        # Shared nodes on the path are copied first. An anchor may share a pod's labels with a selector, for example.
        parent = self.value
        for key in path[:-1]:
            child = parent[key]
            merged = isinstance(parent, CommentedMap) and key not in dict(parent.non_merged_items())
            anchored = getattr(getattr(child, "anchor", None), "value", None)
            # The children of a copy are still the original's.
            if id(child) not in self._copies and (merged or anchored or id(parent) in self._copies):
                child = CommentedMap(child.items()) if isinstance(child, Mapping) else CommentedSeq(child)
                parent[key] = self._copies[id(child)] = child
            parent = child
        super().add(path, self._styled(value))

    def _styled(self, value: Any) -> Any:
        """A new value, with quotes on the strings that need them."""
        if isinstance(value, Mapping):
            return {str(key): self._styled(entry) for key, entry in value.items()}
        if isinstance(value, list):
            return [self._styled(entry) for entry in value]
        # Kubernetes reads YAML 1.1, in which `on` and `1_0` are no strings.
        ambiguous = isinstance(value, str) and (not _NEEDS_NO_QUOTES.fullmatch(value) or value.lower() in _KEYWORDS)
        return DoubleQuotedScalarString(value) if ambiguous else value

    def render(self) -> str:
        text = io.StringIO()
        self._yaml.dump(self.value, text)
        return text.getvalue()


def read_manifests(file: IO[bytes]) -> str:
    """The text of a file, with Unix line ends. Raises OSError and ManifestError."""
    data = file.read(_MAX_FILE_BYTES + 1)
    if len(data) > _MAX_FILE_BYTES:
        raise ManifestError(f"it is larger than {format_size(_MAX_FILE_BYTES)}. Split it")
    try:
        text = data.decode(find_encoding(data))
    except UnicodeDecodeError:
        raise ManifestError("it is not text") from None
    # Files that were joined with `cat` keep their byte order marks.
    return text.replace("\r\n", "\n").replace("\r", "\n").replace("\n\ufeff", "\n").rstrip("\0\x1a")


def _split(text: str) -> Iterator[Document]:
    """The documents, and the text between them as documents whose value is None. Raises ManifestError."""
    first_line = 1
    for part in _SEPARATOR.split(text):
        if not part.strip() or part.lstrip().startswith("%") or _SEPARATOR.fullmatch(part):
            yield Document(part, None)
        else:
            yield from _json_stream(part) or [_YamlDocument(part, first_line)]
        first_line += part.count("\n")


def _json_stream(text: str) -> list[Document]:
    """The JSON values in a text, or none if it is not JSON. kubectl and jq write several in a row."""
    documents, decoder, start = [], json.JSONDecoder(), 0
    try:
        while match := re.compile(r"\S").search(text, start):
            value, end = decoder.raw_decode(text, match.start())
            documents.append(Document(f"{text[match.start() : end]}\n", value))
            start = end
    except (ValueError, RecursionError):
        return []
    return documents


def _as_kubernetes_reads(node: Any, key: object = None) -> Any:
    """A plain copy of a node. In the fields that injection tests, `yes` and `no` are booleans, as in YAML 1.1."""
    if isinstance(node, Mapping):
        return {name: _as_kubernetes_reads(value, name) for name, value in node.items()}
    if isinstance(node, list):
        return [_as_kubernetes_reads(entry) for entry in node]
    if key in _BOOLEAN_FIELDS and str(node).lower() in (*_TRUE, *_FALSE, "0", "1"):
        return str(node).lower() in (*_TRUE, "1")
    return str(node) if isinstance(node, str) else node


class Rewritten(NamedTuple):
    """A file or one of its documents, after injection."""

    text: str
    template_count: int
    warnings: list[str]


def rewrite(text: str, settings: SidecarSettings) -> Rewritten:
    """Inject every document of a file. Raises ManifestError."""
    pieces, template_count, object_count = [], 0, 0
    warnings: list[str] = []
    for part in _split(text):
        if part.value is None:
            pieces.append(part.text)
            continue
        object_count += 1
        if not isinstance(part.value, Mapping) or not isinstance(part.value.get("kind"), str):
            raise ManifestError(f"document {object_count} is not a Kubernetes object, as it has no kind")
        metadata = part.value.get("metadata")
        name = metadata.get("name") or metadata.get("generateName") if isinstance(metadata, Mapping) else None
        title = f"{part.value['kind']} {name or object_count}"[:200]
        try:
            rewritten = _rewrite_document(part, settings)
        except (ValueError, TypeError, AttributeError, RecursionError) as error:
            raise ManifestError(f"{title}: {error}") from None
        template_count += rewritten.template_count
        warnings += [f"{title}: {warning}" for warning in dict.fromkeys(rewritten.warnings)]
        pieces.append(rewritten.text)
    if not object_count:
        raise ManifestError("it has no manifest")
    return Rewritten("".join(pieces), template_count, warnings)


def _rewrite_document(document: Document, settings: SidecarSettings) -> Rewritten:
    paths, changed = list(_find_templates(document.value)), False
    warnings: list[str] = []
    if not paths and (advice := _ADVICE_BY_KIND.get(document.value["kind"])):
        warnings.append(f"no sidecar, as it has no pod template. {advice}")
    for path in paths:
        pod = _as_kubernetes_reads(reduce(getitem, path, document.value))
        job = JobDeadline(seconds=_job_seconds(document.value, path))
        kinds = _owner_kinds(document.value, path)
        injection = inject(
            pod,
            settings,
            job=job,
            command_is_final=all(kind in _KINDS_THAT_KEEP_COMMANDS for kind in kinds),
            containers_are_final=all(kind in _KINDS_THAT_KEEP_CONTAINERS for kind in kinds),
        )
        warnings += [f"no sidecar, as {injection.skip_reason}"] if injection.skip_reason else injection.warnings
        if (image := (find_sidecar(pod["spec"]) or {}).get("image")) and image != settings.image:
            warnings.append(f"it keeps its sidecar of {image}. To change that, inject the original again")
        if injection.patch and settings.pull_secrets and not dig(pod, "spec").get("imagePullSecrets"):
            warnings.append(_PULL_SECRETS_WARNING)
        if Addition(("spec", "runtimeClassName"), name := settings.runtime_class) in injection.patch:
            warnings.append(f"its pods are refused unless RuntimeClass {name} exists: kubectl get runtimeclass {name}")
        for addition in injection.patch:
            document.add((*path, *addition.path), addition.value)
            changed = True
    return Rewritten(document.render() if changed else document.text, len(paths), warnings)


def _owner_kinds(document: Any, template: JsonPath) -> list[Any]:
    """The kinds of the objects around a template."""
    owners = (node for node in accumulate(template, getitem, initial=document) if isinstance(node, Mapping))
    return [owner["kind"] for owner in owners if "kind" in owner]


def _job_seconds(document: Any, template: JsonPath) -> int | None:
    """The most seconds that the activeDeadlineSeconds of a template's job leaves a pod, from the pod's start."""
    if template[-1:] != ("template",):
        return None
    above = list(accumulate(template[:-1], getitem, initial=document))
    # As in spec.pytorchReplicaSpecs.Worker.template.
    if template[-4:-3] == ("spec",) and above[-4].get("apiVersion") == KUBEFLOW_API:
        seconds = active_seconds(above[-3])
    else:
        # A Job's spec is known by its shape, so that it is found in a CronJob, a JobSet or any other kind.
        seconds = active_seconds(above[-1]) if "activeDeadlineSeconds" in above[-1] else None
    if not seconds:
        return None
    owners = (node for node in above if isinstance(node, Mapping))
    is_queued = any(node.get("suspend") or _KUEUE_LABEL in dig(node, "metadata", "labels") for node in owners)
    return seconds + RESUME_SECONDS if is_queued else seconds


def _find_templates(document: Any) -> Iterator[JsonPath]:
    """The paths of the templates. They are known by their shape, so that those of any operator are found.

    Raises ValueError where aliases make the document endless.
    """
    stack: list[tuple[JsonPath, Any]] = [((), document)]
    for _ in range(_MAX_NODES):
        if not stack:
            return
        path, node = stack.pop()
        # What looks like a template in a policy, such as Kyverno's, is a pattern.
        if isinstance(node, Mapping) and not str(node.get("kind")).endswith("Policy") and not _opts_out(node):
            named = bool(path) and _TEMPLATE_KEY.fullmatch(str(path[-1]))
            spec = node.get("spec")
            has_containers = isinstance(spec, Mapping) and isinstance(spec.get("containers"), list)
            if (node.get("kind") == "Pod" and spec is not None) or (named and has_containers):
                yield path
            stack += reversed([((*path, key), value) for key, value in node.items() if path or key != "status"])
        elif isinstance(node, list):
            stack += reversed([((*path, position), entry) for position, entry in enumerate(node)])
        if len(path) > _MAX_DEPTH or len(stack) > _MAX_NODES:
            break
    raise ValueError("it is too deep or too large, perhaps through aliases")


def _opts_out(node: Mapping[str, Any]) -> bool:
    """Whether an object is labelled inject=false, which covers all of its templates."""
    labels = node["metadata"].get("labels") if isinstance(node.get("metadata"), Mapping) else None
    return "kind" in node and isinstance(labels, Mapping) and labels.get(INJECT_LABEL) in ("false", False)
