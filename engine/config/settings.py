"""Holds what a run is started with, once flags, `agent.yaml` and `config.yaml` are merged."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from ..model.backends import BACKENDS
from ..model.cost import UserPrice
from ..model.git_ssh import GitSsh
from ..model.mount import Mount
from ..model.project import Project
from ..model.secret_name import SecretName
from ..model.trusted_exec import writable_folders
from ..policy.policy import Policy
from ..record.schema import Level

if TYPE_CHECKING:
    from ..credentials.grant import Grant
    from ..credentials.ssh.grant import SshGrant

type FileCalls = Literal["auto", "always", "never"]
type Unlisted = Literal["auto", "ask", "deny", "allow"]
type ZoneWorkspace = Literal["none", "ro", "rw"]


class Dockerfile(NamedTuple):
    path: Path
    content: bytes
    """The bytes that were trusted. The build uses these and does not read the file again."""


class KubernetesSettings(NamedTuple):
    """Holds the keys under `kubernetes:`. What goes into a pod's spec has the API's own form."""

    context: str | None = None
    namespace: str | None = None
    node_selector: Mapping[str, str] = {}
    tolerations: tuple[Mapping[str, Any], ...] = ()
    pull_secrets: tuple[str, ...] = ()
    pull_policy: str | None = None
    runtime_class: str | None = None
    priority_class: str | None = None
    service_account: str | None = None
    labels: Mapping[str, str] = {}
    annotations: Mapping[str, str] = {}
    seccomp_profile: Mapping[str, str] | None = None
    storage: int | None = None
    """The bytes of a node's disk that the pod asks for, and may use."""
    cpu_request: float | None = None
    memory_request: int | None = None
    """The cores and the bytes that a node sets aside for the sandbox, in place of its limits."""
    start_timeout: float = 600
    """The seconds that a pod has to find a node, pull its images and start."""
    orphan_timeout: float = 300
    """The seconds after which a pod ends by itself, if its supervisor cannot be reached."""


@dataclass(frozen=True, init=False, repr=False, eq=False)
class ProjectSettings:
    project: Project
    policy: Policy
    command: tuple[str, ...] = ()
    mounts: tuple[Mount, ...] = ()
    git_ssh: GitSsh = field(default_factory=GitSsh)
    resumes: str | None = None
    """The id of the run that this one resumes."""
    isolate: bool = False
    copy_id: str | None = None
    """The private copy in which an isolated run goes on. Without it, the run gets a new one."""
    home_id: str | None = None
    """The same for its `--fresh-home`, which may outlast the copy."""
    zone: str | None = None
    """This sandbox's zone: `main` for the command's own, and None in a run without zones."""
    zones: "tuple[Settings, ...]" = ()
    """The further zones, each after those that it depends on. Only `main` has any."""
    listen: tuple[int, ...] = ()
    """The ports at which the other zones reach this one."""
    stdio: bool = False
    """Whether the zone's command is an MCP server on stdin and stdout."""
    others_writable: tuple[Path, ...] = ()
    """What the project's other zones can write through their mounts, in this run or another."""

    @property
    def writable(self) -> list[Path]:
        """Returns the host's folders that any sandbox of the run can write, the workspace first."""
        return [*writable_folders(self.project, self.mounts), *self.others_writable]


@dataclass(frozen=True, init=False, repr=False, eq=False)
class SandboxSettings(ProjectSettings):
    backend: str | None = None
    image: str | None = None
    dockerfile: Dockerfile | None = None
    relay_image: str | None = None
    kubernetes: KubernetesSettings = field(default_factory=KubernetesSettings)
    env: Mapping[str, str] = field(default_factory=dict[str, str])
    files: Mapping[Path, str] = field(default_factory=dict[Path, str])
    """Small read-only files by their place in the sandbox, for tools that no variable steers."""
    grants: "tuple[Grant, ...]" = ()
    ssh: "SshGrant | None" = None
    git_urls: str = ""
    """Git's configuration that turns the SSH addresses of the grants' hosts into HTTPS."""
    fresh_home: bool = False
    memory: int | None = None
    """In bytes."""
    cpus: float | None = None
    pids: int | None = None
    disable_exec: bool = False
    file_calls: FileCalls = "auto"
    signing_key: Path | None = None
    """The sandbox is told of it in order to hide it."""
    workspace: ZoneWorkspace = "rw"
    data: tuple[Path, ...] = ()
    """The folders in a zone's sandbox that last from run to run."""
    workdir: Path | None = None
    """Where a zone's command starts. A relative path is in the workspace."""
    entrypoint: tuple[str, ...] | None = None
    """What a zone's command is given to. None stands for the image's own."""
    user: str | None = None
    """Who runs a zone's command, as Docker's `USER` names one. None stands for the image's own."""
    runs_workspace_code: bool = True
    """Whether it may run what other sandboxes write. A zone with its own grant must say so."""

    @property
    def is_remote(self) -> bool:
        """Says whether the sandbox is to run in a cluster."""
        return bool(self.backend and BACKENDS[self.backend].remote)

    @property
    def limits(self) -> dict[str, float]:
        given = {"memory": self.memory, "cpus": self.cpus, "pids": self.pids}
        return {name: value for name, value in given.items() if value}


