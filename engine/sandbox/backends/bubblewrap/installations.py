"""Tells what the programs in a folder need beside it, by the layout of the folder above."""

import os
import re
from pathlib import Path

# The parts of any prefix. The rest may be anything: ~/.cargo holds tokens, and a checkout its data.
_PARTS = re.compile(r"s?bin|condabin|lib(?:32|64|exec)?|include|pyvenv\.cfg")
# Where there are libraries too, the prefix is an installation, and these belong to it.
_INSTALLED = re.compile(r"share|etc|conf|ssl|boot|jre|man")
# Where a version manager keeps its tools, its plugins and the chosen version.
_MANAGED = re.compile(r"shims|versions?|installs|plugins|tools|\w+env\.d|layout\.v\d+")
# Only a package manager or an unpacked archive fills a prefix that has one of these: conda's,
# Homebrew's, a JDK's or Go's. All of it is shown, but for downloads, services' data and dot files.
_MARKS = ("conda-meta", "Cellar", "jmods", "lib/jrt-fs.jar", "pkg/tool")
_NOT_PROGRAMS = re.compile(r"\..*|var|pkgs|envs|conda-bld|condarc.*")

_PROGRAM_FOLDERS = ("bin", "sbin", "condabin", "shims")
_PYTHON = re.compile(r"(?:python|pypy)[\d.]*t?")


def prefix_of(folder: Path) -> Path | None:
    """Returns the prefix that a folder of programs belongs to, if it has one."""
    has_prefix = folder.name in _PROGRAM_FOLDERS and not holds_home(folder.parent)
    return folder.parent if has_prefix else None


def parts(prefix: Path, *, is_writable: bool) -> list[Path]:
    """Returns what to show of a prefix. If a sandbox can write to it, its layout proves nothing."""
    names = _names(prefix)
    is_own = not is_writable and not _is_general(prefix)
    if is_own and any(os.path.exists(f"{prefix}/{mark}") for mark in _MARKS):
        kept = [prefix / name for name in names if not _NOT_PROGRAMS.fullmatch(name)]
        return [prefix] if len(kept) == len(names) and "conda-meta" not in names else kept
    wanted = [_PARTS]
    if is_own and "lib" in names and ".git" not in names:
        wanted.append(_INSTALLED)
    if is_own and is_version_manager(prefix):
        wanted.append(_MANAGED)
    return [prefix / name for name in names if any(each.fullmatch(name) for each in wanted)]


def is_version_manager(prefix: Path) -> bool:
    shim = f"bin/{prefix.name.lstrip('.')}-shim"
    return any(os.path.exists(f"{prefix}/{name}") for name in ("shims", shim))


def python_parts(prefix: Path) -> list[Path]:
    """Returns what a Python needs to run and to build extensions. Empty if none is installed here.

    Only the interpreter's own names may be links, since the prefix may be of a sandbox's choosing.
    """
    libraries = [
        prefix / "lib" / name for name in _names(prefix / "lib") if _PYTHON.fullmatch(name)
    ]
    if not any(os.path.isfile(library / "os.py") for library in libraries):
        return []
    others = ("lib", "include", "share/zoneinfo", "share/terminfo", "ssl/openssl.cnf")
    folders = libraries if _is_general(prefix) else [prefix / name for name in others]
    programs = [prefix / "bin" / name for name in _names(prefix / "bin") if _PYTHON.fullmatch(name)]
    return [
        *(folder for folder in folders if os.path.realpath(folder) == str(folder)),
        *(program for program in programs if is_python(program.resolve(), prefix)),
    ]


def is_python(program: Path, prefix: Path) -> bool:
    return program.parent == prefix / "bin" and bool(_PYTHON.fullmatch(program.name))


def holds_home(folder: Path) -> bool:
    return Path.home().is_relative_to(folder) or _real(Path.home()).is_relative_to(_real(folder))


def _is_general(prefix: Path) -> bool:
    """Tells whether a prefix holds the user's data too, as ~/.local does under any of its names."""
    data = (Path.home() / ".local/share", Path("/", os.environ.get("XDG_DATA_HOME", "")))
    holds_data = any(_real(folder).is_relative_to(_real(prefix / "share")) for folder in data)
    return prefix.name == ".local" or holds_data or holds_home(prefix)


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _names(folder: Path) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []
