"""A real pseudo-terminal around a `crenel` command, with its screen emulated by pyte."""

import fcntl
import os
import re
import select
import shlex
import subprocess
import termios
from contextlib import suppress

import pyte
import pytest

from support.fixtures import CRENEL, eventually

PROMPT = "shell:"


class _Screen(pyte.Screen):
    def select_graphic_rendition(self, *attributes, private=False):
        super().select_graphic_rendition(*attributes)


class Terminal:
    def __init__(self, arguments, cwd, rows=40, columns=140, program=CRENEL):
        self._master, self._slave = os.openpty()
        termios.tcsetwinsize(self._master, (rows, columns))
        self.screen = _Screen(columns, rows)
        self._stream = pyte.ByteStream(self.screen)
        self.output, self._text = b"", ""
        self.first_settings = self.settings
        self.process = subprocess.Popen(
            [*program, *map(str, arguments)],
            cwd=cwd,
            env=os.environ | {"TERM": "xterm-256color", "COLUMNS": "", "LINES": ""},
            stdin=self._slave,
            stdout=self._slave,
            stderr=self._slave,
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        self.hang_up()

    def hang_up(self):
        for fd in filter(None, (self._master, self._slave)):
            os.close(fd)
        self._master = self._slave = None

    @property
    def settings(self):
        return termios.tcgetattr(self._slave)

    def type(self, keys):
        os.write(self._master, keys.encode())

    def resize(self, rows, columns):
        self.screen.resize(rows, columns)
        termios.tcsetwinsize(self._master, (rows, columns))

    def text(self):
        while select.select([self._master], [], [], 0)[0]:
            data = os.read(self._master, 1 << 16)
            self.output += data
            with suppress(TypeError):  # pyte does not know every private sequence.
                self._stream.feed(data)
        if self.screen.dirty:  # Drawing takes pyte milliseconds, and this is polled.
            self.screen.dirty.clear()
            self._text = "\n".join(self.screen.display)
        return self._text

    def expect(self, text):
        try:
            eventually(lambda: text in self.text())
        except AssertionError:
            raise AssertionError(f"{text!r} is not on the screen:\n{self.text()}") from None

    def exit_code(self):
        eventually(lambda: self.text() and self.process.poll() is not None)
        self.text()
        return self.process.returncode


class Shell(Terminal):
    """A prompt shows the last exit code and its own serial number, so each can be waited for."""

    def __init__(self, backend, workspace):
        self._workspace, self._backend, self._prompts = workspace, backend, 0
        ps1 = f"PS1={PROMPT}$((++n)):$?:"
        bash = ["bash", "--norc", "--noediting", "+o", "history", "-b"]
        super().__init__([], workspace, program=["env", ps1, *bash])
        self.prompt()

    def start(self, script, line="{}", *flags):
        (self._workspace / "script").write_text(script)
        run = shlex.join([*CRENEL, "run", *self._backend, *flags, "--", "bash", "script"])
        self.type(line.format(run) + "\r")

    def prompt(self):
        """Waits for the next one, and returns the exit code in it."""
        self._prompts += 1
        pattern = rf"{PROMPT}{self._prompts}:(\d+):".encode()
        try:
            return int(eventually(lambda: self.text() and re.search(pattern, self.output))[1])
        except AssertionError:
            raise AssertionError(f"the shell did not come back:\n{self.text()}") from None

    def do(self, line):
        self.type(line + "\r")
        return self.prompt()

    def until_raw(self):
        eventually(lambda: self.text() and not self.settings[3] & termios.ISIG)


@pytest.fixture
def at_terminal(backend, workspace):
    return lambda script, *flags: Terminal(
        ["run", *backend, *flags, "--", "sh", "-c", script], workspace
    )


@pytest.fixture
def shell(backend, workspace, crenel):
    with Shell(backend, workspace) as terminal:
        yield terminal
    crenel("stop", "--all")
