"""Against a real receiver. A small server of our own stands in only for one that misbehaves."""

import base64
import os
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import pairwise

import grpc
import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from crenel.engine.export.otlp.signals import Signals, describe
from crenel.engine.record.runs import load
from crenel.engine.record.schema import EVENTS, TRACES
from crenel.engine.record.spans import OpenSpan
from crenel.engine.util.clock import epoch
from support import records
from support.backends import need
from support.model_server import ModelServer
from support.zone_runs import recorded_zones

CHAT = {
    "gen_ai.operation.name": "chat",
    "gen_ai.request.model": "model-1",
    "gen_ai.usage.input_tokens": 12,
    "gen_ai.response.finish_reasons": ["tool_use"],
}


def agent_run():
    run = records.start_run(name="agent")
    records.fill(run)
    command = {"argv": ["git", "push"], "program": "/usr/bin/git", "pid": 7, "exit_code": 128}
    run.end_span(process := OpenSpan("process/exec", None, command), failed=True)
    run.end_span(OpenSpan("model/call", process.id, CHAT))
    run.close(2, "command")
    return run


def with_variables(**settings):
    return os.environ | {f"OTEL_{name}": value for name, value in settings.items()}


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
def test_a_run_arrives_as_one_trace_with_its_events(crenel, collector, protocol):
    run, url = agent_run(), collector.grpc_url if protocol == "grpc" else collector.url
    result = crenel("export", "--otlp", url, env=with_variables(EXPORTER_OTLP_PROTOCOL=protocol))
    assert result.returncode == 0, result.stderr
    spans = {span["span_id"]: span for span in collector.spans(run.run_id)}
    [root] = [span for span in spans.values() if "parent_span_id" not in span]
    stored = [span for span in records.read(run, TRACES) if span["end"]]
    assert len(collector.spans(run.run_id)) == len(stored) + 1
    for span in stored:
        sent = spans[span["span_id"]]
        assert sent["parent_span_id"] == (span["parent_span_id"] or root["span_id"])
        assert int(sent["end_time_unix_nano"]) == round(epoch(span["end"]) * 1000) * 10**6
    assert root["attributes"]["process.exit.code"] == 2
    assert root["resource"]["service.name"] == "crenel"
    assert root["resource"]["crenel.run.name"] == "agent"

    named = {span["attributes"].get("url.full", span["name"]): span for span in spans.values()}
    user = named["https://a.test/user"]
    assert (user["name"], user["kind"], user["status"]) == ("GET", "SPAN_KIND_CLIENT", {})
    assert user["attributes"] == {
        "http.request.method": "GET",
        "http.response.status_code": 200,
        "url.full": "https://a.test/user",
        "server.address": "a.test",
        "server.port": 443,
        "decision": "allowed",
    }
    assert named["https://a.test/admin"]["attributes"]["error.type"] == "401"
    assert named["https://b.test/track"]["attributes"]["error.type"] == "blocked"
    assert named["git"]["status"] == {"code": "STATUS_CODE_ERROR"}
    assert named["git"]["attributes"] == {
        "process.command_args": ["git", "push"],
        "process.executable.name": "git",
        "process.executable.path": "/usr/bin/git",
        "process.pid": 7,
        "process.exit.code": 128,
        "error.type": "128",
    }
    assert named["chat model-1"]["attributes"] == CHAT

    logs = collector.logs(run.run_id)
    assert [log["event_name"] for log in logs] == [e["event"] for e in records.read(run, EVENTS)]
    [denied] = [log for log in logs if log["event_name"] == "net.denied"]
    assert denied["severity_number"] == "SEVERITY_NUMBER_WARN"
    assert denied["body"] == {"string_value": "blocked b.test:443"}
    assert denied["attributes"]["server.address"] == "b.test"


