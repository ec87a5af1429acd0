"""Finds and starts the programs that Crenel is compared with."""

import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from crenel.engine.proxy.ca import CertificateAuthority
from support.collector import free_ports
from support.fixtures import eventually

from . import report

_INSTALL = {
    "srt": "npm install --prefix .venv/peers @anthropic-ai/sandbox-runtime",
    "socat": "apt-get install socat",
    "rg": "apt-get install ripgrep",
    "tl": ".venv/bin/python -m venv .venv/peers && .venv/peers/bin/pip install toolong",
    "nono_py": ".venv/bin/python -m venv .venv/peers && .venv/peers/bin/pip install nono-py",
    "squid": "apt-get install squid-openssl",
    "hey": "apt-get install hey",
    "lnav": "apt-get install lnav",
    "jq": "apt-get install jq",
    "docker": "apt-get install docker.io",
}
_OWN = [f"{sys.prefix}/peers/bin", f"{sys.prefix}/peers/node_modules/.bin"]

_SQUID = """\
http_port 127.0.0.1:{port} ssl-bump generate-host-certificates=on tls-cert={folder}/ca.pem
sslcrtd_program /usr/lib/squid/security_file_certgen
tls_outgoing_options cafile={folder}/origin.pem
ssl_bump bump all
http_access allow all
hosts_file {folder}/hosts
visible_hostname localhost
cache deny all
access_log stdio:{folder}/access.log
cache_log {folder}/cache.log
pid_filename none
netdb_filename none
pinger_enable off
shutdown_lifetime 0 seconds
"""


def find(program):
    """Says how to install one that is missing."""
    path = os.pathsep.join([*_OWN, *os.get_exec_path(), "/usr/sbin"])
    return shutil.which(program, path=path) or report.missing(program, _INSTALL[program])


def python_with(module):
    """The peers' own Python, if it has that module. Otherwise it says how to install it."""
    python = f"{_OWN[0]}/python"
    trial = [python, "-c", f"import {module}"]
    if os.path.exists(python) and not subprocess.run(trial, capture_output=True).returncode:
        return python
    return report.missing(module, _INSTALL[module])


def command(program, *arguments, name=None):
    """A mapping with one entry or none, to be merged with the other subjects."""
    found = find(program)
    return {name or program: [found, *arguments]} if found else {}


def srt(scene, *argv, allowed=()):
    """As in Crenel, the workspace is writable."""
    settings = {
        "network": {"allowedDomains": list(allowed), "deniedDomains": []},
        "filesystem": {"denyRead": [], "allowWrite": ["."], "denyWrite": []},
    }
    (file := scene.folder / "srt.json").write_text(json.dumps(settings))
    needs = [find("socat"), find("rg")]
    return command("srt", "--settings", file, "--", *argv) if all(needs) else {}


def proxies(scene):
    """Starts them. Each maps to the words that make a client use it."""
    return _mitmdump(scene) | _squid(scene)


def _mitmdump(scene):
    (port,) = free_ports(1)
    options = {"confdir": scene.folder, "ssl_verify_upstream_trusted_ca": scene.authority.path}
    options |= {"stream_large_bodies": "1m", "listen_host": "127.0.0.1", "listen_port": port}
    settings = [f"--set={name}={value}" for name, value in options.items()]
    argv = [Path(sys.executable).with_name("mitmdump"), "-q", *settings]
    return {"mitmdump": _serve(scene, argv, port, scene.folder / "mitmproxy-ca-cert.pem")}


def _squid(scene):
    if not (program := find("squid")):
        return {}
    # Started by root, Squid becomes another user, who cannot enter the scene's folder.
    folder = Path(scene.stack.enter_context(TemporaryDirectory(prefix="crenel-squid-")))
    authority, (port,) = CertificateAuthority("Squid"), free_ports(1)
    key = authority._key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    (folder / "ca.pem").write_bytes(authority.pem + key)
    (trusted := folder / "trusted.pem").write_bytes(authority.pem)
    shutil.copy(scene.authority.path, folder / "origin.pem")
    (folder / "hosts").write_text("127.0.0.1 localhost\n")
    (folder / "squid.conf").write_text(_SQUID.format(port=port, folder=folder))
    for path in (folder, *folder.iterdir()) if os.getuid() == 0 else ():
        shutil.chown(path, "proxy")
    argv = [program, "-N", "-n", f"bench{port}", "-f", folder / "squid.conf"]
    return {"squid": _serve(scene, argv, port, trusted)}


def _serve(scene, argv, port, authority):
    process = scene.stack.enter_context(subprocess.Popen(argv, stdin=subprocess.DEVNULL))
    scene.stack.callback(process.terminate)
    eventually(lambda: _is_listening(port))
    return [*scene.trusting(authority), f"HTTPS_PROXY=http://127.0.0.1:{port}"]


def _is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
