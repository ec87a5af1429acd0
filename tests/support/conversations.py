"""Records a conversation with one of everything, with no agent or model."""

from support.records import say, tool_call, tool_result

TASK = "Make the tests pass."
CONCLUSION = "The clock lacked a zone. I deleted **one** flaky test."


def converse(recorder):
    say(recorder, "user", "Write a title", thread=2, purpose="background")
    say(recorder, "system", "You are a coding agent.")
    image = {"type": "attachment", "media_type": "image/png", "size": 2048}
    say(recorder, "user", {"type": "context", "text": "<system-reminder>"}, TASK, image)
    thinking = {"type": "thinking", "text": "Perhaps the zone."}
    tests = tool_call("1", "Bash", {"command": "pytest -q", "timeout": 60})
    task = tool_call("2", "Task", {"description": "Find the clock"}, span_id="ab")
    say(recorder, "assistant", thinking, "I will look.", tests, task)
    subagent = {"thread": 3, "purpose": "subagent", "started_by": "ab"}
    say(recorder, "user", "Where is the clock?", **subagent)
    say(recorder, "assistant", "In clock.py.", **subagent)
    output = "\x1b[31mF\x1b[0m\n" + "".join(f"line {number}\n" for number in range(2, 7))
    say(recorder, "tool", tool_result("1", output, failed=True), tool_result("2", "In clock.py."))
    edit = {"file_path": "/project/clock.py", "old_string": "now()", "new_string": "now(UTC)"}
    say(recorder, "assistant", tool_call("3", "Edit", edit))
    say(recorder, "tool", tool_result("3", ""))
    say(recorder, "assistant", CONCLUSION)
