"""Describes the gains of the last snapshot for the agent: each holder's path, what it gains, and what it is for."""

from __future__ import annotations

from collections import Counter, deque
from types import FunctionType, TracebackType

from ..classes import bases, class_name, class_namespace, full_names, read_field
from ..frames import function_name
from ..job_code import location
from ..lines.bytecode import lines_storing
from .growth import Gain
from .references import MEMBERS, UNNAMED
from .snapshot import Snapshot
from .tree import GRAPH, OLDER_MEMBERS, Node
from .unreached import GARBAGE, NATIVE_CODE, cycle_through

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from ..job_code import Location

_SIZES = ("host", "gpu", "in_tensors", "in_views", "in_shared", "handles")
_CACHE = "functools._lru_cache_wrapper"
_ROLES = {  # By the class of the holder, or of an object just above it.
    **dict.fromkeys(("queue.Queue", "_queue.SimpleQueue", "asyncio.queues.Queue"), "queue"),
    **dict.fromkeys(("multiprocessing.queues.Queue", "multiprocessing.pool.IMapIterator"), "queue"),
    **dict.fromkeys((_CACHE, "cachetools.Cache"), "cache"),
    "itertools.cycle": "cycle",
    "builtins.traceback": "traceback",
}
_LIBRARY_INTERNALS = ("._mgr",)  # Of a pandas frame.
_MAX_TRACEBACK_ENTRIES, _MAX_CYCLE_CLASSES = 200, 12
_MAX_PATHS = 8
_MANY_ROWS = 512


def describe(gain: Gain, snapshot: Snapshot) -> dict[str, Any]:
    """`intervals` has the figures of each. `paths` are for the line watch, and stay in the probe."""
    path = gain.paths[0]
    nodes = snapshot.root.along(path)
    gained = [nodes[-1].children[MEMBERS]] if gain.members else nodes[-2:] if path[-1] == GRAPH else nodes[-1:]
    arrays = [node.array for top in gained for node in top.subtree() if node.array]
    # A tensor's own description has its grad_fn, which its graph's saved tensors lack.
    array = max(arrays, key=lambda array: (bool(array[1]["grad_fn"]), array[0]))[1] if arrays else None
    examples = [node.example for node in nodes[1:] if node.example is not None]
    holder = nodes[-2 if path[-1] == GRAPH else -1].example
    member = gained[0].example
    described = {
        "holder": path_text(gain.common_path()),
        "holder_type": class_name(type(holder)),
        "type": class_name(type(member)) if gain.members else "graph" if path[-1] == GRAPH else "size",
        "role": _role(examples) or ("exceptions" if gain.members and _has_traceback(gained[0]) else None),
        "bounded": _is_bounded(holder),
        "location": _decorator_line(examples, snapshot) or _raise_line(holder, snapshot),
        "length": nodes[-1].length * len(gain.paths) if gain.members else 0,
        "paths": gain.paths[:_MAX_PATHS],
        "intervals": [_interval(gain, index, array) for index in range(len(gain.figures))],
    }
    if path[-1] in (MEMBERS, OLDER_MEMBERS) and nodes[-2].length >= _MANY_ROWS:
        described["role"] = "rows"
    elif path[0] == NATIVE_CODE:
        described["role"] = described["role"] or "native"
    if path[0] == GARBAGE:
        described.update(_describe_cycle(path[1], snapshot), holder_type=None, paths=[])
    return described


def path_text(path: list[str]) -> str:
    """A path as code. It starts at its last running function, and a chain of like links is cut at the first."""
    steps = [MEMBERS if label == OLDER_MEMBERS else label for label in path if label not in (GRAPH, UNNAMED)]
    repeated = [label for label, count in Counter(steps).items() if count > 3 and label != MEMBERS]
    inside = [label for label in steps if label in _LIBRARY_INTERNALS]
    steps = steps[: min(map(steps.index, repeated + inside), default=len(steps))]
    start = max((position for position, label in enumerate(steps) if "()" in label), default=0)
    return "".join(steps[start:]).lstrip(".") or "[globals]"


def _interval(gain: Gain, index: int, array: dict[str, Any] | None) -> dict[str, Any]:
    figures = gain.figures[index]
    interval: dict[str, Any] = {name: max(0, round(figures.get(name, 0))) for name in _SIZES}
    interval["count"] = gain.members[index] if gain.members else 1
    interval["opaque"] = figures.get("opaque", 0) >= 0.5
    interval["in_threads"] = figures.get("threads", 0) + figures.get("tasks", 0) >= 0.5
    count = round(figures.get("arrays", 0))
    interval["arrays"] = {**array, "count": max(count, 1)} if array and (count > 0 or not gain.members) else None
    return interval


def _role(examples: list[Any]) -> str | None:
    for example in examples[:-4:-1]:
        if role := next(filter(None, map(_ROLES.get, full_names(type(example)))), None):
            return role
    # Metrics have no common base class, but all have these two methods.
    methods = {name for owner in examples[-2:-1] for base in bases(type(owner)) for name in class_namespace(base)}
    return "metric" if {"reset", "update"} <= methods else None


