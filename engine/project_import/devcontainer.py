"""Finds and reads a `devcontainer.json`, as a service in the form of `service.py`."""

import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from ..agents import jsonc
from ..util.errors import CrenelError, error_context
from ..util.text import first_few
from .compose import read_env_files
from .project_files import ProjectFiles
from .service import normalised
from .tree import KeyTree, as_list, as_map, as_variables, as_word, as_words, merged, with_texts

_VARIABLE = re.compile(r"\$\{(\w+)(?::([^:{}]*)(?::([^{}]*))?)?\}")
_READ = (
    *("image", "build", "dockerFile", "context", "containerEnv", "remoteEnv", "forwardPorts"),
    *("appPort", "mounts", "runArgs", "dockerComposeFile", "service", "runServices", "features"),
)
# These are about the editor, or about the user and folder, which are the user's own in a sandbox.
_WITHOUT_EFFECT = (
    *("$schema", "name", "customizations", "extensions", "settings", "portsAttributes", "init"),
    *("otherPortsAttributes", "shutdownAction", "overrideCommand", "userEnvProbe", "waitFor"),
    *("workspaceFolder", "workspaceMount", "updateRemoteUserUID", "hostRequirements"),
    *("overrideFeatureInstallOrder", "remoteUser", "containerUser"),
)
# The key of a service for each flag of `docker run` that has a meaning here.
_RUN_LISTS = {
    **dict.fromkeys(("-e", "--env"), "environment"),
    **dict.fromkeys(("-p", "--publish"), "ports"),
    **dict.fromkeys(("-v", "--volume"), "volumes"),
    "--env-file": "env_file",
    "--add-host": "extra_hosts",
}
_RUN_VALUES = {"-m": "mem_limit", "--memory": "mem_limit", "--cpus": "cpus"}


class DevContainer(NamedTuple):
    folder: Path
    service: KeyTree
    """What the file itself says of the container."""
    compose_files: list[Path]
    service_name: str | None
    run_services: list[str] | None
    inner_workspace: str


def find_devcontainer(files: ProjectFiles) -> Path | None:
    """Returns the first file in the specification's order of places, and notes any others."""
    top = files.workspace
    usual = [top / ".devcontainer/devcontainer.json", top / ".devcontainer.json"]
    found = [
        *filter(os.path.lexists, usual),
        *sorted(top.glob(".devcontainer/*/devcontainer.json")),
    ]
    if others := [files.name(path) for path in found[1:]]:
        files.note(first_few(others), "not read. Choose one with --from")
    return found[0] if found else None


def read_devcontainer(path: Path, files: ProjectFiles) -> DevContainer:
    text, name = files.read_source(path), files.name(path)
    try:
        with error_context(name):
            return _container(as_map(jsonc.loads(text)), path.parent, name, files)
    except json.JSONDecodeError as error:
        raise CrenelError(f"{name}: this is not valid JSON: {error.msg}") from None
    except (RecursionError, ValueError):
        raise CrenelError(f"{name}: this is nested too deeply, or a number is too long") from None


def _container(written: KeyTree, folder: Path, name: str, files: ProjectFiles) -> DevContainer:
    given: KeyTree = with_texts(written, lambda text: _filled(text, files))
    _note_the_rest(given, name, files)
    variables = as_variables(given.get("containerEnv")) | as_variables(given.get("remoteEnv"))
    forwarded = as_words(given.get("forwardPorts"))
    # The port of another service is not published, as no zone's is.
    ports = [port.removeprefix("localhost:") for port in forwarded if _is_own_port(port)]
    own: KeyTree = {
        "image": given.get("image"),
        "build": _build(given),
        "environment": {key: value for key, value in variables.items() if value is not None},
        "ports": [*ports, *as_words(given.get("appPort"))],
        "volumes": [_mount(each) for each in as_list(given.get("mounts"))],
    }
    flags = _run_arguments(as_words(given.get("runArgs")), name, files)
    service = merged(
        normalised(flags, files.workspace, files, is_private=False),
        normalised(own, folder, files, is_private=False),
    )
    read_env_files(name, service, {}, files)
    compose_files = [files.path(folder, text) for text in as_words(given.get("dockerComposeFile"))]
    if not all(map(files.has_file, compose_files)):
        raise CrenelError("dockerComposeFile names a file that is not in this folder")
    if compose_files and not given.get("service"):
        raise CrenelError("dockerComposeFile needs a service")
    return DevContainer(
        folder,
        service,
        compose_files,
        as_word(given["service"]) if compose_files else None,
        as_words(given["runServices"]) if "runServices" in given else None,
        as_word(given.get("workspaceFolder") or f"/workspaces/{files.workspace.name}"),
    )


