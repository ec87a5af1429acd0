"""Declares the messages between a supervisor and the command that started it, in their order.

The supervisor may also send `StartProgress` and `Failed`.
"""

from ..guest.channel import Message


class SandboxReady(Message):
    backend: str
    image: str | None
    notes: list[str]
    """Lines for the banner."""


class StartCommand(Message):
    detached: bool


class Running(Message): ...


class Detach(Message): ...
