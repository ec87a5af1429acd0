import contextlib
import json
import os
import pty
import subprocess
import sys

import pytest

from crenel.engine.config.project_file import ProjectFile
from crenel.engine.config.remembered_rules import RememberedRules
from crenel.engine.model.project import Project
from support import records
from support.fixtures import CRENEL

PRINT_FRAGMENTS = """
import argparse
from crenel.app.run_options import add_run_options, settings_from
parser = argparse.ArgumentParser()
add_run_options(parser)
settings = settings_from(parser.parse_args())
print(*settings.policy.fragments, *settings.notes)
"""
SETTINGS = [sys.executable, "-I", "-c", PRINT_FRAGMENTS]


def objects(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def on_terminal(command, folder, answer, typed_ahead=b""):
    """Answers a question if one comes. Returns the exit code and what the terminal showed."""
    ours, theirs = pty.openpty()
    os.write(ours, typed_ahead)
    with subprocess.Popen(command, cwd=folder, stdin=theirs, stdout=theirs, stderr=theirs) as child:
        os.close(theirs)
        shown = b""
        with contextlib.suppress(OSError):
            while chunk := os.read(ours, 4096):
                shown += chunk
                if shown.lower().endswith(b"[y/n] "):
                    os.write(ours, answer)
    os.close(ours)
    return child.returncode, shown.decode()


def test_show_gives_each_rule_with_its_origin(crenel, workspace):
    (workspace / "agent.yaml").write_text("policy: |\n  net deny a.test\n")
    RememberedRules(Project.at(workspace)).add("net allow_http c.test")
    result = crenel("policy", "show", "--allow", "b.test", "--output", "json")
    assert objects(result) == [
        {"rule": 'net deny "a.test"', "origin": "agent.yaml:2"},
        {"rule": 'net allow_http "b.test"', "origin": "--allow"},
        {"rule": 'net allow_http "c.test"', "origin": "remembered"},
    ]
    assert "not trusted yet" in result.stderr
    assert not ProjectFile.read(workspace).is_trusted
    assert crenel("policy", "show").stdout.startswith('net deny "a.test"        # agent.yaml:2\n')


@pytest.mark.parametrize(
    ("arguments", "action", "code"),
    [
        (["https://me:pw@A.test/pub/x?q=../y"], "allow", 0),
        (["a.test/pub/../x"], "unlisted", 1),
        (["a.test/pub/x", "-X", "post"], "unlisted", 1),
        (["b.test", "--unlisted", "allow"], "unlisted", 0),
        (["ssh://git@a.test/x", "--rule", "net allow_tcp a.test:22"], "allow", 0),
        (["a.test/x", "--rule", "net allow_tcp a.test:443"], "allow", 0),
        (["a.test/x", "--rule", "net allow_tcp a.test", "--rule", "net deny * /x"], "deny", 1),
        (["http://10.0.0.1", "--allow", "*"], "deny", 1),
        (["http://localhost:3000", "--allow", "*"], "deny", 1),
    ],
)
def test_check(crenel, arguments, action, code):
    rule = "net allow_http a.test GET /pub/**"
    result = crenel("policy", "check", *arguments, "--rule", rule, "--output", "json")
    assert (objects(result)[0]["action"], result.returncode) == (action, code)


@pytest.mark.parametrize(
    ("arguments", "action", "code"),
    [(["--secret=KEY"], "allow", 0), (["--secret=OTHER"], "ask", 1), (["-X", "DELETE"], "ask", 1)],
)
def test_check_knows_ask_and_secret_rules(crenel, arguments, action, code):
    rules = ["--allow=a.test", "--rule=net ask a.test DELETE", "--rule=secret mask KEY a.test"]
    result = crenel("policy", "check", "a.test", *arguments, *rules, "--output", "json")
    assert (objects(result)[0]["action"], result.returncode) == (action, code)


def test_check_gives_the_line_that_would_allow(crenel):
    result = crenel("policy", "check", "http://bücher.test:81/\x1b[2J")
    assert result.stdout.startswith("unlisted GET xn--bcher-kva.test:81/\\x1b[2J\n")
    assert result.stdout.endswith('net allow_http "xn--bcher-kva.test:81"\n')


@pytest.mark.parametrize("url", ["", "ftp://a.test", "tcp://a.test", "https://a b/"])
def test_check_refuses_what_is_no_url(crenel, url):
    result = crenel("policy", "check", url)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1)


