"""Declares what Crenel needs to know about a coding agent."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

from .sessions import Sessions

type HomeSettings = Mapping[str, dict[str, Any]]
"""Settings for JSON files, by each file's path in the sandbox's home."""


class Service(NamedTuple):
    """Says where one kind of secret goes, so that `crenel grant` needs only a name."""

    hosts: tuple[str, ...]
    variables: tuple[str, ...]
    header: str = "Authorization"
    prefix: str = ""
    """How the secrets of this kind begin."""
    query: str = ""
    """The parameter of a URL that may carry the secret too."""


class SettingsFolder(NamedTuple):
    """Names a folder of the user's home from which `--bring` copies."""

    name: str
    entries: str
    """The files and folders to copy, separated by spaces."""
    variable: str = ""
    """The variable that may name another place for it on the host, with any /PATH below that."""
    settings_files: str = ""
    """The entries in JSON, TOML or YAML that are parsed, so that keys can be left out."""
    only: tuple[str, ...] = ()
    """The keys to take, if the entries also hold the agent's state. See `Agent.host_keys`."""

    def holds(self, path: Path) -> bool:
        """Tells whether a path below the home is the agent's. Of the home, only `entries` are."""
        return any(map(path.is_relative_to, [self.name] if self.name else self.entries.split()))


class Agent(NamedTuple):
    """Describes one agent: how to recognise it, set it up, install it and bring its settings."""

    name: str
    """The name of its program."""
    title: str
    rules: Path
    """The file of the fragment `agents/NAME`."""
    package: str = ""
    """The name by which `npx` or `uvx` runs it."""
    install: str = ""
    """The command that installs it in the Dockerfile of `crenel init`, whose image has Node."""
    sessions: Sessions = Sessions()
    calls_tools: bool = True
    """Whether it makes its changes in the model's tool calls."""

    services: Mapping[str, list[Service]] = {}
    """The built-in grants that it adds, by name."""
    grants: tuple[str, ...] = ()
    """The stored grants that it is given."""
    login_variables: tuple[str, ...] = ()
    """The variables that log it in. A grant must set one, and a run that has one gets no grant."""
    own_login: tuple[str, str] | None = None
    """The JSON file in the home, and its key, that hold a login made within the sandbox."""
    logins: Mapping[str, Callable[[str], HomeSettings]] = {}
    """By variable: returns, for a placeholder, the settings that skip the login screen."""

    defaults: HomeSettings = MappingProxyType({})
    """The settings that it gets in the home, where the user has not chosen."""
    system_files: Mapping[Path, str] = {}
    """Files of settings that it reads before the user's, which therefore win."""
    note: str = ""
    """A line for the banner."""

    folders: tuple[SettingsFolder, ...] = ()
    secret_keys: tuple[str, ...] = ()
    """Its settings that hold or fetch secrets. `--bring` leaves them out of every agent's."""
    host_keys: tuple[str, ...] = ()
    """Its settings that cannot work in a sandbox, which `--bring` leaves out.

    A dot leads into a table, and `{workspace}` stands for the workspace's path.
    """

    def takes(self, grant: str, variables: Iterable[str]) -> bool:
        """Tells whether it is given a stored grant. Few can use a subscription's token."""
        return grant in self.grants and not {*variables}.isdisjoint(self.login_variables)
