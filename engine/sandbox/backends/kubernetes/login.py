"""Gets the address of a context's API server, and the user's credentials for it.

The client library reads the kubeconfig in a child, `login_process.py`, that ends at once. So the
supervisor holds none of its memory, and an exec plugin starts from an environment that names
nothing which a sandbox can write.
"""

import os
import pickle
import signal
import ssl
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from ....model.mount import Mount
from ....model.project import Project
from ....model.trusted_exec import TrustedExecutables, writable_folders
from ....process.spawn import popen_options
from ....util.errors import CrenelError, extra_advice
from .errors import LoginFailed

# Long enough for a plugin that sends the user to a browser.
LOGIN_TIMEOUT = 120
# A login is renewed this many seconds before it expires.
RENEWAL_MARGIN = 10


class Kubeconfig(NamedTuple):
    """Says where a login comes from. It holds no credential."""

    files: tuple[str, ...]
    context: str | None
    """None stands for the current one."""
    writable: tuple[str, ...]
    """The folders that sandboxes can write, from which nothing may be read or run."""

    @classmethod
    def of_user(cls, context: str | None, folder: Path, writable: Iterable[Path]) -> "Kubeconfig":
        """Names the files that `kubectl` would read, if it were started in `folder`."""
        names = (os.environ.get("KUBECONFIG") or "~/.kube/config").split(os.pathsep)
        files = (os.path.normpath(folder / os.path.expanduser(name)) for name in names if name)
        return cls(tuple(dict.fromkeys(files)), context, tuple(map(str, writable)))


def writable_from(folder: Path, mounts: Iterable[Mount] = ()) -> list[Path]:
    """Returns what a run in a folder could write. None starts in the home, or above it."""
    if Path.home().resolve().is_relative_to(folder):
        return []
    return writable_folders(Project.at(folder), mounts)


class Tls(NamedTuple):
    """Holds what a TLS connection to the API server needs, as PEM."""

    verify: bool = True
    authority: bytes = b""
    """Without one, the system's authorities count."""
    certificate: bytes = b""
    key: bytes = b""


class Login(NamedTuple):
    context: str
    namespace: str
    server: str
    tls: Tls
    headers: tuple[tuple[str, str], ...]
    server_name: str | None = None
    proxy: str | None = None
    expires: float | None = None
    files: tuple[Path, ...] = ()
    """Those from which the token or the key was read, besides the kubeconfig."""

    @property
    def expires_soon(self) -> bool:
        return self.expires is not None and self.expires < time.time() + RENEWAL_MARGIN

    def __repr__(self) -> str:
        return f"<the login of {self.context}>"  # Never a credential, wherever it is printed.


def log_in(kubeconfig: Kubeconfig) -> Login:
    """Reads the kubeconfig, and runs the exec plugin of the context's user if there is one."""
    if not all(map(find_spec, ("kubernetes", "python_socks", "websockets"))):
        raise CrenelError(f"Kubernetes needs an extra. {extra_advice('kubernetes')}")
    child: subprocess.Popen[Any] = subprocess.Popen(
        [sys.executable, "-I", "-m", f"{__package__}.login_process"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=TrustedExecutables(map(Path, kubeconfig.writable)).env,
        **popen_options(),
    )
    with child:
        try:
            answer = child.communicate(pickle.dumps(kubeconfig), LOGIN_TIMEOUT)[0]
        except subprocess.TimeoutExpired:
            raise LoginFailed(
                f"the kubeconfig's exec plugin gave no login within {LOGIN_TIMEOUT} s. If it asks "
                "you something, log in with `kubectl get pods` first"
            ) from None
        finally:
            if child.poll() is None:
                child.send_signal(signal.SIGTERM)  # It ends the plugin too.
    found = (
        pickle.loads(answer) if answer else f"reading the kubeconfig failed ({child.returncode})"
    )
    if not isinstance(found, Login):
        raise LoginFailed(found)
    return found


@lru_cache(maxsize=4)
def tls_context(tls: Tls) -> ssl.SSLContext:
    """Returns the context for a login. Raises ValueError or SSLError if its PEM is not valid."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if not tls.verify:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    elif tls.authority:
        context.load_verify_locations(cadata=tls.authority.decode("ascii", "ignore"))
    else:
        context.load_default_certs()
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # Go trusts an intermediate CA too.
    if tls.certificate:
        # OpenSSL takes a key only from a file. These have no name, so no crash can leave them.
        with tempfile.TemporaryFile() as certificate, tempfile.TemporaryFile() as key:
            for file, content in ((certificate, tls.certificate), (key, tls.key)):
                file.write(content)
                file.seek(0)
            context.load_cert_chain(
                f"/dev/fd/{certificate.fileno()}", f"/dev/fd/{key.fileno()}", ""
            )
    return context
