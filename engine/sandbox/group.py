"""Starts the sandboxes of a run with zones, side by side.

It uses forks and no threads: bubblewrap dies with the thread that started it, its set-up and the
relay both fork, and a pull changes the environment.
"""

import os
import select
import signal
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial

from ..guest.channel import Failed, Message, MessageChannel
from ..process import spawn
from ..process.spawn import StartProgress
from ..util.errors import CrenelError, error_context
from .backends.base import BackendUnavailable, ImageJob
from .sandbox import Sandbox


class ImageObtained(Message):
    name: str


def start_all(sandboxes: Sequence[Sandbox]) -> None:
    """Pulls or builds every missing image, and then begins to start each init. Main is first."""
    _obtain_images(sandboxes)
    for sandbox in sandboxes:
        with _named(sandbox):
            sandbox.start()


def connect_all(sandboxes: Sequence[Sandbox]) -> None:
    """Waits for each init. Containers come first, so that their threads end before any fork."""
    for sandbox in sorted(sandboxes, key=lambda each: not each.backend.image):
        with _named(sandbox):
            sandbox.connect()


def _named(sandbox: Sandbox) -> AbstractContextManager[None]:
    return error_context(f"zone {sandbox.zone}") if sandbox.zone else nullcontext()


def _obtain_images(sandboxes: Sequence[Sandbox]) -> None:
    children: list[int] = []
    waiting: dict[MessageChannel, Sandbox] = {}
    try:
        for sandbox in sandboxes:
            # `start` says what is unavailable, and tries the next back end.
            with _named(sandbox), suppress(BackendUnavailable):
                if job := sandbox.backend.image_job():
                    child, channel = spawn.with_channel(spawn.start, partial(_do_job, job))
                    children.append(child)
                    waiting[channel] = sandbox
        while waiting:
            select.select([channel.socket for channel in waiting], [], [])
            for channel, sandbox in [*waiting.items()]:
                with _named(sandbox):
                    if _follow(channel, sandbox):
                        del waiting[channel]
                        channel.socket.close()
    finally:
        for child in children:
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)


def _follow(channel: MessageChannel, sandbox: Sandbox) -> bool:
    """Passes on what a child has said so far. Returns whether it has the image."""
    try:
        while channel.ready():
            match message := channel.receive():
                case StartProgress():
                    sandbox.say(message.text)
                case ImageObtained():
                    sandbox.backend.image = message.name
                    return True
                case Failed():
                    raise CrenelError(message.error)
                case _:
                    spawn.unexpected(message)
    except EOFError:
        raise CrenelError("the process that was getting its image has died") from None
    return False


def _do_job(job: ImageJob, parent: MessageChannel) -> None:
    try:
        parent.send(ImageObtained(name=job(partial(_say, parent))))
    except (CrenelError, OSError) as error:
        parent.send(Failed(error=str(error)))


def _say(parent: MessageChannel, text: str) -> None:
    parent.send(StartProgress(text=text))
