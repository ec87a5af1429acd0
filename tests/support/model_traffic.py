"""Shows made-up model traffic to the real tap, observer and recorder, with no sockets between."""

import asyncio
import json

import pytest
from wsproto.frame_protocol import Opcode

from crenel.engine.llm.observer import ModelObserver
from crenel.engine.llm.routes import api_at
from crenel.engine.llm.tap import LlmTap
from crenel.engine.util.websocket import frame
from support import records
from support.model_runs import final_spans, named
from support.model_server import sse


class Traffic:
    def __init__(self, **options):
        self.recorder = records.start_run(**options)
        self.models = ModelObserver(self.recorder)

    def _tap(self, method, path, outer_calls=(), **fields):
        exchange = records.exchange("model.test", path, method=method, **fields)
        tap = LlmTap(self.models, api_at(method, path), exchange, b"", outer_calls, lambda _: None)
        tap.forwarded()
        return tap

    async def ask(self, path, request, **options):
        """Sends a request, and returns what `answer` needs."""
        tap = self._tap("POST", path, **options)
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
        tap = self._tap("GET", "/v1/responses")
        tap.responded(101, b"")
        return WebSocket(tap)

    def spans(self, name):
        return named(final_spans(records.read(self.recorder, "traces.jsonl")), name)

    def calls(self):
        """The attributes of the model calls, in the order of their starts."""
        return [span["attributes"] for span in self.spans("model/call")]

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


@pytest.fixture
def traffic():
    traffic = Traffic()
    yield traffic
    faults = traffic.faults()
    traffic.recorder.close(0, "command")
    assert not faults
