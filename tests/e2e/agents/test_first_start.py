"""After one `crenel grant`, `crenel run -- AGENT` leads to each real agent's prompt, in tmux.

The makers' own host names lead to a scripted model on port 443 of loopback. An agent is allowed
other real hosts too, so these tests run only where there is no network.
"""

import json
import os
from typing import NamedTuple

import pytest

from support.backends import need
from support.checkpoints import only_run
from support.fixtures import CRENEL, eventually
from support.model_server import ModelServer, Reply
from support.real_agents import (
    CONCLUSION,
    KEY,
    OFFLINE,
    ON_REQUEST,
    TASK,
    codex_shell,
    is_aside,
    on_path,
)
from support.repositories import git
from support.tmux import Tmux

pytestmark = [*ON_REQUEST, OFFLINE]

QUESTION = "Allow that in this project?"


class Start(NamedTuple):
    grant: str
    hosts: list[str]
    dialog: str
    """The agent's own question about the folder, which Crenel leaves to the user."""
    prompt: str
    keys: tuple[str, ...] = ("Enter",)
    secret: str = KEY
    arguments: tuple[str, ...] = ()
    resumed: str = CONCLUSION[:20]


ANTHROPIC, OPENAI = ["api.anthropic.com", "platform.claude.com"], ["api.openai.com"]
STARTS = {
    "claude": Start("anthropic", ANTHROPIC, "trust this folder", "shift+tab", ("Down", "Enter")),
    "codex": Start("openai", OPENAI, "Trust and continue", "Ask Codex"),
    "gemini": Start(
        "gemini", ["generativelanguage.googleapis.com"], "Trust folder", "Type your message"
    ),
    "opencode": Start("anthropic", ANTHROPIC, "", "Ask anything"),
    "aider": Start(
        "openai", OPENAI, "to .gitignore", "\n> ", resumed="Restored previous conversation"
    ),
    "copilot": Start(
        "copilot",
        ["api.github.com", "api.individual.githubcopilot.com"],
        "Confirm folder trust",
        "/ commands",
        ("Down", "Enter"),
        secret=f"github_pat_{'0a' * 11}_{'1b' * 30}",
        arguments=("--model=gpt-4.1",),  # The stand-in for GitHub cannot choose a model.
    ),
}

# As much of GitHub's service as Copilot CLI needs. The shapes are those that the program accepts.
GITHUB = {
    "/copilot_internal/user": {
        "login": "someone",
        "copilot_plan": "individual",
        "chat_enabled": True,
        "endpoints": {
            name: f"https://{name}.individual.githubcopilot.com" for name in ("api", "telemetry")
        },
    },
    "/models": {
        "data": [
            {
                "id": "gpt-4.1",
                "name": "GPT-4.1",
                "model_picker_enabled": True,
                "policy": {"state": "enabled"},
                "capabilities": {
                    "type": "chat",
                    "limits": {"max_prompt_tokens": 100_000, "max_context_window_tokens": 128_000},
                    "supports": {"streaming": True, "tool_calls": True},
                },
            }
        ]
    },
}


def script(calls):
    def reply(request):
        if "responseJsonSchema" in request.get("generationConfig", {}):  # Gemini's choice of model.
            choice = {"complexity_reasoning": "easy", "complexity_score": 1}
            return Reply(text=json.dumps(choice), model=None)
        if calls and TASK in json.dumps(request) and not is_aside(request):
            return Reply([calls.pop()], model=None)
        return Reply(text=CONCLUSION, model=None)

    return reply


@pytest.mark.parametrize("name", STARTS)
def test_one_grant_leads_to_the_prompt(
    name,
    crenel,
    backend,
    agents_folder,
    origin_authority,
    workspace,
    tmp_path,
    monkeypatch,
    recorded,
):
    need("tmux")
    git("init", "-q", cwd=workspace)
    start, in_image = STARTS[name], "--backend=docker" in backend
    monkeypatch.setenv("PATH", f"{agents_folder}/bin:{os.environ['PATH']}")
    assert crenel("grant", start.grant, "--no-keyring", input=start.secret).returncode == 0
    calls = [codex_shell("touch ran")] * (name == "codex")
    with ModelServer(
        origin_authority, script(calls), hosts=start.hosts, port=443, pages=GITHUB
    ) as model:
        flags = [*backend, *(f"--add-host={host}:127.0.0.1" for host in start.hosts)]
        flags += on_path(agents_folder) * in_image
        command = [*CRENEL, "run", *flags, "--", name, *start.arguments]
        with Tmux(tmp_path / "tmux", command, workspace) as terminal:
            try:
                if in_image:
                    terminal.expect(QUESTION)
                    terminal.press("y", "Enter")
                if start.dialog:
                    terminal.answer(start.dialog, *start.keys)
                terminal.expect(start.prompt)
                terminal.answer("", TASK)
                terminal.answer(TASK, "Enter")
                terminal.expect(CONCLUSION[:20])
                eventually(lambda: CONCLUSION in crenel("transcript").stdout)  # Not just a title.
                eventually(lambda: (workspace / "ran").exists() or name != "codex")
                assert not crenel("pending", "--output=json").stdout
            finally:
                print(terminal.text())
                crenel("stop", "--all")
            terminal.expect("continue → crenel resume ")
        assert {entry["decision"] for entry in recorded("network")} <= {"allowed", "muted"}
        assert TASK in crenel("logs", f"--grep={TASK}").stdout
        said = crenel("logs", f"--grep={CONCLUSION}").stdout
        assert CONCLUSION in said and not set("✶✢✽⠋⠙") & set(crenel("logs").stdout)
        assert CONCLUSION in crenel("audit", "search", "--type=console", CONCLUSION).stdout
        with Tmux(tmp_path / "again", [*CRENEL, "resume", only_run()], workspace) as again:
            try:
                again.expect(start.resumed)
                assert QUESTION not in again.text()
            finally:
                crenel("stop", "--all")
    assert any(start.secret in value for value in model.headers[-1].values())
