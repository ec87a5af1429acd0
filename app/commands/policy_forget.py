"""`crenel policy forget`: removes a remembered answer."""

import shlex
from argparse import ArgumentParser, Namespace
from pathlib import Path

from ...engine.config.policy_lines import Statement
from ...engine.config.remembered_rules import RememberedRules
from ...engine.model.project import Project
from ...engine.policy.rules import Rule
from ...engine.policy.targets import RuleTarget
from ...engine.util.errors import CrenelError
from ..messages import say

# An error lists this many remembered rules, which fit on a small screen.
_LISTED = 20


def configure(parser: ArgumentParser) -> None:
    parser.add_argument(
        "rule",
        nargs="+",
        metavar="RULE",
        help="a rule as `crenel policy show` prints it, or a host for all of its rules",
    )


def main(args: Namespace) -> int:
    remembered = RememberedRules(Project.at(Path.cwd()))
    known = remembered.statements()
    wanted = " ".join(args.rule)
    lines = [wanted] if len(wanted.split()) > 1 else _about(RuleTarget.parse(wanted.strip()), known)
    forgotten = [line for line in lines if remembered.forget(line)]
    if not forgotten:
        listed = [shlex.quote(statement.text) for statement in known[-_LISTED:]]
        hint = "The newest are:" if known else "This project has none"
        raise CrenelError("\n".join([f"that is not a remembered answer. {hint}", *listed]))
    say("\n".join(["forgotten, for runs that start from now on:", *forgotten]))
    return 0


def _about(wanted: RuleTarget, known: list[Statement]) -> list[str]:
    return [
        rule.text
        for rule in known
        if isinstance(rule, Rule)
        and any(t.host == wanted.host and wanted.port in (None, t.port) for t in rule.targets)
    ]
