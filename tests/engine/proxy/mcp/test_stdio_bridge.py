"""The bridge between HTTP and a stdio server. The connections are real, and the process a mock."""

import asyncio
import json

import h11
import pytest

from crenel.engine.llm import framing
from crenel.engine.proxy.mcp.stdio import endpoint, http_server, session, stateless
from crenel.engine.proxy.mcp.stdio.server_link import ZoneServer

SUBSCRIPTION = "io.modelcontextprotocol/subscriptionId"


class MockProcess:
    def __init__(self):
        self.input, self.output = asyncio.Queue(), asyncio.Queue()
        self.unread, self.ending, self.logged, self.stopped = 0, "exited 1", [], asyncio.Event()
        self.write, self.read_line, self.log = (
            self.input.put_nowait,
            self.output.get,
            self.logged.append,
        )

    def stop(self):
        self.stopped.set()
        self.output.put_nowait(None)

    def say(self, **message):
        self.output.put_nowait(json.dumps({"jsonrpc": "2.0", **message}).encode())

    async def heard(self):
        return json.loads(await self.input.get())


class Exchange:
    def __init__(self, reader, writer, connection):
        self.reader, self.writer, self.connection = reader, writer, connection
        self.status, self.headers = None, {}

    async def next(self):
        """Returns the next message, b":" for a comment, or None at the end."""
        while not isinstance(event := self.connection.next_event(), h11.EndOfMessage):
            if event is h11.NEED_DATA:
                self.connection.receive_data(await self.reader.read(1 << 20))
            elif isinstance(event, h11.Response):
                self.status, self.headers = event.status_code, dict(event.headers)
            elif data := event.data.removeprefix(b"event: message\ndata: ").strip():
                return b":" if data == b":" else json.loads(data)
        return None

    async def refusal(self):
        text = (await self.next())["error"]["message"]
        return f"{self.status} {text}"


class Bridge:
    def __init__(self):
        self.started, self.deaths, self.writers = asyncio.Queue(), [], []
        self.endpoint = endpoint.McpEndpoint(ZoneServer("tool", self.start, self.deaths.append))

    def start(self):
        self.started.put_nowait(process := MockProcess())
        return process

    async def send(self, body=b"", headers=(), verb="POST", path="/mcp", zone="main"):
        if isinstance(body, dict):
            body = json.dumps({"jsonrpc": "2.0", **body}).encode()
        reader, writer = await asyncio.open_connection(sock=self.endpoint.connect(zone))
        self.writers.append(writer)
        usual = {"Host": "tool", "Content-Type": "application/json"}
        fields = usual | {"Content-Length": str(len(body))} | dict(headers)
        connection = h11.Connection(h11.CLIENT)
        head = h11.Request(method=verb, target=path, headers=[*fields.items()])
        writer.write(b"".join(map(connection.send, (head, h11.Data(body), h11.EndOfMessage()))))
        return Exchange(reader, writer, connection)

    async def begin(self):
        """Returns a new session's process, and the header that names the session."""
        exchange = await self.send({"id": 0, "method": "initialize"})
        process = await self.started.get()
        await process.heard()
        process.say(id=0, result={})
        await exchange.next()
        return process, {"Mcp-Session-Id": exchange.headers[b"mcp-session-id"]}

    def alone(self, method, params=None, **options):
        message = {"id": 1, "method": method, "params": params or {}}
        return self.send(message, {"Mcp-Method": method}, **options)


@pytest.fixture
async def bridge():
    faults = []
    asyncio.get_running_loop().set_exception_handler(lambda _, it: faults.append(it))
    yield (made := Bridge())
    for writer in made.writers:
        writer.close()
    await asyncio.gather(*made.endpoint._connections)
    made.endpoint.close("has ended")
    assert not faults


async def test_each_session_has_its_own_process_in_its_own_zone(bridge):
    (one, first), (two, second) = await bridge.begin(), await bridge.begin()
    calls = [await bridge.send({"id": 1, "method": "x"}, each) for each in (first, second)]
    for name, process in (("two", two), ("one", one)):
        await process.heard()
        process.say(id=1, result=name)
    assert [(await each.next())["result"] for each in calls] == ["one", "two"]
    other = await bridge.send({"id": 1, "method": "x"}, first, zone="other")
    assert (await other.refusal()).startswith("404 there is no such session")
    await (await bridge.send(headers=first, verb="DELETE")).next()
    assert one.stopped.is_set() and not two.stopped.is_set() and not bridge.deaths


async def test_a_line_break_cannot_make_a_second_message(bridge):
    process, named = await bridge.begin()
    hidden = b'{"jsonrpc":"2.0","id":2,"method":"tools/call"}'
    body = b'{"jsonrpc":"2.0","method":"x","n":12345678901234567890123,"a":\r\n%s\n}' % hidden
    await (await bridge.send(body, named)).next()
    assert (await process.input.get()).splitlines() == [
        body.translate(bytes.maketrans(b"\r\n", b"  "))
    ]


