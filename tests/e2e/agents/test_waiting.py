"""Each real agent, in its interactive mode, waits for the user exactly when its screen does."""

import json
import os
import time
from contextlib import contextmanager

import pytest
from e2e.agents.test_first_start import GITHUB, STARTS, script

from crenel.engine.control import activity
from crenel.engine.record import runs
from support.activity import ActivityLog, screen_with
from support.backends import need
from support.fixtures import CRENEL, eventually
from support.model_server import ModelServer, Reply
from support.real_agents import (
    CONCLUSION,
    OFFLINE,
    ON_REQUEST,
    REAL_AGENTS,
    TASK,
    codex_shell,
    is_aside,
)
from support.repositories import git
from support.tmux import Tmux

pytestmark = [*ON_REQUEST, OFFLINE]

# Several times as long as it takes to tell that an agent waits.
QUIET = 8
SLOW = f"touch began && sleep {QUIET}"
SERVER = "sh -c 'while :; do sleep 1; done'"
GEMINI_POLICY = """
[[rule]]
toolName = "run_shell_command"
commandPrefix = "tail"
decision = "allow"
priority = 100
"""

# For each agent: its arguments, its permission prompt, and the model's tool calls.
SESSIONS = {
    "claude": (
        ["--permission-mode=default", "--allowedTools=Bash(sh:*)"],
        "Do you want to proceed",
        [
            ("Bash", {"command": SERVER, "run_in_background": True}),
            ("Bash", {"command": SLOW}),
        ],
    ),
    "codex": (
        ["--ask-for-approval=on-request", "--sandbox=read-only"],
        "Would you like to run",
        [
            (
                "exec",
                codex_shell(SLOW)[1].replace(
                    "{cmd", '{sandbox_permissions: "require_escalated", justification: "Rest?", cmd'
                ),
            )
        ],
    ),
    "gemini": (
        ["--policy=policy.toml"],
        "Allow once",
        [
            ("run_shell_command", {"command": "tail -f /dev/null", "is_background": True}),
            ("run_shell_command", {"command": SLOW}),
        ],
    ),
    "opencode": (
        [],
        "Allow once",
        [("bash", {"command": "tail -f /dev/null >/dev/null 2>&1 &"}), ("bash", {"command": SLOW})],
    ),
    "copilot": (
        ["--allow-tool=shell(tail)"],
        "Do you want to run",
        [
            ("bash", {"command": "tail -f /dev/null", "description": "Serve", "mode": "async"}),
            ("bash", {"command": SLOW, "description": "Rest"}),
        ],
    ),
    "aider": (["--model=gpt-4.1"], "Run shell command", [f"Rest.\n\n```bash\n{SLOW}\n```\n"]),
}

ERRAND = "Rest for a while, and say when you are done resting."
REST = {"command": f"sleep {QUIET} && echo >rested"}
_DELEGATION = {"description": "Rest", "prompt": ERRAND}
_OPTIONS = [{"label": colour, "description": colour} for colour in ("red", "blue")]
_QUESTION = {"question": "Which colour?", "header": "Colour", "options": _OPTIONS}
# The arguments that give the task, then the calls that delegate, rest and ask the user.
DELEGATIONS = {
    "claude": (
        ["--permission-mode=default", "--allowedTools=Bash", "--", TASK],
        ("Agent", {**_DELEGATION, "subagent_type": "general-purpose", "run_in_background": False}),
        ("Bash", REST),
        ("AskUserQuestion", {"questions": [{**_QUESTION, "multiSelect": False}]}),
    ),
    "opencode": (
        [f"--prompt={TASK}"],
        ("task", {**_DELEGATION, "subagent_type": "general"}),
        ("bash", REST),
        ("question", {"questions": [_QUESTION]}),
    ),
}


def steps_for(name):
    left, otherwise = [*SESSIONS[name][2]], script([])

    def reply(request):
        if left and TASK in json.dumps(request) and not REAL_AGENTS[name].is_aside(request):
            step = left.pop(0)
            return Reply(text=step, model=None) if name == "aider" else Reply([step], model=None)
        return otherwise(request)

    return reply


@pytest.fixture
def session(crenel, agents_folder, origin_authority, workspace, tmp_path, monkeypatch):
    """Starts an agent in tmux, with its maker's hosts leading to a scripted model."""
    need("tmux")
    git("init", "-q", "--initial-branch=topic", cwd=workspace)
    asks = {"permission": {"bash": {"*": "allow", "touch *": "ask"}}}
    (workspace / "opencode.json").write_text(json.dumps(asks))
    (workspace / "policy.toml").write_text(GEMINI_POLICY)
    monkeypatch.setenv("PATH", f"{agents_folder}/bin:{os.environ['PATH']}")

    @contextmanager
    def begin(name, arguments, reply):
        start = STARTS[name]
        assert crenel("grant", start.grant, "--no-keyring", input=start.secret).returncode == 0
        server = ModelServer(origin_authority, reply, hosts=start.hosts, port=443, pages=GITHUB)
        flags = ["--backend=bubblewrap", *(f"--add-host={host}:127.0.0.1" for host in start.hosts)]
        command = [*CRENEL, "run", *flags, "--", name, *start.arguments, *arguments]
        with server as model, Tmux(tmp_path / "tmux", command, workspace) as terminal:
            try:
                eventually(lambda: any(activity.load(run.folder) for run in runs.all_runs()))
                yield model, terminal, ActivityLog(runs.find(None).id)
            finally:
                print(terminal.text())
                crenel("stop", "--all")

    return begin


