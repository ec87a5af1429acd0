import asyncio
import os
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import orjson
import pytest
import uvloop

from crenel.engine.approvals import authorizer, external_approver
from crenel.engine.model.mount import Mount
from crenel.engine.policy.mcp_tool_use import McpToolUse
from support.gates import SECRET, Bench, get, until

YES = """echo '{"allow": true}'"""


def shell(code):
    return ("/bin/sh", "-c", code)


def script(path, code=YES, interpreter="/bin/sh"):
    path.write_text(f"#!{interpreter}\n{code}\n")
    path.chmod(0o755)
    return str(path)


def runs(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def stalling(file):
    """Never answers, and writes down the pid of its child."""
    return shell(f"sleep 120 & echo $! >> {file}; wait")


def pids(file):
    return file.read_text().split() if file.exists() else []


async def test_it_reads_the_question_and_its_answer_is_recorded(bench, tmp_path):
    answer = {"allow": True, "scope": "run", "applies_to": "path", "by": "ops", "reference": "T-7"}
    code = f"cat > {tmp_path}/asked; echo '{orjson.dumps(answer).decode()}'"
    b = bench(approver=shell(code), present=False)
    decision = await b.decide(get(path=f"/x/{SECRET}"))
    assert (decision.outcome, decision.trace["reference"]) == ("approved", "T-7")
    asked = orjson.loads((tmp_path / "asked").read_bytes())
    assert (asked["run"], asked["host"]) == (b.recorder.run_id, "a.test")
    assert asked["path"] == "/x/[REDACTED]"
    assert (b.data("net.approved")[0] | {"allow": True}).items() >= answer.items()


async def test_it_can_deny(bench):
    decision = await bench(approver=shell("""echo '{"allow": false}'""")).decide(get())
    assert (decision.outcome, decision.trace["by"]) == ("denied", "approver")


async def test_it_is_not_asked_under_unlisted_deny(bench):
    assert bench(approver=shell(YES), unlisted="deny").decide(get()).outcome == "denied"


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (shell(f"{YES}; exit 3"), "exited with 3"),
        (shell("true"), "not JSON"),
        (shell("echo yes"), "not JSON"),
        (shell("echo true"), "JSON object"),
        (shell("""echo '{"allow": "yes"}'"""), "true or false"),
        (shell("""echo '{"allow": true, "applies_to": "wildcard"}'"""), "no wildcard"),
        (shell("""echo '{"allow": true, "applies-to": "path"}'"""), "field 'applies-to'"),
        (shell("head -c 1000000 /dev/zero"), "more than"),
        (("no-such-approver",), "no program"),
    ],
)
async def test_a_failure_denies(bench, command, cause):
    b = bench(approver=command)
    assert (await b.decide(get())).outcome == "denied"
    assert cause in b.events("diag.approver_failed")[0]["msg"]
    assert b.question["state"] == "denied"


async def test_its_stderr_reaches_the_record_and_not_the_sandbox(bench):
    b = bench(approver=shell("seq 50000 >&2; echo internal detail >&2; exit 1"))
    assert "internal detail" not in repr(await b.decide(get()))
    stderr = b.data("diag.approver_failed")[0]["stderr"]
    assert stderr.endswith("internal detail\n")
    assert len(stderr) <= authorizer.STDERR_KEPT


async def test_a_time_out_denies_and_ends_it(bench, tmp_path, monkeypatch):
    b = bench(approver=stalling(tmp_path / "pids"), ask_timeout=600)
    decision = b.decide(get())
    (pid,) = await until(lambda: pids(tmp_path / "pids"))
    loop = asyncio.get_running_loop()
    monkeypatch.setattr(loop, "time", lambda now=loop.time: now() + 600)
    assert "no answer within" in (await decision).trace["reason"]
    await until(lambda: not runs(pid))


@pytest.mark.parametrize("settle", [Bench.answer, lambda b: b.gate.close()])
async def test_it_is_ended_with_its_children_when_the_question_is_settled(bench, tmp_path, settle):
    b = bench(approver=stalling(tmp_path / "pids"))
    b.decide(get())
    (pid,) = await until(lambda: pids(tmp_path / "pids"))
    settle(b)
    await until(lambda: not runs(pid))
    assert b.events("diag.approver_failed") == []


