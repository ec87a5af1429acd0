"""The agents here are shell scripts with their names. tests/e2e/agents runs the real ones."""

import json
import os
from argparse import ArgumentParser

import pytest

from crenel.app import run_options
from crenel.engine.config.agent_setup import prepare_home
from crenel.engine.config.project_file import ProjectFile
from crenel.engine.credentials import store
from crenel.engine.credentials.grant import BUILT_IN, Grant, checked_host, placeholder_for
from crenel.engine.model.project import Project
from crenel.engine.policy.rules import Request
from support.grants import SECRET, no_keyring  # noqa: F401
from support.policies import run_settings


def program(path, script=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}")
    path.chmod(0o755)
    return path


def grant(name, kind=0, secret=SECRET):
    service = BUILT_IN[name][kind]
    hosts, placeholder = tuple(map(checked_host, service.hosts)), placeholder_for(name, secret)
    new = Grant(name, hosts, service.variables, service.header, placeholder, "2026", None)
    return store.save(new, secret, use_keyring=False, attended=False).placeholder


@pytest.fixture(autouse=True)
def installed(tmp_path, workspace, monkeypatch):
    """Installs the agents in a folder on PATH, and returns it. The anthropic grant is stored."""
    for name in ("claude", "codex", "gemini", "aider"):
        program(tmp_path / "tools" / name)
    monkeypatch.setenv("PATH", f"{tmp_path}/tools:/usr/bin:/bin")
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    monkeypatch.chdir(workspace)
    grant("anthropic")
    return tmp_path / "tools"


@pytest.fixture
def start(monkeypatch):
    """Returns a run's settings. The questions that it asked are in `start.asked`."""

    def start(line, answer=None):
        start.asked = []
        monkeypatch.setattr(run_options, "offer", lambda text: start.asked.append(text) or answer)
        run_options.add_run_options(parser := ArgumentParser())
        return run_options.settings_from(parser.parse_args(line.split()))

    return start


def rights(settings):
    return [*settings.policy.fragments, *(grant.name for grant in settings.grants)]


def trusted(workspace, text):
    (workspace / "agent.yaml").write_text(text)
    ProjectFile.read(workspace).trust()


@pytest.mark.parametrize("line", ["claude -p go", "{tools}/claude", "--allow=a.test claude", ""])
def test_an_installed_agent_gets_its_rules_and_grant_unasked(start, installed, workspace, line):
    trusted(workspace, "command: [claude]")
    settings = start(line.format(tools=installed))
    assert rights(settings) == ["agents/claude", "anthropic"] and not start.asked
    assert "Claude Code gets the rules agents/claude and the grant anthropic" in settings.notes[0]


@pytest.mark.parametrize("line", ["--agent-setup=off claude", "sh -c claude"])
def test_anything_else_gets_nothing(start, line):
    settings = start(line, answer=True)
    assert (rights(settings), settings.notes, settings.agent, start.asked) == ([], (), None, [])


def plant_on_path(workspace, monkeypatch, entry):
    monkeypatch.setenv("PATH", f"{entry}:{os.environ['PATH']}")
    program(workspace / entry / "claude")


@pytest.mark.parametrize(
    "how",
    [
        "path",
        "venv",
        "relative",
        "link",
        "dangling",
        "home",
        "mount",
        "other project",
        "image",
        "npx",
    ],
)
def test_a_program_that_a_sandbox_may_have_chosen_needs_a_yes(
    start, workspace, installed, tmp_path, monkeypatch, how
):
    line, planted = "claude", program(workspace / "planted/claude")
    match how:
        case "path":
            line = "planted/claude"
        case "venv" | "relative":
            plant_on_path(workspace, monkeypatch, workspace / "bin" if how == "venv" else "")
        case "link":
            (installed / "claude").unlink()
            (installed / "claude").symlink_to(planted)
        case "dangling":
            (workspace / "bin").symlink_to("/home/crenel/bin")
            line = f"-e PATH={workspace}/bin:{installed} claude"
        case "home":
            program(Project.at(workspace).home / "bin/claude")
            monkeypatch.setenv("PATH", f"{tmp_path}/user/bin:{installed}")
        case "mount":
            line = "-m planted:/agent:ro /agent/claude"
        case "other project":
            Project.at(installed).state.mkdir(parents=True)
        case "image":
            line = "--image=any claude"
        case "npx":
            line = "npx -y @anthropic-ai/claude-code@latest"
    alone = start(line)
    assert rights(alone) == [] and "add --agent-setup claude" in alone.notes[0]
    assert "anthropic" in rights(start(line, answer=True))
    (question,) = start.asked
    assert "the grant anthropic" in question and 'net allow_http "api.anthropic.com"' in question
    assert "anthropic" in rights(start(line)) and not start.asked


