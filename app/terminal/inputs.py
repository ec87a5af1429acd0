"""Decides when stdin and the keyboard are read for a run's command, and acts on the hotkeys."""

import os
import socket
import time
from collections.abc import Container

from . import keys
from .input_forwarder import InputForwarder, is_free
from .job import Job
from .screen import Screen

# How often to look whether the terminal has come back from the shell, or from a pager.
TERMINAL_POLL = 0.2

_END_OF_FILE = b"\x04"


class Inputs:
    def __init__(self, run_id: str, screen: Screen | None, job: Job, *, owner: bool) -> None:
        """An owner's end of input is the command's too."""
        self._run_id, self._screen, self._job = run_id, screen, job
        self._keys = screen and InputForwarder(run_id, screen.keyboard, keys=True)
        typed = self._keys and self._keys.fd == 0
        self._stdin = None if typed else InputForwarder(run_id, 0, keys=False, then_close=owner)
        self._feeds = [feed for feed in (self._keys, self._stdin) if feed]
        self._knocked = 0.0
        self.detached = False

    @property
    def piping(self) -> bool:
        return bool(self._stdin and self._stdin.socket)

    def awaited(self) -> tuple[list[int], list[socket.socket], float | None]:
        """The arguments of a `select`: what to read, what to write, and the time-out."""
        covered = self._screen and self._screen.dashboard_exit
        hungry = [feed for feed in self._feeds if feed.hungry and not covered]
        sources = [feed.fd for feed in hungry if self._may_read(feed)]
        sinks = [feed.socket for feed in self._feeds if feed.socket and feed.unsent]
        paused = len(sources) < len(hungry) or self._job.lacks_keyboard
        return sources, sinks, TERMINAL_POLL if paused else None

    def serve(self, readable: Container[object], writable: Container[object]) -> None:
        for feed in self._feeds:
            if feed.socket in writable:
                feed.send()
            elif feed.fd not in readable or not self._may_read(feed):
                continue
            elif feed.fd == 0 or self._holds(feed):
                self._read(feed)
            else:  # Stdin is read ahead, but a line on /dev/tty stays until the command wants it.
                self._knocked = time.monotonic()
                self._job.tell("knock")

    def give_line(self) -> None:
        if self._keys and is_free(self._keys.fd):
            self._read(self._keys)

    def _holds(self, feed: InputForwarder) -> bool:
        return feed is self._keys and bool(self._screen and self._screen.has_keyboard)

    def _may_read(self, feed: InputForwarder) -> bool:
        waiting = feed is self._keys and time.monotonic() < self._knocked + TERMINAL_POLL
        return self._holds(feed) or (is_free(feed.fd) and not waiting)

    def _read(self, feed: InputForwarder) -> None:
        if (data := feed.read()) is None:
            return
        key = None
        if data and self._holds(feed):
            data, key = keys.split(data)
            self._job.typed(data)
        elif self._screen and feed is self._keys and os.isatty(feed.fd):
            self._screen.expect_echo(data)
            data += _END_OF_FILE * (not data.endswith(b"\n"))
        elif not data:
            feed.close()
        feed.send(data)
        self.detached |= key == keys.DETACH
        if self._screen and key == keys.DASHBOARD:
            self._screen.open_dashboard(self._run_id)
