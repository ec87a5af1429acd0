"""`pending`, `approve` and `deny`, against real runs of curl in a sandbox."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import orjson
import pytest

from crenel.app.cli import dispatch
from crenel.engine.control import client
from crenel.engine.record import runs
from crenel.engine.record.schema import EVENTS, LOGS, NETWORK
from support.backends import need
from support.fixtures import eventually
from support.origins import Origin
from support.terminal import Terminal
from support.zone_runs import declare, listener

CURL = "curl -sS -o /dev/null -w '%{http_code}\\n'"


class Site(ThreadingHTTPServer):
    request_queue_size = 512

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Page)
        self.seen = []
        self.a = f"a.test:{self.server_port}"


class Page(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.seen.append(self.path)
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def site():
    with Site() as server:
        Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def start(crenel, bubblewrap):
    """Starts a shell script in a detached run, and returns the run's id."""
    need("curl")
    started = []

    def run(script, unlisted="ask", hosts=("a.test",)):
        options = [f"--add-host={host}:127.0.0.1" for host in hosts]
        options += [*bubblewrap, f"--unlisted={unlisted}", "--ask-timeout=150"]
        result = crenel("run", "-d", *options, "--", "sh", "-c", script)
        assert result.returncode == 0, result.stderr
        started.append(result.stdout.strip().removeprefix("run_"))
        return started[-1]

    yield run
    for run_id in started:
        if runs.find(run_id).state == "running":
            crenel("stop", run_id)


def until(condition):
    deadline = time.monotonic() + 90
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return result


def asked(run_id, state="waiting", count=1):
    """Waits until the questions in `state` count this many requests."""

    def questions():
        found = [each for each in client.status(run_id)["questions"] if each["state"] == state]
        return found if sum(each["count"] for each in found) >= count else None

    return until(questions)


def recorded(run_id, name):
    """The lines of one of the run's files, once the run has ended."""
    until(lambda: runs.find(run_id).state == "exited")
    return list(map(orjson.loads, (runs.find(run_id).folder / name).read_bytes().splitlines()))


def statuses(run_id):
    return [entry["line"] for entry in recorded(run_id, LOGS) if entry["stream"] == "stdout"]


def after(flag):
    return f"until [ -e {flag} ]; do sleep 0.05; done"


def test_a_held_request_is_listed_and_goes_on_when_approved(crenel, site, start):
    run_id = start(f"{CURL} http://{site.a}/page?q=1")
    asked(run_id)
    header, row = crenel("pending").stdout.splitlines()
    assert header.split()[:7] == ["RUN", "ID", "DESTINATION", "STATE", "COUNT", "LEFT", "REQUEST"]
    assert row.split()[:4] == [run_id[:8], site.a, "waiting", "1"]
    assert "  GET /page  curl -sS " in row
    listed = orjson.loads(crenel("pending", run_id[:8], "--output", "json").stdout)
    assert (listed["run"], listed["host"]) == (run_id, "a.test")

    wrong = crenel("approve", run_id, "b.test")
    assert wrong.returncode == 2
    assert f"Waiting: {site.a}" in wrong.stderr
    assert site.seen == []

    assert "1 request let through" in crenel("approve", run_id, "A.TEST", "--reference=T-1").stderr
    assert statuses(run_id) == ["200"]
    (entry,) = recorded(run_id, NETWORK)
    assert entry["decision"] == "approved"
    assert entry["decision_trace"].items() >= {"by": "cli", "reference": "T-1"}.items()
    for command in (["approve", run_id, "a.test"], ["pending", run_id]):
        assert "is not running" in crenel(*command).stderr


def test_deny_then_undo_then_allow_afterwards(crenel, site, start, workspace):
    run_id = start(f"{CURL} http://{site.a}/; {after('go')}; {CURL} http://{site.a}/")
    asked(run_id)
    assert "net deny" in crenel("deny", run_id, "--scope", "always", site.a).stderr
    assert "a deny rule wins" in crenel("approve", run_id, site.a, "--scope", "run").stderr
    assert "undone: denied" in crenel("deny", run_id, "--undo").stderr
    assert "pending --all" in crenel("pending").stderr
    assert "denied" in crenel("pending", "--all").stdout
    assert "a retry will pass" in crenel("approve", run_id, site.a).stderr
    (workspace / "go").touch()
    assert statuses(run_id) == ["403", "200"]


def test_the_retry_of_a_client_that_gave_up_passes(crenel, site, start, workspace):
    get = f"{CURL} http://{site.a}/"
    run_id = start(f"{get} & {after('quit')}; kill $!; {after('go')}; {get}")
    asked(run_id)
    (workspace / "quit").touch()
    asked(run_id, "abandoned")
    assert crenel("approve", run_id, site.a).returncode == 0
    (workspace / "go").touch()
    assert statuses(run_id) == ["200"]
    assert site.seen == ["/"]


