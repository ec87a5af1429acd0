"""The demo's names, and what the dashboard tells a newcomer at each step of it."""

from ...engine.record.runs import Run
from ...engine.view.approval_selection import RunQuestion

NAME, COMMAND = "demo", ("agent", "Fix bug 12 of acme/tides")
MODEL, CODE, PACKAGES, PASTE, TELEMETRY = HOSTS = [
    f"{name}.demo.test" for name in ("model", "code", "packages", "paste", "telemetry")
]

_OPENING = "A scripted agent is at work. Every server that it talks to is a mock on this machine."
_QUESTIONS = {
    PACKAGES: "Press `a` to let this request go on. The agent needs a package from a host that no "
    "rule allows, so Crenel holds it. (All servers are mocks.)",
    PASTE: "Press `d` to deny this upload. The bug report has talked the agent into posting "
    "settings.ini, password and all. Nothing has left yet.",
}
_ENDING = (
    "Press `3` to `6`, then `q` to leave. They show the tool call behind each request, why it "
    "passed or not, whether the signed record is intact, and what the agent changed."
)


def advice(run: Run | None, item: RunQuestion | None) -> str:
    """Returns the demo's current hint, or "" for another run or beside another run's question."""
    if not run or (run.metadata["name"], tuple(run.metadata["command"])) != (NAME, COMMAND):
        return ""
    if item and item.waiting:
        return _QUESTIONS.get(item.question["host"], "") if item.run_id == run.id else ""
    if run.state == "running":
        return _OPENING
    return _ENDING if run.metadata["exit_code"] == 0 else ""
