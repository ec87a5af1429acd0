"""Runs one command of `crenel exec`, and carries its streams over one connection.

Init forks a shim for each. The shim leads the command's session and adopts its orphans, so a
process is the user's exactly if it descends from a shim. The terminal and the pipes are made here,
so no descriptor of the user's ever enters the sandbox. Like init, the shim is not dumpable.
"""

import os
import select
import signal
import socket
import termios
from contextlib import suppress

from . import frames, privileges, protocol, syscalls
from .channel import READ_SIZE, Failed, Message, MessageChannel
from .command import Release, fork_command
from .job import ProcessGroup, Streams, watch_children
from .process_tree import shell_code

_PR_SET_CHILD_SUBREAPER = 36
# The most that a pipe holds. Any more after the command's exit comes from what it left running.
_PIPE_LIMIT = 1 << 20
_KINDS = {"stdout": frames.STDOUT, "stderr": frames.STDERR}


def run(
    connection: socket.socket, init: MessageChannel, launch: protocol.LaunchCommand, captures: bool
) -> None:
    """Starts the command that the connection names, as `launch` started the run's own.

    Returns once the command and all that it started have ended.
    """
    received = bytearray()
    while not (request := next(frames.unpack(received), None)):
        if not (data := connection.recv(READ_SIZE)):
            return
        received += data
    assert isinstance(request, protocol.StartExec)
    launch.env |= request.env
    launch.argv = request.argv or [_shell(launch.env)]
    try:
        syscalls.call("prctl", _PR_SET_CHILD_SUBREAPER, 1)
        deaths, streams = watch_children(), Streams(request.terminal)
        pid, confined, command = fork_command(launch, streams)
        if bool(confined.fds) != captures:
            raise OSError("its calls cannot be watched as those of the run's command are")
    except OSError as error:
        connection.sendall(frames.pack(Failed(error=str(error))))
        return
    privileges.keep_only(privileges.KILL)  # A root's command may become another user.
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals() - {signal.SIGCHLD})
    with init.socket, command.socket:
        init.hand_over(confined)
        command.send(Release())
    Shim(connection, received, streams, ProcessGroup(pid), deaths).serve()


def _shell(env: dict[str, str]) -> str:
    """Returns the user's shell if the sandbox has it, or else bash or sh."""
    choices = [env.get("SHELL", ""), *(f"{folder}/bash" for folder in os.get_exec_path(env))]
    return next((at for at in choices if os.path.isfile(at) and os.access(at, os.X_OK)), "/bin/sh")


class Shim:
    def __init__(
        self,
        connection: socket.socket,
        received: bytearray,
        streams: Streams,
        command: ProcessGroup,
        deaths: int,
    ) -> None:
        self._connection, self._received = connection, received
        self._command, self._deaths = command, deaths
        self._input: int | None = streams.inputs[-1]
        self._terminal = streams.inputs[0] if os.isatty(streams.inputs[0]) else None
        self._outputs = {fd: _KINDS[name] for name, fd in streams.outputs.items()}
        self._unsent, self._unwritten = bytearray(), bytearray()
        self._input_has_ended = self._has_exited = False
        self._has_client = self._has_children = True
        for fd in (connection.fileno(), *streams.inputs, *self._outputs):
            os.set_blocking(fd, False)

    def serve(self) -> None:
        self._take_frames()
        self._write_input()  # Its end may have come with the request.
        connection = self._connection.fileno()
        while self._has_children or self._unsent:
            sources = [self._deaths, *[connection] * self._has_client]
            sources += () if self._unsent else self._outputs
            sinks = [connection] * bool(self._unsent)
            sinks += [self._input] if self._unwritten and self._input is not None else []
            readable = select.select(sources, sinks, [])[0]
            for fd in self._outputs.keys() & readable:
                self._read_output(fd)
            if self._deaths in readable:
                self._reap()
            if connection in readable:
                self._receive()
            self._write_input()
            self._flush()

    def _receive(self) -> None:
        data = b""
        with suppress(ConnectionError):
            data = self._connection.recv(READ_SIZE)
        self._received += data
        self._take_frames()
        if not data:
            self._hang_up()

    def _take_frames(self) -> None:
        for frame in frames.unpack(self._received):
            match frame:
                case (_, data):
                    self._unwritten += data if self._input is not None else b""
                    self._input_has_ended |= not data
                case protocol.SendSignal() if not self._has_exited:
                    self._command.signal(frame.name)
                case protocol.Resize() if self._terminal is not None:
                    termios.tcsetwinsize(self._terminal, (frame.rows, frame.columns))
                case _:
                    pass

    def _hang_up(self) -> None:
        """Ends a command whose client has gone, as the closing of a terminal's window does."""
        self._has_client, self._input_has_ended = False, True
        self._unwritten.clear()
        if self._has_exited:
            return
        self._command.signal("SIGHUP")
        if self._terminal is not None:
            for fd in [*filter(os.isatty, self._outputs)]:
                self._close_output(fd)
            os.close(self._terminal)
            self._input = None if self._input == self._terminal else self._input
            self._terminal = None

    def _write_input(self) -> None:
        """Writes what the command takes. The client sends no more than it is told has gone."""
        if self._input is None:
            return
        try:
            if self._unwritten:
                count = os.write(self._input, self._unwritten)
                del self._unwritten[:count]
                self._send(protocol.InputTaken(size=count))
        except BlockingIOError:
            pass
        except OSError:  # The command has closed its input.
            self._unwritten.clear()
        if self._input_has_ended and not self._unwritten and self._input != self._terminal:
            os.close(self._input)
            self._input = None

    def _read_output(self, fd: int) -> int:
        """Returns how much there was. After the exit it is dropped, so that a server goes on."""
        try:
            data = os.read(fd, READ_SIZE)
        except BlockingIOError:
            return 0
        except OSError:  # How a terminal says that its other end has closed.
            data = b""
        if not data:
            self._close_output(fd)
        elif self._has_client and not self._has_exited:
            self._unsent += frames.pack_data(self._outputs[fd], data)
        return len(data)

    def _close_output(self, fd: int) -> None:
        del self._outputs[fd]
        os.close(fd)

    def _reap(self) -> None:
        os.read(self._deaths, 4096)
        try:
            while (found := os.waitpid(-1, os.WNOHANG | os.WUNTRACED))[0]:
                if found[0] == self._command.pid and not self._has_exited:
                    self._report(found[1])
        except ChildProcessError:
            self._has_children = False

    def _report(self, status: int) -> None:
        """Tells the client that the command has stopped or ended, after its last output."""
        for fd in [*self._outputs]:
            left = _PIPE_LIMIT
            while left > 0 and (size := self._read_output(fd)):
                left -= size
        if os.WIFSTOPPED(status):
            self._command.is_stopped = True
            self._send(protocol.Stopped())
        else:
            self._send(protocol.ExecExited(code=shell_code(status), killed=os.WIFSIGNALED(status)))
            self._has_exited = True

    def _send(self, message: Message) -> None:
        self._unsent += frames.pack(message)

    def _flush(self) -> None:
        try:
            if self._unsent:
                del self._unsent[: self._connection.send(self._unsent)]
        except BlockingIOError:
            pass
        except ConnectionError:
            self._unsent.clear()
