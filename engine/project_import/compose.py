"""Finds a project's Compose files, and merges them into one set of services."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..util.errors import CrenelError, error_context
from .compose_yaml import ComposeDocument, KeyPath
from .interpolation import find_env_file, interpolate, project_variables, read_env_file
from .project_files import ProjectFiles
from .service import ServiceVolume, normalised
from .tree import KeyTree, as_list, as_map, as_word, as_words, is_map, merged, with_texts

# In the order in which Compose prefers them.
_NAMES = ("compose.yaml", "compose.yml", "docker-compose.yml", "docker-compose.yaml")
_OVERRIDES = tuple(
    f"{stem}.override.{end}" for stem in ("compose", "docker-compose") for end in ("yml", "yaml")
)
SERVICE_LIMIT = 200
CHAIN_LIMIT = 16
# The folder in a container in which each kind of file appears.
_FILE_KINDS = {"configs": "/", "secrets": "/run/secrets"}


def find_compose_files(workspace: Path) -> list[Path]:
    """Returns the files that `docker compose` would read in this folder."""
    base, override = (
        [workspace / name for name in names if os.path.lexists(workspace / name)][:1]
        for names in (_NAMES, _OVERRIDES)
    )
    return base and base + override


class ComposeProject:
    def __init__(self, paths: Sequence[Path], files: ProjectFiles, depth: int = 0) -> None:
        self._files = files
        self._depth = depth
        self._documents: dict[Path, ComposeDocument] = {}
        self._variables = project_variables(paths[0].parent, files)
        self.profiles = self._variables.get("COMPOSE_PROFILES", "").split(",")
        whole: KeyTree = {"services": {}}
        for path in paths:
            whole = self._add(whole, path, paths[0].parent)
        self.services: dict[str, KeyTree] = whole.get("services", {})
        for name, service in self.services.items():
            with error_context(f"{files.name(paths[0])}: {name}"):
                self._add_files(name, service, whole, paths[0].parent)
                self._add_env_files(name, service)

    def _add(self, whole: KeyTree, path: Path, folder: Path) -> KeyTree:
        """Returns `whole` with a file merged over it. Its paths start from the first's `folder`."""
        document = self._document(path)
        for keys in document.replaced:
            _drop(whole, keys)
        with error_context(self._files.name(path)):
            for part in document.parts:
                for entry in as_list(self._filled(part.get("include"))):
                    whole = merged({"services": self._included(entry, folder)}, whole)
                names = _services_in(part)
                if len({*names, *whole.get("services", ())}) > SERVICE_LIMIT:
                    raise CrenelError(f"an import takes at most {SERVICE_LIMIT} services")
                found = {kind: as_map(self._filled(part.get(kind))) for kind in _FILE_KINDS}
                found["services"] = {n: self._service(n, part, path, folder, 0) for n in names}
                whole = merged(whole, found)
        return whole

    def _document(self, path: Path) -> ComposeDocument:
        if path not in self._documents:
            text = self._files.read_source(path)
            self._documents[path] = ComposeDocument(text, self._files.name(path))
        return self._documents[path]

    def _filled(self, value: object) -> Any:
        return with_texts(value, lambda text: interpolate(text, self._variables, self._files))

    def _service(self, name: str, part: KeyTree, path: Path, folder: Path, depth: int) -> KeyTree:
        """Returns one service of a file, merged over any that it extends."""
        if depth > CHAIN_LIMIT:
            raise CrenelError(f"extends goes round, or through more than {CHAIN_LIMIT} services")
        if name not in (services := _services_in(part)):
            raise CrenelError(f"there is no service {name[:80]!r} to extend")
        with error_context(name):
            is_private = any(word in path.name for word in ("override", "local"))
            own = normalised(
                self._filled(services[name]), folder, self._files, is_private=is_private
            )
        if not (extends := own.pop("extends", None)):
            return own
        base = {"service": extends} if isinstance(extends, str) else as_map(extends)
        other = self._files.path(folder, as_word(base["file"])) if base.get("file") else None
        if other and not self._files.has_file(other):
            self._files.note(name, "extends is left out: its file is not in this folder")
            return own
        parts = self._document(other).parts if other else [part]
        place = (other, other.parent) if other else (path, folder)
        found = self._service(as_word(base.get("service")), [*parts, {}][0], *place, depth + 1)
        for keys in self._documents[path].replaced:
            _drop({"services": {name: found}}, keys)
        return merged(found, own)

    def _included(self, entry: object, folder: Path) -> dict[str, KeyTree]:
        if self._depth >= CHAIN_LIMIT:
            raise CrenelError(f"include goes round, or through more than {CHAIN_LIMIT} files")
        texts = as_words(entry if isinstance(entry, str) else as_map(entry).get("path"))
        paths = [self._files.path(folder, text) for text in texts]
        if paths and all(map(self._files.has_file, paths)):
            return ComposeProject(paths, self._files, self._depth + 1).services
        self._files.note("include", f"left out, as it is not in this folder: {', '.join(texts)}")
        return {}

    def _add_files(self, name: str, service: KeyTree, whole: KeyTree, folder: Path) -> None:
        """Turns the service's `configs` and `secrets` into the read-only mounts that they are."""
        for kind, place in _FILE_KINDS.items():
            for entry in as_list(service.pop(kind, None)):
                long = {"source": entry} if isinstance(entry, str) else as_map(entry)
                source = as_word(long.get("source"))
                target = os.path.join(place, as_word(long.get("target") or source))
                if file := as_map(whole.get(kind, {}).get(source)).get("file"):
                    volume = ServiceVolume(self._files.path(folder, as_word(file)), read_only=True)
                    service.setdefault("volumes", {})[target] = volume
                else:
                    self._files.note(name, f"{source} of {kind} is left out: it is not a file")

    def _add_env_files(self, name: str, service: KeyTree) -> None:
        # A name without a value takes the one in `.env`.
        own: dict[str, str] = service.get("environment", {})
        for key in own.keys() & self._variables.keys():
            if self._files.withheld.is_unset(key, own[key]):
                own[key] = self._variables[key]
        read_env_files(name, service, self._variables, self._files)


def read_env_files(
    name: str, service: KeyTree, variables: Mapping[str, str], files: ProjectFiles
) -> None:
    """Replaces the service's `env_file` by `file_variables`, which has what those files set."""
    for path in service.pop("env_file", ()):
        if file := find_env_file(path, files):
            found = read_env_file(file, variables, files)
            service["file_variables"] = service.get("file_variables", {}) | found
        else:
            files.note(name, f"env_file is left out: {path.name or 'it'} is not in this folder")


def _services_in(part: KeyTree) -> KeyTree:
    """Returns a document's services. In the first version of the format they are its keys."""
    if "services" in part:
        with error_context("services"):
            return as_map(part["services"])
    maps = {name: each for name, each in part.items() if is_map(each)}
    return {
        name: each
        for name, each in maps.items()
        if not name.startswith("x-") and each.keys() & {"image", "build"}
    }


def _drop(tree: Any, keys: KeyPath) -> None:
    for key in keys[:-1]:
        tree = tree.get(key) if is_map(tree) else None
    if is_map(tree):
        tree.pop(keys[-1], None)
