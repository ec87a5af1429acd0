"""Declares what Crenel needs to know about a coding agent."""

from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import NamedTuple


class Service(NamedTuple):
    """Says where one kind of secret goes, so that `crenel grant` needs only a name."""

    hosts: tuple[str, ...]
    variables: tuple[str, ...]
    header: str = "Authorization"
    prefix: str = ""
    """How the secrets of this kind begin."""


class SettingsFolder(NamedTuple):
    """Names a folder of the user's home from which `--bring` copies."""

    name: str
    entries: str
    """The files and folders to copy, separated by spaces."""
    variable: str = ""
    """The environment variable that may name another place for it on the host."""
    settings_file: str = ""
    """The entry, in JSON or TOML, that is parsed so that keys can be left out."""


class Agent(NamedTuple):
    """Describes one agent, for its fragment, its grants, `--bring` and `crenel init`."""

    name: str
    """The name of its program."""
    rules: Path
    """The file of the fragment `agents/NAME`."""
    install: str
    """The command that installs it in the Dockerfile of `crenel init`, whose image has Node."""
    folders: tuple[SettingsFolder, ...] = ()
    secret_keys: tuple[str, ...] = ()
    """Its settings that hold or fetch secrets. `--bring` leaves them out of every agent's."""
    host_keys: tuple[str, ...] = ()
    """Its top-level settings that cannot work in a sandbox. `--bring` leaves them out."""
    services: Mapping[str, list[Service]] = {}
    """The built-in grants that it adds, by name."""
    prepare_home: Callable[[Path, Collection[str]], None] | None = None
    """Called before any run with grants, with the sandbox's home and the grants' variables."""
