"""What holds for all commands: completion, parsing and the reference page."""

import os
import re
import shlex
import subprocess
import sys
from argparse import SUPPRESS
from importlib.metadata import version
from pathlib import Path

import pytest

from crenel.app.cli import parser_for
from crenel.app.commands.glossary import TERMS
from crenel.app.commands.registry import COMMANDS
from support.backends import need
from support.fixtures import CRENEL
from support.records import sample_run

RUN_ID = "0123abcd" * 4
# Each prints what its shell would offer for $LINE, one word a line.
DRIVERS = {
    "bash": """eval "$(crenel completion bash)"
        COMP_LINE=$LINE COMP_POINT=${#LINE} COMP_TYPE=9
        _python_argcomplete crenel; printf '%s\\n' "${COMPREPLY[@]}" """,
    "fish": "crenel completion fish | source; complete --do-complete $LINE",
}


@pytest.fixture
def installed(tmp_path, monkeypatch):
    (program := tmp_path / "bin/crenel").parent.mkdir()
    program.write_text(f'#!/bin/bash\nexec {shlex.join(CRENEL)} "$@"\n')
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{program.parent}:{os.environ['PATH']}")
    for name in ("HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME"):
        monkeypatch.setenv(name, str(tmp_path))
    sample_run(id=RUN_ID, name="nightly")


def offered(line, shell="bash"):
    command = [shell, "-c", DRIVERS[shell]]
    text = subprocess.check_output(command, env=os.environ | {"LINE": line}, text=True)
    return {row.partition("\t")[0].strip() for row in text.splitlines()}


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("crenel des", {"destroy"}),
        ("crenel pol", {"policy"}),
        ("crenel policy s", {"show", "suggest"}),
        ("crenel logs ", {"list", "show", "prune", "nightly", RUN_ID[:8]}),
        ("crenel logs show --level w", {"warn"}),
        ("crenel trace --network n", {"nightly"}),
        ("crenel keep run_01", {f"run_{RUN_ID}"}),
        ("crenel approve 01", {RUN_ID[:8]}),
        ("crenel ni", {"nightly"}),
        ("crenel clean --d", {"--dry-run"}),
        ("crenel run --backend ", {"docker", "bubblewrap", "kubernetes"}),
    ],
)
def test_completion_in_bash(installed, line, words):
    assert offered(line) == words


def test_completion_in_fish(installed):
    need("fish")
    assert offered("crenel destroy ", "fish") == {"nightly", RUN_ID[:8]}


def test_completion_in_zsh(installed):
    need("zsh")
    script = r"""zmodload zsh/zpty; zpty shell zsh -f -i
        zpty -w shell 'autoload compinit; compinit -u -D; eval "$(crenel completion zsh)"'
        zpty -w shell 'echo $((6*7))ready'; zpty -r shell seen '*42ready*'
        zpty -w -n shell $'crenel destroy ni\t'; zpty -r shell seen '*ghtly*' && echo completed"""
    assert subprocess.check_output(["zsh", "-c", script], text=True, timeout=60) == "completed\n"


def test_a_name_is_completed_as_one_quoted_word(installed):
    sample_run(name=(name := "x; echo $(id) 'y"))
    (word,) = offered("crenel destroy x")
    assert subprocess.check_output(["bash", "-c", f"printf %s {word}"], text=True) == name


def test_the_glossary_is_the_same_in_the_manual_and_at_the_command_line(in_process):
    page = (Path(__file__).parents[2] / "docs/glossary.md").read_text()
    assert re.findall(r"^\| ([A-Za-z ]+) \| (.*) \|$", page, re.M)[1:] == [*TERMS.items()]
    words = " ".join(f"{term} {meaning}" for term, meaning in TERMS.items()).split()
    assert in_process("glossary").stdout.split() == words


def test_other_commands_do_not_pay_for_completion():
    code = "import sys, crenel.app.cli, crenel.app.commands.run; print(*sys.modules)"
    assert "argcomplete" not in subprocess.check_output([sys.executable, "-c", code], text=True)


def test_the_version(crenel):
    assert crenel("--version").stdout == f"crenel {version('crenel')}\n"


@pytest.mark.parametrize("name", COMMANDS)
def test_no_optional_positional_follows_another(name):
    """Python 3.13.0's argparse loses it when an option comes between the two."""
    actions = parser_for(name, COMMANDS[name])._actions
    later = [action for action in actions if not action.option_strings][1:]
    assert [action.dest for action in later if action.nargs in ("?", "*")] == []


@pytest.mark.parametrize("name", COMMANDS)
def test_the_reference_has_each_command_with_its_flags(name):
    page = (Path(__file__).parents[2] / "docs/reference/commands.md").read_text()
    rows = [row for row in page.splitlines() if re.search(rf"(^\| |, )`{name}( [^a-z]|`)", row)]
    assert rows, f"docs/reference/commands.md needs a row for `{name}`"
    text = page if name in ("run", "resume", "policy show", "policy check") else "".join(rows)
    for action in parser_for(name, COMMANDS[name])._actions:
        flags = action.option_strings
        if flags and flags[-1] != "--help" and action.help != SUPPRESS:
            assert any(re.search(rf"{flag}(?![\w-])", text) for flag in flags), flags
