"""Replays what real agents printed in tmux, in two turns with the scripted model and one resize.

A session's lines are `[seconds, "o", output as Latin-1]` or `[seconds, "r", [rows, columns]]`. They
are from Claude Code 2.1, Codex 0.177, Gemini CLI 0.72, opencode 1.19 and Copilot CLI 1.0.
"""

import gzip
import json
import re
from pathlib import Path

import pytest

from support.screens import Session

SESSIONS = sorted(Path(__file__).with_name("sessions").iterdir())
SAID = [
    "Let me look at the files first.",
    "Now the edit.",
    "I looked at the project and here is what I found.",
    *(f"Finding number {n} concerns module m{n} and its tests." for n in range(1, 41)),
    "This is a long paragraph that has to be wrapped",
    "until it ends.",
    "def a():",
    "pass",
    "def b():",
    "pass",
    "I deleted one flaky test.",
    "thank you very much",
    "You are welcome, goodbye.",
]
SPINNER = re.compile(r"[✶✢✽⠀-⣿]|Working \(|Thinking\.\.\.|esc to cancel, \d")


@pytest.mark.parametrize("path", SESSIONS, ids=lambda path: path.name.partition(".")[0])
def test_the_conversation_reads_once_and_in_order(path):
    (_, _, size), *events = map(json.loads, gzip.decompress(path.read_bytes()).splitlines())
    session = Session(*size)
    for at, kind, data in events:
        session.wait_until(at)
        session.feed(data.encode("latin-1")) if kind == "o" else session.resize(*data)
    lines = session.end()
    found = [said for line in lines for said in dict.fromkeys(SAID) if said in line]
    assert found == SAID
    assert sum("Finding" in line for line in lines) == 40, "a line that was still being streamed"
    assert any(re.search("[❯›>┃] +please fix the answer in app.py", line) for line in lines)
    assert not [line for line in lines if SPINNER.search(line)]
    assert len(lines) < 2 * len(SAID) + 10