def _has_traceback(members: Node) -> bool:
    return any(type(node.example) is TracebackType and node.depth < members.depth + 4 for node in members.subtree())


def _is_bounded(holder: Any) -> bool:
    if _CACHE in full_names(type(holder)):
        return holder.cache_info().maxsize is not None
    return issubclass(type(holder), deque) and read_field(deque, holder, "maxlen") is not None


def _decorator_line(examples: list[Any], snapshot: Snapshot) -> Location | None:
    """Where a library's decorator that keeps results was put on one of the job's functions."""
    job = snapshot.job
    for wrapper in examples[:-5:-1]:
        if type(wrapper) is FunctionType and job.owns(wrapper.__code__.co_filename):
            return None
        wrapped = dict(snapshot.walk.kinds.of(wrapper).named(wrapper)).get(".__wrapped__")
        if type(wrapped) is FunctionType and job.owns(wrapped.__code__.co_filename):
            return location(wrapped.__code__, wrapped.__code__.co_firstlineno)
    return None


def _raise_line(entry: Any, snapshot: Snapshot) -> Location | None:
    """Where an exception is raised again and again. Each time, its traceback gains the calls down to that line."""
    raises: Counter[tuple[Any, int]] = Counter()
    innermost = None
    for _ in range(_MAX_TRACEBACK_ENTRIES):
        if type(entry) is not TracebackType:
            break
        if snapshot.job.owns(entry.tb_frame.f_code.co_filename):
            innermost = entry.tb_frame.f_code, entry.tb_lineno
        if innermost and (entry.tb_next is None or entry.tb_next.tb_frame.f_back is not entry.tb_frame):
            raises[innermost] += 1
        entry = entry.tb_next
    return location(*raises.most_common()[0][0]) if raises else None


def _describe_cycle(heaviest: str, snapshot: Snapshot) -> dict[str, Any]:
    """A cycle among the garbage as a path, and the line that closes it."""
    classes: dict[str, Node] = snapshot.root.children[GARBAGE].children
    garbage = {id(thing) for node in classes.values() for thing in node.example}
    numerous = [label for label, node in classes.items() if 2 * node.length >= classes[heaviest].length]
    for label in [heaviest, *numerous[:_MAX_CYCLE_CLASSES]]:
        if cycle := cycle_through(classes[label].example[-1], garbage, snapshot.walk.kinds):
            steps = [step for _, step in cycle if step and not step.startswith((".__", ".tb_", ".f_"))]
            names = {step.rpartition(".")[2] for step in steps}
            in_frames = {id(thing.f_code) for thing, _ in cycle if class_name(type(thing)) == "frame"}
            # A name that several lines set says nothing, unless just one of them makes the object.
            each_name = (lines_storing({name}, snapshot.job.code(), in_frames) for name in sorted(names))
            sure = (
                found if len(found) == 1 else [line for line in found if line[0].co_name == "__init__"]
                for found in each_name
            )
            lines = sorted((found[0] for found in sure if len(found) == 1), key=lambda line: line[1])
            holder = path_text([label, *steps])
            return {"holder": holder, "type": heaviest[1:], "location": location(*lines[-1]) if lines else None}
    return {"holder": None, "type": heaviest[1:], "location": None}


def describe_pile_up(counts: list[dict[str, int]], snapshot: Snapshot) -> dict[str, Any] | None:
    """The function of which there are more threads in each snapshot than in the one before. `counts` are of each."""
    for code, count in snapshot.thread_functions().most_common():
        name = function_name(code)
        each = [earlier.get(name, 0) for earlier in counts]
        if all(before < after for before, after in zip(each, each[1:])):
            stack = next(stack for stack in snapshot.stacks[1:] if snapshot.entry_frame(stack).f_code is code)
            own = [frame for frame in stack if snapshot.job.owns(frame.f_code.co_filename)]
            waiting_at = location(own[-1].f_code, own[-1].f_lineno) if own else None
            return {
                "unit": "threads",
                "function": name,
                "count": count,
                "added": count - each[0],
                "location": waiting_at,
            }
    return None


def describe_tasks(gains: list[Gain], snapshot: Snapshot) -> dict[str, Any] | None:
    """The function of the unfinished asyncio tasks that holders gain."""
    added = [sum(gain.figures[index].get("tasks", 0) for gain in gains) for index in (0, -1)]
    scale = snapshot.walk.weigher
    if min(added) < 1 or not scale.tasks:
        return None
    code, count = scale.tasks.most_common()[0]
    frame = scale.task_examples[code]
    waiting_at = location(code, frame.f_lineno) if frame and snapshot.job.owns(code.co_filename) else None
    total = round(sum(figures.get("tasks", 0) for gain in gains for figures in gain.figures))
    return {
        "unit": "tasks",
        "function": function_name(code),
        "count": max(count, total),
        "added": total,
        "location": waiting_at,
    }
