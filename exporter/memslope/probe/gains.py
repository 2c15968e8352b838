"""What one suspect has gained since the last census."""

from __future__ import annotations

from collections import Counter

from . import arrays, graphs
from .kinds import CONTAINER, TENSOR
from .walk import Grown, Walk
from .weighing import Scale, Weight

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    Report = dict[str, Any]

NAME_LIMIT = 120
SAMPLE = 12
_WARM_UP = 2


def gain_of(grown: Grown, walk: Walk, scale: Scale) -> Report:
    kind = grown.kind
    if grown.is_graph:
        gain = _of_graph(grown, scale)
    else:
        gain = _of_container(grown, walk, scale) if kind.code == CONTAINER else _of_array(grown)
    bounded = kind.code == CONTAINER and kind.is_bounded(grown.thing)
    return {**gain, "count": round(grown.by * grown.times), "holder_type": kind.name[:NAME_LIMIT], "bounded": bounded}


def commonest(things: list[Any], walk: Walk) -> str:
    names = Counter(walk.kinds.of(thing).name for thing in things)
    return max(names, key=names.__getitem__, default="unseen")[:NAME_LIMIT]


def _of_container(grown: Grown, walk: Walk, scale: Scale) -> Report:
    thing, kind, count = grown.thing, grown.kind, grown.by * grown.times
    members = kind.newest(thing, SAMPLE + _WARM_UP)
    new, older = members[: min(grown.by, SAMPLE)], members[min(grown.by, SAMPLE) :]
    # What its members share, such as a model or a dataset, is put down to older ones.
    scale.weigh(older[:_WARM_UP], Weight())
    weight, weighed = Weight(), 0
    for member in new:
        if id(member) not in walk.parents and not scale.exhausted:
            scale.weigh([member], weight)
            weighed += 1
    weight.opaque |= not members or scale.exhausted
    gain = weight.report(count / max(1, weighed))
    gain["host"] += round(count * kind.sizeof(thing) / kind.length(thing))
    return {**gain, "type": commonest(new, walk)}


def _of_array(grown: Grown) -> Report:
    """One object that is larger than it was: a buffer, or a tensor that is joined to at each step."""
    weight, kind = Weight(), grown.kind
    if array := arrays.describe(grown.thing, kind) if kind.code == TENSOR else None:
        share = grown.by / arrays.extent(grown.thing, kind)
        weight.host, weight.gpu = (share * size for size in array.footprint(with_storage=True))
        weight.in_tensors = weight.host + weight.gpu
    else:
        weight.host = grown.by
    return {**weight.report(grown.times), "type": "size"}


def _of_graph(grown: Grown, scale: Scale) -> Report:
    """The newest nodes stand for all. As many before them take on what the steps share, such as the weights."""
    top, span = arrays.graph_of(grown.thing, grown.kind), max(1, min(grown.by, graphs.MOST_NODES) // 2)
    middle = graphs.number(top) - span
    nodes, weight = graphs.nodes_behind(top, set(), after=middle - span), Weight()
    scale.weigh_nodes([node for node in nodes if graphs.number(node) <= middle], 1, Weight())
    scale.weigh_nodes([node for node in nodes if graphs.number(node) > middle], 1, weight)
    if array := arrays.describe(grown.thing, grown.kind):
        weight.add_array(grown.kind, array, span, 0)
    return {**weight.report(grown.times * grown.by / span), "type": "graph"}
