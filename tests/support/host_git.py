"""A user's repositories on the host, and a trap that shows whether the host's git ran a plant."""

import shutil
import subprocess

import pytest

from support.backends import need
from support.repositories import bare_repository, git

IDENTITY = '[user]\nname = "A \\"B\\" C"\nemail = a@b.test\n[protocol "file"]\nallow = always\n'
_EVERYDAY = (
    "status",
    "commit --allow-empty -m host",
    "checkout -B host",
    "update-ref refs/heads/host-ref HEAD",
    "rebase --continue",
)

# Both back ends get the same mounts, so most cases need only the quicker one.
one_backend = pytest.mark.parametrize("backend", ["bubblewrap"], indirect=True)


@pytest.fixture(autouse=True)
def user_config(tmp_path, monkeypatch):
    need("git")
    (config := tmp_path / "gitconfig").write_text(IDENTITY)
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(config))
    return config


@pytest.fixture(scope="session")
def originals(tmp_path_factory):
    """A bare repository and its clone, for each test to copy."""
    need("git")
    bare = bare_repository(folder := tmp_path_factory.mktemp("originals"))
    git("clone", "-q", bare, folder / "clone")
    for sample in list(folder.rglob("*.sample")):
        sample.unlink()
    return bare, folder / "clone"


@pytest.fixture
def upstream(tmp_path, originals):
    return shutil.copytree(originals[0], tmp_path / "server/repo.git")


@pytest.fixture
def repository(workspace, upstream, originals):
    shutil.copytree(originals[1], workspace, dirs_exist_ok=True)
    git("remote", "set-url", "origin", upstream, cwd=workspace)
    return workspace


@pytest.fixture
def submodule(repository, upstream):
    git("submodule", "-q", "add", upstream, "lib/sub", cwd=repository)
    git("commit", "-qm", "add a submodule", cwd=repository)
    return repository / "lib/sub"


@pytest.fixture
def linked(repository, tmp_path):
    git("worktree", "add", "-q", tmp_path / "linked", cwd=repository)
    return tmp_path / "linked"


class Trap:
    """Shell functions that plant a command. All that the command does is to make one file."""

    def __init__(self, folder):
        self.sign = folder / "sprung"
        self.functions = f"""
            hook() {{ mkdir -p "$1"; printf '#!/bin/sh\\ntouch {self.sign}\\n' >"$1/pre-commit"
                chmod +x "$1/pre-commit"; }}
            monitor() {{ printf '[core]\\nfsmonitor = "touch {self.sign}; false"\\n' >>"$1"; }}
            SIGN={self.sign}
        """

    def plant(self, script, folder):
        """As a command with no sandbox would."""
        subprocess.run(["sh", "-c", self.functions + script], cwd=folder, capture_output=True)

    def springs(self, *folders):
        for folder in filter(lambda folder: folder.is_dir(), folders):
            for command in _EVERYDAY:
                subprocess.run(["git", *command.split()], cwd=folder, capture_output=True)
                if self.sign.exists():
                    return True
        return self.sign.exists()


@pytest.fixture
def trap(tmp_path):
    return Trap(tmp_path)
