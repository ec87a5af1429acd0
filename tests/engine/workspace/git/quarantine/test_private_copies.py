"""Hooks in the work tree: the command writes a private copy, and the user the real ones."""

import subprocess
from pathlib import Path

from support.fixtures import CRENEL
from support.host_git import one_backend
from support.repositories import git

# What husky's installer does.
HUSKY = """set -e; git config core.hooksPath .husky/_; mkdir -p .husky/_; rm -f .husky/_/husky.sh
    echo '*' >.husky/_/.gitignore; echo 'sh -e .husky/${0##*/}' >.husky/_/pre-commit
    chmod +x .husky/_/pre-commit"""


def test_hooks_can_be_installed_again_and_run_inside(sandboxed, repository, trap):
    trap.plant(f"{HUSKY}; echo 'echo checked' >.husky/pre-commit", repository)
    result = sandboxed(f"{HUSKY}; git commit -q --allow-empty -m inside")
    assert result.returncode == 0, result.stderr
    assert "checked" in result.stderr
    assert "not applied" not in result.stderr


@one_backend
def test_a_hook_in_the_git_directory_lasts_for_the_run(sandboxed, repository, trap):
    script = """mkdir -p .git/hooks scripts; echo 'echo linked' >scripts/check
        chmod +x scripts/check; ln -s ../../scripts/check .git/hooks/commit-msg"""
    trap.plant(script, repository)
    result = sandboxed("""echo 'echo installed' >.git/hooks/pre-commit; chmod +x .git/hooks/*
        git commit -q --allow-empty -m inside 2>&1""")
    assert result.stdout == "installed\nlinked\n", result.stderr
    assert not (repository / ".git/hooks/pre-commit").exists()


@one_backend
def test_what_the_command_wrote_is_kept_elsewhere(sandboxed, repository, trap, recorded):
    trap.plant(f"{HUSKY}; echo mine >.husky/pre-commit", repository)
    result = sandboxed("echo theirs >.husky/pre-commit; cat .husky/pre-commit")
    assert result.stdout == "theirs\n"
    assert (repository / ".husky/pre-commit").read_text() == "mine\n"
    (event,) = (each for each in recorded("events") if each["event"] == "fs.unapplied")
    assert event["msg"] in result.stderr
    assert Path(event["data"]["kept"], "pre-commit").read_text() == "theirs\n"


@one_backend
def test_the_users_checkout_is_untouched_and_reaches_a_busy_command(backend, repository, trap):
    script = f"""{HUSKY}; echo main >.husky/post-merge; git add -A; git commit -qm main
        git checkout -qb other; echo other >.husky/post-merge; git add -A; git commit -qm other
        git checkout -q main"""
    trap.plant(script.replace("sh -e", "true"), repository)
    inside = "echo ready; until grep -qs other .husky/post-merge; do :; done"
    command = [*CRENEL, "run", *backend, "--", "timeout", "60", "sh", "-c", inside]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, cwd=repository, text=True, **pipes) as process:
        assert process.stdout.readline() == "ready\n"
        git("checkout", "-q", "other", cwd=repository)
        summary = process.communicate()[1]
    assert process.returncode == 0
    assert "not applied" not in summary
    assert git("status", "--porcelain", cwd=repository) == ""
