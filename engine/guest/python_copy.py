"""Runs in the relay's image, and copies its Python into a volume, where any image can run it.

As a script, it fills a Docker engine's lasting volume. The arguments are the places in the volume
of the loader and the interpreter. The interpreter is put in place last, so a volume that has it is
complete. Several may fill one volume at once.

A pod's volume serves one run, and gets only what is loaded. The official image has no bytecode, so
each import here would add its compilation to every pod's start.
"""

import ctypes
import marshal
import os
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from importlib.machinery import ExtensionFileLoader, FrozenImporter, PathFinder, SourceFileLoader
from importlib.util import MAGIC_NUMBER

_UNWANTED = ("test", "idlelib", "ensurepip", "pydoc_data", "site-packages", "config-*")
_LIBRARY = os.path.dirname(os.__file__)
_EXTENSIONS = "lib-dynload"


def copy_all(loader: str, python: str) -> None:
    """Copies the interpreter with its standard library, and all that any module of it loads."""
    import compileall
    import glob
    import shutil

    def place(target: str, make: Callable[[str], object]) -> None:
        if not os.path.exists(target):
            os.makedirs(folder := os.path.dirname(target), exist_ok=True)
            make(draft := f"{folder}/.{os.urandom(8).hex()}")
            try:
                os.replace(draft, target)
            except OSError:  # Another was quicker with this folder.
                shutil.rmtree(draft)

    def copy_library(draft: str) -> None:
        shutil.copytree(_LIBRARY, draft, ignore=shutil.ignore_patterns(*_UNWANTED))
        compileall.compile_dir(draft, quiet=2)  # The volume is read-only from now on.

    def copy_python(draft: str) -> None:
        _copy(sys.executable, draft)
        os.sync()  # A VM that is cut off must not leave a volume that only looks complete.

    for module in glob.glob(f"{_LIBRARY}/{_EXTENSIONS}/*.so"):
        with suppress(OSError):
            ctypes.CDLL(module)
    for target, source in _shared_libraries(loader).items():
        place(target, lambda draft, source=source: _copy(source, draft))
    place(_library_of(python), copy_library)
    place(python, copy_python)


def copy_loaded(loader: str, python: str) -> None:
    """Copies the interpreter, with the modules that this process has loaded, as bytecode."""
    library = _library_of(python)
    files = _shared_libraries(loader) | {python: sys.executable}
    os.makedirs(f"{library}/{_EXTENSIONS}")
    with open(f"{library}/os.pyc", "wb"):  # Python finds its library by this name alone.
        pass
    for name in [*sys.modules]:
        # Not the module's own spec, since a file may have put another module in its place.
        parent = name.rpartition(".")[0]
        folders = getattr(sys.modules[parent], "__path__", []) if parent else None
        if FrozenImporter.find_spec(name) or not (spec := PathFinder.find_spec(name, folders)):
            continue
        if isinstance(spec.loader, ExtensionFileLoader):
            source = spec.loader.path
            files[f"{library}/{_EXTENSIONS}/{os.path.basename(source)}"] = source
        elif isinstance(spec.loader, SourceFileLoader):
            stem = name.replace(".", "/") + "/__init__" * spec.loader.is_package(name)
            os.makedirs(os.path.dirname(target := f"{library}/{stem}.pyc"), exist_ok=True)
            with open(target, "wb") as file:  # With no source, the rest of the header is unused.
                file.write(MAGIC_NUMBER + bytes(12) + marshal.dumps(spec.loader.get_code(name)))
    copies: dict[str, str] = {}
    for target, source in files.items():
        os.makedirs(os.path.dirname(target), exist_ok=True)
        if (first := copies.setdefault(os.path.realpath(source), target)) == target:
            _copy(source, target)
        else:
            os.symlink(first, target)


def _library_of(python: str) -> str:
    """Returns the folder in which an interpreter at this path looks for its standard library."""
    prefix = os.path.dirname(os.path.dirname(python))
    return f"{prefix}/{sys.platlibdir}/{os.path.basename(_LIBRARY)}"


def _shared_libraries(loader: str) -> dict[str, str]:
    """Returns the mapped libraries, keyed by each path that they need beside `loader`."""
    with open("/proc/self/maps") as maps:
        mapped = {*re.findall(r"(/.*/(?:lib|ld-)[^/]*\.so[.\d]*)$", maps.read(), re.MULTILINE)}
    found: dict[str, str] = {}
    for folder in {*map(os.path.dirname, mapped)}:
        for entry in os.scandir(folder):
            if (os.path.realpath(entry) if entry.is_symlink() else entry.path) in mapped:
                found[f"{os.path.dirname(loader)}/{entry.name}"] = entry.path
                if entry.name.startswith("ld-"):
                    found[loader] = entry.path
    return found


def _copy(source: str, target: str) -> None:
    with open(source, "rb") as old, open(target, "wb") as new:
        os.fchmod(new.fileno(), 0o755)
        while os.sendfile(new.fileno(), old.fileno(), None, 1 << 30):
            pass


if __name__ == "__main__":
    copy_all(*sys.argv[1:])