def test_an_answer_holds_for_its_program_and_grants_alone(start, workspace):
    for name in ("a/claude", "b/claude", "aider"):
        program(workspace / name)
    assert rights(start("a/claude", answer=False)) == []
    assert rights(start("a/claude", answer=True)) == [] and not start.asked
    assert rights(start("claude")) and rights(start("b/claude", answer=True))
    assert rights(start("--agent-setup=claude a/claude"))
    assert rights(start("./aider", answer=True)) == ["agents/aider", "anthropic"]
    grant("openai")
    assert rights(start("./aider")) == [] and start.asked


def test_a_no_from_the_first_release_still_holds(start, workspace):
    program(Project.at(workspace).state / "declined/agents/claude")
    assert rights(start("claude", answer=True)) == []


def test_naming_the_agent_in_a_file_covers_only_that_files_command(start, workspace):
    trusted(workspace, "command: [./start]\nagent_setup: claude")
    assert rights(start("")) == ["agents/claude", "anthropic"]
    assert rights(start("make")) == []


@pytest.mark.parametrize("variable", ["ANTHROPIC_API_KEY", "CLAUDE_CODE_USE_BEDROCK"])
def test_a_login_that_the_user_passes_is_not_displaced(start, variable):
    assert rights(start(f"-e {variable}=1 claude")) == ["agents/claude"]


def test_a_login_made_inside_is_not_displaced(start, workspace):
    grant("openai")
    login = program((home := Project.at(workspace).home) / ".codex/auth.json")
    login.write_text(before := '// A comment.\n{"tokens": {"id": "mine"}}')
    assert rights(start("codex")) == ["agents/codex"]
    assert rights(start("--fresh-home codex")) == ["agents/codex", "openai"]
    prepare_home(start("--grant=openai codex"), home)
    assert login.read_text() == before


def test_an_agent_of_many_providers_gets_the_keys_that_it_can_use(start):
    for name in ("gemini", "openai", "github"):
        grant(name)
    grant("anthropic", kind=1)
    assert rights(start("aider")) == ["agents/aider", "openai", "gemini"]
    assert rights(start("--grant=gemini aider")) == ["agents/aider", "gemini"]


def test_the_banner_names_the_grant_that_is_missing(start):
    assert "no key is granted for Gemini CLI → crenel grant gemini" in start("gemini").notes


def test_the_banner_says_that_an_agent_is_not_installed(start):
    settings = start("copilot", answer=True)
    assert (rights(settings), settings.agent, start.asked) == ([], None, [])
    assert "copilot is not installed here" in settings.notes[-1]


def test_nothing_is_muted_where_everything_is_allowed(start):
    assert rights(start("--unlisted=allow claude")) == ["anthropic"]


def test_a_fragment_of_the_users_makes_an_agent(start, installed, crenel_home):
    program(installed / "wren")
    program(crenel_home / "fragments/agents/wren.rules", "net allow_http a.test")
    assert rights(start("wren")) == ["agents/wren"]


def test_settings_in_the_home_are_filled_in_and_never_overwritten(start, tmp_path):
    grant("gemini")
    file = program(tmp_path / "home/.gemini/settings.json")
    file.write_text('{"general": {"enableAutoUpdate": true}, "security": {"auth": 1}}')
    prepare_home(start("gemini"), tmp_path / "home")
    general = {"enableAutoUpdate": True, "enableAutoUpdateNotification": False}
    assert json.loads(file.read_text()) == {"general": general, "security": {"auth": 1}}
    file.write_text("// mine\n{}")
    prepare_home(start("gemini"), tmp_path / "home")
    assert file.read_text() == "// mine\n{}"


def test_a_stored_login_follows_the_grants_placeholder(start, tmp_path):
    for secret in (SECRET, f"sk-proj-{SECRET}"):
        placeholder = grant("openai", secret=secret)
        prepare_home(start("codex"), tmp_path)
        assert json.loads((tmp_path / ".codex/auth.json").read_text()) == {
            "OPENAI_API_KEY": placeholder
        }


