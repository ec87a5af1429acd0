"""The CPU time that decoding model calls takes."""

import time
from collections.abc import Callable

import orjson

from crenel.engine.llm.anthropic import AnthropicMessages
from crenel.engine.llm.bodies import BodyDecoder
from crenel.engine.llm.framing import Budget
from crenel.engine.llm.routes import api_at
from support.model_apis import bedrock, gemini, ollama
from support.model_server import Reply, json_line, sse

from . import report

READ_SIZE = 65536


def seconds_each(work: Callable[[], object], times: int) -> float:
    start = time.process_time()
    for _ in range(times):
        work()
    return (time.process_time() - start) / times


def request() -> float:
    result = {"type": "tool_result", "tool_use_id": "a", "content": "line of code, here\n" * 100}
    data = orjson.dumps({"model": "m", "messages": [{"role": "user", "content": [result]}] * 500})

    def decode() -> None:
        body = BodyDecoder(Budget(), b"")
        for start in range(0, len(data), READ_SIZE):
            list(body.feed(data[start : start + READ_SIZE]))
        body.end()

    return seconds_each(decode, 100)


def event() -> float:
    body, api = BodyDecoder(Budget(), b""), AnthropicMessages()
    block = {"type": "tool_use", "id": "a", "name": "Write", "input": {}}
    list(api.read({"type": "content_block_start", "index": 0, "content_block": block}))
    delta = {"type": "input_json_delta", "partial_json": 'x = \\"1\\"\\n'}
    message = orjson.dumps({"type": "content_block_delta", "index": 0, "delta": delta})
    data = b"event: content_block_delta\ndata: %s\n\n" % message
    return seconds_each(lambda: [list(api.read(each)) for each in body.feed(data)], 50_000)


def token(path: str, data: bytes) -> float:
    """Returns the time for one event of text, as the API at `path` frames it."""
    decoder = api_at("POST", path)
    assert decoder
    body, api = BodyDecoder(Budget(), b"", many=True), decoder()
    return seconds_each(lambda: [list(api.read(each)) for each in body.feed(data)], 20_000)


def tokens() -> dict[str, float]:
    said = Reply(text="token")
    generated = next(gemini.generation_events(gemini.generation(said)))
    *_, delta, _, _, _ = bedrock.converse_events(bedrock.converse(said))
    line = next(ollama.chat_events(ollama.chat(said)))
    return {
        "one of Gemini's": token(":streamGenerateContent", sse(generated)) * 1e6,
        "Bedrock's": token("/model/m/converse-stream", bedrock.frame(delta)) * 1e6,
        "Ollama's": token("/api/chat", json_line(line)) * 1e6,
    }


def models(_: object) -> None:
    """CPU time to decode model calls"""
    report.figures("ms", {"a request of 1 MB": request() * 1e3})
    other = seconds_each(lambda: api_at("GET", "/a"), 10**6)
    report.figures("µs", {"a streamed event": event() * 1e6, **tokens()})
    report.figures("µs", {"passing over the rest": other * 1e6})
