"""Runs init on the host's own Python, so that an image needs no Python, shell or C library."""

import importlib.util
import os
import re
import sys
from contextlib import suppress
from pathlib import Path

from .. import guest
from ..model import guest_paths
from ..model.mount import Mount
from ..util.paths import modified

_LIBRARY = re.compile(r"(/.*/(?:lib|ld-)[^/]*\.so[.\d]*)$", re.MULTILINE)
_BOOT = f"import sys; sys.path.append('{guest_paths.CODE}'); import guest.init; guest.init.main()"
_FLAGS = ("-I", "-S", "-B", "-X", "utf8")
_RELAY_PYTHON = f"{guest_paths.HOST}/bin/python3"


def init_command() -> tuple[list[str], list[Mount]]:
    """Returns init's command line, less the channel's address, and the mounts that it needs."""
    python, mounts = host_python()
    code = Mount(Path(guest.__file__).parent, guest_paths.CODE / "guest", read_only=True)
    return [*python, "-c", _BOOT], [*mounts, code]


def host_python() -> tuple[list[str], list[Mount]]:
    """Returns the command that starts this Python inside a sandbox, and the mounts that it needs.

    Only Linux's runs there. Elsewhere these are the places at which the relay puts its own.
    """
    if sys.platform != "linux":
        lib = guest_paths.HOST / "lib"
        return [f"{lib}/ld.so", "--library-path", str(lib), _RELAY_PYTHON, *_FLAGS], []
    # So that this process has every library mapped that init uses. It has all but this one's.
    importlib.import_module("ctypes")
    _write_bytecode()
    python = Path(getattr(sys, "_base_executable", sys.executable)).resolve()
    mapped = os.fsdecode(Path("/proc/self/maps").read_bytes())
    libraries = {Path(match) for match in _LIBRARY.findall(mapped)}
    folders = sorted({library.parent for library in libraries})
    search = ":".join(map(_inside, folders))
    loader = [
        word
        for library in libraries
        if library.name.startswith("ld-")
        for word in (_inside(library), "--library-path", search)
    ]
    sources = {python, Path(os.__file__).parent.resolve(), *folders}
    mounts = [Mount(source, Path(_inside(source)), read_only=True) for source in sources]
    return [*loader, _inside(python), *_FLAGS], mounts


def _write_bytecode() -> None:
    """Imports init if its bytecode is missing or old. Init cannot write any, and uv writes none."""
    folder = os.path.dirname(guest.__file__)
    sources = (entry for entry in os.scandir(folder) if entry.name.endswith(".py"))
    bytecode = Path(importlib.util.cache_from_source(f"{folder}/init.py"))
    if modified(bytecode) < max(entry.stat().st_mtime for entry in sources):
        importlib.import_module(".init", guest.__name__)
        with suppress(OSError):
            os.utime(bytecode)


def belongs_to_init(target: Path) -> bool:
    """Says whether a mount shows init's code, or the host's Python that runs it."""
    return target.is_relative_to(guest_paths.HOST) or target.is_relative_to(guest_paths.CODE)


def _inside(path: Path) -> str:
    return f"{guest_paths.HOST}{path}"
