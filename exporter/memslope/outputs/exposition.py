"""Prometheus's text format. prometheus-client spells each series once, and later scrapes fill in only its value."""

import sys
from collections.abc import Callable, Hashable, Iterable
from typing import Generic, NamedTuple, TypeVar

from prometheus_client import Metric, generate_latest
from prometheus_client.registry import Collector

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

Key = TypeVar("Key", bound=Hashable)


class _Spelling(NamedTuple):
    heading: str
    series: str


class _Single(Collector):
    def __init__(self, metric: Metric) -> None:
        self._metric = metric

    def collect(self) -> Iterable[Metric]:
        return [self._metric]


class Exposition(Generic[Key]):
    """Escaping every label at every scrape would be a third of the agent's work."""

    def __init__(self, describe: Callable[[Key], tuple[str, str, dict[str, str]]]) -> None:
        """`describe` gives a series' name, help text and labels."""
        self._describe = describe
        self._spellings: dict[Key, _Spelling] = {}

    def render(self, values: Iterable[tuple[Key, float]]) -> bytes:
        known, kept = self._spellings, {}
        families: dict[str, list[str]] = {}
        for key, value in values:
            heading, series = kept[key] = known.get(key) or self._spell(key)
            families.setdefault(heading, []).append(f"{series} {float(value)!r}\n")
        self._spellings = kept
        return "".join([heading + "".join(lines) for heading, lines in families.items()]).encode()

    def _spell(self, key: Key) -> _Spelling:
        name, text, labels = self._describe(key)
        metric = Metric(name.removesuffix("_total"), text, "counter" if name.endswith("_total") else "gauge")
        metric.add_sample(name, labels, 0)
        page = generate_latest(_Single(metric)).decode()  # type: ignore[arg-type, unused-ignore]
        heading, _, line = page.rstrip("\n").rpartition("\n")
        return _Spelling(sys.intern(f"{heading}\n"), line.rpartition(" ")[0])
