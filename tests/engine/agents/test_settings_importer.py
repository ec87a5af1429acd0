import json
import tomllib

import pytest
import tomli_w
from ruamel.yaml import YAML

from crenel.engine.agents.registry import AGENTS
from crenel.engine.agents.settings_importer import SettingsImporter
from crenel.engine.model.project import Project
from crenel.engine.record.redaction.redactor import Redactor
from crenel.engine.util.errors import CrenelError
from support.grants import SECRET, files_holding, grant

TOKEN = "ghp_" + "a1" * 18


@pytest.fixture
def own(tmp_path, monkeypatch):
    """Writes a file in the user's own home."""
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    for name in (folder.variable for agent in AGENTS.values() for folder in agent.folders):
        monkeypatch.delenv(name.partition("/")[0], raising=False)

    def write(name, text=""):
        (file := tmp_path / "user" / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        return file

    return write


@pytest.fixture
def home(tmp_path):
    (folder := tmp_path / "home").mkdir()
    return folder


def bring(agent, home):
    return SettingsImporter(AGENTS[agent], home, Redactor(), [home.with_name("work.1")]).run()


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
    assert (
        "copied in 3 files of your Claude Code settings, without 2 secrets in CLAUDE.md, env"
        in result.stderr
    )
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
    bring("codex", home)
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
    bring(agent, home)
    assert parse((home / name).read_text()) == {"model": "o", "servers": [{"port": 1}]}


def test_a_hook_keeps_its_command_without_the_secret(own, home):
    settings = json.dumps({"hooks": {"Stop": [{"type": "command", "command": "notify %s now"}]}})
    own(".claude/settings.json", settings % TOKEN)
    assert "a secret in command" in bring("claude", home)
    brought = json.loads((home / ".claude/settings.json").read_text())
    assert brought == json.loads(settings % "[REDACTED]")


def test_no_link_in_the_sandboxs_home_is_followed(own, home):
    own(".claude/CLAUDE.md", "new")
    own(".claude/agents/a.md", "new")
    victim = own("elsewhere/file", "untouched")
    (home / ".claude").mkdir()
    (home / ".claude/CLAUDE.md").symlink_to(victim)
    (home / ".claude.json").symlink_to(victim.with_name("absent"))
    own(".claude.json", '{"mcpServers": {"docs": {}}}')
    bring("claude", home)
    assert (home / ".claude/CLAUDE.md").read_text() == "new"
    (home / ".claude/agents").rename(home / "old")
    (home / ".claude/agents").symlink_to(victim.parent)
    with pytest.raises(CrenelError, match="follows no link"):
        bring("claude", home)
    assert [file.read_text() for file in victim.parent.iterdir()] == ["untouched"]


def test_a_subscriptions_token_skips_the_login_screen(crenel, bubblewrap):
    crenel("grant", "anthropic", input=f"sk-ant-oat01-{SECRET}")
    crenel("run", *bubblewrap, "--", "sh", "-c", """echo '{"theme": "dark"}' >~/.claude.json""")
    result = crenel("run", *bubblewrap, "--grant=anthropic", "--", "sh", "-c", "cat ~/.claude.json")
    assert json.loads(result.stdout) == {"theme": "dark", "hasCompletedOnboarding": True}


def test_no_second_link_leads_to_a_key(own, home):
    key, skill = own(".ssh/key", "the-key"), own("dotfiles/skills/SKILL.md", "mine")
    skill.with_name("planted").symlink_to(key)
    folder = own(".claude/settings.json", "{ torn").parent
    (folder / "skills").symlink_to(skill.parent)
    (folder / "CLAUDE.md").symlink_to(skill.with_name("planted"))
    said = bring("claude", home)
    assert (home / ".claude/skills/SKILL.md").read_text() == "mine"
    assert not files_holding(home, "the-key", "torn")
    assert (
        "planted (a link that a sandbox may have made)" in said
        and "settings.json (unreadable" in said
    )


def test_claude_codes_servers_join_the_sandboxs_state_without_secrets(own, home):
    docs = {"type": "http", "url": "https://docs.test/mcp"}
    named = {"command": "serve", "env": {"TOKEN": "${GH_TOKEN}"}}
    servers = {
        "docs": docs | {"headers": {"Authorization": "Bearer the-header"}},
        "named": named | {"env": named["env"] | {"DB": "the-value"}},
        "linked": {"url": "https://a.test/mcp?api_key=the-parameter-0123"},
    }
    here = {"mcpServers": {"local": docs}}
    projects = {
        str(home.with_name("work.1")): here | {"history": "the-history" * 200_000},
        "/the-other": here,
    }
    state = {"mcpServers": servers, "projects": projects, "primaryApiKey": "the-login"}
    own(".claude.json", json.dumps(state))
    (home / ".claude.json").write_text('{"theme": "dark", "mcpServers": {"inside": {}}}')
    assert "without headers, env, a secret in url" in bring("claude", home)
    brought = json.loads((home / ".claude.json").read_text())
    assert brought["mcpServers"].pop("linked")
    assert brought == {
        "theme": "dark",
        "mcpServers": {"inside": {}, "docs": docs, "named": named},
        "projects": {str(home.with_name("work.1")): here},
    }
    assert not files_holding(home, "the-")


@pytest.mark.parametrize("target", ["dotfiles/AGENTS.md", ".config/agents/AGENTS.md", "notes/all"])
def test_instructions_behind_several_links_are_brought(own, home, target):
    own(target, "Be brief.")
    user = own("dotfiles/claude/settings.json", "{}").parents[2]
    (user / ".claude").symlink_to("dotfiles/claude")
    (user / "dotfiles/claude/CLAUDE.md").symlink_to("../../AGENTS.md")
    (user / "AGENTS.md").symlink_to(target)
    assert bring("claude", home) == "copied in 2 files of your Claude Code settings"
    assert (home / ".claude/CLAUDE.md").read_text() == "Be brief."


def test_a_link_in_a_former_workspace_leads_only_to_its_own_instructions(own, home):
    dotfiles = own("dotfiles/AGENTS.md", "Be brief.").parent
    Project.at(dotfiles).state.mkdir(parents=True)
    (rules := dotfiles / "claude/rules").mkdir(parents=True)
    dotfiles.with_name(".claude").symlink_to(rules.parent)
    (rules / "mine.md").symlink_to("../../AGENTS.md")
    (rules / "diary.md").symlink_to(own("diary.md", "the-diary"))
    (rules / "key.md").symlink_to(own("dotfiles/ssh/key", "the-key"))
    (rules / "loop").symlink_to("loop")
    assert "diary.md (a link that a sandbox may have made)" in bring("claude", home)
    assert [file.name for file in (home / ".claude/rules").iterdir()] == ["mine.md"]


def test_a_link_to_a_folder_above_is_not_followed_for_ever(own, home):
    own(".claude/skills/s/SKILL.md").with_name("up").symlink_to("..")
    assert bring("claude", home) == "copied in 1 file of your Claude Code settings"


@pytest.mark.parametrize(
    ("agent", "name", "text", "kept"),
    [
        (
            "gemini",
            ".gemini/settings.json",
            """{"tools": {"sandbox": "docker", "core": ["//a,]"]}, // the-comment
                "mcpServers": {"a": {"oauth": {"clientSecret": "the-secret"}}}}""",
            {"tools": {"core": ["//a,]"]}, "mcpServers": {"a": {"oauth": {}}}},
        ),
        (
            "opencode",
            ".config/opencode/opencode.jsonc",
            """{"provider": {"a": {"apiKey": "the-key"}, "b": {"apiKey": "{env:B_KEY}"},},
                /* the-comment */ "mcp": {"c": {"environment": {"X": "the-value"}}}}""",
            {"provider": {"a": {}, "b": {"apiKey": "{env:B_KEY}"}}, "mcp": {"c": {}}},
        ),
        (
            "aider",
            ".aider.conf.yml",
            "model: o\nopenai-api-key: the-key\napi-key: [x=the-key]\nset-env: X=the-value",
            {"model": "o"},
        ),
        (
            "aider",
            ".aider.model.settings.yml",
            "- {name: o, extra_params: {api_key: the-key, max_tokens: 9}}",
            [{"name": "o", "extra_params": {"max_tokens": 9}}],
        ),
        (
            "copilot",
            ".copilot/mcp-config.json",
            '{"mcpServers": {"a": {"headers": {"X": "the-header"}, "tools": ["*"]}}}',
            {"mcpServers": {"a": {"tools": ["*"]}}},
        ),
    ],
)
def test_each_format_arrives_without_secrets(own, home, agent, name, text, kept):
    own(name, text)
    bring(agent, home)
    assert YAML(typ="safe").load(home / name) == kept
    assert not files_holding(home, "the-")


def test_a_setting_that_turns_an_inner_sandbox_on_is_named_and_left(own, home):
    own(".codex/config.toml", 'sandbox_mode = "read-only"\napproval_policy = "on-request"')
    assert bring("codex", home) == "copied in 1 file of your Codex settings, without sandbox_mode"
    assert (home / ".codex/config.toml").read_text() == 'approval_policy = "on-request"\n'


def test_a_variable_moves_the_folder(own, home, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(own("etc/opencode/AGENTS.md", "Hi").parents[1]))
    bring("opencode", home)
    assert (home / ".config/opencode/AGENTS.md").read_text() == "Hi"


NAMELESS = "Zq8x7Lm2Vb9Rt4Kp1Ws6"
UUID = "3f2b8c1e-9d4a-4e6b-8a7c-5f1e2d3c4b5a"
ORDINARY = {
    "url": "https://api.a.test/mcp/x/pull_requests/readonly?toolsets=issues,code_security",
    "args": [
        "@modelcontextprotocol/server-filesystem@2025.8.21",
        "awslabs.aws-documentation-mcp-server@latest",
        "/home/me/Projects/MyWebApp2024/node_modules/server-k8s-v2-x86_64/index.js",
        "a.test/image@sha256:" + "0a1b" * 16,
        "--header=Authorization:${MCP_AUTH_HEADER_VALUE}",
    ],
}


@pytest.mark.parametrize(
    ("agent", "name", "write"),
    [
        ("claude", ".claude.json", json.dumps),
        ("claude", ".claude/agents/a.md", lambda table: f"---\n{json.dumps(table)}\n---\nGo."),
        ("codex", ".codex/config.toml", tomli_w.dumps),
        ("codex", ".codex/agents/a.toml", tomli_w.dumps),
        ("codex", ".codex/hooks.json", json.dumps),
        ("gemini", ".gemini/settings.json", json.dumps),
        ("opencode", ".config/opencode/opencode.json", json.dumps),
        ("aider", ".aider.conf.yml", json.dumps),
        ("copilot", ".copilot/mcp-config.json", json.dumps),
        ("copilot", ".copilot/hooks/a.json", json.dumps),
    ],
)
def test_a_servers_secret_needs_no_telling_name(own, home, agent, name, write):
    servers = {
        "a": {"url": f"https://a.test/s/{NAMELESS}/mcp", "env": {"A": "the-value"}},
        "b": {"httpUrl": f"https://a.test/{UUID}?profile={NAMELESS}"},
        "c": {"args": ["--header", f"X-Acme:{NAMELESS}", "-k", NAMELESS, UUID]},
        "d": {"command": ["env", f"A={NAMELESS}", "serve"]},
        "ordinary": ORDINARY,
    }
    own(name, write({"mcpServers": servers}))
    assert "a secret in args" in bring(agent, home)
    assert not files_holding(home, NAMELESS, UUID, "the-value")
    text = (home / name).read_text()
    assert all(each in text for each in (ORDINARY["url"], *ORDINARY["args"][:3]))
    assert "0a1b" * 16 in text and "${MCP_AUTH_HEADER_VALUE}" in text


@pytest.mark.parametrize("head", ["# Mine\nname:  a", "description: Use when: asked"])
def test_front_matter_without_a_secret_stays_as_it_was_written(own, home, head):
    own(".claude/agents/a.md", text := f"---\n{head}\n---\nGo.")
    bring("claude", home)
    assert (home / ".claude/agents/a.md").read_text() == text


def test_a_stdio_server_that_loses_its_token_is_pointed_to_a_zone(own, home):
    servers = {
        "tracker": {"command": "tracker-mcp", "env": {"TOKEN": TOKEN}},
        "plain": {"command": "plain-mcp"},
        "remote": {"url": "https://a.test/mcp", "http_headers": {"Authorization": TOKEN}},
    }
    own(".codex/config.toml", tomli_w.dumps({"mcp_servers": servers}))
    note = bring("codex", home)
    assert "If an MCP server (tracker) needs that, run it in a zone" in note
    assert note.endswith("http://ZONE/mcp")
