"""Keeps a cluster up for the workers of a test session, each of which locks a file meanwhile.

The arguments are the cluster's folder and that file.
"""

import fcntl
import sys
from pathlib import Path

import docker

from support.cluster.node import running


def main(folder, users):
    with users.open() as lock, running(folder, docker.from_env()):
        print("ready", flush=True)
        fcntl.flock(lock, fcntl.LOCK_EX)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
