"""Reads a YAML or JSON file as documents that can be patched and written back, keeping the rest as it was."""

import io
import json
import re
import warnings
from collections.abc import Iterator, Mapping
from functools import reduce
from typing import IO, Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.constructor import RoundTripConstructor
from ruamel.yaml.error import YAMLError
from ruamel.yaml.scalarstring import DoubleQuotedScalarString

from memslope.encoding import find_encoding
from memslope.kube.injection.patch import APPEND, JsonPath
from memslope.units import MIB, format_size

_MAX_FILE_BYTES = 8 * MIB
_SEPARATOR = re.compile(r"^---(?:[ \t]+(?:#.*)?)?(?:\n|\Z)", re.MULTILINE)
_LIST_START = re.compile(r"^( *(?:- )?)\w+: *(?:#.*)?\n(?: *(?:#.*)?\n)*( *)- ", re.MULTILINE)
_NEEDS_NO_QUOTES = re.compile(r"[A-Za-z/-][\w./=:@-]*[\w]", re.ASCII)
_TRUE, _FALSE = ("y", "yes", "on", "true"), ("n", "no", "off", "false")
_BOOLEAN_FIELDS = ("hostPID", "hostNetwork", "shareProcessNamespace", "runAsNonRoot", "controller")


class ManifestError(Exception):
    """The file cannot be injected. The message is for the user."""


class Document:
    """One object of a file: its original text and its parsed value. This base class is for JSON."""

    def __init__(self, text: str, value: Any) -> None:
        self.text, self.value = text, value

    def add(self, path: JsonPath, value: Any) -> None:
        """Do the `add` operation of a JSON patch."""
        *steps, last = path
        parent = reduce(self._unshare, steps, self.value)
        if last == APPEND:
            parent.append(self._styled(value))
        else:
            parent[last] = self._styled(value)

    def _unshare(self, parent: Any, key: Any) -> Any:
        """`parent[key]`, in a form that can be changed without changing another part of the document."""
        return parent[key]

    def _styled(self, value: Any) -> Any:
        """A new value, in the form in which it is to be written."""
        return value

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
            with warnings.catch_warnings(action="ignore"):
                super().__init__(text, yaml.load(text))
        except (YAMLError, ValueError, TypeError, RecursionError, AssertionError) as error:
            mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", None)
            where = f"line {first_line + mark.line}" if mark else f"the document at line {first_line}"
            hint = ". Render Helm templates first" if "{{" in text else ""
            raise ManifestError(f"{where} is not valid YAML: {str(problem or error)[:160]}{hint}") from None

    def _unshare(self, parent: Any, key: Any) -> Any:
        # An anchor may share a pod's labels with a selector, which must stay as it is.
        child = parent[key]
        merged = isinstance(parent, CommentedMap) and key not in dict(parent.non_merged_items())
        anchored = getattr(getattr(child, "anchor", None), "value", None)
        # The children of a copy are still the original's.
        if id(child) not in self._copies and (merged or anchored or id(parent) in self._copies):
            child = CommentedMap(child.items()) if isinstance(child, Mapping) else CommentedSeq(child)
            parent[key] = self._copies[id(child)] = child
        return child

    def _styled(self, value: Any) -> Any:
        if isinstance(value, Mapping):
            return {str(key): self._styled(entry) for key, entry in value.items()}
        if isinstance(value, list):
            return [self._styled(entry) for entry in value]
        # Kubernetes reads YAML 1.1, in which `on` and `1_0` are no strings.
        if isinstance(value, str) and (
            not _NEEDS_NO_QUOTES.fullmatch(value) or value.lower() in (*_TRUE, *_FALSE, "null")
        ):
            return DoubleQuotedScalarString(value)
        return value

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


def split(text: str) -> Iterator[Document | str]:
    """The documents, and the separators between them. Raises ManifestError."""
    start = 0
    for separator in (*_SEPARATOR.finditer(text), None):
        part = text[start : separator.start() if separator else len(text)]
        yield from _parse(part, text.count("\n", 0, start) + 1)
        if separator:
            yield separator[0]
            start = separator.end()


def _parse(text: str, first_line: int) -> Iterator[Document | str]:
    if not text.strip() or text.lstrip().startswith("%"):
        yield text
    elif documents := _json_stream(text):
        yield from documents
    else:
        yield _YamlDocument(text, first_line)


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


def as_kubernetes_reads(node: Any, key: object = None) -> Any:
    """A plain copy of a node. In the fields that injection tests, `yes` and `no` are booleans, as in YAML 1.1."""
    if isinstance(node, Mapping):
        return {name: as_kubernetes_reads(value, name) for name, value in node.items()}
    if isinstance(node, list):
        return [as_kubernetes_reads(entry) for entry in node]
    if key in _BOOLEAN_FIELDS and str(node).lower() in (*_TRUE, *_FALSE, "0", "1"):
        return str(node).lower() in (*_TRUE, "1")
    return str(node) if isinstance(node, str) else node
