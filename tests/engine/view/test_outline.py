"""The outline of a conversation is the same however its files arrive, and holds no text."""

import time
import tracemalloc
from contextlib import closing

import pytest

from crenel.engine.record import runs
from crenel.engine.view.conversation import Conversation
from crenel.engine.view.conversation_rows import ConversationRows
from crenel.engine.view.rows import RowFilter
from support.agent_sessions import TASK, AgentSession, fix_the_cart
from support.records import start_run, tool_call


@pytest.fixture
def session(time_machine):
    time_machine.move_to(time.time(), tick=False)
    yield (session := AgentSession(start_run(), time_machine.shift))
    session.recorder.close(0, "command")


def read(conversation):
    rows = ConversationRows(conversation, RowFilter(), lambda: True)
    while rows.advance():
        pass
    return rows


def shape(item):
    counts = {name: round(n, 6) for name, n in item.below.items() if round(n, 6)}
    return item.kind, item.name, item.lines, counts, [*map(shape, item.children)]


def test_following_a_run_gives_the_outline_that_opening_it_does(session):
    recorder, wait = session.recorder, session.wait
    run = runs.load(recorder.folder)
    with closing(Conversation(run)) as followed, closing(Conversation(run)) as opened:
        session.wait = lambda seconds: (recorder.flush(), read(followed), wait(seconds))
        fix_the_cart(session)
        assert len(read(followed).numbers) == len(read(opened).numbers) == 13
        assert shape(followed.root) == shape(opened.root)
        assert followed.root.cost(live=False)["cost_usd"] == 0.0794


def test_a_subagent_that_speaks_before_its_call_is_recorded_goes_under_it(session):
    session.say("user", TASK)
    session.beside(2, "subagent", started_by="ab").say("user", "Look")
    session.say("assistant", tool_call("1", "Task", {}, span_id="ab"))
    # A forged record may say that a subagent made the call that started it.
    session.beside(3, "subagent", started_by="cd").say(
        "assistant", tool_call("2", "Task", {}, span_id="cd")
    )
    session.recorder.flush()
    with closing(Conversation(runs.load(session.recorder.folder))) as conversation:
        rows = read(conversation)
        tool = conversation.by_span["ab"]
        assert [conversation.text(each) for each in tool.of_kind("prompt")] == ["Look"]
        assert conversation.root.count("tools") == 2 and rows.numbers


def test_a_price_that_was_added_after_the_run_counts(session, crenel_home):
    session.say("user", TASK)
    session.reply("Done.", cost=None)
    session.recorder.flush()
    (crenel_home / "config.yaml").write_text("prices: {scripted-1: {input: 100, output: 2000}}\n")
    with closing(Conversation(runs.load(session.recorder.folder))) as conversation:
        rows = read(conversation)
        assert rows.is_behind() and conversation.root.cost(live=False)["cost_usd"] is None
        rows.fetch()
        rows.advance()
        assert conversation.root.cost(live=False)["cost_usd"] == 0.5


def test_memory_does_not_grow_with_what_was_said(session):
    for _ in range(40):
        session.answer(
            *session.reply("word " * 10_000, ("Write", {"text": "y " * 25_000})), "z " * 25_000
        )
    session.recorder.flush()
    with closing(Conversation(runs.load(session.recorder.folder))) as conversation:
        tracemalloc.start()
        rows = read(conversation)
        held, _ = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert len(rows.numbers) == 81 and held < 1_000_000
