"""Measures Crenel beside its peers, on loopback, and says whether each target is met."""

import argparse
import os
import sys

from . import (
    agent,
    checkpoints,
    commands,
    console,
    conversation,
    cost,
    dashboard,
    differences,
    growth,
    installs,
    isolation,
    known_secrets,
    kubernetes,
    mcp,
    models,
    redaction,
    relay,
    report,
    soak,
    starts,
    tracing,
    traffic,
    work,
    zones,
)
from .scene import scene

WITH_TARGETS = {
    "start": starts.start,
    "curl": starts.curl,
    "docker": starts.docker,
    "requests": traffic.requests,
    "connections": traffic.connections,
    "download": traffic.download,
    "relay": relay.relay,
    "secrets": known_secrets.secrets,
    "pip": installs.pip,
    "clone": installs.clone,
    "short-commands": work.short_commands,
    "build": work.build,
    "npm-ci": work.npm_ci,
    "test-suite": work.test_suite,
    "commits": work.commits,
    "console": console.flood,
    "tail": dashboard.tail,
    "logs": commands.logs,
    "audit": commands.audit,
    "filter": dashboard.filters,
    "key": dashboard.key,
    "fleet": dashboard.fleet,
    "conversation-pane": dashboard.conversation,
    "checkpoints": checkpoints.checkpoints,
    "isolated": isolation.isolated,
    "agent": agent.task,
    "turns": conversation.turns,
    "zone-start": zones.start,
    "zone-query": zones.query,
}
ON_REQUEST = {
    "workspace": starts.workspace,
    "many-files": checkpoints.many_files,
    "screens": console.screens,
    "tracing": tracing.tracing,
    "signals": tracing.signals,
    "kubernetes": kubernetes.kubernetes,
    "redaction": redaction.redaction,
    "models": models.models,
    "cost": cost.cost,
    "mcp": mcp.mcp,
    "commands": commands.by_size,
    "growth": growth.growth,
    "views": dashboard.views,
    "transcript": commands.transcript,
    "runs": commands.by_number,
    "export": commands.export,
}
ROWS = WITH_TARGETS | ON_REQUEST


def main():
    if sys.argv[1:2] == ["soak"]:
        return soak.main(sys.argv[2:])
    if sys.argv[1:2] == ["differences"]:
        return differences.main(sys.argv[2:])
    parser = argparse.ArgumentParser(
        prog="./dev bench",
        description=__doc__,
        epilog=f"rows: {' '.join(WITH_TARGETS)}. Only when named: {' '.join(ON_REQUEST)}. "
        "See also `./dev bench soak --help` and `./dev bench differences --help`.",
    )
    parser.add_argument("rows", nargs="*", metavar="ROW")
    rows = dict.fromkeys(parser.parse_args().rows) or WITH_TARGETS
    if unknown := [row for row in rows if row not in ROWS]:
        parser.error(f"there is no row {unknown[0]}. Choose from: {' '.join(ROWS)}")
    print(f"Python {sys.version.split()[0]}, {os.cpu_count()} cores, load {os.getloadavg()[0]:.2f}")
    for row in rows:
        report.begin(row, ROWS[row].__doc__)
        with scene() as fresh:
            ROWS[row](fresh)
    report.summary()
    return 0


sys.exit(main())
