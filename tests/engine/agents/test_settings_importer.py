import json
import tomllib

import pytest
import tomli_w

from crenel.engine.agents.claude import skip_onboarding
from crenel.engine.agents.registry import AGENTS
from crenel.engine.agents.settings_importer import SettingsImporter
from crenel.engine.record.redaction.redactor import Redactor
from crenel.engine.util.errors import CrenelError
from support.grants import SECRET, files_holding, grant

TOKEN = "ghp_" + "a1" * 18


@pytest.fixture
def own(tmp_path, monkeypatch):
    """Writes a file in the user's own home."""
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    for name in ("CLAUDE_CONFIG_DIR", "CODEX_HOME"):
        monkeypatch.delenv(name, raising=False)

    def write(name, text=""):
        (file := tmp_path / "user" / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        return file

    return write


@pytest.fixture
def home(tmp_path):
    (folder := tmp_path / "home").mkdir()
    return folder


def test_instructions_and_settings_arrive_without_secrets(own, sandboxed, crenel_home):
    grant("a.test")
    own(".claude/CLAUDE.md", f"Be brief. {SECRET} {TOKEN}\n")
    own(".claude/.credentials.json", "the-login")
    own(".claude/projects/x/chat.jsonl", "the-history")
    own(".claude/skills/s/.env", "the-dotfile")
    own(".claude/skills/s/run", "#!/bin/sh\necho skilled\n").chmod(0o755)
    kept = {"model": "opus", "permissions": {"deny": ["Read(./.env)"]}}
    own(".claude/settings.json", json.dumps(kept | {"env": {"X": "the-value"}, "other": TOKEN}))
    script = "cd ~/.claude; cat CLAUDE.md; skills/s/run; cat settings.json"
    result = sandboxed(script, "--bring=claude", "--grant=acme")
    first, second, settings = result.stdout.split("\n", 2)
    assert (first, second) == ("Be brief. [REDACTED] [REDACTED]", "skilled")
    assert json.loads(settings) == kept
    assert "brought 3 files of claude, without 2 secrets in CLAUDE.md, env" in result.stderr
    hidden = SECRET, TOKEN, "the-login", "the-history", "the-dotfile", "the-value"
    assert not files_holding(crenel_home / "projects", *hidden)


def test_codex_keeps_its_model_and_servers(own, home):
    own(".codex/auth.json", "the-login")
    own(".codex/AGENTS.md", "Be brief.")
    own(".agents/skills/s/SKILL.md", "A skill.")
    own(
        ".codex/config.toml",
        """model = "o"
        cli_auth_credentials_store = "keyring"
        [mcp_servers.docs]
        args = ["serve", "--api-key", "the-argument"]
        env = { KEY = "the-value" }
        http_headers = { X = "the-header" }""",
    )
    SettingsImporter(AGENTS["codex"], home, Redactor()).run()
    servers = {"docs": {"args": ["serve", "--api-key", "[REDACTED]"]}}
    config = tomllib.loads((home / ".codex/config.toml").read_text())
    assert config == {"model": "o", "mcp_servers": servers}
    names = {file.name for file in home.rglob("*") if file.is_file()}
    assert names == {"AGENTS.md", "SKILL.md", "config.toml"}


@pytest.mark.parametrize(
    ("agent", "name", "write", "parse"),
    [
        ("claude", ".claude/settings.json", json.dumps, json.loads),
        ("codex", ".codex/config.toml", tomli_w.dumps, tomllib.loads),
    ],
)
def test_every_agents_secret_keys_are_left_out_at_any_depth(own, home, agent, name, write, parse):
    keys = """env headers http_headers query_params auth bearer_token set experimental_bearer_token
        apiKeyHelper awsAuthRefresh awsCredentialExport gcpAuthRefresh otelHeadersHelper"""
    secrets = {key: {"plain": "words"} for key in keys.split()}
    own(name, write({"model": "o", **secrets, "servers": [{"port": 1, **secrets}]}))
    SettingsImporter(AGENTS[agent], home, Redactor()).run()
    assert parse((home / name).read_text()) == {"model": "o", "servers": [{"port": 1}]}


def test_a_hook_keeps_its_command_without_the_secret(own, home):
    settings = json.dumps({"hooks": {"Stop": [{"type": "command", "command": "notify %s now"}]}})
    own(".claude/settings.json", settings % TOKEN)
    assert "a secret in command" in SettingsImporter(AGENTS["claude"], home, Redactor()).run()
    brought = json.loads((home / ".claude/settings.json").read_text())
    assert brought == json.loads(settings % "[REDACTED]")


def test_no_link_in_the_sandboxs_home_is_followed(own, home):
    own(".claude/CLAUDE.md", "new")
    own(".claude/agents/a.md", "new")
    victim = own("elsewhere/file", "untouched")
    (home / ".claude").mkdir()
    (home / ".claude/CLAUDE.md").symlink_to(victim)
    (home / ".claude.json").symlink_to(victim.with_name("absent"))
    skip_onboarding(home, ["CLAUDE_CODE_OAUTH_TOKEN"])
    SettingsImporter(AGENTS["claude"], home, Redactor()).run()
    assert (home / ".claude/CLAUDE.md").read_text() == "new"
    (home / ".claude/agents").rename(home / "old")
    (home / ".claude/agents").symlink_to(victim.parent)
    with pytest.raises(CrenelError, match="follows no link"):
        SettingsImporter(AGENTS["claude"], home, Redactor()).run()
    assert [file.read_text() for file in victim.parent.iterdir()] == ["untouched"]


def test_a_subscriptions_token_skips_the_login_screen(crenel, bubblewrap):
    crenel("grant", "anthropic", input=f"sk-ant-oat01-{SECRET}")
    crenel("run", *bubblewrap, "--", "sh", "-c", """echo '{"theme": "dark"}' >~/.claude.json""")
    result = crenel("run", *bubblewrap, "--grant=anthropic", "--", "sh", "-c", "cat ~/.claude.json")
    assert json.loads(result.stdout) == {"theme": "dark", "hasCompletedOnboarding": True}


def test_one_link_of_the_users_is_followed_and_no_second(own, home):
    key, skill = own(".ssh/key", "the-key"), own("dotfiles/skills/SKILL.md", "mine")
    skill.with_name("planted").symlink_to(key)
    folder = own(".claude/settings.json", "{ torn").parent
    (folder / "skills").symlink_to(skill.parent)
    (folder / "CLAUDE.md").symlink_to(skill.with_name("planted"))
    said = SettingsImporter(AGENTS["claude"], home, Redactor()).run()
    assert (home / ".claude/skills/SKILL.md").read_text() == "mine"
    assert not files_holding(home, "the-key", "torn")
    assert "planted (a second link)" in said and "settings.json (unreadable" in said
