"""Turns the text of one flag, or of one value in a file, into what `Settings` holds."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from ..model.cost import RATES, UserPrice
from ..model.guest_paths import as_target
from ..model.mount import Mount
from ..policy.hosts import is_address, is_localhost, normalise, parse_port
from ..util.clock import parse_duration
from ..util.errors import CrenelError, unknown
from ..util.patterns import lazy_pattern
from ..util.text_files import read_bytes
from .settings import Dockerfile

# A day: longer than any client waits for a response.
SECONDS_LIMIT = 86400
TIMEOUT_LIMIT_DAYS = 365
# What the sandbox's init needs for itself, with room for a shell.
LEAST_MEMORY_MB, LEAST_PIDS = 32, 8
# The kernel's own highest process id.
MOST_PIDS = 1 << 22
# These have no shape of their own, but emoji, flags, Persian and Indic scripts are spelt with them.
_JOINERS = lazy_pattern("[\u200c\u200d\U000e0020-\U000e007f]")
_EMOJI = lazy_pattern("[\U0001f000-\U0001faff]")


class ValueSource(NamedTuple):
    origin: str
    """A flag, or a file and line."""
    folder: Path
    """Where relative paths start."""
    unreviewed: Path | None = None
    """The workspace, if the user does not review this value. Links out of it are then refused."""


class Variable(NamedTuple):
    name: str
    value: str | None
    """None stands for the value that it has on the host."""

    def __str__(self) -> str:
        copied = f"{self.name} (copied from your environment)"
        return copied if self.value is None else f"{self.name}={self.value}"


def word(text: str, _: ValueSource) -> str:
    return text


def image(text: str, _: ValueSource) -> str:
    if not re.fullmatch(r"[\w\[][\w.:/@+\[\]-]{0,511}", text, re.ASCII):
        raise CrenelError(f"{text[:80]!r} is not the name of an image")
    return text


def run_name(text: str, _: ValueSource) -> str:
    shown = _JOINERS.sub("", text)
    # An emoji that is newer than this Python counts as unassigned.
    if not (shown and len(text) <= 100 and _EMOJI.sub("", shown).isprintable()):
        raise CrenelError("a name is 1 to 100 printable characters")
    return text


def choice(*choices: str) -> Callable[[str, ValueSource], str]:
    def read(text: str, _: ValueSource) -> str:
        if text.lower() not in choices:
            raise unknown("value", text, choices)
        return text.lower()

    return read


def switch(text: str, source: ValueSource) -> bool:
    return choice("true", "yes", "on", "false", "no", "off")(text, source) in ("true", "yes", "on")


def seconds(text: str, _: ValueSource) -> float:
    if not re.fullmatch(r"[0-9]{1,9}(\.[0-9]+)?", text) or not 0 < float(text) <= SECONDS_LIMIT:
        raise CrenelError(
            f"{text[:80]!r} is not a number of seconds above 0, up to {SECONDS_LIMIT}"
        )
    return float(text)


def time_limit(text: str, _: ValueSource) -> float | None:
    """Returns the seconds in a duration. A bare number is seconds, as it is to timeout(1)."""
    if text.lower() == "none":
        return None
    is_bare = re.fullmatch(r"[0-9]{1,9}(\.[0-9]+)?", text)
    limit = float(text) if is_bare else parse_duration(text)
    if not 0 < limit <= TIMEOUT_LIMIT_DAYS * 86400:
        raise CrenelError(
            f"a timeout is above 0, and up to {TIMEOUT_LIMIT_DAYS}d. For no limit, give none"
        )
    return limit


def memory(text: str, _: ValueSource) -> int:
    match = re.fullmatch(r"([0-9]{1,6}(?:\.[0-9]{1,9})?) ?([mg])i?b?", text.lower())
    size = int(float(match[1]) * (1 << (20 if match[2] == "m" else 30))) if match else 0
    if size < LEAST_MEMORY_MB << 20:
        raise CrenelError(f"{text[:80]!r} is not a size from {LEAST_MEMORY_MB}m up, such as 2g")
    return size


def cpus(text: str, _: ValueSource) -> float:
    if not re.fullmatch(r"[0-9]{0,4}(\.[0-9]{1,9}|[0-9])", text) or float(text) < 0.01:
        raise CrenelError(f"{text[:80]!r} is not a number of cores from 0.01 up, such as 1.5")
    return float(text)


def amount(text: str) -> str:
    """Returns a number of dollars, less any `$`."""
    if not (found := re.fullmatch(r"\$?([0-9]{1,9}(\.[0-9]{1,9})?|\.[0-9]{1,9})", text)):
        raise CrenelError(f"{text[:80]!r} is not an amount of US dollars, such as 5 or 0.25")
    return found[1]


def budget(text: str, _: ValueSource) -> float | None:
    if text.lower() == "none":
        return None
    if not (usd := float(amount(text))):
        raise CrenelError("a budget is above 0. For no limit, give none")
    return usd


def price(text: str, _: ValueSource) -> UserPrice:
    model, *fields = text.split() or [""]
    given = {name: value for name, _, value in (field.partition("=") for field in fields)}
    if not {"input", "output"} <= given.keys():
        raise CrenelError(
            "give a model's dollars for a million tokens, as in my-model: {input: 3, output: 15}"
        )
    for name in given.keys() - {"host", *RATES}:
        raise unknown("field", name, ["host", *RATES])
    host = normalise(given.pop("host")) if "host" in given else None
    return UserPrice(model.lower(), host, {name: amount(rate) for name, rate in given.items()})


def whole_number(least: int, most: int) -> Callable[[str, ValueSource], int]:
    def read(text: str, _: ValueSource) -> int:
        if not re.fullmatch("[0-9]{1,9}", text) or not least <= int(text) <= most:
            raise CrenelError(f"{text[:80]!r} is not a whole number from {least} to {most}")
        return int(text)

    return read


pids = whole_number(LEAST_PIDS, MOST_PIDS)


def variable(text: str, _: ValueSource) -> Variable:
    name, equals, value = text.partition("=")
    if not re.fullmatch(r"[^\s0-9]\S*", name):
        raise CrenelError("give KEY=VALUE, or KEY to copy it from your environment")
    return Variable(name, value if equals else None)


def added_host(text: str, _: ValueSource) -> tuple[str, str]:
    parts = re.split("[:=]", text, maxsplit=1)
    if len(parts) < 2 or not is_address(address := normalise(parts[1])):
        raise CrenelError("give NAME:ADDRESS, such as db.test:127.0.0.1")
    name = normalise(parts[0])
    if is_address(name) or is_localhost(name):
        raise CrenelError(
            f"{name} has a meaning of its own in the sandbox. Use a name like db.test"
        )
    return name, address


def port_pair(text: str, _: ValueSource) -> tuple[int, int]:
    return parse_port_pair(text)


def parse_port_pair(text: str) -> tuple[int, int]:
    parts = text.split(":")
    if len(parts) > 2:
        raise CrenelError("give HOSTPORT:PORT. It is always published on the host's loopback")
    return parse_port(parts[0]), parse_port(parts[-1])


def proxy_url(text: str, _: ValueSource) -> str:
    if not re.fullmatch(r"https?://\S+", text, re.IGNORECASE):
        raise CrenelError("give a URL that starts with http:// or https://")
    return text


def workspace_path(text: str, _: ValueSource) -> Path:
    """Returns a path below the workspace. No link is resolved, since a sandbox could turn it."""
    given = Path(os.path.normpath(text))
    if given.is_absolute() or given.parts[:1] in ((), ("..",), ("~",)) or "*" in text:
        raise CrenelError(
            f"{text[:80]!r} does not name a file or folder in the workspace. "
            "Give its path from there, such as data/raw, with no wildcard"
        )
    return given


def path(text: str, source: ValueSource) -> Path:
    """Returns the absolute path, with every link resolved."""
    given = source.folder / os.path.expanduser(text)
    real = Path(os.path.realpath(given))
    workspace = source.unreviewed
    if workspace and not real.is_relative_to(workspace):
        for step in (given, *given.parents):
            if os.path.islink(step) and step.parent.resolve().is_relative_to(workspace):
                raise CrenelError(
                    f"{step} is a link out of the workspace, which a sandbox could have made. "
                    f"If you mean {real}, name that"
                )
    return real


def existing_path(text: str, source: ValueSource) -> Path:
    if not os.path.exists(real := path(text, source)):
        raise CrenelError(f"{real} does not exist")
    return real


def public_key(text: str, source: ValueSource) -> str:
    """Returns a key or fingerprint as is, or a file's path, never from the current folder."""
    inline = text.strip().lower().startswith(("ed25519:", "sha256:", "-----begin"))
    return text if inline else str(path(text, source))


def dockerfile(text: str, source: ValueSource) -> Dockerfile:
    real = path(text, source)
    return Dockerfile(real, read_bytes(real))


def mount(
    text: str, source: ValueSource, locate: Callable[[str, ValueSource], Path] = existing_path
) -> Mount:
    match = re.fullmatch("([^:]+):(~?/[^:]*)(?::(ro|rw))?", text)
    if not match:
        raise CrenelError(
            "give SOURCE:TARGET or SOURCE:TARGET:ro, where TARGET starts with / or ~/"
        )
    return Mount(locate(match[1], source), mount_target(match[2]), read_only=match[3] == "ro")


def mount_target(text: str) -> Path:
    return as_target(Path("/", os.path.normpath(os.path.expanduser(text)).lstrip("/")))


def describe_mount(mount: Mount) -> str:
    return f"{mount.source} at {mount.target}, {'read-only' if mount.read_only else 'WRITABLE'}"
