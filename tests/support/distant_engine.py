"""The tests' engine, made to look as if it were in a VM or on another machine.

A forwarder on loopback edits what passes: the kernel that the engine reports, and the paths that
it is asked to mount. The engine, its containers and the relay are real.
"""

import os
import re
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

from support.origins import RawOrigin

KERNEL = os.uname().release


def garbled(text):
    """Of the same length, so that no HTTP header has to change."""
    return f"{text[:-1]}~"


class DistantEngine(RawOrigin):
    def __init__(self, engine, context=None):
        super().__init__(self._forward, context)
        self.url = f"tcp://127.0.0.1:{self.port}"
        self.requests = {}
        """Replacements in what the client sends, each of the same length."""
        self.answers = {f'"KernelVersion":"{KERNEL}': garbled(f'"KernelVersion":"{KERNEL}')}
        self.attachments = []
        self._path = engine.api._custom_adapter.socket_path

    def _forward(self, client):
        with socket.socket(socket.AF_UNIX) as engine:
            engine.connect(self._path)
            answers = threading.Thread(target=self._copy, args=(engine, client, self.answers))
            answers.daemon = True
            answers.start()
            self._copy(client, engine, self.requests)
            answers.join()

    def _copy(self, source, sink, replacements):
        with suppress(OSError):
            while data := source.recv(1 << 18):
                if re.match(rb"POST \S+/attach", data):
                    self.attachments.append(source)
                for old, new in replacements.items():
                    data = data.replace(old.encode(), new.encode())
                sink.sendall(data)
        with suppress(OSError):
            socket.socket.shutdown(sink, socket.SHUT_WR)


def python_files():
    """Enough of this machine's Python for an image, by their places in it."""
    python = Path(sys._base_executable).resolve()
    library = Path(os.__file__).parent.resolve()
    unwanted = re.compile(r"site-packages|test|idlelib|ensurepip|config-.*|__pycache__")
    files = [python, *(path for path in library.iterdir() if not unwanted.fullmatch(path.name))]
    modules = [python, *library.glob("lib-dynload/*.so")]
    linked = subprocess.run(["ldd", *modules], capture_output=True, text=True).stdout
    files += map(Path, set(re.findall(r"(/\S+) \(0x", linked)))
    return python, {os.path.normpath(path).lstrip("/"): path.resolve() for path in sorted(files)}
