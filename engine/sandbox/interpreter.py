"""Runs init on the host's own Python, so that an image needs no Python, shell or C library."""

import os
import re
import sys
from pathlib import Path

from ..config.settings import Mount
from . import places
from .inside import init

_LIBRARY = re.compile(r"(/.*/(?:lib|ld-)[^/]*\.so[.\d]*)$", re.MULTILINE)
_BOOT = f"import sys; sys.path.append('{places.CODE}'); import inside.init; inside.init.main()"


def init_command() -> tuple[list[str], list[Mount]]:
    """Init's command line, less the channel's address, and the mounts that it needs."""
    python, mounts = host_python()
    code = Mount(Path(init.__file__).parent, places.CODE / "inside", read_only=True)
    return [*python, "-c", _BOOT], [*mounts, code]


def host_python() -> tuple[list[str], list[Mount]]:
    """How to start this Python inside a sandbox, and the mounts that this needs.

    Init's modules are imported here too, so this process has every library mapped that they use.
    """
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
    return [*loader, _inside(python), "-I", "-S", "-B", "-X", "utf8"], mounts


def _inside(path: Path) -> str:
    return f"{places.HOST}{path}"
