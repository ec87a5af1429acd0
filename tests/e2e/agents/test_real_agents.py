"""Claude Code and Codex as their makers ship them, against a scripted model on loopback.

    CRENEL_TEST_AGENTS=/some/folder pytest tests/e2e/agents

installs the agents into that folder with npm, unless they are there. The agents also dial their
makers' hosts. Those requests are held and denied, so nothing leaves the machine.
"""

import pytest

from crenel.engine.util.errors import CrenelError
from support.fixtures import eventually
from support.model_runs import final_spans, lineage, named, question_about
from support.model_server import HOST, ModelServer
from support.origins import Origin
from support.real_agents import KEY, NO_REAL_HOST, ON_REQUEST, claude, codex_shell, is_aside

pytestmark = ON_REQUEST


def once(call):
    """A script that asks for `call` in the first turn that could run it."""
    calls = [call]

    def script(request):
        return [] if is_aside(request) or not calls else [calls.pop()]

    return script


@pytest.fixture
def target(origin_authority):
    with Origin(origin_authority, "unlisted.test") as origin:
        yield origin


@pytest.fixture
def follow(crenel, backend, node_mounts, modules, target, recorded, crenel_home):
    """Runs an agent, approves its one request to `target`, and checks the record."""

    def run(model, grant, *arguments):
        granted = crenel("grant", grant, "--no-keyring", f"--host={model.destination}", input=KEY)
        assert granted.returncode == 0, granted.stderr
        flags = [*backend, *node_mounts, *model.flags, f"--mount={modules}:{modules}:ro"]
        flags += ["--fresh-home", f"--grant={grant}", "--add-host=unlisted.test:127.0.0.1"]
        started = crenel("run", "-d", "--unlisted=ask", *flags, *arguments)
        assert started.returncode == 0, started.stderr
        run_id = started.stdout.strip()
        try:
            question = eventually(lambda: question_about(crenel, run_id, target.destination))
            assert not target.connections
            assert crenel("approve", run_id, target.destination, "--scope=once").returncode == 0
            eventually(lambda: has_ended(run_id))
            assert crenel("wait", run_id).returncode == 0
        finally:
            crenel("stop", run_id)
            print(crenel("logs", run_id).stdout, crenel("trace", run_id).stdout)
        passed = [
            each for each in recorded("network") if each["decision"] not in ("denied", "muted")
        ]
        assert {each["host"] for each in passed} == {HOST, "unlisted.test"}
        assert any(KEY in value for value in model.headers[-1].values())
        assert not any(KEY.encode() in file.read_bytes() for file in crenel_home.glob("runs/*/*"))
        assert f"grant: {grant}" in crenel("trace", run_id, "--decisions").stdout
        assert crenel("audit", run_id).returncode == 0
        return question["cause"]

    def has_ended(run_id):
        try:
            question_about(crenel, run_id, None)
        except CrenelError:
            return False
        return any(event["event"] == "run.exited" for event in recorded("events"))

    return run


def above_the_request(recorded):
    spans = final_spans(recorded("traces"))
    (request,) = (
        s for s in named(spans, "network/request") if "unlisted" in s["attributes"]["url"]
    )
    return lineage(spans, request)[1:]


def check_nesting(recorded, tool):
    curl, shell, call, model, *_ = above_the_request(recorded)
    assert curl["attributes"]["argv"][0] == "curl"
    assert shell["name"] == "process/exec" and shell["attributes"]["link"] == "inferred"
    assert call["attributes"]["gen_ai.tool.name"] == tool
    assert model["name"] == "model/call" and model["attributes"]["gen_ai.usage.input_tokens"] == 100
    (event,) = (event for event in recorded("events") if event["event"] == "tool.call")
    assert "curl" in event["data"]["input"] and "hello" in event["data"]["output"]


def test_claude_code_runs_curl(follow, modules, origin_authority, target, recorded):
    command = f"curl -sS {target.url('/report')}"
    with ModelServer(origin_authority, once(("Bash", {"command": command}))) as model:
        cause = follow(model, "anthropic", *claude(modules, model, "--allowedTools=Bash"))
    assert cause == [f"Bash: {command}", command]
    check_nesting(recorded, "Bash")


def test_claude_code_fetches_a_page(follow, modules, origin_authority, target, recorded):
    url = target.url("/page")
    options = ["--allowedTools=WebFetch", "--settings", '{"skipWebFetchPreflight": true}']
    with ModelServer(origin_authority, once(("WebFetch", {"url": url, "prompt": "Read"}))) as model:
        cause = follow(model, "anthropic", *claude(modules, model, *options))
    assert cause[0] == f"WebFetch: {url}" and cause[1].startswith("claude ")
    assert [span["name"] for span in above_the_request(recorded)[:2]] == ["tool/call", "model/call"]


@pytest.mark.parametrize("websocket", [True, False], ids=["websocket", "http"])
def test_codex_runs_curl(follow, modules, origin_authority, target, recorded, websocket):
    command = f"curl -sS {target.url('/report')}"
    with ModelServer(origin_authority, once(codex_shell(command)), websocket) as model:
        options = ["--skip-git-repo-check", "-s", "danger-full-access"]
        options += ["-c", f"openai_base_url={model.url}/v1", "go"]
        cause = follow(
            model, "openai", NO_REAL_HOST, "--", modules / ".bin/codex", "exec", *options
        )
    assert cause == [f"exec: {command}", command]
    check_nesting(recorded, "exec")