@dataclass(frozen=True, init=False, repr=False, eq=False)
class NetworkSettings(ProjectSettings):
    name: str | None = None
    unlisted: Unlisted = "auto"
    ask_timeout: float = 60
    budget: float | None = None
    """In US dollars."""
    approver: tuple[str, ...] = ()
    add_hosts: Mapping[str, str] = field(default_factory=dict[str, str])
    """Normalised name to address."""
    upstream_proxy: str | None = None
    upstream_ca: Path | None = None
    stand_ins_for: tuple[SecretName, ...] = ()
    """The secrets whose stand-ins the model has from the run that this one resumes."""


@dataclass(frozen=True, init=False, repr=False, eq=False)
class ExportSettings:
    otlp: str | None = None
    postgres: str | None = None
    machine: str | None = None


@dataclass(frozen=True, repr=False, eq=False)
class UserSettings(ExportSettings):
    """Holds the keys of the user's own `config.yaml` that commands other than `run` need too."""

    signing_key: Path | None = None
    trusted_keys: tuple[str, ...] = ()
    keep_days: int = 14
    keep_runs: int = 200
    max_store_mb: int = 10_000
    prices: tuple[UserPrice, ...] = ()

    @property
    def store_cap(self) -> int:
        """Returns how many bytes the checkpoint store may hold."""
        return self.max_store_mb * 1_000_000


@dataclass(frozen=True, init=False, repr=False, eq=False)
class WorkspaceSettings(UserSettings, ProjectSettings):
    no_checkpoints: bool = False
    leave_out: tuple[Path, ...] = ()
    """The files and folders that checkpoints do not cover."""


@dataclass(frozen=True, repr=False, eq=False)
class Settings(WorkspaceSettings, NetworkSettings, SandboxSettings):
    """Holds everything. A part of the engine asks only for the base class that it needs."""

    ports: tuple[tuple[int, int], ...] = ()
    """Pairs of a port on the host's loopback and a port in the sandbox."""
    agent_setup: str = "auto"
    """`off`, `auto` to recognise an agent, or the name of the agent that the command is."""
    agent: str | None = None
    """The agent that the run is set up for."""
    bring: tuple[str, ...] = ()
    """The agents whose settings and instructions are copied into the home."""
    notify: tuple[str, ...] = ()
    """The user's program that is told when the run needs them."""
    timeout: float | None = None
    """How many seconds the command may run."""
    fail_on_block: bool = False
    summary: Path | None = None
    """Where the JSON summary goes. No link is left in the path."""
    file_min_level: Level = "info"
    conversation: bool = True
    """Whether the record keeps the conversation."""
    screen: bool = True
    """Whether the record has the text on a redrawn terminal, in place of the raw output."""
    notes: tuple[str, ...] = ()
    """Lines for the banner."""
    options: tuple[tuple[str, str], ...] | None = None
    """Each flag that was typed, with its value. A run that has them can be resumed."""
    max_run_mb: int = 10_000
    no_zones: bool = False
    only_zones: tuple[str, ...] = ()
    zones_grants: tuple[str, ...] = ()
    """The grants that the project's zones name, started or not. No agent gets one unasked."""
    depends_on: tuple[str, ...] = ()
    """The zones that must answer before this one's command starts."""
    job: bool = False
    """Whether the zone is ready only once its command has succeeded."""
    start_timeout: float = 120
    """The seconds that a zone's command has until its ports answer."""

    def __post_init__(self) -> None:
        """Gives the zones what holds for the whole run, so that `replace` reaches them too."""
        if self.zones:
            shared = {name: getattr(self, name) for name in _RUN_WIDE}
            object.__setattr__(self, "zones", tuple(replace(z, **shared) for z in self.zones))


# A zone shares no field of `main` that is not named here.
_RUN_WIDE = (
    *(each.name for each in fields(UserSettings)),
    *("name", "resumes", "isolate", "copy_id", "stand_ins_for"),
    *("ask_timeout", "budget", "approver", "notify", "upstream_proxy", "upstream_ca"),
    *("relay_image", "kubernetes", "disable_exec", "file_calls", "no_checkpoints", "leave_out"),
    *("file_min_level", "conversation", "screen", "max_run_mb"),
)
