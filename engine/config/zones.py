"""Makes the settings of a run's zones. A zone gets none of the rights of `main`."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter

from ..model.project import Project
from ..model.zones import MAIN, ZONE_LIMIT
from ..policy.fs_exec_rules import FsExecRule
from ..policy.policy import TrafficRule, ZonePorts
from ..util.errors import CrenelError, error_context, unknown
from .fragments import Expansion
from .layers import Layer, ZoneLayer
from .merge import merge
from .remembered_rules import RememberedRules
from .settings import Settings

_SANDBOX_KEYS = ("backend", "image", "dockerfile")
_RESTRICTING = ("deny", "ask", "mask", "mute_hosts")


def merge_with_zones(project: Project, layers: Sequence[Layer], users: Sequence[Layer]) -> Settings:
    """Merges the layers into the settings of `main`, with those of the zones that they declare.

    `users` are the user's own among the layers. A later zone replaces an earlier one of its name.
    """
    declared: dict[str, ZoneLayer] = {z.name: z for each in layers for z in each.get("zones", ())}
    mounts = [mount for zone in declared.values() for mount in zone.layer.get("mounts", ())]
    main = merge(project, layers, mounts)
    if not (chosen := _chosen(declared, main)):
        return main
    restrictions = _restrictions(main, users)
    main = replace(main, zone=MAIN, run_mounts=(*main.mounts, *mounts))
    zones = [_settings_of(zone, main, restrictions) for zone in chosen]
    _check_together([main, *zones])
    ports = {str(each.zone): each.listen for each in (main, *zones)}
    return replace(
        _linked(main, ports),
        zones=tuple(_linked(each, ports) for each in zones),
        run_mounts=tuple(mount for each in (main, *zones) for mount in each.mounts),
    )


def _linked(zone: Settings, ports: ZonePorts) -> Settings:
    others = {name: listed for name, listed in ports.items() if name != zone.zone}
    return replace(zone, policy=zone.policy.with_zones(others))


def _chosen(declared: Mapping[str, ZoneLayer], main: Settings) -> list[ZoneLayer]:
    """Returns the zones to start, each after those that it depends on."""
    if main.no_zones:
        return []
    for name in main.only_zones:
        if name not in declared:
            raise unknown_zone(name, declared)
    needs = {name: zone.layer.get("depends_on", []) for name, zone in declared.items()}
    for name, needed in needs.items():
        with error_context(f"{declared[name].origin}: depends_on of {name}"):
            for other in needed:
                if other not in declared:
                    raise unknown_zone(other, declared)
    try:
        order = list(TopologicalSorter(needs).static_order())
    except CycleError as error:
        cycle: list[str] = error.args[1][::-1]
        raise CrenelError(
            f"{declared[cycle[0]].origin}: depends_on goes round: {' → '.join(cycle)}"
        ) from None
    wanted = set(main.only_zones or declared)
    for name in reversed(order):
        wanted.update(needs[name] if name in wanted else ())
    if len(wanted) > ZONE_LIMIT:
        raise CrenelError(
            f"a run has at most {ZONE_LIMIT} zones, not {len(wanted)}. Choose with --only-zone"
        )
    return [declared[name] for name in order if name in wanted]


def unknown_zone(name: str, known: Iterable[str]) -> CrenelError:
    if names := list(known):
        return unknown("zone", name, names)
    return CrenelError(f"there is no zone {name[:80]!r}: none is declared under `zones`")


def _restrictions(main: Settings, users: Sequence[Layer]) -> list[TrafficRule | FsExecRule]:
    """Returns the rules that hold in every zone: the user's own restrictions, and each `fs deny`.

    The project's other denials are for `main` alone, which they may keep from a zone's hosts.
    """
    expansion = Expansion(main.project.workspace)
    for layer in users:
        for statement in layer.get("policy", ()):
            expansion.add(statement)
    hidden = (rule for rule in main.policy.fs_exec if rule.subject == "fs")
    rules = dict.fromkeys([*expansion.policy.every_rule, *hidden])
    return [rule for rule in rules if rule.action in _RESTRICTING]


def _settings_of(
    zone: ZoneLayer, main: Settings, restrictions: list[TrafficRule | FsExecRule]
) -> Settings:
    own = zone.layer
    defaults: Layer = {"policy": restrictions, "workspace": ["none"], "agent_setup": ["off"]}
    if main.unlisted != "allow":
        defaults["unlisted"] = [main.unlisted]
    remembered: Layer = {"policy": RememberedRules(main.project, zone.name).statements()}
    with error_context(f"{zone.origin}: the zone {zone.name}"):
        has_image = "image" in own or "dockerfile" in own
        if not has_image:
            if not own.get("command"):
                raise CrenelError("give it a command, an image or a dockerfile")
            defaults |= {key: [value] for key in _SANDBOX_KEYS if (value := getattr(main, key))}
        found = merge(main.project, [defaults, own, remembered], main.run_mounts)
        _check(found, has_image)
    entrypoint = found.entrypoint if has_image else ()
    return replace(
        found,
        zone=zone.name,
        entrypoint=() if entrypoint == ("",) else entrypoint,
        listen=tuple(dict.fromkeys(found.listen)),
        data=tuple(dict.fromkeys(found.data)),
        depends_on=tuple(dict.fromkeys(found.depends_on)),
    )


def _check(zone: Settings, has_image: bool) -> None:
    """Refuses keys of one zone that contradict one another."""
    if not has_image and (zone.entrypoint is not None or zone.user):
        key = "user" if zone.user else "entrypoint"
        raise CrenelError(f"{key} replaces an image's own. Give the zone an image, or leave it out")
    if zone.stdio and (zone.listen or zone.ports):
        raise CrenelError("a stdio server has no ports. Leave out stdio, or listen and ports")
    if zone.workdir and not zone.workdir.is_absolute() and zone.workspace == "none":
        raise CrenelError("a relative workdir is in the workspace. Add `workspace: ro` or `rw`")
    for folder in zone.data:
        if outer := next((other for other in zone.data if other in folder.parents), None):
            raise CrenelError(f"{folder} is within {outer}. Leave it out of data")
        if any(mount.target == folder for mount in zone.mounts):
            raise CrenelError(f"{folder} is both in data and a mount's target. Give one of them")


def _check_together(zones: Sequence[Settings]) -> None:
    """Refuses a port of the host that two zones publish, and a name with two meanings."""
    publishers: dict[int, str | None] = {}
    for zone in zones:
        for port, _ in zone.ports:
            if (other := publishers.setdefault(port, zone.zone)) != zone.zone:
                raise CrenelError(f"the zones {other} and {zone.zone} both publish the port {port}")
        for name in (each.zone for each in zones[1:] if each.zone in zone.add_hosts):
            raise CrenelError(f"{name} is both a zone and an added host. Rename one of them")
