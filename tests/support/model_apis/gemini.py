"""Writes replies of the Gemini API. Tool calls have no ids, and no write to a cache is told."""

from .reply import SIGNATURE, as_reply, pieces, serial


def generation(scripted):
    reply = as_reply(scripted)
    parts = [{"text": reply.thinking, "thought": True}] * bool(reply.thinking)
    parts += [{"text": reply.text}] * bool(reply.text)
    calls = [{"functionCall": {"name": name, "args": input}} for name, input in reply.calls]
    if calls:
        calls[0]["thoughtSignature"] = SIGNATURE
    usage = reply.usage
    counts = {
        "promptTokenCount": usage.input,
        "cachedContentTokenCount": usage.cache_read,
        "candidatesTokenCount": usage.output - usage.reasoning,
        "thoughtsTokenCount": usage.reasoning,
        "totalTokenCount": usage.input + usage.output,
    }
    content = {"role": "model", "parts": parts + calls}
    return {
        "candidates": [{"content": content, "finishReason": "STOP", "index": 0}],
        "usageMetadata": {name: count for name, count in counts.items() if count} | usage.extra,
        "modelVersion": reply.model,
        "responseId": f"gen-{next(serial)}",
    }


def generation_events(reply):
    def chunk(part, **ending):
        return reply | {"candidates": [{"content": {"role": "model", "parts": [part]}, **ending}]}

    (candidate,) = reply["candidates"]
    so_far = {"usageMetadata": {"promptTokenCount": reply["usageMetadata"].get("promptTokenCount")}}
    for part in candidate["content"]["parts"]:
        split = [part | {"text": piece} for piece in pieces(part.get("text", ""))]
        yield from (chunk(each) | so_far for each in split or [part])
    yield chunk({"text": ""}, finishReason=candidate["finishReason"])
