"""Turns an event into its redacted line of `events.jsonl`."""

from ..util.clock import timestamp
from .events import RunEvent, ToolCalled
from .redaction.redactor import Redactor
from .schema import Event


def event_entry(
    event: RunEvent, run_id: str, redactor: Redactor, keeps_conversation: bool
) -> Event:
    data = event.data()
    if isinstance(event, ToolCalled) and not keeps_conversation:
        data = {**data, "input": None, "output": None}
    if span_id := data.get("span_id"):  # Crenel made it, so searching it would only cost time.
        data = redactor.members(data | {"span_id": None}) | {"span_id": span_id}
    else:
        data = redactor.members(data)
    return {
        "ts": timestamp(),
        "run": run_id,
        "level": event.LEVEL,
        "source": event.SOURCE,
        "category": event.NAME.partition(".")[0],
        "event": event.NAME,
        "msg": redactor.text(event.msg),
        "data": data,
    }
