"""At a host with an `mcp` rule, a request passes only if it can be read in one way."""

import base64
import gzip
import http.client
import json

import pytest

from crenel.engine.proxy import upload

JSON = {"Content-Type": "application/json"}
FORM = {"Content-Type": "application/x-www-form-urlencoded"}
TEXT, GZIP = {"Content-Type": "text/plain"}, {"Content-Encoding": "gzip"}
GET = '{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"get","arguments":{"n":1}}}'
DELETE = GET.replace("get", "delete")


def in_base64(text):
    return f"=?base64?{base64.b64encode(text.encode()).decode()}?="


DOUBTFUL = [
    ("in a batch", f"[{GET}]", JSON),
    ("batch within a batch", f"[[{GET}]]", JSON),
    ("compressed", gzip.compress(GET.encode()), JSON | {"Content-Encoding": "gzip"}),
    ("a key twice", DELETE.replace('"arguments"', '"name":"get","arguments"'), JSON),
    ("a key twice", DELETE[:-1] + ',"m\\u0065thod":"ping"}', JSON),
    ("a key twice", GET.replace('"n":1', '"n":1,"n":2'), JSON),
    ("spells the key method", DELETE.replace("method", "Method"), JSON),
    ("spells the key method", DELETE.replace("method", "m\\u0065thod"), JSON),
    ("spells the key method", DELETE.replace("method", "method\\u0000"), JSON),
    ("spells the key params", GET[:-1] + ',"paramſ":{"name":"delete"}}', JSON),
    ("spells the key name", GET.replace('"arguments"', '"NAME":"delete","arguments"'), JSON),
    ("names its method", DELETE.replace("tools/call", "Tools/Call "), JSON),
    ("names its method", DELETE.replace('"tools/call"', '["tools/call"]'), JSON),
    ("without a plain name", GET.replace('"get"', '["delete"]'), JSON),
    ("without a plain name", GET.replace('"get"', '" delete"'), JSON),
    ("without a plain name", GET.replace('"get"', '"del\\u200bete"'), JSON),
    ("without a plain name", '{"id":1,"method":"tools/call","params":["delete"]}', JSON),
    ("not an object", GET.replace('{"n":1}', '"{}"'), JSON),
    ("not one JSON document", f'{{"method":"ping"}}\n{DELETE}', JSON),
    ("not one JSON document", DELETE.encode("utf-16"), JSON),
    ("not one JSON document", f"\ufeff{DELETE}", JSON),
    ("not one JSON document", GET.replace(":1}", ":NaN}"), JSON),
    ("not one JSON document", "[" * 100_000, JSON),
    ("neither an object nor an array", json.dumps(DELETE), JSON),
    ("cannot be recorded", GET.replace(":1}", ':"\\ud800"}'), JSON),
    ("neither JSON in UTF-8", GET, {"Content-Type": "application/json; charset=utf-7"}),
    ("neither JSON in UTF-8", GET, {"Content-Type": "application/cbor"}),
    ("an upload that may hold", GET, TEXT),
    ("an upload that may hold", "x\n" + DELETE.replace("/c", "\\/\\u0063"), TEXT),
    ("an upload that may hold", f"x\n{DELETE}".encode("utf-16"), TEXT),
    ("an upload that may hold", gzip.compress(DELETE.encode()), TEXT | GZIP),
    ("is not application/json", DELETE, FORM),
    ("is not application/json", DELETE, {}),
    ("a form that may hold", "method=tools%2Fcall&params%5Bname%5D=delete", FORM),
    ("Mcp-Name header", GET, JSON | {"Mcp-Name": "delete"}),
    ("Mcp-Name header", GET, JSON | {"Mcp-Name": in_base64("delete")}),
    ("Mcp-Name header", GET, JSON | {"Mcp-Name": "get", "mcp_name": "delete"}),
    ("Mcp-Method header", '{"id":1,"method":"ping"}', JSON | {"Mcp-Method": "tools/call"}),
    ("Mcp-Method header", "", {"Mcp-Method": "tools/call"}),
    ("Mcp-Param header", GET, JSON | {"Mcp-Param-N": "2"}),
    ("switch protocols", "", {"Upgrade": "websocket", "Connection": "Upgrade"}),
]
PLAIN = [
    (GET, JSON | {"Content-Encoding": "identity"}),
    (GET, JSON | {"Mcp-Method": "tools/call", "Mcp-Name": in_base64("get"), "Mcp-Param-N": "1"}),
    (GET.replace("/", "\\/"), {"Content-Type": "application/json; charset=UTF-8"}),
    ('[{"id":1,"method":"ping"},{"id":2,"result":{}}]', JSON),
    ('{"ID":1,"Name":"no JSON-RPC","messages":[{"method":"tools/call"}]}', JSON),
    ("grant_type=refresh_token&resource=https%3A%2F%2Fa.test%2Fmcp", FORM),
    ("", {}),
]


