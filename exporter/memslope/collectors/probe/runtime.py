"""Finds a process's language runtime, or that it is plain compiled code, from the files that it maps."""

import re
from functools import partial

from memslope.collectors.kernel.files import read_bytes
from memslope.collectors.kernel.procfs import Procfs
from memslope.model.samples import NATIVE, PYTHON

_MAX_BYTES = 2**20
_KNOWN = re.compile(
    rb"/(?:lib)?(python|pypy|julia|jvm|java|node|deno|bun|ruby|perl|luajit|lua|R|coreclr|mono|php|beam|tcl|guile|octave"
    rb"|mwmcr|[gm]?awk|bash|zsh)(?:sh)?(?:[-.\d][^/\n]*)?$",
    re.MULTILINE,
)
_OTHER_NAMES = {"pypy": PYTHON, "jvm": "java", "coreclr": ".NET", "mwmcr": "MATLAB", "beam": "Erlang"}
_GENERATED_CODE = re.compile(rb" r[w-]xp 00000000 00:00 0 *$", re.MULTILINE)
_GO_HEAP = re.compile(rb"^(?:c0|40)00000000-|\[anon: Go", re.MULTILINE)
_TENSOR_LIBRARY = re.compile(rb"libtorch|/jaxlib/|tensorflow|libcuda|/cupy/|libmxnet|/paddle/|libamdhip")
_C_LIBRARY = re.compile(rb"/(?:libc[.-]|ld-musl)")


def find_runtime(procfs: Procfs, pid: int) -> tuple[str | None, bool | None]:
    """The runtime's name or NATIVE, and whether a framework with tensors is loaded. Raises OSError.

    Either is None if the mapped files do not tell.
    """
    maps = procfs.deadline.call(pid, partial(read_bytes, procfs.path(pid, "maps"), _MAX_BYTES))
    has_tensors = bool(_TENSOR_LIBRARY.search(maps))
    return _runtime_in(maps), has_tensors if has_tensors or 0 < len(maps) < _MAX_BYTES else None


def _runtime_in(maps: bytes) -> str | None:
    if known := _KNOWN.search(maps):
        return _OTHER_NAMES.get(known[1].decode(), known[1].decode())
    if _GO_HEAP.search(maps):
        return "Go"
    plain = len(maps) < _MAX_BYTES and _C_LIBRARY.search(maps) and not _GENERATED_CODE.search(maps)
    return NATIVE if plain else None
