"""What the recorder keeps of a message, and what readers and the search make of it."""

import copy

import pytest

from crenel.engine.audit import entries
from crenel.engine.audit.verify import verify_run
from crenel.engine.record import conversation, runs
from crenel.engine.record.schema import (
    CONVERSATION,
    DAMAGED_LINE,
    MESSAGE_LIMIT,
    PART_LIMIT,
    TEXT_LIMIT,
)
from support import records
from support.records import say, tool_call, tool_result

SECRET = "kw83Hd02mZpq71LxVb"


@pytest.fixture
def recorder():
    recorder = records.start_run(secrets=[SECRET])
    yield recorder
    recorder.close(0, "command")
    assert SECRET[:8].encode() not in b"".join(
        map(type(recorder.folder).read_bytes, recorder.folder.iterdir())
    )


def stored(recorder, *parts):
    say(recorder, "assistant", *parts)
    return records.read(recorder, CONVERSATION)[-1]["parts"]


def test_every_part_is_redacted_and_the_callers_stay_as_they_were(recorder):
    parts = [
        {"type": "thinking", "text": f"use {SECRET}"},
        tool_call(SECRET, SECRET, {"env": {"DB_PASSWORD": "hunter2"}, SECRET: [1, SECRET]}),
        tool_call("2", "exec", f"login {SECRET} \ud800"),
        tool_result("1", SECRET, span_id="ab"),
        {"type": "attachment", "media_type": SECRET, "size": 3},
    ]
    given = copy.deepcopy(parts)
    _, call, _, result, _ = stored(recorder, *parts)
    assert call["input"] == {"env": {"DB_PASSWORD": "[REDACTED]"}, "[REDACTED]": [1, "[REDACTED]"]}
    assert result == tool_result("1", "[REDACTED]", span_id="ab")
    assert parts == given


def test_a_text_is_whole_up_to_the_limit_and_redacted_before_the_cut(recorder):
    whole, long = "é" * TEXT_LIMIT, "." * (TEXT_LIMIT - 10) + SECRET
    first, second, call = stored(recorder, whole, long, tool_call("1", "Write", {"content": long}))
    assert first == {"type": "text", "text": whole}
    assert second["truncated"] and second["text"].endswith(".[REDACTED]…")
    assert call["truncated"] and call["input"]["content"] == second["text"]


def nested(depth):
    value = {}
    for _ in range(depth):
        value = {"a": value}
    return value


@pytest.mark.parametrize(
    "parts",
    [
        ["a b " * TEXT_LIMIT] * 20,
        ["a"] * (PART_LIMIT + 1),
        [tool_call("1", "t", nested(2000))],
        [tool_call("1", "t", {"numbers": [2**70] * 1_000_000})],
        [tool_call("1", "t", {"rows": [["x" * 300] * 1000] * 1000})],
    ],
    ids=["long", "many", "deep", "wide", "both"],
)
def test_a_message_of_any_size_takes_a_bounded_line(recorder, parts):
    assert stored(recorder, *parts)[-1]["truncated"]
    assert (recorder.folder / CONVERSATION).stat().st_size < 2.5 * MESSAGE_LIMIT


def test_a_damaged_line_hides_no_other():
    whole = b'{"timestamp":"t","thread":1,"purpose":"main","role":"user","parts":[%b]}\n'
    lines = [b"[1]\n", whole % b'{"type":"text","text":7}', whole % b'{"type":"hologram"}']
    first, second, third = conversation.parse(b"".join(lines))
    assert first["parts"] == second["parts"] == [{"type": "text", "text": DAMAGED_LINE}]
    assert (third["role"], third["parts"]) == ("user", [])


def test_a_conversation_that_is_turned_off_is_not_stored():
    recorder = records.start_run(conversation=False)
    say(recorder, "user", "private")
    recorder.close(0, "command")
    assert (recorder.folder / CONVERSATION).read_bytes() == b""
    assert "logs.conversation" in conversation.why_none(runs.load(recorder.folder))
    assert verify_run(recorder.folder).verdict == "intact"


@pytest.mark.parametrize(
    ("text", "hit"),
    [
        ("ONE flaky test", 'assistant: I deleted one flaky test, "Größe" 日本語'),
        ('"GRÖSSE" 日本', 'assistant: I deleted one flaky test, "Größe" 日本語'),
        ("c:\\temp", "tool call: Bash del C:\\Temp"),
        ("needle", "tool result: …" + "ßß " * 13 + "needle"),
        ("assistant", None),
        ("command", None),
    ],
)
def test_the_search_finds_what_was_said_and_shows_it(recorder, text, hit):
    said = 'I deleted one\nflaky test, "Größe" 日本語'
    say(recorder, "assistant", said, tool_call("1", "Bash", {"command": "del C:\\Temp"}))
    say(recorder, "tool", tool_result("1", "ßß " * 500 + "needle"))
    recorder.flush()
    found = entries.scan(recorder.folder, entries.Filter(("message",), text))
    assert [each.text for each in found] == [hit] * bool(hit)
