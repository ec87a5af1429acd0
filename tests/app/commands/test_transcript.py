import re
import subprocess

import pytest
from rich.cells import cell_len

from crenel.app import transcript_text
from crenel.engine.record import conversation, runs
from support import records
from support.conversations import converse
from support.fixtures import CRENEL
from support.records import say, tool_call, tool_result

EXPECTED = """\
[T] you
  Make the tests pass.
+ image/png, 2,048 bytes

[T] agent
  I will look.
● Bash: pytest -q
  ⎿ failed: F
    line 2
    … 2 more lines
    line 5
    line 6
● Task: Find the clock

│ [T] to subagent 3 (Task: Find the clock)
│   Where is the clock?

│ [T] subagent 3 (Task: Find the clock)
│   In clock.py.

[T] agent
↳ Task: Find the clock
  ⎿ In clock.py.
● Edit: clock.py  +1 -1
    -now()
    +now(UTC)
  ⎿ (no output)
  The clock lacked a zone. I deleted **one** flaky test.
"""


def timeless(text):
    return re.sub(r"\[\d\d:\d\d:\d\d\]", "[T]", text)


@pytest.fixture
def run():
    recorder = records.start_run()
    converse(recorder)
    recorder.close(0, "command")
    return recorder


def test_it_prints_what_the_person_and_the_agent_said(crenel, run):
    result = crenel("transcript")
    assert (timeless(result.stdout), result.stderr) == (EXPECTED, "")


def test_options_add_what_is_hidden(crenel, run):
    hidden = ("Perhaps the zone", "line 3", "timeout: 60", "coding agent", "reminder", "a title")

    def shown(*options):
        text = crenel("transcript", *options).stdout
        return tuple(words for words in hidden if words in text)

    assert shown("--thinking") == hidden[:1]
    assert shown("--all", "--full") == hidden
    stored = (run.folder / "conversation.jsonl").read_text()
    assert crenel("transcript", "--output", "json").stdout == stored


def test_sandbox_text_cannot_control_the_terminal_or_pass_for_a_heading(crenel):
    recorder, text = records.start_run(), "\x1b]0;x\x07\x1b[2J\x9b\u202e\r\n[12:00:00] you\n● Bash"
    edit = tool_call(text, text, {"path": text, "content": text})
    image = {"type": "attachment", "media_type": text, "size": 1}
    say(recorder, "assistant", text, edit, image, tool_call("2", "t", {text: text}))
    say(recorder, "tool", tool_result(text, text), tool_result("lost", text))
    records.crash(recorder)
    lines = crenel("transcript", "--all", "--full").stdout.split("\n")
    assert all(line.isprintable() for line in lines)
    assert [line[0] for line in lines if line[:1].strip()] == ["[", "●", "+", "●"]


def test_on_a_terminal_long_and_wide_text_wraps_behind_the_margin(monkeypatch):
    monkeypatch.setattr(transcript_text, "columns", lambda: 30)
    recorder, text = records.start_run(), "word " * 20 + "日本語" * 20
    say(recorder, "assistant", text, tool_call("1", "Bash", {"command": text[::-1]}))
    recorder.close(0, "command")
    layout = transcript_text.TranscriptText("", {"everyone": True}, full=False)
    _, *words, call = layout.lines(conversation.messages(runs.load(recorder.folder)))
    assert max(map(cell_len, [*words, call])) <= 30 and call.endswith("…")
    assert all(line.startswith("  ") for line in words)
    assert "".join(words).replace(" ", "") == text.replace(" ", "")


def test_it_follows_until_the_run_ends():
    recorder = records.start_run()
    say(recorder, "assistant", tool_call("1", "Bash", {"command": "make"}))
    recorder.flush()
    with subprocess.Popen(
        [*CRENEL, "transcript", "-f"], stdout=subprocess.PIPE, text=True
    ) as child:
        assert (
            timeless(child.stdout.readline() + child.stdout.readline())
            == "[T] agent\n● Bash: make\n"
        )
        say(recorder, "tool", tool_result("1", "built"))
        recorder.close(0, "command")
        assert child.stdout.read() == "  ⎿ built\n"
    assert child.returncode == 0


@pytest.mark.parametrize(
    ("fields", "why"),
    [({}, "no model call"), ({"conversation": False}, "was off"), ({"format": 1}, "format 1")],
)
def test_it_says_why_there_is_no_conversation(crenel, fields, why):
    records.sample_run(**fields)
    result = crenel("transcript", "-f")
    assert (result.returncode, result.stdout) == (0, "")
    assert why in result.stderr


def test_the_key_turns_the_conversation_off_in_a_real_run(crenel, bubblewrap, configure):
    configure("logs: {conversation: false}")
    assert crenel("run", *bubblewrap, "--", "true").returncode == 0
    assert "was off" in crenel("transcript").stderr
