"""Declares the options of `crenel run`, and merges them with the config files into settings."""

import sys
from argparse import REMAINDER, ArgumentParser, Namespace
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from ..engine.config.layers import Layer, put_flag
from ..engine.config.merge import invocation_in, merge
from ..engine.config.options import OPTIONS, SHORTHANDS, Option
from ..engine.config.project_file import PASSED_OVER, ProjectFile
from ..engine.config.remembered_rules import RememberedRules
from ..engine.config.settings import Settings
from ..engine.config.user import user_layer
from ..engine.config.values import ValueSource
from ..engine.model.backends import BACKENDS
from ..engine.model.project import Project
from ..engine.model.zones import MAIN
from ..engine.util.errors import CrenelError
from ..engine.util.paths import current_folder
from .messages import say
from .run_prompts import ANY_VERSION, offer, offer_isolation, require_trust, sharing_notes

type _Parsed = tuple[Namespace, list[str]]
type _Parse = Callable[[list[str]], _Parsed]

_RULE_KEYS = ("policy", "unlisted", "add_hosts")
# The help's sections, with the options of each. All others stand under "the sandbox".
_SECTIONS = {
    "network rules": (*_RULE_KEYS, "ask_timeout"),
    "agents and secrets": ("grants", "agent_setup", "bring", "budget", "logs.conversation"),
    "your files": ("isolate", "mounts", "no_checkpoints", "checkpoints.leave_out"),
    "services (zones)": ("no_zones", "only_zones"),
    "with --backend kubernetes": ("kubernetes.context", "kubernetes.namespace"),
    "the run": ("name", "notify", "timeout", "fail_on_block"),
}
_CLUSTER_KEYS = ("backend", "kubernetes.context", "kubernetes.namespace", "image", "memory", "cpus")


def add_rule_options(parser: ArgumentParser) -> None:
    """Adds the options that affect whether a request is allowed."""
    _add(parser, [*SHORTHANDS, *(OPTIONS[name] for name in _RULE_KEYS)])


def add_cluster_options(parser: ArgumentParser) -> None:
    """Adds the options that affect whether a cluster takes a pod."""
    _add(parser, (OPTIONS[name] for name in _CLUSTER_KEYS))


