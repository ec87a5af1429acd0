"""Every option of a run, declared once for the flags, `agent.yaml` and `config.yaml`.

To add one, add a row here and a field of the same name to `Settings`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from ..record.schema import LEVELS
from ..util import urls
from ..util.errors import CrenelError
from . import statements, values
from .settings import AGENTS
from .values import Source


@dataclass(frozen=True)
class Key:
    name: str
    """As in a file, with a dot after any section."""
    read: Callable[[str, Source], Any]
    shape: Literal["one", "words", "list", "map", "lines"] = "one"
    """One value or a command replaces that of an earlier layer; the other shapes add to it."""
    flags: str = ""
    """The flags and, unless it is a switch, what they take."""
    help: str = ""
    joiner: str = "="
    """What stands between a name and a value in the flag's form of a map's entry."""
    describe: Callable[[Any], str] = str
    user_only: bool = False

    @property
    def field(self) -> str:
        return self.name.rpartition(".")[2]

    @property
    def adds_up(self) -> bool:
        return self.shape not in ("one", "words")


def _grant(text: str, _: Source) -> str:
    from ..credentials.grant import checked_name

    return checked_name(text)


def _positive(text: str, _: Source) -> int:
    if not (text.isdecimal() and len(text) <= 9 and int(text)):
        raise CrenelError(f"{text[:80]!r} is not a whole number from 1 to 999999999")
    return int(text)


_BACKEND = values.choice("docker", "bubblewrap")
_UNLISTED = values.choice("auto", "ask", "deny", "allow")

# fmt: off
KEYS = {key.name: key for key in (
    Key("policy", statements.statement, "lines", "--rule LINE", "add a rule",
        describe=statements.describe),
    Key("unlisted", _UNLISTED, "one", "--unlisted auto|ask|deny|allow",
        "what to do when no rule covers a request; auto asks while someone can answer"),
    Key("ask_timeout", values.seconds, "one", "--ask-timeout SECONDS",
        "deny a request that has waited this long (default 60)"),
    Key("add_hosts", values.added_host, "map", "--add-host NAME:ADDRESS",
        "say where a name resolves; this allows nothing", ":", " is at ".join),
    Key("command", values.word, "words"),
    Key("name", values.run_name, "one", "--name NAME", "name the run"),
    Key("backend", _BACKEND, "one", "--backend docker|bubblewrap", "choose the sandbox"),
    Key("image", values.image, "one", "--image IMAGE", "run in this Docker image"),
    Key("dockerfile", values.dockerfile, "one", "--dockerfile FILE", "build the image from this",
        describe=lambda file: f"{file.path} (its build runs outside the proxy)"),
    Key("env", values.variable, "map", "-e --env KEY[=VALUE]",
        "set a variable, or copy it from your environment"),
    Key("mounts", values.mount, "list", "-m --mount SOURCE:TARGET[:ro]",
        "show a file or folder of the host", describe=values.describe_mount),
    Key("ports", values.port_pair, "list", "-p --publish HOSTPORT:PORT",
        "publish a port on the host's loopback", describe=lambda pair: f"{pair[0]}:{pair[1]}"),
    Key("grants", _grant, "list", "--grant NAME",
        "use a secret from `crenel grant`, and allow its hosts",
        describe=lambda name: f"{name} (acts with that secret of yours, at its hosts)"),
    Key("bring", values.choice(*AGENTS), "list", "--bring claude|codex",
        "copy that agent's settings and instructions into the home, without secrets",
        describe=lambda agent: f"{agent} (copies your settings and instructions for it)"),
    Key("fresh_home", values.switch, "one", "--fresh-home", "use an empty home for this run"),
    Key("no_checkpoints", values.switch, "one", "--no-checkpoints",
        "take no checkpoints, so that the run's changes cannot be shown or undone"),
    Key("checkpoints.leave_out", values.workspace_path, "list", "--leave-out PATH",
        "leave a file or folder of the workspace out of checkpoints"),
    Key("memory", values.memory, "one", "--memory SIZE", "limit memory, such as 2g (Docker only)",
        describe=lambda size: f"{size >> 20} MiB"),
    Key("cpus", values.cpus, "one", "--cpus NUMBER", "limit the cores used (Docker only)"),
    Key("pids", values.pids, "one", "--pids NUMBER", "limit processes and threads (Docker only)"),
    Key("tracing.disable_exec", values.switch),
    Key("tracing.file_calls", values.choice("auto", "always", "never")),
    Key("logs.file_min_level", values.choice(*LEVELS)),
    Key("logs.keep_days", _positive, user_only=True),
    Key("logs.keep_runs", _positive, user_only=True),
    Key("logs.max_run_mb", _positive, user_only=True),
    Key("checkpoints.max_store_mb", _positive, user_only=True),
    Key("approver", values.word, "words", user_only=True),
    Key("relay_image", values.image, user_only=True),
    Key("upstream_proxy", values.proxy_url, user_only=True),
    Key("upstream_ca", values.existing_path, user_only=True),
    Key("export.otlp", lambda text, _: urls.otlp_setting(text), user_only=True),
    Key("export.postgres", lambda text, _: urls.postgres_url(text), user_only=True),
    Key("export.machine", values.run_name, user_only=True),
    Key("signing_key", values.path, user_only=True),
    Key("trusted_keys", values.public_key, "list", user_only=True),
)}

# Flags that are short for a line of `policy`.
SHORTHANDS = (
    Key("policy", statements.allowed_host, "lines", "--allow HOST[:PORT]",
        "allow HTTP and HTTPS to a host"),
    Key("policy", statements.used_fragment, "lines", "--use FRAGMENT",
        "add a set of rules, such as github or toolchains/python"),
)
# fmt: on
