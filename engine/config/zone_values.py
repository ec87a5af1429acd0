"""Turns the text of a value that only a zone has into what `Settings` holds."""

import os
import re
from pathlib import Path

from ..guest.network import PROXY_PORT
from ..model.zones import checked_zone_name
from ..policy.hosts import parse_port
from ..util.errors import CrenelError
from . import values
from .settings import Dockerfile
from .values import ValueSource, mount_target, workspace_path


def zone_name(text: str, _: ValueSource) -> str:
    return checked_zone_name(text)


def dockerfile(text: str, source: ValueSource) -> Dockerfile:
    """Reads a zone's Dockerfile. One that is missing counts as empty."""
    real = values.path(text, source)
    return values.dockerfile(text, source) if os.path.exists(real) else Dockerfile(real, b"")


def image_user(text: str, _: ValueSource) -> str:
    if not re.fullmatch(r"\w[\w.-]{0,31}(:\w[\w.-]{0,31})?", text, re.ASCII):
        raise CrenelError(f"{text[:80]!r} is not USER or USER:GROUP, by name or number")
    return text


def port(text: str, _: ValueSource) -> int:
    if ":" in text:
        raise CrenelError("listen takes the zone's own ports. HOSTPORT:PORT goes in `ports`")
    if (number := parse_port(text)) == PROXY_PORT:
        raise CrenelError(f"{number} is the proxy's port in every sandbox. Choose another")
    return number


def sandbox_path(text: str, _: ValueSource) -> Path:
    if not re.fullmatch("~?/[^:]*", text) or mount_target(text) == Path("/"):
        raise CrenelError("give a folder in the zone, such as /var/lib/data or ~/data")
    return mount_target(text)


def working_folder(text: str, source: ValueSource) -> Path:
    """Returns an absolute path in the sandbox, or a relative one in the workspace."""
    if text.startswith(("/", "~/")):
        return mount_target(text)
    return Path() if os.path.normpath(text) == "." else workspace_path(text, source)