async def test_the_servers_own_messages_reach_the_client(bridge):
    process, named = await bridge.begin()
    process.output.put_nowait(b"Listening on stdio")
    process.say(method="early")
    listener = await bridge.send(headers=named, verb="GET")
    assert [await listener.next(), (await listener.next())["method"]] == [b":", "early"]
    assert process.logged == [b"Listening on stdio"]
    calls = []
    for id in (1, 2):
        params = {"_meta": {"progressToken": f"t{id}"}}
        calls.append(await bridge.send({"id": id, "method": "x", "params": params}, named))
        await process.heard()
    again = await bridge.send({"id": 2, "method": "x"}, named)
    assert "still waits" in await again.refusal()
    process.say(method="notifications/progress", params={"progressToken": "t1"})
    process.say(id=1, method="elicitation/create")
    assert (await calls[0].next())["method"] == "notifications/progress"
    assert (await calls[1].next())["method"] == "elicitation/create"
    await bridge.send({"id": 1, "result": {"action": "accept"}}, named)
    assert (await process.heard())["result"] == {"action": "accept"}
    await bridge.send({"method": "notifications/cancelled", "params": {"requestId": 2}}, named)
    assert await calls[1].next() is None
    process.say(id=1, result="cut \ud83d")
    assert (await calls[0].next())["result"] == "cut \ud83d"


async def test_a_death_is_explained_now_and_later(bridge, monkeypatch):
    process, named = await bridge.begin()
    monkeypatch.setattr(http_server, "KEEP_ALIVE", 0.01)
    call = await bridge.send({"id": 1, "method": "x"}, named)
    assert await call.next() == b":"
    process.output.put_nowait(None)
    while (answer := await call.next()) == b":":
        pass
    monkeypatch.undo()
    assert answer["id"] == 1 and "zone tool exited 1" in answer["error"]["message"]
    later = await bridge.send({"id": 2, "method": "x"}, named)
    assert (await later.refusal()).startswith("404 the MCP server in the zone tool exited 1")
    assert bridge.deaths == ["exited 1"]


async def test_processes_do_not_pile_up(bridge, monkeypatch):
    monkeypatch.setattr(session, "LEFT_AFTER", 0)
    monkeypatch.setattr(endpoint, "PROCESS_LIMIT", 2)
    (oldest, first), (idle, _) = await bridge.begin(), await bridge.begin()
    await (listener := await bridge.send(headers=first, verb="GET")).next()
    _, third = await bridge.begin()
    assert idle.stopped.is_set() and not oldest.stopped.is_set()
    await (await bridge.send(headers=third, verb="GET")).next()
    refused = await bridge.send({"id": 0, "method": "initialize"})
    assert await refused.refusal() == "503 the zone tool serves at most 2 sessions at once"
    listener.writer.close()
    await oldest.stopped.wait()
    assert not bridge.deaths


async def test_stateless_clients_may_use_the_same_id(bridge):
    first = await bridge.alone("x", {"_meta": {"progressToken": 1}})
    process = await bridge.started.get()
    one = await process.heard()
    second = await bridge.alone("x", {"_meta": {"progressToken": 1}})
    two = await process.heard()
    third = await bridge.alone("subscriptions/listen")
    three = await process.heard()
    process.say(method="progress", params=two["params"]["_meta"])
    process.say(method="changed", params={"_meta": {SUBSCRIPTION: three["id"]}})
    process.say(id=two["id"], result="two")
    process.say(id=one["id"], error={"code": -32601})
    assert (await second.next())["params"] == {"progressToken": 1}
    assert await second.next() == {"jsonrpc": "2.0", "id": 1, "result": "two"}
    assert ((await first.next())["id"], first.status) == (1, 404)
    assert (await third.next())["params"] == {"_meta": {SUBSCRIPTION: 1}}
    third.writer.close()
    assert (await process.heard())["params"] == {"requestId": three["id"]}
    await bridge.alone("x", zone="other")
    assert await bridge.started.get() is not process


async def test_a_discovery_that_is_given_up_leaves_no_process(bridge):
    probe = await bridge.alone("server/discover")
    process = await bridge.started.get()
    probe.writer.close()
    await process.stopped.wait()
    assert not bridge.deaths


@pytest.mark.parametrize("how", ["refuses", "exits", "ignores"])
async def test_an_older_server_sends_the_client_to_initialize(bridge, how, monkeypatch):
    monkeypatch.setattr(stateless, "DISCOVERY_PATIENCE", 0 if how == "ignores" else 60)
    probe = await bridge.alone("server/discover")
    process = await bridge.started.get()
    if how == "refuses":
        process.say(id=(await process.heard())["id"], error={"code": -32601, "message": "what?"})
    elif how == "exits":
        process.output.put_nowait(None)
    assert (await probe.refusal()).startswith("400")
    assert process.stopped.is_set() and not bridge.deaths


async def test_bad_requests_start_nothing(bridge, monkeypatch):
    call = {"id": 1, "method": "tools/call"}
    monkeypatch.setattr(framing, "MESSAGE_LIMIT", 1 << 20)
    for expected, options in (
        ("404 this zone's MCP server is at http://tool/mcp", {"path": "/sse"}),
        ("405 http://tool/mcp speaks Streamable HTTP", {"verb": "GET"}),
        ("415", {"body": call, "headers": {"Content-Type": "text/plain"}}),
        ("400 a message needs the Mcp-Session-Id", {"body": call}),
        ("400 a message needs", {"body": call, "headers": {"Mcp-Method": "ping"}}),
        ("400 the body must be", {"body": b"[%s]" % json.dumps(call).encode()}),
        ("400 the body must be", {"body": {"id": [], "method": "initialize"}}),
        ("400 the body must be", {"body": b"[" * 100_000}),
        ("400 the body must be", {"body": b"\xff"}),
        ("413 a message is over 1 MB", {"body": b" " * (2 << 20)}),
    ):
        assert (await (await bridge.send(**options)).refusal()).startswith(expected)
    assert bridge.started.empty()
