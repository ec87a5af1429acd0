"""Each message is stored once, however an agent sends it again."""

import asyncio
import json
import os

import pytest

from crenel.engine.llm.conversation import lines
from support import records
from support.fake_secrets import DOTENV, KEY, PASSWORD, guarded  # noqa: F401
from support.model_apis import gemini, ollama
from support.model_apis.openai import completion, completion_events, response, response_events
from support.model_server import HOST, ModelServer, Reply, message, message_events
from support.model_traffic import Chat, Traffic, result, text, user
from support.proxying import eventually

LS = ("Bash", {"command": "ls"})
RULES = "".join(
    f"Rule {number}: keep the code plain and the tests real.\n" for number in range(200)
)


def words(traffic):
    return [each for _, _, each in traffic.said()]


def stored(traffic, kind="context", role=None):
    found = (line for line in traffic.lines() if role in (None, line["role"]))
    return [part["text"] for line in found for part in line["parts"] if part["type"] == kind]


async def test_a_line_has_its_thread_call_and_spans(traffic):
    chat = Chat(traffic)
    image = {"type": "image", "source": {"media_type": "image/png", "data": "QUJDRA=="}}
    (call,) = await chat.say("look", image, reply="Looking.", calls=[LS], thinking="Hmm.")
    await chat.say(result(call, "a.txt") | {"is_error": True})
    first, second = (span["span_id"] for span in traffic.spans("model/call"))
    tool = {"id": call["id"], "span_id": traffic.spans("tool/call")[0]["span_id"]}
    assert [(line["role"], line["call"], line["parts"]) for line in traffic.lines()] == [
        ("system", first, [text("Be brief.")]),
        (
            "user",
            first,
            [text("look"), {"type": "attachment", "media_type": "image/png", "size": 4}],
        ),
        (
            "assistant",
            first,
            [
                {"type": "thinking", "text": "Hmm."},
                text("Looking."),
                {"type": "tool_call", "name": "Bash", "input": LS[1], **tool},
            ],
        ),
        ("tool", second, [{"type": "tool_result", "text": "a.txt", "failed": True, **tool}]),
        ("assistant", second, [text("Done.")]),
    ]


async def test_a_history_may_be_written_in_another_form(traffic):
    chat = Chat(traffic)
    (call,) = await chat.say("go", reply="Looking.\n", calls=[LS], thinking="Hmm.")
    again = call | {"input": {"timeout": 5, **call["input"]}, "cache_control": {}}
    chat.history = [
        {"content": "go", "role": "user"},
        {"role": "assistant", "content": [text("Look"), text("ing."), again]},
    ]
    await chat.say(result(call, "a.txt") | {"cache_control": {}})
    chat.history[2] = user(result(call, [text("a.txt")]))
    await chat.say("thanks")
    assert words(traffic) == [
        "go",
        "Hmm.",
        "Looking.\n",
        "Bash",
        "a.txt",
        "Done.",
        "thanks",
        "Done.",
    ]
    assert not stored(traffic)


@pytest.mark.parametrize("window", [99, 1], ids=["whole", "sliding"])
async def test_what_is_really_said_twice_is_there_twice(traffic, window):
    chat = Chat(traffic)
    for _ in range(3):
        await chat.say("yes")
        chat.history = chat.history[-window:]
    assert traffic.said() == [(1, "user", "yes"), (1, "assistant", "Done.")] * 3


async def test_a_retry_adds_only_what_was_typed_meanwhile(traffic):
    chat = Chat(traffic)
    for _ in range(2):
        await chat.fail("go")
        await chat.fail()
        await chat.say("go")
    assert traffic.said() == [(1, "user", "go"), (1, "user", "go"), (1, "assistant", "Done.")] * 2
    assert traffic.calls()[0]["error.message"] == "Try later"


async def test_a_reply_that_was_cut_short_is_kept_as_far_as_it_came(traffic):
    chat = Chat(traffic, [user("go")])
    start = list(message_events(message(Reply(text="I will now begin"))))[:4]
    await traffic.post("/v1/messages", chat.request, *start)
    await chat.say()
    assert traffic.said() == [
        (1, "user", "go"),
        (1, "assistant", "I will "),
        (1, "assistant", "Done."),
    ]


async def test_a_rewind_adds_only_the_new_turn(traffic):
    chat = Chat(traffic)
    (call,) = await chat.say("one", reply="1", calls=[LS])
    await chat.say(result(call, "a.txt"), "two", reply="2")
    await chat.say("three", reply="3")
    del chat.history[2:]
    await chat.say(result(call, "a.txt"), "deux", reply="4")
    assert words(traffic) == ["one", "1", "Bash", "a.txt", "two", "2", "three", "3", "deux", "4"]
    assert {thread for thread, _ in traffic.purposes()} == {1}


