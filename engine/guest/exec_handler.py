"""Serves `execve` and `execveat`: reports the command, or refuses it by an `exec deny` rule."""

import errno
import os
import re
from collections.abc import Callable
from contextlib import suppress

from . import ca_environment, nss_modules, syscalls
from .channel import MessageChannel
from .missing_programs import MissingPrograms
from .process_tree import ProcessTree
from .protocol import CommandLine, ExecRefused, Tracing
from .seccomp import Call
from .tracee import ARGUMENT_MAX, Tracee, resolve
from .tracer import Tracer

# No further argument is read past either of these. None is ever cut, so redaction sees it whole.
ARGUMENTS_READ, CHARACTERS_READ = 256, 16384


class ExecHandler:
    def __init__(
        self, channel: MessageChannel, processes: ProcessTree, tracer: Tracer, tracing: Tracing
    ) -> None:
        self._tracer = tracer
        self._channel = channel
        self._processes = processes
        self._trace = tracing.commands
        self._missing = MissingPrograms(channel, processes) if tracing.missing_programs else None
        self._denied = [_matcher(*rule) for rule in tracing.denied_programs]
        self._mounts = [(f"{target}/", f"{source}/") for target, source in tracing.mounts]
        self.handlers: dict[int, Callable[[Call], int | None]] = {
            syscalls.number("execve"): lambda call: self._serve(call, None, *call.arguments[:3]),
            syscalls.number("execveat"): lambda call: self._serve(call, *call.arguments[:4]),
        }

    def _serve(self, call: Call, folder: int | None, name: int, argv: int, envp: int) -> int | None:
        tracee = Tracee(call.thread)
        path = tracee.text(name)
        located = tracee.locate(folder, path)
        # A search of PATH tries every folder in turn.
        if not (os.access(located, os.X_OK) and os.path.isfile(located)):
            if self._missing:
                self._missing.check_program(call.thread, path, located)
            return None
        program = resolve(located)
        if self._trace or self._denied:
            if self._denied and (rule := self._rule_against(path, program)) is not None:
                with suppress(OSError, OverflowError):
                    parent = self._processes.owner(call.thread)
                    command = _command(tracee, program, argv)
                    self._channel.queue(ExecRefused(command=command, parent=parent, rule=rule))
                return errno.EACCES
            if self._missing:
                self._missing.check_interpreter(call.thread, program)
            if self._trace:
                self._processes.launch(call.thread, _command(tracee, program, argv))
        if envp and nss_modules.is_chromium(program):
            nss_modules.register_for(tracee, envp)
        if ca_environment.brings_own_roots(path):
            self._tracer.attach(call.thread)
        return None

    def _rule_against(self, path: str, program: str) -> int | None:
        names = [path, program, os.path.basename(path), os.path.basename(program)]
        names += (  # What the program is called on the host, where a mount shows it elsewhere.
            source + program.removeprefix(target)
            for target, source in self._mounts
            if program.startswith(target)
        )
        for index, denied in enumerate(self._denied):
            if any(denied.match(f"{name}/") for name in names):
                return index
        return None


def _matcher(word: str, expression: str) -> re.Pattern[str]:
    """Compiles a rule, so that one for /bin/rm also covers /usr/bin/rm if /bin links there."""
    if word.startswith("/"):
        folder, name = os.path.split(word)
        expression += rf"|{re.escape(os.path.join(os.path.realpath(folder), name))}/\Z"
    return re.compile(expression)


def _command(tracee: Tracee, program: str, vector: int) -> CommandLine:
    argv: list[str] = []
    size = 0
    while address := vector and tracee.pointer(vector + 8 * len(argv)):
        if len(argv) == ARGUMENTS_READ or size > CHARACTERS_READ:
            break
        argv.append(tracee.text(address, ARGUMENT_MAX))
        size += len(argv[-1])
    cwd = os.readlink(f"/proc/{tracee.thread}/cwd")
    return CommandLine(program=program, argv=argv, more=bool(address), cwd=cwd)
