"""Finds the command that was asked for and runs it. Only that command's module is imported."""

import argparse
import atexit
import importlib
import io
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import NoReturn, cast

from ..engine.process.imports import frozen_imports
from ..engine.util import paths
from ..engine.util.errors import CrenelError
from .commands.registry import COMMANDS, DASHBOARD, GROUPS, Command
from .messages import say


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise CrenelError(f"{message}. See `{self.prog} --help`")


def main() -> NoReturn:
    _fill_closed_streams()
    if os.environ.get("PYTHONPATH") and not sys.flags.isolated:
        from ..engine.process.spawn import SELF_ARGV

        # The variable may name a workspace, and a sandbox can write modules there.
        os.execv(sys.executable, [*SELF_ARGV, *sys.argv[1:]])
    if os.environ.get("CRENEL_HOME"):
        # The supervisor and the shippers work from `/`.
        os.environ["CRENEL_HOME"] = str(paths.state_dir())
    if "_ARGCOMPLETE" in os.environ:
        from .commands.completion import complete

        complete()
    cast("io.TextIOWrapper", sys.stdout).reconfigure(errors="backslashreplace")
    codes: list[int] = []
    atexit.register(_exit_at_once, codes)  # Registered first, it runs last.
    codes.append(dispatch(sys.argv[1:]))
    sys.exit(codes[0])


def _exit_at_once(codes: list[int]) -> None:
    """Spares a command that has returned the time that Python takes to free every module."""
    with suppress(OSError, ValueError):  # Python reports a failure to flush as it exits.
        sys.stdout.flush()
        sys.stderr.flush()
        for code in codes:
            os._exit(code)


def _fill_closed_streams() -> None:
    """Opens /dev/null for each closed standard stream, or the next file would take its place."""
    for name in ("stdin", "stdout", "stderr"):
        if getattr(sys, name) is None:
            null = os.open(os.devnull, os.O_RDWR)
            os.set_inheritable(null, True)
            setattr(sys, name, os.fdopen(null, "r" if name == "stdin" else "w"))


def dispatch(argv: list[str]) -> int:
    name, command, arguments = _find(argv)
    try:
        _recover_crashed()
        args = parser_for(name, command).parse_args(arguments)
        code = args.main(args)
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except (CrenelError, OSError) as error:
        say(_without_passwords(str(error), argv))
        return command.failure
    return code


def _recover_crashed() -> None:
    """Finishes the workspace syncs and checkpoints that killed runs left incomplete."""
    with suppress(OSError):
        if os.listdir(paths.private_dir("")):
            from ..engine.workspace.private_folder import recover_crashed

            for line in recover_crashed(Path.cwd()):
                say(line)


def _without_passwords(message: str, argv: list[str]) -> str:
    """Masks the passwords of URLs in `argv`, since an error may repeat what was typed."""
    from ..engine.util import urls

    return urls.without([secret for word in argv for secret in urls.passwords(word)], message)


def _find(argv: list[str]) -> tuple[str, Command, list[str]]:
    for words in (2, 1):
        name = " ".join(argv[:words])
        if name in COMMANDS:
            return f"crenel {name}", COMMANDS[name], argv[words:]
    return "crenel", DASHBOARD, argv


def parser_for(name: str, command: Command) -> argparse.ArgumentParser:
    """Imports the command, and returns its parser. The parsed `main` is what runs it."""
    parser = _Parser(
        prog=name,
        description=command.summary,
        epilog=_listing(name),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    module_name, _, function = command.entry.partition(":")
    with frozen_imports():
        module = importlib.import_module(f".commands.{module_name}", __package__)
    getattr(module, f"configure_{function}" if function else "configure")(parser)
    parser.set_defaults(main=getattr(module, function or "main"))
    return parser


def _listing(name: str) -> str | None:
    """Returns the help's list of the commands whose names begin with `name`, by task."""
    sections: list[str] = []
    for heading, group in GROUPS.items():
        if rows := [
            f"  {words:<16}{command.summary}"
            for words, command in group.items()
            if f"crenel {words}".startswith(f"{name} ")
        ]:
            sections.append("\n".join([f"{heading if name == 'crenel' else 'commands'}:", *rows]))
    return "\n\n".join(sections) or None
