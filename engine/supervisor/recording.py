"""Opens a run's record, and keeps it flushed and signed while the run lasts."""

import asyncio
import os
from collections.abc import Callable, Generator
from contextlib import contextmanager

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from ..config.settings import Settings
from ..model.cost import dollars
from ..record import events
from ..record.redaction.redactor import Redactor
from ..record.schema import FORMAT, Metadata
from ..record.spans import OpenSpan
from ..record.writer import Recorder
from ..sandbox.sandbox import Sandbox
from ..util.clock import timestamp
from .keys import Keys

# Long enough to batch a burst of lines, too short for a viewer to notice.
FLUSH_DELAY = 0.02
# The most that a crash can leave unsigned.
CHECKPOINT_DELAY = 2
# How long a line waits for its end: few lines are split, and a crash loses little of one.
LINE_PATIENCE = 5


def open_record(
    settings: Settings, run_id: str, sandbox: Sandbox, keys: Keys, redactor: Redactor
) -> Recorder:
    """Opens the record. Call it once the sandbox is up, so that a failed start leaves nothing."""
    backend = sandbox.backend
    metadata: Metadata = {
        "format": FORMAT,
        "id": run_id,
        "name": settings.name,
        "state": "running",
        "pid": os.getpid(),
        "command": sandbox.command,
        "cwd": str(settings.project.workspace),
        "backend": sandbox.backend_name,
        "image": backend.image,
        "started_at": timestamp(sandbox.began),
        "ended_at": None,
        "duration_ms": None,
        "exit_code": None,
        "exit_source": None,
        "counts": None,
    }
    if settings.isolate:
        metadata["copy_id"] = settings.copy_id or run_id
        if settings.fresh_home or sandbox.has_own_home:
            metadata["home_id"] = settings.home_id or run_id
    if not settings.conversation:
        metadata["conversation"] = False
    if settings.options is not None:
        metadata["options"] = [[flag, _redacted(text, redactor)] for flag, text in settings.options]
    if settings.resumes:
        metadata["resumes"] = settings.resumes
    if settings.zones:
        metadata["zones"] = [str(each.zone) for each in (settings, *settings.zones)]
    started: events.StartFields = {
        "pid": metadata["pid"],
        "cwd": metadata["cwd"],
        "backend": metadata["backend"],
        "image": backend.image,
        "image_id": backend.image_id,
        "argv": sandbox.command,
        "fragments": list(settings.policy.fragments),
        "policy": [rule.text for rule in settings.policy.every_rule],
        "unlisted": settings.unlisted,
    }
    if pod := backend.placement():
        metadata["pod"] = started["pod"] = redactor.value(pod)
    key = Ed25519PrivateKey.from_private_bytes(keys.signing_secret)
    recorder = Recorder(
        metadata, started, key, redactor, settings.file_min_level, settings.max_run_mb
    )
    if budget := settings.budget:
        message = f"budget set to {dollars(budget)}"
        recorder.event(events.BudgetSet(msg=message, limit_usd=budget, spent_usd=0))
    recorder.end_span(OpenSpan("run/start", start=sandbox.began), sandbox.began)
    recorder.end_span(OpenSpan("container/create", start=sandbox.began))
    return recorder


def record_grants(recorder: Recorder, settings: Settings) -> None:
    for grant in settings.grants:
        recorder.event(
            events.CredentialGranted(
                msg=f"{grant.name} granted",
                grant=grant.name,
                hosts=grant.hosts,
                variables=grant.variables,
                header=grant.header,
            )
        )


def _redacted(argument: str, redactor: Redactor) -> str:
    """Redacts an option's value as a command's argument, where `KEY=VALUE` is judged by its key."""
    return redactor.value([argument])[0]


def record_live(recorder: Recorder) -> None:
    """Flushes and signs the record as it grows.

    Sets timers only when there is something to write, so that an idle run uses no CPU.
    """
    loop = asyncio.get_running_loop()
    # The signature waits for the disk, and the loop must not.
    sign_soon = _delayed(CHECKPOINT_DELAY, lambda: recorder.checkpoint(loop.call_soon_threadsafe))

    def dirty() -> None:
        loop.call_later(FLUSH_DELAY, recorder.flush)
        sign_soon()

    def record_unfinished() -> None:
        if recorder.record_unfinished(LINE_PATIENCE):
            recorder.on_unfinished()

    recorder.on_dirty = dirty
    recorder.on_unfinished = _delayed(LINE_PATIENCE / 5, record_unfinished)
    dirty()


def _delayed(delay: float, action: Callable[[], None]) -> Callable[[], None]:
    """Returns a function that schedules the action, unless it is scheduled already."""
    due: asyncio.Handle | None = None

    def act() -> None:
        nonlocal due
        due = None
        action()

    def schedule() -> None:
        nonlocal due
        due = due or asyncio.get_running_loop().call_later(delay, act)

    return schedule


@contextmanager
def phase(recorder: Recorder, name: str) -> Generator[None]:
    span = OpenSpan(name)
    try:
        yield
    except BaseException:
        recorder.end_span(span, failed=True)
        raise
    recorder.end_span(span)
