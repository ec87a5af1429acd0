"""Holds a sandbox's files in a volume, for an engine that shares no folders with the user.

A helper container serves the transfer on its standard streams. The volume is its nameless one, so
the engine removes both as soon as that connection closes, whatever has become of Crenel.
"""

import os
import select
import signal
import socket
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from docker import types

from ....model.mount import Mount
from ....process import spawn
from ....util.errors import CrenelError
from ...relay.guest_code import zipped_code
from ...replica import Replica
from .attached import NOT_YET, attach, socket_of, take_output
from .relayed import boot_code

_VOLUME = "/files"
_SERVER = "guest.stdio_file_server"
# Bytes that are read at once, and that may wait in either direction.
_PIECE = 1 << 18


class FilesVolume:
    container: str | None = None
    _pump: int | None = None

    def start(self, api: Any, image: str, name: str, labels: dict[str, str], live: Path) -> None:
        """Starts the helper from `image`, which has Python."""
        code, self._errors = zipped_code(), live / "helper-errors"
        serve = f"{_SERVER}.main({_VOLUME!r}, {os.getuid()}, {os.getgid()})"
        self.container = container = api.create_container(
            image,
            name=name,
            entrypoint=["python3", "-I", "-S", "-X", "utf8", "-c"],
            command=[boot_code(len(code), _SERVER, serve)],
            user="0:0",
            labels=labels,
            network_disabled=True,
            stdin_open=True,
            use_config_proxy=False,
            volumes=[_VOLUME],
            host_config=api.create_host_config(
                network_mode="none",
                cap_drop=["ALL"],
                cap_add=["CHOWN", "SETUID", "SETGID"],
                security_opt=["no-new-privileges", "label=disable"],
                userns_mode="host",
                auto_remove=True,
                log_config=types.LogConfig(type="none"),
            ),
        )["Id"]
        volumes = api.inspect_container(container)["Mounts"]
        self._folder = Path(next(at["Source"] for at in volumes if at["Destination"] == _VOLUME))
        engine = socket_of(attach(api, container, stdin=True))
        self._stream, local = socket.socketpair()
        with local:
            # It is a fork on macOS too, since a TLS connection cannot be handed on.
            pump = partial(_pump, engine, local, code, self._errors)
            self._pump = spawn.fork(pump, engine.fileno(), local.fileno())
        os.close(engine.detach())
        api.start(container)

    def fill(self, replica: Replica) -> list[Mount]:
        """Has the files sent, and returns their mounts, whose sources are on the engine's disk.

        They are binds of the volume's own folder, since engines before 26 mount no part of one.
        """
        try:
            replica.send(self._stream)
        except CrenelError as error:
            said = self._errors.read_text(errors="replace") if self._errors.exists() else ""
            last = said.strip().rpartition("\n")[2]
            raise CrenelError(f"{error} ({last})" if last else str(error)) from None
        return [Mount(self._folder / path, target, ro) for path, target, ro in replica.mounts]

    def close(self) -> None:
        if self._pump:
            os.kill(self._pump, signal.SIGKILL)
            os.waitpid(self._pump, 0)
            self._pump = None


def _pump(engine: socket.socket, local: socket.socket, first: bytes, error_file: Path) -> None:
    """Copies both ways, less the engine's framing, until either end closes."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # The last transfer may outlast the supervisor.
    unsent = {engine: bytearray(first), local: bytearray()}
    other, framed, errors = {engine: local, local: engine}, bytearray(), bytearray()
    for end in unsent:
        end.setblocking(False)
    with suppress(OSError, EOFError):
        while True:
            wanted = [end for end in unsent if len(unsent[other[end]]) < _PIECE]
            readable, writable, _ = select.select(wanted, [e for e in unsent if unsent[e]], [])
            for end in writable:
                with suppress(*NOT_YET):
                    del unsent[end][: end.send(unsent[end])]
            for end in readable:
                with suppress(*NOT_YET):
                    if not (data := end.recv(_PIECE)):
                        raise EOFError
                    if end is engine:
                        framed += data
                        data = take_output(framed, errors)
                    unsent[other[end]] += data
    if errors:
        error_file.write_bytes(errors)
