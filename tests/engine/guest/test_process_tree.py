"""Real reuse of a pid, in a namespace of the test's own where the next pid can be chosen."""

import subprocess
import sys

from support.backends import need

CODE = """
import os, socket, subprocess
from pathlib import Path
from crenel.engine.guest.channel import MessageChannel
from crenel.engine.guest.process_tree import ProcessTree

ours, theirs = socket.socketpair()
processes = ProcessTree(MessageChannel(ours))
first = subprocess.Popen(["sleep", "600"])
processes.launch(first.pid, {})
print(processes.owner(first.pid))
first.kill()
first.wait()
Path("/proc/sys/kernel/ns_last_pid").write_text(str(first.pid - 1))
second = subprocess.Popen(["sleep", "600"])
processes.collect()
print(second.pid == first.pid, processes.owner(second.pid))
processes.launch(second.pid, {})
print(processes.owner(second.pid))
"""


def test_a_reused_pid_is_not_its_former_command(bubblewrap):
    need("unshare")
    namespace = ["unshare", "--map-root-user", "--pid", "--fork", "--mount-proc"]
    output = subprocess.check_output([*namespace, sys.executable, "-c", CODE], text=True)
    assert output == "1\nTrue None\n2\n"
