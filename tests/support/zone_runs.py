"""Helpers for tests that run zones."""

import json
import sys
from pathlib import Path

from crenel.engine.record import events
from crenel.engine.record.spans import OpenSpan
from support import records


def declare(workspace, mounts=(), **zones):
    """Writes an `agent.yaml` with these zones, each of which gets the `mounts`."""
    zones = {name: {"mounts": [*mounts], **zone} for name, zone in zones.items()}
    (workspace / "agent.yaml").write_text(json.dumps({"zones": zones}))


def listener(port, script=":"):
    """Returns a command that runs the script, and then listens on the port until it is stopped."""
    return ["sh", "-c", f"{script}\nbusybox httpd -f -p {port} &\nwait"]


def sdk_server(script=":"):
    """Returns the keys of a zone that runs the script, and then `stdio_server.py`."""
    server = Path(__file__).with_name("stdio_server.py")
    return {
        "command": ["sh", "-c", f"{script}; exec {sys.executable} -I {server}"],
        "stdio": True,
        "mounts": [f"{path}:{path}:ro" for path in {sys.prefix, sys.base_prefix, server}],
    }


def zone_events(recorded):
    """Returns the zone and the short name of each event of the zones' life cycle."""
    found = ((each["zone"], each["event"].partition("zone.")[2]) for each in recorded("events"))
    return [each for each in found if each[1] in ("started", "ready", "failed", "exited")]


def recorded_zones():
    """Returns the recorder of a sealed run with the zones `db` and `db-tools`, which has died."""
    main = records.start_run(zones=["main", "db", "db-tools"])
    db, tools = main.for_zone("db"), main.for_zone("db-tools")
    starts = [(db, "postgres", "postgres:17"), (tools, "serve", None), (main, "make", None)]
    for zone, program, image in starts:
        fields = {"argv": [program], "image": image, "backend": "bubblewrap"}
        fields["grants"] = ["tracker"] * (zone is tools)
        zone.event(events.ZoneStarted(msg=f"zone {zone.zone} started", settings=fields))
    db.end_span(OpenSpan("zone/run"))
    tools.end_span(top := OpenSpan("zone/run"))
    db.console("stderr", b"ready for connections\n")
    main.console("stdout", b'testing\n"zone":"db"\n')
    db.console("stderr", b"checkpoint\n")
    main.event(events.ZoneConnected(msg="main connected to db:5432", to_zone="db", port=5432))
    main.exchange(records.exchange(request=records.message(headers={"zone": "db"})))
    records.block(tools, parent=top.id)
    records.say(tools, "user", "Sum this up")
    records.say(main, "user", "Fix the tests", thread=2)
    records.say(tools, "assistant", "A summary")
    for zone, event, code in ((tools, events.ZoneDied, 3), (main, events.ZoneExited, 0)):
        said = f"zone {zone.zone} exited {code}"
        zone.event(event(msg=said, exit_code=code, stopped=False, duration_ms=9))
    db.event(events.ZoneExited(msg="zone db was stopped", exit_code=0, stopped=True, duration_ms=9))
    main.close(0, "command")
    return main
