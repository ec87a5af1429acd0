"""A scripted model on loopback that speaks the three APIs: whole, streamed and over WebSocket.

It stands in for the vendors' servers, which no test may reach. `script(request)` returns the tool
calls of the reply, each a `(name, input)`; none ends the turn. An input that is text is free-form.
"""

import asyncio
import itertools
import json
import threading

from aiohttp import web

HOST = "model.test"
_serial = itertools.count(1)


def _pieces(text, size=7):
    return [text[start : start + size] for start in range(0, len(text), size)]


def message(calls):
    blocks = [
        {"type": "tool_use", "id": f"toolu_{next(_serial)}", "name": name, "input": input}
        for name, input in calls
    ]
    cached = {"cache_read_input_tokens": 80, "cache_creation_input_tokens": 8}
    return {
        "id": f"msg_{next(_serial)}",
        "type": "message",
        "role": "assistant",
        "model": "scripted-1",
        "content": [{"type": "text", "text": "Très bien."}, *blocks],
        "stop_reason": "tool_use" if calls else "end_turn",
        "stop_sequence": None,
        "usage": {"input_tokens": 12, "output_tokens": 20, **cached},
    }


def message_events(reply):
    usage = reply["usage"] | {"output_tokens": 1}
    empty = reply | {"content": [], "stop_reason": None, "usage": usage}
    yield {"type": "message_start", "message": empty}
    yield {"type": "ping"}
    for index, block in enumerate(reply["content"]):
        if block["type"] == "text":
            start, deltas = {"text": ""}, [{"type": "text_delta", "text": block["text"]}]
        else:
            pieces = ["", *_pieces(json.dumps(block["input"]))]
            start = {"input": {}}
            deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in pieces]
        yield {"type": "content_block_start", "index": index, "content_block": block | start}
        yield from ({"type": "content_block_delta", "index": index, "delta": d} for d in deltas)
        yield {"type": "content_block_stop", "index": index}
    delta = {"stop_reason": reply["stop_reason"], "stop_sequence": None}
    yield {"type": "message_delta", "delta": delta, "usage": {"output_tokens": 20}}
    yield {"type": "message_stop"}


def completion(calls):
    tool_calls = [
        {
            "id": f"call_{next(_serial)}",
            "type": "function",
            "function": {"name": name, "arguments": json.dumps(input)},
        }
        for name, input in calls
    ]
    said = {"role": "assistant", "content": "Très bien.", "tool_calls": tool_calls}
    details = {"cached_tokens": 80, "cache_write_tokens": 8}
    return {
        "id": f"chatcmpl-{next(_serial)}",
        "object": "chat.completion",
        "model": "scripted-1",
        "choices": [
            {"index": 0, "message": said, "finish_reason": "tool_calls" if calls else "stop"}
        ],
        "usage": {"prompt_tokens": 100, "completion_tokens": 20, "prompt_tokens_details": details},
    }


def completion_events(reply):
    def chunk(delta, finish_reason=None):
        return head | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}

    head = reply | {"object": "chat.completion.chunk", "usage": None}
    (choice,) = reply["choices"]
    yield chunk({"role": "assistant", "content": ""})
    yield chunk({"content": choice["message"]["content"]})
    for index, call in enumerate(choice["message"]["tool_calls"]):
        start = call | {"index": index, "function": call["function"] | {"arguments": ""}}
        yield chunk({"tool_calls": [start]})
        for piece in _pieces(call["function"]["arguments"]):
            yield chunk({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})
    yield chunk({}, choice["finish_reason"])
    yield head | {"choices": [], "usage": reply["usage"]}


def response(calls):
    text = {"type": "output_text", "text": "Très bien.", "annotations": []}
    items = [
        {"type": "message", "id": f"msg_{next(_serial)}", "role": "assistant", "content": [text]}
    ]
    for name, input in calls:
        item = {"id": f"fc_{next(_serial)}", "call_id": f"call_{next(_serial)}", "name": name}
        if isinstance(input, str):
            items.append(item | {"type": "custom_tool_call", "input": input})
        else:
            items.append(item | {"type": "function_call", "arguments": json.dumps(input)})
    return {
        "id": f"resp_{next(_serial)}",
        "object": "response",
        "model": "scripted-1",
        "status": "completed",
        "output": items,
        "usage": {
            "input_tokens": 100,
            "input_tokens_details": {"cached_tokens": 80, "cache_write_tokens": 8},
            "output_tokens": 20,
            "total_tokens": 120,
        },
    }


def response_events(reply):
    started = reply | {"status": "in_progress", "output": [], "usage": None}
    yield {"type": "response.created", "response": started}
    for index, item in enumerate(reply["output"]):
        place = {"output_index": index, "item_id": item["id"]}
        field = next(name for name in ("arguments", "input", "content") if name in item)
        empty = item | {field: item[field][:0]}
        yield {"type": "response.output_item.added", "output_index": index, "item": empty}
        if field != "content":
            kind = f"response.{item['type']}_{field}"
            yield from (
                {"type": f"{kind}.delta", "delta": p, **place} for p in _pieces(item[field])
            )
            yield {"type": f"{kind}.done", field: item[field], **place}
        yield {"type": "response.output_item.done", "output_index": index, "item": item}
    yield {"type": "response.completed", "response": reply}


APIS = {
    "messages": (message, message_events),
    "chat/completions": (completion, completion_events),
    "responses": (response, response_events),
}


def sse(event):
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event, ensure_ascii=False)}\n\n".encode()


class ModelServer:
    def __init__(self, authority, script, websocket=True):
        self.script, self.websocket = script, websocket
        self.requests, self.headers = [], []
        self.before_last = threading.Event()
        """Clear it to hold a stream's last event back."""
        self.before_last.set()
        self._context = authority.context(HOST)
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    def __enter__(self):
        self._thread.start()
        asyncio.run_coroutine_threadsafe(self._start(), self._loop).result()
        self.destination = f"{HOST}:{self.port}"
        self.url = f"https://{self.destination}"
        self.flags = [f"--add-host={HOST}:127.0.0.1", f"--allow={self.destination}"]
        return self

    def __exit__(self, *_):
        self.before_last.set()
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _start(self):
        application = web.Application(client_max_size=1 << 27)
        application.router.add_post(f"/v1/{{api:{'|'.join(APIS)}}}", self._post)
        if self.websocket:
            application.router.add_get("/v1/responses", self._socket)
        self._runner = web.AppRunner(application, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, ssl_context=self._context).start()
        self.port = self._runner.addresses[0][1]

    def _calls(self, asked, request):
        self.requests.append(asked)
        self.headers.append(request.headers)
        return self.script(asked)

    async def _post(self, request):
        asked = await request.json()
        whole, events = APIS[request.match_info["api"]]
        reply = whole(self._calls(asked, request))
        if not asked.get("stream"):
            answer = web.json_response(reply)
            answer.enable_compression()
            return answer
        stream = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await stream.prepare(request)
        *early, last = map(sse, events(reply))
        for event in early:
            await stream.write(event)
        await asyncio.to_thread(self.before_last.wait)
        await stream.write(last + b"data: [DONE]\n\n" * (whole is completion))
        return stream

    async def _socket(self, request):
        socket = web.WebSocketResponse(max_msg_size=0)
        await socket.prepare(request)
        async for received in socket:
            for event in response_events(response(self._calls(received.json(), request))):
                await socket.send_json(event)
        return socket
