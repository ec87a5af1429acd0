"""An undo or a redo brings back nothing of the command's that the host's git would run."""

import subprocess

from support.fixtures import CRENEL, eventually
from support.host_git import one_backend
from support.repositories import git


def output_of(command, folder):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.run([*CRENEL, *command.split()], cwd=folder, text=True, **pipes).stdout


@one_backend
def test_a_hook_written_back_into_a_git_directory_is_quarantined(sandboxed, workspace, trap):
    sandboxed(f"{trap.functions}hook b/hooks")
    output_of("undo --yes", workspace)
    git("init", "-q", "--bare", "b", cwd=workspace)
    said = output_of("redo --yes", workspace)
    assert "b/hooks/pre-commit: a new or changed hook; quarantined" in said
    assert not (workspace / "b/hooks/pre-commit").exists()


@one_backend
def test_the_users_own_hooks_and_settings_come_back(sandboxed, repository, trap):
    script = """git init -q --bare b; hook b/hooks; monitor b/config; git add b; git commit -qm b"""
    trap.plant(script, repository)
    sandboxed("rm -r b")
    assert "quarantined" not in output_of("undo --yes", repository)
    assert git("status", "--porcelain", cwd=repository) == ""


@one_backend
def test_a_quarantine_counts_as_the_runs_change(backend, workspace, trap):
    script = f"""{trap.functions}mkdir -p b/objects b/refs; monitor b/config; echo ready; read _"""
    command = [*CRENEL, "run", *backend, "--", "sh", "-c", script]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=workspace, **pipes) as process:
        assert process.stdout.readline() == b"ready\n"
        eventually(lambda: "fsmonitor" in output_of("diff", workspace))
        (workspace / "b/HEAD").write_text("ref: refs/heads/main\n")
        eventually(lambda: [*workspace.glob("b/config.quarantined-*")])
        process.communicate(b"\n")
    output_of("undo --yes", workspace)
    assert not [*workspace.glob("b/config*")]
