"""Servers on loopback, each in a process of its own and quick enough not to be what is measured."""

import asyncio
import multiprocessing
import socket
from contextlib import suppress

import uvloop

from support.origins import BLOCK


def sizes(scene):
    """The port of an HTTPS server that answers `/N` with N bytes."""

    async def serve(reader, writer):
        while True:
            head = await reader.readuntil(b"\r\n\r\n")
            size = int(head.split()[1][1:])
            writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % size + BLOCK[:size])
            for start in range(len(BLOCK), size, len(BLOCK)):
                await writer.drain()
                writer.write(BLOCK[: size - start])
            if b"\nconnection: close\r" in head.lower():
                return

    return _start(scene, serve, scene.tls)


def sink(scene):
    """The port of an HTTPS server that reads each request's body, and answers with none."""

    async def serve(reader, writer):
        while True:
            head = (await reader.readuntil(b"\r\n\r\n")).lower()
            left = int(head.partition(b"content-length:")[2].split()[0])
            while left:
                left -= len(await reader.readexactly(min(left, len(BLOCK))))
            writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")

    return _start(scene, serve, scene.tls)


def distant(scene, port, round_trip):
    """A port that leads to `port`, with that many seconds added to connecting and to each reply."""

    async def serve(reader, writer):
        await asyncio.sleep(round_trip)
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(carry(reader, far_writer), carry(far_reader, writer))

    async def carry(reader, writer):
        loop, on_the_way = asyncio.get_running_loop(), asyncio.Queue()
        delivery = asyncio.create_task(deliver(on_the_way, writer))
        with suppress(OSError):
            while data := await reader.read(len(BLOCK)):
                on_the_way.put_nowait((loop.time() + round_trip / 2, data))
        on_the_way.put_nowait(None)
        await delivery

    async def deliver(on_the_way, writer):
        while item := await on_the_way.get():
            await asyncio.sleep(item[0] - asyncio.get_running_loop().time())
            if not writer.is_closing():
                writer.write(item[1])
        writer.close()

    return _start(scene, serve, None)


def _start(scene, serve, context):
    async def until_closed(reader, writer):
        with suppress(OSError, EOFError):
            await serve(reader, writer)
        writer.close()

    async def run():
        await (await asyncio.start_server(until_closed, sock=listener, ssl=context)).serve_forever()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        process = multiprocessing.get_context("fork").Process(target=lambda: uvloop.run(run()))
        process.start()
        scene.stack.callback(process.kill)
        return listener.getsockname()[1]
