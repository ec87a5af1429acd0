"""Chooses the host's files and variables that bubblewrap shows: tools, and no user's data."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ....config.settings import SandboxSettings
from ....model.mount import Mount
from ....model.trusted_exec import TrustedExecutables
from ....util import paths
from . import credential_files, installations, venv_pythons

_SYSTEM = [
    Path("/", name)
    for name in ("usr", "bin", "sbin", "lib", "lib32", "lib64", "libx32", "nix/store")
]
# The settings of languages, libraries and shells. The rest of /etc is about services and the host.
_ETC = re.compile(
    r"alternatives|bash\.bashrc|crypto-policies|debian_version|fonts|inputrc|java.*|ld\.so\..*"
    r"|ld-musl-.*|locale\.alias|localtime|magic|manpath\.config|maven|mime\.types|[a-z]+-release"
    r"|perl|php.*|protocols|python[\d.]*|R|services|terminfo|texmf|timezone|vim|chromium\.d"
    r"|shells|zsh|fish|groff|xml|ImageMagick-\d|ghostscript|papersize|mono|emacs|gradle|bazel|OpenCL"
    r"|libreoffice"
)
_OPENSSL = (Path("/etc/ssl/openssl.cnf"), Path("/etc/pki/tls/openssl.cnf"))
# Numerical libraries and thread pools read the processors' layout here.
_PROCESSORS = Path("/sys/devices/system/cpu")

# These pass whatever they hold. The last ones choose a version or an environment by its name.
_PASSED = re.compile(
    r"PATH|SHELL|LANG|LANGUAGE|LC_\w+|JAVA_HOME|GOROOT|VIRTUAL_ENV|CONDA_(?:PREFIX|DEFAULT_ENV|SHLVL)"
    r"|MISE_ENV|RUSTUP_TOOLCHAIN|(?:[A-Z]+ENV|ASDF_\w+|MISE_\w+)_VERSION"
)
# These name a prefix only by chance, or name where a tool writes, which is the home inside.
_NOT_PASSED = re.compile(r"_|(?:OLD)?PWD|TMPDIR|CARGO_HOME|GOPATH|GOBIN|(?:XDG|GIT|SSH|npm)_\w+")
# The files in the home folder in which version managers find the default versions.
_DEFAULT_VERSIONS = re.compile(r"\.tool-versions|\.[a-z]+-version|\.nvmrc")


class HostTools:
    """Finds the folders on PATH, what their programs need, and the variables that lead there."""

    def __init__(self, settings: SandboxSettings, trusted: TrustedExecutables) -> None:
        self._workspace, self._trusted = settings.project.workspace, trusted
        self._environ = os.environ if settings.runs_workspace_code else trusted.env
        self._prefixes: set[Path] = set()
        system = [path for path in _SYSTEM if not path.is_symlink()]
        in_etc = [Path("/etc", name) for name in os.listdir("/etc") if _ETC.fullmatch(name)]
        # Where a sandbox can write, a link may be of its making. Within a folder that the user
        # mounts, it is there already, and nothing can be mounted on it.
        given = {mount.target for mount in settings.mounts}
        tools = {
            path
            for path in self._toolchains()
            if os.path.realpath(path) == str(path)
            or not (
                trusted.traverses_writable(path)
                or (path.is_symlink() and not given.isdisjoint(path.parents))
            )
        }
        shown: list[Path] = []
        for path in sorted({*system, *in_etc, *_OPENSSL, _PROCESSORS, *tools}):
            if os.path.exists(path) and not (shown and paths.is_within(path, shown[-1])):
                shown.append(path)
        self.mounts = [Mount(path.resolve(), path, read_only=True) for path in shown]
        self.environment = self._variables(tuple(f"{path}/" for path in shown if path in tools))
        covered = {*shown, *_SYSTEM, *given}
        self.mounts += venv_pythons.mounts(self._workspace, covered, trusted)
        # Where a sandbox can write there is nothing to keep from it, and no safe mount point.
        self.files = credential_files.stand_ins(self.mounts, trusted.traverses_writable)
        """The texts to show in place of files of the host."""
        for root in self._prefixes:
            if root.name == "mise" or str(root) == os.environ.get("MISE_DATA_DIR"):
                self._set_up_mise(root)

    def _toolchains(self) -> Iterator[Path]:
        yield from (_rustup(), _uv_pythons())
        skipped = tuple(f"{path}/" for path in (self._workspace, *_SYSTEM))
        homes = (os.environ.get(name) for name in ("JAVA_HOME", "GOROOT"))
        named = [*os.get_exec_path(), *(f"{home}/bin" for home in homes if home)]
        waiting = [Path(entry) for entry in named if os.path.isabs(entry)]
        seen: set[Path] = set()
        while waiting:
            folder = waiting.pop()
            if folder in seen or not os.access(folder, os.R_OK) or not folder.is_dir():
                continue
            seen.add(folder)
            if f"{folder}/".startswith(skipped) or f"{folder.resolve()}/".startswith(skipped):
                continue
            if installations.holds_home(folder):
                continue
            yield folder
            is_writable = self._trusted.traverses_writable(folder)
            if (prefix := installations.prefix_of(folder)) and prefix not in self._prefixes:
                self._prefixes.add(prefix)
                yield from installations.parts(prefix, is_writable=is_writable)
                skipped += (f"{prefix}/Cellar/",)
            if is_writable:
                continue
            waiting.append(folder.resolve())  # Scripts name their interpreter by its real path.
            for program in _linked_programs(folder):
                if not str(program).startswith(skipped):
                    yield _package(program)
                    waiting += [program.parent] if program.parent.name == "bin" else []
        if any(map(installations.is_version_manager, self._prefixes)):
            with suppress(OSError):
                names = filter(_DEFAULT_VERSIONS.fullmatch, os.listdir(Path.home()))
                yield from (Path.home() / name for name in names)

    def _variables(self, shown: tuple[str, ...]) -> dict[str, str]:
        """Returns the variables that pass. One that names paths of the tools gives nothing away."""
        prefixes = {*map(str, self._prefixes)}
        passed: dict[str, str] = {}
        for name, value in self._environ.items():
            if _PASSED.fullmatch(name):
                passed[name] = value
            elif value.startswith("/") and not _NOT_PASSED.fullmatch(name):
                found = [
                    path
                    for path in value.split(os.pathsep)
                    if path.rstrip("/") in prefixes
                    or (f"{path}/".startswith(shown) and os.path.exists(path))
                ]
                passed |= {name: os.pathsep.join(found)} if found else {}
        if _rustup().is_dir():
            passed["RUSTUP_HOME"] = str(_rustup())
        return passed

    def _set_up_mise(self, root: Path) -> None:
        """Gives mise the user's choice of tools, without the variables and tasks beside it."""
        import tomllib

        import tomli_w

        # Inside, the workspace may run anything anyway.
        self.environment["MISE_TRUSTED_CONFIG_PATHS"] = str(self._workspace)
        self.environment["MISE_DATA_DIR"] = str(root)
        usual = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "mise")
        file = Path(os.environ.get("MISE_CONFIG_DIR") or usual, "config.toml")
        file = Path("/", os.environ.get("MISE_GLOBAL_CONFIG_FILE") or file)
        with suppress(OSError, ValueError, AttributeError, TypeError):
            if not self._trusted.traverses_writable(file):
                config = tomllib.loads(file.read_text("utf-8"))
                settings = config.get("settings", {}).items()
                kept = {
                    "tools": {name: _versions(at) for name, at in config.get("tools", {}).items()},
                    "settings": {name: at for name, at in settings if "version_file" in name},
                }
                self.files[Path("/etc/mise/config.toml")] = tomli_w.dumps(kept)


