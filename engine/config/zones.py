"""Makes the settings of a run's zones. A zone gets none of the rights of `main`."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

from ..model.project import Project
from ..model.trusted_exec import writable_folders
from ..model.zones import MAIN, MCP_PORT, ZONE_LIMIT, McpPorts
from ..policy.policy import ZonePorts
from ..util.errors import CrenelError, error_context, unknown
from ..util.text import first_few
from .fragments import Expansion
from .layers import Layer, ZoneLayer
from .merge import merge
from .remembered_rules import RememberedRules
from .remote_zones import check_remote_zone
from .settings import Settings
from .zone_code import check_code, grant_names

_SANDBOX_KEYS = ("backend", "image", "dockerfile")
_RESTRICTING = ("deny", "ask", "mask", "mute_hosts")
_KEPT_OUT = "it starts outside the workspace, so that it runs nothing that main writes"


def merge_with_zones(project: Project, layers: Sequence[Layer], users: Sequence[Layer]) -> Settings:
    """Merges the layers into the settings of `main`, with those of the zones that they declare.

    `users` are the user's own among the layers. A later zone replaces an earlier one of its name.
    """
    declared: dict[str, ZoneLayer] = {z.name: z for each in layers for z in each.get("zones", ())}
    writable = {name: _writable(zone.layer, project) for name, zone in declared.items()}
    main = merge(project, layers, [path for paths in writable.values() for path in paths])
    chosen = _chosen(declared, _wanted(declared, main, layers))
    grants = tuple(name for zone in declared.values() for name in zone.layer.get("grants", ()))
    left_out = sorted(declared.keys() - {zone.name for zone in chosen})
    notes = [f"zones left out: {first_few(left_out)}"] if left_out else []
    main = replace(main, zones_grants=grants, notes=(*main.notes, *notes))
    if not chosen:
        return _linked(main, {}, left_out)
    main = replace(main, zone=MAIN)
    defaults = _defaults(main, users) | {"zones": [*declared.values()]}
    zones = [_settings_of(zone, main, defaults) for zone in chosen]
    _check_together([main, *zones])
    unreviewed = [*users, *(zone.layer for layer in users for zone in layer.get("zones", ()))]
    dockerfiles = [file for layer in unreviewed for file in layer.get("dockerfile", ())]
    for zone, found in zip(chosen, zones, strict=True):
        others = [path for name in writable.keys() - {zone.name} for path in writable[name]]
        others += writable_folders(project, main.mounts)
        with error_context(f"{zone.origin}: the zone {zone.name}"):
            check_code(found, others, is_reviewed=found.dockerfile not in dockerfiles)
    served = McpPorts([MCP_PORT])
    ports = {str(each.zone): served if each.stdio else each.listen for each in (main, *zones)}
    main, *zones = (_linked(each, ports, left_out) for each in (main, *zones))
    return replace(main, zones=tuple(zones))


def _linked(zone: Settings, ports: ZonePorts, left_out: Iterable[str]) -> Settings:
    others = {name: listed for name, listed in ports.items() if name != zone.zone}
    return replace(zone, policy=zone.policy.with_zones(others, {*left_out} - zone.add_hosts.keys()))


def _writable(layer: Layer, project: Project) -> list[Path]:
    mounted = (mount.source for mount in layer.get("mounts", ()) if not mount.read_only)
    return [*mounted, *Expansion(layer.get("policy", ()), project.workspace).writable]


def _wanted(declared: Mapping[str, ZoneLayer], main: Settings, layers: Sequence[Layer]) -> set[str]:
    """Returns the zones that are asked for. Of `no_zones` and `only_zones`, the later counts."""
    given = [key for layer in layers for key in layer if key in ("no_zones", "only_zones")]
    if main.no_zones and given[-1] == "no_zones":
        return set()
    for name in main.only_zones:
        if name not in declared:
            raise _unknown_zone(name, declared)
    return set(main.only_zones or declared)


def _chosen(declared: Mapping[str, ZoneLayer], wanted: set[str]) -> list[ZoneLayer]:
    """Returns the wanted zones and those that they depend on, each after its dependencies."""
    needs = {name: zone.layer.get("depends_on", []) for name, zone in declared.items()}
    for name, needed in needs.items():
        with error_context(f"{declared[name].origin}: depends_on of {name}"):
            for other in needed:
                if other not in declared:
                    raise _unknown_zone(other, declared)
    try:
        order = list(TopologicalSorter(needs).static_order())
    except CycleError as error:
        cycle: list[str] = error.args[1][::-1]
        raise CrenelError(
            f"{declared[cycle[0]].origin}: depends_on goes round: {' → '.join(cycle)}"
        ) from None
    for name in reversed(order):
        wanted = wanted.union(needs[name]) if name in wanted else wanted
    if len(wanted) > ZONE_LIMIT:
        raise CrenelError(
            f"a run has at most {ZONE_LIMIT} zones, not {len(wanted)}. Choose with --only-zone"
        )
    return [declared[name] for name in order if name in wanted]


def _unknown_zone(name: str, known: Iterable[str]) -> CrenelError:
    if names := list(known):
        return unknown("zone", name, names)
    return CrenelError(f"there is no zone {name[:80]!r}: none is declared under `zones`")


def _defaults(main: Settings, users: Sequence[Layer]) -> Layer:
    """Returns what each zone starts from. Its rules are the user's restrictions and each `fs deny`.

    The project's other denials are for `main` alone, which they may keep from a zone's hosts.
    """
    lines = (line for layer in users for line in layer.get("policy", ()))
    hidden = (rule for rule in main.policy.fs_exec if rule.subject == "fs")
    rules = dict.fromkeys([*Expansion(lines, main.project.workspace).policy.every_rule, *hidden])
    return {
        "policy": [rule for rule in rules if rule.action in _RESTRICTING],
        "unlisted": ["auto" if main.unlisted == "allow" else main.unlisted],
        "workspace": ["none"],
        "agent_setup": ["off"],
    }


def _settings_of(zone: ZoneLayer, main: Settings, defaults: Layer) -> Settings:
    own = zone.layer
    remembered: Layer = {"policy": RememberedRules(main.project, zone.name).statements()}
    with error_context(f"{zone.origin}: the zone {zone.name}"):
        has_image = "image" in own or "dockerfile" in own
        if not has_image:
            if not own.get("command"):
                raise CrenelError("give it a command, an image or a dockerfile")
            sandbox = {key: [value] for key in _SANDBOX_KEYS if (value := getattr(main, key))}
            defaults = defaults | sandbox
        elif main.is_remote:
            defaults = defaults | {"backend": [main.backend]}
        found = merge(main.project, [defaults, own, remembered], main.writable)
        _check(found, has_image)
        if main.is_remote:
            check_remote_zone(found, has_image)
        _check_mcp_rules(zone, main.project)
    entrypoint = found.entrypoint if has_image else ()
    has_own_grant = bool(grant_names(found) - grant_names(main))
    runs_workspace_code: bool = own.get("runs_workspace_code", [not has_own_grant])[0]
    is_kept_out = found.workspace != "none" and not runs_workspace_code
    return replace(
        found,
        runs_workspace_code=runs_workspace_code,
        zone=zone.name,
        entrypoint=() if entrypoint == ("",) else entrypoint,
        notes=(*found.notes, *[_KEPT_OUT] * is_kept_out),
        listen=tuple(dict.fromkeys(found.listen)),
        data=tuple(dict.fromkeys(found.data)),
        depends_on=tuple(dict.fromkeys(found.depends_on)),
    )


def _check(zone: Settings, has_image: bool) -> None:
    """Refuses a zone whose files are missing, or whose keys contradict one another."""
    for source in (mount.source for mount in zone.mounts if not mount.source.exists()):
        raise CrenelError(f"{source} does not exist")
    if zone.dockerfile and not zone.dockerfile.content:
        raise CrenelError(f"{zone.dockerfile.path} is missing or empty")
    if not has_image and (zone.entrypoint is not None or zone.user):
        key = "user" if zone.user else "entrypoint"
        raise CrenelError(f"{key} replaces an image's own. Give the zone an image, or leave it out")
    if zone.stdio and (zone.listen or zone.ports):
        raise CrenelError("a stdio server has no ports. Leave out stdio, or listen and ports")
    if zone.job and (zone.listen or zone.stdio):
        raise CrenelError("a job has ended before others start. Leave out job, or listen and stdio")
    if zone.workdir and not zone.workdir.is_absolute() and zone.workspace == "none":
        raise CrenelError("a relative workdir is in the workspace. Add `workspace: ro` or `rw`")
    for folder in zone.data:
        if outer := next((other for other in zone.data if other in folder.parents), None):
            raise CrenelError(f"{folder} is within {outer}. Leave it out of data")
        if any(mount.target == folder for mount in zone.mounts):
            raise CrenelError(f"{folder} is both in data and a mount's target. Give one of them")


def _check_mcp_rules(zone: ZoneLayer, project: Project) -> None:
    """Refuses a zone's rule about its own tools, which would seem to guard them and do nothing."""
    for rule in Expansion(zone.layer.get("policy", ()), project.workspace).policy.mcp_rules:
        if rule.target.host == zone.name:
            raise CrenelError(
                f"a zone's rules decide only the calls that it makes. Move {rule.text} "
                "to the policy of the caller, which for main is the top-level one"
            )


def _check_together(zones: Sequence[Settings]) -> None:
    """Refuses a port of the host that two zones publish, and a name with two meanings."""
    publishers: dict[int, str | None] = {}
    for zone in zones:
        for port, _ in zone.ports:
            if (other := publishers.setdefault(port, zone.zone)) != zone.zone:
                raise CrenelError(f"the zones {other} and {zone.zone} both publish the port {port}")
        for name in (each.zone for each in zones[1:] if each.zone in zone.add_hosts):
            raise CrenelError(f"{name} is both a zone and an added host. Rename one of them")
