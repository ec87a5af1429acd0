"""Helpers for tests that run zones."""

import json


def declare(workspace, mounts=(), **zones):
    """Writes an `agent.yaml` with these zones, each of which gets the `mounts`."""
    zones = {name: {"mounts": [*mounts], **zone} for name, zone in zones.items()}
    (workspace / "agent.yaml").write_text(json.dumps({"zones": zones}))


def listener(port, script=":"):
    """Returns a command that runs the script, and then listens on the port until it is stopped."""
    return ["sh", "-c", f"{script}\nbusybox httpd -f -p {port} &\nwait"]


def zone_events(recorded):
    """Returns the zone and the short name of each event of the zones' life cycle."""
    found = ((each["zone"], each["event"].partition("zone.")[2]) for each in recorded("events"))
    return [each for each in found if each[1] in ("started", "ready", "failed", "exited")]
