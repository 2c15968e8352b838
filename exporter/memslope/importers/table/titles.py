"""Tells from a column's title what it measures: memory in use, a limit, or something else."""

import re
from enum import Enum, auto
from typing import NamedTuple

from memslope.importers.numbers import UNIT, bytes_per
from memslope.model.samples import Resource
from memslope.units import MIB


def word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


GPU = word_set("gpu vram cuda fb nvidia dcgm")
_MEMORY = word_set("mem memory ram rss pss uss vram heap swap shm fb vmrss maxrss resident allocated alloc speicher")
_IN_USE = word_set("used usage rss pss uss allocated alloc reserved resident")
_PERCENT = word_set("percent pct percentage")
_LIMIT = word_set("limit limits capacity")
_CACHE = word_set("cache cached buffer buffers buff")
_RELATED = word_set("free available avail virtual vms vsz vmsize request requests requested delta diff")
_RELATED |= word_set("util utilization utilisation")
_TRAFFIC = word_set("network net sent recv received rx tx disk io read write written download upload bandwidth")
_TRAFFIC |= word_set("throughput pcie nvlink clock clocks temp temperature")
_COUNTS = word_set("loss step steps epoch iter iteration batch lr tokens samples count params flops cpu cores power")
_COUNTS |= word_set("fan time timestamp runtime")
_KNOWN = GPU | _MEMORY | _IN_USE | _PERCENT | _LIMIT | _CACHE | _RELATED | _TRAFFIC | _COUNTS
_KNOWN |= word_set("total max peak system host node container page file value")
_PLAIN_UNIT = re.compile(r"[kmgt]i?b|[a-z]{0,4}bytes?")


class Kind(Enum):
    """What a column measures."""

    IN_USE = auto()
    LIMIT = auto()
    TOTAL = auto()  # A limit if it is constant, and else a sum of memory in use.
    RELATED = auto()  # Of memory, but not how much is in use: what is free, the page cache, virtual size.
    OTHER = auto()
    UNKNOWN = auto()


class Meaning(NamedTuple):
    """What a title says of its column."""

    kind: Kind
    resource: Resource = Resource.HOST
    unit: int | None = None  # In bytes.
    percent: bool = False
    words: frozenset[str] = frozenset()
    gpu: str | None = None  # Its index, as in gpu_1_mem.

    @property
    def hints_at_memory(self) -> bool:
        return bool(self.words & (_MEMORY | _IN_USE | GPU))

    @property
    def is_bare_limit(self) -> bool:
        """Whether it says only `total` or `limit`, which is then that of whatever the table holds."""
        return all(word in _LIMIT or word in ("total", "value") or re.fullmatch(UNIT, word) for word in self.words)


def split_words(title: str) -> list[str]:
    """The words of a title in lower case, without the labels of a Prometheus series."""
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z])(?!B\b)|(?<=[a-zA-Z])(?=\d)", " ", re.sub(r"(?<=\w)\{.*", "", title))
    return re.findall(r"[^\W_]+", spaced.lower())


def meaning_of(title: str, *, percent: bool = False) -> Meaning:
    """`percent` says that the cells have a percent sign."""
    words, unit = frozenset(split_words(title)), _unit_in(title)
    percent = percent or "%" in title or bool(words & _PERCENT)
    foreign = {word for word in words - _KNOWN if not (word.isdigit() or re.fullmatch(UNIT, word))}
    # The words in a pod's name, such as feature-cache-0, say nothing about its column.
    if foreign and not unit and not percent and re.fullmatch(r"[a-z0-9]+(-[a-z0-9]+)+", title):
        return Meaning(Kind.UNKNOWN, words=words)
    resource = Resource.GPU if words & GPU else Resource.SHM if "shm" in words else Resource.HOST
    # A cache with a name of its own, or on a GPU, is the job's memory and not the page cache.
    is_related = words & _RELATED or (words & _CACHE and not foreign and resource is Resource.HOST)
    if words & _TRAFFIC or (words & _COUNTS and not (unit or words & _MEMORY)) or {"cpu", "cores"} <= words:
        kind = Kind.OTHER
    elif is_related:
        kind = Kind.RELATED if unit or words & _MEMORY else Kind.OTHER
    elif words & (_LIMIT | {"total"}) and not words & _IN_USE and not percent:
        kind = Kind.LIMIT if words & _LIMIT else Kind.TOTAL
    else:
        kind = Kind.IN_USE if unit or words & _MEMORY else Kind.OTHER if percent else Kind.UNKNOWN
    gpu = re.search(r"(?:gpu|cuda|device|vram)[^a-z\d]{0,3}(\d+)", title.lower()) if resource is Resource.GPU else None
    return Meaning(kind, resource, None if percent else unit, percent, words, gpu[1] if gpu else None)


def _unit_in(title: str) -> int | None:
    """The bytes per unit that a title states. Outside brackets, `go` or `mi` is more likely part of a name."""
    if bracketed := re.search(rf"[\[(] ?(?:in )?({UNIT}) ?[\])]", title, re.IGNORECASE):
        return bytes_per(bracketed[1])
    if "DCGM_FI_DEV_FB_" in title:
        return MIB
    words = split_words(title)
    found = [word for word in (words[-1:] if re.search(r"\w-\w", title) else words) if _PLAIN_UNIT.fullmatch(word)]
    found += [word for word in words[-1:] if re.fullmatch("[kmgt]i", word)]
    return max(map(bytes_per, found), default=None)
