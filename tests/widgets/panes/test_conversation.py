"""The Conversation pane, on runs that are recorded with no agent. Copying is mocked."""

import asyncio
import threading
import time

import pyperclip
import pytest

from crenel.engine.control import client
from crenel.engine.record.events import CallDenied, FileDeleted
from crenel.engine.record.schema import CONVERSATION, DAMAGED_LINE
from crenel.engine.record.spans import OpenSpan
from crenel.engine.view.late_prices import LatePrices
from support.agent_sessions import CONCLUSION, TASK, AgentSession, fix_the_cart
from support.dashboards import dashboard
from support.records import block, crash, exchange, sample_run, start_run
from support.steps import Steps

HOSTILE = "[/x] [@click=app.quit]\x1b]8;;https://a.test\x07 \u202e"
HOSTILE_SHOWN = r"[/x] [@click=app.quit]\x1b]8;;https://a.test\x07 \u202e"


@pytest.fixture
def session(time_machine):
    time_machine.move_to(time.time(), tick=False)
    yield (session := AgentSession(start_run(["agent"]), time_machine.shift))
    session.recorder.close(0, "command")


@pytest.fixture
def cart(session):
    fix_the_cart(session)
    session.recorder.close(0, "command")


async def test_a_live_run_moves_to_its_conversation_and_is_followed(session):
    async with dashboard(size=(80, 24)) as viewer:
        await viewer.see("run.started")
        session.say("user", TASK)
        call = session.begin_call()
        session.recorder.flush()
        await viewer.see("Task  The cart's", "waiting for the model")
        (task,) = session.reply(("Task", {"description": "Look"}), call=call)
        helper = session.beside(2, "subagent", started_by=task.id)
        helper.say("user", "Where is it?")
        helper.reply("In the cart.", cost=None)
        session.recorder.flush()
        await viewer.see("… Task Look", "In the cart.", "≥$0.0125", without=["waiting for"])
        session.answer(task, "Found")
        session.reply("\n\n".join(f"Part {number}" for number in range(30)))
        session.recorder.flush()
        await viewer.see("Task  The cart's", "Part 29", "following", without=["❯"])
        await viewer.press("g")
        await viewer.see("✓ Task Look", without=["In the cart."])


@pytest.mark.parametrize("key", ["2", "k", "/"])
async def test_a_log_that_was_chosen_or_is_in_use_stays(session, key):
    async with dashboard() as viewer:
        await viewer.see("run.started")
        await viewer.press(key)
        session.say("user", TASK)
        session.recorder.flush()
        viewer.views.follow()
        assert viewer.views.logs.display and not viewer.views.conversation.display


async def test_each_run_opens_in_the_view_that_suits_it(cart):
    sample_run(age=60)
    async with dashboard() as viewer:
        await viewer.see("flaky test")
        await viewer.press("]")
        await viewer.see("Connected to database")
        await viewer.press("7")
        await viewer.see("The run made no model call")


async def test_a_search_unfolds_its_match_and_a_filter_keeps_what_holds_it(cart):
    async with dashboard(size=(100, 40)) as viewer:
        await viewer.see("step 1")
        for words, found in (("refused", "upload refused"), ("brief", "System prompt")):
            await viewer.enter("s", words)
            await viewer.see(found, words)
            await viewer.on_cursor(words)
        await viewer.enter("s", "module")
        await viewer.on_cursor("It is in the first module")
        await viewer.press("h")
        await viewer.on_cursor("▾ ✓ Task")
        await viewer.press("h", "escape")
        await viewer.enter("/", "status:blocked")
        await viewer.see("Bash make test", "cover.test/upload", without=["Edit", "mirror.test"])


async def test_rows_lead_to_their_request_span_and_step(session, workspace):
    steps = Steps(workspace, run_id=session.recorder.run_id)
    steps.run("echo counted > cart.py")
    fix_the_cart(session)
    async with dashboard(size=(100, 40)) as viewer:
        await viewer.click("Bash make test")
        await viewer.press("o")
        await viewer.on_cursor("tool Bash")
        await viewer.press("7", "l")
        await viewer.click("cover.test/upload")
        await viewer.press("enter")
        await viewer.see('net allow_http "cover.test"')
        await viewer.press("7")
        await viewer.click("Edit cart.py")
        await viewer.press("o")
        await viewer.see("+counted")


async def test_a_reply_is_copied_whole_and_as_it_was_written(cart, monkeypatch):
    monkeypatch.setattr(pyperclip, "copy", (copied := []).append)
    async with dashboard() as viewer:
        await viewer.click("flaky test")
        await viewer.press("c")
        await viewer.until(lambda: copied == [CONCLUSION])


