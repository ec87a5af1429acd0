"""A model gets stand-ins, and the agent gets the real values back."""

import asyncio
import base64
import json
import re
import textwrap

import aiohttp
import pytest

from crenel.engine.llm.bodies import BodyDecoder
from crenel.engine.llm.framing import Budget
from crenel.engine.llm.routes import api_at
from crenel.engine.model.secret_name import SecretName
from crenel.engine.proxy import upload
from crenel.engine.proxy.secrets.replies import BodyRestorer
from crenel.engine.proxy.secrets.stand_ins import StandIns
from crenel.engine.record.redaction.known_secrets import KnownSecrets
from support.fake_secrets import DOTENV, KEY, PASSWORD, know_secrets
from support.model_apis import bedrock
from support.model_apis.requests import OTHER_APIS, converse_request, gemini_request
from support.model_server import HOST, ModelServer, Reply, sse
from support.proxying import read_until

FILE = DOTENV + base64.encodebytes(DOTENV.encode()).decode()


def seen_by(request):
    return request["input"] if "input" in request else request["messages"][0]["content"]


def write_back(request):
    return [("Write", {"content": seen_by(request) + "DEBUG=1\n"})]


def question(api, **fields):
    said = {"input": FILE} if api == "responses" else {"messages": [{"content": FILE}]}
    return {"model": "scripted-1", **said, **fields}


def written(events):
    """Puts the tool call's input together as a client does: from the pieces, if there are any."""
    text = json.dumps(events)
    pieces = [
        piece
        for event in events
        for piece in (
            event.get("type") == "response.function_call_arguments.delta" and event["delta"],
            isinstance(event.get("delta"), dict) and event["delta"].get("partial_json"),
            *(
                call["function"]["arguments"]
                for choice in event.get("choices", ())
                for call in (choice.get("delta") or choice.get("message") or {}).get(
                    "tool_calls", ()
                )
            ),
            *(item.get("arguments") for item in event.get("output", ())),
            *(json.dumps(block["input"]) for block in event.get("content", ()) if "input" in block),
        )
        if piece
    ]
    assert "crenel_secret" not in text
    return json.loads("".join(pieces))["content"]


@pytest.fixture
def model(net):
    with ModelServer(net.authority, write_back) as server:
        yield server


@pytest.fixture
def start(guarded, model):
    allowed = f'net allow_http "{model.destination}"'
    return lambda *rules: guarded(allowed, *rules, add_hosts={HOST: "127.0.0.1"})


def assert_no_value_arrived(model):
    seen = seen_by(model.requests[-1])
    assert not know_secrets().find(seen.encode()) and "PORT=3000" in seen
    assert len(re.findall("crenel_secret_[0-9a-f]{12}", seen)) == 2
    base64.b64decode("".join(seen.splitlines()[3:]), validate=True)


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("api", ["messages", "chat/completions", "responses"])
def test_a_file_that_is_written_back_keeps_its_values(start, model, api, stream):
    body = json.dumps(question(api, stream=stream))
    reply = start().curl("--compressed", "--json", body, f"{model.url}/v1/{api}").stdout.decode()
    lines = re.findall(r"^data: (\{.*)", reply, re.MULTILINE) if stream else [reply]
    assert written([*map(json.loads, lines)]) == FILE + "DEBUG=1\n"
    assert_no_value_arrived(model)


@pytest.mark.parametrize("path", OTHER_APIS)
def test_so_it_does_with_the_other_apis(net, guarded, path):
    def repeat(request):
        (seen,) = re.findall(r'"PORT=3000.*?[^\\]"', json.dumps(request))
        text = json.loads(seen)
        return Reply([("Write", {"thinking": text})], text=text, thinking=text)

    model = net.stack.enter_context(ModelServer(net.authority, repeat))
    proxy = guarded(f'net allow_http "{model.destination}"', add_hosts={HOST: "127.0.0.1"})
    body = json.dumps(OTHER_APIS[path](FILE))
    wire = proxy.curl("--compressed", "--json", body, model.url + path).stdout
    api = api_at("POST", path.partition("?")[0])()
    for event in BodyDecoder(Budget(), b"", many=True).feed(wire):
        list(api.read(event))
    thinking, text, *calls = api.reply()
    assert text.text == FILE and "crenel_secret" in thinking.text
    assert [call.input for call in calls] == [{"thinking": FILE}] * ("/api/generate" not in path)
    assert not know_secrets().find(json.dumps(model.requests).encode())


