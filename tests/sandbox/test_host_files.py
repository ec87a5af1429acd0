"""Which of the host's files the mounts show and cover."""

import shutil
import socket
import subprocess
import sys
from pathlib import Path

from crenel.engine.config.settings import Mount, Settings
from crenel.engine.policy.policy import Policy
from crenel.engine.project import Project
from crenel.engine.sandbox import layout

CONNECT = """
import socket, sys
print([socket.socket(socket.AF_UNIX).connect_ex(name) == 0 for name in sys.argv[1:]])"""


def test_mounts_alone_cover_the_hosts_sockets(bubblewrap, workspace, tmp_path, monkeypatch):
    """As on a kernel whose Landlock knows no sockets: bubblewrap gets the plan, and no init."""
    (shared := tmp_path / "shared").mkdir()
    (workspace / "in").mkdir()
    (tmp_path / "link").symlink_to(workspace)
    mounts = (Mount(shared, Path("/tmp/data"), read_only=True),)
    settings = Settings(Project.at(workspace), Policy(), mounts=mounts)
    monkeypatch.chdir(workspace)
    bound = [workspace / "a b", workspace / "in/s", tmp_path / "link/l", shared / "s", "relative"]
    servers = [socket.create_server(str(name), family=socket.AF_UNIX) for name in bound]

    def reached(plan):
        command = ["bwrap", "--unshare-all", "--ro-bind", "/", "/", "--tmpfs", "/tmp"]
        for mount in [Mount(sys.prefix, sys.prefix, read_only=True), *plan]:
            command += ["--ro-bind" if mount.read_only else "--bind", mount.source, mount.target]
        names = ["a b", "in/s", "l", "/tmp/data/s", "relative"]
        command += ["--chdir", workspace, sys.executable, "-c", CONNECT, *names]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()

    try:
        assert reached([Mount(workspace, workspace, False), *mounts]) == str([True] * 5)
        assert reached(layout.plan(settings, [], [], tmp_path / "live", [])) == str([False] * 5)
    finally:
        for server in servers:
            server.close()


def test_a_link_left_higher_up_in_the_repository_shows_nothing(
    crenel, bubblewrap, workspace, tmp_path, monkeypatch
):
    for folder in (".git", "part", "tools/bin", "../private"):
        (workspace / folder).mkdir(parents=True)
    shutil.copy(shutil.which("echo"), workspace / "tools/bin/built")
    (secret := tmp_path / "private/script").write_text("secret")
    secret.chmod(0o755)
    (workspace / "tools/lib").symlink_to(secret.parent)
    (workspace / "tools/bin/planted").symlink_to(secret)
    monkeypatch.setenv("PATH", f"{workspace}/tools/bin:/usr/bin:/bin")
    script = f"built works; cat ../tools/lib/script {secret}"
    result = crenel("run", *bubblewrap, "sh", "-c", script, cwd=workspace / "part")
    assert result.stdout == "works\n"


def test_an_environment_on_one_of_uvs_pythons_runs(
    crenel, bubblewrap, workspace, tmp_path, monkeypatch
):
    (folder := tmp_path / "data/uv/python/3.13/bin").mkdir(parents=True)
    (workspace / "python").symlink_to(shutil.copy(shutil.which("echo"), folder / "python"))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    monkeypatch.delenv("UV_PYTHON_INSTALL_DIR", raising=False)
    assert crenel("run", *bubblewrap, "./python", "runs").stdout == "runs\n"


def test_the_processors_are_described(sandboxed):
    file = Path("/sys/devices/system/cpu/possible")
    assert sandboxed(["cat", file]).stdout == file.read_text()
