"""What a grant costs: real runs on bubblewrap, with and without one, and a server on loopback.

    python benchmarks/credentials.py

The two take turns, and each figure is the best of its rounds.
"""

import multiprocessing
import os
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from proxy import OriginAuthority, serve_origin

CRENEL = [sys.executable, "-I", "-m", "crenel.app"]
CURL = 'curl -fsS -H "Authorization: Bearer $GH_TOKEN"'
ROUNDS = 3
REQUESTS = 2000


def measure(flags, url, folder):
    def run(script):
        command = [*CRENEL, "run", "--backend=bubblewrap", *flags, "--", "sh", "-c", script]
        return subprocess.run(command, cwd=folder, capture_output=True, check=True).stdout.split()

    began = time.monotonic()
    run("true")
    start = time.monotonic() - began
    speed, *times = run(
        f"""{CURL} -o /dev/null {url}/1
        {CURL} -o /dev/null -w '%{{speed_download}} ' {url}/512000000
        {CURL} -o /dev/null -w '%{{time_total}} ' '{url}/[1000-{1000 + REQUESTS}]'"""
    )
    return start * 1000, 512e9 / float(speed), sorted(map(float, times))[REQUESTS // 2] * 1000


def main(folder):
    authority, listener = OriginAuthority(folder), socket.create_server(("127.0.0.1", 0))
    host = f"a.test:{listener.getsockname()[1]}"
    arguments = listener, authority.context("a.test")
    context = multiprocessing.get_context("fork")
    context.Process(target=serve_origin, args=arguments, daemon=True).start()
    os.environ["CRENEL_HOME"] = str(folder / "home")
    grant = [*CRENEL, "grant", "github", f"--host={host}", "--no-keyring"]
    secret = f"ghp_{os.urandom(18).hex()}".encode()
    subprocess.run(grant, input=secret, capture_output=True, check=True)
    (folder / "home/config.yaml").write_text(
        f"upstream_ca: {authority.path}\nadd_hosts: {{a.test: 127.0.0.1}}\n"
    )
    (workspace := folder / "workspace").mkdir()
    kinds = [f"--allow={host}"], ["--grant=github"]
    runs = [
        [measure(flags, f"https://{host}", workspace) for flags in kinds] for _ in range(ROUNDS)
    ]
    print(f"{'ms':<24}{'No grant':>10}{'A grant':>10}")
    for row, title in enumerate(("A run of `true`", "A 512 MB download", "A small request")):
        best = (min(each[kind][row] for each in runs) for kind in range(2))
        print(f"{title:<24}", *(f"{figure:>9.2f}" for figure in best))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
