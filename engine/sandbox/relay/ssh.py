"""Reaches an `ssh://` engine as the Docker command line does: through the user's own `ssh`."""

import os
import shlex
import shutil
import socket
import subprocess
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from docker import APIClient
from docker.errors import DockerException
from docker.transport.unixconn import UnixHTTPAdapter, UnixHTTPConnection, UnixHTTPConnectionPool

from ...tools import find_tool

# Nobody could answer a prompt, and a peer that falls silent must end the run.
_OPTIONS = ("-T", "-oBatchMode=yes", "-oConnectTimeout=30", "-oServerAliveInterval=15")


def ssh_client(url: str, version: str, workspace: Path | None) -> APIClient:
    ssh = find_tool("ssh", workspace) if workspace else shutil.which("ssh", path=os.defpath)
    if not ssh:
        raise DockerException("ssh is not installed")
    parts = urlsplit(url)
    engine = [f"--host=unix://{parts.path}"] if parts.path.strip("/") else []
    remote = shlex.join(["docker", *engine, "system", "dial-stdio"])
    client = APIClient("unix:///ssh", version)
    command = [str(ssh), *_OPTIONS, "--", f"ssh://{parts.netloc}", remote]
    client.mount("http+docker://", _Adapter(command))
    return client


class _Connection(UnixHTTPConnection):
    command: list[str]

    def connect(self) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            subprocess.Popen(self.command, stdin=theirs, stdout=theirs, stderr=subprocess.DEVNULL)
        self.sock = ours


class _Pool(UnixHTTPConnectionPool):
    command: list[str]

    def _new_conn(self) -> _Connection:
        connection = _Connection(self.base_url, self.socket_path)
        connection.command = self.command
        return connection


class _Adapter(UnixHTTPAdapter):
    """One pool for all requests, since each new connection costs a login."""

    def __init__(self, command: list[str]) -> None:
        super().__init__("/ssh")
        self._pool = _Pool("http+docker://localhost", "/ssh")
        self._pool.command = command

    def get_connection(self, *_: Any, **__: Any) -> _Pool:
        return self._pool

    def close(self) -> None:
        self._pool.close()
