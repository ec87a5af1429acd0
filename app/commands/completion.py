"""`crenel completion SHELL` prints a completion script. This module also answers that script."""

import os
from argparse import Action, ArgumentParser, Namespace

from argcomplete import autocomplete
from argcomplete.lexers import split_line
from argcomplete.shell_integration import shellcode

from ...engine.record.runs import all_runs
from ...engine.record.text_formats import command_line
from ...engine.util.text import clip, escape_controls
from ..cli import parser_for
from .registry import COMMANDS, DASHBOARD

# As much of a run's command as fits beside its id in a menu.
DESCRIPTION_LIMIT = 60


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("shell", choices=("bash", "zsh", "fish"))


def main(args: Namespace) -> int:
    print(shellcode(["crenel"], shell=args.shell))
    return 0


def complete() -> None:
    """Answers the shell and exits. Only the command on the line is imported."""
    line, point = os.environ["COMP_LINE"], int(os.environ["COMP_POINT"])
    start = int(os.environ["_ARGCOMPLETE"])
    typed = split_line(line, point)[3][start:]
    words = next(
        typed[:n] for n in (2, 1, 0) if " ".join(typed[:n]) in COMMANDS or _next(typed[:n])
    )
    os.environ["_ARGCOMPLETE"] = str(start + len(words))
    autocomplete(_parser(words), always_complete_options=False)


def _parser(words: list[str]) -> ArgumentParser:
    name = " ".join(words)
    if name in COMMANDS or not words:
        parser = parser_for("crenel", COMMANDS.get(name, DASHBOARD))
    else:
        parser = ArgumentParser(add_help=False)
        parser.add_argument("word", choices=_next(words))
    vars(parser).pop("parse_known_args", None)  # `run` overrides it, for whole lines only.
    for action in parser._actions:
        _add_completer(action, words)
    return parser


def _add_completer(action: Action, words: list[str]) -> None:
    def runs_and_commands(prefix: str, **_: object) -> dict[str, str]:
        return _next(words) | (_runs(prefix) if words or prefix else {})

    if action.metavar == "RUN":
        vars(action)["completer"] = runs_and_commands
    elif isinstance(action.metavar, str) and "|" in action.metavar:
        action.choices = action.metavar.split("|")


def _next(words: list[str]) -> dict[str, str]:
    """Returns the words that may follow these in a command's name, with their summaries."""
    found: dict[str, str] = {}
    for name, command in COMMANDS.items():
        parts = name.split()
        if parts[: len(words)] == words and (rest := parts[len(words) :]):
            found.setdefault(rest[0], "" if rest[1:] else command.summary)
    return found


def _runs(prefix: str) -> dict[str, str]:
    """Returns each run's name and short id, or a longer form of the id if more has been typed."""
    found: dict[str, str] = {}
    for run in all_runs():
        forms = (run.short_id, run.id, run.folder.name)
        fitting = [form for form in forms if form.startswith(prefix)][:1]
        about = f"{run.state}: {command_line(run.metadata['command'])}"
        for word in filter(None, (*fitting, run.metadata["name"])):
            found.setdefault(escape_controls(word), clip(escape_controls(about), DESCRIPTION_LIMIT))
    return found
