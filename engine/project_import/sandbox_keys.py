"""Collects the keys of one sandbox in `agent.yaml`, and says what does not fit there."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path

from ..config.layers import put
from ..config.options import ZONE_OPTIONS
from ..config.values import ValueSource
from ..util.errors import CrenelError
from ..util.text import first_few
from .host_names import ZoneHosts
from .project_files import ProjectFiles
from .tree import KeyTree, as_map, as_word
from .withheld import is_secret_name

# Crenel sets these itself, or they lead to something of the host's that a sandbox lacks.
_HOSTS_OWN = re.compile(
    r"(?i:(?:https?|all|no|ftp)_proxy)|HOME|DISPLAY|WAYLAND_DISPLAY|XAUTHORITY|XDG_RUNTIME_DIR"
    r"|PULSE_SERVER|SSH_AUTH_SOCK|DOCKER_HOST|SSL_CERT_FILE|\w+_CA_BUNDLE|NODE_EXTRA_CA_CERTS"
)
# What is carried over for main and for zones, and what means nothing in a sandbox.
_ACCOUNTED_FOR = (
    *("image", "build", "command", "entrypoint", "user", "working_dir", "environment", "ports"),
    *("file_variables", "expose", "volumes", "depends_on", "links", "profiles", "extra_hosts"),
    *("container_name", "hostname", "networks", "network_mode", "restart", "labels", "logging"),
    *("tty", "stdin_open", "init", "healthcheck", "mem_limit", "cpus", "pids_limit", "deploy"),
    *("pull_policy", "develop"),
)
_LIMITS = {"memory": "mem_limit", "cpus": "cpus", "pids": "pids_limit"}


class SandboxKeys:
    def __init__(self, subject: str, files: ProjectFiles) -> None:
        self.keys: KeyTree = {}
        self._subject = subject
        self._files = files

    def note(self, text: str) -> None:
        self._files.note(self._subject, text)

    def problem(self, key: str, text: str) -> str | None:
        """Says why `agent.yaml` cannot have this value, by reading it as that file would be."""
        if reason := self._files.withheld.reason(text):
            return reason
        try:
            put({}, ZONE_OPTIONS[key], text, ValueSource(key, self._files.workspace))
        except CrenelError as error:
            return str(error).removeprefix(f"{key}: ")
        return None

    def add(self, key: str, text: str) -> None:
        """Sets a key, or adds to its list."""
        if problem := self.problem(key, text):
            self.note(f"{key} {text} is left out: {problem}")
        elif ZONE_OPTIONS[key].shape == "one":
            self.keys[key] = text
        elif (entry := int(text) if key == "listen" else text) not in self.keys.setdefault(key, []):
            self.keys[key].append(entry)

    def add_variables(
        self, variables: Mapping[str, str], hosts: ZoneHosts, local: Mapping[int, str]
    ) -> None:
        left_out: dict[str, list[str]] = {}
        for name, written in variables.items():
            value = hosts.rewritten(name, self._files.withheld.filled(written), local)
            is_copied = self._files.withheld.is_unset(name, value) and not is_secret_name(name)
            if _HOSTS_OWN.fullmatch(name):
                problem = "a sandbox has its own"
            elif not name or "=" in name:
                problem = "that is not a variable's name"
            else:
                problem = self.problem("env", name if is_copied else f"{name}={value}")
            if problem:
                left_out.setdefault(problem, []).append(name)
                continue
            self.keys.setdefault("env", {})[name] = None if is_copied else value
            if Path(value.partition(":")[0]).is_relative_to(self._files.workspace):
                self.note(f"{name} has this folder's path, which differs in another checkout")
        for problem, names in left_out.items():
            self.note(f"env {first_few(names, 10)} left out: {problem}")

    def add_limits(self, service: KeyTree) -> None:
        deploy = as_map(service.get("deploy"))
        limits = as_map(as_map(deploy.get("resources")).get("limits"))
        for key, short in _LIMITS.items():
            if value := service.get(short) or limits.get(key):
                text = as_word(value)
                in_bytes = key == "memory" and re.fullmatch("[0-9]{1,15}", text)
                self.add(key, f"{int(text) >> 20}m" if in_bytes else text)
        if rest := [key for key in deploy if key not in ("resources", "restart_policy")]:
            self.note(f"left out of deploy: {first_few(rest)}")

    def note_the_rest(self, service: KeyTree, also: Collection[str] = ()) -> None:
        """Names the service's keys that were not carried over, with those of `also` that it has."""
        rest = [key for key in service if key in also or key not in _ACCOUNTED_FOR]
        rest += [f"build.{key}" for key in service.get("build", ()) if key in _BUILD_EXTRAS]
        if rest := [key for key in rest if not key.startswith("x-")]:
            self.note(f"left out: {first_few(rest, 20)}")
        if hosts := service.get("extra_hosts"):
            self.note(f"extra_hosts {first_few(hosts)} left out: each needs add_hosts and a rule")


_BUILD_EXTRAS = ("secrets", "ssh", "additional_contexts", "network", "options", "platforms")
