"""Prometheus's text format, as prometheus-client writes it. Importing that would add 5 MiB to the agent."""

import sys
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping
from math import nan
from typing import Generic, Protocol, TypeVar

from memslope.agent.monitor import Labels

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_MOST_SPELLINGS = 128
"""Of one owner, whose labels may come and go."""
_ESCAPES = str.maketrans({"\\": r"\\", "\n": r"\n", '"': r"\""})

Owner = TypeVar("Owner", bound=Hashable)
_Spellings = dict[str | tuple[str, Labels], tuple[float, str, str]]
"""For a short name and further labels: the last value, the heading of the metric, and the line as it was written."""


class Put(Protocol):
    def __call__(self, name: str, value: float | None, further: Labels = ()) -> None:
        """Adds a series of one owner's, unless its value is unknown."""


class Exposition(Generic[Owner]):
    """One page. It spells only the series that the page before it did not have, and the values that have changed."""

    def __init__(
        self, describe: Callable[[Owner, str], tuple[str, str, Mapping[str, str]]], before: "Exposition[Owner] | None"
    ) -> None:
        """`describe` gives the full name, the help text and the owner's labels for a short name."""
        self._describe = describe
        self._known: Mapping[Owner, _Spellings] = before._kept if before else {}
        self._kept: dict[Owner, _Spellings] = {}
        self._families: dict[str, list[str]] = defaultdict(list)

    def of(self, owner: Owner) -> Put:
        known, families = self._known.get(owner), self._families
        spellings = self._kept[owner] = known if known and len(known) < _MOST_SPELLINGS else {}

        def put(name: str, value: float | None, further: Labels = ()) -> None:
            if value is not None:
                key = (name, further) if further else name
                before, heading, line = spellings.get(key) or (nan, *_spell(*self._describe(owner, name), further))
                if value != before:
                    line = f"{line.rpartition(' ')[0]} {float(value)!r}\n"
                    spellings[key] = value, heading, line
                families[heading].append(line)

        return put

    def finish(self) -> bytes:
        families, self._families, self._known = self._families, {}, {}
        return "".join([heading + "".join(lines) for heading, lines in families.items()]).encode()


def _spell(name: str, text: str, labels: Mapping[str, str], further: Labels) -> tuple[str, str]:
    heading = f"# HELP {name} {text}\n# TYPE {name} {'counter' if name.endswith('_total') else 'gauge'}\n"
    pairs = sorted({**labels, **dict(further)}.items())
    spelled = ",".join(f'{label}="{value.translate(_ESCAPES)}"' for label, value in pairs)
    return sys.intern(heading), f"{name}{{{spelled}}} NaN\n" if pairs else f"{name} NaN\n"
