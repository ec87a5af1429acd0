"""The few lines that Crenel prints before a command starts and after it ends."""

import sys

from ...engine.agents.recognition import recognise
from ...engine.config.settings import Settings
from ...engine.control.messages import SandboxReady
from ...engine.control.summary import (
    Blocked,
    BlockedTotals,
    ExitReport,
    LocalActivity,
    SecretUse,
    Spending,
    ZoneStatus,
    advice,
)
from ...engine.housekeeping import background
from ...engine.model.cause import chain_text
from ...engine.model.cost import cost_sentence, dollars, no_price_advice
from ...engine.model.zones import MAIN, allow_with, mcp_url
from ...engine.record import runs
from ...engine.util import paths
from ...engine.util.clock import duration
from ...engine.util.text import counted, escape_controls, first_lines
from ...engine.view.question_text import OUTCOMES, grouped_uses
from ..messages import say
from . import keys

# More than this would push the command's own output off the screen.
SUMMARY_ROWS = 30
REFUSAL_ROWS = 10

_UNLISTED = {
    "auto": "waits for your answer, or is denied if nobody is watching",
    "ask": "waits for your answer",
    "deny": "is denied",
    "allow": "IS ALLOWED",
}


def banner(run_id: str, ready: SandboxReady, settings: Settings, *, hotkeys: bool) -> None:
    run = runs.load(paths.run_dir(run_id))
    place = _place(ready.backend, ready.image)
    local = len(settings.policy.fs_exec)
    place += f", with {counted(local, 'fs or exec rule')}" * bool(local)
    say(f"run {run.short_id} in {place}, named {run.metadata['name']}")
    if pod := run.metadata.get("pod"):
        say(f"its pod is {pod['namespace']}/{pod['name']}, on {pod['node']} in {pod['context']}")
    if settings.isolate:
        say(f"it works in a private copy; your folder changes only with `crenel apply {run.label}`")
    say(_network(len(settings.policy.rules), _UNLISTED[settings.unlisted]))
    for status, zone in zip(ready.zones, settings.zones, strict=True):
        say(_zone_line(status, zone))
    if settings.budget:
        say(f"the budget for model calls is {dollars(settings.budget)}")
    if settings.timeout:
        say(f"the command is stopped after {duration(settings.timeout * 1000)}")
    say(f"record → {paths.run_dir(run_id)}")
    say(keys.HINT if hotkeys else f"watch it → crenel {run.short_id}")
    for outer, inner in settings.ports:
        say(f"port {inner} is published on 127.0.0.1:{outer}")
    for note in (*settings.notes, *ready.notes):
        say(note)


def _place(backend: str, image: str | None) -> str:
    return f"{backend} ({image})" if image else backend


def _zone_line(status: ZoneStatus, zone: Settings) -> str:
    name = status["name"]
    facts = [f"at {name}:{port}" for port in zone.listen]
    facts += [f"MCP server for the agent's settings at {mcp_url(name)}"] * zone.stdio
    facts += [f"port {inner} published on 127.0.0.1:{outer}" for outer, inner in zone.ports]
    facts += [f"workspace {zone.workspace}"] * (zone.workspace != "none")
    facts += [f"grant {grant.name}" for grant in zone.grants]
    facts += ["any request IS ALLOWED"] * (zone.unlisted == "allow")
    return ", ".join([f"zone {name} in {_place(status['backend'], status['image'])}", *facts])


def _network(rules: int, fate: str) -> str:
    if rules:
        return f"{counted(rules, 'network rule')}; any other request {fate}"
    return f"no network rules, so every request {fate}"