def add_run_options(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s [OPTIONS] [--] [COMMAND...]"
    _add_settings(parser)
    parser.add_argument("command", nargs=REMAINDER, metavar="COMMAND", help="what to run")
    _parse_with(parser, _command_last)


def add_resume_options(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s RUN [OPTIONS] [-- COMMAND...]"
    parser.epilog = "Options add to the run's own. A command after `--` replaces the run's."
    _add_settings(parser)
    _parse_with(parser, _command_after_dashes)


def _add_settings(parser: ArgumentParser) -> None:
    _add(parser, [*SHORTHANDS, *(key for key in OPTIONS.values() if key.flags)])
    parser.add_argument(
        "--trust",
        nargs="?",
        metavar="=SHA256",
        help="accept agent.yaml without asking; --trust=SHA256 accepts that version alone",
    )


def _add(parser: ArgumentParser, keys: Iterable[Option]) -> None:
    """Adds the options' flags. Each use appends (option, text) to `args.options`, in order."""
    sections = {title: parser.add_argument_group(title) for title in (*_SECTIONS, "the sandbox")}
    titles = {name: title for title, names in _SECTIONS.items() for name in names}
    for key in keys:
        section = sections[titles.get(key.name, "the sandbox")]
        flags = [word for word in key.flags.split() if word.startswith("-")]
        add = partial(section.add_argument, *flags, dest="options", default=[], help=key.help)
        if key.flags.endswith(flags[-1]):
            add(action="append_const", const=(key, key.switched_to))
        else:
            add(action="append", type=partial(_paired, key), metavar=key.flags.split()[-1])


def _paired(key: Option, text: str) -> tuple[Option, str]:
    return key, text


def _parse_with(parser: ArgumentParser, split: Callable[[_Parse, list[str]], _Parsed]) -> None:
    """Has `split` tell the command from the options, and lets `--trust` take a value only after
    `=`. Otherwise `--trust ls` would take `ls`."""
    original = parser.parse_known_args

    def parse(words: list[str]) -> _Parsed:
        return original([f"{w}={ANY_VERSION}" if w == "--trust" else w for w in words])

    def parse_run(words: Sequence[str] | None, _: None = None) -> _Parsed:
        return split(parse, [*(sys.argv[1:] if words is None else words)])

    vars(parser)["parse_known_args"] = parse_run


def _command_last(parse: _Parse, words: list[str]) -> _Parsed:
    args, extra = parse(words)
    command = words[len(words) - len(args.command) :]
    args.command = command[1:] if command[:1] == ["--"] else command
    return args, extra


def _command_after_dashes(parse: _Parse, words: list[str]) -> _Parsed:
    end = [*words, "--"].index("--")
    args, extra = parse(words[:end])
    args.command = words[end + 1 :]
    return args, extra


def settings_from(args: Namespace) -> Settings:
    """Returns a run's settings. May ask about `agent.yaml`, agent setup and isolation."""
    project, file, layers = _read(args)
    if args.command:
        layers[-1]["command"] = args.command
    require_trust(file, args.trust)
    settings = _with_agent(project, layers, offer)
    for name in layers[-1]:
        if name.startswith("kubernetes.") and not settings.is_remote:
            raise CrenelError(f"{OPTIONS[name].flag} is for a cluster. Add --backend kubernetes")
    if settings.isolate:
        return settings
    if not any("isolate" in layer for layer in layers) and offer_isolation(project):
        return replace(settings, isolate=True)
    return replace(settings, notes=(*sharing_notes(project), *settings.notes))


def resumed_settings(args: Namespace, command_for: Callable[[Settings], Sequence[str]]) -> Settings:
    """Returns a resumed run's settings. `command_for` chooses its command, given the others."""
    project, file, layers = _read(args)
    require_trust(file, args.trust)
    others = _merged(project, layers)
    if (command := tuple(command_for(others))) != others.command:
        if args.command:  # In a layer of its own, it is not taken for the agent that a flag named.
            layers.append({})
        layers[-1]["command"] = [*command]
    return _with_agent(project, layers, offer)


def preview_from(args: Namespace) -> Settings:
    """Returns the settings that `args.zone` would get from the rule options. Trusts nothing."""
    project, file, layers = _read(args)
    if not file.is_trusted:
        say(f"{file.status}. This is what applies once you accept it: crenel trust")
    if args.zone == MAIN:
        return _with_agent(project, layers, lambda _: None)
    zones = _merged(project, layers).zones
    if all(zone.zone != args.zone for zone in zones):  # It may start only when it is named.
        zones = _merged(project, [*layers, {"only_zones": [args.zone]}]).zones
    return next(zone for zone in zones if zone.zone == args.zone)


def cluster_settings_from(args: Namespace) -> Settings | None:
    """Returns the settings that a run here would have, if it would go to a cluster.

    An `agent.yaml` that is not trusted counts for nothing, and neither does a faulty file.
    """
    project, flags = Project.at(current_folder()), _flags(args)
    layers: list[Layer] = []
    with suppress(CrenelError):
        layers.append(user_layer(project.workspace))
        if (file := ProjectFile.read(project.workspace)).is_trusted:
            layers.append(file.layer)
    if any(name.startswith("kubernetes.") for name in flags):
        flags.setdefault("backend", ["kubernetes"])
    kept = (*_CLUSTER_KEYS, "mounts", "relay_image")
    layers = [
        {name: found for name, found in layer.items() if name.startswith(("kubernetes.", *kept))}
        for layer in (*layers, flags)
    ]
    if not any(BACKENDS[name].remote for layer in layers for name in layer.get("backend", ())):
        return None
    return settings if (settings := merge(project, layers)).is_remote else None


def _with_agent(
    project: Project, layers: list[Layer], ask: Callable[[str], bool | None]
) -> Settings:
    """Merges the layers, and adds what the agent needs if the command is one."""
    settings = _merged(project, layers)
    if invocation := invocation_in(settings):
        from ..engine.config.agent_setup import AgentSetup

        setup = AgentSetup(invocation, settings)
        settings = setup.apply(lambda agents: _merged(project, layers, agents), ask)
    return settings


def _read(args: Namespace) -> tuple[Project, ProjectFile, list[Layer]]:
    """Returns the current folder's project, its `agent.yaml`, and all layers, weakest first."""
    project = Project.at(current_folder())
    workspace = project.workspace
    flags = _flags(args)
    file = ProjectFile.read(workspace)
    if file.is_foreign and file.is_trusted:
        say(PASSED_OVER)
    own = user_layer(workspace)
    return project, file, [own, file.layer_over(own), flags]


def _flags(args: Namespace) -> Layer:
    workspace = current_folder().resolve()
    flags: Layer = {}
    for key, text in args.options:
        put_flag(flags, key, text, ValueSource(key.flags.split()[0], workspace, workspace))
    return flags


def _merged(project: Project, layers: list[Layer], agents: Layer | None = None) -> Settings:
    """Merges the layers of `_read` over the one that an agent needs, and adds any zones."""
    remembered: Layer = {"policy": RememberedRules(project).statements()}
    if not any("zones" in layer or "only_zones" in layer for layer in layers):
        return merge(project, [agents or {}, *layers, remembered])
    from ..engine.config.zones import merge_with_zones

    users = [layers[0], *layers[2:]]
    return merge_with_zones(project, [agents or {}, *layers, remembered], users)
