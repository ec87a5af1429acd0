"""Declares every option of a run, once for the flags, `agent.yaml` and `config.yaml`.

To add one, add a row here and a field of the same name to `Settings`.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

from ..agents.registry import AGENTS
from ..model.backends import BACKENDS, LOCAL_BACKENDS
from ..model.cost import dollars
from ..record.schema import LEVELS
from ..util import urls
from ..util.clock import duration
from . import kubernetes_values, policy_lines, values, zone_values
from .values import ValueSource


@dataclass(frozen=True)
class Option:
    name: str
    """As in a file, with a dot after any section."""
    read: Callable[[str, ValueSource], Any]
    shape: Literal["one", "words", "list", "map", "lines", "zones"] = "one"
    """One value or a command replaces that of an earlier layer; the other shapes add to it."""
    flags: str = ""
    """The flags and, unless it is a switch, what they take."""
    help: str = ""
    joiner: str = "="
    """What stands between a name and a value in the flag's form of a map's entry."""
    describe: Callable[[Any], str] = str
    user_only: bool = False
    has_fields: bool = False
    """Whether an entry is a map too. It is read as `FIELD=VALUE FIELD=VALUE`, after any name."""
    switched_to: str = "true"
    """The value that the flag of a switch sets."""

    @property
    def field(self) -> str:
        """Returns its field in `Settings`. A key of `kubernetes` is a field of that field."""
        return self.name if self.name.startswith("kubernetes.") else self.name.rpartition(".")[2]

    @property
    def flag(self) -> str:
        """Returns its long flag."""
        return next(word for word in self.flags.split() if word.startswith("--"))


def _grant(text: str, _: ValueSource) -> str:
    from ..credentials.grant import checked_name

    return checked_name(text)


_POSITIVE = values.whole_number(1, 999_999_999)
_BACKEND = values.choice(*BACKENDS)
_UNLISTED = values.choice("auto", "ask", "deny", "allow")

# fmt: off
OPTIONS = {option.name: option for option in (
    Option("policy", policy_lines.statement, "lines", "--rule LINE", "add a rule"),
    Option("unlisted", _UNLISTED, "one", "--unlisted auto|ask|deny|allow",
        "what to do when no rule covers a request; auto asks while someone can answer"),
    Option("ask_timeout", values.seconds, "one", "--ask-timeout SECONDS",
        "deny a request that has waited this long (default 60)"),
    Option("budget", values.budget, "one", "--budget USD",
        "ask before the next model call once this many dollars are spent; none for no limit",
        describe=lambda usd: f"{dollars(usd) if usd else 'NONE'} (unless your own is lower)"),
    Option("timeout", values.time_limit, "one", "--timeout DUR",
        "stop the command after this long, such as 30m, and exit with 124; none for no limit",
        describe=lambda seconds: duration(seconds * 1000) if seconds else "NONE"),
    Option("fail_on_block", values.switch, "one", "--fail-on-block",
        "exit with 123 if the command succeeds but a request or call of the run was denied"),
    Option("add_hosts", values.added_host, "map", "--add-host NAME:ADDRESS",
        "say where a name resolves; this allows nothing", ":", " is at ".join),
    Option("command", values.word, "words"),
    Option("name", values.run_name, "one", "--name NAME", "name the run"),
    Option("backend", _BACKEND, "one", "--backend docker|bubblewrap|kubernetes",
        "choose the sandbox",
        describe=lambda name: f"{name} (sends the workspace to a cluster, with your login there)"
        if BACKENDS[name].remote else name),
    Option("image", values.image, "one", "--image IMAGE", "run in this Docker image"),
    Option("dockerfile", values.dockerfile, "one", "--dockerfile FILE", "build the image from this",
        describe=lambda file: f"{file.path} (its build runs outside the proxy)"),
    Option("env", values.variable, "map", "-e --env KEY[=VALUE]",
        "set a variable, or copy it from your environment"),
    Option("mounts", values.mount, "list", "-m --mount SOURCE:TARGET[:ro]",
        "let the command use a file or folder of yours", describe=values.describe_mount),
    Option("ports", values.port_pair, "list", "-p --publish HOSTPORT:PORT",
        "publish a port on the host's loopback", describe=lambda pair: f"{pair[0]}:{pair[1]}"),
    Option("grants", _grant, "list", "--grant NAME",
        "use a secret from `crenel grant`, and allow its hosts",
        describe=lambda name: f"{name} (acts with that secret of yours, at its hosts)"),
    Option("agent_setup", values.choice("auto", "off", *AGENTS), "one",
        "--agent-setup auto|off|AGENT",
        "give a known agent its rules, grant and settings; AGENT says which one the command is",
        describe=lambda name: f"{name} (the command gets that agent's rules and stored grant)"
        if name in AGENTS else name),
    Option("bring", values.choice(*AGENTS), "list", f"--bring {'|'.join(AGENTS)}",
        "copy that agent's settings and instructions into the sandbox's home, without secrets",
        describe=lambda agent: f"{agent} (copies your settings and instructions for it)"),
    Option("fresh_home", values.switch, "one", "--fresh-home", "start with an empty home folder"),
    Option("isolate", values.switch, "one", "--isolate",
        "work in a private copy of the workspace, until `crenel apply`"),
    Option("no_checkpoints", values.switch, "one", "--no-checkpoints",
        "take no checkpoints, so that the run's changes cannot be shown or undone"),
    Option("checkpoints.leave_out", values.workspace_path, "list", "--leave-out PATH",
        "leave a file or folder of the workspace out of checkpoints"),
    Option("memory", values.memory, "one", "--memory SIZE",
        "limit memory, such as 2g",
        describe=lambda size: f"{size >> 20} MiB"),
    Option("cpus", values.cpus, "one", "--cpus NUMBER", "limit the cores used"),
    Option("pids", values.pids, "one", "--pids NUMBER", "limit processes and threads"),
    Option("kubernetes.context", kubernetes_values.context, "one", "--context NAME",
        "use this context of your kubeconfig, with --backend kubernetes",
        describe="{} (chooses the cluster, and your login there)".format),
    Option("kubernetes.namespace", kubernetes_values.namespace, "one", "--namespace NAME",
        "make the pod in this namespace, with --backend kubernetes"),
    Option("kubernetes.node_selector", kubernetes_values.node_label, "map", describe="=".join),
    Option("kubernetes.tolerations", kubernetes_values.toleration, "list", has_fields=True,
        describe=lambda fields: " ".join(f"{name}={value}" for name, value in fields.items())),
    Option("kubernetes.pull_secrets", kubernetes_values.object_name, "list"),
    Option("kubernetes.pull_policy", kubernetes_values.pull_policy),
    Option("kubernetes.storage", values.memory, describe=lambda size: f"{size >> 20} MiB"),
    Option("kubernetes.cpu_request", values.cpus),
    Option("kubernetes.memory_request", values.memory, describe=lambda size: f"{size >> 20} MiB"),
    Option("kubernetes.start_timeout", values.seconds),
    # These can weaken the pod's isolation, give it an identity, or cost others their pods.
    Option("kubernetes.runtime_class", kubernetes_values.object_name, user_only=True),
    Option("kubernetes.seccomp_profile", kubernetes_values.seccomp_profile, user_only=True),
    Option("kubernetes.service_account", kubernetes_values.object_name, user_only=True),
    Option("kubernetes.labels", kubernetes_values.label, "map", user_only=True),
    Option("kubernetes.annotations", kubernetes_values.annotation, "map", user_only=True),
    Option("kubernetes.priority_class", kubernetes_values.object_name, user_only=True),
    Option("kubernetes.orphan_timeout", values.seconds, user_only=True),
    Option("zones", zone_values.zone_name, "zones"),
    Option("no_zones", values.switch, "one", "--no-zones", "start none of the zones"),
    Option("only_zones", zone_values.zone_name, "list", "--only-zone NAME",
        "start only the zones that are named, and those that they depend on"),
    Option("tracing.disable_exec", values.switch),
    Option("tracing.file_calls", values.choice("auto", "always", "never")),
    Option("logs.file_min_level", values.choice(*LEVELS)),
    Option("logs.conversation", values.switch, "one", "--no-conversation",
        "keep the prompts and replies out of the record's conversation", switched_to="false"),
    Option("logs.screen", values.switch),
    Option("logs.keep_days", _POSITIVE, user_only=True),
    Option("logs.keep_runs", _POSITIVE, user_only=True),
    Option("logs.max_run_mb", _POSITIVE, user_only=True),
    Option("checkpoints.max_store_mb", _POSITIVE, user_only=True),
    Option("prices", values.price, "map", joiner=" ", user_only=True, has_fields=True),
    Option("approver", values.word, "words", user_only=True),
    Option("notify", values.word, "words", "--notify COMMAND",
        "start this program of yours each time that the run needs you", user_only=True),
    Option("relay_image", values.image, user_only=True),
    Option("upstream_proxy", values.proxy_url, user_only=True),
    Option("upstream_ca", values.existing_path, user_only=True),
    Option("export.otlp", lambda text, _: urls.otlp_setting(text), user_only=True),
    Option("export.postgres", lambda text, _: urls.postgres_url(text), user_only=True),
    Option("export.machine", values.run_name, user_only=True),
    Option("signing_key", values.path, user_only=True),
    Option("trusted_keys", values.public_key, "list", user_only=True),
)}

# The keys of one zone. Its files need to exist only in a run that starts it.
ZONE_OPTIONS = {option.name: option for option in (
    OPTIONS["image"],
    replace(OPTIONS["dockerfile"], read=zone_values.dockerfile),
    replace(OPTIONS["backend"], read=values.choice(*LOCAL_BACKENDS)),
    OPTIONS["command"],
    Option("entrypoint", values.word, "words"),
    Option("user", zone_values.image_user),
    Option("workdir", zone_values.working_folder),
    Option("stdio", values.switch),
    Option("job", values.switch),
    Option("listen", zone_values.port, "list"),
    Option("depends_on", zone_values.zone_name, "list"),
    Option("start_timeout", values.seconds),
    Option("workspace", values.choice("none", "ro", "rw"),
        describe={"none": "none", "ro": "read-only", "rw": "WRITABLE"}.__getitem__),
    Option("runs_workspace_code", values.switch,
        describe=lambda may: "YES (main can then act with this zone's grants)" if may else "no"),
    Option("data", zone_values.sandbox_path, "list", describe="{} (lasts from run to run)".format),
    OPTIONS["env"],
    replace(OPTIONS["mounts"], read=partial(values.mount, locate=values.path)),
    *(OPTIONS[name] for name in ("grants", "policy", "unlisted", "add_hosts")),
    *(OPTIONS[name] for name in ("ports", "memory", "cpus", "pids")),
)}

# Flags that are short for a line of `policy`.
SHORTHANDS = (
    Option("policy", policy_lines.allowed_host, "lines", "--allow HOST[:PORT]",
        "allow HTTP and HTTPS to a host"),
    Option("policy", policy_lines.used_fragment, "lines", "--use FRAGMENT",
        "add a set of rules, such as github or toolchains/python, or a file of yours"),
)
# fmt: on
