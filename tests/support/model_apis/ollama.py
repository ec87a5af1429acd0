"""Writes replies of Ollama's own API. Tool calls have no ids, and no write to a cache is told."""

from .reply import as_reply, pieces


def _whole(reply, **said):
    return {
        "model": reply.model,
        "created_at": "2027-01-01T00:00:00Z",
        **said,
        "done": True,
        "done_reason": "stop",
        "prompt_eval_count": reply.usage.input,
        "prompt_eval_cached_count": reply.usage.cache_read,
        "eval_count": reply.usage.output,
        **reply.usage.extra,
    }


def chat(scripted):
    reply = as_reply(scripted)
    calls = [{"function": {"name": name, "arguments": input}} for name, input in reply.calls]
    more = {"thinking": reply.thinking, "tool_calls": calls}
    said = {"role": "assistant", "content": reply.text}
    return _whole(reply, message=said | {name: value for name, value in more.items() if value})


def chat_events(reply):
    said, empty = reply["message"], {"role": "assistant", "content": ""}
    deltas = [{name: p} for name in ("thinking", "content") for p in pieces(said.get(name, ""))]
    deltas += [{"tool_calls": [call]} for call in said.get("tool_calls", ())]
    yield from (_going_on(reply) | {"message": empty | delta} for delta in deltas)
    yield reply | {"message": empty}


def generate(scripted):
    reply = as_reply(scripted)
    return _whole(reply, response=reply.text, thinking=reply.thinking)


def generate_events(reply):
    for name in ("thinking", "response"):
        yield from (_going_on(reply) | {"response": "", name: p} for p in pieces(reply[name]))
    yield reply | {"response": "", "thinking": ""}


def _going_on(reply):
    return {"model": reply["model"], "created_at": reply["created_at"], "done": False}
