"""Reaches a container on any other engine, through the relay on one attach connection.

The host's Python cannot run there. A volume, filled once from an image, takes its place, so the
same command line starts either.
"""

import hashlib
import os
import signal
from functools import cached_property
from pathlib import Path
from typing import Any

from docker import types

from ....guest import python_copy
from ....model import guest_paths
from ....model.trusted_exec import TrustedExecutables
from ....process import spawn
from ....util import paths
from ....util.errors import CrenelError
from ...relay.guest_code import IMAGE, zipped_code
from ...relay.host_end import HostEnd
from ...relay.socket_adapters import RelayChannel
from ...transport import InitConnection
from . import images
from .attached import socket_of, take_output
from .engine import VOLUME_LABEL

# Copying and compiling the standard library takes seconds, even in a small VM.
FILL_TIMEOUT = 300

_BOOT = """\
import os, sys
with open(os.open("/dev/shm", os.O_TMPFILE | os.O_RDWR, 0o600), "wb") as code:
    while left := {size} - code.tell():
        code.write(os.read(0, left) or sys.exit("the code was cut short"))
    code.flush()
    sys.path.append(f"/proc/self/fd/{{code.fileno()}}")
    import {module}
    sys.path.pop()
{then}"""


def boot_code(size: int, module: str, then: str) -> str:
    """Returns a program that reads `zipped_code` from its input, imports a module, and goes on.

    So the engine need not see Crenel's installation.
    """
    return _BOOT.format(size=size, module=module, then=then)


class _AttachedEnd(HostEnd):
    @cached_property
    def _framed(self) -> bytearray:
        return bytearray()

    def read(self) -> bytes:
        self._framed.extend(super().read())
        return take_output(self._framed, self._stderr)


class RelayedRoute:
    relayed = True

    def __init__(self, image: str | None, python: list[str]) -> None:
        """Takes, in `python`, the command that starts the host's Python in a sandbox."""
        paths.relay_marker().touch(0o600)
        self._host_end: int | None = None
        """The id of the process that runs the host's end."""
        self._image = image or IMAGE
        if python[1] != "--library-path":  # The host's is linked statically; the image's is not.
            python = [
                f"{guest_paths.HOST}/lib/ld.so",
                "--library-path",
                f"{guest_paths.HOST}/lib",
                *python,
            ]
        self._fill = ["-c", Path(python_copy.__file__).read_text("utf-8"), python[0], python[3]]
        digest = hashlib.sha256(repr((self._image, self._fill)).encode()).hexdigest()
        self._volume = f"crenel-python-{digest[:12]}"
        self._code = zipped_code()
        self.command = [
            *python,
            "-c",
            boot_code(len(self._code), "guest.relay", "guest.relay.main()"),
        ]
        self.mounts = [self._mount()]

    def attached(self, output: Any) -> None:
        stream = socket_of(output)
        # It is a fork on macOS too, since a TLS connection cannot be handed to a new interpreter.
        self._host_end, channel = spawn.with_channel(
            spawn.fork,
            lambda parent: _AttachedEnd(stream, parent).serve(self._code),
            stream.fileno(),
        )
        self._channel = RelayChannel(channel.socket)
        os.close(stream.detach())

    def handshake(self) -> InitConnection:
        return self._channel.handshake()

    def close(self) -> None:
        if self._host_end:
            os.kill(self._host_end, signal.SIGKILL)
            os.waitpid(self._host_end, 0)
            self._host_end = None

    def _mount(self, *, read_only: bool = True) -> types.Mount:
        # Without `no_copy`, the engine fills an empty volume from the run's own image.
        return types.Mount(
            str(guest_paths.HOST),
            self._volume,
            "volume",
            read_only,
            no_copy=True,
            labels={VOLUME_LABEL: ""},
        )

    def fill_volume(
        self,
        api: Any,
        labels: dict[str, str],
        trusted: TrustedExecutables,
        progress: images.PullProgress,
    ) -> None:
        obtain_image(api, self._image, trusted, progress)
        container = api.create_container(
            self._image,
            entrypoint=["python3", "-I", "-S"],
            command=self._fill,
            user="0:0",
            labels=labels,
            host_config=api.create_host_config(
                network_mode="none",
                mounts=[self._mount(read_only=False)],
                cap_drop=["ALL"],
                security_opt=["no-new-privileges", "label=disable"],
                userns_mode="host",
                log_config=types.LogConfig(type="json-file"),
            ),
        )["Id"]
        try:
            api.start(container)
            if api.wait(container, timeout=FILL_TIMEOUT)["StatusCode"]:
                said = api.logs(container, tail=1).decode(errors="replace").strip()
                raise CrenelError(f"cannot copy Python from {self._image}: {said}")
        finally:
            api.remove_container(container, force=True, v=True)


def obtain_image(
    api: Any, image: str | None, trusted: TrustedExecutables, progress: images.PullProgress
) -> str:
    """Pulls the relay's image if the engine lacks it, and returns its name."""
    try:
        images.find_or_pull(api, image or IMAGE, trusted, progress)
    except CrenelError as error:
        cause = str(error).partition("\n")[0]
        fix = "Let the engine pull it, or name a copy as relay_image in config.yaml"
        raise CrenelError(f"this engine needs the relay, and {cause}\n{fix}") from None
    return image or IMAGE
