"""Real servers on Unix sockets, most of which check who their client is."""

import os
import sys
from pathlib import Path

import pytest

from support.backends import missing, need

NOBODY = 65534
SCRIPTS = {
    "tmux": "tmux -f /dev/null new -d -s works 'sleep 60' && tmux ls -F '#S'",
    "ssh-agent": """
        eval $(ssh-agent) >/dev/null; ssh-keygen -q -t ed25519 -N '' -C works -f /tmp/key
        ssh-add -q /tmp/key && ssh-add -l | cut -d' ' -f3""",
    "gpg-connect-agent": """
        mkdir -m 700 ~/.gnupg
        gpg-connect-agent 'getinfo pid' /bye | grep -q '^D [0-9]' && echo works""",
    "dbus-run-session": """
        dbus-run-session -- dbus-send --print-reply --dest=org.freedesktop.DBus / \\
            org.freedesktop.DBus.ListNames | grep -q :1.0 && echo works""",
}


@pytest.fixture
def accounts(tmp_path):
    """The test image names no user, and these programs want a name."""
    lines = (f"me:x:{uid}:{os.getgid()}::/tmp:/bin/sh\n" for uid in (os.getuid(), NOBODY))
    (file := tmp_path / "passwd").write_text("".join(lines))
    return f"--mount={file}:/etc/passwd:ro"


@pytest.mark.parametrize("program", SCRIPTS)
def test_a_server_and_its_client(each_sandbox, accounts, program):
    need(program)
    assert each_sandbox.run(["sh", "-c", SCRIPTS[program]], accounts) == "works\n"


def test_postgresql_knows_its_peer(each_sandbox, accounts, request):
    """It refuses to run as root, who is nobody in a user namespace."""
    unprivileged = [] if os.getuid() else ["unshare", "--user"]
    if unprivileged and "docker" in request.node.name:
        pytest.skip("as root, needs a user namespace, which Docker forbids")
    programs = max(Path("/usr/lib/postgresql").glob("*/bin"), default=None) or missing("PostgreSQL")
    script = f"""
        cd /tmp; PATH={programs}:$PATH
        initdb -D data --auth=peer --no-sync --locale=C >&2
        pg_ctl -D data -o "-k /tmp -h ''" -l log start >&2
        psql -h /tmp -Atc 'select user' postgres"""
    assert each_sandbox.run([*unprivileged, "sh", "-c", script], accounts) == "me\n"


def test_pythons_fork_server_and_manager(each_sandbox):
    code = """
import multiprocessing
context = multiprocessing.get_context("forkserver")
with context.Pool(2) as pool, context.Manager() as manager:
    print(*manager.list(pool.map(abs, [-1, -2])))"""
    assert each_sandbox.run([sys.executable, "-c", code]) == "1 2\n"


def test_nodes_sockets_and_child_channel(each_sandbox, node_mounts, workspace):
    (workspace / "child.js").write_text(
        "process.once('message', path => require('net').connect(path).pipe(process.stdout))"
    )
    code = """
const server = require('net').createServer(peer => { peer.end('works'); server.close() })
const child = require('child_process').fork('child.js', {execArgv: []})
server.listen('/tmp/s', () => child.send('/tmp/s'))"""
    assert each_sandbox.run(["node", "-e", code], *node_mounts) == "works"