def _filled(text: str, files: ProjectFiles) -> str:
    """Fills in the specification's variables. None is read from the user's environment."""

    def value(found: re.Match[str]) -> str:
        kind, name, default = found.groups()
        if kind in ("localWorkspaceFolder", "containerWorkspaceFolder"):
            return str(files.workspace)
        if kind in ("localWorkspaceFolderBasename", "containerWorkspaceFolderBasename"):
            return files.workspace.name
        if kind in ("localEnv", "env") and name:
            return files.withheld.mark(name) if default is None else default
        return files.withheld.mark(f"{kind}:{name}" if name else kind)

    return _VARIABLE.sub(value, text)


def _is_own_port(port: str) -> bool:
    return ":" not in port.removeprefix("localhost:")


def _build(given: KeyTree) -> KeyTree | None:
    """Returns `build` with both paths from the file's folder. Early files have them at the top."""
    build = given.get("build")
    build = {"dockerfile": build} if isinstance(build, str) else as_map(build)
    file = build.get("dockerfile") or build.get("dockerFile") or given.get("dockerFile")
    if not file:
        return None
    context = build.get("context") or given.get("context") or os.path.dirname(as_word(file)) or "."
    rest = {key: value for key, value in build.items() if key.lower() != "dockerfile"}
    return rest | {"context": context, "dockerfile": file, "dockerfile_is_from_folder": True}


def _mount(value: Any) -> KeyTree:
    """Returns a mount in the long form of Compose. As text it has the form of `--mount`."""
    fields = as_variables(value.split(",")) if isinstance(value, str) else as_map(value)
    target = fields.get("target") or fields.get("destination") or fields.get("dst") or "/"
    source = fields.get("source") or fields.get("src")
    return {"type": fields.get("type"), "source": source, "target": target}


def _run_arguments(words: list[str], name: str, files: ProjectFiles) -> KeyTree:
    found: KeyTree = {}
    others: list[str] = []
    for flag, value in _flags(words):
        if flag in _RUN_LISTS:
            found.setdefault(_RUN_LISTS[flag], []).append(value)
        elif flag in _RUN_VALUES:
            found[_RUN_VALUES[flag]] = value
        elif flag not in ("--init", "--name", "--rm"):
            others.append(flag)
    if others:
        files.note(name, f"left out of runArgs: {first_few(dict.fromkeys(others), 10)}")
    return found


def _flags(words: list[str]) -> Iterator[tuple[str, str]]:
    for word, following in zip(words, [*words[1:], ""], strict=False):
        if found := re.match(r"(--[\w-]+|-\w)[= ]?(.*)", word, re.DOTALL):
            yield found[1], found[2] or following


def _note_the_rest(given: KeyTree, name: str, files: ProjectFiles) -> None:
    rest = [key for key, value in given.items() if value and key not in (*_READ, *_WITHOUT_EFFECT)]
    if features := [each.rpartition("/")[2] for each in as_map(given.get("features"))]:
        files.note(name, f"features are not installed: {first_few(features, 10)}")
    if commands := [key for key in rest if key.endswith("Command")]:
        files.note(name, f"not run: {', '.join(commands)}")
    if others := [key for key in rest if key not in commands]:
        files.note(name, f"left out: {first_few(others, 10)}")
