"""Answers the DNS queries that reach the sandbox's resolver over TCP (RFC 7766)."""

import asyncio
from collections.abc import Callable

from .transport import Transport

type Resolve = Callable[[bytes, Callable[[bytes], None]], bool]
"""Answers a query through the callback, now or later. Returns False if it is no query."""

# Each message comes after its length, in this many bytes.
_PREFIX = 2


async def serve(client: Transport, resolve: Resolve) -> None:
    """Answers in turn, until the client ends, sends something else or stops reading."""
    replies: asyncio.Queue[bytes] = asyncio.Queue()

    def end_of_query() -> int:
        return _PREFIX + int.from_bytes(client.inbox[:_PREFIX])

    while not client.full and await client.until(lambda: len(client.inbox) >= end_of_query()):
        end, data = end_of_query(), client.take_inbox()
        client.detach(data[end:])
        client.pause("inbox", len(client.inbox) >= end_of_query())
        if not resolve(data[_PREFIX:end], replies.put_nowait):
            break
        reply = await replies.get()
        client.write(len(reply).to_bytes(_PREFIX) + reply)
        await asyncio.sleep(0)  # A flood of queries must not hold up other connections.
    client.close()