async def test_each_turn_has_its_own_cost_and_an_unknown_one_is_not_zero(session):
    for prompt, cost in (("First wish", 0.25), ("Second wish", None), ("Third wish", 1.5)):
        session.say("user", prompt)
        session.reply("Done.", cost=cost)
    session.begin_call()
    crash(session.recorder)
    async with dashboard(size=(80, 24)) as viewer:
        await viewer.see("Task  First wish", "3 of 3  Third wish", "≥$1.75")
        ends = [line.split("  ")[-2].strip() for line in viewer.lines if "model call" in line]
        assert ends == ["$0.25", "cost unknown", "≥$1.50"]
        await viewer.press("{", "{")
        await viewer.see("2 of 3  Second wish")
        await viewer.on_cursor("❯ Second wish")


async def test_an_agent_without_tool_calls_shows_its_edit_its_step_and_its_failed_tests(session):
    with session.command("aider") as aider:
        session.process = aider.id
        session.run("git status", aider)
        session.say("user", TASK)
        session.reply("a.py\n```\n<<<<<<< SEARCH\nx = 41\n=======\nx = 42\n>>>>>>> REPLACE\n```")
        session.step("a.py")
        session.run("pytest", aider, exit_code=1)
    session.recorder.flush()
    async with dashboard() as viewer:
        await viewer.see("+x = 42", "M a.py", "step 1 +1 -1", "$ pytest exit 1", without=["git st"])


async def test_a_call_fails_with_its_command_and_other_commands_are_folded_away(session):
    """Codex marks no result as failed, and its shell replaces itself by the command."""
    with session.command("codex") as codex:
        session.process = codex.id
        session.say("user", TASK)
        session.run("code-host", codex, exit_code=137)
        (tool,) = session.reply(("exec_command", {"cmd": "make"}))
        with (
            session.command("sh -c make", tool, exit_code=None, pid=90) as shell,
            session.command("make", shell, exit_code=2, pid=90) as make,
        ):
            session.run("cc", make, exit_code=1)
            session.recorder.exchange(exchange(parent=make.id, outcome="approved"))
        session.answer(tool)
    session.recorder.flush()
    async with dashboard() as viewer:
        await viewer.see(
            "✗ exec_command make", "exit 2 approved", "2 other commands", without=["code-host"]
        )
        await viewer.see("1 tool call · 1 failed")


async def test_a_call_whose_last_command_works_has_not_failed(session):
    session.say("user", TASK)
    (tool,) = session.reply(("exec_command", {"cmd": "make"}))
    session.run("make", tool, exit_code=2)
    session.run("make", tool)
    session.answer(tool)
    session.recorder.flush()
    async with dashboard() as viewer:
        await viewer.see("✓ exec_command make", "1 model call", without=["failed"])


async def test_a_resumed_run_that_the_budget_stops_says_so_and_names_what_it_deleted(session):
    session.say("assistant", {"type": "context", "text": "I will look."})
    session.say("tool", {"type": "context", "text": "a.py"})
    session.say("user", "Go on")
    session.step("a.py", *session.reply(("Bash", {"command": "make"})))
    session.recorder.event(FileDeleted(msg="b.py", path="b.py", by="command", step=1))
    asked = {"topic": "budget", "about": "is over the budget: $6.00 of $5.00 is spent"}
    for _ in range(2):
        session.wait(1)
        session.recorder.event(CallDenied(msg="denied a model call", request=asked, trace={}))
    session.recorder.flush()
    async with dashboard(size=(100, 24)) as viewer:
        refusal = "✗ Model call refused  over the budget: $6.00 of $5.00 is spent"
        await viewer.see(refusal, "changed a.py · deleted b.py", "earlier history")
        assert viewer.text.count("refused") == 1


async def test_a_call_that_was_recorded_without_a_cost_is_priced_here_and_in_spans(session):
    session.say("user", TASK)
    about = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "claude-sonnet-4-5"}
    about |= {"gen_ai.usage.input_tokens": 100_000, "gen_ai.usage.output_tokens": 0}
    session.recorder.end_span(OpenSpan("model/call", None, about))
    session.recorder.flush()
    async with dashboard(size=(160, 24)) as viewer:
        await viewer.see("0 out · $0.30")
        await viewer.press("3", "z")
        await viewer.see("0 out, $0.30")


