"""Forks a shim for each `crenel exec`, and takes the seccomp listener of its command."""

import gc
import os
import resource
import select
import signal
import socket
from contextlib import suppress

from . import protocol, seccomp, shim
from .channel import Handover, MessageChannel
from .counters import Counters
from .job import close_descriptors
from .process_tree import ProcessTree


class UserExecs:
    def __init__(
        self,
        launch: protocol.LaunchCommand,
        captures: bool,
        processes: ProcessTree,
        counters: Counters,
        poller: "select.poll",
    ) -> None:
        self._launch, self._captures = launch, captures
        self._processes, self._counters, self._poller = processes, counters, poller
        self._starting: dict[int, MessageChannel] = {}
        """The shims whose listener has yet to come. Init never waits: a shim can be stopped."""
        self._listeners: set[int] = set()
        self.are_open = False
        """Whether any descriptor of theirs is polled."""

    def open(self, request: protocol.OpenExec) -> protocol.ExecOpened:
        """Starts a shim, and returns the answer that brings its connection."""
        serial = request.serial
        try:
            return self._fork(serial, request.by_user)
        except OSError as error:
            return protocol.ExecOpened(fds=[], serial=serial, error=error.strerror or str(error))

    def with_calls(self, events: dict[int, int]) -> list[int]:
        """Acts on the events of a poll, and returns the listeners at which a call waits."""
        waiting = [fd for fd in self._listeners if events.get(fd, 0) & select.POLLIN]
        for fd in (self._listeners & events.keys()).difference(waiting):
            self._listeners.remove(fd)  # The last process with its filter has ended.
            self._poller.unregister(fd)
            os.close(fd)
        for fd in self._starting.keys() & events.keys():
            self._poller.unregister(fd)
            with (channel := self._starting.pop(fd)).socket, suppress(EOFError):
                confined = channel.receive()
                assert isinstance(confined, Handover)
                for listener in confined.fds:
                    seccomp.enable_sync_wakeup(listener)
                    self._poller.register(listener, select.POLLIN)
                    self._listeners.add(listener)
        self.are_open = bool(self._listeners or self._starting)
        return waiting

    def _fork(self, serial: int, by_user: bool) -> protocol.ExecOpened:
        supervisors, connection = socket.socketpair()
        ours, theirs = socket.socketpair()
        with supervisors, connection, ours, theirs:
            if not (pid := os.fork()):
                try:
                    self._become_shim(connection, theirs)
                finally:
                    os._exit(0)
            self._counters.shims[pid] = by_user
            self._processes.adopt(pid, serial)
            self._starting[ours.fileno()] = MessageChannel(socket.socket(fileno=ours.fileno()))
            self._poller.register(ours.detach(), select.POLLIN)
            self.are_open = True
            return protocol.ExecOpened(fds=[supervisors.detach()], serial=serial, pid=pid)

    def _become_shim(self, connection: socket.socket, init: socket.socket) -> None:
        """Lets go of all that init holds, first of all its channel to the supervisor."""
        gc.freeze()  # One of init's objects would close a number that is then another's.
        signal.set_wakeup_fd(-1)
        close_descriptors(kept=(connection.fileno(), init.fileno()))
        while (spare := os.open(os.devnull, os.O_RDWR)) <= 2:
            pass
        os.close(spare)
        # The new numbers are low, as `select` and the user's limit need them.
        kept, channel = connection.dup(), MessageChannel(init.dup())
        connection.close()
        init.close()
        resource.setrlimit(resource.RLIMIT_NOFILE, self._processes.users_limit)
        shim.run(kept, channel, self._launch, self._captures)
