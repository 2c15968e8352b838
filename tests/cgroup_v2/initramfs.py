"""The guest's whole file system: this Python, memslope from the working tree, runc, and the programs in guest/."""

import importlib.util
import os
import py_compile
import re
import stat
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from tests.support.live import ROOT

PYTHON = Path(sys.executable).resolve()
LIBRARY = Path("/app")
_DEPENDENCIES = ("click", "prometheus_client", "pynvml")  # All that `run` and a sidecar import.
_LEFT_OUT = re.compile(r"test|idlelib|ensurepip|lib2to3|_?tkinter.*|config-.*|(site|dist)-packages|.*\.opt-\d\.pyc")


class Archive:
    """A cpio archive in the `newc` format, which is the one that Linux unpacks."""

    def __init__(self, file):
        self._file, self._paths = file, {Path("/")}

    def add(self, path, data=b"", mode=stat.S_IFREG | 0o755, mtime=0):
        if path in self._paths:
            return
        self.add(path.parent, mode=stat.S_IFDIR | 0o755)
        self._paths.add(path)
        self._write(os.fsencode(path.relative_to("/")), data, mode, mtime)

    def copy(self, source, path=None):
        """With its time, which tells Python that the cached bytecode is still good."""
        self.add(path or source, source.read_bytes(), mtime=int(source.stat().st_mtime))

    def close(self):
        self._write(b"TRAILER!!!", b"", 0, 0)

    def _write(self, name, data, mode, mtime):
        fields = len(self._paths), mode, 0, 0, 1, mtime, len(data), 0, 0, 0, 0, len(name) + 1, 0
        for part in b"070701" + b"".join(b"%08x" % field for field in fields) + name + b"\0", data:
            self._file.write(part + bytes(-len(part) % 4))


def write_initramfs(path, runc):
    standard = list(_files(Path(sysconfig.get_path("stdlib"))))
    libraries = _shared_libraries([PYTHON, runc, *(file for file in standard if file.suffix == ".so")])
    packages = [ROOT / "exporter/memslope", *map(_location, _DEPENDENCIES), *Path(__file__).parent.glob("guest/*.py")]
    with path.open("wb") as file:
        archive = Archive(file)
        for source in PYTHON, *standard, *libraries:
            archive.copy(source)
        archive.copy(Path(runc), Path("/usr/bin/runc"))
        for package in packages:
            for source in _files(package):
                if source.suffix != ".pyc":
                    _add_compiled(archive, source, LIBRARY / source.relative_to(package.parent))
        archive.add(Path("/init"), f"#!{PYTHON}\nimport init\ninit.main()\n".encode())
        archive.close()


def _add_compiled(archive, source, path):
    """To compile memslope would take the guest longer than any test."""
    archive.copy(source, path)
    if source.suffix == ".py":
        with tempfile.TemporaryDirectory() as directory:
            compiled = py_compile.compile(source, f"{directory}/compiled", path, doraise=True)
            archive.copy(Path(compiled), Path(importlib.util.cache_from_source(path)))


def _files(top):
    if top.is_file():
        yield top
    elif top.is_dir():
        for entry in sorted(top.iterdir()):
            yield from () if _LEFT_OUT.fullmatch(entry.name) else _files(entry)


def _location(module):
    origin = Path(importlib.util.find_spec(module).origin)
    return origin.parent if origin.name == "__init__.py" else origin


def _shared_libraries(programs):
    # ldd fails for a static program, and still lists the others' libraries.
    listing = subprocess.run(["ldd", *programs], capture_output=True, text=True).stdout
    found = {Path(os.path.normpath(path)) for path in re.findall(r"(/\S+) \(0x", listing)}
    # glibc loads this one by itself, to end a thread.
    return sorted(found | {library.with_name("libgcc_s.so.1") for library in found if library.name == "libc.so.6"})
