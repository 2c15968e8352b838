"""Hooks for the errors that never reach the interpreter's top level. They stay for good, so `attach` sets none.

No hook is on the stack while an exception of the job's passes, so no traceback shows one. An audit hook would see
more, but would slow the whole job, and a stand-in for `sys.exit` would break tests that mock that.
"""

from __future__ import annotations

import sys
from contextlib import suppress

from ..classes import class_namespace, loaded

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


def watch_worker_failure(on_failure: Callable[[], None]) -> bool:
    """Call `on_failure` while `multiprocessing` handles the exception that ends this child. False if it is not loaded.

    Its handler calls no hook, but it asks the process for its name, to print that above the traceback.
    """
    base = loaded("multiprocessing.process").get("BaseProcess")
    name: Any = base and class_namespace(base).get("name")
    if type(name) is not property:
        return False

    def get_name(process: object) -> object:
        with suppress(Exception):
            caller = sys._getframe(1)
            if caller.f_code.co_name == "_bootstrap" and caller.f_globals is loaded("multiprocessing.process"):
                on_failure()
        return name.__get__(process)

    setattr(base, "name", name.getter(get_name))  # noqa: B010
    return True


def watch_caught_gpu_errors(on_caught: Callable[[BaseException], None]) -> bool:
    """Call `on_caught` with each of PyTorch's OutOfMemoryErrors as the job lets go of it. False if it is not loaded.

    By then its traceback is whole, and no lock of the allocator's is held. PyTorch's own observer would take the GIL
    in the middle of an operator, under whatever locks that holds.
    """
    natives = loaded("torch._C")
    error_class = natives.get("OutOfMemoryError") or natives.get("_OutOfMemoryError")
    if error_class is None:
        return False

    def finalize(error: BaseException) -> None:
        try:  # At the interpreter's end, `suppress` may be gone.
            _call_uncompiled(on_caught, error)
        except Exception:
            pass

    if "__del__" not in class_namespace(error_class):
        with suppress(TypeError):
            error_class.__del__ = finalize
    return True


def _call_uncompiled(function: Callable[[BaseException], None], error: BaseException) -> None:
    """Switch torch.compile off on this thread meanwhile, or it would try to compile the probe's functions."""
    set_compiler = loaded("torch._C._dynamo.eval_frame").get("set_eval_frame") or (lambda _: None)
    compiler = set_compiler(None)
    try:
        function(error)
    finally:
        set_compiler(compiler)
