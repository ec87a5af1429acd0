"""Finds the host's variables that a command may have needed, and that the sandbox does not get."""

import os
import re
import stat
from collections.abc import Container, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from ...guest.nofollow import open_file
from ...util.paths import closing_fd

# How many of the files at the workspace's top are searched, and up to which size.
_FILE_LIMIT, _SIZE_LIMIT = 100, 64 * 1024

_NAME = r"(?<![\w-])[A-Z][A-Z\d]*(?:_[A-Z\d]+)+\b|(?<=\$)\w+|(?<=\$\{)\w+|\b[A-Z]{4,}\b"
# The session's own, those that name the host's places, and those of what is out of reach anyway.
_USELESS = (
    r"(?i)_|(?:OLD)?PWD|SHLVL|TMPDIR|HOSTNAME|MAIL|LS_COLORS|\w+_PROXY|TMUX\w*|\w*DISPLAY"
    r"|(?:XDG|DBUS|SSH|CRENEL|BASH|ZSH|LESS|GIT|PYTEST|PYENV|NVM)_?\w*|\w+_(?:HOME|ROOT|DIR|SHELL)"
)
# Other beginnings that a program's variables have, besides its name.
_FAMILIES = {
    "cargo": "RUST",
    "rustc": "RUST",
    "java": "JDK_|_JAVA_",
    "mvn": "MAVEN_",
    "kubectl": "KUBE",
    "terraform": "TF_",
    "make": "(?:C|CXX|CPP|LD)FLAGS$|CC$|CXX$",
}


def missed_variables(
    inside: Container[str], programs: Iterable[str], text: str, workspace: Path | None
) -> list[str]:
    """Returns those that the text or a workspace's top files name, or that are a program's own."""
    dropped = [name for name, value in os.environ.items() if value and name not in inside]
    texts = [text, *(_top_files(workspace) if workspace and dropped else ())]
    named = [name for it in texts if it for name in re.findall(_NAME, it) if name in dropped]
    stems = {re.sub(r"[\d.]+$", "", program) for program in programs}
    # Go's and Python's have no underscore, as in GOFLAGS. Others would match by chance without.
    starts = [re.escape(stem.upper()) + "_" * (stem not in ("go", "python")) for stem in stems]
    starts += filter(None, map(_FAMILIES.get, stems))
    own = (name for name in dropped if any(re.match(start, name.upper()) for start in starts))
    return [name for name in dict.fromkeys([*named, *own]) if not re.fullmatch(_USELESS, name)]


def _top_files(workspace: Path) -> Iterator[str]:
    """Yields the texts of the project's settings and scripts, but not of its prose."""
    with suppress(OSError):
        names = (name for name in sorted(os.listdir(workspace)) if not name.endswith(".md"))
        for name in islice(names, _FILE_LIMIT):
            with suppress(OSError), closing_fd(open_file(str(workspace), name)) as file:
                found = os.fstat(file)
                if stat.S_ISREG(found.st_mode) and found.st_size <= _SIZE_LIMIT:
                    yield os.read(file, _SIZE_LIMIT).decode(errors="replace")