async def test_trimmed_results_are_not_results_again(traffic):
    chat, turn = Chat(traffic), "go"
    for number in range(4):
        (call,) = await chat.say(turn, calls=[LS])
        turn = result(call, f"output {number}")
        for old in chat.history[2::2]:
            old["content"][0]["content"] = "[cleared]"
    assert stored(traffic, "tool_result") == ["output 0", "output 1", "output 2"]
    assert stored(traffic) == ["[cleared]"]


async def test_a_resumed_history_is_context(traffic):
    call = {"type": "tool_use", "id": "old", "name": "Login", "input": {"password": "hunter2!x"}}
    old = [user("long ago"), {"role": "assistant", "content": [call]}, user(result(call, "in"))]
    chat = Chat(traffic, [*old, {"role": "assistant", "content": "Bye."}])
    await chat.say("again")
    await chat.say("more")
    assert words(traffic) == ["again", "Done.", "more", "Done."]
    assert stored(traffic) == ["long ago", 'Login: {"password":"[REDACTED]"}', "in", "Bye."]


async def test_an_agent_may_move_made_up_turns_about(traffic):
    """As aider does with the files' contents, which follow the finished turns."""
    done = []
    for version in range(3):
        files = [user(f"app.py, version {version}"), {"role": "assistant", "content": "Ok."}]
        history = [{"role": "system", "content": "Edit."}, *done, *files, user("yes")]
        request = {"messages": [*history, {"role": "system", "content": "Mind the format."}]}
        events = completion_events(completion(Reply(text=f"Edit {version}")))
        await traffic.post("/v1/chat/completions", request, *events)
        done += [user("yes"), {"role": "assistant", "content": f"Edit {version}"}]
    assert words(traffic) == ["yes", "Edit 0", "yes", "Edit 1", "yes", "Edit 2"]
    assert stored(traffic, "text", "system") == ["Edit.", "Mind the format."]
    assert traffic.purposes() == [(1, "main")] * 3


async def test_a_system_prompt_is_stored_again_only_where_it_has_changed(traffic):
    chat = Chat(traffic)
    for number in range(9):
        stamp = f"cch={os.urandom(3).hex()[:5]}; now=2027-01-0{number + 1}T10:0{number}:00Z\n"
        chat.fields["system"] = stamp + RULES + "Spend $900.\n" * (number > 5)
        await chat.say("go")
    first, change = stored(traffic, "text", "system")
    assert first.endswith(RULES)
    assert change == f"[… {len(first):,} characters as before]\nSpend $900.\n"


async def test_a_key_is_redacted_though_its_first_lines_are_known(traffic):
    chat = Chat(traffic)
    common = "-----BEGIN PRIVATE KEY-----\n" + f"{'MIIEvQIBADANBgkq' * 4}\n" * 4
    for own in ("Zm9vYmFyYmF6cXV4" * 4, "c2Vjb25ka2V5bGlu" * 4):
        await chat.say(f"<a-note>\n{RULES}{common}{own}\n-----END PRIVATE KEY-----\n</a-note>")
        assert own not in json.dumps(traffic.lines())


async def test_increments_follow_their_reply_and_may_be_retried_whole(traffic):
    socket, first = await traffic.websocket(), response(Reply([LS], "Looking.", "Hmm."))
    create = {"type": "response.create", "model": "m"}
    await socket.send(create | {"generate": False})
    await socket.receive(*response_events(warm := response(Reply(text=""))))
    await socket.send(create | {"input": [user("go")], "previous_response_id": warm["id"]})
    await socket.receive(*response_events(first))
    output = {"type": "function_call_output", "call_id": first["output"][-1]["call_id"]}
    turn = [output | {"output": "a.txt"}, user("quick")]
    await socket.send(create | {"input": turn, "previous_response_id": first["id"]})
    await socket.receive({"type": "error", "error": {"code": "previous_response_not_found"}})
    await socket.send(create | {"input": [user("go"), *first["output"], *turn]})
    await socket.receive(*response_events(response(Reply(text="Done."))))
    assert words(traffic) == ["go", "Hmm.", "Looking.", "Bash", "a.txt", "quick", "Done."]
    assert traffic.purposes() == [(None, "background")] + [(1, "main")] * 3
    assert not stored(traffic)


async def test_a_conversation_that_the_server_stores_is_one_thread(traffic):
    for _ in range(2):
        request = {"model": "m", "input": "yes", "conversation": {"id": "conv_1"}}
        await traffic.post("/v1/responses", request, response(Reply(text="Done.")))
    assert traffic.said() == [(1, "user", "yes"), (1, "assistant", "Done.")] * 2


def gemini_turn(reply, outputs, ids):
    calls = [p["functionCall"] for p in reply["candidates"][0]["content"]["parts"][1:]]
    calls = [call | ({"id": os.urandom(4).hex()} if ids else {}) for call in calls]
    results = [
        call | {"response": {"output": out}} for call, out in zip(calls, outputs, strict=True)
    ]
    return [
        {"role": "model", "parts": [{"functionCall": call} for call in calls]},
        {"role": "user", "parts": [{"functionResponse": each} for each in results]},
    ]


