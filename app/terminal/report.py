"""The few lines that Crenel prints before a command starts and after it ends."""

from ...engine import paths
from ...engine.clock import duration
from ...engine.config.settings import Settings
from ...engine.control.frames import Blocked, Ending
from ...engine.supervisor.spawn import Spawned
from ..messages import say
from . import keys

# More than this would push the command's own output off the screen.
SUMMARY_ROWS = 30

_UNLISTED = {
    "auto": "others wait for you while you can answer",
    "ask": "others wait for an answer",
    "deny": "others are denied",
    "allow": "OTHERS ARE ALLOWED TOO",
}


def banner(run: Spawned, settings: Settings, *, hotkeys: bool) -> None:
    short_id = run.run_id[:8]
    place = f"{run.backend} ({run.image})" if run.image else run.backend
    rules = f"{len(settings.policy.rules)} network rule(s)"
    say(f"run {short_id} in {place}; {rules}, {_UNLISTED[settings.unlisted]}")
    say(f"record → {paths.run_dir(run.run_id)}")
    say(keys.HINT if hotkeys else f"watch it → crenel {short_id}")
    for outer, inner in settings.ports:
        say(f"port {inner} is published on 127.0.0.1:{outer}")
    for note in settings.notes:
        say(note)


def summary(run_id: str, ending: Ending | None) -> int:
    """Returns the code to exit with. `ending` is None if the user detached."""
    short_id = run_id[:8]
    if ending is None:
        say(f"detached; `crenel attach {short_id}` returns and `crenel stop {short_id}` ends it")
        return 0
    for failure in filter(None, (ending["error"], ending["record_failure"])):
        say(failure)
    say(f"run {short_id} exited {ending['exit_code']} in {duration(ending['duration_ms'])}")
    if blocked := ending["blocked"]:
        total = sum(entry["count"] for entry in blocked)
        rows = [_row(entry) for entry in blocked[:SUMMARY_ROWS]]
        rows += [f"and {len(blocked) - len(rows)} more"] * (len(blocked) > len(rows))
        say(
            "\n".join(
                [f"{total} network request(s) blocked, {len(blocked)} destination(s):", *rows]
            )
        )
        say(f"full log → crenel logs show {short_id}")
    return ending["exit_code"]


def _row(entry: Blocked) -> str:
    advice = f"allow with: {entry['allow_with']}" if entry["allow_with"] else entry["reason"]
    return f"{entry['destination']}   ×{entry['count']}   {advice}"
