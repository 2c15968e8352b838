"""The walk over the heap, which builds a snapshot's tree.

It goes breadth first, so that an object gets its shortest path. Long containers wait, and are then taken in turns from
their newest members on. So a walk that is cut short has still weighed what each of them gained last.
"""

from __future__ import annotations

from collections import defaultdict, deque
from gc import get_referents
from itertools import islice
from types import TracebackType

from ..job_code import JobCode
from .references import CLASS, CODE, CONTAINER, FUNCTION, MEMBERS, SCALAR, TEXT, UNNAMED, Kind, Kinds
from .tree import OLDER_MEMBERS, Node
from .weights import Weigher

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator
    from typing import Any

    Groups = dict[int, list[Any]]
    """Objects by the address of their class."""

NAMED_MEMBERS = 2016  # The newest members of a long container, whose attributes get paths. It is a sum of turns.
_LONG = 64
_FIRST_TURN, _MAX_TURN = 32, 4096
_MAX_UNNAMED_TEXT = 1024
_OBJECT_OVERHEAD = 16
_CHECK_EVERY = 4000  # Objects.


class WalkEndedError(Exception):
    """The walk has used up its time or its memory."""


class _LongContainer:
    __slots__ = ("members", "node", "per_member", "taken", "turn")

    def __init__(self, node: Node, members: Iterator[Any], per_member: int) -> None:
        self.node, self.members = node, members
        self.per_member = per_member  # A dict gives two objects for each.
        self.taken, self.turn = 0, _FIRST_TURN


