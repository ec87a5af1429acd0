"""Writes real runs through the recorder, with no sandbox or proxy."""

import os
import time

import orjson

from crenel.engine.record.chain.signing_key import signing_key
from crenel.engine.record.events import ApprovalRequested, Approved, RequestDenied, RunEnvironment
from crenel.engine.record.exchange import CAPTURE_LIMIT, Exchange, HttpMessage
from crenel.engine.record.redaction.redactor import Redactor
from crenel.engine.record.schema import FORMAT
from crenel.engine.record.spans import OpenSpan
from crenel.engine.record.writer import Recorder
from crenel.engine.util.clock import timestamp


def start_run(command=("make", "test"), *, secrets=(), min_level="info", key=None, age=0, **fields):
    """A live run's recorder. `age` is in seconds; `fields`, such as `name`, are metadata."""
    metadata = {
        "format": FORMAT,
        "id": os.urandom(16).hex(),
        "name": None,
        "state": "running",
        "pid": os.getpid(),
        "command": list(command),
        "cwd": "/project",
        "backend": "bubblewrap",
        "image": None,
        "started_at": timestamp(time.time() - age),
        **dict.fromkeys(("ended_at", "duration_ms", "exit_code", "exit_source", "counts")),
        **fields,
    }
    started = {name: metadata[name] for name in ("pid", "cwd", "backend", "image")}
    started |= {"argv": list(command), "fragments": ["base"], "policy": []}
    return Recorder(metadata, started, key or signing_key(), Redactor(secrets), min_level)


def crash(recorder):
    """Leaves the run as a killed supervisor would: flushed, unsealed and unlocked."""
    recorder.checkpoint()
    recorder._appender._abandon()
    recorder._unlock()


def message(body=b"", headers=None):
    pairs = [(name.encode(), value.encode()) for name, value in (headers or {}).items()]
    return HttpMessage(pairs, body[:CAPTURE_LIMIT], len(body), len(body) > CAPTURE_LIMIT)


def exchange(host="a.test", path="/", *, method="GET", parent=None, seconds=0.0, **fields):
    """An allowed HTTPS request that took `seconds`. `fields` go to the `Exchange`."""
    span = OpenSpan("network/request", parent, start=time.time() - seconds)
    rule = {"reason": "a rule allows it", "rule": f'net allow_http "{host}"', "origin": "--allow"}
    defaults = {"url": f"https://{host}{path}", "port": 443, "protocol": "HTTP/1.1"}
    defaults |= {"outcome": "allowed", "status": 200, "trace": rule}
    return Exchange(span, method, host=host, **defaults | fields)


def block(recorder, host="b.test", path="/", parent=None):
    """Records a denied request with its event."""
    why = {"reason": "no allow_http rule matches", "allow_with": f'net allow_http "{host}"'}
    where = {"operation": "network-outbound", "host": host, "port": 443}
    recorder.event(RequestDenied(msg=f"blocked {host}:443", **where, **why))
    recorder.exchange(exchange(host, path, parent=parent, outcome="denied", status=403, trace=why))


def say(recorder, role, *parts, thread=1, purpose="main", **fields):
    """Records a message of the conversation. A part that is a string is text."""
    parts = [{"type": "text", "text": part} if isinstance(part, str) else part for part in parts]
    about = {"timestamp": timestamp(), "thread": thread, "purpose": purpose, "role": role}
    recorder.message({**about, **fields, "parts": parts})


def tool_call(id, name, input, **fields):
    return {"type": "tool_call", "id": id, "name": name, "input": input, **fields}


def tool_result(id, text, failed=False, **fields):
    return {"type": "tool_result", "id": id, "text": text, "failed": failed, **fields}


def fill(recorder):
    """Three console lines, four requests (one approved, one blocked), and the usual spans."""
    variables = {"PATH": "/usr/bin:/bin", "HOME": "/home/agent"}
    recorder.event(RunEnvironment(msg="sandbox environment", vars=variables))
    for name in ("run/start", "container/create", "proxy/start", "container/start"):
        recorder.end_span(OpenSpan(name, start=time.time() - 2))
    wait = OpenSpan("container/wait", start=time.time() - 2)
    recorder.open_span(wait)
    recorder.console("stdout", b"Starting server on port 3000\nConnected to database\n")
    recorder.console("stderr", b"warning: the cache is cold\n")
    request = message(headers={"User-Agent": "curl/8", "Authorization": "Bearer fake-token"})
    response = message(b'{"login": "octo"}', {"Content-Type": "application/json"})
    recorder.exchange(
        exchange("a.test", "/user", parent=wait.id, seconds=1.5, request=request, response=response)
    )
    recorder.exchange(exchange("a.test", "/admin", parent=wait.id, status=401))
    where, answer = {"host": "c.test", "port": 443}, {"scope": "once", "by": "dashboard"}
    recorder.event(ApprovalRequested(msg="asking about c.test:443", **where))
    recorder.event(Approved(msg="approved c.test:443", **where, **answer))
    trace = {"reason": "approved", **answer, "held_ms": 1200.0}
    recorder.exchange(
        exchange("c.test", "/v1", method="POST", parent=wait.id, outcome="approved", trace=trace)
    )
    block(recorder, "b.test", "/track", wait.id)
    recorder.end_span(wait)
    recorder.end_span(OpenSpan("container/stop"))
    recorder.flush()


def sample_run(exit_code=0, **options):
    """A sealed run of what `fill` writes. Returns its recorder, for `run_id` and `folder`."""
    recorder = start_run(**options)
    fill(recorder)
    recorder.close(exit_code, "command")
    return recorder


def read(recorder, name):
    """Every entry written so far to one of the run's JSONL files."""
    recorder.flush()
    return [orjson.loads(line) for line in (recorder.folder / name).read_bytes().splitlines()]
