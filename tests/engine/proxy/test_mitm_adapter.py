"""One module uses mitmproxy's private parts, and these tests say when those parts change."""

import ast
import inspect
import re
import subprocess
import sys
from collections.abc import Mapping
from functools import reduce
from importlib.metadata import version
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
ADAPTER = "engine/proxy/http/mitm_adapter.py"
ADVICE = f"mitmproxy {version('mitmproxy')} or h2 {version('h2')} has changed: update {ADAPTER}"

# For each module of mitmproxy.proxy.layers.http, what the adapter calls, overrides or reads.
# Parameters are given for a function. A name after a colon is set on a new instance.
RELIED_ON = {
    "_base": ["HttpEvent(stream_id)", "ReceiveHttp(event)"],
    "_events": [
        "ErrorCode.CANCEL",
        "ErrorCode.KILL",
        "RequestHeaders(stream_id, request, end_stream, replay_flow)",
        "ResponseHeaders(stream_id, response, end_stream)",
        *(
            f"{side}{part}"
            for side in ("Request", "Response")
            for part in (
                "Data(stream_id, data)",
                "Trailers(stream_id, trailers)",
                "EndOfMessage(stream_id)",
                "ProtocolError(stream_id, message, code)",
                "ProtocolError.code",
            )
        ),
    ],
    "_http1": [
        "Http1Connection.read_headers(self, event)",
        "Http1Connection.read_body(self, event)",
        "Http1Connection.make_pipe(self)",
        "Http1Connection.mark_done(self, request, response)",
        "Http1Connection._handle_event(self, event)",
        "Http1Connection.wait",
        "Http1Connection.done",
        "Http1Server: buf conn state stream_id ReceiveEndOfMessage ReceiveProtocolError",
        "Http1Client: buf conn response request_done response_done ReceiveProtocolError",
    ],
    "_http2": [
        "Http2Server: conn h2_conf h2_conn streams ReceiveProtocolError",
        "Http2Client: our_stream_id their_stream_id provisional_max_concurrency",
        "Http2Client: h2_conn.stream_buffers h2_conn.stream_trailers ReceiveProtocolError",
    ],
    "_http_h2": [
        "BufferedH2Connection(config)",
        "BufferedH2Connection.initiate_connection(self)",
        "BufferedH2Connection.acknowledge_received_data(self, acknowledged_size, stream_id)",
        "BufferedH2Connection._receive_goaway_frame(self, frame)",
    ],
}


def find(start, path):
    try:
        return reduce(getattr, path.split("."), start)
    except AttributeError:
        pytest.fail(f"{path} is gone. {ADVICE}")


def modules_after(statement):
    code = f"import sys; {statement}; print(*sys.modules)"
    done = subprocess.run([sys.executable, "-I", "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, f"{ADVICE}\n{done.stderr}"
    return done.stdout.split()


@pytest.mark.parametrize(
    ("module", "part"), [(module, part) for module in RELIED_ON for part in RELIED_ON[module]]
)
def test_a_private_part_is_as_the_adapter_expects(module, part):
    try:
        from crenel.engine.proxy.http import mitm_adapter, mitm_http2  # noqa: F401
    except (ImportError, AttributeError) as error:
        pytest.fail(f"{error}. {ADVICE}")
    path, *rest = re.findall(r"[\w.]+", part)
    found = find(sys.modules[f"mitmproxy.proxy.layers.http.{module}"], path)
    if ":" in part:
        layer = found(mitm_adapter.new_context())
        for name in rest:
            find(layer, name)
    elif rest:
        assert list(inspect.signature(found).parameters) == rest, f"{path} differs. {ADVICE}"


def test_headers_are_looked_up_as_mitmproxy_would():
    from crenel.engine.proxy.http.mitm_adapter import http

    fields = [(b"A", b"1"), (b"Empty", b""), (b"a", b"\xff"), (b"ab", b"2"), (b"empty", b"")]
    headers = http.Headers([*fields, (b"None", b"")], Content_Type="text/html")
    for name in ("a", b"A", "EMPTY", "none", "ab", "content-type", "b", ""):
        assert headers.get(name, 0) == Mapping.get(headers, name, 0)
        assert (name in headers) == Mapping.__contains__(headers, name)
    assert headers["content-type"] == "text/html"


def test_the_index_of_headers_follows_every_change():
    from crenel.engine.proxy.http.mitm_adapter import http

    headers = http.Headers([(b"A", b"1")])
    for change in [
        lambda: headers.add("a", "2"),
        lambda: headers.insert(0, "A", "3"),
        lambda: headers.set_all("a", ["4", "5"]),
        lambda: headers.update(a="6"),
        lambda: headers.pop("a"),
        lambda: headers.set_state([[b"a", b"7"]]),
        headers.clear,
    ]:
        before = headers.get("a")
        change()
        assert before != headers.get("a") == Mapping.get(headers, "a"), ADVICE
        assert headers.copy().get("a") == headers.get("a"), ADVICE


def test_the_check_that_the_adapter_turns_off_still_exists():
    modules_after("from mitmproxy.http import MessageData; MessageData.__post_init__")


@pytest.mark.parametrize("first", ["server", "metering", "client_connection", "http.mitm_adapter"])
def test_the_proxy_loads_without_quic_and_the_other_layers(first):
    loaded = modules_after(f"import crenel.engine.proxy.{first}, crenel.engine.proxy.server")
    assert "mitmproxy.proxy.layers.http._http1" in loaded
    unused = r"quic|layers\.(dns|modes|websocket)|^h2\b"
    assert [name for name in loaded if re.search(unused, name)] == []


def imported_names(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_only_the_adapter_imports_private_parts():
    private = re.compile(r"mitmproxy(\.proxy\b|(\.\w+)*\._)")
    importers = {
        str(file.relative_to(ROOT))
        for folder in ("app", "engine", "widgets")
        for file in (ROOT / folder).rglob("*.py")
        if "mitmproxy" in file.read_text() and any(map(private.match, imported_names(file)))
    }
    assert importers == {ADAPTER, "engine/proxy/http/mitm_http2.py"}
