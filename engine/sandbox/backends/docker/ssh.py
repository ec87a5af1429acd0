"""Reaches an `ssh://` engine as the Docker command line does: through the user's own `ssh`."""

import os
import shlex
import shutil
import socket
import subprocess
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

from docker import APIClient
from docker.errors import DockerException
from docker.transport.unixconn import UnixHTTPAdapter
from urllib3 import HTTPConnectionPool
from urllib3.connection import HTTPConnection

from ....model.trusted_exec import TrustedExecutables

# Nobody could answer a prompt, and a peer that falls silent must end the run.
_OPTIONS = ("-T", "-oBatchMode=yes", "-oConnectTimeout=30", "-oServerAliveInterval=15")

type Connector = Callable[[], socket.socket]


def ssh_client(url: str, version: str, trusted: TrustedExecutables | None) -> APIClient:
    ssh = trusted.find("ssh") if trusted else shutil.which("ssh", path=os.defpath)
    if not ssh:
        raise DockerException("ssh is not installed")
    parts = urlsplit(url)
    engine = [f"--host=unix://{parts.path}"] if parts.path.strip("/") else []
    remote = shlex.join(["docker", *engine, "system", "dial-stdio"])

    def dial() -> socket.socket:
        ours, theirs = socket.socketpair()
        with theirs:
            subprocess.Popen(
                [ssh, *_OPTIONS, "--", f"ssh://{parts.netloc}", remote],
                cwd="/",
                env=trusted.env if trusted else os.environ | {"PATH": os.defpath},
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                stderr=subprocess.DEVNULL,
            )
        return ours

    client = APIClient("unix:///ssh", version)
    client.mount("http+docker://", _Adapter(dial))
    return client


class _Connection(HTTPConnection):
    def __init__(self, *arguments: Any, dial: Connector, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._dial = dial

    def connect(self) -> None:
        self.sock = self._dial()


class _Adapter(UnixHTTPAdapter):
    """Sends all requests through one pool, since each new connection costs a login."""

    def __init__(self, dial: Connector) -> None:
        super().__init__("/ssh")
        self._pool: Any = HTTPConnectionPool("localhost", dial=dial)
        self._pool.ConnectionCls = _Connection

    def get_connection(self, *_: Any, **__: Any) -> Any:
        return self._pool

    def close(self) -> None:
        self._pool.close()