def summary(run_id: str, ending: ExitReport | None) -> int:
    """Prints the exit summary and returns the exit code. `ending` is None if the user detached."""
    short_id = run_id[:8]
    if ending is None:
        say(f"detached; `crenel attach {short_id}` returns and `crenel stop {short_id}` ends it")
        return 0
    if ending["error"]:
        say(ending["error"])
    if verdict := ending.get("verdict"):
        say(verdict)
    if failure := ending["record_failure"]:
        say(f"the record stops early, and from there on requests were denied: {failure}")
    local = ending["local"]
    files = ", ".join(f"{count} {kind}" for kind, count in local["files"].items() if count)
    result = f"exited {ending['exit_code']} in {duration(ending['duration_ms'])}"
    changes = local.get("changes", [])[:] or [f"files: {files}"] * bool(files)
    say(f"run {short_id} {result}{files and f'; {changes.pop(0)}'}")
    for line in changes:
        say(line)
    if spending := ending.get("spending"):
        _report_spending(spending)
    _report_local(local)
    _report_secrets(secrets := ending.get("secrets", []))
    if blocked := ending["blocked"]:
        _report_blocked(blocked, ending.get("blocked_totals"))
    if blocked or local["refused"] or any(use["outcome"] == "denied" for use in secrets):
        say(f"full log → crenel logs show {short_id}")
    if pruned := background.take_pruned_count():
        say(f"{counted(pruned, 'old run')} removed; `crenel keep RUN` keeps a run for good")
    _next_steps(run_id, called_model=bool(spending and spending["cost"]["calls"]))
    return ending["exit_code"]


def _next_steps(run_id: str, *, called_model: bool) -> None:
    """Says how to apply isolated work, and how to resume: an agent's own advice is for the host."""
    run = runs.load(paths.run_dir(run_id))
    options, label = run.metadata.get("options"), run.label
    if is_isolated := bool(copy_id := run.metadata.get("copy_id")):
        from ...engine.workspace.apply.unapplied import has_unapplied_work

        if has_unapplied_work(run_id):
            diff = f"crenel diff {label}" + " --unapplied" * (copy_id != run_id)
            say(f"the work is only in its copy; review → {diff}; apply → crenel apply {label}")
        else:
            say("its copy has nothing to apply")
    is_agent = called_model and sys.stderr.isatty() and recognise(run.metadata["command"])
    has_session = is_agent and all(flag != "--fresh-home" for flag, _ in options or ())
    if options is not None and (is_isolated or has_session):
        say(f"continue → crenel resume {label}")


def _report_blocked(blocked: list[Blocked], totals: BlockedTotals | None) -> None:
    requests = totals["requests"] if totals else sum(entry["count"] for entry in blocked)
    destinations = totals["destinations"] if totals else len(blocked)
    rows = [_row(entry) for entry in blocked[:SUMMARY_ROWS]]
    if more := destinations - len(rows):
        rows.append(f"and {more} more")
    heading = f"{counted(requests, 'request')} blocked, to {counted(destinations, 'destination')}:"
    say("\n".join([heading, *rows]))


def _report_spending(spending: Spending) -> None:
    cost, budget = spending["cost"], spending["budget"]
    if cost["calls"]:
        say(
            cost_sentence(cost)
            + (f"; the budget was {dollars(budget['limit_usd'])}" if budget else "")
        )
    if spending["unpriced"]:
        say(no_price_advice(spending["unpriced"]))
    for reason, count in budget["refused"].items() if budget else ():
        each = "the request" if count == 1 else "each"
        say(f"{counted(count, 'model call')} refused by --budget, as {each} {reason}")


def _report_secrets(uses: list[SecretUse]) -> None:
    rows: list[str] = []
    for names, use, rules in grouped_uses(uses):
        what = f"{OUTCOMES[use['outcome']]} {use['destination']}"
        rows.append(f"{_zone_of(use)}{names}   {what} ({use['place']})   ×{use['count']}")
        if use["cause"]:
            rows.append(f"  unverified cause: {chain_text(use['cause'])}")
        rows += first_lines(
            [f"  {allow_with(rule, use.get('zone'))}" for rule in rules], REFUSAL_ROWS
        )
    if rows:
        count = counted(len({(use["name"], use["source"]) for use in uses}), "secret")
        shown = first_lines([*map(escape_controls, rows)], SUMMARY_ROWS)
        say("\n".join([f"{count} found in requests:", *shown]))


def _report_local(local: LocalActivity) -> None:
    for warning in local["warnings"]:
        say(warning)
    if rows := [
        escape_controls(f"{_zone_of(row)}{row['destination']}   {advice(row)}")
        for row in local["refused"]
    ]:
        heading = f"{counted(len(rows), 'command or file operation')} refused:"
        say("\n".join([heading, *first_lines(rows, REFUSAL_ROWS)]))


def _row(entry: Blocked) -> str:
    return f"{_zone_of(entry)}{entry['destination']}   ×{entry['count']}   {advice(entry)}"


def _zone_of(entry: Blocked | SecretUse) -> str:
    zone = entry.get("zone", MAIN)
    return "" if zone == MAIN else f"zone {zone}: "
