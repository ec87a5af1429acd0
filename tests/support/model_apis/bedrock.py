"""Writes replies of Amazon Bedrock's Converse API, and the frames of AWS's event streams."""

import base64
import json
import struct
import zlib

from .reply import SIGNATURE, as_reply, pieces, serial


def converse(scripted):
    reply = as_reply(scripted)
    thinking = {"reasoningText": {"text": reply.thinking, "signature": SIGNATURE}}
    blocks = [{"reasoningContent": thinking}] * bool(reply.thinking)
    blocks += [{"text": reply.text}] * bool(reply.text)
    blocks += [
        {"toolUse": {"toolUseId": f"tooluse_{next(serial)}", "name": name, "input": input}}
        for name, input in reply.calls
    ]
    usage = reply.usage
    return {
        "output": {"message": {"role": "assistant", "content": blocks}},
        "stopReason": "tool_use" if reply.calls else "end_turn",
        "usage": {
            "inputTokens": usage.uncached,
            "outputTokens": usage.output,
            "totalTokens": usage.input + usage.output,
            "cacheReadInputTokens": usage.cache_read,
            "cacheWriteInputTokens": usage.cache_write,
            **usage.extra,
        },
        "metrics": {"latencyMs": 1},
    }


def converse_events(reply):
    """Yields each event as the SDKs give it: its payload under its type."""
    yield {"messageStart": {"role": "assistant"}}
    for index, block in enumerate(reply["output"]["message"]["content"]):
        place = {"contentBlockIndex": index}
        if call := block.get("toolUse"):
            start = {"toolUse": {"toolUseId": call["toolUseId"], "name": call["name"]}}
            yield {"contentBlockStart": {"start": start, **place}}
            deltas = [{"toolUse": {"input": p}} for p in ["", *pieces(json.dumps(call["input"]))]]
        elif thinking := block.get("reasoningContent", {}).get("reasoningText"):
            parts = [*({"text": p} for p in pieces(thinking["text"])), {"signature": SIGNATURE}]
            deltas = [{"reasoningContent": part} for part in parts]
        else:
            deltas = [{"text": piece} for piece in pieces(block["text"])]
        yield from ({"contentBlockDelta": {"delta": delta, **place}} for delta in deltas)
        yield {"contentBlockStop": place}
    yield {"messageStop": {"stopReason": reply["stopReason"]}}
    yield {"metadata": {"usage": reply["usage"], "metrics": reply["metrics"]}}


def chunk(event):
    """Wraps an event of the model's own API, as InvokeModelWithResponseStream does."""
    return {"chunk": {"bytes": base64.b64encode(json.dumps(event).encode()).decode()}}


def frame(event):
    ((name, payload),) = event.items()
    kind = "exception" if name.endswith("Exception") else "event"
    fields = {f":{kind}-type": name, ":content-type": "application/json", ":message-type": kind}
    headers = b"".join(
        bytes([len(key)]) + key.encode() + struct.pack("!BH", 7, len(value)) + value.encode()
        for key, value in fields.items()
    )
    body = json.dumps(payload | {"p": "abcdefgh"}, ensure_ascii=False).encode()
    data = struct.pack("!II", 16 + len(headers) + len(body), len(headers))
    data += struct.pack("!I", zlib.crc32(data)) + headers + body
    return data + struct.pack("!I", zlib.crc32(data))
