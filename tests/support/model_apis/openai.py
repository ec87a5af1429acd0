"""Writes replies of OpenAI's Chat Completions and Responses APIs."""

import json

from .reply import SIGNATURE, as_reply, pieces, serial


def _usage(usage, taken, given):
    cached = {"cached_tokens": usage.cache_read, "cache_write_tokens": usage.cache_write}
    counts = {taken: usage.input, f"{taken}_details": cached, given: usage.output}
    if usage.reasoning:
        counts[f"{given}_details"] = {"reasoning_tokens": usage.reasoning}
    return counts | {"total_tokens": usage.input + usage.output} | usage.extra


def completion(scripted):
    reply = as_reply(scripted)
    tool_calls = [
        {
            "id": f"call_{next(serial)}",
            "type": "function",
            "function": {"name": name, "arguments": json.dumps(input)},
        }
        for name, input in reply.calls
    ]
    said = {"role": "assistant", "content": reply.text or None, "tool_calls": tool_calls}
    if reply.thinking:
        said["reasoning_content"] = reply.thinking
    reason = "tool_calls" if reply.calls else "stop"
    return {
        "id": f"chatcmpl-{next(serial)}",
        "object": "chat.completion",
        "created": 1_800_000_000,
        "model": reply.model,
        "choices": [{"index": 0, "message": said, "finish_reason": reason}],
        "usage": _usage(reply.usage, "prompt_tokens", "completion_tokens"),
    }


def completion_events(reply):
    def chunk(delta, finish_reason=None):
        return head | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}

    head = reply | {"object": "chat.completion.chunk", "usage": None}
    (choice,) = reply["choices"]
    yield chunk({"role": "assistant", "content": ""})
    for name in ("reasoning_content", "content"):
        yield from (chunk({name: piece}) for piece in pieces(choice["message"].get(name) or ""))
    for index, call in enumerate(choice["message"]["tool_calls"]):
        start = call | {"index": index, "function": call["function"] | {"arguments": ""}}
        yield chunk({"tool_calls": [start]})
        for piece in pieces(call["function"]["arguments"]):
            yield chunk({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})
    yield chunk({}, choice["finish_reason"])
    yield head | {"choices": [], "usage": reply["usage"]}


def response(scripted):
    reply, items = as_reply(scripted), []
    if reply.thinking:
        summary = [{"type": "summary_text", "text": reply.thinking}]
        item = {"type": "reasoning", "id": f"rs_{next(serial)}", "encrypted_content": SIGNATURE}
        items.append(item | {"summary": summary})
    if reply.text:
        content = [{"type": "output_text", "text": reply.text, "annotations": []}]
        item = {"type": "message", "id": f"msg_{next(serial)}", "role": "assistant"}
        items.append(item | {"content": content})
    for name, input in reply.calls:
        item = {"id": f"fc_{next(serial)}", "call_id": f"call_{next(serial)}", "name": name}
        item["status"] = "completed"
        if isinstance(input, str):
            items.append(item | {"type": "custom_tool_call", "input": input})
        else:
            items.append(item | {"type": "function_call", "arguments": json.dumps(input)})
    return {
        "id": f"resp_{next(serial)}",
        "object": "response",
        "created_at": 1_800_000_000,
        "model": reply.model,
        "status": "completed",
        "output": items,
        "usage": _usage(reply.usage, "input_tokens", "output_tokens"),
    }


def compaction(scripted):
    """Returns the answer of `/responses/compact`, which names no model."""
    whole = response(scripted)
    item = {"type": "compaction", "id": f"cmp_{next(serial)}", "encrypted_content": SIGNATURE}
    kept = {name: whole[name] for name in ("id", "created_at", "usage")}
    return kept | {"object": "response.compaction", "output": [item]}


# By an item's member that holds parts: the names of their events, and of a part's index.
_PARTS = {
    "content": ("response.content_part", "response.output_text", "content_index"),
    "summary": (
        "response.reasoning_summary_part",
        "response.reasoning_summary_text",
        "summary_index",
    ),
}


def response_events(reply):
    started = reply | {"status": "in_progress", "output": [], "usage": None}
    yield {"type": "response.created", "response": started}
    for index, item in enumerate(reply["output"]):
        place = {"output_index": index, "item_id": item["id"]}
        field = next(name for name in ("arguments", "input", *_PARTS) if name in item)
        empty = item | {field: item[field][:0]}
        yield {"type": "response.output_item.added", "output_index": index, "item": empty}
        if field in _PARTS:
            (part,), (part_kind, kind, position) = item[field], _PARTS[field]
            place[position] = 0
            yield {"type": f"{part_kind}.added", "part": part | {"text": ""}, **place}
            yield from _deltas(kind, "text", part["text"], place)
            yield {"type": f"{part_kind}.done", "part": part, **place}
        else:
            yield from _deltas(f"response.{item['type']}_{field}", field, item[field], place)
        yield {"type": "response.output_item.done", "output_index": index, "item": item}
    yield {"type": "response.completed", "response": reply}


def _deltas(kind, field, text, place):
    yield from ({"type": f"{kind}.delta", "delta": piece, **place} for piece in pieces(text))
    yield {"type": f"{kind}.done", field: text, **place}