def test_an_answer_given_ahead_and_always_serves_the_next_run(crenel, site, start, workspace):
    url = f"http://y.a.test:{site.server_port}/"
    script = f"{after('go')}; {CURL} {url}"
    run_id = start(script, hosts=["y.a.test"])
    target = f"x.a.test:{site.server_port}"
    result = crenel("approve", run_id, target, "--scope", "always", "--applies-to", "wildcard")
    assert result.returncode == 0, result.stderr
    (workspace / "go").touch()
    assert statuses(run_id) == ["200"]
    assert statuses(start(script, "deny", ["y.a.test"])) == ["200"]


def test_a_host_with_questions_on_two_ports_needs_the_port(crenel, start):
    run_id = start(f"{CURL} http://a.test/ & {CURL} https://a.test/; wait")
    asked(run_id, count=2)
    assert "Name the port" in crenel("deny", run_id, "a.test").stderr
    assert crenel("deny", run_id, "a.test:80").returncode == 0
    assert [question["port"] for question in asked(run_id)] == [443]


def test_the_users_approver_answers_when_nobody_watches(site, start, crenel_home, tmp_path):
    program = tmp_path / "approver"
    program.write_text("""#!/bin/sh\ngrep -q /yes && echo '{"allow": true, "by": "ops"}'\n""")
    program.chmod(0o755)
    crenel_home.mkdir(exist_ok=True)
    (crenel_home / "config.yaml").write_text(f"approver: [{program}]\n")
    run_id = start(f"{CURL} http://{site.a}/yes; {CURL} http://{site.a}/no", "auto")
    assert statuses(run_id) == ["200", "403"]
    assert site.seen == ["/yes"]


def test_200_parallel_requests_and_approvals_leave_one_intact_chain(crenel, site, start, workspace):
    hosts = [f"h{n}.test" for n in range(200)]
    parallel = "--parallel --parallel-immediate --parallel-max 200"
    run_id = start(f"{CURL} {parallel} 'http://h[0-199].test:{site.server_port}/'", hosts=hosts)
    questions = asked(run_id, count=200)

    def approve(question):
        shown = {"question": question["id"], "newest": question["newest"]}
        scope = "run" if question["id"] % 2 else "once"
        return client.answer(run_id, shown | {"allow": True, "scope": scope, "by": "test"})

    with (
        Terminal([run_id], workspace) as one,
        Terminal([run_id], workspace) as other,
        ThreadPoolExecutor(32) as pool,
    ):
        for dashboard, pane in ((one, "4"), (other, "5")):
            dashboard.expect("200 waiting")
            dashboard.type(pane)
        answers = pool.map(approve, questions)
        eventually(lambda: all("200 requests" in each.text() for each in (one, other)))
        assert all("1 request let through" in line for line in answers)
    assert statuses(run_id) == ["200"] * 200
    events = [event["event"] for event in recorded(run_id, EVENTS)]
    assert events.count("net.approval_requested") == events.count("net.approved") == 200
    audit = crenel("audit", run_id)
    assert (audit.returncode, "INTACT" in audit.stdout) == (0, True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["approve", "nosuchrun", "a.test"], "no run matches"),
        (["deny", "run"], "either HOST[:PORT] or --undo"),
        (["approve", "run", "a.test", "--undo"], "either HOST[:PORT] or --undo"),
        (["approve", "run", "a.test", "--scope", "forever"], "invalid choice"),
    ],
)
def test_bad_usage_gets_one_message(crenel, arguments, message):
    result = crenel(*arguments)
    assert result.returncode == 2
    assert message in result.stderr
    assert "Traceback" not in result.stderr


def test_pending_with_no_runs(crenel):
    result = crenel("pending")
    assert (result.returncode, result.stdout) == (0, "")
    assert "nothing waits" in result.stderr


def test_pending_fails_for_a_run_that_does_not_answer(start, monkeypatch, capsys):
    asking, stopped = start(f"{CURL} http://a.test/"), runs.find(start("sleep 170"))
    until(lambda: client.status(asking)["questions"])
    call = client.call

    def impatient(run_id, request):
        monkeypatch.setattr(client, "REPLY_TIMEOUT", 0.1 if run_id == stopped.id else 60)
        return call(run_id, request)

    monkeypatch.setattr(client, "call", impatient)
    os.kill(stopped.metadata["pid"], signal.SIGSTOP)
    try:
        assert dispatch(["pending"]) == 2
        assert "a.test:80" in capsys.readouterr().out
        client.stop(asking)
        runs.wait_for(runs.find(asking).folder)
        assert dispatch(["pending"]) == 2
    finally:
        os.kill(stopped.metadata["pid"], signal.SIGCONT)
    said = capsys.readouterr().err
    assert f"{stopped.short_id} does not answer" in said and "nothing waits" not in said


def test_the_summary_counts_destinations_past_those_that_it_keeps(crenel, bubblewrap):
    need("curl")
    urls = ["http://h[1-1100].test/", "http://h[1091-1100].test/"]
    said = crenel("run", *bubblewrap, "--unlisted=deny", "--", "curl", "-s", *urls).stderr
    assert "1,110 requests blocked, to 1,100 destinations:" in said
    assert "and 1070 more" in said