class Walk:
    def __init__(self, job: JobCode, must_end: Callable[[], bool]) -> None:
        self.kinds, self.weigher = Kinds(), Weigher()
        self.objects = 0
        self.code: list[Any] = []
        """The libraries' classes and functions that were passed by, lest they be charged to the job's variables."""
        self.follows_code = False
        self.meets_unfinished = False
        """Whether it may come to a list or a tuple that C code is filling. To iterate over one would crash."""
        self._job, self._must_end, self._next_check = job, must_end, _CHECK_EVERY
        # One byte for each 16 of the heap, where a set of addresses would take some 70 for each object.
        self._seen: dict[int, bytearray] = defaultdict(lambda: bytearray(4096))
        self._queue: deque[tuple[Node, Groups]] = deque()
        self._long: deque[_LongContainer] = deque()
        self._weighers: dict[int, Any] = {}

    def claim(self, things: Iterable[Any]) -> Groups:
        """Mark objects as seen, and return those that were not."""
        seen = self._seen
        groups: Groups = {}
        for thing in things:
            address = id(thing)
            block, position = seen[address >> 16], address >> 4 & 4095
            if not block[position]:
                block[position] = 1
                if (key := id(type(thing))) in groups:
                    groups[key].append(thing)
                else:
                    groups[key] = [thing]
        return groups

    def unseen(self, things: Iterable[Any]) -> list[Any]:
        seen = self._seen
        return [thing for thing in things if not seen[id(thing) >> 16][id(thing) >> 4 & 4095]]

    def add(self, node: Node, things: Iterable[Any]) -> None:
        """Have those of these objects that are new charged to a node, in their turn."""
        if groups := self.claim(things):
            self._queue.append((node, groups))

    def add_named(self, node: Node, named: Iterable[tuple[str, Any]]) -> None:
        """Like `add`, with each value under its label. What cannot grow needs no path of its own."""
        by_label: dict[str, list[Any]] = {}
        small, kinds = [], self.kinds
        for label, value in named:
            category = (kinds.get(id(type(value))) or kinds.of(value)).category
            if category == SCALAR or (category == TEXT and len(value) < _MAX_UNNAMED_TEXT):
                small.append(value)
            elif category in (CODE, FUNCTION) and not self._may_hold_data(value, category):
                self.code.append(value)
            elif label in by_label:
                by_label[label].append(value)
            else:
                by_label[label] = [value]
        for group in self.claim(small).values():
            node.host += sum(map(kinds.of(group[0]).sizeof, group)) + _OBJECT_OVERHEAD * len(group)
            self.objects += len(group)
        for label, values in by_label.items():
            if groups := self.claim(values if self.follows_code else self._without_library_classes(values)):
                self._queue.append((node.child(label, is_end=id(TracebackType) in groups), groups))

    def spread(self) -> None:
        """Follow all references from what was added, except into long containers. Raises WalkEndedError."""
        queue = self._queue
        while queue:
            while queue:
                node, groups = queue.popleft()
                for group in groups.values():
                    try:
                        self._visit(node, group)
                    except Exception:
                        # One odd class must not cost the snapshot. What it holds is not known.
                        node.add("opaque", len(group))
                self._check()
            for node, hidden in self.weigher.weigh_graphs():
                self.add(node, hidden)
                self._check()

    def _work_done(self) -> int:
        return self.objects + len(self.weigher.graph_nodes)

    def _check(self) -> None:
        if self._work_done() >= self._next_check:
            self._next_check = self._work_done() + _CHECK_EVERY
            if self._must_end():
                raise WalkEndedError

    def take_long_containers(self, max_objects: float = float("inf")) -> None:
        """Walk their members, in turns that double, until so many more objects are seen. Raises WalkEndedError."""
        limit = self._work_done() + max_objects
        put_off = []
        while self._long:
            container = self._long.popleft()
            if container.taken and self._work_done() > limit:
                put_off.append(container)
            elif self._take_turn(container):
                self._long.append(container)
        self._long.extend(put_off)

    def _take_turn(self, container: _LongContainer) -> bool:
        """Returns whether it may have more members."""
        node, is_older = container.node, container.taken >= NAMED_MEMBERS
        members = list(islice(container.members, container.turn * container.per_member))
        if members:
            self.add(node.child(OLDER_MEMBERS if is_older else MEMBERS, is_end=is_older), self._data_among(members))
            self.spread()
        count = len(members) // container.per_member
        is_full_turn = count == container.turn
        node.walked += count
        container.taken, container.turn = container.taken + count, min(2 * container.turn, _MAX_TURN)
        return is_full_turn

    def _visit(self, node: Node, group: list[Any]) -> None:
        """Charge objects of one class to a node, and add what they refer to."""
        first = group[0]
        kind = self.kinds.get(id(type(first))) or self.kinds.of(first)
        self.objects += len(group)
        node.objects += len(group)
        before = node.host + node.figures.get("gpu", 0)
        try:
            node.host += sum(map(kind.sizeof, group)) + _OBJECT_OVERHEAD * len(group)
        except (TypeError, ValueError, RuntimeError):
            node.add("opaque", len(group))
        if kind.category > TEXT:
            self._weigh(node, group, kind)
        # Where all is charged to one node, the first objects are those at its path, and the rest only hang from them.
        weight = node.host + node.figures.get("gpu", 0) - before
        if kind.category <= TEXT:
            weight -= _MAX_UNNAMED_TEXT * len(group)  # A dict's keys say less than its values, unless they are large.
        if node.example is None or (weight > node.example_weight and not node.is_end):
            node.example, node.example_weight = first, weight
        if kind.category <= TEXT:
            return
        if kind.category == CONTAINER:
            self._add_members(node, group, kind)
            if type(first) is kind.base:
                return
        if not kind.has_referents:
            return
        if not node.is_end:
            self._add_attributes(node, group, kind)
        elif kind.category != CONTAINER:
            self.add(node, self._data_among(get_referents(*group)))
        elif kind.get_dict:
            self.add(node, map(kind.instance_dict, group))

    def _weigh(self, node: Node, group: list[Any], kind: Kind) -> None:
        key = id(kind)
        if key not in self._weighers:
            self._weighers[key] = self.weigher.function_for(type(group[0]), kind)
        if weigh := self._weighers[key]:
            for thing in group:
                if hidden := weigh(thing, node):
                    self._add_loose(node, hidden)
        elif kind.is_opaque:
            node.add("opaque", len(group))

    def _add_members(self, node: Node, containers: list[Any], kind: Kind) -> None:
        if self.meets_unfinished and kind.base in (list, tuple):
            containers, kind = [get_referents(each)[::-1] for each in containers], self.kinds.of([])
        lengths = list(map(kind.base.__len__, containers))
        node.length += sum(lengths)
        if max(lengths) > _LONG:
            for container, length in zip(containers, lengths):
                if length > _LONG:
                    per_member = 2 if kind.base is dict else 1
                    self._long.append(_LongContainer(node, kind.newest_members(container), per_member))
                    node.walked -= length
            containers = [container for container, length in zip(containers, lengths) if length <= _LONG]
        node.walked += sum(lengths)
        members: list[Any] = []
        for container in containers:
            members += dict.values(container) if kind.base is dict else kind.base.__iter__(container)
        for container in containers if kind.base is dict else ():
            members += dict.keys(container)
        if members and (groups := self.claim(self._data_among(members))):
            self._queue.append((node.child(MEMBERS), groups))

    def _add_attributes(self, node: Node, group: list[Any], kind: Kind) -> None:
        if kind.category == CODE:
            self.code += get_referents(*group)
            return
        if kind.category != CONTAINER:
            # Asking for the attributes of an object that has none would give it a dict.
            group = [thing for thing in group if not kind.get_dict or _refers_to_more_than_its_class(thing)]
        self.add_named(node, [item for thing in group for item in kind.named(thing)])
        if kind.category in (CLASS, FUNCTION):
            self.code += get_referents(*group)
            return
        for thing in group:
            attributes = kind.instance_dict(thing)
            if attributes is not None and self.claim([attributes]):
                node.host += dict.__sizeof__(attributes)
                if dict.__len__(attributes) > _LONG and self.unseen(dict.values(attributes)):
                    self._add_members(node.child(UNNAMED), [attributes], self.kinds.of({}))
                self.code += dict.values(attributes)
            if kind.category != CONTAINER:
                self._add_loose(node, get_referents(thing))

    def _add_loose(self, node: Node, referents: list[Any]) -> None:
        """Add what an object holds under no name. If that is much, it is a container written in C, like a cache."""
        if len(referents) > _LONG and not node.is_end:
            self._add_members(node, [referents], self.kinds.of([]))
        elif groups := self.claim(self._data_among(self.unseen(referents))):
            self._queue.append((node.child(UNNAMED), groups))

    def _data_among(self, things: list[Any]) -> list[Any]:
        return things if self.follows_code else self._without_library_classes(things)

    def _without_library_classes(self, things: list[Any]) -> list[Any]:
        """The libraries' classes are reached from their modules, under better names than an instance gives them."""
        return [thing for thing in things if not issubclass(type(thing), type) or self._job.owns_class(thing)]

    def _may_hold_data(self, code: Any, category: int) -> bool:
        return category == FUNCTION and (bool(code.__closure__) or self._job.owns(code.__code__.co_filename))


def _refers_to_more_than_its_class(thing: object) -> bool:
    referents = get_referents(thing)
    return len(referents) > 1 or (bool(referents) and referents[0] is not type(thing))
