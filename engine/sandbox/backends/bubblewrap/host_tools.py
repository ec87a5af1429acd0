"""Chooses the host's files that bubblewrap shows: programs, and none of the user's data."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from ....model.mount import Mount
from ....model.trusted_exec import TrustedExecutables

_SYSTEM = [
    Path("/", name)
    for name in ("usr", "bin", "sbin", "lib", "lib32", "lib64", "libx32", "nix/store")
]
# /etc holds keys and passwords too, and a run started by root could read them.
_ETC = re.compile(
    r"alternatives|bash\.bashrc|crypto-policies|debian_version|fonts|inputrc|java.*|ld\.so\..*"
    r"|ld-musl-.*|locale\.alias|localtime|magic|manpath\.config|maven|mime\.types|os-release|perl"
    r"|php.*|protocols|python[\d.]*|R|services|terminfo|texmf|timezone|vim|chromium\.d"
)
_OPENSSL = (Path("/etc/ssl/openssl.cnf"), Path("/etc/pki/tls/openssl.cnf"))
# Numerical libraries and thread pools read the processors' layout here.
_PROCESSORS = Path("/sys/devices/system/cpu")

# What a toolchain keeps beside its `bin`. The folder itself may hold tokens, as ~/.cargo does.
_PARTS = {
    *("bin", "shims", "lib", "lib64", "libexec", "include", "pyvenv.cfg", "conf"),
    *("versions", "version", "installs", "plugins", "pyenv.d", "rbenv.d", "Cellar", "opt"),
}
_GO_PARTS = {"src", "pkg", "go.env", "VERSION"}

_PASSED = re.compile(r"PATH|SHELL|LANG|LANGUAGE|LC_\w+|JAVA_HOME|GOROOT|PYENV_ROOT|PYENV_VERSION")


def environment() -> dict[str, str]:
    passed = {name: value for name, value in os.environ.items() if _PASSED.fullmatch(name)}
    if _rustup().is_dir():
        passed["RUSTUP_HOME"] = str(_rustup())
    # Python looks for what `pip install --user` left under HOME, which is another folder inside.
    base = Path("/", os.environ.get("PYTHONUSERBASE") or Path.home() / ".local")
    if str(base / "bin") in os.get_exec_path() and any(base.glob("lib/python*/site-packages/*")):
        passed["PYTHONUSERBASE"] = str(base)
    return passed


def links() -> list[Path]:
    return [path for path in _SYSTEM if path.is_symlink()]


def mounts(workspace: Path, trusted: TrustedExecutables) -> list[Mount]:
    system = [path for path in _SYSTEM if not path.is_symlink()]
    settings = [path for path in Path("/etc").iterdir() if _ETC.fullmatch(path.name)]
    # Where a sandbox can write, a link may be of its making.
    tools = [
        path
        for path in _toolchains(workspace, trusted)
        if not trusted.traverses_writable(path) or os.path.realpath(path) == str(path)
    ]
    shown: list[Path] = []
    for path in sorted({*system, *settings, *_OPENSSL, _PROCESSORS, *tools}):
        if os.path.exists(path) and not (shown and path.is_relative_to(shown[-1])):
            shown.append(path)
    return [Mount(path.resolve(), path, read_only=True) for path in shown]


def is_added_to(mount: Mount) -> bool:
    """Returns whether installers add to this folder of the user's, as they do to ~/.local/bin."""
    folder, home = mount.target, Path.home()
    is_shallow = home in (folder.parent, folder.parent.parent)
    is_loose = folder.name == "bin" and is_shallow and not os.path.exists(folder.parent / "lib")
    is_usual = folder in (home / ".local/bin", home / ".local/lib", home / "bin", _uv_pythons())
    return (is_loose or is_usual) and os.access(mount.source, os.R_OK) and mount.source.is_dir()


def _rustup() -> Path:
    return Path(os.environ.get("RUSTUP_HOME") or Path.home() / ".rustup")


def _uv_pythons() -> Path:
    """Returns the folder of the Pythons that uv's virtual environments link to."""
    data = os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share"
    return Path("/", os.environ.get("UV_PYTHON_INSTALL_DIR") or Path(data, "uv/python"))


def _toolchains(workspace: Path, trusted: TrustedExecutables) -> Iterator[Path]:
    """Yields the folders on PATH, and what the programs in them need."""
    yield from (_rustup(), _uv_pythons())
    skipped = tuple(f"{path}/" for path in (workspace, *_SYSTEM))
    waiting = [Path(entry) for entry in os.get_exec_path() if os.path.isabs(entry)]
    seen = {Path.home(), *Path.home().parents}
    while waiting:
        folder = waiting.pop()
        if folder in seen or not os.access(folder, os.R_OK) or not folder.is_dir():
            continue
        seen.add(folder)
        if f"{folder}/".startswith(skipped) or f"{folder.resolve()}/".startswith(skipped):
            continue
        yield from _installation(folder)
        for program in () if trusted.traverses_writable(folder) else _linked_programs(folder):
            if not str(program).startswith(skipped):
                yield _package(program)
                waiting += [program.parent] if program.parent.name == "bin" else []


def _installation(folder: Path) -> list[Path]:
    prefix = folder.parent
    if folder.name not in ("bin", "shims") or prefix == Path.home():
        return [folder]
    parts = _PARTS | _GO_PARTS if os.path.exists(prefix / "go.env") else _PARTS
    return [prefix / name for name in parts if os.access(prefix / name, os.F_OK)]


def _linked_programs(folder: Path) -> Iterator[Path]:
    for entry in os.scandir(folder):
        if entry.is_symlink() and os.access(entry, os.X_OK) and entry.is_file():
            yield Path(os.path.normpath(folder / os.readlink(entry)))


def _package(program: Path) -> Path:
    """Returns what to mount for a program: for Node's, the outermost `node_modules` around it."""
    packages = [folder for folder in program.parents if folder.name == "node_modules"]
    return packages[-1] if packages else program
