"""Each real agent, in its interactive mode, waits for the user exactly when its screen does."""

import json
import os
import time

import pytest
from e2e.agents.test_first_start import GITHUB, STARTS, script

from crenel.engine.record import runs
from support.activity import ActivityLog, screen_with
from support.backends import need
from support.fixtures import CRENEL, eventually
from support.model_server import ModelServer, Reply
from support.real_agents import CONCLUSION, OFFLINE, ON_REQUEST, REAL_AGENTS, TASK, codex_shell
from support.repositories import git
from support.tmux import Tmux

pytestmark = [*ON_REQUEST, OFFLINE]

# Several times as long as it takes to tell that an agent waits.
QUIET = 8
SLOW = f"touch began && sleep {QUIET}"
SERVER = "sh -c 'while :; do sleep 1; done'"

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
        ["--allowed-tools=run_shell_command(tail)"],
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


def steps_for(name):
    left, otherwise = [*SESSIONS[name][2]], script([])

    def reply(request):
        if left and TASK in json.dumps(request) and not REAL_AGENTS[name].is_aside(request):
            step = left.pop(0)
            return Reply(text=step, model=None) if name == "aider" else Reply([step], model=None)
        return otherwise(request)

    return reply


@pytest.mark.parametrize("name", SESSIONS)
def test_an_agent_waits_at_its_prompts_and_at_no_other_time(
    name, crenel, agents_folder, origin_authority, workspace, tmp_path, monkeypatch
):
    need("tmux")
    git("init", "-q", "--initial-branch=topic", cwd=workspace)
    asks = {"permission": {"bash": {"*": "allow", "touch *": "ask"}}}
    (workspace / "opencode.json").write_text(json.dumps(asks))
    start, (arguments, permission, _) = STARTS[name], SESSIONS[name]
    monkeypatch.setenv("PATH", f"{agents_folder}/bin:{os.environ['PATH']}")
    assert crenel("grant", start.grant, "--no-keyring", input=start.secret).returncode == 0
    server = ModelServer(
        origin_authority, steps_for(name), hosts=start.hosts, port=443, pages=GITHUB
    )
    flags = ["--backend=bubblewrap", *(f"--add-host={host}:127.0.0.1" for host in start.hosts)]
    command = [*CRENEL, "run", *flags, "--", name, *start.arguments, *arguments]
    with server as model, Tmux(tmp_path / "tmux", command, workspace) as terminal:
        try:
            terminal.expect(start.dialog or start.prompt)
            log = ActivityLog(runs.find(None).id)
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
        finally:
            print(terminal.text())
            crenel("stop", "--all")