def links() -> list[Path]:
    return [path for path in _SYSTEM if path.is_symlink()]


def is_added_to(mount: Mount) -> bool:
    """Returns whether installers add to this folder of the user's, as they do to ~/.local/bin."""
    folder, home = mount.target, Path.home()
    if not paths.is_within(folder, home):
        return False
    is_shallow = home in (folder.parent, folder.parent.parent)
    is_loose = folder.name == "bin" and is_shallow and not os.path.exists(folder.parent / "lib")
    usual = (".local/bin", ".local/lib", "bin", ".local/share/pnpm", _uv_pythons())
    is_usual = folder in map(home.joinpath, usual)
    return (is_loose or is_usual) and os.access(mount.source, os.R_OK) and mount.source.is_dir()


def _versions(tool: str | list[str] | dict[str, str]) -> str | list[str]:
    """Returns a tool's entry in mise's settings without its options, which may hold a token."""
    if isinstance(tool, list):
        return [str(_versions(each)) for each in tool]
    return tool.get("version", "latest") if isinstance(tool, dict) else tool


def _rustup() -> Path:
    return Path("/", os.environ.get("RUSTUP_HOME") or Path.home() / ".rustup")


def _uv_pythons() -> Path:
    """Returns the folder of the Pythons that uv manages."""
    data = os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share"
    return Path("/", os.environ.get("UV_PYTHON_INSTALL_DIR") or Path(data, "uv/python"))


def _linked_programs(folder: Path) -> set[Path]:
    """Returns what the links to programs in a folder name."""
    entries = (entry for entry in os.scandir(folder) if entry.is_symlink())
    named = {os.readlink(at) for at in entries if os.access(at, os.X_OK) and at.is_file()}
    return {Path(os.path.normpath(folder / target)) for target in named}


def _package(program: Path) -> Path:
    """Returns what to mount for a program: for Node's, the outermost `node_modules` around it."""
    packages = [folder for folder in program.parents if folder.name == "node_modules"]
    return packages[-1] if packages else program
