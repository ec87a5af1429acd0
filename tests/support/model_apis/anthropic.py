"""Writes replies of Anthropic's Messages API."""

import json

from .reply import SIGNATURE, as_reply, pieces, serial


def message(scripted):
    reply = as_reply(scripted)
    thinking = {"type": "thinking", "thinking": reply.thinking, "signature": SIGNATURE}
    blocks = [thinking] * bool(reply.thinking)
    blocks += [{"type": "text", "text": reply.text}] * bool(reply.text)
    blocks += [
        {"type": "tool_use", "id": f"toolu_{next(serial)}", "name": name, "input": input}
        for name, input in reply.calls
    ]
    usage = reply.usage
    return {
        "id": f"msg_{next(serial)}",
        "type": "message",
        "role": "assistant",
        "model": reply.model,
        "content": blocks,
        "stop_reason": "tool_use" if reply.calls else "end_turn",
        "stop_sequence": None,
        "usage": {
            "input_tokens": usage.uncached,
            "output_tokens": usage.output,
            "cache_read_input_tokens": usage.cache_read,
            "cache_creation_input_tokens": usage.cache_write,
            **usage.extra,
        },
    }


def message_events(reply):
    usage = dict(reply["usage"])
    late = {name: usage.pop(name) for name in ("output_tokens", "iterations") if name in usage}
    empty = reply | {"content": [], "stop_reason": None, "usage": usage | {"output_tokens": 1}}
    yield {"type": "message_start", "message": empty}
    yield {"type": "ping"}
    for index, block in enumerate(reply["content"]):
        start, deltas = _streamed(block)
        yield {"type": "content_block_start", "index": index, "content_block": block | start}
        yield from ({"type": "content_block_delta", "index": index, "delta": d} for d in deltas)
        yield {"type": "content_block_stop", "index": index}
    delta = {"stop_reason": reply["stop_reason"], "stop_sequence": None}
    yield {"type": "message_delta", "delta": delta, "usage": late}
    yield {"type": "message_stop"}


def _streamed(block):
    """Returns what a block starts with in place of its content, and the deltas that follow."""
    if (kind := block["type"]) == "tool_use":
        texts = ["", *pieces(json.dumps(block["input"]))]
        return {"input": {}}, [{"type": "input_json_delta", "partial_json": t} for t in texts]
    deltas = [{"type": f"{kind}_delta", kind: piece} for piece in pieces(block[kind])]
    if kind == "text":
        return {"text": ""}, deltas
    signature = {"type": "signature_delta", "signature": block["signature"]}
    return {"thinking": "", "signature": ""}, [*deltas, signature]
