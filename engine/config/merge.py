"""Makes `Settings` from layers."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from ..agents.agent import Agent
from ..agents.recognition import Invocation, recognise
from ..agents.registry import AGENTS
from ..model.backends import BACKENDS
from ..model.mount import Mount
from ..model.project import Project
from ..model.trusted_exec import writable_folders
from ..policy.fs_exec_rules import FsExecRule
from ..policy.hosts import is_localhost
from ..policy.policy import Policy
from ..policy.rules import patterns_over
from ..util.errors import CrenelError
from .fragments import expand, users_file
from .layers import Layer, field_values
from .options import OPTIONS
from .settings import KubernetesSettings, Settings
from .values import Variable

_IMAGES = ("image", "dockerfile")


def merge(project: Project, layers: Sequence[Layer], others: Sequence[Path] = ()) -> Settings:
    """Merges the layers into one sandbox's settings. Later layers win.

    `others` are the paths that the run's other sandboxes can write.
    """
    given: dict[str, Any] = {}
    setup = "auto"
    for layer in layers:
        _drop_other_sandbox(given, layer)
        if given.get("agent_setup") not in AGENTS:
            setup = given.get("agent_setup", setup)
        elif "command" in layer:
            given["agent_setup"] = setup  # It named the command that this one replaces.
        given = field_values(layer, given)
    mounts = {mount.target: mount for mount in given.get("mounts", ())}
    writable = [*writable_folders(project, mounts.values()), *others]
    expansion = expand(given.get("policy", ()), writable)
    allowed, absent = _mounts_for(expansion.policy.fs_exec, project.workspace)
    mounts = {mount.target: mount for mount in allowed} | mounts
    env, unset = _environment([*expansion.env, *given.get("env", ())])
    uncopied = [f"{name} is not set, so it is not copied" for name in unset]
    zones = [zone.name for zone in given.pop("zones", ())]
    if "backend" in given and BACKENDS[given["backend"]].remote:
        given["isolate"] = True
    given |= {
        "kubernetes": _take_kubernetes(given),
        "policy": expansion.policy,
        "env": env,
        "others_writable": tuple(others),
        "files": expansion.files,
        "notes": (*expansion.notes, *absent, *uncopied, *_about_hosts(expansion.policy, zones)),
        "mounts": tuple(mounts.values()),
        "ports": tuple(dict(given.get("ports", ())).items()),
        "add_hosts": dict(given.get("add_hosts", ())),
    }
    if grants := given.pop("grants", None):
        from .apply_grants import with_grants

        return with_grants(Settings(project, **given), grants)
    return Settings(project, **given)


def invocation_in(settings: Settings) -> Invocation | None:
    """Returns the agent to set the run up for. A fragment `agents/NAME` of the user's makes one."""
    choice, command = settings.agent_setup, settings.command
    if choice == "off":
        return None
    found = recognise(command)
    if choice in AGENTS and not (found and found.agent.name == choice):
        return Invocation(AGENTS[choice], ())
    name = os.path.basename(command[0]) if command else ""
    if not found and os.path.isfile(rules := users_file(f"agents/{name}")):
        return Invocation(Agent(name, name, rules), command[:1])
    return found


def _take_kubernetes(given: dict[str, Any]) -> KubernetesSettings:
    """Takes the keys of `kubernetes` out of the given values, and returns them as one."""
    found: dict[str, Any] = {}
    for field in KubernetesSettings._fields:
        if (name := f"kubernetes.{field}") in given:
            value = given.pop(name)
            found[field] = dict(value) if OPTIONS[name].shape == "map" else value
    return KubernetesSettings(**found)


def _drop_other_sandbox(given: dict[str, Any], layer: Layer) -> None:
    """Lets a layer's image, Dockerfile or back end replace an earlier, conflicting choice."""
    chosen = [name for name in _IMAGES if name in layer]
    if chosen and "backend" in given and not BACKENDS[given["backend"]].runs_images:
        del given["backend"]
    chosen += (
        f"the {name} back end"
        for name in layer.get("backend", ())
        if not BACKENDS[name].runs_images
    )
    if len(chosen) > 1:
        raise CrenelError(f"{' and '.join(chosen)} exclude one another. Give one of them")
    for name in _IMAGES if chosen else ():
        given.pop(name, None)


def _mounts_for(rules: Sequence[FsExecRule], workspace: Path) -> tuple[list[Mount], list[str]]:
    """Returns the `fs` rules' mounts, and notes on missing paths. None takes a right away."""
    wanted = [
        Mount(rule.base, rule.place, read_only=rule.action == "allow_read")
        for rule in rules
        if rule.base and rule.place
    ]
    absent = {mount.source for mount in wanted if not os.path.exists(mount.source)}
    writable = {workspace, *(mount.target for mount in wanted if not mount.read_only)}
    mounts = [
        mount
        for mount in wanted
        if mount.source not in absent
        and not (mount.read_only and mount.target in writable)
        and writable.isdisjoint(mount.target.parents)
    ]
    return mounts, [f"{path} does not exist, so it is not shown" for path in sorted(absent)]


def _about_hosts(policy: Policy, zones: Sequence[str]) -> Iterator[str]:
    """Warns of rules that do nothing, since they are nearly always meant for another host."""
    allowing = (rule for rule in policy.rules if rule.allows)
    hosts = {target.host for rule in allowing for target in rule.targets}
    if any(is_localhost(host) or host in ("127.0.0.1", "::1") for host in hosts):
        yield (
            "localhost is the sandbox's own, and needs no rule. To reach a server on the host, "
            "name it: --add-host NAME:127.0.0.1 --allow NAME:PORT"
        )
    hosts.update(zones)
    for rule in policy.mcp_rules:
        name = rule.target.host  # It may be the agent's name for the server, or a parent domain.
        is_short = name.replace("-", "").isalnum() or any(h.endswith(f".{name}") for h in hosts)
        if is_short and hosts.isdisjoint(patterns_over(name)):
            yield f"{rule.text} holds only for the host {name}. Give the one in the server's URL"


def _environment(variables: Iterable[Variable]) -> tuple[dict[str, str], list[str]]:
    """Returns the variables that have a value, and the names of those that the host lacks."""
    values = {name: os.environ.get(name) if value is None else value for name, value in variables}
    env = {name: value for name, value in values.items() if value is not None}
    return env, [name for name in values if name not in env]
