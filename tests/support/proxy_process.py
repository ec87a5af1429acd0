"""The proxy in a process of its own, so that its memory and CPU time can be measured."""

import json
import os
import resource
import subprocess
import sys
from pathlib import Path


def open_files_up_to_the_hard_limit():
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 10240), hard))


class ProxyProcess:
    """Holds whatever its rules do not cover."""

    def __init__(self, folder, upstream_ca, rules):
        command = [sys.executable, "-m", "support.proxy_process", folder, upstream_ca, *rules]
        self._process = subprocess.Popen(
            command,
            cwd=Path(__file__).parents[1],
            env=os.environ | {"CRENEL_HOME": str(folder / "home")},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self.pid = self._process.pid
        self.port, self.ca = json.loads(self._process.stdout.readline())
        self.url = f"http://127.0.0.1:{self.port}"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.communicate()
        assert self._process.returncode == 0

    def peak_megabytes(self):
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) / 1024


def main(folder, upstream_ca, *rules):
    from support.proxying import PATIENCE, Served

    sys.modules["crenel.engine.proxy.client_connection"].SILENCE = PATIENCE
    open_files_up_to_the_hard_limit()
    served = Served(Path(folder), rules, upstream_ca=Path(upstream_ca), unlisted="ask")
    served.recorder.on_dirty = lambda: served.loop.call_later(0.02, served.recorder.flush)
    print(json.dumps([served.port, str(served.ca)]), flush=True)
    sys.stdin.read()
    served.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
