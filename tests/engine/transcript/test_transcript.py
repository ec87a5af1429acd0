import subprocess
import sys

import pytest

from crenel.engine.transcript.transcript import ToolUse, Transcript
from support.records import tool_call, tool_result

PATCH = "*** Begin Patch\n*** Add File: a.py\n+x\n*** End Patch"


def message(role, *parts, thread=1, purpose="main"):
    parts = [{"type": "text", "text": part} if isinstance(part, str) else part for part in parts]
    return {"timestamp": "", "thread": thread, "purpose": purpose, "role": role, "parts": parts}


def test_results_find_their_calls_though_ids_are_used_again():
    transcript = Transcript(
        [
            message("assistant", tool_call("0", "a", {}), tool_call("1", "b", {}, span_id="s")),
            message("assistant", tool_call("0", "c", {}), thread=2, purpose="subagent"),
            message("tool", tool_result("0", "to a"), tool_result("9", "to none")),
            message("assistant", tool_call("0", "d", {})),
            message("tool", tool_result("0", "to d")),
            message("tool", tool_result("1", "to b", span_id="s"), thread=3),
        ]
    )
    tools = [entry.tool for entry in transcript.entries if entry.tool]
    assert [tool.result and tool.result["text"] for tool in tools] == ["to a", "to b", None, "to d"]
    assert [entry.part["text"] for entry in transcript.entries if not entry.tool] == ["to none"]


def test_the_task_and_conclusion_are_the_main_threads_own_words():
    transcript = Transcript(
        [
            message("user", "quota", thread=2, purpose="background"),
            message("system", "You are an agent"),
            message("user", {"type": "context", "text": "<reminder>"}, "Fix it"),
            message("assistant", "Looking", tool_call("1", "ls", {})),
        ]
    )
    assert (transcript.task, transcript.conclusion) == ("Fix it", "Looking")
    assert not transcript.is_concluded
    transcript.add(message("assistant", "Done"))
    transcript.add(message("assistant", "A title", thread=3, purpose="background"))
    assert (transcript.conclusion, transcript.is_concluded) == ("Done", True)
    transcript.add(message("user", "More"))
    assert (transcript.task, transcript.is_concluded) == ("Fix it", False)


@pytest.mark.parametrize(
    ("input", "label", "is_only_edits"),
    [
        (PATCH, "t: a.py", True),
        (f"tools.apply_patch({PATCH!r})", "t: apply_patch a.py", False),
        ({"command": "create", "path": "a.py", "file_text": "x"}, "t: a.py", True),
        ({"command": "rm -r src", "path": "a.py", "content": "x"}, "t: rm -r src", False),
        (f"tools.apply_patch({PATCH!r}); tools.exec_command({{cmd: 'rm x'}})", "t: rm x", False),
    ],
)
def test_an_edit_never_hides_a_command(input, label, is_only_edits):
    tool = ToolUse(tool_call("1", "t", input))
    assert (tool.label, tool.is_only_edits, tool.line_counts) == (label, is_only_edits, "  +1 -0")


def test_reading_a_conversation_loads_nothing_that_records():
    code = "import sys, crenel.engine.transcript.transcript; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"cryptography", "crenel.engine.record.writer"} & set(loaded)