async def test_only_so_many_run_at_once(bench, tmp_path, monkeypatch):
    monkeypatch.setattr(external_approver, "RUNNING_LIMIT", 2)
    loop, file = asyncio.get_running_loop(), tmp_path / "pids"
    monkeypatch.setattr(loop, "subprocess_exec", starts := Mock(wraps=loop.subprocess_exec))
    b = bench(approver=stalling(file))
    for n in range(4):
        b.decide(get(f"h{n}.test"))
    await until(lambda: len(pids(file)) >= 2)
    assert starts.call_count == 2  # Every task has had its turn by now.
    b.answer(b.gate.questions()[0])
    await until(lambda: len(pids(file)) == 3)
    assert starts.call_count == 3


async def test_a_request_that_came_after_it_was_asked_is_asked_about_again(bench, tmp_path):
    go, asked = tmp_path / "go", tmp_path / "asked"
    b = bench(approver=shell(f"cat >> {asked}; until [ -e {go} ]; do sleep 0.02; done; {YES}"))
    first = b.decide(get(path="/1"))
    await until(asked.exists)
    second = b.decide(get(path="/2"))
    go.touch()
    assert all(decision.passes for decision in await asyncio.gather(first, second))
    assert [orjson.loads(line)["path"] for line in asked.read_text().splitlines()] == ["/1", "/2"]


@pytest.mark.parametrize(
    "way", ["program", "argument", "shell", "link in", "link through", "#!", "PATH", "mount"]
)
async def test_it_never_runs_from_where_the_sandbox_writes(
    bench, workspace, tmp_path, monkeypatch, way
):
    mounted = tmp_path / "mounted"
    mounted.mkdir()
    code = f"touch {tmp_path}/ran; {YES}"
    inside = script(workspace / "approve-it", code)
    (workspace / "out").symlink_to(script(tmp_path / "outside", code))
    (tmp_path / "in").symlink_to(inside)
    (tmp_path / "through").symlink_to(workspace / "out")
    monkeypatch.setenv("PATH", f".:{workspace}:{os.environ['PATH']}")
    monkeypatch.chdir(workspace)
    command = {
        "program": (inside,),
        "argument": ("/bin/sh", inside),
        "shell": shell(f"exec {inside}"),
        "link in": (str(tmp_path / "in"),),
        "link through": (str(tmp_path / "through"),),
        "#!": (script(tmp_path / "interpreted", interpreter=inside),),
        "PATH": ("approve-it",),
        "mount": (script(mounted / "approve-it", code),),
    }[way]
    b = bench(approver=command, mounts=(Mount(mounted, Path("/data"), read_only=False),))
    assert not (await b.decide(get())).passes
    assert "workspace" in b.events("diag.approver_failed")[0]["msg"]
    assert not (tmp_path / "ran").exists()


async def test_its_folder_and_variables_lead_away_from_the_workspace(
    bench, workspace, tmp_path, monkeypatch
):
    monkeypatch.chdir(workspace)
    monkeypatch.setenv("PYTHONPATH", f"{workspace}/src:/usr/lib")
    monkeypatch.setenv("NODE_OPTIONS", f"--require {workspace}/hook.js")
    monkeypatch.setenv("CHAT_URL", "https://chat.test:8443/hook")
    code = f'echo "$(pwd -P)|$PYTHONPATH|$NODE_OPTIONS|$CHAT_URL" > {tmp_path}/seen; {YES}'
    assert (await bench(approver=(script(tmp_path / "approver", code),)).decide(get())).passes
    assert (tmp_path / "seen").read_text() == "/|/usr/lib||https://chat.test:8443/hook\n"


def test_it_works_on_the_supervisors_event_loop(workspace, tmp_path):
    file = tmp_path / "pids"

    async def main():
        code = f"if grep -q slow; then {stalling(file)[2]}; fi; {YES}"
        b = Bench(workspace, approver=shell(code))
        b.decide(get("slow.test"))
        decisions = await asyncio.gather(*(b.decide(get(f"h{n}.test")) for n in range(20)))
        (pid,) = await until(lambda: pids(file))
        b.close()
        await until(lambda: not runs(pid))
        return decisions

    assert all(decision.passes for decision in uvloop.run(main()))


@pytest.mark.parametrize(("more", "passes"), [("", False), (', "topic": "mcp"', True)])
async def test_it_must_show_that_it_knows_the_topic(bench, more, passes):
    b = bench("mcp ask a.test *", approver=shell(f"""echo '{{"allow": true{more}}}'"""))
    decision = await b.decide(replace(get(), topic=McpToolUse("close", "close")))
    assert decision.passes == passes
