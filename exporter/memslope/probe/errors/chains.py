"""Finds the allocation error behind an exception: itself, a cause, or a worker's error that its message quotes.

It runs none of the job's code, and its result refers to no exception, traceback or frame.
"""

from __future__ import annotations

import re

from ..classes import bases, full_names, read_field
from ..frames import outermost_first
from .messages import recognize

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    Stack = list[tuple[str, int, str]]

_MAX_EXCEPTIONS = 32
_MAX_MESSAGE_LENGTH = 2**15
_QUOTES = (
    r"Caught \w+ [^\n]*\nOriginal Traceback"  # From a DataLoader's worker, or a replica of DataParallel.
    r"|\s*-- Process \d+ terminated with the following error"  # From torch.multiprocessing.spawn.
    r'|\n(?:"""|\'\'\')\nTraceback'  # The cause that a pool of processes gives its task's error.
)
_QUOTED_FRAME = r'(?m)^  File "([^\n]+)", line (\d{1,9}), in (\S+)$'
_QUOTED_ERROR = r"(?ms)^([\w.]+): (.*?)(?:\n(?:\"\"\"|''')?)?\Z"


def find_error(exception: BaseException) -> dict[str, Any] | None:
    """The fields of the protocol's `error`, with a `stack`, outermost first, in place of its location.

    It is not `fatal` if the exception only came up while the error was being handled.
    """
    top = read_field(BaseException, exception, "__traceback__")
    callers = outermost_first(top and top.tb_frame.f_back)
    stack = [(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name) for frame in callers]
    waiting, found = [(exception, stack, True)], []
    for _ in range(_MAX_EXCEPTIONS):  # A chain can be a cycle.
        if not waiting:
            break
        exception, stack, is_direct = waiting.pop(0)
        stack = stack + _traceback_of(exception)
        if error := _recognize(exception, stack):
            found.append({**error, "fatal": is_direct})
        waiting += [(other, stack, is_direct and is_cause) for other, is_cause in _behind(exception)]
    # Of a wrapper and its cause, the cause has the line that failed.
    return max(reversed(found), key=lambda error: error["fatal"], default=None)


def _behind(exception: BaseException) -> list[tuple[BaseException, bool]]:
    """The exceptions that led to this one, each with whether it is stated to be the reason."""
    cause, context, hides_context = (
        read_field(BaseException, exception, name) for name in ("__cause__", "__context__", "__suppress_context__")
    )
    group = _base_named(exception, "builtins.BaseExceptionGroup")
    found = [(member, True) for member in (read_field(group, exception, "exceptions") if group else ())]
    if cause is not None:
        found.append((cause, True))
    elif context is not None and not hides_context and not issubclass(type(exception), KeyboardInterrupt):
        found.append((context, issubclass(type(exception), SystemExit)))
    return found


def _traceback_of(exception: BaseException) -> Stack:
    entry, stack = read_field(BaseException, exception, "__traceback__"), []
    while entry:
        stack.append((entry.tb_frame.f_code.co_filename, entry.tb_lineno, entry.tb_frame.f_code.co_name))
        entry = entry.tb_next
    return stack


def _recognize(exception: BaseException, stack: Stack) -> dict[str, Any] | None:
    classes = [name.removeprefix("builtins.") for name in full_names(type(exception))]
    attributes = read_field(BaseException, exception, "__dict__")
    message = _message_of(exception, attributes)
    if re.match(_QUOTES, message):
        # The last one is of the error itself, after its causes, and inside those that quote it in their turn.
        quoted = message.rpartition("Traceback (most recent call last):\n")[2]
        last = re.search(_QUOTED_ERROR, quoted)
        if not last:
            return None
        frames = re.findall(_QUOTED_FRAME, quoted[: last.start()])
        stack = stack + [(file, int(line), function) for file, line, function in frames]
        classes, message = [last[1]], last[2]
    error = recognize(classes, message[:_MAX_MESSAGE_LENGTH].strip())
    return error and {**error, **_failed_child(exception, attributes), "stack": stack}


def _failed_child(exception: BaseException, attributes: dict[str, Any]) -> dict[str, int]:
    """The `pid` that an exception of torch.multiprocessing.spawn blames. Releases differ in where they keep it."""
    base = _base_named(exception, "torch.multiprocessing.spawn.ProcessException")
    pid = base and (attributes.get("pid") or read_field(base, exception, "error_pid"))
    return {"pid": pid} if type(pid) is int else {}


def _base_named(exception: BaseException, name: str) -> type | None:
    found: dict[str, type] = dict(zip(full_names(type(exception)), bases(type(exception))))
    return found.get(name)


def _message_of(exception: BaseException, attributes: dict[str, Any]) -> str:
    if issubclass(type(exception), OSError) and type(number := read_field(OSError, exception, "errno")) is int:
        files = (read_field(OSError, exception, name) for name in ("filename", "filename2"))
        names = [file.decode(errors="replace") if type(file) is bytes else file for file in files]
        return f"[Errno {number}]" + "".join(f" '{name}'" for name in names if type(name) is str)
    # TensorFlow keeps it in `_message`, and a pool's stand-in for a traceback in `tb`.
    texts = attributes.get("_message"), attributes.get("tb"), *read_field(BaseException, exception, "args")[:1]
    return next((text for text in texts if type(text) is str), "")
