"""Relays this process's streams to and from a command of `crenel exec`, until it ends."""

import os
import select
import signal
import socket
from contextlib import suppress

from ...engine.control import client, messages
from ...engine.guest import frames, protocol
from ...engine.guest.channel import READ_SIZE, Failed, Message
from ...engine.util.errors import CrenelError
from ..messages import say
from . import keys, notifications
from .attachment import interactive
from .inputs import TERMINAL_POLL
from .job import Job, is_free
from .screen import Screen, terminal_for, write_all

# Input that may be on its way. With no more than this, a signal never waits behind it.
INPUT_WINDOW = 1 << 18

# They describe this terminal, which may be another than the run's.
_TERMINAL_VARIABLES = ("TERM", "COLORTERM", "TERM_PROGRAM")
_GIVEN_UP = f"{protocol.CONNECTION_LOST}. The command is hung up on once it is back"


class _ExecJob(Job):
    """Sends signals and sizes to the user's command, and not to the run's."""

    def __init__(self, run_id: str, screen: Screen | None, connection: socket.socket) -> None:
        super().__init__(run_id, screen)
        self._connection = connection
        self.is_disconnected = False

    def tell(self, request: Message) -> None:
        is_signal = isinstance(request, protocol.SendSignal)
        if is_signal and self.is_disconnected and request.name in ("SIGINT", "SIGTERM"):
            raise CrenelError(_GIVEN_UP)
        self.send(frames.pack(request))

    def send(self, frame: bytes) -> None:
        """Sends a frame whole: a signal's handler, which sends one too, has to wait."""
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        try:
            with suppress(ConnectionError):  # The next read finds that out.
                self._connection.sendall(frame)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)


class ExecClient:
    def __init__(self, run_id: str, argv: list[str], zone: str | None = None) -> None:
        """Starts the command: on a terminal if stdin and stdout are one, and else on pipes."""
        self._run_id = run_id
        # To return to a dashboard beneath would end the command, so the key opens another.
        os.environ.pop(keys.UNDER_DASHBOARD, None)
        terminal = terminal_for(detached=False) if interactive() else None
        self._screen = Screen(1) if terminal else None
        self._connection = client.open_stream(run_id, messages.Exec(zone=zone))
        self._job = _ExecJob(run_id, self._screen, self._connection)
        env = {name: os.environ[name] for name in _TERMINAL_VARIABLES if name in os.environ}
        self._job.tell(
            protocol.StartExec(argv=argv, env=env if terminal else {}, terminal=terminal)
        )
        self._received = bytearray()
        self._room = INPUT_WINDOW
        self._has_input = True
        self._typed = b""
        self._exit: protocol.ExecExited | None = None

    def relay(self) -> int:
        """Returns the command's exit code. One that ends with the run counts as killed."""
        self._job.forward_signals()
        try:
            with suppress(EOFError):
                while not self._exit:
                    self._poll()
        finally:
            if self._screen:
                self._screen.close()
        if not self._exit:
            say(f"run {self._run_id[:8]} has ended, and this command with it")
            return 128 + signal.SIGKILL
        if self._exit.killed:  # A shell that exits with 130 was not interrupted itself.
            self._job.typed(self._typed)
            self._job.end(self._exit.code)
        return self._exit.code

    def _poll(self) -> None:
        self._job.take_keyboard()
        dashboard_exit = self._screen and self._screen.dashboard_exit
        wants_input = self._has_input and self._room > 0 and not dashboard_exit
        reads = wants_input and self._may_read()
        timeout = TERMINAL_POLL if wants_input and not reads else None
        sources = [self._connection, *[0] * reads, *([dashboard_exit] if dashboard_exit else [])]
        readable = select.select(sources, [], [], timeout)[0]
        if self._screen and dashboard_exit in readable:
            self._screen.resume()
            self._job.redraw(force=self._screen.modes.full_screen)
        if self._connection in readable:
            self._receive()
        if 0 in readable and not self._exit and self._may_read():
            self._read_input()

    def _may_read(self) -> bool:
        return self._screen.has_keyboard if self._screen else is_free(0)

    def _read_input(self) -> None:
        if not select.select([0], [], [], 0)[0]:  # The shell has read it, while this was stopped.
            return
        data = b""
        with suppress(OSError):  # A closed terminal, or no stdin at all.
            data = os.read(0, min(self._room, READ_SIZE))
        self._has_input = bool(data)
        if self._screen and (split := keys.split(data))[1] == keys.DASHBOARD:
            self._screen.open_dashboard(self._run_id)
            if not (data := split[0]):
                return
        if self._job.is_disconnected and self._screen and self._screen.is_interrupt(data):
            raise CrenelError(_GIVEN_UP)
        self._room -= len(data)
        self._typed = data
        self._job.send(frames.pack_data(frames.STDIN, data))

    def _notify(self, question: messages.Question) -> None:
        hotkey = keys.DASHBOARD if self._screen and self._screen.has_keyboard else None
        how = notifications.how_to_answer(question, self._run_id, hotkey)
        line = notifications.waiting_line({**question, "cause": []}, how)
        self._tell(line, notifications.alert(question))

    def _tell(self, line: str, alert: bytes = b"") -> None:
        if self._screen:
            self._screen.interject(alert, line)
        else:
            write_all(2, f"{line}\n".encode())

    def _receive(self) -> None:
        data = b""
        with suppress(ConnectionError):
            data = self._connection.recv(READ_SIZE)
        if not data:
            raise EOFError
        self._received += data
        for frame in frames.unpack(self._received):
            match frame:
                case (frames.STDOUT, output) if self._screen:
                    self._screen.show(output)
                case (kind, output):
                    write_all(1 if kind == frames.STDOUT else 2, output)
                case protocol.InputTaken():
                    self._room += frame.size
                case protocol.Stopped():
                    self._job.stopped()
                case messages.ApprovalWaiting():
                    self._notify(frame.question)
                case protocol.Disconnected() | protocol.Reconnected():
                    self._job.is_disconnected = isinstance(frame, protocol.Disconnected)
                    self._tell(f"crenel: {protocol.connection_news(frame, 'this command')}")
                case protocol.ExecExited():
                    self._exit = frame
                case Failed():
                    raise CrenelError(f"the sandbox cannot start the command: {frame.error}")
                case _:
                    pass
