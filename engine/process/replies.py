"""Waits for a message from another of Crenel's processes."""

from collections.abc import Callable

from ..guest.channel import Failed, Message, MessageChannel
from ..util.errors import CrenelError


class StartProgress(Message):
    """Holds a line for the user, about a start that takes long."""

    text: str


def unexpected(message: Message) -> None:
    raise CrenelError(f"an unexpected message came: {type(message).__name__}")


def expect[M: Message](
    channel: MessageChannel,
    wanted: type[M],
    lost: str,
    meanwhile: Callable[[Message], None] = unexpected,
) -> M:
    """Returns the next message of the wanted class, and gives earlier ones to `meanwhile`.

    Raises CrenelError if the other process reports a failure, or with `lost` if it has gone.
    """
    while True:
        try:
            message = channel.receive()
        except EOFError:
            raise CrenelError(lost) from None
        if isinstance(message, wanted):
            return message
        if isinstance(message, Failed):
            raise CrenelError(message.error)
        meanwhile(message)
