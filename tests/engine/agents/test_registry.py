"""One entry in the registry is all that a new agent needs. These tests add a made-up one."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from crenel.engine.agents.registry import AGENTS
from support.grants import SECRET
from support.terminal import Terminal

CRENEL_WITH_ROBIN = """
from pathlib import Path
from crenel.engine.agents.agent import Agent, Service, SettingsFolder
from crenel.engine.agents.registry import AGENTS

AGENTS["robin"] = Agent(
    name="robin",
    title="Robin",
    rules=Path(__file__).with_suffix(".rules"),
    install="pip install robin",
    folders=(SettingsFolder(".robin", "robin.json", settings_files="robin.json"),),
    secret_keys=("helper",),
    host_keys=("jail",),
    services={"birds": [Service(("model.robin.test",), ("ROBIN_KEY",))]},
    grants=("birds",),
    login_variables=("ROBIN_KEY",),
    logins={"ROBIN_KEY": lambda _: {".robin/robin.json": {"song": "soft", "login": "key"}}},
)

from crenel.app.cli import main

main()
"""
RULE = 'net allow_http "model.robin.test"'


@pytest.fixture
def program(tmp_path):
    (tmp_path / "robin.rules").write_text(RULE)
    (tmp_path / "robin.py").write_text(CRENEL_WITH_ROBIN)
    return [sys.executable, "-I", str(tmp_path / "robin.py")]


@pytest.fixture
def crenel(program, workspace):
    def run(*arguments, stdin=""):
        done = subprocess.run(
            [*program, *arguments], cwd=workspace, input=stdin, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


def test_init_installs_it_and_uses_its_fragment(crenel, workspace):
    crenel("init", "robin", "--dockerfile")
    assert "\nRUN pip install robin\n" in (workspace / "Dockerfile.agent").read_text()
    assert "command: [robin]" in (workspace / "agent.yaml").read_text()
    assert RULE in crenel("policy", "show")


def test_its_grant_and_its_settings_reach_the_sandbox(crenel, bubblewrap, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    (folder := tmp_path / "user/.robin").mkdir(parents=True)
    (folder / "robin.json").write_text(json.dumps({"song": "loud", "helper": "x", "jail": True}))
    crenel("grant", "birds", stdin=SECRET)
    script = "cat ~/.robin/robin.json"
    shown = crenel("run", *bubblewrap, "--bring=robin", "--grant=birds", "--", "sh", "-c", script)
    assert json.loads(shown) == {"song": "loud", "login": "key"}


def test_a_file_of_its_name_is_offered_its_rules_and_grant(crenel, program, bubblewrap, workspace):
    crenel("grant", "birds", stdin=SECRET)
    (workspace / "robin").write_text("#!/bin/sh\necho $ROBIN_KEY")
    (workspace / "robin").chmod(0o755)
    with Terminal(["run", *bubblewrap, "--", "./robin"], workspace, program=program) as terminal:
        terminal.expect("Allow that in this project?")
        assert RULE in terminal.text()
        terminal.type("y\n")
        assert terminal.exit_code() == 0
    assert crenel("run", *bubblewrap, "--", "./robin").startswith("crenel_placeholder_birds")


@pytest.mark.parametrize(
    ("path", "owners"),
    [(".bashrc", []), (".aider.conf.yml", ["aider"]), (".claude/skills/a", ["claude"])],
)
def test_a_file_in_the_home_belongs_only_to_its_agent(path, owners):
    found = [a.name for a in AGENTS.values() if any(f.holds(Path(path)) for f in a.folders)]
    assert found == owners
