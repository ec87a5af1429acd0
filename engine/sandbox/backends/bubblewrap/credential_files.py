"""Takes the credentials out of the settings of the tools that bubblewrap shows."""

import marshal
import os
import re
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from ....guest.nofollow import OPEN_READ, settled_time
from ....model.mount import Mount
from ....util import paths

# The folders that hold a prefix's settings, and the settings that lie among its programs.
_FOLDERS = ("etc", "conf", "ssl")
_WITHIN = {
    "usr": ("etc", "local/etc", "pip.conf", "local/pip.conf", "lib/node_modules/npm/npmrc"),
    "lib": ("node_modules/npm/npmrc", "R/etc", "jvm/conf"),
    "conda-meta": ("state", "history"),
}
# Below a version manager's folder, each installed version is a prefix.
_VERSIONS = {"versions": "*", "installs": "*/*", "tools": "image/*/*", "python": "*"}
_IN_A_PREFIX = (
    *("etc", "conf", "pip.conf", ".condarc", ".npmrc", "conda-meta/state"),
    *("credentials", "credentials.toml"),  # Cargo's, where rustup has been given the same folder.
)

# What is cut out: a URL's user or token, an element's text, and the value of a secret's setting.
# The setting itself stays, since others may refer to it, and a script must still parse. So does
# a value that only names a variable.
_CREDENTIALS = (
    r"(?<=://)(?![^\s/:]*:\$|\$[^\s/:]*@)[^\s/]+@|/t/[\w-]{8,}(?=/)"
    r"|(?:(?<=<password>)|(?<=<passphrase>))(?:\s*<!\[CDATA\[.*?]]>|(?!\s*\$\{)[^<]+)"
    r"|<httpHeaders>(?s:.*?)</httpHeaders>"
    r"|(?P<key>(?:_auth|token|secret|pass(?:word|wd|phrase)|_pass|_pw"
    r"|(?:api|access|secret|private|preshared)[_.-]?key)"
    r"""["']?[ \t]*[=:][ \t]*)(?:(?P<quote>["'])(?![$"']).+?(?P=quote)|[^\s"'$=:({].*)"""
)
_LEFT = r"\g<key>\g<quote>\g<quote>"
# Whatever these hold is private: conda's variables for an environment, passwords and keys.
_PRIVATE = (
    *("conda-meta/state", ".password", "netrc"),
    *(".key", ".p12", ".pfx", ".keytab", ".jks", ".keystore"),
)
# A larger file is no list of settings.
_SIZE_LIMIT = 1 << 20
# A quick search, which spares most files the slow one.
_HINT = r"@|/t/|auth|token|secret|pass|_pw|key|httpheaders"
_VERSION = 3


def stand_ins(mounts: Iterable[Mount], is_exempt: Callable[[Path], bool]) -> dict[Path, str]:
    """Returns the text to show in the place of each file with any, by its path in the sandbox.

    A file is read again only when its change time has moved.
    """
    cache = paths.state_dir() / "tool-settings"
    known: dict[str, tuple[int, str | None]] = {}
    with suppress(OSError, EOFError, ValueError, TypeError):
        version, saved = marshal.loads(cache.read_bytes())
        known = saved if version == _VERSION else {}
    now: dict[str, tuple[int, str | None]] = {}
    hidden: dict[Path, str] = {}
    for mount in mounts:
        for file, found in _files(_settings_in(mount)):
            changed_at, text = known.get(file, (0, None))
            if changed_at != found.st_ctime_ns:
                changed_at, text = settled_time(found), _stand_in(file, found)
            now[file] = changed_at, text
            if text is not None and not is_exempt(Path(file)):
                hidden[mount.target / Path(file).relative_to(mount.source)] = text
    if not now.items() <= known.items():
        with suppress(OSError):
            paths.write_private(cache, marshal.dumps((_VERSION, now)))
    return hidden


def _settings_in(mount: Mount) -> list[str]:
    source, name = mount.source, mount.target.name
    if name in _FOLDERS or name == "pip.conf" or str(mount.target).startswith("/etc/"):
        return [] if name == "alternatives" else [str(source)]
    found = [f"{source}/{inner}" for inner in _WITHIN.get(name, _IN_A_PREFIX)]
    if name in _VERSIONS:
        versions = source.glob(_VERSIONS[name])
        found += (f"{version}/{inner}" for version in versions for inner in _IN_A_PREFIX)
    return [path for path in found if os.path.lexists(path) and os.path.realpath(path) == path]


def _files(waiting: list[str]) -> Iterator[tuple[str, os.stat_result]]:
    """Yields the regular files at and below the paths. What a link leads to is judged there."""
    while waiting:
        with suppress(OSError):
            found = os.lstat(path := waiting.pop())
            if stat.S_ISDIR(found.st_mode):
                waiting += [entry.path for entry in os.scandir(path) if not entry.is_symlink()]
            elif stat.S_ISREG(found.st_mode):
                yield path, found


def _stand_in(file: str, found: os.stat_result) -> str | None:
    """Returns a file's text without its credentials, or None if it has none."""
    is_systems = file.startswith(("/etc/", "/usr/"))
    if file.endswith(_PRIVATE) or (is_systems and not found.st_mode & stat.S_IROTH):
        return "{}\n" if file.endswith("/state") else ""
    with suppress(OSError), open(os.open(file, OPEN_READ), "rb") as stream:
        text = stream.read(_SIZE_LIMIT).decode(errors="replace")
        if "PRIVATE KEY-----" in text:
            return ""
        if "\0" not in text and re.search(_HINT, text.lower()):
            cleaned = re.sub(_CREDENTIALS, _LEFT, text, flags=re.IGNORECASE)
            return cleaned if cleaned != text else None
    return None
