"""WebSocket and gRPC with a grant, through real sandboxes."""

import asyncio
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
from aiohttp import web

from support.backends import PYTHON_MOUNTS
from support.grants import MASKED, SECRET, files_holding, grant

FLAGS = ["--add-host=a.test:127.0.0.1", "--grant=acme"]

WEBSOCKET_CLIENT = """
import aiohttp, asyncio, os, sys

async def main():
    headers = {"Authorization": "Bearer " + os.environ["ACME"]}
    async with aiohttp.ClientSession() as session:
        peer = await session.ws_connect(sys.argv[1], headers=headers, compress=15)
        for _ in range(2):
            print(await peer.receive_str())
            await peer.send_str("go on")
        await asyncio.sleep(1)
        print(sum([len((await peer.receive()).data) for _ in range(200)]))
        await peer.close()

asyncio.run(main())
"""


def peak_memory(pid):
    return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) * 1024


async def test_a_websocket_gets_the_token_and_its_messages_are_masked(
    sandboxed, origin_authority, recorded, crenel_home
):
    seen, peaks = [], []

    async def serve(request):
        seen.append(request.headers["Authorization"])
        await (peer := web.WebSocketResponse()).prepare(request)
        for text in (seen[0], SECRET[:3]):
            await peer.send_str(text)
            await peer.receive()
        supervisor = recorded("events")[0]["data"]["pid"]
        peaks.append(peak_memory(supervisor))
        for _ in range(200):
            await peer.send_bytes(bytes(1_000_000))
        peaks.append(peak_memory(supervisor))
        await peer.receive()
        return peer

    await (runner := web.ServerRunner(web.Server(serve))).setup()
    await web.TCPSite(
        runner, "127.0.0.1", 0, ssl_context=origin_authority.context("a.test")
    ).start()
    grant(destination := f"a.test:{runner.addresses[0][1]}")
    command = [sys.executable, "-c", WEBSOCKET_CLIENT, f"wss://{destination}/"]
    result = await asyncio.to_thread(sandboxed, command, *FLAGS, *PYTHON_MOUNTS)
    await runner.cleanup()
    assert result.stdout == f"Bearer {MASKED}\n{SECRET[:3]}\n200000000\n", result.stderr
    assert seen == [f"Bearer {SECRET}"] and peaks[1] - peaks[0] < 30_000_000
    assert not files_holding(crenel_home / "runs", SECRET)


GRPC_CLIENT = """
import grpc, os, queue, sys

channel = grpc.secure_channel(sys.argv[1], grpc.ssl_channel_credentials())
options = {"metadata": [("authorization", "Bearer " + os.environ["ACME"])], "timeout": 90}
reply, call = channel.unary_unary("/t/Who").with_call(b"", **options)
print(reply.decode(), dict(call.trailing_metadata())["seen"])
parts = queue.SimpleQueue()
replies = channel.stream_stream("/t/Chat")(iter(parts.get, None), **options)
for word in (b"Z", b"Zq7"):
    parts.put(word)
    print(next(replies).decode())
parts.put(None)
assert list(replies) == []
try:
    channel.unary_unary("/t/Refuse")(b"", **options)
except grpc.RpcError as error:
    print(error.details())
channel.close()
"""


class Service(grpc.GenericRpcHandler):
    def __init__(self):
        self.seen = []

    def service(self, details):
        self.seen.append(token := dict(details.invocation_metadata)["authorization"])

        def unary(_, context):
            if details.method == "/t/Refuse":
                context.abort(grpc.StatusCode.UNAUTHENTICATED, f"not {token}")
            context.set_trailing_metadata([("seen", token)])
            return token.encode()

        if details.method == "/t/Chat":
            return grpc.stream_stream_rpc_method_handler(lambda parts, _: parts)
        return grpc.unary_unary_rpc_method_handler(unary)


def test_grpc_gets_the_token_and_its_messages_and_trailers_are_masked(sandboxed, origin_authority):
    server = grpc.server(ThreadPoolExecutor(4), [service := Service()])
    pair = origin_authority.key_pem, origin_authority.certificate_pem("a.test")
    port = server.add_secure_port("127.0.0.1:0", grpc.ssl_server_credentials([pair]))
    server.start()
    grant(f"a.test:{port}")
    result = sandboxed(
        [sys.executable, "-c", GRPC_CLIENT, f"a.test:{port}"], *FLAGS, *PYTHON_MOUNTS
    )
    server.stop(0)
    reflected = f"Bearer {MASKED}"
    assert result.stdout == f"{reflected} {reflected}\nZ\nZq7\nnot {reflected}\n", result.stderr
    assert service.seen == [f"Bearer {SECRET}"] * 3
