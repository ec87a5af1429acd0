"""A mock of a pod, made of local processes: the real helper command, and real hand-overs."""

import io
import os
import subprocess
import sys
import zipfile

from crenel.engine.guest.stream_server import PipeConnection
from crenel.engine.sandbox.relay import guest_code

ENTRY = "echo_helper"
_ECHO = """
def main(relay, files, code):
    while data := files.recv(1 << 18):
        if data == b"fail":
            raise ValueError("as it was told to")
        files.sendall(data)
"""


def code_with_echo():
    """Returns the guest's code, with a helper that sends back whatever comes on `files`."""
    with zipfile.ZipFile(content := io.BytesIO(guest_code.zipped_code()), "a") as archive:
        archive.writestr(f"guest/{ENTRY}.py", _ECHO)
    return content.getvalue()


class LocalPod:
    """Is steered through files in `folder`, since the host's end uses it in another process."""

    def __init__(self, folder):
        self.down, self.gone, self.deleted = (folder / name for name in ("down", "gone", "deleted"))
        self.execs = folder / "execs"
        self._programs = []
        """Are kept and never reaped, so that a test sees them end."""

    def exec(self, command):
        if self.down.exists():
            raise ConnectionError("the API server is down")
        (stdin, outgoing), (incoming, stdout) = os.pipe(), os.pipe()
        program = subprocess.Popen([sys.executable, *command[1:]], stdin=stdin, stdout=stdout)
        self._programs.append(program)
        os.close(stdin)
        os.close(stdout)
        with self.execs.open("a") as log:
            print(program.pid, file=log)
        return _Breakable([incoming, outgoing], self.down)

    def why_gone(self):
        return self.gone.read_text() if self.gone.exists() else None

    def why_ended(self, wait):
        return self.why_gone()

    def end(self):
        self.deleted.touch()


class _Breakable(PipeConnection):
    def __init__(self, fds, down):
        super().__init__(fds)
        self._down = down

    def flush(self):
        if self._down.exists():
            raise ConnectionError("it was cut")
        return super().flush()
