"""Runs on imitations of systems that the tests cannot install."""

import subprocess
import sys
from pathlib import Path

import pytest

from support.backends import PYTHON_MOUNTS
from support.fixtures import CRENEL

FEDORA_ROOTS = "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem"
# GnuTLS takes its roots from here, through p11-kit.
FEDORA_ANCHORS = "/etc/pki/ca-trust/source/anchors"


def test_fedoras_roots_are_trusted_inside(bubblewrap, workspace):
    """The host gets an /etc whose roots are only where Fedora 44 has them."""
    host = ["bwrap", "--dev-bind", "/", "/", "--tmpfs", "/etc"]
    for path in Path("/etc").iterdir():
        if path.name not in ("ssl", "pki"):
            host += ["--dev-bind-try", path, path]
    host += ["--ro-bind", "/etc/ssl/certs/ca-certificates.crt", FEDORA_ROOTS]
    host += ["--dir", FEDORA_ANCHORS]
    script = f"""cmp $NODE_EXTRA_CA_CERTS {FEDORA_ANCHORS}/* &&
        grep -hc BEGIN "$SSL_CERT_FILE" {FEDORA_ROOTS}"""
    command = [*host, *CRENEL, "run", *bubblewrap, "sh", "-c", script]
    result = subprocess.run(command, cwd=workspace, input="", capture_output=True, text=True)
    assert [int(count) > 50 for count in result.stdout.split()] == [True, True], result


def test_init_confines_on_a_python_built_against_old_headers(bubblewrap):
    """uv's Pythons from before June 2026 lack these names."""
    code = """
import os, socket
vars(socket).pop("AF_VSOCK", None)
for name in ("pidfd_open", "memfd_create", "copy_file_range", "getrandom"):
    vars(os).pop(name, None)
from crenel.engine.guest import init, seccomp
seccomp.confine()"""
    # A filter needs no_new_privs, which bwrap sets.
    subprocess.run(["bwrap", "--dev-bind", "/", "/", sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(("capability", "dumpable"), [("CAP_SYS_PTRACE", 0), ("CAP_SETPCAP", 1)])
def test_a_hardened_process_connects_whatever_init_may_do(
    bubblewrap, workspace, capability, dumpable
):
    """Ubuntu's AppArmor profile leaves init no capability. The tests in a VM load the real one."""
    crenel = f"""
from crenel.app.cli import main
from crenel.engine.sandbox.backends.bubblewrap import backend
backend._ISOLATION = backend._ISOLATION.replace("CAP_SYS_PTRACE", "{capability}")
raise SystemExit(main())"""
    code = """
import ctypes, socket
prctl, server = ctypes.CDLL(None).prctl, socket.create_server(("127.0.0.1", 0))
print(prctl(4, 0, 0, 0, 0), prctl(3, 0, 0, 0, 0))
socket.create_connection(server.getsockname())"""
    run = ["run", *bubblewrap, *PYTHON_MOUNTS, "--", sys.executable, "-c", code]
    command = [sys.executable, "-c", crenel, *run]
    result = subprocess.run(command, cwd=workspace, input="", capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (0, f"0 {dumpable}\n"), result.stderr