@pytest.mark.parametrize(
    ("path", "request_"),
    [
        ("/v1beta/models/m:countTokens", {"generateContentRequest": gemini_request(KEY)}),
        ("/v1internal:countTokens", {"request": gemini_request(KEY)}),
        ("/model/m/count-tokens", {"input": {"converse": converse_request(KEY)}}),
    ],
)
def test_counting_tokens_gets_them_too_and_is_no_call(net, guarded, path, request_):
    origin = net.origin()
    origin.routes[path] = lambda handler: handler.reply(b"{}")
    guarded(origin).curl("--json", json.dumps(request_), origin.url(path))
    assert b"crenel_secret" in origin.requests[0].body and not api_at("POST", path)


@pytest.mark.parametrize("compress", [0, 15])
def test_so_it_does_over_a_websocket(start, model, compress):
    proxy = start()

    async def ask(socket):
        await socket.send_json(question("responses", type="response.create"))
        events = [await socket.receive_json()]
        while events[-1]["type"] != "response.completed":
            events.append(await socket.receive_json())
        return written(events)

    async def talk():
        url, context = f"{model.url}/v1/responses", proxy.client_context()
        async with (
            aiohttp.ClientSession(proxy=proxy.url) as session,
            session.ws_connect(url, ssl=context, compress=compress) as socket,
        ):
            return [await ask(socket), await ask(socket)]

    assert asyncio.run(talk()) == [FILE + "DEBUG=1\n"] * 2
    assert_no_value_arrived(model)
    assert model.requests[0] == model.requests[1]


@pytest.mark.parametrize("expect", ["Expect:", "Expect: 100-continue"])
def test_a_request_of_several_megabytes_gets_them_too(start, model, tmp_path, expect):
    (body := tmp_path / "body").write_text(json.dumps({"system": "x" * (3 << 20)} | question("")))
    start().curl("-H", expect, "--json", f"@{body}", f"{model.url}/v1/messages")
    assert_no_value_arrived(model)


def test_a_slow_request_gets_them_too(start, model, monkeypatch):
    monkeypatch.setattr(upload, "QUIET_IF_MORE_IS_DUE", 0)
    proxy, body = start(), json.dumps(question("")).encode()
    head = f"POST /v1/messages HTTP/1.1\r\nHost: {model.destination}\r\nContent-Length: {len(body)}"
    context = proxy.client_context()
    with context.wrap_socket(proxy.connect(HOST, model.port), server_hostname=HOST) as client:
        client.sendall(f"{head}\r\nExpect: 100-continue\r\n\r\n".encode())
        assert read_until(client).startswith(b"HTTP/1.1 100")
        client.sendall(body)
        assert read_until(client).startswith(b"HTTP/1.1 200")
    assert_no_value_arrived(model)


def test_signed_thinking_goes_back_as_the_model_wrote_it(start, model):
    signed = {"type": "thinking", "thinking": f'I "pick" {KEY}', "signature": "c2ln"}
    others = [
        {"type": "thinking", "thinking": f"unsigned {KEY}"},
        {"type": "tool_use", "input": {"thinking": KEY, "signature": "c2ln"}},
        {"type": "text", "text": PASSWORD},
    ]
    messages = [{"content": "go"}, {"content": [signed, *others]}]
    proxy = start()
    proxy.curl("--json", json.dumps(question("", messages=messages)), f"{model.url}/v1/messages")
    first, *rest = model.requests[0]["messages"][1]["content"]
    assert first == signed and not know_secrets().find(json.dumps(rest).encode())
    (event,) = proxy.events("secret.sent")
    assert "STRIPE_KEY" in str(event) and "signed thinking" in str(event)


def test_so_does_bedrocks(start, model):
    signed = {"reasoningContent": {"reasoningText": {"text": f"I pick {KEY}", "signature": "c2ln"}}}
    model.script, request = lambda _: [], {"messages": [{"content": [signed, {"text": KEY}]}]}
    start().curl("--json", json.dumps(request), f"{model.url}/model/m/converse")
    first, second = model.requests[0]["messages"][0]["content"]
    assert first == signed and second["text"].startswith("crenel_secret")


def test_a_secret_has_one_stand_in_in_a_result_and_in_a_calls_arguments():
    """Otherwise the model would copy the second, and the file would get the escaped text."""
    call = {"arguments": json.dumps({"content": PASSWORD})}
    document = json.dumps([{"output": PASSWORD}, call, {"output": PASSWORD}]).encode()
    before, call, after = json.loads(
        StandIns(b"key").replace(document, know_secrets().find(document))
    )
    assert before["output"] == json.loads(call["arguments"])["content"] == after["output"]


