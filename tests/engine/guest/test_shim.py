"""The shim of `crenel exec`, without a sandbox around it."""

import subprocess
import sys

SCRIPT = """
import os, socket
from crenel.engine.guest import frames
from crenel.engine.guest.job import ProcessGroup, Streams, watch_children
from crenel.engine.guest.shim import Shim

deaths, streams = watch_children(), Streams(None)
if not (pid := os.fork()):
    streams.adopt()
    os.execvp("cat", ["cat"])
for fd in streams.theirs.values():
    os.close(fd)
client, connection = socket.socketpair()
ended = bytearray(frames.pack_data(frames.STDIN, b""))
Shim(connection, ended, streams, ProcessGroup(pid), deaths).serve()
print(*(frame.code for frame in frames.unpack(bytearray(client.recv(1000)))))
"""


def test_input_that_has_ended_before_the_command_starts_is_closed():
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, timeout=60)
    assert done.stdout == b"0\n", done.stderr
