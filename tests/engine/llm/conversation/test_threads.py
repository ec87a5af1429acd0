"""Calls are sorted into threads, and each thread has its purpose. The forms are real agents'."""

import time

import pytest

from crenel.engine.llm.conversation import threads
from support.model_apis.openai import response
from support.model_server import Reply, message, message_events
from support.model_traffic import Chat, result, text, user

TASK = "Find the file that defines the answer."
SUM_UP = "Your task is to create a detailed summary of the conversation so far."
SUMMARY = "The user asked for a fix, and two tests still fail."
MAIN = (1, "main")


def delegating(task=TASK):
    return "Agent", {"description": "find", "prompt": task}


def cached(words):
    return text(words) | {"cache_control": {"type": "ephemeral"}}


def starters(traffic):
    """For each subagent's thread, the id of the call that started it."""
    spans = {span["span_id"]: span["attributes"] for span in traffic.spans("tool/call")}
    started = (line for line in traffic.lines() if line["purpose"] == "subagent")
    return {line["thread"]: spans[line["started_by"]]["gen_ai.tool.call.id"] for line in started}


def typed(traffic, thread=1):
    return [words for number, role, words in traffic.said() if (number, role) == (thread, "user")]


@pytest.mark.parametrize("in_background", [False, True])
async def test_each_subagent_is_given_to_its_own_call(traffic, in_background):
    main = Chat(traffic)
    tasks = [TASK, f"{TASK} Then read it.", TASK]
    calls = await main.say("go", calls=[*map(delegating, tasks)])
    if in_background:
        await main.say(*(result(call, "launched") for call in calls))
    helpers = [Chat(traffic) for _ in tasks]
    for helper, task in zip(helpers, [tasks[1], TASK, TASK], strict=True):
        await helper.say("<system-reminder>Be nice.</system-reminder>", task)
    found = starters(traffic)
    assert found[2] == calls[1]["id"] and {found[3], found[4]} == {calls[0]["id"], calls[2]["id"]}
    await helpers[0].say("more")
    await main.say("thanks")
    assert traffic.purposes()[-2:] == [(2, "subagent"), MAIN]


async def test_a_subagent_may_take_its_parents_history_along(traffic):
    main = Chat(traffic)
    (call,) = await main.say("go", calls=[delegating()])
    helper = main.fork()
    await helper.fail(result(call, "aborted"), f"Your task: {TASK}")
    await helper.say()
    await main.say(result(call, "started"))
    await helper.say("more")
    assert traffic.purposes() == [MAIN, (2, "subagent"), (2, "subagent"), MAIN, (2, "subagent")]
    assert starters(traffic) == {2: call["id"]}
    assert [words for _, role, words in traffic.said() if role == "tool"] == ["started"]


async def test_a_subagents_call_is_written_first_though_its_reply_goes_on(traffic):
    socket, reply = await traffic.websocket(), response([delegating(), ("Bash", {})])
    await socket.send({"type": "response.create", "model": "m", "input": "go"})
    await socket.receive({"type": "response.output_item.done", "item": reply["output"][0]})
    await socket.receive({"type": "response.output_item.done", "item": reply["output"][1]})
    await Chat(traffic).say(TASK)
    await socket.receive({"type": "response.completed", "response": reply})
    assert [words for _, _, words in traffic.said()][2:] == ["Agent", TASK, "Done.", "Bash"]


async def test_a_program_that_a_tool_call_runs_is_a_subagent(traffic):
    (call,) = await Chat(traffic).say("go", calls=[("Bash", {"command": "python ask.py"})])
    link = traffic.models.link_process(["python", "ask.py"], time.time(), ())
    await Chat(traffic, outer_calls=link.chain, tools=[]).say("What is 6 times 7?")
    assert starters(traffic) == {2: call["id"]}


async def test_a_cleared_conversation_is_another_main_thread(traffic):
    await Chat(traffic).say("go", calls=[("Search", {"query": "tests"})])
    await Chat(traffic).say("now run the tests")
    assert traffic.purposes() == [MAIN, (2, "main")]


@pytest.mark.parametrize(
    ("fields", "words", "purpose"),
    [
        ({"tools": [], "system": "You are a title generator."}, "go", "background"),
        ({"tools": [], "max_tokens": 1}, "quota", "background"),
        ({"output_config": {"format": {"type": "json_schema"}}}, "Write a title.", "background"),
        ({"output_config": {"format": {"type": "json_schema"}}}, "Count the tests.", "main"),
        ({"tools": []}, "Change the title, and write a summary of the conversation.", "main"),
    ],
)
async def test_a_first_call(traffic, fields, words, purpose):
    await Chat(traffic, **fields).say(words)
    assert traffic.purposes() == [(1, purpose)]


