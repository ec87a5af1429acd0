"""Runs in the relay's image, and copies its Python with all that it loads into a volume.

The arguments are the places in the volume of the loader and the interpreter. The interpreter
is put in place last, so a volume that has it is complete. Several may fill one volume at once.
"""

import compileall
import ctypes
import os
import re
import shutil
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

_UNWANTED = ("test", "idlelib", "ensurepip", "pydoc_data", "site-packages", "config-*")


def main(loader: Path, python: Path) -> None:
    library = Path(os.__file__).parent
    for name, source in _shared_libraries(library).items():
        _place(loader.parent / name, _copy_of(source))
        if name.startswith("ld-"):
            _place(loader, _copy_of(source))

    def copy_library(draft: Path) -> None:
        shutil.copytree(library, draft, ignore=shutil.ignore_patterns(*_UNWANTED))
        compileall.compile_dir(draft, quiet=2)  # The volume is read-only from now on.

    def copy_python(draft: Path) -> None:
        shutil.copy(sys.executable, draft)
        os.sync()  # A VM that is cut off must not leave a volume that only looks complete.

    _place(python.parents[1] / sys.platlibdir / library.name, copy_library)
    _place(python, copy_python)


def _shared_libraries(library: Path) -> dict[str, Path]:
    """Of the interpreter and every extension module, under each name that they go by."""
    for module in library.glob("lib-dynload/*.so"):
        with suppress(OSError):
            ctypes.CDLL(module)
    maps = Path("/proc/self/maps").read_text()
    mapped = set(map(Path, re.findall(r"(/.*/(?:lib|ld-)[^/]*\.so[.\d]*)$", maps, re.MULTILINE)))
    names = (name for folder in {path.parent for path in mapped} for name in folder.iterdir())
    return {name.name: name for name in names if name.resolve() in mapped}


def _copy_of(source: Path) -> Callable[[Path], object]:
    return lambda draft: shutil.copy(source, draft)


def _place(target: Path, make: Callable[[Path], object]) -> None:
    if target.exists():
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    make(draft := target.with_name(f".{os.urandom(8).hex()}"))
    try:
        draft.replace(target)
    except OSError:  # Another was quicker with this folder.
        shutil.rmtree(draft)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
