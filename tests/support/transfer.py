"""Runs a real file server in a subprocess, for the tests of the transfer."""

import os
import socket
import stat
import subprocess
import sys
from pathlib import Path

from crenel import engine
from crenel.engine.util.paths import remove_tree
from crenel.engine.workspace.transfer.client import TransferClient, Tree

# A pod's helper has no capabilities, so modes bind it even if it is root.
_WITHOUT_PRIVILEGE = ["setpriv", "--bounding-set=-all"] if os.geteuid() == 0 else []


class _CountingSocket(socket.socket):
    count = 0

    def sendall(self, data):
        self.count += len(data)
        super().sendall(data)

    def recv_into(self, *arguments):
        self.count += (size := super().recv_into(*arguments))
        return size


class Replicated:
    """Holds a folder `host`, and `guest`, its place in a served volume."""

    def __init__(self, folder, setup="", prefix=(), **options):
        """The server runs the Python in `setup` first, under the command in `prefix`."""
        self.folder, self.host, self.volume = folder, folder / "host", folder / "volume"
        self.guest = self.volume / "trees/work"
        self.host.mkdir(parents=True)
        self.volume.mkdir()
        ours, theirs = socket.socketpair()
        self.socket = _CountingSocket(fileno=ours.detach())
        code = (
            f"import socket, sys; sys.path.append({engine.__path__[0]!r})\n"
            f"from guest import inotify\nfrom guest.transfer import entry_writer, server\n{setup}\n"
            "server.serve(socket.socket(fileno=0), sys.argv[1])"
        )
        command = [*prefix, *_WITHOUT_PRIVILEGE, sys.executable, "-I", "-S", "-c", code]
        with theirs:
            self.server = subprocess.Popen([*command, self.volume], stdin=theirs)
        self.client = TransferClient(self.socket, folder / "staging", **options)

    def send(self, **fields):
        return self.client.send([Tree(self.host, "trees/work", writable=True, **fields)])

    def pull(self, **options):
        """Returns the relative paths that changed."""
        outcome = self.client.pull(**options)
        assert outcome.skipped == []
        return sorted(os.path.relpath(path, self.host) for path in outcome.changed)

    def traffic(self, call):
        """Returns how many bytes a call sends and receives."""
        before = self.socket.count
        call()
        return self.socket.count - before

    def assert_equal(self):
        assert snapshot(self.host) == snapshot(self.guest)

    def close(self):
        self.client.close()
        self.server.wait()
        remove_tree(self.folder)


def write(root: Path, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content if isinstance(content, bytes) else content.encode())


def snapshot(root, folder_times=False):
    """Maps each path to its mode, time and content. It reads what is closed to its owner too."""
    found = {}

    def visit(path, name):
        state = os.lstat(path)
        mode, is_folder = state.st_mode, stat.S_ISDIR(state.st_mode)
        if stat.S_ISLNK(mode):
            found[name] = oct(mode), state.st_mtime_ns, os.readlink(path)
            return
        if is_closed := not os.access(path, os.R_OK | os.X_OK * is_folder):
            os.chmod(path, 0o700)
        if is_folder:
            found[name] = oct(mode), folder_times and state.st_mtime_ns, None
            for each in os.listdir(path):
                visit(path / each, f"{name}/{each}".lstrip("/"))
        elif stat.S_ISREG(mode):
            found[name] = oct(mode), state.st_mtime_ns, path.read_bytes()
        if is_closed:
            os.chmod(path, stat.S_IMODE(mode))

    visit(root, "")
    return found
