"""Relays this process's streams to and from a run's command, until it ends."""

import os
import select
from collections.abc import Callable
from contextlib import suppress

from ...engine.control import client, messages
from ...engine.control.messages import Attach, CloseOutput, Question
from ...engine.control.summary import ExitReport
from ...engine.guest import protocol
from ...engine.record.schema import Stream
from ...engine.util.errors import CrenelError
from ..messages import say
from . import keys, modes, notifications, report
from .inputs import READ_SIZE, Inputs
from .job import Job, in_foreground
from .screen import Screen, write_all

_FDS = {"stdout": 1, "stderr": 2}


def interactive() -> bool:
    return os.isatty(0) and os.isatty(1) and in_foreground(0)


class Attachment:
    def __init__(self, run_id: str, *, owner: bool) -> None:
        self._run_id = run_id
        self._owner = owner
        person = os.isatty(0) and os.isatty(2)
        self._output = client.open_request(run_id, Attach(person=person))
        self._received = bytearray(self._output.recv(READ_SIZE))
        if not isinstance(
            attached := next(messages.unpack(self._received), None), messages.Attached
        ):
            raise client.NotRunning(run_id)
        self._drawn = attached.terminal or "stdout"
        self.has_terminal = bool(attached.terminal)
        here = self.has_terminal and (owner or interactive())
        self._screen = Screen(1 if os.isatty(1) else 2) if here else None
        self._job = Job(run_id, self._screen)
        self._inputs = Inputs(run_id, self._screen, self._job, owner=owner)
        self._backlog: bytearray | None = None if owner else bytearray()
        self._exit_report: ExitReport | None = None
        self._slow_zones: list[str] = []
        self._mid_line = False
        self._beside_messages = {2, 1} if os.path.sameopenfile(1, 2) else {2}

    def relay(self, on_detach: Callable[[], None] = lambda: None) -> int:
        """Relays until the run ends or the user detaches. Prints the summary; returns the code."""
        self._job.forward_signals()
        try:
            self._take_keyboard()
            if self._screen and not self._owner:
                self._job.tell(protocol.SendSignal(name="SIGCONT"))
                self._job.redraw(force=True)
            self._take_frames()
            while not (self._exit_report or self._inputs.detached or self._slow_zones):
                self._poll()
        finally:
            if self._screen:
                self._screen.close()
            self._end_the_line()
        if self._slow_zones:
            self._wait_for_zones()
        if not self._exit_report:
            on_detach()
            if self._owner and self._inputs.piping:
                say("the command's piped input ends here")
        self._job.end(code := report.summary(self._run_id, self._exit_report))
        return code

    def _wait_for_zones(self) -> None:
        """Waits for the run's end, with the terminal given back, since the command has ended."""
        self._screen, self._mid_line = None, False
        self._job.on_interrupt(messages.KillSlowZones())
        while not self._exit_report:
            while self._slow_zones:
                say(f"waiting for zone {self._slow_zones.pop(0)} to stop; Ctrl-C kills it")
            self._receive()

    def _take_keyboard(self) -> None:
        if self._job.take_keyboard():
            with suppress(ConnectionError):
                self._output.send(b"k")  # So there is someone who can answer questions.

    def _poll(self) -> None:
        self._take_keyboard()
        dashboard_exit = self._screen and self._screen.dashboard_exit
        sources, sinks, timeout = self._inputs.awaited()
        readable, writable, _ = select.select(
            [self._output, *sources, *([dashboard_exit] if dashboard_exit else [])],
            sinks,
            [],
            timeout,
        )
        if self._output in readable:
            self._receive()
        if self._screen and dashboard_exit in readable:
            self._screen.resume()
            self._job.redraw(force=self._screen.modes.full_screen or not self._owner)
        self._inputs.serve(readable, writable)

    def _receive(self) -> None:
        data = b""
        with suppress(ConnectionError):
            data = self._output.recv(READ_SIZE)
        if not data:
            raise CrenelError(f"the supervisor of run {self._run_id[:8]} died, and its sandbox too")
        self._received += data
        self._take_frames()

    def _take_frames(self) -> None:
        for frame in messages.unpack(self._received):
            match frame:
                case (stream, output):
                    self._show(stream, output)
                case messages.CaughtUp():
                    if self._screen and self._backlog:
                        self._screen.show(modes.for_replay(self._backlog))
                    self._backlog = None
                case protocol.LineMode():
                    self._job.mode_changed(frame.on)
                    self._take_keyboard()
                case protocol.Reading():
                    self._inputs.give_line()
                case protocol.Stopped():
                    self._job.stopped()
                case messages.ApprovalWaiting():
                    self._notify(frame.question)
                case messages.RequestsWaiting() if self._screen:
                    self._screen.set_title(notifications.title(frame.destinations, self._hotkey))
                case protocol.Disconnected() | protocol.Reconnected():
                    self._tell_of_connection(frame)
                case messages.LastTransferSlow():
                    self._tell(
                        f"bringing back the sandbox's last changes ({frame.seconds} s so far)"
                    )
                case messages.ZoneSlowToStop():
                    self._slow_zones.append(frame.zone)
                case messages.RunEnded():
                    self._exit_report = frame.report
                case _:
                    pass

    def _show(self, stream: Stream, output: bytes) -> None:
        """Draws output on the screen, or else passes it on.

        A stream that was redirected at the start is drawn for a terminal that attaches later.
        """
        is_drawn = stream == self._drawn or (not self._owner and os.isatty(_FDS[stream]))
        if not (self._screen and is_drawn):
            self._pass_on(stream, output)
            return
        drawn = output if stream == self._drawn else output.replace(b"\n", b"\r\n")
        if self._backlog is None:
            self._screen.show(drawn)
        else:
            self._backlog += drawn

    def _pass_on(self, stream: Stream, output: bytes) -> None:
        fd = _FDS[stream]
        if fd in self._beside_messages:
            self._mid_line = not output.endswith(b"\n")
        try:
            write_all(fd, output)
        except BrokenPipeError:
            if not self._owner:
                raise
            self._job.tell(CloseOutput(stream=stream))
        except OSError as error:
            raise CrenelError(f"cannot write the command's {stream}: {error.strerror}") from None

    def _end_the_line(self) -> None:
        """Ends the command's unfinished line, so that Crenel's next message starts its own."""
        if self._mid_line:
            self._pass_on("stderr", b"\n")

    @property
    def _hotkey(self) -> str | None:
        return keys.DASHBOARD if self._screen and self._screen.has_keyboard else None

    def _tell(self, text: str) -> None:
        if self._screen:
            self._screen.interject(b"", f"crenel: {text}")
        else:
            self._end_the_line()
            self._pass_on("stderr", f"crenel: {text}\n".encode())

    def _tell_of_connection(self, notice: protocol.Disconnected | protocol.Reconnected) -> None:
        text, is_lost = protocol.connection_news(notice), isinstance(notice, protocol.Disconnected)
        if not self._screen:
            self._tell(text)
            return
        is_unseen = is_lost and self._screen.modes.full_screen
        self._screen.set_title("[!] Connection lost: reconnecting" * is_lost)
        self._screen.interject(notifications.announcement(text) * is_unseen, f"crenel: {text}")
        if not (is_lost or self._job.line_mode):  # The lines stand within what it had drawn.
            self._job.redraw(force=True)

    def _notify(self, question: Question) -> None:
        how = notifications.how_to_answer(question, self._run_id, self._hotkey)
        line, alert = notifications.waiting_line(question, how), notifications.alert(question)
        if self._screen:
            self._screen.interject(alert, line if self._job.line_mode else None)
            return
        self._end_the_line()
        self._pass_on("stderr", alert * os.isatty(2) + f"{line}\n".encode())
