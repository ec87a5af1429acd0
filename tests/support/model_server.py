"""A scripted model on loopback that speaks every decoded API: whole, streamed and over WebSocket.

It stands in for the vendors' servers, which no test may reach. `script(request)` returns a `Reply`,
or only its tool calls, or an aiohttp response to send as it is.
"""

import asyncio
import json
import threading
from dataclasses import replace

from aiohttp import web

from .model_apis import bedrock, gemini, ollama
from .model_apis.anthropic import message, message_events
from .model_apis.openai import (
    compaction,
    completion,
    completion_events,
    response,
    response_events,
)
from .model_apis.reply import Reply, Usage, as_reply

__all__ = ["APIS", "HOST", "ModelServer", "Reply", "Usage", "message", "message_events", "sse"]

HOST = "model.test"

# By the end of its path, how each API writes a whole reply, and the events for it.
APIS = {
    "messages": (message, message_events),
    "chat/completions": (completion, completion_events),
    "responses": (response, response_events),
}
_OLLAMA = {
    "chat": (ollama.chat, ollama.chat_events),
    "generate": (ollama.generate, ollama.generate_events),
}


def sse(event):
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event, ensure_ascii=False)}\n\n".encode()


def json_line(event):
    return json.dumps(event, ensure_ascii=False).encode() + b"\n"


def json_array(events):
    """Returns the pieces of one indented array, as Google streams it without `alt=sse`."""
    texts = [json.dumps(event, indent=2, ensure_ascii=False).encode() for event in events]
    *early, last = (b"%b%b\n" % (b",\r\n" if n else b"[", text) for n, text in enumerate(texts))
    return [*early, last + b"]"]


class _Answered(Exception):
    """Carries a response that the script made itself."""


@web.middleware
async def _as_scripted(request, handler):
    try:
        return await handler(request)
    except _Answered as answered:
        return answered.args[0]


class ModelServer:
    def __init__(self, authority, script, websocket=True, *, hosts=(HOST,), port=0, pages=None):
        """With None for `authority` it speaks plain HTTP. `url` names the first of `hosts`.

        `pages` holds JSON documents to serve besides, by path.
        """
        self._pages = pages or {}
        self.script, self.websocket, self.hosts, self.port = script, websocket, hosts, port
        self.requests, self.headers, self.paths = [], [], []
        self.before_last = threading.Event()
        """Clear it to hold a stream's last event back."""
        self.before_last.set()
        self._context = authority and authority.context(*hosts)
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    def __enter__(self):
        self._thread.start()
        asyncio.run_coroutine_threadsafe(self._start(), self._loop).result()
        self.destination = f"{self.hosts[0]}:{self.port}"
        self.url = f"{'https' if self._context else 'http'}://{self.destination}"
        self.flags = [f"--add-host={host}:127.0.0.1" for host in self.hosts]
        self.flags.append(f"--allow={self.destination}")
        return self

    def __exit__(self, *_):
        self.before_last.set()
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _start(self):
        application = web.Application(client_max_size=1 << 27, middlewares=[_as_scripted])
        post, google = application.router.add_post, "{action:generateContent|streamGenerateContent}"
        post(f"/{{base:(?:.+/)?}}{{api:{'|'.join(APIS)}}}", self._v1)
        post("/{base:(?:.+/)?}responses/compact", self._compact)
        post(f"/{{version:.+}}/models/{{model}}:{google}", self._gemini)
        post(f"/v1internal:{google}", self._gemini)
        post("/v1internal:loadCodeAssist", _account)
        post("/{counted:.+(?::countTokens|/count_tokens)}", self._count)
        post("/model/{model:.+}/{action:converse|invoke}{streamed:(?:-.*stream)?}", self._bedrock)
        post("/api/{api:chat|generate}", self._ollama)
        if self.websocket:
            application.router.add_get("/{base:(?:.+/)?}responses", self._socket)
        for path in self._pages:
            application.router.add_get(path, self._page)
        self._runner = web.AppRunner(application, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self.port, ssl_context=self._context).start()
        self.port = self._runner.addresses[0][1]

    def _reply(self, asked, request):
        self.requests.append(asked)
        self.headers.append(request.headers)
        self.paths.append(request.raw_path)
        if isinstance(scripted := self.script(asked), web.StreamResponse):
            raise _Answered(scripted)
        reply = as_reply(scripted)
        model = reply.model or request.match_info.get("model") or asked.get("model")
        return replace(reply, model=model)

    async def _v1(self, request):
        asked = await request.json()
        whole, events = APIS[request.match_info["api"]]
        reply = whole(self._reply(asked, request))
        if not asked.get("stream"):
            return _document(reply)
        pieces = [*map(sse, events(reply))]
        pieces[-1] += b"data: [DONE]\n\n" * (whole is completion)
        return await self._stream(request, "text/event-stream", pieces)

    async def _page(self, request):
        return _document(self._pages[request.path])

    async def _compact(self, request):
        return _document(compaction(self._reply(await request.json(), request)))

    async def _count(self, request):
        """Counts tokens for Gemini and Anthropic. The script is not asked."""
        count = len(await request.read()) // 4
        return _document({"totalTokens" if ":" in request.path else "input_tokens": count})

    async def _gemini(self, request):
        def wrapped(document):
            return document if "model" in request.match_info else {"response": document}

        reply = gemini.generation(self._reply(await request.json(), request))
        if request.match_info["action"] == "generateContent":
            return _document(wrapped(reply))
        events = map(wrapped, gemini.generation_events(reply))
        if request.query.get("alt") == "sse":
            return await self._stream(request, "text/event-stream", map(sse, events))
        return await self._stream(request, "application/json", json_array(events))

    async def _bedrock(self, request):
        scripted = self._reply(await request.json(), request)
        if request.match_info["action"] == "converse":
            events = bedrock.converse_events(reply := bedrock.converse(scripted))
        else:
            events = map(bedrock.chunk, message_events(reply := message(scripted)))
        if not request.match_info["streamed"]:
            return web.json_response(reply)
        frames = map(bedrock.frame, events)
        return await self._stream(request, "application/vnd.amazon.eventstream", frames)

    async def _ollama(self, request):
        asked = await request.json()
        whole, events = _OLLAMA[request.match_info["api"]]
        reply = whole(self._reply(asked, request))
        if asked.get("stream") is False:
            return web.json_response(reply)
        return await self._stream(request, "application/x-ndjson", map(json_line, events(reply)))

    async def _stream(self, request, content_type, pieces):
        # ccusage tells Claude Code's calls apart by the id, which Anthropic always sends.
        headers = {"Content-Type": content_type, "request-id": f"req_{len(self.requests)}"}
        stream = web.StreamResponse(headers=headers)
        await stream.prepare(request)
        *early, last = pieces
        for piece in early:
            await stream.write(piece)
        await asyncio.to_thread(self.before_last.wait)
        await stream.write(last)
        return stream

    async def _socket(self, request):
        socket = web.WebSocketResponse(max_msg_size=0)
        await socket.prepare(request)
        async for received in socket:
            asked = received.json()
            lane = {"stream_id": asked["stream_id"]} if "stream_id" in asked else {}
            for event in response_events(response(self._reply(asked, request))):
                await socket.send_json(event | lane)
        return socket


async def _account(_request):
    """Tells Gemini CLI that its Google login is ready for use."""
    tier = {"id": "standard-tier"}
    return _document({"currentTier": tier, "cloudaicompanionProject": "scripted"})


def _document(reply):
    answer = web.json_response(reply)
    answer.enable_compression()
    return answer
