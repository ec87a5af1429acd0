import re
import threading

from crenel.engine.control import sockets
from crenel.engine.control.messages import Reply
from crenel.engine.guest.channel import encode
from crenel.engine.record.schema import NETWORK, TRACES
from crenel.engine.record.spans import OpenSpan
from crenel.engine.util import paths
from support.records import crash, exchange, message, sample_run, start_run


def shown(result):
    """The output's lines, with `T` for a time and `D` for a duration."""
    assert result.returncode == 0, result.stderr
    text = re.sub(r"\[\d\d:\d\d:\d\d\.\d{3}\]", "[T]", result.stdout)
    return re.sub(r"\([\d.]+m?s\)", "(D)", text).splitlines()


def test_the_tree(crenel):
    run_id = sample_run().run_id
    assert shown(crenel("trace", run_id[:8])) == [
        f"TRACE {run_id}",
        "├─ run/start (D)",
        "├─ container/create (D)",
        "├─ proxy/start (D)",
        "├─ container/start (D)",
        "├─ container/wait (D)",
        "│  ├─ network/request GET a.test/user (D)",
        "│  ├─ network/request GET a.test/admin (D)",
        "│  ├─ network/request POST c.test/v1 (D)",
        "│  └─ network/request GET b.test/track (D) blocked",
        "└─ container/stop (D)",
    ]


def test_open_spans_and_orphans(crenel):
    recorder = start_run()
    recorder.end_span(OpenSpan("orphan", "0" * 16), failed=True)
    recorder.open_span(wait := OpenSpan("container/wait"))
    recorder.in_flight(exchange(path="/stream?a=1", parent=wait.id))
    recorder.flush()
    expected = [
        "├─ orphan (D) failed",
        "└─ container/wait (running)",
        "   └─ network/request GET a.test/stream (running)",
    ]
    assert shown(crenel("trace"))[1:] == expected
    crash(recorder)
    assert shown(crenel("trace"))[1:] == [x.replace("running", "unfinished") for x in expected]


def test_network(crenel):
    sample_run()
    requests = [
        "[T] GET https://a.test/user 200 (D)",
        "[T] GET https://a.test/admin 401 (D)",
        "[T] POST https://c.test/v1 200 (D)",
        "[T] GET https://b.test/track 403 (D) blocked",
    ]
    assert shown(crenel("trace", "--network")) == requests
    assert shown(crenel("trace", "--network", "-v")) == [
        requests[0],
        "  Request Headers:",
        "    User-Agent: curl/8",
        "    Authorization: Bearer [REDACTED]",
        "  Response Headers:",
        "    Content-Type: application/json",
        "  Response Body:",
        '    {"login": "octo"}',
        *requests[1:],
    ]


def test_raw_connections_failures_and_cut_bodies(crenel):
    recorder = start_run()
    raw = {"method": "TCP", "url": "tcp://a.test:22", "protocol": "TCP", "status": None}
    recorder.exchange(exchange(**raw, request=message(b"ab"), response=message(b"abc")))
    recorder.exchange(exchange(status=None, error="reset", response=message(b"x" * 9000)))
    recorder.flush()
    assert shown(crenel("trace", "--network")) == [
        "[T] TCP tcp://a.test:22 - (D) 2 bytes sent, 3 received",
        "[T] GET https://a.test/ - (D) failed: reset",
    ]
    assert "  Response Body (truncated):" in shown(crenel("trace", "--network", "-v"))


def test_decisions(crenel):
    sample_run()
    assert shown(crenel("trace", "--decisions"))[-8:] == [
        "[T] APPROVED POST https://c.test/v1",
        "  reason: approved",
        "  scope: once",
        "  by: dashboard",
        "  held: 1.2s",
        "[T] DENIED   GET https://b.test/track",
        "  reason: no allow_http rule matches",
        '  allow with: net allow_http "b.test"',
    ]


def test_requests_in_flight(crenel):
    """The test answers on the control socket in the supervisor's place."""
    recorder, ended, streaming = start_run(), exchange(path="/done"), exchange(path="/stream")
    reply = {"result": {"in_flight": [recorder.in_flight(ended), recorder.in_flight(streaming)]}}
    recorder.exchange(ended)
    recorder.flush()
    paths.make_private(paths.live_dir(recorder.run_id))

    def answer():
        with listener.accept()[0] as connection:
            connection.recv(1024)
            connection.sendall(encode(Reply(**reply)))

    with sockets.listen(sockets.control_path(recorder.run_id)) as listener:
        threading.Thread(target=answer, daemon=True).start()
        assert shown(crenel("trace", "--network")) == [
            "[T] GET https://a.test/done 200 (D)",
            "[T] GET https://a.test/stream 200 (in flight)",
        ]


def test_every_view_is_inert_and_survives_damage(crenel):
    recorder, text = start_run(), "[/\x1b[2J\r\x9b"
    content = message(text.encode(), {text: text})
    fields = {"method": text, "error": text, "trace": {"reason": text, "guards": [text]}}
    recorder.exchange(exchange(path=text, request=content, response=content, **fields))
    recorder.close(0, "command")
    for name in (NETWORK, TRACES):
        path = recorder.folder / name
        path.write_bytes(b'{"url":1}\n' + path.read_bytes() + b'{"torn')
    for options in ([], ["--network", "-v"], ["--decisions"]):
        output = crenel("trace", *options, text=False).stdout.decode()
        assert output.replace("\n", "").isprintable()
        assert "[/\\x1b[2J\\r\\x9b" in output and output.count("a damaged line") == 1


def test_json_is_the_stored_file(crenel):
    folder = sample_run().folder
    for options, name in [([], TRACES), (["--network"], NETWORK), (["--decisions"], NETWORK)]:
        assert crenel("trace", *options, "--output", "json").stdout == (folder / name).read_text()
