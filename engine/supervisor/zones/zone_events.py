"""Records the start and end of a zone, and of `main` in a run that has zones."""

import time

from ...model.zones import mcp_url
from ...record import events
from ..supervised_sandbox import SupervisedSandbox


def record_start(zone: SupervisedSandbox) -> None:
    settings, sandbox = zone.settings, zone.sandbox
    zone.span.start = time.time()
    fields = events.ZoneFields(
        backend=sandbox.backend_name,
        image=sandbox.backend.image,
        image_id=sandbox.backend.image_id,
        argv=sandbox.command,
        listen=[*settings.listen],
        workspace=settings.workspace,
        grants=[grant.name for grant in settings.grants] + ["ssh"] * bool(settings.ssh),
        policy=[rule.text for rule in settings.policy.every_rule],
        unlisted=settings.unlisted,
    )
    if pod := sandbox.backend.placement():
        fields["pod"] = pod
    message = f"zone {zone.name} started: {sandbox.backend.image or sandbox.command[0]}"
    zone.recorder.event(events.ZoneStarted(msg=message, settings=fields))


def record_ready(zone: SupervisedSandbox) -> None:
    ports = [*zone.settings.listen]
    places = ", ".join(f"{zone.name}:{port}" for port in ports)
    places = mcp_url(str(zone.name)) if zone.settings.stdio else places
    message = f"zone {zone.name} is ready" + f" at {places}" * bool(places)
    zone.recorder.event(events.ZoneReady(msg=message, listen=ports, duration_ms=_age_ms(zone)))


def record_exit(
    zone: SupervisedSandbox, code: int | None, *, stopped: bool = False, is_fault: bool = False
) -> None:
    how = "was killed" if code is None else f"exited {code}"
    event = (events.ZoneDied if is_fault else events.ZoneExited)(
        msg=f"zone {zone.name} {'was stopped, and ' * stopped}{how}",
        exit_code=code,
        stopped=stopped,
        duration_ms=_age_ms(zone),
    )
    zone.recorder.event(event)


def _age_ms(zone: SupervisedSandbox) -> int:
    return max(0, round((time.time() - zone.span.start) * 1000))