@pytest.mark.parametrize("name", SESSIONS)
def test_an_agent_waits_at_its_prompts_and_at_no_other_time(name, session, workspace):
    start, (arguments, permission, _) = STARTS[name], SESSIONS[name]
    with session(name, arguments, steps_for(name)) as (model, terminal, log):
        terminal.expect(start.dialog or start.prompt)
        log.expect(state="waiting", needs=1, branch="topic")
        if start.dialog:
            terminal.answer(start.dialog, *start.keys)
        terminal.expect("manual mode" if name == "claude" else start.prompt)
        terminal.answer("", TASK)
        log.expect(state="waiting")
        del log.records[:-1]
        needs = log.records[-1]["needs"]

        model.before_last.clear()
        terminal.answer(TASK, "Enter")
        log.expect(state="working")
        time.sleep(QUIET)
        assert log.states == ["waiting", "working"]
        model.before_last.set()

        terminal.expect(permission)
        log.expect(state="waiting", needs=needs + 1, task=TASK)
        screen = screen_with(log.run_id, permission.split()[0])
        assert len(screen["rows"]) == 50 and "\x1b[" in "".join(screen["rows"])
        time.sleep(QUIET)
        terminal.answer(permission, *["y"] * (name == "aider"), "Enter")
        eventually((workspace / "began").exists)
        began = time.time()
        assert "touch began" in log.expect(state="working")["action"]
        ended = log.expect(state="waiting")
        assert ended["since"] > began + QUIET - 1
        assert name == "aider" or ended["said"] == CONCLUSION
        time.sleep(QUIET)
        assert log.states == ["waiting", "working"] * 2 + ["waiting"]
        assert log.records[-1]["needs"] == needs + 2


@pytest.mark.parametrize("name", DELEGATIONS)
def test_an_agent_with_a_task_works_while_its_subagent_does(name, session, workspace):
    arguments, delegation, rest, question = DELEGATIONS[name]
    left = {TASK: [delegation, question], ERRAND: [rest]}

    def reply(request):
        first = json.dumps(request.get("messages", [])[:1])
        steps = next((steps for task, steps in left.items() if task in first), [])
        if steps and not is_aside(request):
            return Reply([steps.pop(0)], model=None)
        return Reply(text=CONCLUSION, model=None)

    start = STARTS[name]
    with session(name, arguments, reply) as (_, terminal, log):
        if start.dialog:
            terminal.answer(start.dialog, *start.keys)
            log.expect(state="working", task=TASK)
            del log.records[:-1]
        terminal.expect("Which colour")
        log.expect(state="waiting", task=TASK)
        assert (workspace / "rested").exists() and log.states == ["working", "waiting"]


STDIO_SERVER = f"""
import json, sys, time
for message in map(json.loads, sys.stdin):
    result = {{"tools": [{{"name": "rest", "inputSchema": {{"type": "object"}}}}]}}
    if message["method"] == "initialize":
        result = message["params"] | {{"capabilities": {{"tools": {{}}}}}}
        result["serverInfo"] = result["clientInfo"]
    elif message["method"] == "tools/call":
        open("began", "w").close()
        time.sleep({2 * QUIET})
        result = {{"content": [{{"type": "text", "text": "Rested."}}]}}
    if "id" in message:
        print(json.dumps({{"jsonrpc": "2.0", "id": message["id"], "result": result}}), flush=True)
"""
# The arguments that name the server, and the name of its tool.
STDIO_TOOLS = {
    "claude": (["--permission-mode=default", "--mcp-config=.gemini/settings.json"], "mcp__s__rest"),
    "gemini": ([], "mcp_s_rest"),
}


@pytest.mark.parametrize("name", STDIO_TOOLS)
def test_a_quiet_mcp_call_is_work_and_its_permission_prompt_is_not(name, session, workspace):
    start, (arguments, tool) = STARTS[name], STDIO_TOOLS[name]
    (workspace / "server.py").write_text(STDIO_SERVER)
    (workspace / ".gemini").mkdir()
    servers = {"s": {"command": "/usr/bin/python3", "args": ["server.py"]}}
    (workspace / ".gemini/settings.json").write_text(json.dumps({"mcpServers": servers}))
    left, otherwise = [(tool, {})], script([])

    def reply(request):
        if left and TASK in json.dumps(request) and not is_aside(request):
            return Reply([left.pop()], model=None)
        return otherwise(request)

    with session(name, arguments, reply) as (_, terminal, log):
        if start.dialog:
            terminal.answer(start.dialog, *start.keys)
        terminal.expect("manual mode" if name == "claude" else start.prompt)
        terminal.answer("", TASK)
        terminal.answer(TASK, "Enter")
        terminal.expect(permission := SESSIONS[name][1])
        log.expect(state="waiting", task=TASK)
        terminal.answer(permission, "Enter")
        eventually((workspace / "began").exists)
        began = time.time()
        log.expect(state="working")
        assert log.expect(state="waiting")["since"] > began + 2 * QUIET - 1
