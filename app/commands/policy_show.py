"""`crenel policy show` prints the rules that a run here would get."""

from argparse import ArgumentParser, Namespace

from ...engine.util.text import escape_controls
from ..messages import say
from ..output import add_output_option, paint, print_json, print_lines
from ..run_options import add_rule_options, preview_from

# A longer rule pushes its own origin aside, and not every other rule's.
_COLUMN = 64


def configure(parser: ArgumentParser) -> None:
    add_rule_options(parser)
    add_output_option(parser)


def main(args: Namespace) -> int:
    settings = preview_from(args)
    rules = [*settings.policy.rules, *settings.policy.fs_exec]
    for note in settings.notes:
        say(note)
    if args.output == "json":
        for rule in rules:
            print_json({"rule": rule.text, "origin": escape_controls(rule.origin)})
        return 0
    if not rules:
        say("there are no rules here. Add some with `crenel init`, --allow or --use")
    width = max((len(rule.text) for rule in rules if len(rule.text) <= _COLUMN), default=0)
    print_lines(
        f"{r.text:<{width}}  {paint(f'# {escape_controls(r.origin)}', 'dim')}" for r in rules
    )
    return 0
