"""Receives the probe's modules from `memslope attach`, and starts the probe. It is sent as text, and never imported.

It runs on a new thread of a job that is at work, with the socket to memslope as `link`. So it leaves `sys.path`,
`sys.meta_path` and the job's files alone, and keeps the probe's modules out of `sys.modules`.
"""

from __future__ import annotations

import _socket
import _thread
import builtins
import os
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    link: _socket.socket

PACKAGE = "_memslope_attached"
STANDARD_MODULES = """bisect collections contextlib copyreg ctypes dis enum functools heapq io json keyword math opcode
    operator re reprlib select sre_compile sre_constants sre_parse struct sysconfig threading types warnings""".split()  # noqa: SIM905
"""Those that the probe imports, or that they do."""
_PROBE_FILE, _DIRECTORY = "<memslope probe>", "<memslope attach>"
_MAX_MESSAGE_BYTES = 65536
_MAX_FORK_WAIT_SECONDS = 10.0  # The thread that forks may hold a lock for which the loader waits.


class ForkGate:
    """Has the job's forks wait while `lock` is held. A child would else inherit the locks of a half-done import."""

    def __init__(self) -> None:
        self.lock = _thread.allocate_lock()
        self._forking: int | None = None  # The thread that holds the lock for its fork.
        # One for each of the interpreter's lists, and each an object of its own, by which that list can be found.
        self.handlers = before, in_parent, in_child = self._wait, self._let_go, self._let_go
        os.register_at_fork(before=before, after_in_parent=in_parent, after_in_child=in_child)

    def _wait(self) -> None:
        if self.lock.acquire(timeout=_MAX_FORK_WAIT_SECONDS):
            self._forking = _thread.get_ident()

    def _let_go(self) -> None:
        if self._forking == _thread.get_ident():
            self._forking = None
            self.lock.release()


class Importer:
    """Imports the probe's modules from their source, as their own `__import__`."""

    def __init__(self, sources: dict[str, bytes]) -> None:
        """`sources` are by path, such as `heap/walk.py`."""
        self._sources = sources
        self._builtins = {**vars(builtins), "__import__": self._import}
        self.modules: dict[str, Any] = {}

    def load(self, name: str) -> Any:
        """A module by its name within the probe, such as `heap.walk`."""
        if name not in self.modules:
            path = name.replace(".", "/") + ".py"
            module = self.modules[name] = type(sys)(f"{PACKAGE}.{name}")
            vars(module).update(__builtins__=self._builtins, __file__=f"{_DIRECTORY}/{path}")
            # What has no file is a package, and those have no code.
            exec(compile(self._sources.get(path, b""), _PROBE_FILE, "exec", dont_inherit=True), vars(module))
        return self.modules[name]

    def _import(self, name: str, namespace: Any = None, _: Any = None, wanted: Any = (), level: int = 0) -> Any:
        if not level:
            return builtins.__import__(name, None, None, wanted)
        steps = [*namespace["__name__"].split(".")[1:-level], *filter(None, name.split("."))]
        module = self.load(".".join(steps))
        for member in wanted:
            if "/".join([*steps, member]) + ".py" in self._sources:
                setattr(module, member, self.load(".".join([*steps, member])))
        return module


def receive_sources() -> dict[str, bytes]:
    sources: dict[str, bytes] = {}
    while True:
        path, _, source = link.recv(_MAX_MESSAGE_BYTES).partition(b"\n")  # noqa: F821
        if not path:
            return sources
        sources[path.decode()] = source


def find_shadowed() -> str | None:
    """A standard module for which the probe would get, and run, a file of the job's."""
    standard = os.path.dirname(os.__file__)
    machinery = sys.modules["_frozen_importlib_external"]
    for name in STANDARD_MODULES:
        if name in sys.modules or name in sys.builtin_module_names:
            file = getattr(sys.modules.get(name), "__file__", None)
        else:
            file = getattr(machinery.PathFinder.find_spec(name), "origin", None)
        if file and not os.path.realpath(file).startswith(os.path.realpath(standard)) and "lib-dynload" not in file:
            return str(name)
    return None


def is_monkey_patched() -> bool:
    """Whether gevent or the like has put its own functions in place of those for threads."""
    return not all(isinstance(function, type(len)) for function in (_thread.start_new_thread, time.sleep))


def start(sources: dict[str, bytes], gate: ForkGate) -> str:
    """Returns `ready`, or a word that says why the probe has not started."""
    if shadowed := find_shadowed():
        return f"shadowed {shadowed}"
    importer, mark = Importer(sources), object()
    if vars(sys).setdefault(PACKAGE, mark) is not mark:
        return "busy"
    try:
        # First, so that compiling the rest starts no collection on this thread.
        collections = importer.load("garbage_collector").collections
        collections.pause()
        try:
            visit = importer.load("visit")
            visit.Visit(importer.modules, link, gate.handlers, lambda: vars(sys).pop(PACKAGE, None))  # noqa: F821
        finally:
            collections.resume()
    except BaseException:
        vars(sys).pop(PACKAGE, None)
        raise
    return "ready"


def answer(word: str) -> None:
    link.send(word.encode(), _socket.MSG_NOSIGNAL)  # noqa: F821
    link.close()  # noqa: F821


def main() -> None:
    if is_monkey_patched():
        receive_sources()
        answer("patched")
        return
    # Well before the lock is taken, so that no fork is under way that has not passed the gate.
    gate = ForkGate()
    sources = receive_sources()
    with gate.lock:
        try:
            word = start(sources, gate)
        except Exception as error:
            word = f"failed {type(error).__name__}"
        answer(word)


if __name__ == "loader":
    main()
