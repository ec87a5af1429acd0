"""Runs the host's program that prints a grant's secret, out of reach of what a sandbox writes."""

import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import termios
import threading
import time
from collections.abc import Generator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from ..model.trusted_exec import TrustedExecutables
from ..process.spawn import popen_options
from ..util.errors import CrenelError, error_context

# Seconds for a person to type a password, and for one to confirm in a window or on a key.
PROMPT_TIMEOUT, TIMEOUT = 120, 60
OUTPUT_LIMIT = 65536

_OPERATORS = {"|", "||", "&&", ";", "&", "<", ">", "2>/dev/null"}
# With these a program finds the terminal, where by then the sandbox reads what is typed.
_TERMINAL_VARIABLES = ("GPG_TTY", "SSH_TTY")
_TILDE = re.compile(r"(?<![\w/])~(?=/)")


def parse_command(text: str) -> tuple[str, ...]:
    """Splits a command into words as a shell would. No error quotes it: it may hold a secret."""
    with error_context("--from-command cannot be read", ValueError):
        words = shlex.split(text)
    if not words:
        raise CrenelError("--from-command takes a command, such as 'gh auth token'")
    if _OPERATORS.intersection(words) or re.match(r"\w+=", words[0]):
        raise CrenelError("--from-command uses no shell. For that, give it as: sh -c '...'")
    return tuple(os.path.expanduser(word) if word.startswith("~/") else word for word in words)


def located(command: Sequence[str], trusted: TrustedExecutables) -> list[str]:
    """Returns the command with its program's full path.

    Raises if the program, its interpreter or an argument names a place that a sandbox can write.
    """
    name, *arguments = command
    path = os.path.join("/", name) if "/" in name else name
    if not (program := shutil.which(path, path=trusted.env["PATH"])):
        raise CrenelError("its program is not found outside the workspace. Give its absolute path")
    # A line for `sh -c` may name the place by `~` or a variable.
    expanded = (os.path.expandvars(_TILDE.sub("$HOME", word)) for word in arguments)
    if trusted.first_untrusted(program, *arguments, *expanded):
        raise CrenelError(
            f"{Path(program).name}, or a file that it is given, is where a sandbox can write. "
            "Move it out of the workspace"
        )
    return [program, *arguments]


def output_of(
    command: Sequence[str], trusted: TrustedExecutables, stop: threading.Event | None = None
) -> str:
    """Runs a command in `/`, and returns what it prints. Raises `CrenelError`.

    Without `stop`, it may prompt at the user's terminal. With it, it has no terminal, and ends when
    the event is set. Its stderr may hold a secret, so only the terminal ever gets that.
    """
    name = Path(command[0]).name
    with _terminal(wanted=not stop) as terminal, error_context(f"{name} cannot start", OSError):
        hidden = () if terminal else _TERMINAL_VARIABLES
        own_group = not terminal and sys.platform == "linux"  # See `popen_options`.
        with subprocess.Popen(
            command,
            env={key: value for key, value in trusted.env.items() if key not in hidden},
            stdin=terminal or subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=terminal or subprocess.DEVNULL,
            start_new_session=own_group,
            **popen_options(),
        ) as process:
            try:
                output = _read(process, name, PROMPT_TIMEOUT if terminal else TIMEOUT, stop)
            except BaseException:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL) if own_group else process.kill()
                raise
    if process.returncode:
        advice = "" if terminal else ". Run it in a terminal to see why, or to log in"
        raise CrenelError(f"{name} exited with {process.returncode}{advice}")
    return output.decode(errors="replace").strip()


def _read(
    process: subprocess.Popen[Any], name: str, timeout: float, stop: threading.Event | None
) -> bytes:
    """Reads until the process exits, and not to the pipe's end: it may leave an agent running."""
    assert process.stdout
    pipe, output, deadline = process.stdout.fileno(), b"", time.monotonic() + timeout
    os.set_blocking(pipe, False)
    while time.monotonic() < deadline and not (stop and stop.is_set()):
        has_exited, data = process.poll() is not None, b""
        with suppress(BlockingIOError):
            data = os.read(pipe, OUTPUT_LIMIT)
        if data:
            if len(output := output + data) > OUTPUT_LIMIT:
                raise CrenelError(f"{name} printed more than {OUTPUT_LIMIT} bytes")
        elif has_exited:
            return output
        else:
            time.sleep(0.005)
    raise CrenelError(f"{name} did not finish in {timeout} s. It may be waiting for a login")


@contextmanager
def _terminal(*, wanted: bool) -> Generator[IO[bytes] | None]:
    """Yields the terminal if this job has it, and undoes what a prompt that was cut short set."""
    terminal = None
    with suppress(OSError):
        if wanted and os.tcgetpgrp(2) == os.getpgrp():
            terminal = open(os.ttyname(2), "r+b", buffering=0)  # noqa: SIM115
    if not terminal:
        yield None
        return
    with terminal:
        modes = termios.tcgetattr(terminal)
        try:
            yield terminal
        finally:
            with suppress(termios.error):
                termios.tcsetattr(terminal, termios.TCSANOW, modes)
