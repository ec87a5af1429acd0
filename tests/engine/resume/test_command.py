"""Which command a resumed run gets, from records that are written here."""

import json
import time

import pytest

from crenel.engine.record import runs
from crenel.engine.record.spans import OpenSpan
from crenel.engine.resume.command import resumed_command
from crenel.engine.util.errors import CrenelError
from support.records import start_run


def ended(command, *calls, **fields):
    """Returns a run that made model calls with these attributes."""
    recorder = start_run(command.split(), age=5, **fields)
    for attributes in calls:
        span = OpenSpan("model/call", start=time.time())
        span.attributes = {"purpose": "main", "thread": 1, "cost_usd": 0} | attributes
        recorder.end_span(span)
    recorder.close(0, "command")
    return runs.load(recorder.folder)


def session(name, **attributes):
    return {"gen_ai.conversation.id": name, **attributes}


def words(run, home, *given):
    return " ".join(resumed_command(run, given, home).words)


def test_it_is_the_last_main_session_of_the_run_or_of_the_one_it_resumed(tmp_path):
    calls = session("before-clear"), session("after-clear", thread=2)
    run = ended("claude go", *calls, session("sub-agent", purpose="subagent", thread=3))
    assert words(run, tmp_path) == "claude --resume after-clear"
    shell = ended("bash", resumes=run.id)
    assert words(shell, tmp_path) == "bash"
    assert words(shell, tmp_path, "claude") == "claude --resume after-clear"
    assert words(shell, tmp_path, "codex") == "codex"
    assert words(ended("claude go"), tmp_path) == "claude go"


def test_the_latest_session_is_taken_only_if_no_other_run_may_own_it(tmp_path):
    run = ended("claude", {})
    ended("codex", {}), ended("claude", {}, cwd="/elsewhere")
    assert words(run, tmp_path) == "claude --continue"
    other = ended("claude", {})
    with pytest.raises(CrenelError, match=f"may be that of run {other.short_id}"):
        words(run, tmp_path)
    assert words(run, tmp_path, "claude", "--resume") == "claude --resume"


def test_what_was_not_kept_is_asked_for(tmp_path):
    with pytest.raises(CrenelError, match="went with the fresh home"):
        words(run := ended("claude", session("a-session")), None)
    assert words(run, None, "claude") == "claude"
    with pytest.raises(CrenelError, match="held a secret"):
        words(ended("deploy hunter2hunter2", secrets=["hunter2hunter2"]), tmp_path)


def test_a_session_file_is_chosen_by_content_and_no_link_is_followed(tmp_path):
    def write(path, name, *counts):
        lines = [{"sessionId": name}, *({"tokens": {"input": n, "output": 1}} for n in counts)]
        path.write_text("\n".join(json.dumps(line, separators=(",", ":")) for line in lines))

    run = ended("gemini", *({"gen_ai.usage.input_tokens": count} for count in (70, 81, 92)))
    (chats := tmp_path / "home/.gemini/tmp/shop/chats").mkdir(parents=True)
    write(chats / "session-1.jsonl", "another-run", 70, 810)
    write(chats / "session-2.jsonl", "this-very-run", 70, 81)
    write(chats / "session-3.jsonl", "--yolo-for-all", 70, 81, 92)
    write(tmp_path / "outside", "of-the-host", 70, 81, 92)
    (chats / "session-4.jsonl").symlink_to(tmp_path / "outside")
    assert words(run, tmp_path / "home") == "gemini --resume this-very-run"
