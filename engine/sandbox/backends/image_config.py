"""Reads how an image says that its command is to start and to stop."""

from pathlib import Path
from typing import Any

from .base import ImageDefaults

_DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
# By their numbers on Linux, whatever the host is.
_SIGNALS = {1: "HUP", 2: "INT", 3: "QUIT", 9: "KILL", 10: "USR1", 12: "USR2", 28: "WINCH"}


def environment(config: dict[str, Any]) -> dict[str, str]:
    entries: list[str] = config.get("Env") or []
    variables = (entry.partition("=") for entry in entries)
    return {"PATH": _DEFAULT_PATH, "LANG": "C.UTF-8"} | {name: text for name, _, text in variables}


def defaults(config: dict[str, Any]) -> ImageDefaults:
    folder = Path("/", config.get("WorkingDir") or "")
    volumes: dict[str, object] = config.get("Volumes") or {}
    return ImageDefaults(
        entrypoint=config.get("Entrypoint") or (),
        command=config.get("Cmd") or (),
        folder=None if folder == Path("/") else folder,
        user=config.get("User") or "",
        stop_signal=_signal_name(config.get("StopSignal") or ""),
        volumes=[Path("/", name) for name in volumes],
        exposed=[*(config.get("ExposedPorts") or ())],
    )


def _signal_name(written: str) -> str:
    """Returns SIGTERM in place of any signal that no service is known to stop on."""
    name = (
        _SIGNALS.get(int(written)) if written.isdecimal() else written.upper().removeprefix("SIG")
    )
    return f"SIG{name}" if name in _SIGNALS.values() else "SIGTERM"
