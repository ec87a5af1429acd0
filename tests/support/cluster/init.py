"""Runs as PID 1 of the cluster's namespaces, which it prepares and holds until its input ends.

The arguments are the cluster's folder and the node's address.
"""

import signal
import socket
import subprocess
import sys
from pathlib import Path

# The kubelet would set these for the whole machine, unless it reads that they are set already.
_KUBELET_WANTS = {
    "kernel/keys/root_maxbytes": 25_000_000,
    "kernel/keys/root_maxkeys": 1_000_000,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
}


def main(folder, address):
    socket.sethostname("node")
    steps = [
        ["ip", "link", "set", "lo", "up"],
        ["ip", "address", "add", f"{address}/32", "dev", "lo"],
        # unshare has cut the mounts off from the machine's. The kubelet needs them to propagate.
        ["mount", "--make-rshared", "/"],
        *(["mount", "-t", "tmpfs", "none", place] for place in ("/run", "/var/lib", "/var/log")),
    ]
    for name, value in _KUBELET_WANTS.items():
        (shown := Path(folder, name.replace("/", "."))).write_text(f"{value}\n")
        steps.append(["mount", "--bind", shown, f"/proc/sys/{name}"])
    for step in steps:
        subprocess.run(step, check=True)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # The kernel then reaps the orphans.
    print("ready", flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    main(*sys.argv[1:])
