"""Formats the zone of a row, and how a run's zones stand."""

from collections.abc import Mapping, Sequence

from rich.text import Text

from ...engine.control.messages import Status
from ...engine.control.summary import ZoneStatus
from ...engine.model.zones import MAIN, zone_of
from .styled_text import MUTED, joined, plain

_FAULTS = ("died", "failed")


def tag(entry: Mapping[str, object]) -> Text:
    """Returns `[db] ` to put before a row. The rows of `main` have no tag."""
    return Text() if (zone := zone_of(entry)) == MAIN else plain(f"[{zone}] ", "cyan")


def fault(status: Status | None) -> str:
    """Returns `✗ db died`, or nothing while no zone of a live run has."""
    zones = status.get("zones", ()) if status else ()
    names = [zone["name"] for zone in zones if zone["state"] in _FAULTS]
    if len(names) > 1:
        return f"✗ {len(names)} zones died"
    return f"✗ {names[0]} died" if names else ""


def states(zones: Sequence[ZoneStatus]) -> Text:
    """Returns each zone with its state, those that have died first."""
    return joined([*map(_state, sorted(zones, key=lambda zone: zone["state"] not in _FAULTS))])


def _state(zone: ZoneStatus) -> Text:
    name, state, code = zone["name"], zone["state"], zone["exit_code"]
    if state in _FAULTS:
        return plain(f"✗ {name} {state}" + f" (exit {code})" * (code is not None), "bold red")
    style = {"ready": "green", "waiting": "yellow", "starting": "yellow"}.get(state, MUTED)
    return Text.assemble(plain(name, "cyan"), plain(f" {state}", style))
