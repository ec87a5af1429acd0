"""Keeps a cluster up while a command runs, or a shell if none is given: `./dev cluster`.

The command has kubectl and a kubeconfig. Tests that it starts use this cluster.
"""

import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import docker

from support.backends import make_python
from support.cluster.access import TOOLS
from support.cluster.images import load_system
from support.cluster.node import running


def main(command):
    engine = docker.from_env()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    with running(Path(tempfile.mkdtemp(prefix="crenel-cluster-")), engine) as cluster:
        added = {
            "CRENEL_TEST_CLUSTER": str(cluster.folder),
            "KUBECONFIG": str(cluster.folder / "kubeconfig"),
            "IMAGE": load_system(cluster, engine),
            "RELAY_IMAGE": cluster.load(engine, make_python(engine)),
        }
        print(*(f"{name}={value}" for name, value in added.items()), sep="\n", file=sys.stderr)
        added["PATH"] = f"{os.environ['PATH']}:{TOOLS}/bin"
        del os.environ["PYTHONPATH"]  # ./dev set it to find this module.
        return subprocess.call(command, env=os.environ | added)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or [os.environ.get("SHELL", "sh")]))
