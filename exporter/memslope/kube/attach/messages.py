"""What the kubectl plugin and its ephemeral container tell each other. The two may be of different releases.

The request is in a variable, and the result is one line of the container's log. Unknown keys are ignored in both.
"""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from memslope.console import COLOURS, Line

_RESULT_PREFIX, _VERSION = "memslope-result: ", 1
JSON, HTML = "json", "html"


class Request(NamedTuple):
    pod_uid: str
    container: str
    has_gpus: bool = False
    formats: Sequence[str] = ()  # The reports that are wanted beside the summary: JSON, HTML or both.

    def encode(self) -> str:
        return json.dumps(self._asdict())

    @classmethod
    def parse(cls, text: str) -> "Request":
        """Raises ValueError."""
        try:
            return cls(**_known(json.loads(text), cls._fields))
        except (TypeError, AttributeError):
            raise ValueError("it is not a request of kubectl memslope") from None


class Result(NamedTuple):
    """Either the findings, or a refusal with what would lift it."""

    summary: Sequence[Line] = ()
    reports: dict[str, str] = {}  # By format.  # noqa: RUF012
    refusal: str | None = None
    needs_user: Sequence[int] | None = None  # A UID and a GID.
    needs_ptrace: bool = False

    def encode(self) -> str:
        return _RESULT_PREFIX + json.dumps({"version": _VERSION, **self._asdict()})

    @classmethod
    def parse(cls, line: str) -> "Result | None":
        """None for any other line. Raises ValueError."""
        if not line.startswith(_RESULT_PREFIX):
            return None
        fields = json.loads(line.removeprefix(_RESULT_PREFIX))
        if not isinstance(fields, dict) or fields.get("version") != _VERSION:
            raise ValueError("it is of another version")
        found = cls(**_known(fields, cls._fields))
        # The job can write to the container's output too.
        try:
            uid, gid = map(int, found.needs_user or (0, 0))
            return cls(
                [(str(text), colour if colour in COLOURS else None) for text, colour in found.summary],
                {name: str(text) for name, text in found.reports.items()},
                found.refusal and str(found.refusal),
                (uid, gid) if found.needs_user else None,
                found.needs_ptrace is True,
            )
        except (TypeError, AttributeError):
            raise ValueError("it is damaged") from None


def _known(fields: dict[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if name in names}
