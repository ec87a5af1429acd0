"""Points Chromium to the run's NSS database, from whichever home it is started with.

Chromium reads no variable and no bundle, only the NSS database in its home. A home outlasts the
run, so it gets no certificate: its list of NSS modules names a second database in `/crenel/run`.
"""

import os
import stat
from contextlib import suppress

# The host imports this module too, and on macOS cannot import what makes Linux's system calls.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from .tracee import Tracee

MODULE = (
    b"library=libsoftokn3.so\nname=Crenel\n"
    b"parameters=configdir='sql:/crenel/run' tokenDescription='Crenel' flags=readOnly,noKeyDB\n\n"
)
# Far more than any real list of modules has bytes, or any real environment has variables.
_LIST_LIMIT, _VARIABLES_LIMIT = 1 << 16, 4096
# Lies beside the program in every build of Chromium: Chrome, Edge, the headless shell, Electron.
_CHROMIUM_FILE = "icudtl.dat"


def is_chromium(program: str) -> bool:
    """Takes a program's real path."""
    return os.access(f"{program.rpartition('/')[0]}/{_CHROMIUM_FILE}", os.F_OK)


def register_for(tracee: "Tracee", envp: int) -> None:
    """Serves Chromium's `execve`, which may give it another home than the command had."""
    from .privileges import acting_for

    with suppress(OSError, OverflowError):
        env = _environment(tracee, envp)
        places = {name: tracee.locate(None, env[name]) for name in env}
        if "HOME" in places:
            with acting_for(tracee.thread):
                register(folder_in(places["HOME"], places.get("XDG_DATA_HOME")))


def folder_in(home: str, data_home: str | None = None) -> str:
    """Returns the folder of the database that Chromium opens. Since version 146 it knows two."""
    old, new = f"{home}/.pki/nssdb", f"{data_home or f'{home}/.local/share'}/pki/nssdb"
    return new if os.path.lexists(new) and not os.path.lexists(old) else old


def register(folder: str) -> None:
    """Adds the run's database to a folder's list of modules, unless it is there already."""
    flags = os.O_RDWR | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW | os.O_NONBLOCK
    with suppress(OSError):
        os.makedirs(folder, 0o700, exist_ok=True)
        with open(os.open(f"{folder}/pkcs11.txt", flags, 0o600), "r+b", buffering=0) as file:
            found = os.fstat(file.fileno())
            if stat.S_ISREG(found.st_mode) and found.st_nlink == 1 and found.st_size < _LIST_LIMIT:
                modules = file.read(_LIST_LIMIT)
                if MODULE.strip() not in modules:
                    is_ended = not modules or modules.endswith(b"\n\n")
                    file.write(MODULE if is_ended else b"\n\n" + MODULE)


def _environment(tracee: "Tracee", envp: int) -> dict[str, str]:
    """Reads the variables that say where the home is."""
    from .tracee import ARGUMENT_MAX

    found: dict[str, str] = {}
    for index in range(_VARIABLES_LIMIT):
        if not (address := tracee.pointer(envp + 8 * index)):
            break
        name, _, value = tracee.text(address, ARGUMENT_MAX).partition("=")
        if name in ("HOME", "XDG_DATA_HOME") and value:
            found.setdefault(name, value)
    return found
