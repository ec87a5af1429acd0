"""The back end for images: a container with no network, on an engine of this machine."""

import select
import socket
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from docker import DockerClient, from_env, types
from docker.errors import APIError, DockerException
from docker.utils.socket import frames_iter  # pyright: ignore[reportUnknownVariableType]
from requests import RequestException

from ..config.settings import BackendName, Mount, Settings
from ..control import sockets
from ..errors import CrenelError
from . import images, places
from .backend import START_TIMEOUT, Unavailable
from .inside.channel import Channel

LABEL = "dev.crenel.run"
_CHANNEL = places.ROOT / "init.sock"
_DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

# For init's set-up. It keeps SYS_PTRACE alone, and the command has none.
_CAPABILITIES = ["NET_ADMIN", "DAC_OVERRIDE", "SETUID", "SETGID", "SETPCAP", "SYS_PTRACE"]
# Any user may listen on any port, and `localhost` includes ::1.
_SYSCTLS = ("net.ipv4.ip_unprivileged_port_start", "net.ipv6.conf.lo.disable_ipv6")


class Docker:
    name: BackendName = "docker"
    mounts: Sequence[Mount] = ()

    def __init__(self, settings: Settings, run_id: str, progress: Callable[[str], None]) -> None:
        self._api: Any = _engine().api
        self._run_id = run_id
        self._container: str | None = None
        with _explained("cannot get the image"):
            image, found = images.obtain(self._api, settings, progress)
        self.image: str | None = image
        self.image_id: str | None = found["Id"]
        config: dict[str, list[str] | None] = found["Config"] or {}
        variables = (entry.partition("=") for entry in config.get("Env") or ())
        self.environment: Mapping[str, str] = {"PATH": _DEFAULT_PATH, "LANG": "C.UTF-8"} | {
            name: value for name, _, value in variables
        }
        self.default_command: Sequence[str] = [
            word for part in ("Entrypoint", "Cmd") for word in config.get(part) or ()
        ]

    def start(self, init: list[str], mounts: list[Mount], live: Path) -> None:
        self._address = live / _CHANNEL.name
        self._listener = sockets.listen(self._address)
        with _explained("the container does not start"):
            self._container = self._api.create_container(
                self.image_id,
                name=f"crenel-{self._run_id[:12]}",
                entrypoint=init,
                command=[str(_CHANNEL)],
                user="0:0",
                working_dir="/",
                hostname="crenel",
                labels={LABEL: self._run_id},
                # Neither the image's health check nor its loader settings may run as init does.
                healthcheck={"test": ["NONE"]},
                environment={"LD_PRELOAD": "", "LD_AUDIT": ""},
                use_config_proxy=False,
                host_config=self._host_config([*mounts, Mount(self._address, _CHANNEL, True)]),
            )["Id"]
            streams = {"stream": 1, "stdout": 1, "stderr": 1}
            self._output = self._api.attach_socket(self._container, params=streams)
            self._api.start(self._container)

    def connect(self) -> tuple[Channel, list[int]]:
        """Init is the first to connect, and the socket takes no other connection."""
        with self._listener, self._output:
            ready = select.select([self._listener, self._output], [], [], START_TIMEOUT)[0]
            if self._listener in ready:
                connection: socket.socket = self._listener.accept()[0]
                channel = Channel(connection)
                with suppress(EOFError):
                    return channel, channel.receive()["fds"]
            frames: list[tuple[int, bytes]] = [*frames_iter(self._output, False)] if ready else []
        complaint = b"".join(data for _, data in frames).decode(errors="replace").strip()
        raise Unavailable(
            f"the container did not reach Crenel: {complaint or 'it gave no answer'}\n"
            "The engine must run on this machine's kernel, not in a VM or elsewhere"
        )

    def remove(self) -> None:
        if self._container:
            # The engine also removes it by itself, as soon as init has gone.
            with suppress(DockerException, RequestException):
                self._api.remove_container(self._container, force=True, v=True)

    def _host_config(self, mounts: list[Mount]) -> object:
        return self._api.create_host_config(
            network_mode="none",
            mounts=[
                types.Mount(str(mount.target), str(mount.source), "bind", mount.read_only)
                for mount in mounts
            ],
            cap_drop=["ALL"],
            cap_add=_CAPABILITIES,
            security_opt=["no-new-privileges", "label=disable"],
            sysctls={name: "0" for name in _SYSCTLS if _has_sysctl(name)},
            userns_mode="host",
            init=False,
            auto_remove=True,
            log_config=types.LogConfig(type="none"),
        )


def _has_sysctl(name: str) -> bool:
    return Path("/proc/sys", *name.split(".")).exists()


def _engine() -> DockerClient:
    try:
        return from_env()
    except DockerException as error:
        raise Unavailable(
            f"no Docker engine answers ({_root_cause(error)}). Start one, and check that "
            "`docker ps` works for this user"
        ) from None


def _root_cause(error: BaseException) -> str:
    while cause := error.__cause__ or error.__context__:
        error = cause
    return str(error)


@contextmanager
def _explained(what: str) -> Generator[None]:
    try:
        yield
    except APIError as error:
        raise CrenelError(f"{what}: {error.explanation}") from None
    except (DockerException, RequestException) as error:
        raise CrenelError(f"{what}: {_root_cause(error)}") from None