@pytest.fixture
def origin(net):
    return net.origin(tls=False)


def guarded(net, origin, allow="allow_http", **fields):
    host = origin.destination
    return net.proxy(f'net {allow} "{host}"', f'mcp deny "{host}" "delete*"', **fields)


def post(served, origin, body, headers):
    client = http.client.HTTPConnection(origin.destination)
    with served.connect("a.test", origin.port) as client.sock:
        client.request("POST", "/mcp", body.encode() if isinstance(body, str) else body, headers)
        with client.getresponse() as response:
            return response.status, response.read().decode()


def test_what_is_in_doubt_never_reaches_the_server(net, origin):
    served = guarded(net, origin)
    for doubt, body, headers in DOUBTFUL:
        status, text = post(served, origin, body, headers)
        assert doubt in text and "mcp deny" in text, (body, text)
        assert status == 403 or json.loads(text)["result"]["isError"]
    assert origin.connections == 0


def test_what_is_plain_arrives_unchanged(net, origin):
    served = guarded(net, origin)
    assert [post(served, origin, *each) for each in PLAIN] == [(200, "hello")] * len(PLAIN)
    assert [each.body.decode() for each in origin.requests] == [body for body, _ in PLAIN]


def test_the_hosts_uploads_and_git_requests_pass(net, origin):
    served, data = guarded(net, origin), bytes(range(256)) * 8000
    uploads = [
        (b'--a\r\n\r\n{"a":1}\r\n--a--', {"Content-Type": "multipart/form-data; boundary=a"}),
        (data, {"Content-Type": "application/octet-stream"}),
        (gzip.compress(b"0000"), {"Content-Type": "application/x-git-upload-pack-request"} | GZIP),
    ]
    assert [post(served, origin, *each) for each in uploads] == [(200, "hello")] * 3
    assert [each.body for each in origin.requests] == [body for body, _ in uploads]


def test_without_a_rule_nothing_is_in_doubt_and_a_batch_is_recorded(net, origin):
    served = net.proxy(origin)
    batch = f"[{GET},{DELETE.replace('"id":1', '"id":2')}]"
    origin.routes["/mcp"] = lambda handler: handler.reply(
        b'[{"id":2,"error":{"code":-32602,"message":"no"}},{"id":1,"result":{"total":3}}]'
    )
    post(served, origin, batch, JSON)
    served.network()
    calls = [event["data"] for event in served.events("tool.mcp_call")]
    assert [(each["tool"], each["output"], each["error"]) for each in calls] == [
        ("delete", None, "-32602: no"),
        ("get", '{"total":3}', None),
    ]
    assert {post(served, origin, *each[1:])[0] for each in DOUBTFUL} == {200}


def test_a_body_past_the_limit_is_refused(net, origin, monkeypatch):
    monkeypatch.setattr(upload, "MESSAGE_LIMIT", 0)
    served = guarded(net, origin)
    padded = GET.replace(":1}", f':"{"x" * 3 * upload.GATHERED}"}}')
    result = served.curl("--json", "@-", origin.url("/mcp"), input=padded.encode())
    assert b"too large to read" in result.stdout and origin.connections == 0


@pytest.mark.parametrize("name", ["delete", "DELETE_all", "ｄelete"])
def test_a_tunnelled_host_is_read_and_a_name_is_denied_in_any_form(net, origin, name):
    served = guarded(net, origin, "allow_tcp")
    status, text = post(served, origin, GET.replace("get", name), JSON)
    assert status == 200 and json.loads(text)["result"]["isError"]
    with served.connect("a.test", origin.port) as raw:
        raw.sendall(b"\0" + DELETE.encode())
        assert "raw connection" in served.network(2)[1]["decision_trace"]["reason"]
    assert origin.connections == 0
    assert post(served, origin, GET, JSON) == (200, "hello")


def test_a_yes_for_once_covers_only_the_same_arguments_and_a_host_answer_nothing(net, origin):
    served = net.proxy(origin, f'mcp ask "{origin.destination}" "*"')

    def passes(body):
        return post(served, origin, body, JSON)[1] == "hello"

    assert not passes(GET)
    for_host = {"destination": origin.destination, "allow": True, "scope": "run"}
    served.call(served.authorizer.answer, for_host)
    assert not passes(GET)
    served.answer()
    assert [passes(GET.replace(":1}", ":2}")), passes(GET), passes(GET)] == [False, True, False]


@pytest.mark.parametrize(("unlisted", "passes"), [("auto", False), ("allow", True)])
def test_a_tool_that_an_allow_list_leaves_out_is_unlisted(net, origin, unlisted, passes):
    served = net.proxy(origin, f'mcp allow "{origin.destination}" "get"', unlisted=unlisted)
    assert post(served, origin, GET, JSON)[1] == "hello"
    line = f'mcp allow \\"{origin.destination}\\" \\"delete\\"'
    assert ("hello" if passes else line) in post(served, origin, DELETE, JSON)[1]
