import json
import pickle
import subprocess
import sys
from pathlib import Path

from crenel.engine.record.schema import NETWORK
from support import records
from support.backends import need
from support.records import exchange, message

# The fields that HAR 1.2 requires.
MESSAGE = {"httpVersion", "cookies", "headers", "headersSize", "bodySize"}
REQUIRED = {
    "request": {"method", "url", "queryString", *MESSAGE},
    "response": {"status", "statusText", "content", "redirectURL", *MESSAGE},
    "timings": {"send", "wait", "receive"},
    "cache": set(),
}
# The proxy's tests leave only a part of mitmproxy in this process.
READ_FLOWS = """
import pickle, sys, types
from mitmproxy.io import read_flows_from_paths
flows = read_flows_from_paths(sys.argv[1:])
flows = [types.SimpleNamespace(request=it.request, response=it.response) for it in flows]
pickle.dump(flows, sys.stdout.buffer)
"""


def flows_in(file):
    return pickle.loads(subprocess.check_output([sys.executable, "-I", "-c", READ_FLOWS, file]))


def exported(crenel, workspace):
    result = crenel("export", "--har", "run.har")
    assert result.returncode == 0, result.stderr
    file = workspace / "run.har"
    assert file.stat().st_mode & 0o777 == 0o600
    log = json.loads(file.read_text())["log"]
    assert log["version"] == "1.2"
    for entry in log["entries"]:
        assert all(entry[part].keys() >= fields for part, fields in REQUIRED.items())
        assert round(sum(entry["timings"].values()), 1) == entry["time"]
    return log["entries"], flows_in(file), result.stderr


def test_mitmdump_loads_a_real_runs_requests(crenel, workspace, site, bubblewrap):
    need("curl")
    script = f"curl -s -d a=1 https://{site.destination}/form?q=x; curl -s https://b.test/"
    crenel("run", *bubblewrap, *site.allowed, "--", "sh", "-c", script)
    entries, flows, _ = exported(crenel, workspace)
    assert entries[0]["request"]["queryString"] == [{"name": "q", "value": "x"}]
    assert [entry["_decision"] for entry in entries] == ["allowed", "denied"]
    assert (flows[0].request.method, flows[0].request.text) == ("POST", "a=1")
    mitmdump = [Path(sys.executable).with_name("mitmdump"), f"--set=confdir={workspace}/mitm"]
    shown = subprocess.check_output([*mitmdump, "-nr", workspace / "run.har"], text=True)
    assert f"POST https://{site.destination}/form?q=x" in shown and "403 Forbidden" in shown


def test_every_kind_of_request_loads(crenel, workspace):
    run = records.start_run()
    records.fill(run)
    bodies = {
        "/gzip": message("déjà vu 🏰".encode(), {"Content-Encoding": "gzip"}),
        "/odd": message(b"text", {"content-encoding": "gzip, aws-chunked"}),
        "/charset": message("日本".encode(), {"Content-Type": "text/plain; charset=nonesuch"}),
        "/binary": message(bytes(100), {"Content-Type": "image/png"}),
        "/long": message(b"a " * 50_000),
    }
    for path, body in bodies.items():
        run.exchange(exchange(path=path, method="PUT", request=body, response=body))
    run.exchange(exchange(path="/reset", status=None, error="connection reset"))
    run.exchange(exchange(path="/ws", status=101, protocol="WebSocket"))
    run.exchange(exchange(url="https://[::1]:8443/ü?a=%ff", protocol="HTTP/2"))
    run.exchange(exchange(method="TCP", url="tcp://a.test:22", protocol="TCP", status=None))
    for url in ("https://[REDACTED].a.test/", "http://a.test:99999/", "http://a b/", "/relative"):
        run.exchange(exchange(url=url, outcome="denied", status=400))
    run.close(0, "command")
    with (run.folder / NETWORK).open("a") as file:
        file.write('not json\n{"url": "https://a.test/"}\n{"torn')

    entries, flows, said = exported(crenel, workspace)
    assert len(flows) == len(entries) == 12
    assert "left out 1 raw connection\n" in said and "left out 2 damaged lines" in said
    assert "left out 4 malformed requests" in said
    by_path = {flow.request.path: flow for flow in flows}
    assert by_path["/user"].request.headers["Authorization"] == "Bearer [REDACTED]"
    assert by_path["/user"].response.json() == {"login": "octo"}
    assert by_path["/gzip"].response.content.decode() == "déjà vu 🏰"
    assert by_path["/binary"].response.content == b""
    assert by_path["/reset"].response.status_code == 0
    assert flows[-1].request.http_version == "HTTP/2"
    long = next(entry["response"] for entry in entries if entry["request"]["url"].endswith("/long"))
    assert (long["content"]["size"], len(long["content"]["text"])) == (100_000, 8192)


def test_a_run_without_requests_gives_an_empty_file(crenel, workspace):
    records.start_run().close(0, "command")
    assert exported(crenel, workspace)[:2] == ([], [])


def test_the_record_is_never_overwritten(crenel):
    network = records.sample_run().folder / NETWORK
    before = network.read_bytes()
    assert "part of a run's record" in crenel("export", "--har", network).stderr
    assert network.read_bytes() == before
