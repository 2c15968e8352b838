"""Gives a process a short name. Command lines hold secrets, so only a program, script or module name is taken."""

import re

from memslope.text import short_name

_PYTHON = re.compile(rb"(python|pypy)[\d.]*[a-z]?")
_TITLE = re.compile(rb"[\s=]|://")
_PYTHON_OPTIONS_WITH_VALUE = b"WX"
_SHELL_SCRIPT = (b".sh", b".bash", b".sbatch", b".slurm")
_SCRIPT_SUFFIXES = {
    b"julia": (b".jl",),
    b"node": (b".js", b".mjs"),
    b"ruby": (b".rb",),
    b"perl": (b".pl",),
    b"java": (b".jar", b".java"),
    **dict.fromkeys((b"sh", b"bash", b"dash", b"zsh"), _SHELL_SCRIPT),
}
_MULTIPROCESSING_CHILD = (b"from multiprocessing.spawn import", b"from multiprocessing.forkserver import")


def program_name(arguments: list[bytes], comm: bytes) -> str:
    """The executable's name. A process can put anything in its first argument, so only a plain path is trusted."""
    first = arguments[0] if arguments else b""
    base = _basename(first).lstrip(b"-")
    return short_name(comm.split(b" -")[0] if not base or _TITLE.search(first) else base) or "?"


def process_name(arguments: list[bytes], comm: bytes) -> str:
    """The name that a user knows the process by: `train.py` rather than `python3`."""
    program = _basename(arguments[0]) if arguments else b""
    script = None
    if _PYTHON.fullmatch(program):
        script = _python_script(arguments[1:])
    elif suffixes := _SCRIPT_SUFFIXES.get(program):
        script = _first_script(arguments[1:], suffixes)
    return short_name(script) if script else program_name(arguments, comm)


def is_multiprocessing_child(arguments: list[bytes]) -> bool:
    return b"-c" in arguments and any(argument.startswith(_MULTIPROCESSING_CHILD) for argument in arguments)


def _python_script(arguments: list[bytes]) -> bytes | None:
    rest = iter(arguments)
    for argument in rest:
        if argument == b"-":
            return None
        if not argument.startswith(b"-"):
            return _basename(argument)
        if argument == b"--check-hash-based-pycs":
            next(rest, None)
        # Short options can be run together, as in -um module.
        elif option := re.fullmatch(rb"-[A-Za-z]*?([cmWX])(.*)", argument, re.DOTALL):
            value = option[2] or next(rest, None)
            if option[1] not in _PYTHON_OPTIONS_WITH_VALUE:
                return value if option[1] == b"m" else None
    return None


def _first_script(arguments: list[bytes], suffixes: tuple[bytes, ...]) -> bytes | None:
    for argument in arguments:
        if re.fullmatch(rb"-[a-z]{0,3}[ce]|--eval", argument) and b".jar" not in suffixes:
            return None
        if argument.endswith(suffixes) and not argument.startswith(b"-"):
            return _basename(argument)
    return None


def _basename(path: bytes) -> bytes:
    return path.rstrip(b"/").rpartition(b"/")[2]
