"""Tells from a column's title what it measures: memory in use, a limit, or something else."""

import re
from enum import Enum, auto
from typing import NamedTuple

from memslope.importers.numbers import UNIT, bytes_per
from memslope.model.samples import Resource
from memslope.units import MIB


def word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


_GPU = word_set("gpu vram cuda fb nvidia dcgm")
_MEMORY = word_set(
    "mem memory ram rss pss uss vram heap swap shm fb vmrss maxrss anon resident allocated alloc speicher"
)
_IN_USE = word_set("used usage rss pss uss allocated alloc reserved resident")
_PERCENT = word_set("percent pct percentage")
_LIMIT = word_set("limit limits capacity")
_PAGE_CACHE = word_set("cache cached buffer buffers buff file active inactive slab")
_UTILISATION = word_set("util utilization utilisation")
_RELATED = word_set("free available avail virtual vms vsz vmsize request requests requested delta diff")
_NOT_MEMORY = word_set("network net sent recv received rx tx disk io read write written download upload bandwidth")
_NOT_MEMORY |= word_set("throughput pcie nvlink clock clocks temp temperature watts cores checkpoint processed")
_NOT_MEMORY |= word_set("faults retries")
_COUNTS = word_set("loss step steps epoch iter iteration batch lr tokens samples count params flops flos seen cpu")
_COUNTS |= word_set("power fan time timestamp runtime")
_KNOWN = _GPU | _MEMORY | _IN_USE | _PERCENT | _LIMIT | _PAGE_CACHE | _UTILISATION | _RELATED | _NOT_MEMORY | _COUNTS
_KNOWN |= word_set("total max peak current system host node container pod cgroup device page value size")
# Of torch.cuda.memory_stats(), whose `allocated` and `freed` are sums since the start.
_TORCH_STATISTIC = re.compile(r"\.(all|[a-z]+_pool)\.(current|peak|allocated|freed)$")
_WORD_START = re.compile(r"(?<=[a-z]{2})(?=[A-Z])(?!B\b)|(?<=[A-Z]{2})(?=[A-Z][a-z]{3})|(?<=[a-zA-Z])(?=\d)")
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
    def names_memory(self) -> bool:
        return bool(self.words & _MEMORY) or self.words == {"used"}

    @property
    def hints_at_memory(self) -> bool:
        return bool(self.words & (_MEMORY | _IN_USE | _GPU))

    @property
    def own_words(self) -> set[str]:
        """Those that are no terms of monitoring, such as a pod's name."""
        return {word for word in self.words - _KNOWN if not (word.isdigit() or re.fullmatch(UNIT, word))}


def split_words(title: str) -> list[str]:
    """The words of a title in lower case, without the labels of a Prometheus series."""
    spaced = _WORD_START.sub(" ", re.sub(r"(?<=\w)\{.*", "", title))
    return re.findall(r"[^\W_]+", spaced.lower())


def meaning_of(title: str, *, percent: bool = False) -> Meaning:
    """`percent` says that the cells have a percent sign."""
    words = frozenset(split_words(title))
    percent = percent or "%" in title or bool(words & _PERCENT)
    if _TORCH_STATISTIC.search(title):
        in_use = title.endswith(("allocated_bytes.all.current", "reserved_bytes.all.current"))
        return Meaning(Kind.IN_USE if in_use else Kind.OTHER, Resource.GPU, 1, words=words)
    resource = Resource.GPU if words & _GPU else Resource.SHM if "shm" in words else Resource.HOST
    index = re.search(r"(?:gpu|cuda|device|vram)[^a-z\d]{0,3}(\d+)", title.lower())
    gpu = index[1] if index and resource is Resource.GPU else None
    meaning = Meaning(Kind.UNKNOWN, resource, None if percent else _unit_in(title), percent, words, gpu)
    return meaning._replace(kind=Kind.LIMIT if title == "memory.max" else _kind(meaning))


def _kind(meaning: Meaning) -> Kind:
    words, is_size = meaning.words, meaning.unit or meaning.names_memory
    # A cache with a name of its own, or on a GPU, is the job's memory.
    is_page_cache = words & _PAGE_CACHE and not meaning.own_words and meaning.resource is Resource.HOST
    if words & _NOT_MEMORY or (not is_size and (words & (_COUNTS | _UTILISATION) or is_page_cache or meaning.percent)):
        return Kind.OTHER
    if words & (_RELATED | _UTILISATION) or is_page_cache:
        return Kind.RELATED
    if words & (_LIMIT | {"total"}) and not words & _IN_USE and not meaning.percent:
        return Kind.LIMIT if words & _LIMIT else Kind.TOTAL
    return Kind.IN_USE if is_size else Kind.UNKNOWN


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
