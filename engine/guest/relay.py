"""Runs the sandbox's end of the relay, which takes the descriptors that init hands over.

It is a thread of init, and so is PID 1 as well: the command can neither signal it nor take its
connection. Init does not know that it is there.
"""

import itertools
import os
import resource
import select
import socket
import termios
import threading
from collections import deque
from contextlib import suppress

from . import init, network, pipes, privileges, protocol
from .channel import Handover, Message, MessageChannel, encode
from .job import in_line_mode
from .mux import READ, WRITE, Bytes, Mux
from .probes import mount_id
from .secret_reports import SecretReports

# Bounds the memory in streams at either end. Further connections wait in the listener's backlog.
MOST_STREAMS = 1024
DNS_SIZE = 4096


def main() -> None:
    ours, inits = socket.socketpair()
    relay = threading.Thread(target=_serve, args=(MessageChannel(ours),), daemon=True)
    relay.start()
    with inits:
        channel = MessageChannel(inits)
        channel.hand_over(protocol.InitReady(fds=network.open_sockets()))
        init.run(channel)
    relay.join()


def _serve(channel: MessageChannel) -> None:
    """Runs the relay, and ends the sandbox when the connection closes or the relay fails."""
    try:
        relay = Relay(channel)
        while True:
            relay.run_once()
    except MountLost as error:
        os.write(2, os.fsencode(str(error)))
    except Exception as error:
        os.write(2, f"the relay ended: {error!r}".encode())
    finally:
        os._exit(0)