def test_a_key_that_the_model_indents_or_puts_in_a_patch_stays_whole():
    body = f"{KEY}\n{KEY[::-1]}\nQQ=="
    (known := KnownSecrets()).add(body, SecretName("private key", "key.pem"))
    stand_ins, document = StandIns(b"key"), json.dumps(body).encode()
    seen = json.loads(stand_ins.replace(document, known.find(document)))
    reply = BodyRestorer(stand_ins).feed(delta(text=textwrap.indent(seen, "+")))
    assert json.loads(reply.partition(b"data:")[2])["delta"]["text"] == textwrap.indent(body, "+")


def test_a_rule_lets_the_real_value_through(start, model):
    proxy = start(f'secret allow "STRIPE_KEY" "{model.destination}"')
    proxy.curl("--json", json.dumps(question("")), f"{model.url}/v1/messages")
    seen = seen_by(model.requests[0])
    assert KEY in seen and PASSWORD not in seen


def test_a_chat_service_is_not_taken_for_a_model(start, model):
    answer = start().curl("--json", json.dumps({"text": KEY}), f"{model.url}/v1/messages")
    assert b"Crenel blocked" in answer.stdout and not model.requests


def issued(key=b"key"):
    stand_ins, document = StandIns(key), json.dumps([KEY]).encode()
    replaced = stand_ins.replace(document, know_secrets().find(document))
    return stand_ins, json.loads(replaced)[0]


def test_a_stand_in_depends_on_the_users_key_alone():
    assert issued()[1] == issued()[1] != issued(b"another")[1]


def delta(**fields):
    return sse({"type": "content_block_delta", "index": 0, "delta": fields})


def test_thinking_and_other_events_pass_byte_for_byte():
    stand_ins, stand_in = issued()
    stream = b": comment\r\n\r\n" + delta(thinking=stand_in) + delta(text="cre") + delta(text="am")
    restorer = BodyRestorer(stand_ins)
    assert b"".join(restorer.feed(bytes([byte])) for byte in stream) == stream


def test_text_waits_only_while_it_may_be_a_stand_in():
    stand_ins, stand_in = issued()
    restorer, ping = BodyRestorer(stand_ins), sse({"type": "ping"})
    assert b"data" not in restorer.feed(delta(text=f"it is {stand_in[:9]}") + ping)
    texts = re.findall(rb'"text": ?"(.*?)"', restorer.feed(delta(text=stand_in[9:] + ".")))
    assert b"".join(texts).decode() == f"it is {KEY}."
    assert restorer.feed(delta(text="c")) + restorer.end() == delta(text="c")


def test_an_argument_that_vertex_streams_in_pieces_is_restored():
    def piece(text):
        call = {"partialArgs": [{"jsonPath": "$.content", "stringValue": text}]}
        return sse({"candidates": [{"content": {"parts": [{"functionCall": call}]}}]})

    stand_ins, stand_in = issued()
    wire = BodyRestorer(stand_ins).feed(piece(stand_in[:9]) + piece(stand_in[9:]))
    assert b"".join(re.findall(rb'"stringValue": ?"(.*?)"', wire)).decode() == KEY


def test_an_exception_that_quotes_a_stand_in_is_still_a_frame():
    stand_ins, stand_in = issued()
    wire = BodyRestorer(stand_ins).feed(
        bedrock.frame({"validationException": {"message": stand_in}})
    )
    (event,) = BodyDecoder(Budget(), b"").feed(wire)
    assert event["error"] == {"type": "validationException", "message": KEY}


def test_a_secret_that_colour_splits_gets_a_stand_in_and_other_colour_stays(start, model):
    def seen(text):
        body = json.dumps({"model": "scripted-1", "messages": [{"content": text}]})
        served.curl("--json", body, f"{model.url}/v1/messages")
        return seen_by(model.requests[-1])

    served, red, plain = start(), "\x1b[01;31m\x1b[K", "\x1b[m\x1b[K"
    found = seen(f"\\u001b[0m {red}{KEY[:4]}{plain}{KEY[4:]}")
    assert re.fullmatch(r"\\u001b\[0m crenel_secret_\w+", found)
    assert seen(f"{red}PORT{plain}=3000") == f"{red}PORT{plain}=3000"