async def test_asides_leave_their_thread_as_it_was(traffic):
    main = Chat(traffic)
    await main.say(cached("go"))
    await Chat(traffic, tools=[], system="Judge.").say("Is `ls` safe?")
    await main.fork(tools=[], system="Pick a model.").say("yes")
    suggestion = main.fork()
    suggestion.history = [user("go"), {"role": "assistant", "content": [cached("Done.")]}]
    await suggestion.say("Suggest what the user may type next.")
    await main.say(cached("yes"))
    assert traffic.purposes() == [MAIN, *((n, "background") for n in (2, 3, 4)), MAIN]
    assert typed(traffic) == ["go", "yes"]


async def test_a_person_may_ask_for_a_summary_and_a_last_turn_may_lack_tools(traffic):
    await (main := Chat(traffic)).say("go")
    await main.say(SUM_UP)
    await main.fork(tool_choice={"type": "none"}).say("Answer now.")
    assert traffic.purposes() == [MAIN] * 3


@pytest.mark.parametrize("asked", ["with the history", "with a copy of it"])
@pytest.mark.parametrize("given", ["as the user's", "as the model's"])
async def test_a_thread_goes_on_after_its_compaction(traffic, asked, given):
    await (main := Chat(traffic)).say("fix it")
    summing = main.fork(tools=[]) if "history" in asked else Chat(traffic, tools=[])
    reply = (
        SUMMARY if "model" in given else f"<notes>Hmm.</notes>\n<summary>\n{SUMMARY}\n</summary>"
    )
    await summing.say(SUM_UP, reply=reply)
    main.history = [user("fix it"), user(f"So far:\n{SUMMARY}")]
    if "model" in given:
        main.history = [user("What did we do?"), {"role": "assistant", "content": SUMMARY}]
    await main.fail("go on")
    await main.say()
    await main.say("bye")
    assert traffic.purposes() == [MAIN, (2, "compaction"), MAIN, MAIN, MAIN]
    assert typed(traffic) == ["fix it", "go on", "bye"]


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({}, "You are performing a CONTEXT CHECKPOINT COMPACTION. Create a handoff summary."),
        ({"system": "Your job is summarizing conversations."}, "Begin."),
    ],
)
async def test_a_compaction_may_keep_its_tools(traffic, fields, words):
    await (main := Chat(traffic)).say("go")
    await main.fork(**fields).say(words)
    assert traffic.purposes() == [MAIN, (2, "compaction")]


async def test_results_that_only_a_compaction_carries_stay_with_their_calls(traffic):
    (call,) = await (main := Chat(traffic)).say("go", calls=[("Bash", {"command": "ls"})])
    await main.fork(tools=[]).say(result(call, "a.txt"), SUM_UP)
    assert [each for each in traffic.said() if each[1] == "tool"] == [(1, "tool", "a.txt")]


async def test_an_encrypted_summary_carries_its_thread_on(traffic):
    request = {"model": "m", "tools": [{}], "input": [user("go")]}
    await traffic.post("/v1/responses", request, first := response([]))
    output = [user("go"), {"type": "compaction", "encrypted_content": "b3BhcXVl"}]
    compacted = {"object": "response.compaction", "output": output, "usage": {}}
    request["input"] += first["output"]
    await traffic.post("/v1/responses/compact", request, compacted)
    await traffic.post("/v1/responses", request | {"input": [*output, user("on")]}, response([]))
    assert traffic.purposes() == [MAIN, (2, "compaction"), MAIN]
    assert typed(traffic) == ["go", "on"]


async def test_calls_that_run_side_by_side_are_no_retries(traffic):
    request = Chat(traffic, [user("go")]).request
    taps = [await traffic.ask("/v1/messages", request) for _ in range(2)]
    for tap in taps:
        await traffic.answer(tap, *message_events(message(Reply())))
    assert traffic.purposes() == [MAIN, (2, "main")]


async def test_many_asides_do_not_make_a_main_thread_forgotten(traffic, monkeypatch):
    monkeypatch.setattr(threads, "THREAD_LIMIT", 6)
    await (main := Chat(traffic)).say("go")
    for number in range(20):
        await Chat(traffic, tools=[], system="Judge.").say(f"{number}?", reply=f"{number}!")
    await main.say("on")
    assert traffic.purposes()[-1] == MAIN
    assert len(traffic.models.conversation._threads._threads) == 6
