"""`~` is the same to a rule and to a program, and nothing planted in the home reaches the host."""

import os
import shutil
import subprocess

import pytest

from crenel.engine.model.project import Project
from crenel.engine.sandbox.home import SandboxHome
from support.fixtures import CRENEL


@pytest.fixture
def home(tmp_path, monkeypatch):
    """The user's home folder on the host."""
    (folder := tmp_path / "user").mkdir()
    (folder / ".cache/tool").mkdir(parents=True)
    (folder / ".cache/tool/data").write_text("shown\n")
    (folder / "note").write_text("a file\n")
    monkeypatch.setenv("HOME", str(folder))
    monkeypatch.setenv("PATH", f"{folder}/.local/bin:/usr/bin:/bin")
    return folder


@pytest.fixture
def workspace(home):
    (folder := home / "projects/app").mkdir(parents=True)
    return folder


RULE = '--rule=fs allow_read "~/.cache/tool"'


@pytest.mark.not_on_cluster("~/.cache does not outlast a pod")
def test_a_rule_and_a_mount_are_found_by_the_tilde_and_leave_nothing(sandboxed):
    sandboxed("mkdir -p ~/.cache/tool; echo own >~/.cache/tool/data")
    mounts = ["--mount=~/note:~/.tool/a.json:ro", "--mount=~/note:/crenel/home/b:ro"]
    script = "cat ~/.cache/tool/data ~/.tool/a.json /crenel/home/b; echo kept >~/.cache/other"
    assert sandboxed(script, RULE, *mounts).stdout == "shown\na file\na file\n"
    later = sandboxed("cat /crenel/home/.cache/*/data ~/.cache/other; ls -d ~/.tool ~/b")
    assert later.stdout == "own\nkept\n"


@pytest.mark.parametrize("removes_link", [False, True])
def test_a_login_that_was_moved_aside_comes_back(home, tmp_path, removes_link):
    def run(place):
        (each := SandboxHome(own, print)).reserve({home / place: "link"})
        os.close(each._in_use)  # As when its process ends.

    (own := tmp_path / "own/home").joinpath(".config").mkdir(parents=True)
    (own / ".config/login").write_text("kept")
    run(".config")
    if removes_link:
        (own / ".config").unlink()
    run("note" if removes_link else ".config/tool")
    assert (own / ".config/login").read_text() == "kept"


def test_the_home_is_at_the_hosts_path_unless_a_mount_covers_that(crenel, bubblewrap, home):
    script = ["sh", "-c", "echo $HOME; getent passwd $(id -u) | cut -d: -f6; touch ~/new"]
    assert crenel("run", *bubblewrap, *script).stdout == f"{home}\n" * 2
    covered = crenel("run", *bubblewrap, '--rule=fs allow_read "~"', *script)
    assert (covered.stdout, covered.returncode) == ("/crenel/home\n" * 2, 0)
    assert not (home / "new").exists()


@pytest.mark.parametrize("way", ["", "/oldroot"], ids=["host", "bubblewraps-view"])
def test_links_left_on_the_way_to_a_mount_point_are_not_followed(
    sandboxed, workspace, tmp_path, way
):
    (outside := tmp_path / "outside").mkdir()
    (workspace / ".env").write_text("secret")
    (lasting := Project.at(workspace).state / "home").mkdir(parents=True)
    for name in (".cache", "projects", "file"):
        (lasting / name).symlink_to(f"{way}{outside}" + "/file" * (name == "file"))
    flags = [RULE, "--rule=fs deny .env", "--mount=~/note:~/file:ro"]
    result = sandboxed("cat ~/.cache/tool/data ~/file .env; pwd -P", *flags)
    assert result.stdout == f"shown\na file\n{workspace}\n"
    assert not [*outside.iterdir()]


def test_a_run_that_moves_the_mount_points_of_another_uncovers_nothing(
    crenel, bubblewrap, workspace, home
):
    """The second run has the same home, since it starts in another folder of the repository."""
    subprocess.run(["git", "init", "-q", workspace], check=True)
    for name in ("first", "second"):
        (workspace / name).mkdir()
    (workspace / "first/.env").write_text("secret")
    script = "echo up; read _; cat ~/.cache/tool/data; echo up; read _; cat .env; echo end"
    command = [*CRENEL, "run", *bubblewrap, RULE, "--rule=fs deny .env", "sh", "-c", script]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with subprocess.Popen(command, cwd=workspace / "first", **pipes) as first:
        assert first.stdout.readline() == "up\n"
        crenel("run", *bubblewrap, "true", cwd=workspace / "second")
        first.stdin.write("\n")
        assert [first.stdout.readline() for _ in range(2)] == ["shown\n", "up\n"]
        removed = crenel("run", *bubblewrap, "rmdir", "../first", cwd=workspace / "second")
        assert removed.returncode == 0
        assert first.communicate("\n")[0] == "end\n"
    assert (workspace / "first/.env").exists()


def test_a_sandbox_installs_its_own_programs_beside_the_hosts(crenel, bubblewrap, home):
    (folder := home / ".local/bin").mkdir(parents=True)
    shutil.copy(shutil.which("echo"), folder / "tool")
    (folder / "linked").symlink_to("tool")
    script = "cp /bin/echo ~/.local/bin/own; echo >~/.local/bin/tool; rm ~/.local/bin/linked"
    crenel("run", *bubblewrap, "sh", "-c", script)
    result = crenel("run", *bubblewrap, "sh", "-c", "own a; tool b; linked c; ls /crenel/staging")
    assert result.stdout == "a\nb\nc\n"
    assert sorted(path.name for path in folder.iterdir()) == ["linked", "tool"]
