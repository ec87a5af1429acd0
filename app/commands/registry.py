"""Declares every command once, with its code and its line of help."""

from typing import NamedTuple


class Command(NamedTuple):
    entry: str
    """A module with `configure` and `main`, or `MODULE:NAME` for `configure_NAME` and `NAME`."""
    summary: str
    failure: int = 2
    """The exit code for bad usage and for Crenel's own failure."""


DASHBOARD = Command(
    "dashboard",
    "Run a command in a sandbox whose only way out is a proxy.\n"
    "With no command, opens the dashboard.\n\n"
    "New here? Try `crenel demo`. `crenel glossary` explains the words.",
)

GROUPS = {
    "run": {
        "demo": Command("demo", "See real runs against mock servers; needs no account"),
        "run": Command("run", "Run a command in a sandbox", failure=125),
        "resume": Command(
            "resume", "Start a run again, and continue its agent's session", failure=125
        ),
        "attach": Command("attach", "Connect this terminal to a running command", failure=125),
        "exec": Command("exec", "Open a shell or run a command in a run's sandbox", failure=125),
        "publish": Command("publish", "Forward a port of a run's sandbox to this machine"),
        "wait": Command(
            "stop_and_wait:wait",
            "Wait for a run to end, give its summary and exit with its code",
            failure=125,
        ),
        "stop": Command("stop_and_wait:stop", "End a run"),
    },
    "answer requests": {
        "pending": Command("pending", "List the requests that wait for an answer"),
        "approve": Command("approvals:approve", "Allow a waiting request"),
        "deny": Command("approvals:deny", "Deny a waiting request"),
    },
    "review and undo": {
        "diff": Command("diff", "Print what a run changed in its folder"),
        "apply": Command("apply", "Merge an isolated run's work into your folder"),
        "undo": Command("undo", "Take back what a run changed: all of it, a step or some paths"),
        "redo": Command("undo:redo", "Reverse the latest undo"),
    },
    "read and verify the record": {
        "list": Command("list_runs", "List runs, newest first"),
        "logs": Command("logs", "Print what a run's command wrote"),
        "logs list": Command("list_runs", "The same as list"),
        "logs show": Command("logs:show", "Print a run's events"),
        "logs prune": Command("retention:prune", "Remove the runs that are too old or too many"),
        "transcript": Command("transcript", "Print what an agent and its model said"),
        "trace": Command("trace", "Print a run's tool calls, processes and requests as a tree"),
        "cost": Command("cost", "Print what model calls have cost, by run, project, model or day"),
        "audit": Command("audit", "Verify, list or export a run's signed record"),
        "audit verify": Command("audit:verify", "Verify an exported record"),
        "audit search": Command("audit_search", "Search the audit entries of all runs"),
        "audit key": Command("audit_keys:key", "Print your public signing key"),
        "audit trust": Command("audit_keys:trust_signer", "Trust another signer's key"),
        "export": Command("export", "Write a run's report or HAR file, or send runs to a service"),
    },
    "rules and secrets": {
        "init": Command("init", "Write an agent.yaml for this folder"),
        "trust": Command("trust", "Review and accept this folder's agent.yaml"),
        "policy show": Command("policy:show", "Print the rules in force and where each comes from"),
        "policy check": Command("policy:check", "Say what the rules decide for a URL"),
        "policy suggest": Command("policy_suggest", "Print rules that cover what a run did"),
        "policy forget": Command("policy:forget", "Remove a remembered answer"),
        "grant": Command("grants:grant", "Store a secret that runs can use and never see"),
        "grants": Command("grants:grants", "List the grants, without their secrets"),
        "revoke": Command("grants:revoke", "Remove a grant, also from runs in progress"),
    },
    "clean up": {
        "status": Command("status", "Count the runs, and show what takes disk space"),
        "keep": Command("retention:keep", "Keep a run from being removed by age or by clean"),
        "destroy": Command("retention:destroy", "Remove a run's record"),
        "clean": Command("retention:clean", "Remove every run that has ended and is not kept"),
        "data": Command("data", "List the data that this project's services (zones) keep"),
        "data remove": Command("data:remove", "Remove the data that zones keep"),
    },
    "help": {
        "doctor": Command("doctor", "Check that sandboxes work here, and check the configuration"),
        "glossary": Command("glossary", "Explain the words that Crenel uses"),
        "completion": Command("completion", "Print the completion script for bash, zsh or fish"),
    },
}
COMMANDS = {name: command for group in GROUPS.values() for name, command in group.items()}
