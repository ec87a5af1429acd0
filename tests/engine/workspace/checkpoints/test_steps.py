"""Steps follow an agent's tool calls, against the scripted model."""

import os
import signal
import time

import pytest

from support.checkpoints import changed, monitor_of, one_backend, put, scripted_agent, steps
from support.fixtures import eventually
from support.model_runs import final_spans, named


def test_each_tool_call_that_changes_something_is_a_step(sandboxed, origin_authority, recorded):
    slow = "echo 1 >a; sleep 0.8; echo 1 >b"
    turns = [slow, "cat a", "echo 2 >a", ["rm a", "mv b c"]]
    with scripted_agent(origin_authority, turns) as (_, agent):
        result = sandboxed(*agent)
    assert result.returncode == 0, result.stderr
    assert steps() == [
        ([f"Bash: {slow}"], ["a", "b"]),
        (["Bash: echo 2 >a"], ["a"]),
        (["Bash: rm a", "Bash: mv b c"], ["a", "b", "c"]),
    ]
    assert set(changed().values()) == {"command"}
    spans = {span["span_id"] for span in named(final_spans(recorded("traces")), "tool/call")}
    events = [each["data"] for each in recorded("events") if each["event"] == "fs.step"]
    assert len({call["span_id"] for each in events for call in each["tool_calls"]} & spans) == 4


@one_backend
@pytest.mark.parametrize("websocket", [False, True], ids=["http", "websocket"])
def test_a_reply_waits_for_the_checkpoint(
    sandboxed, crenel, origin_authority, workspace, tmp_path, websocket
):
    (signals := tmp_path / "signals").mkdir()
    turns = ["echo 1 >a; until test -e /signals/go; do sleep 0.02; done", "echo 2 >a"]
    with scripted_agent(origin_authority, turns, websocket=websocket) as (model, agent):
        run = sandboxed(*agent, "-d", f"--mount={signals}:/signals").stdout.strip()
        eventually((workspace / "a").exists)
        os.kill(monitor := monitor_of(run), signal.SIGSTOP)
        try:
            (signals / "go").touch()
            eventually(lambda: len(model.requests) == 2)
            # Under any load, a new interpreter takes far longer than a reply that was not held.
            assert "no steps" in crenel("diff", run, "--steps").stderr
            assert (workspace / "a").read_text() == "1\n"
        finally:
            os.kill(monitor, signal.SIGCONT)
        assert crenel("wait", run).returncode == 0
    assert [files for _, files in steps()] == [["a"], ["a"]]


@one_backend
def test_the_users_edit_stays_when_a_later_tool_call_edits_the_same_file(
    sandboxed, crenel, origin_authority, workspace
):
    (file := workspace / "file").write_text("1\n2\n3\n4\n5\n")
    put(workspace, "other")

    def edit_while_the_model_thinks():
        def is_noticed_as_the_users():
            file.write_text("user\n2\n3\n4\n5\n")
            return eventually(lambda: changed().get("file"))

        time.sleep(1)  # The agent has long been waiting.
        assert is_noticed_as_the_users() == "outside"
        return "sed -i s/5/agent/ file"

    with scripted_agent(origin_authority, ["rm other", edit_while_the_model_thinks]) as (_, agent):
        assert sandboxed(*agent).returncode == 0
    assert file.read_text() == "user\n2\n3\n4\nagent\n"
    assert crenel("undo", "-y").returncode == 0
    assert file.read_text() == "user\n2\n3\n4\n5\n" and (workspace / "other").exists()


@one_backend
def test_a_further_save_beside_a_tool_call_that_writes_is_never_taken_for_the_commands(
    sandboxed, crenel, origin_authority, workspace, tmp_path
):
    (signals := tmp_path / "signals").mkdir()
    put(workspace, "draft", "shared")

    def save_while_the_model_thinks():
        time.sleep(1)  # The agent has long been waiting.
        for name in ("draft", "shared"):
            (workspace / name).write_text("the user's\n")
        eventually(lambda: changed() == {"draft": "outside", "shared": "outside"})
        return "until test -e /signals/go; do date >/signals/log; done; echo agent >>shared"

    with scripted_agent(origin_authority, [save_while_the_model_thinks]) as (_, agent):
        run = sandboxed(*agent, "-d", f"--mount={signals}:/signals").stdout.strip()
        eventually((signals / "log").exists)
        (workspace / "draft").write_text("the user's, saved again\n")
        (signals / "go").touch()
        assert crenel("wait", run).returncode == 0
    assert changed()["draft"] != "command"
    assert crenel("undo", "-y", "--keep-unknown").returncode == 0
    assert (workspace / "draft").read_text() == "the user's, saved again\n"
    assert (workspace / "shared").read_text() == "the user's\n"


@one_backend
def test_a_write_between_tool_calls_has_no_known_author(sandboxed, origin_authority, workspace):
    def let_the_background_job_write():
        time.sleep(0.5)  # The step before is taken while the model thinks.
        put(workspace, "go")
        eventually(lambda: "late" in changed())
        return []

    job = "(until test -e go; do sleep 0.02; done; echo >late) >/dev/null 2>&1 &"
    with scripted_agent(origin_authority, [job, let_the_background_job_write]) as (_, agent):
        result = sandboxed(*agent)
    assert changed()["late"] == "unknown"
    assert "may have been changed from outside" in result.stderr
