"""Takes one heap snapshot: walks from the job's own variables, then from its libraries, then all that is left."""

from __future__ import annotations

import gc
import sys
from collections import Counter
from contextlib import nullcontext

from ..classes import class_name, loaded, module_namespace
from ..frames import function_name, outermost_first
from ..job_code import PROBE_FILE, JobCode, private_modules, probe_namespaces
from .references import CLASS, frame_variables, labelled
from .tree import Node
from .unreached import add_unreached
from .walk import Walk, WalkEndedError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import CodeType, FrameType
    from typing import Any

LIBRARY_CODE = "[library code]"
_OWN_OBJECTS_FIRST = 60_000  # Of the job's long containers, before its libraries have their turn.
_THREAD_MACHINERY = ("threading.py", "futures/thread.py")


def module_label(name: object) -> str:
    return "" if name in ("__main__", "__mp_main__") or type(name) is not str else name


class Snapshot:
    """The labels of `root`'s children are a module's name, `function()`, or a name in square brackets."""

    def __init__(self, job: JobCode, threads: dict[int, FrameType], long_running: set[int]) -> None:
        """`long_running` has the addresses of the code that stays on the stacks. Other calls come and go by chance."""
        self._own_first_object: list[object] = []
        self.job, self.root, self._long_running = job, Node(), long_running
        stacks = map(outermost_first, reversed(threads.values()))
        self.stacks = [stack for stack in stacks if stack[0].f_code.co_filename != PROBE_FILE]
        frames = (frame for top in threads.values() for frame in outermost_first(top))
        self._probe_frames = [frame for frame in frames if frame.f_code.co_filename == PROBE_FILE]
        self.comparable: list[str] = []
        """The roots that were walked to their end, apart from long containers."""
        self.is_whole = False

    def take(self, must_end: Callable[[], bool], *, whole: bool) -> None:
        """Without `whole`, only the job's own variables are followed, which takes a moment and copies few pages."""
        self.walk = walk = Walk(self.job, must_end)
        by_name = {**sys.modules, **private_modules}
        modules = [(name, module_namespace(module)) for name, module in by_name.items()]
        own = self.job.namespaces()
        walk.claim([sys.modules, *by_name.values(), *own, *(namespace for _, namespace in modules)])
        walk.claim([self, vars(self), *self._probe_frames, *(frame for stack in self.stacks for frame in stack)])
        # A tensor subclass's __torch_function__ is called even for its shape.
        with loaded("torch._C").get("DisableTorchFunction", nullcontext)():
            try:
                self._add_own_variables(own)
                walk.take_long_containers(_OWN_OBJECTS_FIRST)
                if whole:
                    self._add_libraries(modules)
                    self._add_the_rest()
            except WalkEndedError:
                pass

    def thread_functions(self) -> Counter[CodeType]:
        """How many threads run each function."""
        return Counter(self.entry_frame(stack).f_code for stack in self.stacks[1:])

    def entry_frame(self, stack: list[FrameType]) -> FrameType:
        """The call that says best what a thread is for."""
        own = (frame for frame in stack if self.job.owns(frame.f_code.co_filename))
        target = (frame for frame in stack if not frame.f_code.co_filename.endswith(_THREAD_MACHINERY))
        return next(own, None) or next(target, None) or stack[min(3, len(stack) - 1)]

    def _finish_stage(self) -> None:
        self.walk.spread()
        self.comparable = list(self.root.children)

    def _add_own_variables(self, namespaces: list[dict[Any, Any]]) -> None:
        for namespace in namespaces:
            self._add_globals(module_label(namespace.get("__name__")), namespace)
        self._finish_stage()
        # The outer calls go first, as their names for an object last longest.
        for stacks in self.stacks[:1], self.stacks[1:]:
            for depth in range(max(map(len, stacks), default=0)):
                frames = (stack[depth] for stack in stacks if depth < len(stack))
                self._add_locals([frame for frame in frames if id(frame.f_code) in self._long_running])
        self._finish_stage()

    def _add_globals(self, label: str, namespace: dict[Any, Any]) -> None:
        variables = [(name, value) for name, value in labelled(namespace.items()) if name != ".__builtins__"]
        self.walk.add_named(self.root.child(label), variables)

    def _add_locals(self, frames: list[FrameType]) -> None:
        by_function: dict[str, list[FrameType]] = {}
        for frame in frames:
            by_function.setdefault(f"{function_name(frame.f_code)}()", []).append(frame)
        for label, alike in by_function.items():
            self.walk.add_named(self.root.child(label), [item for frame in alike for item in frame_variables(frame)])
        self.walk.spread()

    def _add_libraries(self, modules: list[tuple[str, dict[Any, Any]]]) -> None:
        walk = self.walk
        of_probe = set(map(id, probe_namespaces()))
        modules = [(name, namespace) for name, namespace in modules if id(namespace) not in of_probe]
        walk.follows_code = True
        for name, namespace in modules:
            # A class is named after the module that defines it, not after the first that imports it.
            classes = [value for value in namespace.values() if walk.kinds.of(value).category == CLASS]
            defined = (cls for cls in classes if type.__dict__["__module__"].__get__(cls) is namespace.get("__name__"))
            walk.add_named(self.root.child(module_label(name)), labelled((class_name(cls), cls) for cls in defined))
        for name, namespace in modules:
            self._add_globals(module_label(name), namespace)
        self._finish_stage()

    def _add_the_rest(self) -> None:
        walk = self.walk
        walk.take_long_containers()
        passing = [frame for stack in self.stacks for frame in stack if id(frame.f_code) not in self._long_running]
        self._add_locals(passing)
        self._add_code()
        # The probe's own memory is charged to a node that is thrown away.
        variables = [value for frame in self._probe_frames for _, value in frame_variables(frame)]
        walk.add(Node(is_end=True), variables + [value for each in probe_namespaces() for value in each.values()])
        self._finish_stage()
        walk.take_long_containers()
        add_unreached(self.root, walk, self._objects_of_the_job(), self.stacks, self.job)
        self._add_code()
        self._finish_stage()
        self.is_whole = True

    def _add_code(self) -> None:
        self.walk.take_long_containers()
        code, self.walk.code = self.walk.code, []
        self.walk.add(self.root.child(LIBRARY_CODE, is_end=True), code)
        self.walk.spread()
        self.walk.take_long_containers()

    def _objects_of_the_job(self) -> list[Any]:
        """All that the collector tracks and the walk has not seen. The walk's own are the last of the youngest."""
        young = gc.get_objects(0)
        del young[list(map(id, young)).index(id(self._own_first_object)) :]
        found = self.walk.unseen(young)
        del young
        for generation in 1, 2:
            found += self.walk.unseen(gc.get_objects(generation))
        return found
