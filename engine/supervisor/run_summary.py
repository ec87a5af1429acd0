"""Gathers the exit summary from all of a run's sandboxes, once they are closed."""

from ..control.summary import RunSummary
from ..export.outbox import shipping_warnings
from .monitor_client import MonitorClient
from .run_context import RunContext


def run_summary(
    run: RunContext,
    workspace: MonitorClient,
    error: str | None,
    warnings: list[str],
    *,
    failed: bool,
) -> RunSummary:
    """Returns the summary, less its spending. `warnings` are those of the run as a whole."""
    main = run.main
    hints = main.hints.warnings(failed, main.authorizer.blocked(), main.proxy.name_of)
    own = [line for each in run for line in each.warnings()]
    totals = [each.authorizer.blocked_totals() for each in run]
    blocked = (row for each in run for row in each.authorizer.blocked())
    return {
        "error": error,
        "blocked": sorted(blocked, key=lambda row: -row["count"]),
        "blocked_totals": {
            "requests": sum(each["requests"] for each in totals),
            "destinations": sum(each["destinations"] for each in totals),
        },
        "secrets": [use for each in run for use in each.authorizer.secrets.uses()],
        "local": {
            "files": workspace.files,
            "changes": workspace.summary,
            "refused": [row for each in run for row in each.denials.listed()],
            "warnings": [*warnings, *hints, *own, *shipping_warnings(run.settings)],
        },
    }
