"""Starts a run's supervisor for a command, and holds the command's end of the channel to it.

If the channel closes before the run is detached, the sandbox's command gets SIGHUP.
"""

import os
import signal
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

from ..config.settings import Settings
from ..control.messages import AbandonStart, Detach, Running, SandboxReady, StartCommand
from ..guest.channel import Message, MessageChannel
from ..guest.protocol import Terminal
from ..process import spawn
from ..process.spawn import StartProgress, expect, unexpected
from ..record.run_names import default_name, new_run_id
from ..util.errors import ending_signal
from . import startup

if TYPE_CHECKING:
    from ..credentials.runtime_secrets import HeldSecret

_DIED = "the run's supervisor died while it was starting"


@dataclass(repr=False, eq=False)
class RunHandle:
    run_id: str
    ready: SandboxReady
    channel: MessageChannel
    meanwhile: Callable[[Message], None]
    is_detached: bool = False

    def begin(self, *, detached: bool = False) -> None:
        """Starts the command, and returns once it is running."""
        self.channel.send(StartCommand(detached=detached))
        expect(self.channel, Running, _DIED, self.meanwhile)
        self.is_detached = detached

    def detach(self) -> None:
        """Lets the run outlive this process."""
        self.channel.send_unless_gone(Detach())
        self.is_detached = True


def _fetch_secrets(settings: Settings) -> "dict[str, HeldSecret]":
    """Runs the grants' commands here, since they may prompt and the supervisor has no terminal."""
    grants = {grant.name: grant for each in (settings, *settings.zones) for grant in each.grants}
    if not grants:
        return {}
    from ..credentials.runtime_secrets import fetch_all

    return fetch_all([*grants.values()], settings.writable)


def start_run(
    settings: Settings, terminal: Terminal | None, say: Callable[[str], None]
) -> RunHandle:
    """Starts a run, and returns once its sandboxes are ready. The command waits for `begin`."""

    def meanwhile(message: Message) -> None:
        say(message.text) if isinstance(message, StartProgress) else unexpected(message)

    run_id = new_run_id(named_like=settings.resumes)
    settings = replace(settings, name=settings.name or default_name(run_id))
    work = partial(startup.main, settings, _fetch_secrets(settings), terminal, run_id)
    child, channel = spawn.with_channel(spawn.start, work)
    try:
        return RunHandle(
            run_id, expect(channel, SandboxReady, _DIED, meanwhile), channel, meanwhile
        )
    except BaseException as error:
        if number := ending_signal(error):
            channel.send_unless_gone(AbandonStart(signal=number))
        channel.socket.close()
        os.kill(child, signal.SIGTERM)
        if settings.zones:
            from .zones.failed_start import wait_for_stop

            wait_for_stop(child, run_id, say)
        else:
            os.waitpid(child, 0)
        raise