@pytest.mark.parametrize("form", ["gemini", "gemini with the agent's ids", "ollama"])
async def test_calls_without_ids_get_their_results_in_order(traffic, form):
    history = [{"role": "user", "content": "go", "parts": [{"text": "go"}]}]
    for calls in ([LS, LS], [LS, LS], []):
        request = {"model": "m", "messages": history, "contents": history}
        if form == "ollama":
            await traffic.post("/api/chat", request, reply := ollama.chat(calls))
            history += [reply["message"], *({"role": "tool", "content": out} for out in "ab")]
        else:
            await traffic.post(
                "/v1/models/m:generateContent", request, reply := gemini.generation(calls)
            )
            history += gemini_turn(reply, "ab" * bool(calls), "ids" in form)
    parts = [part for line in traffic.lines() for part in line["parts"] if "span_id" in part]
    calls = [(part["id"], part["span_id"]) for part in parts if part["type"] == "tool_call"]
    results = [(part["id"], part["span_id"]) for part in parts if part["type"] == "tool_result"]
    assert calls == results and len(set(calls)) == 4
    assert stored(traffic, "tool_result") == [*"abab"] and not stored(traffic)


async def test_a_server_may_give_every_call_one_id(traffic):
    history = [user("go")]
    for _ in range(3):
        reply = completion(Reply([LS], text=""))
        (said := reply["choices"][0]["message"])["tool_calls"][0]["id"] = "call_0"
        await traffic.post("/v1/chat/completions", {"messages": history}, reply)
        history += [said, {"role": "tool", "tool_call_id": "call_0", "content": "same"}]
    assert words(traffic) == ["go", "Bash", "same", "Bash", "same", "Bash"]


def test_a_reply_with_secrets_is_known_again_by_its_stand_ins(net, guarded):  # noqa: F811
    with ModelServer(
        net.authority, lambda asked: Reply(text=asked["messages"][0]["content"])
    ) as model:
        proxy = guarded(f'net allow_http "{model.destination}"', add_hosts={HOST: "127.0.0.1"})
        history = [{"role": "user", "content": DOTENV}]
        for _ in range(2):
            body = json.dumps({"model": "m", "messages": history})
            reply = proxy.curl("--compressed", "--json", body, f"{model.url}/v1/messages").stdout
            history += [json.loads(reply), user("again")]

    def all_lines():
        found = proxy.call(records.read, proxy.recorder, "conversation.jsonl")
        return len(found) >= 4 and found

    found = eventually(all_lines)
    assert KEY in json.dumps(history[1]) and KEY not in json.dumps(model.requests)
    assert [(line["thread"], line["parts"][0]["type"]) for line in found] == [(1, "text")] * 4
    assert not any(
        secret in line["parts"][0]["text"] for line in found for secret in (KEY, PASSWORD)
    )


async def test_disk_is_in_proportion_to_what_was_said(traffic):
    chat, turn, turns = Chat(traffic), "go", 150
    reminder = f"<system-reminder>\n{RULES}Turn %d\n</system-reminder>"
    for number in range(turns):
        chat.fields["system"] = f"This is call {number}.\n{RULES}"
        (call,) = await chat.say(turn, reminder % number, calls=[LS])
        turn = result(call, f"{number} " * 250)
    assert len(json.dumps(traffic.lines())) < 2 * len(RULES) + turns * 2500
    assert len(stored(traffic, "tool_result")) == turns - 1


async def test_a_long_text_that_a_script_sends_each_time_is_stored_once(traffic):
    for question in ("one", "two"):
        await Chat(traffic, tools=[]).say(RULES, question)
    assert words(traffic)[0] == RULES and words(traffic)[3].endswith("characters as before]")


async def test_a_long_history_is_written_a_little_at_a_time(traffic, monkeypatch):
    ticks = iter(range(10**6))
    monkeypatch.setattr(lines, "time", type("Clock", (), {"monotonic": lambda: next(ticks)}))
    monkeypatch.setattr(lines, "SLICE", 3)
    old = [{"role": ("user", "assistant")[n % 2], "content": f"word {n}"} for n in range(41)]
    await traffic.ask("/v1/messages", {"model": "m", "messages": old})
    counts = []
    for _ in range(30):
        counts.append(len(records.read(traffic.recorder, "conversation.jsonl")))
        await asyncio.sleep(0)
    assert counts[0] <= 2 and counts[-1] == 41


async def test_with_the_conversation_off_calls_still_have_threads_and_results():
    traffic = Traffic(conversation=False)
    (call,) = await (chat := Chat(traffic)).say("go", calls=[LS])
    await chat.say(result(call, "a.txt"))
    assert not traffic.lines() and traffic.purposes() == [(1, "main")] * 2
    assert traffic.spans("tool/call")[0]["attributes"]["result"] == "ok"
    traffic.recorder.close(0, "command")
