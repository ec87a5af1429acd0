"""Real agents, without a terminal, in projects that `crenel init` has set up."""

import json
import os

import pytest

from support.model_server import ModelServer, Reply
from support.real_agents import CONCLUSION, KEY, OFFLINE, ON_REQUEST, REAL_AGENTS, TASK

pytestmark = [*ON_REQUEST, OFFLINE]


@pytest.fixture(autouse=True)
def user(agents_folder, bubblewrap, tmp_path, monkeypatch):
    """Returns a home folder whose ~/.local/bin, on PATH, has links to the agents."""
    (programs := tmp_path / "user/.local/bin").mkdir(parents=True)
    for name in REAL_AGENTS:
        (programs / name).symlink_to((agents_folder / "bin" / name).resolve())
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    monkeypatch.setenv("PATH", f"{programs}:{os.environ['PATH']}")
    return tmp_path / "user"


@pytest.fixture
def talk(crenel, origin_authority):
    """Grants a key, and runs a command whose model is at the maker's own host name."""

    def run(grant, host, *command, secret=KEY, script=lambda _: Reply(text=CONCLUSION), **options):
        crenel("grant", grant, "--no-keyring", input=secret)
        with ModelServer(origin_authority, script, hosts=[host], port=443) as model:
            result = crenel("run", f"--add-host={host}:127.0.0.1", *command, timeout=300, **options)
        assert CONCLUSION in result.stdout, result.stdout + result.stderr
        assert secret in str([*model.headers[-1].values(), model.paths[-1]])
        assert "blocked" not in result.stderr
        return result

    return run


@pytest.mark.parametrize("secret", [KEY, f"sk-ant-oat01-{KEY}"], ids=["key", "subscription"])
def test_the_run_that_init_advises_is_logged_in_each_time(crenel, talk, secret):
    crenel("init", "claude")
    for _ in range(2):
        talk("anthropic", "api.anthropic.com", secret=secret, input=TASK)


def test_codex_runs_its_commands_in_a_project_for_claude_code(crenel, talk, site, workspace):
    crenel("init", "claude")
    script = REAL_AGENTS["codex"].script(workspace, site.url())
    command = ["--", "codex", "exec", "--skip-git-repo-check", TASK]
    result = talk("openai", "api.openai.com", *site.allowed, *command, script=script)
    assert "return 42" in (workspace / "app.py").read_text() and site.requests
    assert "Claude" not in result.stderr


@pytest.mark.parametrize(
    ("grant", "host", "command"),
    [
        ("anthropic", "api.anthropic.com", "aider --no-git -m"),
        ("gemini", "generativelanguage.googleapis.com", "aider --no-git --model=gemini -m"),
        ("openrouter", "openrouter.ai", "aider --no-git -m"),
        ("openai", "api.openai.com", "opencode run"),
        ("gemini", "generativelanguage.googleapis.com", "opencode run"),
        ("openrouter", "openrouter.ai", "opencode run"),
    ],
)
def test_an_agent_of_many_providers_uses_the_one_that_is_granted(talk, grant, host, command):
    talk(grant, host, "--", *command.split(), TASK)


def test_claude_code_finds_the_servers_that_were_brought(crenel, user):
    server = {"type": "http", "url": "https://docs.test/mcp", "headers": {"X-Key": KEY}}
    (user / ".claude.json").write_text(json.dumps({"mcpServers": {"docs": server}}))
    shown = crenel("run", "--bring=claude", "--", "claude", "mcp", "get", "docs").stdout
    assert server["url"] in shown and KEY not in shown
