"""The summary names what only the host has, for a program that misses it without a word."""

import os
import re
import shlex
import subprocess

import pytest

from support.checkpoints import one_backend, put
from support.fake_secrets import DOTENV

SOUGHT = "~/.config/tool/rc ~/.aws/config ~/.tokens ~/.private ~/.gitconfig ~/.nowhere"


@pytest.fixture
def look(sandboxed, tmp_path):
    """Runs a script for a user with a lived-in home, and returns the advice for each path."""
    put(
        home := tmp_path / "user", ".config/tool/rc", ".config/unused/rc", ".aws/config", ".private"
    )
    put(home, ".m2/settings.xml", ".m2/other")
    (home / ".gitconfig").touch()
    (home / ".tokens").write_text(DOTENV)
    for path in home.rglob("*"):
        path.chmod(0o600 if path.name == ".private" else 0o755)

    def run(script, *options):
        summary = sandboxed(script, *options, env=os.environ | {"HOME": str(home)}).stderr
        return dict(re.findall(r"(?m)^  (~/\S+)   (.*)", summary))

    return run


@pytest.mark.not_on_cluster("the host cannot see which files a pod looked for")
def test_each_gets_advice_with_a_warning_of_credentials(look):
    script = f"mkdir ~/.config/tool ~/.m2; ls {SOUGHT} ~/.m2/settings.xml 2>/dev/null"
    advice = look(script)
    assert {*advice} == {
        "~/.config/tool",
        "~/.aws",
        "~/.tokens",
        "~/.private",
        "~/.m2/settings.xml",
    }
    assert "crenel grant aws" in advice["~/.aws"]
    assert advice["~/.private"].startswith("may hold credentials")
    assert advice["~/.tokens"].startswith("may hold credentials")
    rule = advice["~/.config/tool"].removeprefix("allow with: ")
    assert look("test ! -e ~/.config/tool/rc", "--rule", rule) == {}


@one_backend
def test_a_path_is_repeated_only_after_a_failure_that_looked_for_it(look):
    assert [*look("test ! -e ~/.tokens")] == ["~/.tokens"]
    assert look("test ! -e ~/.tokens") == {}
    assert look("false") == {}
    assert [*look("test -e ~/.tokens")] == ["~/.tokens"]


def test_a_folder_outside_the_home_is_named(crenel, bubblewrap):
    script = ("--", "test", "-e", "/var/lib/apt/lists")
    (rule,) = re.findall("/var/lib/apt   (.*)", crenel("run", *bubblewrap, *script).stderr)
    assert "fs allow_read" in rule


@pytest.mark.not_on_cluster("the host cannot see which files a pod looked for")
def test_a_program_that_makes_its_own_settings_is_offered_a_copy(look, tmp_path):
    script = "mkdir -p ~/.config/tool; test -s ~/.config/tool/rc || touch ~/.config/tool/rc"
    (advice,) = look(script).values()
    copy, option = re.fullmatch(".*own.*: (.*), then run with (.*)", advice).groups()
    subprocess.run(shlex.split(copy), check=True)
    assert look("echo more >>~/.config/tool/rc", *shlex.split(option)) == {}
    assert "more" in (tmp_path / "user/.config/tool.sandbox/rc").read_text()
    assert "more" not in (tmp_path / "user/.config/tool/rc").read_text()