async def test_no_view_waits_for_the_prices(session, monkeypatch):
    """Looking them up is mocked, and lasts until the views have been seen."""
    seen, look_up = threading.Event(), LatePrices.look_up
    monkeypatch.setattr(LatePrices, "look_up", lambda self: seen.wait() and look_up(self))
    session.say("user", TASK)
    session.reply("Done.", cost=None)
    session.recorder.close(0, "command")
    async with dashboard() as viewer:
        try:
            await viewer.see("Task  The cart's", "Done.")
            await viewer.press("3")
            await viewer.see("TOOK", "scripted-1")
        finally:
            seen.set()


async def test_a_folded_call_tells_of_what_waits_or_was_refused(session, monkeypatch):
    """The supervisor's status is mocked."""
    session.say("user", TASK)
    refused, held = session.reply(("Bash", {"command": "sudo id"}), ("Bash", {"command": "curl"}))
    with session.command("sh", refused) as shell:
        session.refuse("sudo id", shell)
    session.recorder.write_ahead(request := exchange("new.test", parent=held.id))
    block(session.recorder, "metrics.test")
    session.recorder.flush()
    question = {"id": 1, "state": "waiting", "host": "new.test", "port": 443, "kind": "http"}
    question |= {"method": "GET", "path": "/", "count": 1, "newest": 1, "wildcard": None}
    question |= {"asked_at": time.time(), "deadline": time.time() + 60, "cause": []}

    async def watch(_run_id):
        questions = [question | {"span_ids": [request.span.id]}]
        yield {"questions": questions, "in_flight": [], "counts": session.recorder.counts}
        await asyncio.Event().wait()

    monkeypatch.setattr(client, "watch", watch)
    async with dashboard(size=(80, 24)) as viewer:
        await viewer.see("BLOCK sudo id", "WAITING", "BLOCK metrics.test", "enter show")
        assert "Bash curl" in viewer.lines[viewer.place_of("WAITING")[1]]


async def test_a_denied_mcp_call_is_named_once_beside_its_tool_call(session):
    session.say("user", TASK)
    (tool,) = session.reply(("mcp__tracker__delete_issue", {"id": 7}))
    request = exchange("tracker.test", "/mcp", method="POST", outcome="denied")
    about = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "delete_issue"}
    about |= {"summary": "delete_issue at tracker.test", "request_span_id": request.span.id}
    session.recorder.end_span(OpenSpan("mcp/call", tool.id, about | {"decision": "denied"}))
    session.recorder.exchange(request)
    session.recorder.flush()
    async with dashboard() as viewer:
        await viewer.see("1 tool call · 1 blocked", "BLOCK delete_issue", without=["other request"])
        await viewer.press("k", "l")
        await viewer.see("MCP delete_issue at tracker.test BLOCK")


async def test_sandbox_text_stays_text_and_a_damaged_line_is_marked(session):
    session.say("user", f"ask {HOSTILE}")
    edit = {"file_path": HOSTILE, "old_string": "a", "new_string": HOSTILE}
    tools = session.reply(f"say {HOSTILE}", ("Edit", edit), (HOSTILE, {HOSTILE: [HOSTILE]}))
    session.answer(tools[1], HOSTILE, failed=True)
    session.step(HOSTILE, tools[0])
    session.reply(error=HOSTILE)
    session.recorder.close(0, "command")
    with (session.recorder.folder / CONVERSATION).open("ab") as file:
        file.write(b'{"parts": 1}\n')
    async with dashboard(size=(200, 50)) as viewer:
        await viewer.see(f"Task  ask {HOSTILE_SHOWN}", f"say {HOSTILE_SHOWN}", DAMAGED_LINE)
        for key in [
            "g",
            "enter",
            "escape",
            "j",
            "j",
            "l",
            "j",
            "j",
            "j",
            "j",
            "l",
            "enter",
            "l",
            "l",
            "l",
            "l",
            "l",
        ]:
            await viewer.press(key)
            styles = [each.style for strip in viewer.strips for each in strip if each.style]
            assert not any(style.link or "quit" in style.meta.get("@click", "") for style in styles)
            assert not set(viewer.text) & set("\x1b\x07\u202e")


async def test_a_line_that_is_taller_than_the_screen_says_where_its_rest_is(session):
    session.say("user", TASK)
    session.reply("word " * 400 + "last")
    session.recorder.flush()
    async with dashboard(size=(60, 16)) as viewer:
        await viewer.see("Enter shows more")
        await viewer.press("k", "enter", "G")
        await viewer.see("Model call")
