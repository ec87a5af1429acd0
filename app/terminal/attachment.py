"""Relays this process's streams, signals and window size to a run's command, until it ends."""

import os
import select
import shlex
import signal
import socket
import time
from contextlib import suppress

import orjson

from ...engine.control import client, frames
from ...engine.control.frames import Ending, Notice
from ...engine.errors import CrenelError
from . import keys, notices, replay
from .screen import Screen, write_all

READ_SIZE = 1 << 18
# Time for a program to see one window size before the next arrives.
REDRAW_PAUSE = 0.05
# How often a background job looks whether it has been given the terminal.
FOREGROUND_POLL = 0.5

_FORWARDED = (signal.SIGINT, signal.SIGTERM, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2)


def interactive() -> bool:
    return os.isatty(0) and os.isatty(1) and _in_foreground()


def _in_foreground() -> bool:
    """Reading the terminal from a background job would stop this process."""
    try:
        return os.tcgetpgrp(0) == os.getpgrp()
    except OSError:
        return True


class Attachment:
    def __init__(self, run_id: str, *, owner: bool) -> None:
        """An owner's end of input is the command's too."""
        self._run_id = run_id
        self._owner = owner
        person = os.isatty(0) and os.isatty(2)
        self._output = client.open_request(run_id, "attach", person=person)
        self._received = bytearray(self._output.recv(READ_SIZE))
        if not self._received:
            raise client.NotRunning(run_id)
        self.has_terminal: bool = orjson.loads(next(frames.unpack(self._received))[1])
        self._input: socket.socket | None = client.open_request(run_id, "input", then_close=owner)
        self._input.setblocking(False)
        self._unsent = b""
        self._backlog: bytearray | None = None if owner else bytearray()
        self._screen: Screen | None = None
        self._ending: Ending | None = None
        self._detached = False
        self._mid_line = False
        self._beside_messages = {2, 1} if os.path.sameopenfile(1, 2) else {2}

    def relay(self) -> Ending | None:
        """Returns None if the user detached."""
        self._screen = Screen() if self.has_terminal and interactive() else None
        try:
            self._forward_signals()
            if not self._owner:
                self._redraw()
            self._take_frames()
            while not self._ending and not self._detached:
                self._turn()
        finally:
            if self._screen:
                self._screen.close()
            self._end_the_line()
        return self._ending

    def _forward_signals(self) -> None:
        for number in _FORWARDED:
            signal.signal(number, lambda number, _: self._tell("signal", number=number))
        signal.signal(signal.SIGWINCH, lambda _number, _frame: self._resize())

    def _turn(self) -> None:
        covered = self._screen and self._screen.dashboard_exit
        wants_input = self._input and not self._unsent and not covered
        paused = wants_input and not _in_foreground()
        sources: list[socket.socket | int] = [self._output]
        sources += [covered] if covered else [0] if wants_input and not paused else []
        sinks = [self._input] if self._input and self._unsent else []
        readable, writable, _ = select.select(
            sources, sinks, [], FOREGROUND_POLL if paused else None
        )
        if self._output in readable:
            self._receive()
        if self._screen and covered in readable:
            self._screen.resume()
            self._redraw()
        if 0 in readable:
            self._read_input()
        if writable or 0 in readable:
            self._send_input()

    def _receive(self) -> None:
        data = b""
        with suppress(ConnectionError):
            data = self._output.recv(READ_SIZE)
        if not data:
            raise CrenelError(f"the supervisor of run {self._run_id[:8]} died, and its sandbox too")
        self._received += data
        self._take_frames()

    def _take_frames(self) -> None:
        for kind, payload in frames.unpack(self._received):
            if kind == frames.CAUGHT_UP:
                if self._screen and self._backlog:
                    self._screen.show(replay.for_show(self._backlog))
                self._backlog = None
            elif kind == frames.STDOUT and self._screen and self._backlog is not None:
                self._backlog += payload
            elif kind == frames.STDOUT and self._screen:
                self._screen.show(payload)
            elif kind in (frames.STDOUT, frames.STDERR):
                self._pass_on(kind, payload)
            elif kind == frames.NOTICE:
                self._notify(orjson.loads(payload))
            elif kind == frames.ENDING:
                self._ending = orjson.loads(payload)

    def _pass_on(self, kind: bytes, output: bytes) -> None:
        fd, stream = (1, "stdout") if kind == frames.STDOUT else (2, "stderr")
        if fd in self._beside_messages:
            self._mid_line = not output.endswith(b"\n")
        try:
            write_all(fd, output)
        except BrokenPipeError:
            if not self._owner:
                raise
            self._tell("close_output", stream=stream)
        except OSError as error:
            raise CrenelError(f"cannot write the command's {stream}: {error.strerror}") from None

    def _end_the_line(self) -> None:
        """So that a message of Crenel's does not run on from the command's last words."""
        if self._mid_line:
            self._pass_on(frames.STDERR, b"\n")

    def _notify(self, notice: Notice) -> None:
        question = notice["question"]
        if self._screen:
            line = notices.waiting_line(question, f"Press {keys.DASHBOARD} to answer")
            self._screen.interject(notices.alert(question), line if notice["line_mode"] else None)
            return
        command = f"crenel approve {self._run_id[:8]} {shlex.quote(notices.destination(question))}"
        line = notices.waiting_line(question, f"Answer in `crenel`, or with `{command}`")
        self._end_the_line()
        self._pass_on(frames.STDERR, notices.alert(question) * os.isatty(2) + f"{line}\n".encode())

    def _read_input(self) -> None:
        typed = b""
        with suppress(OSError):  # A closed terminal, or no stdin at all.
            typed = os.read(0, READ_SIZE)
        if not typed:
            self._close_input()
        self._unsent, key = keys.split(typed) if self._screen else (typed, None)
        self._detached = key == keys.DETACH
        if self._screen and key == keys.DASHBOARD:
            self._screen.open_dashboard(self._run_id)

    def _send_input(self) -> None:
        try:
            if self._input and self._unsent:
                self._unsent = self._unsent[self._input.send(self._unsent) :]
        except BlockingIOError:
            pass
        except ConnectionError:
            self._close_input()

    def _close_input(self) -> None:
        if self._input:
            self._input.close()
        self._input, self._unsent = None, b""

    def _redraw(self) -> None:
        """A full-screen program repaints when its window changes, and nothing else makes it."""
        if self._screen and (self._screen.modes.full_screen or not self._owner):
            self._resize(narrower=1)
            time.sleep(REDRAW_PAUSE)
        self._resize()

    def _resize(self, narrower: int = 0) -> None:
        if self._screen:
            columns, rows = os.get_terminal_size(1)
            self._tell("resize", rows=rows, columns=max(0, columns - narrower))

    def _tell(self, op: str, **arguments: object) -> None:
        with suppress(CrenelError):  # The run has just ended, as the output will say.
            client.call(self._run_id, op, **arguments)
