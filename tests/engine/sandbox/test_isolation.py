"""What the command can and cannot reach."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.backends import need
from support.origins import Origin


def test_loopback_is_the_only_interface(sandboxed):
    assert sandboxed("tail -n +3 /proc/net/dev | cut -d: -f1").stdout.split() == ["lo"]


def test_localhost_is_the_sandboxs_own(python):
    with Origin() as on_the_host:
        result = python(f"""
import socket
assert socket.socket().connect_ex(("127.0.0.1", {on_the_host.port}))
server = socket.create_server(("", 80))
client = socket.create_connection(("localhost", 80))
server.accept()[0].send(b"inside")
print(client.recv(6).decode())
""")
    assert (result.stdout, on_the_host.connections) == ("inside\n", 0)


def test_every_loopback_address_is_reached_without_the_proxy(sandboxed, recorded):
    need("curl")
    assert sandboxed("curl -s http://127.0.0.2:9/").returncode == 7
    assert recorded("network") == []


def test_the_environment_starts_clean(sandboxed, monkeypatch, recorded):
    monkeypatch.setenv("HOST_ONLY", "host-only-value")
    monkeypatch.setenv("PASSED", "on")
    result = sandboxed("env; cat /proc/*/environ", "-e", "PASSED", "-e", "GIVEN=a b")
    assert "host-only-value" not in result.stdout
    assert {"PASSED=on", "GIVEN=a b"} <= set(result.stdout.splitlines())
    assert recorded("events")[1]["data"]["vars"]["GIVEN"] == "a b"


@pytest.mark.on_cluster
def test_the_command_has_no_capabilities_and_only_its_streams(sandboxed):
    result = sandboxed("grep -E '^(Cap|NoNew)' /proc/self/status; exec ls /proc/self/fd")
    *capabilities, no_new_privileges = (line.split()[1] for line in result.stdout.split("\n")[:6])
    assert (set(capabilities), no_new_privileges) == ({"0" * 16}, "1")
    assert result.stdout.split("\n")[6:] == ["0", "1", "2", "3", ""]


def test_the_command_cannot_read_or_end_init(sandboxed):
    script = "readlink /proc/1/fd/3 || head -c1 /proc/1/mem; kill -INT 1; kill -9 1; echo alive"
    result = sandboxed(script)
    assert (result.stdout, result.returncode) == ("alive\n", 0)


def test_sockets_that_no_namespace_contains_cannot_be_made(python):
    assert "not supported" in python("import socket; socket.socket(socket.AF_VSOCK)").stderr


def test_files_belong_to_the_user_and_crenel_leaves_none(sandboxed, workspace):
    assert sandboxed("mkdir -p a b && echo hi >a/file && ln a/file b/ && pwd").stdout == (
        f"{workspace}\n"
    )
    assert sorted(path.name for path in workspace.iterdir()) == ["a", "b"]
    made = (workspace / "b/file").stat()
    assert (made.st_uid, made.st_gid) == (os.getuid(), os.getgid())


def test_nothing_beside_the_workspace_is_visible(sandboxed, tmp_path, crenel_home):
    (tmp_path / "neighbour").touch()
    result = sandboxed(f"ls -d {tmp_path}/* {crenel_home} /etc/shadow {Path.home()}/.bashrc")
    assert result.stdout == f"{tmp_path}/workspace\n"


@pytest.mark.not_on_cluster("a mount from outside the workspace cannot be writable")
def test_mounts_are_read_only_when_asked(sandboxed, tmp_path):
    for name in ("kept", "shared"):
        (tmp_path / name).mkdir()
    mounts = [f"--mount={tmp_path}/kept:/kept:ro", f"--mount={tmp_path}/shared:/shared"]
    sandboxed("touch /kept/new /shared/new", *mounts)
    assert [path.parent.name for path in tmp_path.glob("*/new")] == ["shared"]


def test_crenels_home_is_hidden_even_in_the_workspace(
    sandboxed, backend, workspace, monkeypatch, crenel_home
):
    home = workspace / "deep/er/state"
    if crenel_home.exists():  # It has the back end's settings.
        shutil.copytree(crenel_home, home)
    monkeypatch.setenv("CRENEL_HOME", str(home))
    script = "find deep -mindepth 3; touch deep/er/state/x; mv deep/er deep/x; mv deep x; echo end"
    assert sandboxed(script).stdout == "end\n"
    assert list(home.glob("runs/run_*")) and not (home / "x").exists()
    # A pod's copy has nothing of it, so there the folders above it may be moved.
    assert "--backend=kubernetes" in backend or not list(workspace.rglob("x"))


@pytest.mark.not_on_cluster("a mount from outside the workspace cannot be writable")
def test_crenels_installation_is_read_only(sandboxed):
    source = Path(sys.modules["crenel.engine"].__file__).parents[1]
    probes = [source / "engine", source / "app", Path(sys.prefix)]
    mounts = [f"--mount={path}:{path}" for path in (source, Path(sys.prefix))]
    script = "".join(f"test -d {path} -a ! -w {path} && echo locked;" for path in probes)
    assert sandboxed(script, *mounts).stdout.split() == ["locked"] * 3


def test_the_home_lasts_for_the_project(sandboxed, tmp_path, crenel_home):
    sandboxed("echo login >~/token")
    assert sandboxed("cat ~/token").stdout == "login\n"
    fresh = sandboxed("cat ~/token; mkdir -p ~/a/b; chmod 0 ~/a; echo end", "--fresh-home")
    assert fresh.stdout == "end\n"
    assert not list((crenel_home / "live").iterdir())
    (other := tmp_path / "other").mkdir()
    assert sandboxed("cat ~/token; echo end", cwd=other).stdout == "end\n"


@pytest.mark.parametrize("folder", [Path.home(), Path("/")], ids=["home", "root"])
def test_home_and_root_are_refused_as_workspace(crenel, folder, crenel_home):
    result = crenel("run", "--", "true", cwd=folder)
    assert result.returncode == 125
    assert "whole home folder" in result.stderr
    assert not list(crenel_home.glob("runs/*"))


def test_git_commits_as_the_user_and_cannot_plant_a_hook(
    sandboxed, workspace, tmp_path, monkeypatch
):
    need("git")
    (config := tmp_path / "gitconfig").write_text(
        '[user]\nname = "A \\"B\\" C"\nemail = a@b.test\n'
    )
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(config))
    subprocess.run(["git", "init", "-q", workspace], check=True)
    before = (workspace / ".git/config").read_text()
    result = sandboxed("""
        git commit -q --allow-empty -m first && git log --format='%an <%ae>'
        echo x >.git/hooks/pre-commit; git config core.fsmonitor x; mv .git moved""")
    assert result.stdout == 'A "B" C <a@b.test>\n'
    assert not (workspace / ".git/hooks/pre-commit").exists()
    assert (workspace / ".git/config").read_text() == before


def test_tools_in_the_home_run_and_their_tokens_stay_out(crenel, bubblewrap, tmp_path, monkeypatch):
    home = tmp_path / "user"
    for folder in (".local/bin", ".local/share/tool", ".cargo/bin"):
        (home / folder).mkdir(parents=True)
    shutil.copy(shutil.which("echo"), home / ".local/share/tool/1.0")
    shutil.copy(shutil.which("echo"), home / ".cargo/bin/built")
    (home / ".local/bin/linked").symlink_to(home / ".local/share/tool/1.0")
    for secret in (".cargo/credentials.toml", ".local/share/tool/token", ".netrc"):
        (home / secret).write_text("secret")
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("PATH", f"{home}/.local/bin:{home}/.cargo/bin:{home}:/usr/bin:/bin")
    script = f"linked one; built two; grep -rlx secret {home}"
    assert crenel("run", *bubblewrap, "--", "sh", "-c", script).stdout == "one\ntwo\n"


def test_the_signing_key_stays_out_wherever_it_lies(
    sandboxed, workspace, crenel_home, monkeypatch, configure
):
    sandboxed("true")
    key = (crenel_home / "keys/signing.pem").rename(workspace / "ci.pem")
    configure(f"signing_key: {key}")
    assert sandboxed("cat ci.pem; echo end").stdout == "end\n"
    monkeypatch.setenv("CRENEL_SIGNING_KEY", key.read_text())
    result = sandboxed("env", "-e", "CRENEL_SIGNING_KEY")
    assert (result.returncode, result.stdout) == (125, "")


def test_a_network_with_a_route_is_refused(bubblewrap):
    """No back end should give one, so init's set-up is run in a namespace made here."""
    need("ip")
    code = "from crenel.engine.guest import network; network.open_sockets()"
    script = 'ip link set lo up && ip route add default dev lo && exec "$0" -c "$1"'
    command = ["unshare", "--map-root-user", "--net", "sh", "-c", script, sys.executable, code]
    assert "has a route" in subprocess.run(command, capture_output=True, text=True).stderr