def test_suggest_covers_what_passed(crenel):
    recorder = records.start_run(name="learning")
    records.fill(recorder)
    recorder.exchange(records.exchange("d.test", method="TCP", port=22, url="tcp://d.test:22"))
    recorder.close(0, "command")
    result = crenel("policy", "suggest", "learning")
    assert result.stdout.splitlines() == [
        'net allow_http "a.test" GET,HEAD',
        'net allow_http "c.test"',
        'net allow_tcp "d.test:22"',
    ]
    assert "blocked requests are left out (1)" in result.stderr
    assert len(objects(crenel("policy", "suggest", "--output", "json"))) == 3


def test_forget_takes_a_rule_or_a_host(crenel, workspace):
    remembered = RememberedRules(Project.at(workspace))
    for line in ("net deny a.test", "net deny b.test:81", "net deny b.test /x", "use github"):
        remembered.add(line)
    missed = crenel("policy", "forget", "net allow_http a.test")
    assert (missed.returncode, 'net deny "a.test"' in missed.stderr) == (2, True)
    for words in (["net", "deny", "A.test"], ["b.test"], ["use github"]):
        assert crenel("policy", "forget", *words).returncode == 0
    assert remembered.statements() == []


def test_init_writes_trusted_files_and_overwrites_none(crenel, workspace):
    (workspace / "Cargo.toml").touch()
    assert crenel("init", "codex", "--dockerfile").returncode == 0
    file = ProjectFile.read(workspace)
    assert file.is_trusted
    assert [use.name for use in file.layer["policy"]] == ["base", "agents/codex", "toolchains/rust"]
    assert b"@openai/codex" in file.layer["dockerfile"][0].content
    again = crenel("init")
    assert (again.returncode, "already here" in again.stderr) == (2, True)
    assert ProjectFile.read(workspace).digest == file.digest


def test_trust_without_a_terminal_accepts_and_prints_the_pin(crenel, workspace):
    assert "crenel init" in crenel("trust").stderr
    (workspace / "agent.yaml").write_text("unlisted: allow")
    result = crenel("trust")
    file = ProjectFile.read(workspace)
    assert (file.is_trusted, result.stdout) == (True, f"{file.digest}\n")


@pytest.mark.parametrize("command", [[*CRENEL, "trust"], SETTINGS], ids=["trust", "run"])
@pytest.mark.parametrize(("answer", "accepted"), [(b"y\n", True), (b"\n", False), (b"\x04", False)])
def test_only_a_yes_to_the_question_gives_trust(workspace, command, answer, accepted):
    (workspace / "agent.yaml").write_text("unlisted: allow")
    code, shown = on_terminal(command, workspace, answer, typed_ahead=b"y\n")
    assert "unlisted    allow" in shown
    assert ProjectFile.read(workspace).is_trusted == (code == 0) == accepted


def test_piped_input_answers_nothing(workspace):
    shown = subprocess.check_output([*SETTINGS, "npx", "codex"], cwd=workspace, input=b"y\n")
    assert b"add --agent-setup codex" in shown


def test_each_command_is_about_one_zone(crenel, workspace):
    (workspace / "agent.yaml").write_text(
        "only_zones: [db]\nzones:\n  db: {image: db, listen: 5432}\n"
        "  tool: {image: tool, policy: net allow_http a.test}"
    )
    remembered = RememberedRules(Project.at(workspace), "tool")
    remembered.add("net deny b.test")
    assert objects(crenel("policy", "show", "--zone", "tool", "--output", "json")) == [
        {"rule": 'net allow_http "a.test"', "origin": "agent.yaml:4"},
        {"rule": 'net deny "b.test"', "origin": "remembered"},
        {"reaches": "db:5432"},
    ]
    assert crenel("policy", "check", "a.test", "--zone", "tool").returncode == 0
    assert crenel("policy", "check", "a.test").returncode == 1
    assert "Did you mean tool?" in crenel("policy", "show", "--zone", "tol").stderr
    assert crenel("policy", "forget", "b.test", "--zone", "tool").returncode == 0
    assert remembered.statements() == []


def test_suggest_gives_main_none_of_another_zones_hosts(crenel):
    recorder = records.start_run(zones=["main", "tool"])
    recorder.exchange(records.exchange("a.test"))
    recorder.exchange(records.exchange("tool", port=7000, to_zone="tool"))
    recorder.for_zone("tool").exchange(records.exchange("b.test"))
    recorder.close(0, "command")
    assert crenel("policy", "suggest").stdout == 'net allow_http "a.test" GET,HEAD\n'
    assert crenel("policy", "suggest", "--zone", "tool").stdout.count('"b.test"') == 1