def test_a_real_model_call_and_its_tool_call_arrive(
    crenel, collector, database, bubblewrap, origin_authority, recorded
):
    need("curl")
    with ModelServer(origin_authority, lambda _: [("Bash", {"command": "ls -l"})]) as model:
        ask = ["curl", "-s", f"{model.url}/v1/messages", "-d", '{"model": "m", "messages": []}']
        assert crenel("run", *bubblewrap, *model.flags, "--", *ask).returncode == 0
    assert crenel("export", "--otlp", collector.url, "--postgres", database.url).returncode == 0
    spans = {span["name"]: span for span in collector.spans(recorded("traces")[0]["trace_id"])}
    chain = [spans[name] for name in ("curl", "POST", "chat m", "execute_tool Bash")]
    assert all(child["parent_span_id"] == span["span_id"] for span, child in pairwise(chain))
    assert spans["chat m"]["kind"] == "SPAN_KIND_CLIENT"
    assert spans["chat m"]["attributes"]["gen_ai.usage.output_tokens"] == 20
    assert database.count("type = 'tool' AND input_summary LIKE %s", "%Bash: ls -l%") == 1


def test_the_standard_variables_are_honoured(crenel, collector):
    run = records.sample_run()
    variables = with_variables(
        EXPORTER_OTLP_TRACES_ENDPOINT=f"{collector.url}/v1/traces",
        EXPORTER_OTLP_ENDPOINT=collector.url,
        EXPORTER_OTLP_HEADERS=f"x-team={run.run_id}",
        EXPORTER_OTLP_COMPRESSION="gzip",
        SERVICE_NAME="agents",
        RESOURCE_ATTRIBUTES="deployment.environment.name=ci",
        LOGS_EXPORTER="none",
    )
    assert crenel("export", env=variables).returncode == 2
    assert collector.spans(run.run_id) == []
    assert crenel("export", "--otlp", env=variables).returncode == 0
    resource = collector.spans(run.run_id)[0]["resource"]
    assert (resource["service.name"], resource["deployment.environment.name"]) == ("agents", "ci")
    assert collector.logs(run.run_id) == []
    headers = [{k.lower(): v for k, v in one["headers"].items()} for one in collector.requests()]
    assert {one["content-encoding"] for one in headers if one.get("x-team") == run.run_id} == {
        "gzip"
    }


def test_shipping_goes_on_from_where_it_was(crenel, collector):
    def export(*options):
        assert crenel("export", *options, "--otlp", collector.url).returncode == 0
        return Counter(span["span_id"] for span in collector.spans(run.run_id))

    run = records.start_run()
    run.open_span(OpenSpan("container/wait"))
    records.fill(run)
    so_far = export()
    records.fill(run)
    records.crash(run)
    whole = export()
    assert set(so_far) < set(whole) and set(whole.values()) == {1}
    assert export() == whole
    assert len(collector.logs(run.run_id)) == len(records.read(run, EVENTS))
    errors = {span["attributes"].get("error.type") for span in collector.spans(run.run_id)}
    assert {"crashed", "unfinished"} <= errors
    assert set(export("--again").values()) == {2}


def test_a_big_run_goes_in_requests_that_grpc_accepts(crenel, collector):
    run = records.start_run()
    for _ in range(700):
        run.end_span(OpenSpan("process/exec", None, {"argv": ["cc", "a " * 4000]}))
    run.close(0, "command")
    variables = with_variables(EXPORTER_OTLP_PROTOCOL="grpc")
    assert crenel("export", "--otlp", collector.grpc_url, env=variables).returncode == 0
    assert len(collector.spans(run.run_id)) == 701


