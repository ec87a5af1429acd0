"""The imitation has teeth, and single parts of Crenel pass under it."""

import subprocess
from pathlib import Path

import pytest


@pytest.fixture
def python(mac):
    def run(code):
        prelude = "import os, resource, select, socket, sqlite3, sys"
        done = subprocess.run([mac, "-I", "-c", f"{prelude}\n{code}"], capture_output=True)
        return (done.stdout + done.stderr).decode().strip()

    return run


@pytest.mark.parametrize(
    ("code", "error"),
    [
        ("os.O_PATH", "AttributeError"),
        ("select.epoll", "AttributeError"),
        ("socket.TCP_KEEPIDLE", "AttributeError"),
        ("open('/proc/self/maps')", "FileNotFoundError"),
        ("os.stat('/dev/shm')", "FileNotFoundError"),
        ("socket.socket(socket.AF_UNIX).bind('/absent' * 15)", "too long"),
        ("[os.dup(0) for _ in range(256)]", "Too many open files"),
    ],
)
def test_what_a_mac_lacks_is_missing(python, code, error):
    assert error in python(code)


@pytest.mark.parametrize(
    "code",
    [
        "os.wait() if os.fork() else sqlite3.connect(':memory:')",
        "import subprocess; socket.getaddrinfo('127.0.0.1', 1); subprocess.run('/bin/true')",
        "a, b = socket.socketpair(); socket.send_fds(a, [b'.'], [a.fileno()]); a.close()",
    ],
)
def test_what_would_go_wrong_on_a_mac_is_noted(python, mac_prefix, code):
    python(code)
    assert (mac_prefix / "faults").read_text()
    (mac_prefix / "faults").write_text("")


def test_every_module_of_the_host_is_imported(python):
    root = Path(__file__).parents[3]
    files = (file for top in ("app", "engine", "widgets") for file in (root / top).rglob("*.py"))
    names = [".".join(file.relative_to(root).with_suffix("").parts) for file in files]
    elsewhere = ("guest.", "bubblewrap", "__")
    names = [name for name in names if not any(word in name for word in elsewhere)]
    assert python(f"for name in {names}: __import__('crenel.' + name)") == ""


@pytest.mark.parametrize("folder", ["a", "long" * 30])
def test_a_socket_is_reached_at_a_path_of_any_length(python, folder):
    code = f"""
import pathlib, tempfile
from crenel.engine.control import sockets
with tempfile.TemporaryDirectory(dir="/tmp") as top:
    (folder := pathlib.Path(top, {folder!r})).mkdir()
    with sockets.listen(folder / "a.sock") as listener:
        sockets.connect(folder / "a.sock").send(bytes(60_000))
        print(len(listener.accept()[0].recv(1 << 16, socket.MSG_WAITALL)), *os.listdir(folder))"""
    assert python(code) == "60000 a.sock"


@pytest.mark.parametrize(("tools", "found"), [("/usr", "/usr/bin/git"), ("/absent", "None")])
def test_gits_stub_counts_only_with_the_developer_tools(python, monkeypatch, tools, found):
    monkeypatch.setenv("PATH", "/usr/bin")
    monkeypatch.setenv("DEVELOPER_DIR", tools)
    assert (
        python(
            "from crenel.engine.model.trusted_exec import TrustedExecutables\n"
            "print(TrustedExecutables([]).find('git'))"
        )
        == found
    )
