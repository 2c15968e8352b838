"""With this directory on PYTHONPATH, each Python starts the probe, and then its own sitecustomize.

Every Python in the job reads this file, so it must be valid in the oldest.
"""

import os
import sys


def _start_probe(package):  # type: (str) -> None
    from importlib import util

    spec = util.spec_from_file_location("_memslope_probe", os.path.join(package, "__init__.py"))
    if spec and spec.loader:
        sys.modules[spec.name] = util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[spec.name])


def _run():  # type: () -> None
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != here]
    try:
        if sys.version_info >= (3, 9) and sys.implementation.name == "cpython":
            _start_probe(os.path.dirname(here))
    except Exception:
        pass
    own = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if getattr(error, "name", "sitecustomize") != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", own)


_run()