def test_the_run_that_init_advises_is_logged_in(crenel, bubblewrap, installed):
    program(installed / "claude", "echo $ANTHROPIC_API_KEY; cat ~/.claude.json")
    assert "Next: crenel run" in crenel("init", "claude").stderr
    key, _, state = crenel("run", *bubblewrap).stdout.partition("\n")
    assert key == store.load("anthropic").placeholder
    assert json.loads(state)["customApiKeyResponses"]["approved"] == [key[-20:]]


def test_init_with_a_dockerfile_leaves_no_question(crenel, start):
    crenel("init", "claude", "--dockerfile")
    assert "anthropic" in rights(start("")) and not start.asked


def test_codex_is_set_up_in_a_project_for_claude_code(crenel, backend, installed, workspace):
    grant("openai")
    trusted(workspace, "command: [claude]\npolicy: use agents/claude")
    program(installed / "codex", 'echo "$@" $ANTHROPIC_API_KEY; cat /etc/codex/config.toml')
    flags = [*backend, f"--mount={installed}:{installed}:ro", "--grant=openai"]
    result = crenel("run", *flags, "--", installed / "codex", "exec", "go")
    assert result.stdout.startswith('exec go\nsandbox_mode = "danger-full-access"\n')
    assert "Codex's own sandbox is off" in result.stderr and "Claude" not in result.stderr


@pytest.mark.parametrize(
    ("rule", "is_asked"),
    [
        ("net allow_http api.anthropic.com POST /v1/messages", True),
        ("net mute_hosts *.claude.com", True),
        ("net allow_http a.test GET", False),
        ("use agents/codex", False),
    ],
)
def test_a_narrow_rule_is_not_widened_unasked(start, workspace, rule, is_asked):
    trusted(workspace, f"policy: {rule}")
    assert ("anthropic" not in rights(start("claude"))) == is_asked == bool(start.asked)
    assert all("despite net " in question for question in start.asked)
    assert "anthropic" in rights(start("claude", answer=True))


def test_a_deny_rule_wins_over_the_agents_rules_and_grant(start, workspace):
    trusted(workspace, "policy: net deny api.anthropic.com")
    request = Request("api.anthropic.com", 443, "http", "POST", "/v1/messages")
    assert start("claude").policy.decide(request).action == "deny"


def test_a_file_that_names_its_agent_does_not_undo_the_users_off(start, workspace, configure):
    configure("agent_setup: off")
    trusted(workspace, "command: ./start\nagent_setup: codex")
    assert rights(start("claude")) == []


def test_trust_shows_an_agents_rights_and_covers_mcp_rules(workspace):
    trusted(workspace, "command: claude\npolicy: mcp deny a.test delete_*")
    (workspace / "agent.yaml").write_text("command: claude\npolicy: mcp deny a.test other")
    file = ProjectFile.read(workspace)
    review = "\n".join(" ".join(line.split()) for line in file.review())
    assert not file.is_trusted and '- policy mcp deny "a.test" "delete_*"' in review
    assert "claude (gets the rules of Claude Code and your stored grant for it)" in review


@pytest.mark.parametrize(("host", "notes"), [("tracker", 1), ("a.test", 1), ("mcp.a.test", 0)])
def test_an_mcp_rule_for_a_nickname_or_a_parent_domain_is_pointed_out(
    start, workspace, host, notes
):
    trusted(workspace, f"policy: mcp deny {host} delete_*")
    assert sum("holds only for" in n for n in start("--allow=mcp.a.test true").notes) == notes


@pytest.mark.parametrize(
    ("files", "flag", "budget"),
    [("9", "", 5), ("none", "", 5), ("2", "", 2), ("2", "9", 9), ("2", "none", None)],
)
def test_only_a_flag_raises_the_users_budget(start, workspace, configure, files, flag, budget):
    configure("budget: $5")
    trusted(workspace, f"budget: {files}")
    assert start(f"{flag and '--budget=' + flag} true").budget == budget


@pytest.mark.parametrize("flags", [[], ["--no-zones"]])
def test_a_zones_grant_goes_to_the_agent_only_when_it_is_named(workspace, flags):
    (workspace / "agent.yaml").write_text("zones: {gateway: {image: a, grants: [anthropic]}}")
    settings = run_settings("--trust", *flags, "claude")
    assert (settings.grants, settings.policy.fragments[0]) == ((), "agents/claude")
    assert any("add --grant anthropic" in note for note in settings.notes)
    assert len(run_settings("--grant", "anthropic", *flags, "claude").grants) == 1