@pytest.fixture
def picky():
    """Answers each path with its entry in `statuses`, and notes the requests that it `took`."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            status = server.statuses.get(self.path, 200)
            if status == 200:
                server.took.append((self.path, self.headers["Authorization"]))
            self.send_response(status, f"for {self.headers['X-Key']}")
            self.end_headers()
            self.wfile.write(server.bodies.get(self.path, b""))

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.statuses, server.bodies, server.took = {}, {}, []
        server.url = f"http://me:hunter2@127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


# A logs response has the same field numbers.
REJECTS_ONE = ExportTraceServiceResponse(
    partial_success={"rejected_spans": 1, "error_message": "too old\x1b[2J"}
).SerializeToString()


def test_rejected_items_are_reported_and_not_sent_again(crenel, picky):
    records.sample_run()
    picky.bodies["/v1/traces"] = REJECTS_ONE
    picky.bodies["/v1/logs"] = b'{"partialSuccess": {"rejectedLogRecords": "1"}}'
    first, second = (crenel("export", "--otlp", picky.url) for _ in range(2))
    assert first.returncode == 2 and "hunter2" not in first.stderr
    assert "rejected 3 of its spans and events: too old\\x1b[2J" in first.stderr
    assert (second.returncode, len(picky.took)) == (0, 3) and "3 rejected earlier" in second.stderr
    picky.bodies.clear()
    again = crenel("export", "--again", "--otlp", picky.url)
    assert again.returncode == 0 and "rejected" not in again.stderr


def test_a_rejection_over_grpc_while_the_run_lasts_is_still_reported_at_its_end(crenel):
    class Handler(grpc.GenericRpcHandler):
        def service(self, _):
            return grpc.unary_unary_rpc_method_handler(lambda *_: answers.pop() if answers else b"")

    answers, server = [REJECTS_ONE], grpc.server(ThreadPoolExecutor(1), [Handler()])
    url = f"http://127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    variables = with_variables(EXPORTER_OTLP_PROTOCOL="grpc")
    records.fill(run := records.start_run())
    server.start()
    try:
        for step in (run.flush, lambda: run.close(0, "command")):
            step()
            result = crenel("export", "--otlp", url, env=variables)
            assert result.returncode == 2 and "rejected 1 of" in result.stderr
    finally:
        server.stop(0).wait()


def test_a_redirection_is_not_a_delivery(crenel, picky):
    records.sample_run()
    picky.statuses["/v1/traces"] = 302
    result = crenel("export", "--otlp", picky.url)
    assert result.returncode == 2 and "it redirects" in result.stderr


def test_refused_events_are_tried_again_without_repeating_spans(crenel, picky):
    records.sample_run()
    picky.statuses["/v1/logs"] = 404
    variables = with_variables(EXPORTER_OTLP_HEADERS="x-key=key-4567")
    for _ in range(2):
        result = crenel("export", "--otlp", picky.url, env=variables)
        assert result.returncode == 2
        assert (
            "did not take the logs" in result.stderr and "OTEL_LOGS_EXPORTER=none" in result.stderr
        )
        assert "hunter2" not in result.stderr and "key-4567" not in result.stderr
    picky.statuses.clear()
    assert crenel("export", "--otlp", picky.url).returncode == 0
    login = f"Basic {base64.b64encode(b'me:hunter2').decode()}"
    assert picky.took == [("/v1/traces", login), ("/v1/logs", login), ("/v1/traces", login)]


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"EXPORTER_OTLP_PROTOCOL": "http/json"}, "to http/protobuf or grpc, not 'http/json'"),
        ({"EXPORTER_OTLP_TIMEOUT": "0.5"}, "did not take the traces"),
    ],
)
def test_a_failure_is_one_message(crenel, picky, setting, message):
    records.sample_run()
    picky.statuses["/v1/traces"] = 503
    result = crenel("export", "--otlp", picky.url, env=with_variables(**setting))
    assert result.returncode == 2
    assert message in result.stderr and len(result.stderr.splitlines()) == 2


@pytest.mark.parametrize(
    ("attributes", "name", "expected"),
    [
        ({"method": "TCP", "url": "tcp://[::1]:22"}, "TCP", {"server.address": "::1"}),
        (
            {"method": "PURGE", "url": "http://a.test:81/"},
            "HTTP",
            {"http.request.method": "_OTHER"},
        ),
        ({"method": "GET", "url": "http://[REDACTED]/"}, "GET", {"url.full": "http://[REDACTED]/"}),
        ({"argv": []}, "process", {"process.command_args": []}),
        (
            {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "Bash"},
            "execute_tool Bash",
            {},
        ),
        ({"new": 1}, "some/span", {"new": 1}),
    ],
)
def test_unusual_spans(attributes, name, expected):
    described = describe(OpenSpan("some/span", None, attributes).line("0" * 32, 1))
    assert described.name == name
    assert described.attributes.items() >= expected.items()


def test_spans_and_events_say_their_zone():
    run = recorded_zones()
    signals = Signals(load(run.folder), "laptop")
    for span in records.read(run, TRACES):
        assert signals.span(span).attributes["crenel.zone"] == span["zone"]
    logs = [signals.log(event).log_record for event in records.read(run, EVENTS)]
    assert {log.attributes["crenel.zone"] for log in logs} == {"main", "db", "db-tools"}
    assert [*signals.root().attributes["crenel.zones"]] == ["main", "db", "db-tools"]
