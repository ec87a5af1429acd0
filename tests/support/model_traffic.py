"""Shows made-up model traffic to the real tap, observer and recorder, with no sockets between."""

import asyncio
import copy
import json

import pytest
from wsproto.frame_protocol import Opcode

from crenel.engine.llm.observer import ModelObserver
from crenel.engine.llm.routes import api_at
from crenel.engine.llm.tap import LlmTap
from crenel.engine.util.websocket import frame
from support import records
from support.model_runs import final_spans, named
from support.model_server import Reply, message, message_events, sse


class Traffic:
    def __init__(self, **options):
        self.recorder = records.start_run(**options)
        self.models = ModelObserver(self.recorder)

    def tap(self, method, path, outer_calls=(), **fields):
        exchange = records.exchange("model.test", path, method=method, **fields)
        tap = LlmTap(self.models, api_at(method, path), exchange, b"", outer_calls, lambda _: None)
        tap.forwarded()
        return tap

    async def ask(self, path, request, **options):
        """Sends a request, and returns what `answer` needs."""
        tap = self.tap("POST", path, **options)
        tap.sent(json.dumps(request).encode())
        tap.sent_all()
        await asyncio.sleep(0)
        return tap

    async def answer(self, tap, *replies, status=200):
        """Gives one whole reply, or several events."""
        tap.responded(status, b"")
        whole = len(replies) == 1
        tap.received(json.dumps(replies[0]).encode() if whole else b"".join(map(sse, replies)))
        tap.close()
        await asyncio.sleep(0)

    async def post(self, path, request, *replies, status=200, **options):
        await self.answer(await self.ask(path, request, **options), *replies, status=status)

    async def websocket(self):
        tap = self.tap("GET", "/v1/responses")
        tap.responded(101, b"")
        return WebSocket(tap)

    def spans(self, name):
        return named(final_spans(records.read(self.recorder, "traces.jsonl")), name)

    def calls(self):
        """The attributes of the model calls, in the order of their starts."""
        return [span["attributes"] for span in self.spans("model/call")]

    def lines(self):
        self.models.conversation.close()
        return records.read(self.recorder, "conversation.jsonl")

    def said(self):
        """What a person would read: for each part its thread, role and text, or its tool's name."""
        return [
            (line["thread"], line["role"], part.get("text", part.get("name")))
            for line in self.lines()
            for part in line["parts"]
            if line["role"] != "system" and part["type"] != "context"
        ]

    def purposes(self):
        return [(call.get("thread"), call["purpose"]) for call in self.calls()]

    def faults(self):
        events = records.read(self.recorder, "events.jsonl")
        return [event["data"] for event in events if event["event"] == "diag.model_undecoded"]


class WebSocket:
    def __init__(self, tap):
        self._tap = tap

    async def send(self, event):
        self._tap.sent(frame(Opcode.TEXT, json.dumps(event).encode(), masked=True))
        await asyncio.sleep(0)

    async def receive(self, *events):
        for event in events:
            self._tap.received(frame(Opcode.TEXT, json.dumps(event).encode(), masked=False))
        await asyncio.sleep(0)


def user(*blocks):
    return {"role": "user", "content": [text(b) if isinstance(b, str) else b for b in blocks]}


def text(words):
    return {"type": "text", "text": words}


def result(call, content):
    return {"type": "tool_result", "tool_use_id": call["id"], "content": content}


class Chat:
    """Keeps a history as a client of the Messages API does. `fields` go into each request."""

    def __init__(self, traffic, history=(), outer_calls=(), **fields):
        self.traffic, self.history, self.outer_calls = traffic, list(history), outer_calls
        self.fields = {"model": "m", "system": "Be brief.", "tools": [{"name": "Bash"}]} | fields

    @property
    def request(self):
        return self.fields | {"messages": self.history}

    async def say(self, *blocks, reply="Done.", calls=(), thinking=""):
        """Sends the history and a user's turn. Returns the reply's tool calls."""
        self.history += [user(*blocks)] if blocks else []
        whole = message(Reply(calls, reply, thinking))
        events, path = message_events(whole), "/v1/messages"
        await self.traffic.post(path, self.request, *events, outer_calls=self.outer_calls)
        self.history.append({"role": "assistant", "content": whole["content"]})
        return [block for block in whole["content"] if block["type"] == "tool_use"]

    async def fail(self, *blocks):
        self.history += [user(*blocks)] if blocks else []
        error = {"type": "error", "error": {"type": "overloaded_error", "message": "Try later"}}
        await self.traffic.post("/v1/messages", self.request, error, status=529)

    def fork(self, **fields):
        return Chat(self.traffic, copy.deepcopy(self.history), **self.fields | fields)


@pytest.fixture
def traffic():
    traffic = Traffic()
    yield traffic
    faults = traffic.faults()
    traffic.recorder.close(0, "command")
    assert not faults
