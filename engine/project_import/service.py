"""Gives each key of a Compose service one form, whichever of its forms a file uses.

A `devcontainer.json` is read as a service too. In this form, `tree.merged` merges two services.
"""

import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from ..util.errors import CrenelError, error_context
from .project_files import ProjectFiles
from .tree import (
    KeyTree,
    as_command,
    as_list,
    as_map,
    as_variables,
    as_word,
    as_words,
    is_list,
    is_map,
    is_on,
)
from .withheld import is_secret_name

# A zone is ready only once all of its ports answer, which a wide range never does.
RANGE_LIMIT = 16
ENTRY_LIMIT = 500
_RANGE = re.compile(r"([0-9]{1,5})(?:-([0-9]{1,5}))?")


class ServiceVolume(NamedTuple):
    source: Path | str | None
    """A path of the host, a volume's name, or None for what goes with the container."""
    read_only: bool = False


class ServicePort(NamedTuple):
    inner: str
    outer: str = ""
    protocol: str = "tcp"

    def pairs(self) -> list[tuple[int, int]]:
        """Returns each port of the host with the container's, or none if they are not usable."""
        inner, outer = _numbers(self.inner), _numbers(self.outer)
        is_tcp = self.protocol.lower() == "tcp"
        return [*zip(outer if len(outer) == len(inner) else inner, inner, strict=True)] * is_tcp


def normalised(service: object, folder: Path, files: ProjectFiles, *, is_private: bool) -> KeyTree:
    """Resolves a service's paths from `folder`, and withholds its secrets.

    `is_private` is for a file that is often the user's own, and not the project's.
    """
    conceal = files.withheld.private if is_private else files.withheld.shared

    def variables(value: object) -> dict[str, str]:
        return {
            name: files.withheld.mark(name) if text is None else conceal(name, text)
            for name, text in as_variables(value).items()
        }

    def command(value: object) -> tuple[str, ...] | None:
        if (words := as_command(value)) is None:
            return None
        return tuple(map(argument, ["", *words], words))

    def argument(before: str, word: str) -> str:
        """Conceals the value of a flag or assignment that is named like a secret."""
        name, equals, value = word.partition("=")
        if equals and re.fullmatch(r"[\w.-]+", name) and is_secret_name(name):
            return f"{name}={conceal(name, value)}"
        if re.fullmatch(r"--[\w-]+", before) and is_secret_name(before) and word[:1] != "-":
            return conceal(before, word)
        return files.withheld.shared("", word)

    def build(value: Any) -> KeyTree:
        given = {"context": value} if isinstance(value, str) else as_map(value)
        found = {key: each for key, each in given.items() if each is not None}
        words = {key: as_word(found[key]) for key in _BUILD_WORDS if key in found}
        context = (
            {"context": _context(words["context"], folder, files)} if "context" in words else {}
        )
        return found | words | context | {"args": variables(found.get("args")), "folder": folder}

    readers: dict[str, Callable[[Any], object]] = {
        **dict.fromkeys(_WORDS, as_word),
        **dict.fromkeys(("profiles", "links"), as_words),
        **dict.fromkeys(("command", "entrypoint"), command),
        "environment": variables,
        "env_file": lambda value: [files.path(folder, _field(v, "path")) for v in as_list(value)],
        "build": build,
        "ports": lambda value: [_port(each) for each in as_list(value)],
        "expose": lambda value: [_port(each) for each in as_list(value)],
        "volumes": lambda value: dict(_volume(each, folder, files) for each in as_list(value)),
        "depends_on": _dependencies,
        "extra_hosts": lambda value: dict(_hosts(value)),
    }
    found: KeyTree = {}
    for key, value in as_map(service).items():
        if value is not None:
            with error_context(key):
                if (is_list(value) or is_map(value)) and len(value) > ENTRY_LIMIT:
                    raise CrenelError(f"a key has at most {ENTRY_LIMIT} entries")
                found[key] = readers[key](value) if key in readers else value
    return found


_BUILD_WORDS = ("context", "dockerfile", "dockerfile_inline", "target")
_WORDS = (
    *("image", "user", "working_dir", "container_name", "hostname", "network_mode"),
    *("mem_limit", "cpus", "pids_limit"),
)


def _context(text: str, folder: Path, files: ProjectFiles) -> Path:
    return Path("/") if "://" in text or text.startswith("git@") else files.path(folder, text)


def _field(value: Any, key: str) -> str:
    """Returns a key of an entry's long form, or its short form."""
    return value if isinstance(value, str) else as_word(as_map(value).get(key))


def _numbers(text: str) -> range:
    if not (found := _RANGE.fullmatch(text.strip())):
        return range(0)
    numbers = range(int(found[1]), int(found[2] or found[1]) + 1)
    return numbers if numbers.start and len(numbers) <= RANGE_LIMIT else range(0)


def _port(value: Any) -> ServicePort:
    if is_map(value):
        outer, protocol = value.get("published") or "", value.get("protocol") or "tcp"
        return ServicePort(_field(value, "target"), as_word(outer), as_word(protocol))
    text, _, protocol = as_word(value).partition("/")
    *_, outer, inner = ["", *text.split(":")]
    return ServicePort(inner, outer, protocol or "tcp")


def _volume(value: Any, folder: Path, files: ProjectFiles) -> tuple[str, ServiceVolume]:
    """Returns a volume by its target."""
    if is_map(value):
        source, target = as_word(value.get("source") or ""), _field(value, "target")
        is_bind, read_only = value.get("type") == "bind", is_on(value.get("read_only"))
    else:
        parts = re.split(r"(?<!^[A-Za-z]):|:(?!\\|/[^:]*:/)", as_word(value))
        if len(parts) > 3:
            raise CrenelError("expected SOURCE:TARGET or SOURCE:TARGET:MODE")
        source, target, modes = [*parts, ""][:3] if len(parts) > 1 else ("", parts[0], "")
        is_bind = bool(source) and not re.fullmatch(r"\w[\w.-]*", source)
        read_only = "ro" in modes.split(",")
    found = files.path(folder, source) if is_bind else source or None
    return target.rstrip("/") or "/", ServiceVolume(found, read_only)


def _dependencies(value: Any) -> dict[str, str]:
    """Returns the condition on each service that is waited for."""
    if not is_map(value):
        return dict.fromkeys(as_words(value), "")
    return {name: str(as_map(each).get("condition")) for name, each in value.items()}


def _hosts(value: Any) -> Iterator[tuple[str, str]]:
    if is_map(value):
        value = [f"{name}={at}" for name, each in value.items() for at in as_words(each)]
    for entry in as_words(value):
        name, *address = re.split("[:=]", entry, maxsplit=1)
        yield name, "".join(address)