@pytest.mark.parametrize("framing", ["-H 'Expect: 100-continue'", "-H Transfer-Encoding:chunked"])
def test_pending_shows_the_body_that_an_ask_rule_holds(crenel, bubblewrap, framing):
    body = '{"title":"Release","password":"hunter2-fake"}'
    with Origin() as origin:
        host = f"a.test:{origin.port}"
        rules = [f"--rule=net allow_tcp {host}", f"--rule=net ask {host} POST"]
        post = f"{CURL} --expect100-timeout 170 {framing} -d '{body}' http://{host}/notes"
        options = [*bubblewrap, *rules, "--add-host=a.test:127.0.0.1", "--unlisted=ask"]
        script = f"{CURL} http://{host}/; {post}"
        run_id = crenel("run", "-d", *options, "--", "sh", "-c", script).stdout.strip()
        asked(run_id)
        shown = until(lambda: "Body (45 B)\n" in (text := crenel("pending", "-v").stdout) and text)
        assert "POST /notes (45 B), asked by net ask" in shown and "User-Agent: curl" in shown
        assert '      "title": "Release",\n' in shown and "hunter2" not in shown
        assert "User-Agent" not in str(client.status(run_id)) and len(origin.requests) == 1
        assert crenel("deny", run_id, "a.test", "--question=9").returncode == 2
        repeated = crenel("approve", run_id, "a.test")
        assert repeated.returncode == 2 and "--question 1   POST /notes" in repeated.stderr
        assert crenel("approve", run_id, "--about", "ask").returncode == 0
        assert statuses(run_id) == ["200", "200"]
    assert origin.requests[1].body == body.encode()


def test_an_mcp_tool_is_asked_about_remembered_suggested_and_forgotten(crenel, bubblewrap):
    params = '{"name":"close","arguments":{"issue":7,"password":"hunter2-fake"}}'
    call = f'{{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{params}}}'
    with Origin() as origin:
        host = f"a.test:{origin.port}"
        rules = [f"--allow={host}", f"--rule=mcp ask {host} *", "--add-host=a.test:127.0.0.1"]
        check = ["policy", "check", f"http://{host}/mcp", "--tool=close", *rules]
        line = f'mcp allow "{host}" "close"'
        assert f"allow it with: {line}" in crenel(*check).stdout
        post = f"{CURL} -H 'Content-Type: application/json' -d '{call}' http://{host}/mcp"
        options = [*bubblewrap, *rules, "--unlisted=ask"]
        run_id = crenel("run", "-d", *options, "--", "sh", "-c", post).stdout.strip()
        asked(run_id)
        shown = 'calls the MCP tool close with {"issue":7,"password":"[REDACTED]"}'
        assert shown in crenel("pending").stdout
        assert crenel("approve", run_id, host).returncode == 2 and not origin.connections
        assert line in crenel("approve", run_id, "--about=mcp", "--scope=always").stderr
        assert statuses(run_id) == ["200"]
    assert origin.requests[0].body == call.encode()
    assert crenel(*check).returncode == 0
    assert line in crenel("policy", "suggest", run_id).stdout
    assert line in crenel("policy", "forget", host).stderr


def test_a_zone_is_entered_published_and_answered_for_by_name(crenel, bubblewrap, workspace, site):
    need("curl", "busybox")
    mounts = [each.removeprefix("--mount=") for each in bubblewrap if ":" in each]
    asking = {"unlisted": "ask", "add_hosts": ["a.test:127.0.0.1"], "env": {"WHO": "web"}}
    declare(workspace, mounts, web={"command": listener(8000), "listen": [8000], **asking})
    started = crenel("run", "-d", "--trust", *bubblewrap, "--", "sleep", "300")
    assert started.returncode == 0, started.stderr
    run = started.stdout.strip()
    try:
        assert "web   8000" in until(lambda: crenel("publish", run).stdout)
        assert "): web ready\n" in crenel("status").stdout
        assert "no port listens in the zone main" in crenel("publish", run, "--zone=main").stderr
        script = f"echo $WHO $0; {CURL} http://{site.a}/"
        with ThreadPoolExecutor() as pool:
            entered = pool.submit(
                crenel, "exec", run, "--zone", "web", "--", "sh", "-c", script, "--zone=x"
            )
            try:
                assert f"web   {site.a}" in until(lambda: crenel("pending", "--zone=web").stdout)
                assert not crenel("pending", "--zone=main").stdout
                unnamed = crenel("approve", run, site.a, "--scope=run")
                assert unnamed.returncode and "--question 1   [web] GET /" in unnamed.stderr
                assert crenel("approve", run, "--question=1", "--zone=main").returncode
                assert not site.seen
            finally:
                assert crenel("approve", run, site.a, "--zone=web").returncode == 0
        assert entered.result().stdout == "web --zone=x\n200\n"
        assert crenel("deny", run, "b.test", "--scope=run", "--zone=web").returncode == 0
        event = crenel("logs", "show", run, "--zone=web").stdout
        assert "b.test" in event
        assert crenel("exec", run, "sh", "-c", "echo x$WHO").stdout == "x\n"
    finally:
        crenel("stop", run)
