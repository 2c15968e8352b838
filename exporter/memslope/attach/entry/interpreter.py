"""Finds the CPython in a process, by the symbols that its program or its libpython exports."""

import os
import stat
from collections.abc import Iterator, Sequence
from typing import BinaryIO, NamedTuple

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile
from elftools.elf.sections import SymbolTableSection

from memslope.attach.entry.memory import Mapping, ProcessMemory
from memslope.attach.refusal import RESTART_WITH_PROBE, AttachRefusedError, Obstacle, unsupported
from memslope.text import printable

OLDEST, NEWEST = (3, 9), (3, 14)
_FINAL_RELEASE = 0xF
_ANY_CPYTHON, _ONLY_WITHOUT_GIL = "Py_AddPendingCall", "_Py_DecRefShared"
_FIRST_EXPORTED_BY = {"PyIter_Send": (3, 10), "PyThreadState_GetFrame": (3, 9)}  # Py_Version came with 3.11.
_HEADER_BYTES = 4096  # They include the build ID.
_USE_KNOWN_PYTHON = "The probe needs CPython 3.9 to 3.14, with the GIL."


class Interpreter(NamedTuple):
    """The CPython of one process."""

    version: tuple[int, int]
    machine: str  # As ELF names it, such as `EM_X86_64`.
    path: str  # Of the file that it is in, as the memory map has it.
    symbols: dict[str, range]  # The addresses that each exported function or variable takes up.

    def address(self, symbol: str) -> int:
        if symbol not in self.symbols:
            raise unsupported(f"its Python is an unknown build, which does not export {symbol}")
        return self.symbols[symbol].start


class _Exports(NamedTuple):
    """What is read from an ELF file. Addresses count from the file's first byte in memory."""

    machine: str
    is_64_bit: bool
    symbols: dict[str, range]


_exports_by_header: dict[bytes, _Exports] = {}  # All ranks and workers run the same file.


def find_interpreter(pid: int, memory: ProcessMemory, mappings: Sequence[Mapping]) -> Interpreter:
    """Raises AttachRefusedError unless the process has a CPython that the probe knows. It only reads."""
    for mapping, path in _candidates(pid, mappings):
        exports = _exports_of(path, memory.read(mapping.start, _HEADER_BYTES))
        if exports and _ANY_CPYTHON in exports.symbols:
            base = mapping.start
            symbols = {name: range(base + at.start, base + at.stop) for name, at in exports.symbols.items()}
            if not exports.is_64_bit or _ONLY_WITHOUT_GIL in symbols:
                kind = "without the GIL" if exports.is_64_bit else "for 32 bits"
                raise unsupported(f"its Python is an unknown build, one {kind}", _USE_KNOWN_PYTHON)
            return Interpreter(_version(memory, symbols), exports.machine, mapping.path, symbols)
        if not exports and mapping.name.startswith("libpython"):
            raise unsupported(f"its {mapping.name.split()[0]} has been replaced on disk since it was loaded")
    if os.path.basename(os.readlink(f"/proc/{pid}/exe")).startswith("python"):
        raise unsupported("its Python is an unknown build, which exports no symbols")
    raise AttachRefusedError(Obstacle.NOT_CPYTHON, "it is not CPython")


def _candidates(pid: int, mappings: Sequence[Mapping]) -> Iterator[tuple[Mapping, str]]:
    """The program and then each libpython, as the dynamic linker searches them, with a path that memslope can open."""
    program = os.readlink(f"/proc/{pid}/exe")
    starts: dict[str, Mapping] = {}
    with_code = {mapping.path for mapping in mappings if mapping.is_code}
    for mapping in mappings:
        if not mapping.offset and mapping.path in with_code:
            starts.setdefault(mapping.path, mapping)
    if program in starts:
        yield starts[program], f"/proc/{pid}/exe"
    for mapping in starts.values():
        if mapping.name.startswith("libpython"):
            yield mapping, f"/proc/{pid}/root{mapping.path.removesuffix(' (deleted)')}"


def _exports_of(path: str, header: bytes) -> _Exports | None:
    """None if the file is not the one that the process has loaded, whose first bytes are `header`."""
    if header not in _exports_by_header:
        try:
            with _open_regular_file(path) as file:
                if file.read(_HEADER_BYTES) != header:
                    return None
                _exports_by_header[header] = _read_exports(ELFFile(file))
        except (FileNotFoundError, ELFError):
            return None
        except PermissionError:
            fix = f"Run memslope as the job's own user. {RESTART_WITH_PROBE}"
            raise unsupported(f"memslope may not read its {printable(os.path.basename(path))}", fix) from None
    return _exports_by_header[header]


def _open_regular_file(path: str) -> BinaryIO:
    """The job may have put anything there, and just to open a FIFO or a device can block or do harm."""
    place = os.open(path, os.O_PATH)
    try:
        if not stat.S_ISREG(os.fstat(place).st_mode):
            raise FileNotFoundError(path)
        return open(f"/proc/self/fd/{place}", "rb")
    finally:
        os.close(place)


def _read_exports(elf: ELFFile) -> _Exports:
    first = min((load["p_vaddr"] - load["p_offset"] for load in elf.iter_segments("PT_LOAD")), default=0)
    table, symbols = elf.get_section_by_name(".dynsym"), {}
    for symbol in table.iter_symbols() if isinstance(table, SymbolTableSection) else ():
        if symbol.name.startswith(("Py", "_Py")) and symbol["st_shndx"] != "SHN_UNDEF":
            start = symbol["st_value"] - first
            symbols[symbol.name] = range(start, start + symbol["st_size"])
    return _Exports(elf["e_machine"], elf.elfclass == 64, symbols)


def _version(memory: ProcessMemory, symbols: dict[str, range]) -> tuple[int, int]:
    if "Py_Version" not in symbols:
        if known := next((version for symbol, version in _FIRST_EXPORTED_BY.items() if symbol in symbols), None):
            return known
        raise unsupported("its Python is an unknown build, older than 3.9", _USE_KNOWN_PYTHON)
    level, _, minor, major = memory.read(symbols["Py_Version"].start, 4)
    is_final = level >> 4 == _FINAL_RELEASE
    # Until its release, the layout of a version's structures may change. Ubuntu 22.04 has 3.11.0rc1.
    if not OLDEST <= (major, minor) <= NEWEST or (not is_final and (major, minor) == NEWEST):
        name = f"{major}.{minor}" if is_final else f"a pre-release of {major}.{minor}"
        raise unsupported(f"its Python is an unknown build, {name}", f"{_USE_KNOWN_PYTHON} Try a newer memslope.")
    return major, minor
