"""Talks through the proxy to a WebSocket server that echoes, with compression on both sides."""

import asyncio

import aiohttp
from aiohttp import web
from aiohttp.test_utils import TestServer


def echoed(proxy_for, messages):
    """Sends each message and waits for a reply. Returns the replies, and what the server got.

    `proxy_for` is given the server's `a.test:PORT`, and returns the proxy.
    """
    arrived = []

    async def echo(request):
        await (socket := web.WebSocketResponse()).prepare(request)
        async for message in socket:
            arrived.append(message.data)
            await socket.send_str(message.data)
        return socket

    async def talk():
        (app := web.Application()).router.add_get("/", echo)
        async with TestServer(app) as server, aiohttp.ClientSession() as session:
            host = f"a.test:{server.port}"
            url = f"ws://127.0.0.1:{proxy_for(host).door('a.test', server.port)}/"
            async with session.ws_connect(url, headers={"Host": host}, compress=15) as socket:
                replies = []
                for message in messages:
                    await socket.send_str(message)
                    replies.append(await socket.receive_str())
                return replies

    return asyncio.run(talk()), arrived
