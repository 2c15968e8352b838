"""With this directory on PYTHONPATH, each Python starts the probe, and then its own sitecustomize.

Every Python in the job reads this file, so it must be valid in the oldest.
"""

import os
import sys


def _start_probe(package):  # type: (str) -> None
    """The job may have a json.py or a select.py of its own. The probe must not load that, nor stand in its way."""
    path, before = list(sys.path), set(sys.modules)
    standard = os.path.dirname(os.__file__)
    sys.path[:] = [entry for entry in path if entry.startswith(standard) and "-packages" not in entry]
    try:
        from importlib import import_module, util

        spec = util.spec_from_file_location("_memslope_probe", os.path.join(package, "__init__.py"))
        if spec and spec.loader:
            sys.modules[spec.name] = util.module_from_spec(spec)
            spec.loader.exec_module(sys.modules[spec.name])
            sys.meta_path.append(import_module(spec.name + ".alias").AliasFinder())
            import_module(spec.name + ".job_code").hide_probe_files()
    finally:
        sys.path[:] = path
    # The job's imports must find what they would have found without the probe. Built-in modules come first anyway.
    for name in set(sys.modules) - before - set(sys.builtin_module_names):
        if not name.startswith("_memslope_probe"):
            del sys.modules[name]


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