class Relay(Mux):
    def __init__(self, channel: MessageChannel) -> None:
        super().__init__(0, 1)
        for fd in (0, 1):
            pipes.prepare(fd)
        self._last_read = 0
        self._channel: MessageChannel | None = channel
        self._requests: deque[Message] = deque()
        """Messages queued for init. A blocking send could deadlock with init's own."""
        self._mounts = MountWatch()
        self.watch(self._mounts.changes.fileno(), READ, lambda _: self._mounts.check())
        self._secrets: SecretReports | None = None
        self._numbers = itertools.count(1)
        self._listeners: list[socket.socket] = []
        self._terminal: int | None = None
        self._line_mode = True
        # Init must never run out of descriptors: it needs them to judge the command's calls.
        self._most_streams = min(
            MOST_STREAMS, resource.getrlimit(resource.RLIMIT_NOFILE)[0] * 3 // 4
        )

    def read(self) -> Bytes:
        pipes.pause_if_behind(self._last_read, self._missing)
        with suppress(BlockingIOError):
            if not (count := os.readv(0, [self._buffer])):
                raise EOFError
            self._last_read = count
            return self._buffer[:count]
        return b""

    def write(self, data: Bytes) -> int:
        self._mounts.check()  # First, so that nothing read after a mount's loss can leave.
        with suppress(BlockingIOError):
            return os.write(1, data)
        return 0

    def handle_message(self, message: Message) -> None:
        if isinstance(message, protocol.Inspect) and message.watch:
            self._mounts.keep(message.paths)
        with suppress(OSError):
            if isinstance(message, protocol.DnsPacket):
                self._resolver.sendto(bytes.fromhex(message.data), (message.host, message.port))
            elif isinstance(message, protocol.Resize) and self._terminal is not None:
                termios.tcsetwinsize(self._terminal, (message.rows, message.columns))
            elif isinstance(message, protocol.WatchSecretFiles):
                self._secrets = SecretReports(message)
            elif self._channel:
                self._requests.append(message)

    def run_once(self) -> None:
        room = self._channel and len(self.streams) < self._most_streams
        for each in self._listeners:
            self.watch(each, READ if room else 0, lambda _, at=each: self._accept(at))
        if self._channel:
            # Init then waits for a supervisor that is behind, as it does without a relay.
            events = (READ if self.has_room_for_messages else 0) | (WRITE if self._requests else 0)
            self.watch(self._channel.socket, events, self._serve_init)
        super().run_once()
        self._report_mode()

    def _frame(self, number: int, kind: int, payload: Bytes) -> None:
        # The payload has been read, so any secret in it is in its file by now.
        for report in self._secrets.take() if self._secrets else ():
            super()._frame(0, 0, encode(report))
        super()._frame(number, kind, payload)

    def _serve_init(self, events: int) -> None:
        if events & READ:
            self._read_init()
        if self._channel and events & WRITE:
            with suppress(OSError):
                self._channel.send(self._requests.popleft())

    def _read_init(self) -> None:
        while self._channel and self._channel.ready():
            try:
                message = self._channel.receive()
            except EOFError:
                self.forget(self._channel.socket)
                self._channel = None
                self.send_message(protocol.InitGone())
            else:
                self._pass_on(message)

    def _pass_on(self, message: Message) -> None:
        if not isinstance(message, Handover):
            self.send_message(message)
            return
        fds, ways = message.fds, [READ | WRITE] * len(message.fds)
        if isinstance(message, protocol.InitReady):
            self._resolver = socket.socket(fileno=fds[0])
            self.watch(self._resolver, READ, lambda _: self._query())
            self._listen(fds[1:])
            ways = []
        elif isinstance(message, protocol.Launched):
            privileges.keep_only(0)  # Each thread has capabilities of its own.
            self._terminal = os.dup(fds[0]) if os.isatty(fds[0]) else None
            ways = [WRITE] * message.inputs + [READ] * len(message.outputs)
            self._listen(fds[len(ways) :])
        streams = [(next(self._numbers), each) for each in ways]
        self.send_message(protocol.Relayed(handover=message, streams=streams))
        for (number, each), fd in zip(streams, fds, strict=False):
            self.add(number, fd, each)

    def _listen(self, fds: list[int]) -> None:
        for fd in fds:
            self._listeners.append(listener := socket.socket(fileno=fd))
            listener.setblocking(False)

    def _accept(self, listener: socket.socket) -> None:
        with suppress(OSError):
            client = listener.accept()[0]
            self._read_init()  # It announces a connection before it makes it.
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            host, port = client.getsockname()
            self._pass_on(protocol.Accepted(fds=[client.detach()], host=host, port=port))

    def _query(self) -> None:
        with suppress(OSError):
            query, (host, port) = self._resolver.recvfrom(DNS_SIZE, socket.MSG_DONTWAIT)
            self.send_message(protocol.DnsPacket(data=query.hex(), host=host, port=port))

    def _report_mode(self) -> None:
        """Reports a change of the terminal's mode. No event tells of one, so each turn checks."""
        if self._terminal is not None:
            line_mode = in_line_mode(self._terminal)
            if line_mode != self._line_mode:
                self._line_mode = line_mode
                self.send_message(protocol.LineMode(on=line_mode))


class MountLost(Exception):
    pass


class MountWatch:
    """Notices the loss of a mount that protects a path.

    A kernel drops a mount when a VM's share fails to find its name. The command can bring that
    about, as by closing the folder to the share's server for a moment.
    """

    def __init__(self) -> None:
        self._paths: dict[bytes, str] = {}
        self._table = open("/proc/self/mountinfo", "rb", buffering=0)  # noqa: SIM115
        self.changes = select.epoll()
        """Readable once a mount has come or gone."""
        self.changes.register(self._table, select.EPOLLIN | select.EPOLLET)

    def keep(self, paths: list[str]) -> None:
        self._paths = {mount_id(path): path for path in paths}

    def check(self) -> None:
        if self.changes.poll(0, 1):
            self._table.seek(0)
            present = {line.partition(b" ")[0] for line in self._table.readall().split(b"\n")}
            for number in self._paths.keys() - present:
                raise MountLost(
                    f"the engine's VM dropped the mount that protects {self._paths[number]}, so "
                    "the run was ended. Unless you replaced or moved it, check what the command "
                    "wrote"
                )
