"""What is granted or answered for one zone is worth nothing in another."""

import json

import pytest

from crenel.app.terminal.notifications import how_to_answer, waiting_line
from crenel.engine.config.remembered_rules import RememberedRules
from crenel.engine.control import client
from crenel.engine.model.project import Project
from crenel.engine.util.errors import CrenelError
from support.fixtures import eventually
from support.grants import PLACEHOLDER, SECRET, files_holding, grant, no_keyring  # noqa: F401
from support.model_server import ModelServer, Reply, Usage
from support.zone_runs import declare, listener

pytestmark = pytest.mark.usefixtures("bubblewrap")

KNOWN = {"add_hosts": ["a.test:127.0.0.1"]}


def test_an_answer_is_for_its_zone_alone(crenel, workspace, site, recorded):
    fetch = ["sh", "-c", f"curl -s {site.url()}; echo; sleep 600"]
    declare(workspace, one={"command": fetch} | KNOWN, two={"command": fetch} | KNOWN)
    flags = "--trust", "--backend=bubblewrap", "--unlisted=ask", "-d", *site.known
    run = crenel("run", *flags, "--", *fetch).stdout.strip()

    def waiting():
        found = client.status(run)["questions"]
        return {each["zone"]: each for each in found if each["state"] == "waiting"}

    def answer(question, **fields):
        which = {"question": question["id"], "newest": question["newest"], "by": "test"}
        return client.answer(run, which | {"allow": True, "scope": "always"} | fields)

    def remembered():
        project = Project.at(workspace)
        return [zone for zone in asked if RememberedRules(project, zone).rules()]

    eventually(lambda: len(waiting()) == 3)
    asked = waiting()
    assert sorted(each["id"] for each in asked.values()) == [1, 2, 3]
    line = waiting_line(asked["one"], how_to_answer(asked["one"], run, None))
    assert "from the zone one waits" in line and f"--question {asked['one']['id']}`" in line
    with pytest.raises(CrenelError, match="was answered or has changed"):
        answer(asked["one"], zone="two")
    with pytest.raises(CrenelError, match="only main, one, two"):
        answer(asked["one"], zone="three")
    assert answer(asked["one"]).startswith("zone one: allowed")
    eventually(lambda: site.requests)
    assert waiting().keys() == {"main", "two"} and remembered() == ["one"]
    answer(asked["two"], allow=False, scope="run")
    assert waiting().keys() == {"main"}
    assert [client.undo(run)[:16] for _ in "12"] == ["zone two: undone", "zone one: undone"]
    assert not remembered()
    crenel("stop", run)
    summary = crenel("wait", run).stderr
    assert "2 requests blocked, to 2 destinations" in summary
    assert f"\n  {site.destination}   ×1   allow with: " in summary
    assert f"\n  zone two: {site.destination}   ×1" in summary
    decisions = {each["zone"]: each["decision"] for each in recorded("network")}
    assert decisions == {"one": "approved", "two": "denied", "main": "denied"}
    assert len(site.requests) == 1


def test_a_placeholder_is_worth_nothing_in_another_zone(crenel, workspace, site, crenel_home):
    grant(site.destination)
    send = f"curl -s -H 'Authorization: Bearer {PLACEHOLDER}'"
    command = listener(81, f"{send} {site.url('/zone')}")
    declare(workspace, tool={"command": command, "listen": [81], "grants": ["acme"]} | KNOWN)
    run = "run", "--trust", "--backend=bubblewrap", *site.allowed
    result = crenel(*run, "--", "sh", "-c", f'echo "[$ACME]"; {send} {site.url("/main")}')
    assert result.stdout.startswith("[]\n") and "grant acme" in result.stderr
    sent = {each.path: each.headers["Authorization"] for each in site.requests}
    assert sent == {"/zone": f"Bearer {SECRET}", "/main": f"Bearer {PLACEHOLDER}"}
    assert not files_holding(crenel_home / "runs", SECRET)
    (events,) = crenel_home.glob("runs/*/events.jsonl")
    lines = map(json.loads, events.read_text().splitlines())
    assert {each["zone"] for each in lines if "credential" in each["event"]} == {"tool"}
    leak = crenel(*run, f"--env=COPY={SECRET}", "--", "true")
    assert leak.returncode == 125 and "COPY would carry the secret of the grant" in leak.stderr


def test_one_budget_covers_all_zones(crenel, workspace, recorded):
    reply = Reply(model=None, usage=Usage(input=0, output=40_000, cache_read=0, cache_write=0))
    with ModelServer(None, lambda _: reply) as model:
        said = [{"role": "user", "content": "hello"}]
        body = json.dumps({"model": "claude-sonnet-4-5", "messages": said})
        call = f"curl -sf -o /dev/null {model.url}/v1/messages -d '{body}'"
        host = model.destination.partition(":")[0]
        allowed = {
            "policy": f"net allow_http {model.destination}",
            "add_hosts": [f"{host}:127.0.0.1"],
        }
        declare(workspace, tool={"command": listener(81, call), "listen": [81]} | allowed)
        flags = "--trust", "--backend=bubblewrap", "--budget=1", *model.flags
        result = crenel("run", *flags, "--", "sh", "-c", f"{call} && {call}")
    assert "2 model calls cost $1.20" in result.stderr and "1 model call refused" in result.stderr
    threads = {(each["zone"], each["thread"]) for each in recorded("conversation")}
    assert threads == {("tool", 1), ("main", 2)}


def test_a_zone_with_a_grant_reads_the_workspace_and_runs_none_of_it(
    crenel, workspace, recorded, monkeypatch
):
    grant("acme.test")
    (workspace / "id").write_text("#!/bin/sh\necho planted")
    (workspace / "id").chmod(0o755)
    monkeypatch.setenv("PATH", f"{workspace}:.", prepend=":")
    job = {"command": ["sh", "-c", "id -u; ./id"], "workspace": "ro", "grants": ["acme"]}
    job["command"][2] += f"; grep -q /{workspace.name} /proc/mounts"
    job["job"] = True
    declare(workspace, guarded=job, open=job | {"runs_workspace_code": True})
    result = crenel("run", "--trust", "--backend=bubblewrap", "--", "true")
    assert result.returncode == 0 and "zone guarded: it starts outside" in result.stderr
    assert [each["zone"] for each in recorded("logs") if each["line"] == "planted"] == ["open"] * 2
