"""Runs inside a trainer, and answers memslope's agent. Importing it starts it: `import memslope.probe`.

It needs only the standard library of CPython 3.9 or later, and works as a copy under any name.
"""

from .reported import progress

__all__ = ["progress"]

try:
    from .lifecycle import start

    start()
except Exception:
    # The job must run whatever is wrong here. The agent tells that no probe answers.
    pass
